//! Reads what is stored in the self-describing form of Redis's modules.

use std::io::BufRead;

use super::input::Input;
use crate::error::ensure;
use crate::format::module;
use crate::{BlobType, Bloom, BloomLayer, Fault};

/// Which of Picket's own types a module's value has.
pub(super) enum ModuleType {
    Bloom,
    /// Its string follows.
    Blob(BlobType),
}

pub(super) fn read_type(input: &mut Input<impl BufRead>) -> Result<ModuleType, Fault> {
    let id = input.number()?;
    if id == module::BLOOM_ID {
        return Ok(ModuleType::Bloom);
    }
    let unsupported = || Fault::Unsupported(format!("a value of the module type {}", module::name(id)));
    let blob_type = BlobType::from_id(id).ok_or_else(unsupported)?;
    if input.number()? == module::STRING { Ok(ModuleType::Blob(blob_type)) } else { Err(unsupported()) }
}

/// The caller reads the bits.
#[derive(Default)]
pub(super) struct BloomDecoder {
    expansion: u64,
    /// The numbers of the layer that is being read.
    current: BloomLayer<'static>,
    /// Those of this piece, each with the end of its bits in the caller's buffer.
    layers: Vec<(BloomLayer<'static>, usize)>,
}

impl BloomDecoder {
    /// Returns the number of layers.
    pub fn read_header(&mut self, input: &mut Input<impl BufRead>) -> Result<u64, Fault> {
        self.expansion = unsigned(input)?;
        let layers = unsigned(input)?;
        ensure(layers > 0, "a Bloom filter has no layer")?;
        Ok(layers)
    }

    pub fn begin_piece(&mut self) {
        self.layers.clear();
    }

    /// The bits follow it, as a string.
    pub fn read_layer_header(&mut self, input: &mut Input<impl BufRead>) -> Result<(), Fault> {
        let capacity = unsigned(input)?;
        let items = unsigned(input)?;
        let hashes = unsigned(input)?;
        expect(input, module::DOUBLE)?;
        let error_rate = f64::from_le_bytes(input.array()?);
        self.current = BloomLayer { capacity, items, hashes, error_rate, bits: &[] };
        expect(input, module::STRING)
    }

    pub fn add_layer(&mut self, end_of_bits: usize) {
        self.layers.push((self.current, end_of_bits));
    }

    pub fn last_read<'a>(&self, bits: &'a [u8]) -> Bloom<'a> {
        let mut start = 0;
        let with_bits = |&(layer, end)| BloomLayer { bits: &bits[std::mem::replace(&mut start, end)..end], ..layer };
        Bloom { expansion: self.expansion, layers: self.layers.iter().map(with_bits).collect() }
    }
}

pub(super) fn read_end(input: &mut Input<impl BufRead>) -> Result<(), Fault> {
    expect(input, module::END)
}

/// Passes over what a module saved apart from any key, and returns the name that it saved it under.
pub(super) fn skip_aux(input: &mut Input<impl BufRead>) -> Result<String, Fault> {
    let name = module::name(input.number()?);
    loop {
        match input.number()? {
            module::END => return Ok(name),
            module::SIGNED | module::UNSIGNED => input.skip_numbers(1)?,
            module::FLOAT => _ = input.array::<4>()?,
            module::DOUBLE => _ = input.array::<8>()?,
            module::STRING => _ = input.string()?,
            _ => return Err(Fault::Damaged("a module's data has an unknown form")),
        }
    }
}

fn expect(input: &mut Input<impl BufRead>, tag: u64) -> Result<(), Fault> {
    ensure(input.number()? == tag, "a module's value is malformed")
}

fn unsigned(input: &mut Input<impl BufRead>) -> Result<u64, Fault> {
    expect(input, module::UNSIGNED)?;
    input.number()
}
