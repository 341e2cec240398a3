//! A system whose files can neither reserve space nor be written back early, which the node must be able to do without.

use std::io;

use super::fs::File;
use crate::kernel::machine;

pub fn boot_id() -> Option<String> {
    Some(machine::with_own(|machine| machine.boot).to_string())
}

pub fn reserve(_file: &File, _start: u64, _length: u64) -> io::Result<()> {
    Ok(())
}

pub fn punch_hole(_file: &File, _start: u64, _length: u64) {}

pub fn start_writeback(_file: &File, _start: u64, _length: u64) {}

pub fn finish_writeback(_file: &File, _start: u64, _length: u64) -> io::Result<()> {
    Ok(())
}
