//! A harness that runs real Picket processes for end-to-end tests.
//!
//! ```no_run
//! use picket_tests::{Deployment, Server, until};
//!
//! let node = Server::node(&["--appendonly", "no"]);
//! assert_eq!(node.client().text("SET greeting hello"), "OK");
//!
//! let group = Deployment::group(1);
//! let old = group.primary();
//! old.kill();
//! until("a successor", || group.primary().address() != old.address());
//! ```
//!
//! Everything panics rather than returning errors. A failing test prints the logs of its servers, and nothing outlives
//! the test process, however it ends.

mod cgroup;
mod client;
mod deployment;
mod footprint;
mod janitor;
mod load;
mod ports;
mod programs;
mod relay;
mod server;
mod tls;
mod wait;
mod workload;

pub use cgroup::MemoryCgroup;
pub use client::{Client, Wire, render};
pub use deployment::{Deployment, GROUP_NAME, Plan};
pub use janitor::{adopt, run_at_exit, scratch_folder};
pub use load::{BUSY_SCRIPT, Load};
pub use ports::Ports;
pub use programs::{Outcome, Program};
pub use relay::Relay;
pub use server::{Host, Server};
pub use tls::Certificates;
pub use wait::{TIMEOUT, eventually, until};
pub use workload::{Request, Workload};
