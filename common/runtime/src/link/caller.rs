//! Who is at the other end of a connection, as far as the system can tell.

use std::net::{IpAddr, SocketAddr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// A process of this process's own account, or of root. It could read the data files, and any secret.
    Owner,
    /// Any other on this host.
    Neighbour,
    Remote,
}

impl Caller {
    /// For a connection that a listener, which is still open, accepted at `own`.
    pub fn of(own: SocketAddr, peer: SocketAddr) -> Self {
        match is_local(peer.ip()) {
            true if system::is_owner(own, peer) => Self::Owner,
            true => Self::Neighbour,
            false => Self::Remote,
        }
    }
}

pub(super) fn is_local(peer: IpAddr) -> bool {
    peer.to_canonical().is_loopback()
}

/// Asks the kernel about a single socket, as `sock_diag(7)` describes.
#[cfg(target_os = "linux")]
mod system {
    use std::net::{IpAddr, SocketAddr};

    use rustix::io::{self, Errno};
    use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
    use rustix::process::geteuid;

    const REQUEST_LENGTH: u32 = 72;
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const NLM_F_REQUEST: u16 = 1;
    const IPPROTO_TCP: u8 = 6;
    const TCP_LISTEN: u8 = 10;

    /// Where things stand in an answer.
    const TYPE_AT: usize = 4;
    const ERROR_AT: usize = 16;
    const STATE_AT: usize = 17;
    const USER_AT: usize = 80;
    const INODE_AT: usize = 84;

    pub fn is_owner(own: SocketAddr, peer: SocketAddr) -> bool {
        match user_of(peer, own) {
            Ok(user) => user.is_some_and(|user| user == 0 || user == geteuid().as_raw()),
            Err(_) => keeps_quiet(own),
        }
    }

    /// Whether the kernel does not even describe this process's own listener, as in some sandboxes.
    fn keeps_quiet(own: SocketAddr) -> bool {
        let is_passing = |error| matches!(error, Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS);
        user_of(own, SocketAddr::new(own.ip(), 0)).is_err_and(|error| !is_passing(error))
    }

    /// `None` unless a process holds such a connection open. One that was closed would pass for root's.
    fn user_of(near: SocketAddr, far: SocketAddr) -> io::Result<Option<u32>> {
        let family = AddressFamily::NETLINK;
        let protocol = Some(netlink::SOCK_DIAG);
        let kernel = net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)?;
        let mut answer = [0; INODE_AT + 4];
        net::send(&kernel, &request(near, far), SendFlags::empty())?;
        net::recv(&kernel, &mut answer, RecvFlags::DONTWAIT)?;
        let number = |at: usize| u32::from_ne_bytes(*answer[at..].first_chunk().expect("it is within the answer"));
        if answer[TYPE_AT..].starts_with(&SOCK_DIAG_BY_FAMILY.to_ne_bytes()) {
            Ok((answer[STATE_AT] != TCP_LISTEN && number(INODE_AT) != 0).then(|| number(USER_AT)))
        } else {
            let code = -number(ERROR_AT).cast_signed();
            Err(if code > 0 { Errno::from_raw_os_error(code) } else { Errno::NOENT })
        }
    }

    /// An `nlmsghdr`, then an `inet_diag_req_v2`.
    fn request(near: SocketAddr, far: SocketAddr) -> Vec<u8> {
        let family = if near.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let padded = |end: SocketAddr| match end.ip() {
            IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
            IpAddr::V6(ip) => ip.octets(),
        };
        let no_sequence_or_sender = [0; 8];
        let any_state = [0xff; 4];
        let any_interface = [0; 4];
        let no_cookie = [0xff; 8];
        [
            &REQUEST_LENGTH.to_ne_bytes()[..],
            &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
            &NLM_F_REQUEST.to_ne_bytes(),
            &no_sequence_or_sender,
            &[family.as_raw() as u8, IPPROTO_TCP, 0, 0],
            &any_state,
            &near.port().to_be_bytes(),
            &far.port().to_be_bytes(),
            &padded(near),
            &padded(far),
            &any_interface,
            &no_cookie,
        ]
        .concat()
    }

    #[cfg(test)]
    mod tests {
        use std::net::{TcpListener, TcpStream};

        use super::*;

        #[test]
        fn a_connection_is_its_makers_only_while_it_is_open() {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let own = listener.local_addr().unwrap();
            let dialled = TcpStream::connect(own).unwrap();
            let (_accepted, peer) = listener.accept().unwrap();
            assert_eq!(user_of(peer, own), Ok(Some(geteuid().as_raw())));
            assert!(is_owner(own, peer));
            drop(dialled);
            assert!(!is_owner(own, peer));
            assert!(!is_owner(own, SocketAddr::new(own.ip(), 0)));
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub fn is_owner(_own: std::net::SocketAddr, _peer: std::net::SocketAddr) -> bool {
        true
    }
}
