//! The exchange that opens a link, on both sides.
//!
//! The dialler sends `PICKET.LINK kind version`, followed by nothing, by `LOGIN login`, or by `CHALLENGE` and the words
//! of a [`Challenge`]. The listener answers with an error, with `+OK`, or with `+PROOF nonce tag` to a challenge.

use std::{io, time::Duration};

use picket_protocol::resp::encode_command;
use picket_protocol::topology::Address;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use super::proof::{self, Challenge, Destination, Nonce, Step, Tag};
use super::{COMMAND, DialError, Kind, Refusal, Secret, VERSION};
use crate::net::Stream;

const LOGIN: &[u8] = b"LOGIN";
const CHALLENGE: &[u8] = b"CHALLENGE";
const ACCEPTED: &[u8] = b"+OK\r\n";
const PROOF: &[u8] = b"+PROOF ";
const NONCE_DIGITS: usize = 2 * size_of::<Nonce>();
const TAG_DIGITS: usize = 2 * size_of::<Tag>();

const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_REFUSAL: u64 = 2048;

/// What the dialler has to show.
#[derive(Clone, Copy)]
pub enum Credential<'a> {
    None,
    /// The cluster secret, which is proven and never sent. The listener must prove it too.
    Secret(&'a Secret),
    /// The login of a `REPLICAOF` replica, which is sent as it is, as it would be to a Redis.
    Login(&'a Secret),
}

/// The arguments that follow [`COMMAND`].
pub struct Opening<'a> {
    /// `None` for one that this release does not know.
    pub kind: Option<Kind>,
    pub login: Option<&'a [u8]>,
    pub challenge: Option<Challenge>,
}

impl<'a> Opening<'a> {
    pub fn parse(arguments: &[&'a [u8]]) -> Result<Self, Refusal> {
        let [kind, version, rest @ ..] = arguments else { return Err(Refusal::Malformed) };
        if *version != VERSION.to_string().as_bytes() {
            return Err(Refusal::Version);
        }
        let bare = Self { kind: Kind::named(kind), login: None, challenge: None };
        match rest {
            [] => Ok(bare),
            [LOGIN, login] => Ok(Self { login: Some(login), ..bare }),
            [CHALLENGE, words @ ..] => {
                let challenge = Challenge::parse(kind, words).ok_or(Refusal::Malformed)?;
                Ok(Self { challenge: Some(challenge), ..bare })
            }
            _ => Err(Refusal::Malformed),
        }
    }
}

/// An opening against which [`Guard::admit`](super::Guard::admit) found nothing.
pub struct Admission {
    pub(super) kind: Kind,
    pub(super) challenge: Option<(Challenge, Secret)>,
}

impl Admission {
    /// Finishes the exchange. After a success the socket speaks the protocol of that kind of link.
    pub async fn accept(self, socket: &mut Stream) -> io::Result<Kind> {
        let Some((challenge, secret)) = self.challenge else {
            socket.write_all(ACCEPTED).await?;
            return Ok(self.kind);
        };
        let nonce = proof::nonce();
        let own_proof = challenge.sign(&secret, Step::ListenerProof, &nonce);
        let words = format!("{} {}\r\n", hex::encode(nonce), hex::encode(own_proof));
        socket.write_all(&[PROOF, words.as_bytes()].concat()).await?;

        let mut their_proof = Tag::default();
        timeout(DIAL_TIMEOUT, socket.read_exact(&mut their_proof)).await??;
        if !proof::are_equal(&their_proof, &challenge.sign(&secret, Step::DiallerProof, &nonce)) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(self.kind)
    }
}

/// Opens a link, giving up after two seconds. No byte beyond the acceptance has been read from the socket.
pub async fn dial(address: (&str, u16), kind: Kind, secret: Option<&Secret>) -> Result<Stream, DialError> {
    dial_with(address, kind, secret.map_or(Credential::None, Credential::Secret)).await
}

/// Like [`dial`], with any credential.
pub async fn dial_with(address: (&str, u16), kind: Kind, credential: Credential<'_>) -> Result<Stream, DialError> {
    let opening = async {
        let mut socket = Stream::connect(address).await?;
        match credential {
            Credential::None => ask(&mut socket, kind, &[], ACCEPTED).await?,
            Credential::Login(login) => ask(&mut socket, kind, &[LOGIN, login.expose().as_bytes()], ACCEPTED).await?,
            Credential::Secret(secret) => {
                exchange_proofs(&mut socket, Address::new(address.0, address.1), kind, secret).await?;
            }
        }
        Ok(socket)
    };
    timeout(DIAL_TIMEOUT, opening).await.map_err(io::Error::from)?
}

async fn exchange_proofs(socket: &mut Stream, name: Address, kind: Kind, secret: &Secret) -> Result<(), DialError> {
    let destination = Destination { name, socket: socket.socket().peer_addr()?.into() };
    let challenge = Challenge::new(secret, kind.name(), destination);
    let words = challenge.words();
    let arguments: Vec<_> = [CHALLENGE].into_iter().chain(words.iter().map(String::as_bytes)).collect();
    ask(socket, kind, &arguments, PROOF).await?;

    let mut line = [0; NONCE_DIGITS + " ".len() + TAG_DIGITS + "\r\n".len()];
    socket.read_exact(&mut line).await?;
    let nonce = proof::from_hex(&line[..NONCE_DIGITS]).ok_or(DialError::Unproven)?;
    let their_proof = proof::from_hex(&line[NONCE_DIGITS + 1..][..TAG_DIGITS]).ok_or(DialError::Unproven)?;
    if !proof::are_equal(&their_proof, &challenge.sign(secret, Step::ListenerProof, &nonce)) {
        return Err(DialError::Unproven);
    }
    Ok(socket.write_all(&challenge.sign(secret, Step::DiallerProof, &nonce)).await?)
}

/// Sends the opening command, and reads `expected` from the start of the answer.
async fn ask(socket: &mut Stream, kind: Kind, arguments: &[&[u8]], expected: &[u8]) -> Result<(), DialError> {
    let version = VERSION.to_string();
    let mut command = Vec::new();
    encode_command(&mut command, [&[COMMAND, kind.name(), &version].map(str::as_bytes), arguments].concat());
    socket.write_all(&command).await?;

    // No answer is shorter than this, so a wrong one is not waited for.
    let mut answer = vec![0; ACCEPTED.len()];
    socket.read_exact(&mut answer).await?;
    if expected.starts_with(&answer) {
        answer.resize(expected.len(), 0);
        socket.read_exact(&mut answer[ACCEPTED.len()..]).await?;
    }
    if answer == expected {
        return Ok(());
    }
    if answer == ACCEPTED {
        return Err(DialError::Unproven);
    }
    BufReader::new(socket.take(LONGEST_REFUSAL)).read_until(b'\n', &mut answer).await?;
    let reason = match answer.trim_ascii_end().strip_prefix(b"-") {
        // Redis goes on to quote the arguments, and so a login.
        Some(reason) if reason.starts_with(b"ERR unknown command") => return Err(DialError::Foreign),
        Some(reason) if reason == Refusal::Kind.to_string().as_bytes() => return Err(DialError::WrongKind),
        Some(reason) => String::from_utf8_lossy(reason).replace(char::is_control, "\u{fffd}"),
        None => "it does not answer like a Picket process".to_owned(),
    };
    Err(DialError::Refused(reason))
}

#[cfg(test)]
mod tests;
