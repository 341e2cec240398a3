//! End-to-end tests against real processes, one module a subject.

mod cli;
mod client_memory;
mod cluster;
mod connections;
mod copies;
mod failover;
mod files;
mod garbage;
mod gateway;
mod log;
mod memory;
mod memory_limit;
mod messages;
mod metrics;
mod recipes;
mod reshard;
mod scripts;
mod secrets;
mod sentinels;
mod settings;
#[cfg(target_os = "linux")]
mod shim;
mod snapshots;
#[cfg(target_os = "linux")]
mod system_memory;
mod tls;
mod users;
