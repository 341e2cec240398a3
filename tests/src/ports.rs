//! Ports that no other test, in this process or another, will take.
//!
//! A TCP port is reserved by holding the UDP port of the same number, so the reservation lasts while its server is
//! killed and restarted, and ends with the test process. The range lies below the ports that the kernel gives to
//! outgoing connections.

use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::ops::Range;

use rustix::io::FdFlags;
use rustix::net::{self, AddressFamily, SocketType};

use crate::eventually;

const RANGE: Range<u16> = 28_000..32_700;

/// Consecutive loopback ports, reserved until dropped.
#[derive(Debug)]
pub struct Ports {
    first: u16,
    _reservations: Vec<UdpSocket>,
}

impl Ports {
    pub fn reserve(count: u16) -> Self {
        eventually("free ports", || {
            let first = fastrand::u16(RANGE.start..RANGE.end - count);
            let reservations = (first..first + count).map(reserve_one).collect::<Option<_>>();
            reservations.map(|held| Self { first, _reservations: held }).ok_or("all that were tried are taken")
        })
    }

    pub fn first(&self) -> u16 {
        self.first
    }
}

fn reserve_one(port: u16) -> Option<UdpSocket> {
    let address = SocketAddrV4::new(Ipv4Addr::LOCALHOST, port);
    let reservation = UdpSocket::bind(address).ok()?;
    // The probe binds but never listens, so it is in nobody's way even if a child forked this instant still holds it.
    let probe = net::socket(AddressFamily::INET, SocketType::STREAM, None).ok()?;
    rustix::io::fcntl_setfd(&probe, FdFlags::CLOEXEC).ok()?;
    net::sockopt::set_socket_reuseaddr(&probe, true).ok()?;
    net::bind(&probe, &address).ok()?;
    Some(reservation)
}
