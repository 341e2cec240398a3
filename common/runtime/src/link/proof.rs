//! How both ends of a link prove that they know the cluster secret, in one round trip and without sending it.
//!
//! 1. The dialler sends a [`Challenge`]: a nonce, the address that it dialled, and an HMAC of those.
//! 2. The listener answers with a nonce of its own, and an HMAC of that and the challenge.
//! 3. The dialler sends a third HMAC, of the same, and goes on with the link's own protocol without waiting.
//!
//! The first HMAC could be a replay, so it opens nothing. It only keeps strangers from obtaining an HMAC against which
//! to test guesses. Each HMAC names its step, so that none can be reflected as another. The address keeps whoever
//! listens at one address from passing the exchange on to a process at another.

use std::net::SocketAddr;

use aws_lc_rs::hmac;
use picket_protocol::topology::Address;
use subtle::ConstantTimeEq;

use super::Secret;

pub(super) type Nonce = [u8; 16];
pub(super) type Tag = [u8; 32];

/// What the dialler dialled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    /// As it was given.
    pub name: Address,
    /// As it was resolved.
    pub socket: Address,
}

impl Destination {
    /// Whether the connection that was accepted at `own` came through no proxy or translation of its destination.
    pub fn is_direct(&self, own: SocketAddr) -> bool {
        self.socket == Address::from(own)
    }
}

#[derive(Debug)]
pub struct Challenge {
    kind: Vec<u8>,
    pub(super) destination: Destination,
    nonce: Nonce,
    tag: Tag,
}

#[derive(Clone, Copy)]
pub(super) enum Step {
    Challenge = 1,
    ListenerProof = 2,
    DiallerProof = 3,
}

impl Challenge {
    pub(super) fn new(secret: &Secret, kind: &str, destination: Destination) -> Self {
        let mut challenge = Self { kind: kind.into(), destination, nonce: nonce(), tag: Tag::default() };
        challenge.tag = challenge.sign(secret, Step::Challenge, &Nonce::default());
        challenge
    }

    pub(super) fn words(&self) -> [String; 4] {
        let Destination { name, socket } = &self.destination;
        [name.to_string(), socket.to_string(), hex::encode(self.nonce), hex::encode(self.tag)]
    }

    pub(super) fn parse(kind: &[u8], words: &[&[u8]]) -> Option<Self> {
        let [name, socket, nonce, tag] = words else { return None };
        let address = |word| str::from_utf8(word).ok()?.parse().ok();
        let destination = Destination { name: address(name)?, socket: address(socket)? };
        Some(Self { kind: kind.to_vec(), destination, nonce: from_hex(nonce)?, tag: from_hex(tag)? })
    }

    pub(super) fn was_made_with(&self, secret: &Secret) -> bool {
        are_equal(&self.tag, &self.sign(secret, Step::Challenge, &Nonce::default()))
    }

    pub(super) fn sign(&self, secret: &Secret, step: Step, listener_nonce: &Nonce) -> Tag {
        let mut context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, secret.expose().as_bytes()));
        let name = self.destination.name.to_string();
        let socket = self.destination.socket.to_string();
        let fields: [&[u8]; 6] =
            [&[step as u8], &self.kind, name.as_bytes(), socket.as_bytes(), &self.nonce, listener_nonce];
        for field in fields {
            context.update(&(field.len() as u64).to_be_bytes());
            context.update(field);
        }
        context.sign().as_ref().try_into().expect("SHA-256 gives 32 bytes")
    }
}

pub(super) fn nonce() -> Nonce {
    let mut nonce = Nonce::default();
    getrandom::fill(&mut nonce).expect("the system gives random bytes");
    nonce
}

/// In constant time.
pub(super) fn are_equal(one: &Tag, other: &Tag) -> bool {
    one.ct_eq(other).into()
}

pub(super) fn from_hex<const N: usize>(word: &[u8]) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    hex::decode_to_slice(word, &mut bytes).ok()?;
    Some(bytes)
}
