//! Where requests go, and when they are sent again. There are no sockets or clocks here.
//!
//! A client's requests become a [`Batch`], which the [`Map`] divides into a [`Bundle`] for each shard. A [`Session`]
//! gets each bundle its one [`Answer`], however often the link breaks.

mod batch;
mod bundle;
mod map;
pub mod merge;
mod session;

pub use batch::{Batch, CROSS_SLOT, LARGE};
pub use bundle::{Answer, Bundle, Failure, Stop};
pub use map::{HOME_SLOT, Location, Map};
pub use session::{Recipient, Session};
