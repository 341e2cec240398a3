use std::net::SocketAddr;

use picket_protocol::resp::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::*;
use crate::link::{Caller, Guard};

const SECRET: &str = "open sesame";

/// Serves one connection on loopback.
async fn listen<T: Send + 'static, F: Future<Output = T> + Send>(
    serve: impl FnOnce(Stream) -> F + Send + 'static,
) -> (SocketAddr, JoinHandle<T>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (address, tokio::spawn(async move { serve(Stream::plain(listener.accept().await.unwrap().0)).await }))
}

async fn read_command(socket: &mut Stream) -> Vec<u8> {
    let mut bytes = Vec::new();
    while Value::parse(&bytes).unwrap().is_none() {
        assert_ne!(socket.read_buf(&mut bytes).await.unwrap(), 0);
    }
    bytes
}

/// Judges `command` as a process with `secret` would, whose addresses are those that `is_own` accepts.
fn admit(command: &[u8], secret: &str, is_own: impl Fn(&Destination) -> bool) -> Result<Admission, Refusal> {
    let command = Value::parse(command).unwrap().unwrap().0;
    let words: Vec<_> = command.as_array().unwrap()[1..].iter().map(|word| word.as_bytes().unwrap()).collect();
    let guard = Guard { secret: Secret::new(secret), protected_mode: true, has_password: false, is_restricted: false };
    guard.admit(Opening::parse(&words)?, Caller::Owner, &[Kind::Acks], is_own)
}

/// A listener that gives what the link carried, or else why it was not opened.
async fn member(secret: &'static str) -> (SocketAddr, JoinHandle<Result<String, String>>) {
    listen(move |mut socket| async move {
        let own = socket.socket().local_addr().unwrap();
        let command = read_command(&mut socket).await;
        let admission = match admit(&command, secret, |destination| destination.is_direct(own)) {
            Ok(admission) => admission,
            Err(refusal) => {
                socket.write_all(format!("-{refusal}\r\n").as_bytes()).await.unwrap();
                return Err(refusal.to_string());
            }
        };
        admission.accept(&mut socket).await.map_err(|error| error.kind().to_string())?;
        socket.write_all(b"down").await.unwrap();
        let mut carried = String::new();
        socket.read_to_string(&mut carried).await.unwrap();
        Ok(carried)
    })
    .await
}

/// A listener that sends `answer`, and gives all that it was sent.
async fn stranger(answer: impl Into<Vec<u8>>) -> (SocketAddr, JoinHandle<Vec<u8>>) {
    let answer = answer.into();
    listen(|mut socket| async move {
        let mut heard = read_command(&mut socket).await;
        socket.write_all(&answer).await.unwrap();
        socket.read_to_end(&mut heard).await.ok();
        heard
    })
    .await
}

async fn dial_at(address: SocketAddr, secret: &str) -> Result<Stream, DialError> {
    dial(("127.0.0.1", address.port()), Kind::Acks, Secret::new(secret).as_ref()).await
}

#[tokio::test]
async fn a_link_carries_exactly_what_follows_the_exchange() {
    for secret in ["", SECRET] {
        let (address, carried) = member(secret).await;
        let mut link = dial_at(address, secret).await.unwrap();
        link.write_all(b"up").await.unwrap();
        link.shutdown().await.unwrap();
        let mut received = String::new();
        link.read_to_string(&mut received).await.unwrap();
        assert_eq!((&*received, &*carried.await.unwrap().unwrap()), ("down", "up"));
    }
}

#[tokio::test]
async fn both_ends_need_the_same_secret() {
    for (listeners, diallers, refusal) in [
        (SECRET, "guess", Refusal::SecretWrong),
        (SECRET, "", Refusal::SecretMissing),
        ("", SECRET, Refusal::NoSecretToProve),
    ] {
        let error = dial_at(member(listeners).await.0, diallers).await.unwrap_err();
        assert_eq!(error.to_string(), refusal.to_string());
    }
}

#[tokio::test]
async fn a_stranger_gets_neither_the_secret_nor_a_proof_nor_a_link() {
    let made_up = format!("+PROOF {} {}\r\n", "0".repeat(NONCE_DIGITS), "0".repeat(TAG_DIGITS));
    for answer in ["+OK\r\n", &made_up] {
        let (address, heard) = stranger(answer).await;
        assert!(matches!(dial_at(address, SECRET).await, Err(DialError::Unproven)));
        let heard = heard.await.unwrap();
        assert_eq!(Value::parse(&heard).unwrap().unwrap().1, heard.len(), "nothing follows the challenge");
        assert!(!String::from_utf8(heard).unwrap().contains(SECRET));
    }
}

#[tokio::test]
async fn a_recorded_challenge_opens_nothing_even_with_the_listeners_proof_sent_back() {
    let (address, heard) = stranger("+OK\r\n").await;
    dial_at(address, SECRET).await.unwrap_err();
    let admission = admit(&heard.await.unwrap(), SECRET, |_| true).unwrap();
    let (address, outcome) = listen(|mut socket| async move { admission.accept(&mut socket).await }).await;

    let mut socket = BufReader::new(TcpStream::connect(address).await.unwrap());
    let mut line = String::new();
    socket.read_line(&mut line).await.unwrap();
    socket.write_all(&hex::decode(line.split_whitespace().last().unwrap()).unwrap()).await.unwrap();
    assert_eq!(outcome.await.unwrap().unwrap_err().kind(), io::ErrorKind::PermissionDenied);
}

#[tokio::test]
async fn a_challenge_is_good_only_for_the_address_and_the_kind_that_were_dialled() {
    let (address, heard) = stranger("+OK\r\n").await;
    dial_at(address, SECRET).await.unwrap_err();
    let command = String::from_utf8(heard.await.unwrap()).unwrap();
    let refusal = |command: &str| admit(command.as_bytes(), SECRET, |it| it.socket.host == "127.0.0.2").err();
    assert_eq!(refusal(&command), Some(Refusal::Destination(address.into())));
    assert_eq!(refusal(&command.replace("127.0.0.1", "127.0.0.2")), Some(Refusal::SecretWrong));
    assert_eq!(refusal(&command.replace("acks", "peer")), Some(Refusal::SecretWrong));
}

#[tokio::test]
async fn a_refusal_comes_back_as_harmless_text() {
    for (answer, shown) in [
        ("-ERR not \x1b[2Jyou\r\n", "ERR not \u{fffd}[2Jyou"),
        ("HTTP/1.1 400 Bad Request\r\n", "it does not answer like a Picket process"),
        ("-ERR unknown command 'PICKET.LINK', with args 'sesame'\r\n", "it is not a Picket process"),
    ] {
        for secret in ["", SECRET] {
            assert_eq!(dial_at(stranger(answer).await.0, secret).await.unwrap_err().to_string(), shown);
        }
    }
}
