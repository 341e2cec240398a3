//! RESP, the wire format of Redis: requests in and replies out, and the reverse for a client.

mod args;
mod decimal;
mod grisu;
mod inline;
mod number;
mod parser;
mod reply;
mod scanner;
mod value;

pub use args::{Args, OwnedArgs};
pub use inline::{UnbalancedQuotes, split_words};
pub use number::{Double, parse_integer};
pub use parser::{Limits, Parser, ProtocolError, Requests};
pub use reply::{MemoryBudget, OpenLength, Placeholder, Protocol, Reply, SharedBytes, encode_command};
pub use scanner::{BOUNCE_KIND, Scanner};
pub use value::{MalformedReply, Value};
