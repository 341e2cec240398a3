//! Reads what is stored in the self-describing form of Redis's modules.

use std::io::BufRead;

use super::arena::Arena;
use super::input::Input;
use crate::error::ensure;
use crate::format::module;
use crate::{Bloom, BloomLayer, Fault};

/// Reads a module's value, which can only be Picket's own Bloom filter.
pub(super) fn read_bloom<'a>(input: &mut Input<impl BufRead>, arena: &'a mut Arena) -> Result<Bloom<'a>, Fault> {
    let id = input.number()?;
    if id != module::BLOOM_ID {
        return Err(Fault::Unsupported(format!("a value of the module type {}", module::name(id))));
    }
    let expansion = unsigned(input)?;
    let mut layers = Vec::new();
    for _ in 0..unsigned(input)? {
        let (capacity, items, hashes) = (unsigned(input)?, unsigned(input)?, unsigned(input)?);
        expect(input, module::DOUBLE)?;
        let error_rate = f64::from_le_bytes(input.array()?);
        expect(input, module::STRING)?;
        arena.read(input)?;
        layers.push(BloomLayer { capacity, items, hashes, error_rate, bits: &[] });
    }
    expect(input, module::END)?;
    ensure(!layers.is_empty(), "a Bloom filter has no layer")?;
    layers.iter_mut().zip(arena.elements()).for_each(|(layer, bits)| layer.bits = bits);
    Ok(Bloom { expansion, layers })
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
    ensure(input.number()? == tag, "a Bloom filter is malformed")
}

fn unsigned(input: &mut Input<impl BufRead>) -> Result<u64, Fault> {
    expect(input, module::UNSIGNED)?;
    input.number()
}
