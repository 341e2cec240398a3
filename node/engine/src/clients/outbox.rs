//! The messages that the other nodes of a cluster have yet to be sent.

use std::task::Waker;

use picket_protocol::resp::encode_command;

/// Messages are dropped while this many bytes of them wait to be taken.
const MAX_BYTES: usize = 32 << 20;

/// PUBLISH commands, one after the other.
#[derive(Default)]
pub struct Messages {
    pub commands: Vec<u8>,
    pub count: u64,
}

#[derive(Default)]
pub(crate) struct Outbox {
    messages: Messages,
    /// Whether a message may tell of a change, and so must not leave before that is safe.
    pub follows_data: bool,
    /// Of the task that sends them. Until there is one, nothing is kept.
    sender: Option<Waker>,
}

pub(crate) struct OutboxFull;

impl Outbox {
    pub fn post(&mut self, channel: &[u8], message: &[u8]) -> Result<(), OutboxFull> {
        let Some(sender) = &self.sender else { return Ok(()) };
        if self.messages.commands.len() >= MAX_BYTES {
            return Err(OutboxFull);
        }
        if self.messages.count == 0 {
            sender.wake_by_ref();
        }
        encode_command(&mut self.messages.commands, [b"PUBLISH", channel, message]);
        self.messages.count += 1;
        Ok(())
    }

    /// `sender` is woken when there are more.
    pub fn take(&mut self, sender: &Waker) -> Messages {
        self.sender = Some(sender.clone());
        std::mem::take(&mut self.messages)
    }
}
