//! Reads an RDB file record by record.
//!
//! Nothing that is read is trusted: any input gives records or an error, in memory proportional to
//! the bytes that have arrived. A reader can hand out a huge value [in pieces](Reader::in_pieces), and then never
//! holds all of it.

mod arena;
mod decoder;
mod groups;
mod input;
mod lzf;
mod module;
mod packed;
mod payload;
mod pending;
mod stream;

use std::io::{BufRead, Cursor, Read};

pub use decoder::Decoder;
use input::Input;
pub use payload::{PayloadReader, Seal};

use crate::error::ensure;
use crate::format::opcode;
use crate::value::Key;
use crate::write::{self, HEADER_LEN};
use crate::{Error, Fault, ValueType, Version};

#[derive(Debug)]
pub enum Record<'a> {
    Key(Key<'a>),
    /// Only from a reader that works [in pieces](Reader::in_pieces).
    Piece(Piece<'a>),
    /// The source of a library, for `FUNCTION LOAD`.
    FunctionLibrary(Vec<u8>),
    Aux {
        name: Vec<u8>,
        value: Vec<u8>,
    },
    /// Something that holds no key was passed over. The text says what.
    Skipped(String),
}

/// A key with some of its value, which is a valid value by itself. The pieces of a key follow each other.
///
/// A piece of a stream counts only its own entries. From the one with the last entry on, they have the stream's history
/// and its groups, of which a large one comes in parts: each with some consumers, and some of what is pending for
/// those. A piece of a Bloom filter has one layer.
#[derive(Debug)]
pub struct Piece<'a> {
    pub key: Key<'a>,
    pub is_first: bool,
    pub extent: Extent,
}

/// Where the bytes of a piece lie in their string or blob, or in their layer of a Bloom filter. Zeros for other types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub offset: u64,
    /// As the file declares it, which may be a lie.
    pub whole_len: u64,
}

/// As a file declares it, which may be a lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DatabaseSize {
    pub db: u64,
    pub keys: u64,
}

/// What a file holds next, short of a key's value.
enum Step {
    Key { encoding: u8, deadline: Option<u64> },
    Other(Record<'static>),
    End,
}

/// Reads one file, and not a byte past its end. Pass `&mut source` to go on reading after it.
pub struct Reader<R> {
    input: Input<R>,
    version: Version,
    db: u64,
    key: Vec<u8>,
    /// Those of `key`.
    encoding: u8,
    deadline: Option<u64>,
    declared_size: Option<DatabaseSize>,
    decoder: Decoder,
}

/// Reads records that have no header before them and no end after them.
pub fn read_fragment(records: impl BufRead) -> Result<Reader<impl BufRead>, Error> {
    const UNCHECKED_END: &[u8] = &[opcode::END, 0, 0, 0, 0, 0, 0, 0, 0];
    let mut header = Vec::new();
    write::header(&mut header, Version::REDIS_7_4);
    Reader::new(Cursor::new(header).chain(records).chain(UNCHECKED_END))
}

impl<R: BufRead> Reader<R> {
    pub fn new(source: R) -> Result<Self, Error> {
        let mut input = Input::new(source);
        let version = read_header(&mut input).map_err(|fault| Error { fault, offset: 0, key: None })?;
        Ok(Self {
            input,
            version,
            db: 0,
            key: Vec::new(),
            encoding: 0,
            deadline: None,
            declared_size: None,
            decoder: Decoder::default(),
        })
    }

    /// Has a value come as [`Piece`]s once about `piece_len` bytes of it are read. An element is never cut, and neither
    /// is a compressed string.
    pub fn in_pieces(mut self, piece_len: usize) -> Self {
        self.decoder.cut_at(piece_len);
        self
    }

    /// Tells it how long the file is, so that it refuses a damaged length without reading on to the end.
    pub fn with_file_len(mut self, len: u64) -> Self {
        self.input.longest = len;
        self
    }

    /// Whether the next record is another [`Piece`] of the same key.
    pub fn is_within_value(&self) -> bool {
        self.decoder.has_more()
    }

    pub fn version(&self) -> Version {
        self.version
    }

    /// The last size that the file has declared, once.
    #[inline]
    pub fn take_declared_size(&mut self) -> Option<DatabaseSize> {
        self.declared_size.take()
    }

    /// How many bytes have been read.
    pub fn offset(&self) -> u64 {
        self.input.offset()
    }

    /// Gives `None` once, at the end of a file whose checksum is right.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>, Error> {
        let is_first = !self.decoder.has_more();
        if is_first {
            match self.step() {
                Ok(Step::Key { encoding, deadline }) => (self.encoding, self.deadline) = (encoding, deadline),
                Ok(Step::Other(record)) => return Ok(Some(record)),
                Ok(Step::End) => return Ok(None),
                Err(fault) => return Err(Error { fault, offset: self.offset(), key: None }),
            }
        }
        if let Err(fault) = self.decoder.read(&mut self.input, self.encoding, self.version) {
            return Err(Error { fault, offset: self.offset(), key: Some(self.key.clone()) });
        }
        let Some(value) = self.decoder.last_read() else {
            let what = if is_first { "the empty key" } else { "an empty node of the key" };
            return Ok(Some(Record::Skipped(format!("{what} \"{}\"", self.key.escape_ascii()))));
        };
        let key = Key { db: self.db, name: &self.key, deadline: self.deadline, value };
        Ok(Some(if is_first && !self.decoder.has_more() {
            Record::Key(key)
        } else {
            Record::Piece(Piece { key, is_first, extent: self.decoder.extent() })
        }))
    }

    #[inline]
    fn step(&mut self) -> Result<Step, Fault> {
        let input = &mut self.input;
        let mut deadline = None;
        let record = loop {
            match input.byte()? {
                encoding @ ..opcode::VENDOR => {
                    input.string_into(&mut self.key)?;
                    return Ok(Step::Key { encoding, deadline });
                }
                opcode::DEADLINE_MS => deadline = Some(input.time()?.unwrap_or(0)),
                opcode::DEADLINE_SECONDS => deadline = Some(u64::from(u32::from_le_bytes(input.array()?)) * 1000),
                opcode::IDLE_TIME => input.skip_numbers(1)?,
                opcode::FREQUENCY => _ = input.byte()?,
                opcode::SLOT_INFO => input.skip_numbers(3)?,
                opcode::SELECT_DB => self.db = input.number()?,
                opcode::RESIZE_DB => {
                    self.declared_size = Some(DatabaseSize { db: self.db, keys: input.number()? });
                    input.skip_numbers(1)?;
                }
                opcode::AUX => break Record::Aux { name: input.string()?, value: input.string()? },
                opcode::FUNCTION => break Record::FunctionLibrary(input.string()?),
                opcode::MODULE_AUX => {
                    break Record::Skipped(format!("the state of the module {}", module::skip_aux(input)?));
                }
                opcode::END => return self.verify_checksum().and(Ok(Step::End)),
                opcode::VENDOR if self.version == Version::VALKEY_9 => {
                    return Err(Fault::Unsupported("a slot migration that is under way; let it finish first".into()));
                }
                opcode::VENDOR => return Err(Fault::Unsupported("data that a module attached to a key".into())),
                code => return Err(Fault::Unsupported(format!("a record of the unknown RDB type {code}"))),
            }
        };
        Ok(Step::Other(record))
    }

    fn verify_checksum(&mut self) -> Result<(), Fault> {
        const FIRST_WITH_CHECKSUM: Version = Version(5);
        let computed = self.input.settle()?;
        if self.version < FIRST_WITH_CHECKSUM {
            return Ok(());
        }
        let stored = u64::from_le_bytes(self.input.array()?);
        self.input.settle()?;
        // Under `rdbchecksum no` the checksum is zero.
        if stored == computed || stored == 0 { Ok(()) } else { Err(Fault::Checksum) }
    }
}

/// Whether a file that starts with `start` is in RDB format.
pub fn has_header(start: &[u8]) -> bool {
    version_digits(start).is_some()
}

/// The database, if `bytes` start by selecting one and go on with a key as Picket writes it. It reads under 32 bytes.
pub fn selected_database(bytes: &[u8]) -> Option<u64> {
    let mut input = Input::new(bytes.strip_prefix(&[opcode::SELECT_DB])?);
    let db = input.number().ok()?;
    let mut code = input.byte().ok()?;
    if code == opcode::DEADLINE_MS {
        input.time().ok()?;
        code = input.byte().ok()?;
    }
    ValueType::ALL.iter().any(|&value_type| value_type as u8 == code).then_some(db)
}

fn version_digits(header: &[u8]) -> Option<&[u8]> {
    header.strip_prefix(b"REDIS").or_else(|| header.strip_prefix(b"VALKEY"))
}

fn read_header(input: &mut Input<impl BufRead>) -> Result<Version, Fault> {
    let header = input.array::<HEADER_LEN>()?;
    let number = version_digits(&header).and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
    readable(number.ok_or(Fault::NotRdb)?)
}

fn readable(number: u16) -> Result<Version, Fault> {
    Some(Version(number)).filter(|version| version.is_readable()).ok_or(Fault::Version(number))
}

/// Checks the version and the checksum that end a `DUMP` payload, and returns what they cover.
fn open_payload(payload: &[u8]) -> Result<(&[u8], Version), Fault> {
    let Seal { version, content_len } = Seal::check([payload])?;
    Ok((&payload[..content_len], version))
}

/// The source of each library in what `FUNCTION DUMP` gave.
pub fn read_libraries(payload: &[u8]) -> Result<Vec<Vec<u8>>, Fault> {
    let (content, _) = open_payload(payload)?;
    let mut input = Input::new(content);
    let mut libraries = Vec::new();
    while input.offset() < content.len() as u64 {
        ensure(input.byte()? == opcode::FUNCTION, "a record is not a function library")?;
        libraries.push(input.string()?);
    }
    Ok(libraries)
}
