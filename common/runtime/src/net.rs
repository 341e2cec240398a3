//! Connections, in the clear or under TLS.

mod certificates;
mod session;
mod stream;

pub use certificates::{ClientAuth, Tls, TlsError, TlsFiles};
pub use stream::Stream;
