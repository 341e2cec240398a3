//! Tests against a real Redis, whose programs are in the folder `REDIS_BIN`. `scripts/interop.sh` runs them.

mod clients;
mod differential;
mod lua;
mod moving;
mod sources;
