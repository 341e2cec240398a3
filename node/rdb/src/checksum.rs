//! The CRC-64 that ends RDB files and `DUMP` payloads.

use crc_fast::CrcAlgorithm::Crc64Redis;
use crc_fast::Digest;

/// A running checksum of the bytes given to it so far.
pub struct Checksum(Digest);

impl Default for Checksum {
    fn default() -> Self {
        Self(Digest::new(Crc64Redis))
    }
}

impl Checksum {
    pub fn of(bytes: &[u8]) -> u64 {
        crc_fast::checksum(Crc64Redis, bytes)
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn value(&self) -> u64 {
        self.0.finalize()
    }

    /// The checksum of two runs of bytes laid end to end, from the checksum of each.
    pub(crate) fn join(first: u64, second: u64, second_len: u64) -> u64 {
        crc_fast::checksum_combine(Crc64Redis, first, second, second_len)
    }
}
