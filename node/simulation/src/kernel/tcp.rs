//! The processes' sockets. What they send is left in an outbox, for the world to delay, hold and deliver in order.
//!
//! As with TCP, what a killed process has written still arrives, unless bytes come the other way and reset the link.

use std::any::Any;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::task::{Poll, Waker};

use picket_runtime::link::Kind;

use super::scheduler::{self, ProcessId};
use super::{Place, machine, one_in};

/// How much may be written and not yet read. Some links get the small buffer, so that writes are cut short and wait.
const BUFFER: usize = 256 << 10;
const SMALL_BUFFER: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SocketId(usize);

#[derive(Debug)]
pub enum Payload {
    /// Stands for both TCP's handshake and the exchange that opens a link.
    Open(Kind),
    /// TCP's handshake alone, as a client makes it.
    Connect,
    Accepted,
    Bytes(Vec<u8>),
    /// A whole message of a link with a sentinel, which is not encoded.
    Message(Box<dyn Any>),
    End,
    Reset,
}

#[derive(Debug)]
pub struct Segment {
    /// `None` at a sentinel, which has no sockets, and for the receiver of an opening.
    pub sender: Option<SocketId>,
    pub receiver: Option<SocketId>,
    pub payload: Payload,
}

pub struct Packet {
    pub from: Place,
    pub to: Place,
    pub segment: Segment,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Opening,
    Open,
    /// The other end has closed it.
    Ended,
    Reset,
    Closed,
    /// Closed and then reset, which discards what it had yet to send.
    Aborted,
}

struct Socket {
    process: ProcessId,
    machine: usize,
    remote: Place,
    peer: Option<SocketId>,
    state: State,
    bytes: VecDeque<u8>,
    messages: VecDeque<Box<dyn Any>>,
    /// How much more it may write before its peer reads.
    room: usize,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

#[derive(Default)]
struct Tcp {
    sockets: Vec<Socket>,
    outbox: Vec<Packet>,
}

thread_local! {
    static TCP: RefCell<Tcp> = RefCell::default();
}

pub(super) fn reset() {
    TCP.take();
}

/// Adds all that was sent since the last call to `packets`.
pub fn take_outbox(packets: &mut Vec<Packet>) {
    TCP.with_borrow_mut(|tcp| packets.append(&mut tcp.outbox));
}

/// `opening` is [`Payload::Open`] or [`Payload::Connect`].
pub fn dial(remote: Place, opening: Payload) -> SocketId {
    TCP.with_borrow_mut(|tcp| {
        let id = tcp.add(remote, None, State::Opening);
        tcp.send(id, opening);
        id
    })
}

/// The current process's end of a link that `peer` has opened.
pub fn accept(remote: Place, peer: Option<SocketId>) -> SocketId {
    TCP.with_borrow_mut(|tcp| {
        let id = tcp.add(remote, peer, State::Open);
        if peer.is_some() {
            tcp.send(id, Payload::Accepted);
        }
        id
    })
}

/// Takes a segment that has reached a machine with power.
pub fn deliver(Segment { sender, receiver, payload }: Segment) {
    let id = receiver.expect("only an opening has no receiver");
    TCP.with_borrow_mut(|tcp| {
        let is_discarded = sender.is_some_and(|sender| tcp.sockets[sender.0].state == State::Aborted);
        let socket = &mut tcp.sockets[id.0];
        match (socket.state, payload) {
            (State::Closed | State::Aborted, Payload::Accepted | Payload::Bytes(_)) => {
                socket.peer = sender;
                socket.state = State::Aborted;
                return tcp.send(id, Payload::Reset);
            }
            (State::Closed | State::Aborted | State::Reset, _) => return,
            (_, Payload::Reset) => socket.state = State::Reset,
            (_, Payload::Accepted) => (socket.state, socket.peer) = (State::Open, sender),
            _ if is_discarded => return,
            (_, Payload::Bytes(bytes)) => socket.bytes.extend(bytes),
            (_, Payload::Message(message)) => socket.messages.push_back(message),
            (_, Payload::End) => socket.state = State::Ended,
            (_, Payload::Open(_) | Payload::Connect) => unreachable!("an opening is for a process"),
        }
        wake(&mut socket.reader);
        if socket.state == State::Reset {
            wake(&mut socket.writer);
        }
    });
}

/// As the kernel does for a process that has died.
pub fn close_all(process: ProcessId) {
    TCP.with_borrow_mut(|tcp| {
        for index in 0..tcp.sockets.len() {
            if tcp.sockets[index].process == process {
                tcp.close(SocketId(index));
            }
        }
    });
}

/// As a firewall does that has forgotten a process's connections. What is on its way to their peers still arrives.
pub fn reset_all(process: ProcessId) {
    TCP.with_borrow_mut(|tcp| {
        for socket in tcp.sockets.iter_mut().filter(|socket| socket.process == process && socket.state == State::Open) {
            socket.state = State::Reset;
            socket.bytes.clear();
            wake(&mut socket.reader);
            wake(&mut socket.writer);
        }
    });
}

impl SocketId {
    pub fn is_closed(self) -> bool {
        self.with(|socket| matches!(socket.state, State::Closed | State::Aborted))
    }

    pub fn unread_len(self) -> usize {
        self.with(|socket| socket.bytes.len())
    }

    pub fn is_readable(self) -> bool {
        self.with(|socket| !socket.bytes.is_empty() || socket.state == State::Ended)
    }

    pub fn close(self) {
        TCP.with_borrow_mut(|tcp| tcp.close(self));
    }

    pub fn poll_opened(self, waker: &Waker) -> Poll<io::Result<()>> {
        self.with(|socket| match socket.state {
            State::Opening => wait(&mut socket.reader, waker),
            State::Reset if socket.peer.is_none() => Poll::Ready(Err(ErrorKind::ConnectionRefused.into())),
            _ => Poll::Ready(Ok(())),
        })
    }

    /// Gives `take` the next bytes, at most `most` of them, and none at the link's end.
    pub fn poll_read(self, waker: &Waker, most: usize, take: impl FnOnce(&[u8])) -> Poll<io::Result<usize>> {
        TCP.with_borrow_mut(|tcp| {
            let socket = &mut tcp.sockets[self.0];
            if socket.bytes.is_empty() {
                return match socket.state {
                    State::Open => wait(&mut socket.reader, waker),
                    State::Reset => Poll::Ready(Err(ErrorKind::ConnectionReset.into())),
                    _ => Poll::Ready(Ok(0)),
                };
            }
            let count = most.min(socket.bytes.len());
            take(&socket.bytes.make_contiguous()[..count]);
            socket.bytes.drain(..count);
            if let Some(peer) = socket.peer {
                tcp.sockets[peer.0].room += count;
                wake(&mut tcp.sockets[peer.0].writer);
            }
            Poll::Ready(Ok(count))
        })
    }

    pub fn poll_writable(self, waker: &Waker) -> Poll<()> {
        self.with(|socket| match socket.state {
            State::Open | State::Ended if socket.room == 0 => wait(&mut socket.writer, waker),
            _ => Poll::Ready(()),
        })
    }

    pub fn try_write(self, pieces: &[IoSlice]) -> io::Result<usize> {
        TCP.with_borrow_mut(|tcp| {
            let socket = &mut tcp.sockets[self.0];
            if !matches!(socket.state, State::Open | State::Ended) || scheduler::current().is_dead {
                return Err(ErrorKind::BrokenPipe.into());
            }
            if socket.room == 0 {
                return Err(ErrorKind::WouldBlock.into());
            }
            let count = socket.room.min(pieces.iter().map(|piece| piece.len()).sum());
            let mut bytes = vec![0; count];
            let mut filled = 0;
            for piece in pieces {
                filled += (&**piece).read(&mut bytes[filled..])?;
            }
            socket.room -= count;
            tcp.send(self, Payload::Bytes(bytes));
            Ok(count)
        })
    }

    /// A peer that has lost the connection answers with a reset.
    pub fn send_keepalive(self) {
        TCP.with_borrow_mut(|tcp| tcp.send(self, Payload::Bytes(Vec::new())));
    }

    pub fn send_message(self, message: Box<dyn Any>) {
        TCP.with_borrow_mut(|tcp| tcp.send(self, Payload::Message(message)));
    }

    pub fn poll_message(self, waker: &Waker) -> Poll<io::Result<Box<dyn Any>>> {
        self.with(|socket| match socket.messages.pop_front() {
            Some(message) => Poll::Ready(Ok(message)),
            None if socket.state == State::Open => wait(&mut socket.reader, waker),
            None => Poll::Ready(Err(ErrorKind::UnexpectedEof.into())),
        })
    }

    fn with<T>(self, work: impl FnOnce(&mut Socket) -> T) -> T {
        TCP.with_borrow_mut(|tcp| work(&mut tcp.sockets[self.0]))
    }
}

impl Tcp {
    fn add(&mut self, remote: Place, peer: Option<SocketId>, state: State) -> SocketId {
        let current = scheduler::current();
        self.sockets.push(Socket {
            process: current.process,
            machine: current.machine,
            remote,
            peer,
            state,
            bytes: VecDeque::new(),
            messages: VecDeque::new(),
            room: if one_in(4) { SMALL_BUFFER } else { BUFFER },
            reader: None,
            writer: None,
        });
        SocketId(self.sockets.len() - 1)
    }

    fn send(&mut self, id: SocketId, payload: Payload) {
        let socket = &self.sockets[id.0];
        if let Some(from) = machine::with(socket.machine, |machine| machine.has_power.then_some(machine.place)) {
            let segment = Segment { sender: Some(id), receiver: socket.peer, payload };
            self.outbox.push(Packet { from, to: socket.remote, segment });
        }
    }

    fn close(&mut self, id: SocketId) {
        let socket = &mut self.sockets[id.0];
        if matches!(socket.state, State::Closed | State::Aborted) {
            return;
        }
        let has_unread = !std::mem::take(&mut socket.bytes).is_empty();
        socket.state = if has_unread { State::Aborted } else { State::Closed };
        wake(&mut socket.reader);
        wake(&mut socket.writer);
        if socket.peer.is_some() {
            self.send(id, if has_unread { Payload::Reset } else { Payload::End });
        }
    }
}

fn wait<T>(slot: &mut Option<Waker>, waker: &Waker) -> Poll<T> {
    *slot = Some(waker.clone());
    Poll::Pending
}

fn wake(slot: &mut Option<Waker>) {
    if let Some(waker) = slot.take() {
        waker.wake();
    }
}
