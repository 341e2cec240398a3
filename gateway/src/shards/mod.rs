//! The gateway's side that faces sentinels and nodes.
//!
//! `discovery` keeps the [`Directory`] up to date. A [`Link`] carries bundles to one shard's primary, whichever node that
//! is, and a `Login` has the links of one user. An [`Upstream`] is one client's way to them all.

mod dial;
mod directory;
pub mod discovery;
mod feed;
mod link;
mod login;
mod upstream;

pub use dial::Credentials;
pub use directory::{Directory, Retry};
pub use feed::{Feed, Listener, Subscription};
pub use link::{Link, Tracking};
pub use login::{Accepted, IS_OPEN, Logins};
pub use upstream::{Lane, Upstream};
