//! The libraries by which scripts encode and decode: cjson, cmsgpack and struct, with the behaviour of Redis's own.

pub mod json_decode;
pub mod json_encode;
pub mod json_settings;
pub mod msgpack;
pub mod structs;
#[cfg(test)]
mod tests;
