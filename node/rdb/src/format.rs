//! The numbers of the format: versions, record codes and length prefixes.

/// The version in a file's header. A server refuses files newer than its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u16);

impl Version {
    /// The oldest that Picket writes.
    pub const REDIS_5: Self = Self(9);
    /// Adds function libraries and the history of a stream.
    pub const REDIS_7_0: Self = Self(10);
    /// Adds the time of a stream consumer's last successful read.
    pub const REDIS_7_2: Self = Self(11);
    /// Adds deadlines on hash fields. It holds everything that Picket writes.
    pub const REDIS_7_4: Self = Self(12);
}

/// The encodings that Picket writes, each with the layout of its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum ValueType {
    /// A string.
    String = 0,
    /// A length, then a string for each element.
    List = 1,
    /// A length, then a string for each member.
    Set = 2,
    /// A length, then a string for each field and one for its value.
    Hash = 4,
    /// A length, then a string and a score for each member.
    SortedSet = 5,
    /// See [`write::bloom_header`](crate::write::bloom_header).
    Bloom = 7,
    /// See [`StreamWriter`](crate::write::StreamWriter).
    Stream = 15,
    StreamWithHistory = 19,
    StreamWithActiveTimes = 21,
    /// See [`ExpiringHashWriter`](crate::write::ExpiringHashWriter).
    HashWithDeadlines = 24,
}

impl ValueType {
    /// The oldest version whose files can hold this encoding.
    pub fn oldest_version(self) -> Version {
        match self {
            Self::HashWithDeadlines => Version::REDIS_7_4,
            Self::StreamWithActiveTimes => Version::REDIS_7_2,
            Self::StreamWithHistory => Version::REDIS_7_0,
            _ => Version::REDIS_5,
        }
    }
}

/// The first byte of each record that is not a key.
pub(crate) mod opcode {
    pub const FUNCTION: u8 = 245;
    pub const AUX: u8 = 250;
    pub const RESIZE_DB: u8 = 251;
    pub const DEADLINE_MS: u8 = 252;
    pub const SELECT_DB: u8 = 254;
    pub const END: u8 = 255;
}

/// The first byte of a length past 14 bits, and of a string that is not stored as it is.
pub(crate) mod prefix {
    pub const LENGTH_32: u8 = 0x80;
    pub const LENGTH_64: u8 = 0x81;
    pub const INT_8: u8 = 0xC0;
    pub const INT_16: u8 = 0xC1;
    pub const INT_32: u8 = 0xC2;
}

/// A Bloom filter is stored as a module's value, so that tools which do not know it can skip it.
pub(crate) mod module {
    pub const END: u64 = 0;
    pub const UNSIGNED: u64 = 2;
    pub const DOUBLE: u64 = 4;
    pub const STRING: u64 = 5;

    /// An id is nine of these characters, six bits each, then ten bits of version.
    pub const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    pub const BLOOM_ID: u64 = id(b"picket-bf", 1);

    const fn id(name: &[u8; 9], version: u64) -> u64 {
        let (mut id, mut at) = (0, 0);
        while at < name.len() {
            let mut digit = 0;
            while ALPHABET[digit] != name[at] {
                digit += 1;
            }
            id = id << 6 | digit as u64;
            at += 1;
        }
        id << 10 | version
    }
}

/// The flags of an entry in a stream's listpack.
pub(crate) mod stream_flag {
    pub const SAME_FIELDS: i64 = 2;
}

/// How many bytes follow a listpack element of `len` bytes to repeat that length. The bounds past
/// the first are one short of a power of two, as they are in Redis.
pub(crate) fn listpack_trailer_len(len: usize) -> usize {
    match len {
        0..128 => 1,
        128..16_383 => 2,
        16_383..2_097_151 => 3,
        2_097_151..268_435_455 => 4,
        _ => 5,
    }
}
