//! A password or the cluster secret. It is never printed, and is compared in constant time.

use std::{fmt, fs, io, path::Path, sync::Arc};

use picket_protocol::text_file::{NOT_UTF8, without_byte_order_mark};
use subtle::ConstantTimeEq;

#[derive(Clone)]
pub struct Secret(Arc<str>);

impl Secret {
    /// The environment variable from which all three programs take the cluster secret.
    pub const VARIABLE: &str = "PICKET_CLUSTER_SECRET";
    /// The same for the default user's password.
    pub const PASSWORD_VARIABLE: &str = "PICKET_REQUIREPASS";

    /// `None` for empty text, which is how a setting says that there is no secret.
    pub fn new(text: &str) -> Option<Self> {
        (!text.is_empty()).then(|| Self(text.into()))
    }

    /// Reads a file that holds the secret and, at most, a byte order mark and line endings.
    pub fn from_file(path: &Path) -> io::Result<Self> {
        Self::from_text(&fs::read(path)?).map_err(|problem| io::Error::new(io::ErrorKind::InvalidData, problem))
    }

    fn from_text(bytes: &[u8]) -> Result<Self, &'static str> {
        let text = str::from_utf8(without_byte_order_mark(bytes)).ok().filter(|text| !text.contains('\0'));
        match text.ok_or(NOT_UTF8)?.trim_end_matches(['\r', '\n']) {
            text if text.ends_with([' ', '\t']) => Err("it ends in a blank; remove that, or use the environment"),
            text => Self::new(text).ok_or("the file is empty"),
        }
    }

    pub fn matches(&self, offered: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(offered).into()
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_editor_adds_is_not_part_of_a_secret() {
        assert!(Secret::from_text("\u{feff}open sesame\r\n\r\n".as_bytes()).unwrap().matches(b"open sesame"));
        assert_eq!(Secret::from_text(b"\n").unwrap_err(), "the file is empty");
        assert!(Secret::from_text(b"u\0t\0f\0").unwrap_err().contains("UTF-8"));
        assert!(Secret::from_text(b"sesame \n").unwrap_err().contains("ends in a blank"));
    }
}
