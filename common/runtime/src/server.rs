//! The RESP server of every Picket program: all that happens on a port, except what the commands mean.
//!
//! [`accept`] lets connections in, and hands each to a [`Service`] as a link or as a client. A client is then served
//! through a [`Connection`], in a loop that the program keeps, since what it waits for between the steps is its own:
//!
//! 1. [`parse`](Connection::parse) the requests that have arrived;
//! 2. run them, with the replies going to its [`Output`];
//! 3. [send](Connection::send_some) what the socket takes;
//! 4. [wait](Connection::next_event) for the socket, and for whatever else may concern the client.

mod accept;
mod activity;
mod backpressure;
mod buffer;
mod connection;
mod input;
mod lobby;
mod output;
mod presence;
mod sockets;
mod traffic;

pub use accept::{Accepted, ClientSettings, Permit, Service, accept, accept_on_path};
pub use activity::Activity;
pub use backpressure::{Backpressure, SEND_AT};
pub use connection::{Connection, Disconnect, Event};
pub use input::Input;
pub use output::{Output, OutputLimit};
pub use presence::Presence;
pub use sockets::{Registration, Sockets};
pub use traffic::{Totals, Traffic};
