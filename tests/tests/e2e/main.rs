//! End-to-end tests against real processes, one module a subject.

mod copies;
mod failover;
mod log;
mod sentinels;
