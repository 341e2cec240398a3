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
    /// The newest of Redis's that Picket reads.
    pub const REDIS_8_8: Self = Self(14);
    /// Valkey shares Redis's versions up to 11, and goes on from here with codes of its own.
    pub const VALKEY_9: Self = Self(80);

    pub(crate) fn is_readable(self) -> bool {
        (1..=Self::REDIS_8_8.0).contains(&self.0) || self == Self::VALKEY_9
    }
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
    /// See [`write::blob_header`](crate::write::blob_header) and [`write::bloom_header`](crate::write::bloom_header).
    Module = 7,
    /// See [`StreamWriter`](crate::write::StreamWriter).
    Stream = 15,
    StreamWithHistory = 19,
    StreamWithActiveTimes = 21,
    /// See [`ExpiringHashWriter`](crate::write::ExpiringHashWriter).
    HashWithDeadlines = 24,
}

impl ValueType {
    pub(crate) const ALL: [Self; 10] = [
        Self::String,
        Self::List,
        Self::Set,
        Self::Hash,
        Self::SortedSet,
        Self::Module,
        Self::Stream,
        Self::StreamWithHistory,
        Self::StreamWithActiveTimes,
        Self::HashWithDeadlines,
    ];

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

/// The code of every encoding that is read.
pub(crate) mod encoding {
    use super::ValueType;

    pub const STRING: u8 = ValueType::String as u8;
    pub const LIST: u8 = ValueType::List as u8;
    pub const SET: u8 = ValueType::Set as u8;
    pub const SORTED_SET_TEXT: u8 = 3;
    pub const HASH: u8 = ValueType::Hash as u8;
    pub const SORTED_SET: u8 = ValueType::SortedSet as u8;
    pub const MODULE: u8 = ValueType::Module as u8;
    pub const HASH_ZIPMAP: u8 = 9;
    pub const LIST_ZIPLIST: u8 = 10;
    pub const SET_INTSET: u8 = 11;
    pub const SORTED_SET_ZIPLIST: u8 = 12;
    pub const HASH_ZIPLIST: u8 = 13;
    pub const LIST_OF_ZIPLISTS: u8 = 14;
    pub const STREAM: u8 = ValueType::Stream as u8;
    pub const HASH_LISTPACK: u8 = 16;
    pub const SORTED_SET_LISTPACK: u8 = 17;
    pub const LIST_OF_LISTPACKS: u8 = 18;
    pub const STREAM_WITH_HISTORY: u8 = ValueType::StreamWithHistory as u8;
    pub const SET_LISTPACK: u8 = 20;
    pub const STREAM_WITH_ACTIVE_TIMES: u8 = ValueType::StreamWithActiveTimes as u8;
    pub const VALKEY_HASH_WITH_DEADLINES: u8 = 22;
    pub const HASH_WITH_DEADLINES: u8 = ValueType::HashWithDeadlines as u8;
    pub const HASH_LISTPACK_WITH_DEADLINES: u8 = 25;
    pub const STREAM_WITH_PRODUCERS: u8 = 26;
    pub const STREAM_WITH_RELEASED_ENTRIES: u8 = 27;
    pub const ARRAY: u8 = 28;
}

/// The first byte of each record that is not a key.
pub(crate) mod opcode {
    /// In Redis, data that a module attached to the next key. In Valkey, a half-done slot import.
    pub const VENDOR: u8 = 243;
    pub const SLOT_INFO: u8 = 244;
    pub const FUNCTION: u8 = 245;
    pub const MODULE_AUX: u8 = 247;
    pub const IDLE_TIME: u8 = 248;
    pub const FREQUENCY: u8 = 249;
    pub const AUX: u8 = 250;
    pub const RESIZE_DB: u8 = 251;
    pub const DEADLINE_MS: u8 = 252;
    pub const DEADLINE_SECONDS: u8 = 253;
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
    pub const LZF: u8 = 0xC3;
}

/// Names a type of Picket's own that is saved as a [`Blob`](crate::Blob).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlobType(pub(crate) u64);

impl BlobType {
    /// `code` is two letters or digits that no other type has. `version`, below 1024, tells its layouts apart.
    pub const fn new(code: &[u8; 2], version: u64) -> Self {
        let mut name = *b"picket-__";
        name[7] = code[0];
        name[8] = code[1];
        let id = module::id(&name, version);
        assert!(version < 1024 && id >> 10 != module::BLOOM_ID >> 10, "the code is taken, or the version too high");
        Self(id)
    }

    /// `None` for a type of somebody else's module.
    pub(crate) fn from_id(id: u64) -> Option<Self> {
        module::name(id).starts_with("picket-").then_some(Self(id))
    }
}

/// Picket's own types are stored as modules' values, so that tools which do not know them can skip them.
pub(crate) mod module {
    pub const END: u64 = 0;
    pub const SIGNED: u64 = 1;
    pub const UNSIGNED: u64 = 2;
    pub const FLOAT: u64 = 3;
    pub const DOUBLE: u64 = 4;
    pub const STRING: u64 = 5;

    /// An id is nine of these characters, six bits each, then ten bits of version.
    const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    pub const BLOOM_ID: u64 = id(b"picket-bf", 1);

    pub fn name(id: u64) -> String {
        (0..9).rev().map(|place| char::from(ALPHABET[(id >> (10 + 6 * place)) as usize & 63])).collect()
    }

    pub const fn id(name: &[u8; 9], version: u64) -> u64 {
        let mut id = 0;
        let mut at = 0;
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
    pub const DELETED: i64 = 1;
    pub const SAME_FIELDS: i64 = 2;
}

/// How many bytes follow a listpack element of `len` bytes to repeat that length, seven bits in each.
pub(crate) fn listpack_trailer_len(len: usize) -> usize {
    (len.max(1).ilog2() / 7 + 1) as usize
}
