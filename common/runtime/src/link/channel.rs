//! Typed messages over a link: length-delimited MessagePack.
//!
//! Fields travel by name, so a process ignores those it does not know and a cluster can be upgraded piecemeal.

use std::{io, pin::Pin};

use futures_util::{SinkExt, StreamExt};
use serde::{Serialize, de::DeserializeOwned};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio_serde::Framed;
use tokio_util::bytes::{Bytes, BytesMut};
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

use super::{DialError, Kind, Secret, dial};
use crate::net::Stream;

const LARGEST_MESSAGE: usize = 64 << 20;

/// Both directions of a link that receives `In` and sends `Out`. The halves can be moved apart.
pub struct Channel<In, Out> {
    pub receiver: Receiver<In>,
    pub sender: Sender<Out>,
}

impl<In: DeserializeOwned + Unpin, Out: Serialize + Unpin> Channel<In, Out> {
    /// Wraps a socket that has been through [`dial`] or [`Admission::accept`](super::Admission::accept).
    pub fn new(socket: Stream) -> Self {
        let frames = || LengthDelimitedCodec::builder().max_frame_length(LARGEST_MESSAGE).new_codec();
        let (input, output) = socket.into_split();
        Self {
            receiver: Receiver(Framed::new(FramedRead::new(input, frames()), NamedFields)),
            sender: Sender(Framed::new(FramedWrite::new(output, frames()), NamedFields)),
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
pub struct Receiver<In>(Framed<FramedRead<Stream<OwnedReadHalf>, LengthDelimitedCodec>, In, (), NamedFields>);

impl<In: DeserializeOwned + Unpin> Receiver<In> {
    /// The next message; a closed link is `UnexpectedEof`. Cancelling the wait loses nothing.
    pub async fn receive(&mut self) -> io::Result<In> {
        self.0.next().await.unwrap_or_else(|| Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the link was closed")))
    }
}

/// The sending half of a [`Channel`]. Dropping it closes that direction.
pub struct Sender<Out>(Framed<FramedWrite<Stream<OwnedWriteHalf>, LengthDelimitedCodec>, (), Out, NamedFields>);

impl<Out: Serialize + Unpin> Sender<Out> {
    /// Returns once the kernel has the whole message.
    pub async fn send(&mut self, message: Out) -> io::Result<()> {
        self.0.send(message).await
    }
}

struct NamedFields;

impl<T: Serialize> tokio_serde::Serializer<T> for NamedFields {
    type Error = io::Error;

    fn serialize(self: Pin<&mut Self>, message: &T) -> io::Result<Bytes> {
        rmp_serde::to_vec_named(message).map(Bytes::from).map_err(io::Error::other)
    }
}

impl<T: DeserializeOwned> tokio_serde::Deserializer<T> for NamedFields {
    type Error = io::Error;

    fn deserialize(self: Pin<&mut Self>, frame: &BytesMut) -> io::Result<T> {
        rmp_serde::from_slice(frame).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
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
