//! Typed messages over a link: MessagePack, a message to a frame.
//!
//! Fields travel by name, so a process ignores those it does not know and a cluster can be upgraded piecemeal.

use std::io;
use std::marker::PhantomData;

use picket_protocol::frame::{self, RawFrame};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::AsyncWriteExt;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

use super::{DialError, Kind, RawFrameReader, Secret, dial};
use crate::net::Stream;

const LARGEST_MESSAGE: usize = 64 << 20;

/// Both directions of a link that receives `In` and sends `Out`. The halves can be moved apart.
pub struct Channel<In, Out> {
    pub receiver: Receiver<In>,
    pub sender: Sender<Out>,
}

impl<In: DeserializeOwned, Out: Serialize> Channel<In, Out> {
    /// Wraps a socket that has been through [`dial`] or [`Admission::accept`](super::Admission::accept).
    pub fn new(socket: Stream) -> Self {
        let (input, output) = socket.into_split();
        Self {
            receiver: Receiver { frames: RawFrameReader::new(input, LARGEST_MESSAGE), messages: PhantomData },
            sender: Sender { socket: output, unsent: Vec::new(), sent: 0, messages: PhantomData },
        }
    }

    pub async fn dial(address: (&str, u16), kind: Kind, secret: Option<&Secret>) -> Result<Self, DialError> {
        dial(address, kind, secret).await.map(Self::new)
    }

    pub async fn send(&mut self, message: Out) -> io::Result<()> {
        self.sender.send(message).await
    }

    /// See [`Receiver::receive`].
    pub async fn receive(&mut self) -> io::Result<In> {
        self.receiver.receive().await
    }

    /// Sends a request and waits for the next message. Drop a channel whose call was cancelled: the answer is still due.
    pub async fn call(&mut self, request: Out) -> io::Result<In> {
        self.send(request).await?;
        self.receive().await
    }
}

/// The receiving half of a [`Channel`].
pub struct Receiver<In> {
    frames: RawFrameReader<Stream<OwnedReadHalf>>,
    messages: PhantomData<fn() -> In>,
}

impl<In: DeserializeOwned> Receiver<In> {
    /// The next message; a closed link is `UnexpectedEof`. Cancelling the wait loses nothing.
    pub async fn receive(&mut self) -> io::Result<In> {
        let RawFrame { tag: frame::MESSAGE, payload } = self.frames.next().await? else {
            return Err(frame::unexpected());
        };
        rmp_serde::from_slice(payload).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }
}

/// The sending half of a [`Channel`]. Dropping it closes that direction.
pub struct Sender<Out> {
    socket: Stream<OwnedWriteHalf>,
    unsent: Vec<u8>,
    /// How much of `unsent` the kernel has.
    sent: usize,
    messages: PhantomData<fn(Out)>,
}

impl<Out: Serialize> Sender<Out> {
    /// Returns once the kernel has the whole message. If it is cancelled, the next call sends the rest first.
    pub async fn send(&mut self, message: Out) -> io::Result<()> {
        let payload = rmp_serde::to_vec_named(&message).map_err(io::Error::other)?;
        if payload.len() > LARGEST_MESSAGE {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "the message is too large for a link"));
        }
        RawFrame { tag: frame::MESSAGE, payload: &payload }.encode(&mut self.unsent);
        while self.sent < self.unsent.len() {
            match self.socket.write(&self.unsent[self.sent..]).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                count => self.sent += count,
            }
        }
        self.unsent.clear();
        self.sent = 0;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use tokio::net::TcpListener;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Old {
        epoch: u64,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct New {
        #[serde(default)]
        zone: String,
        epoch: u64,
    }

    #[tokio::test]
    async fn an_old_and_a_new_process_understand_each_other() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut new = Channel::<New, New>::new(
            Stream::connect(("127.0.0.1", listener.local_addr().unwrap().port())).await.unwrap(),
        );
        let mut old = Channel::<Old, Old>::new(Stream::plain(listener.accept().await.unwrap().0));

        new.send(New { zone: "north".into(), epoch: 7 }).await.unwrap();
        assert_eq!(old.receive().await.unwrap(), Old { epoch: 7 });
        old.send(Old { epoch: 8 }).await.unwrap();
        assert_eq!(new.receive().await.unwrap(), New { zone: String::new(), epoch: 8 });

        drop(old);
        assert_eq!(new.receive().await.unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
