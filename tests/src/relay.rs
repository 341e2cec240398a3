//! A TCP relay on loopback that can be cut, slowed or delayed, for partitions that need no privileges.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::Mutex;

use crate::Ports;

/// Forwards its own port to another.
pub struct Relay {
    port: Ports,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    is_cut: AtomicBool,
    is_dropped: AtomicBool,
    /// Where new connections go, if not to the first target.
    redirection: Mutex<Option<SocketAddr>>,
    /// For each connection and direction. Zero is no limit.
    bytes_a_second: AtomicU32,
    /// For each direction.
    delay: Mutex<Duration>,
    /// Connections that have lost bytes. They stay open and silent until the cut is healed.
    severed: Mutex<Vec<TcpStream>>,
}

impl Relay {
    pub fn to(target: SocketAddr) -> Self {
        let relay = Self { port: Ports::reserve(1), shared: Arc::default() };
        let listener = TcpListener::bind(relay.address()).expect("a reserved port");
        let shared = Arc::clone(&relay.shared);
        thread::spawn(move || {
            for caller in listener.incoming().flatten().take_while(|_| !shared.is_dropped.load(SeqCst)) {
                let target = shared.redirection.lock().unwrap_or(target);
                // If the target is down, the caller is simply closed.
                join(caller, target, &shared).ok();
            }
        });
        relay
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port.first()).into()
    }

    /// From now on nothing passes, not even the end of a connection, and neither side is told.
    pub fn cut(&self) {
        self.shared.is_cut.store(true, SeqCst);
    }

    /// Sends new connections elsewhere, and leaves those that are open.
    pub fn redirect(&self, target: SocketAddr) {
        *self.shared.redirection.lock() = Some(target);
    }

    pub fn throttle(&self, bytes_a_second: u32) {
        self.shared.bytes_a_second.store(bytes_a_second, SeqCst);
    }

    /// Makes bytes take this long in each direction, and a connection take both ways to open. Connections that were
    /// opened before the first delay are not affected.
    pub fn delay(&self, one_way: Duration) {
        *self.shared.delay.lock() = one_way;
    }

    /// Ends a cut. The connections that lost bytes in it are closed.
    pub fn heal(&self) {
        let mut severed = self.shared.severed.lock();
        self.shared.is_cut.store(false, SeqCst);
        severed.drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.heal();
        self.shared.is_dropped.store(true, SeqCst);
        TcpStream::connect(self.address()).ok();
    }
}

fn join(caller: TcpStream, target: SocketAddr, shared: &Arc<Shared>) -> io::Result<()> {
    if shared.sever([&caller]) {
        return Ok(());
    }
    let callee = TcpStream::connect(target)?;
    let delay = *shared.delay.lock();
    let opened = Instant::now() + 2 * delay;
    for (from, to) in [(caller.try_clone()?, callee.try_clone()?), (callee, caller)] {
        to.set_nodelay(true)?;
        let shared = Arc::clone(shared);
        if delay.is_zero() {
            thread::spawn(move || pump(from, to, &shared));
        } else {
            thread::spawn(move || pump_late(from, to, opened, &shared));
        }
    }
    Ok(())
}

/// Reads on while earlier bytes are on their way, as a long wire does.
fn pump_late(from: TcpStream, mut to: TcpStream, opened: Instant, shared: &Shared) {
    let (wire, arrivals) = mpsc::channel();
    let from = &from;
    thread::scope(|scope| {
        scope.spawn(move || {
            let (mut from, mut buffer) = (from, vec![0; 64 << 10]);
            while let Ok(length @ 1..) = from.read(&mut buffer)
                && wire.send((Instant::now().max(opened) + *shared.delay.lock(), buffer[..length].to_vec())).is_ok()
            {
            }
        });
        for (due, bytes) in arrivals {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if shared.sever([from, &to]) {
                return;
            }
            if to.write_all(&bytes).is_err() {
                break;
            }
        }
        thread::sleep(*shared.delay.lock());
        if !shared.sever([from, &to]) {
            to.shutdown(Shutdown::Write).ok();
        }
    });
}

fn pump(mut from: TcpStream, mut to: TcpStream, shared: &Shared) {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = from.read(&mut buffer).unwrap_or(0);
        if shared.sever([&from, &to]) {
            return;
        }
        if length == 0 || to.write_all(&buffer[..length]).is_err() {
            to.shutdown(Shutdown::Write).ok();
            return;
        }
        thread::sleep(
            Duration::from_secs(length as u64).checked_div(shared.bytes_a_second.load(SeqCst)).unwrap_or_default(),
        );
    }
}

impl Shared {
    /// Takes the sockets out of service if the relay is cut, and says whether it is.
    fn sever<const N: usize>(&self, sockets: [&TcpStream; N]) -> bool {
        let mut severed = self.severed.lock();
        let is_cut = self.is_cut.load(SeqCst);
        severed.extend(sockets.iter().filter(|_| is_cut).flat_map(|socket| socket.try_clone()));
        is_cut
    }
}
