//! Talking to one server: by commands through the `redis` crate, or by raw bytes.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use picket_protocol::resp;
use picket_protocol::slot::Slot;
use redis::{
    Cmd, Connection, ConnectionLike, FromRedisValue, IntoConnectionInfo, RedisConnectionInfo, RedisResult, ToRedisArgs,
    Value, from_redis_value_ref,
};

use crate::{Certificates, TIMEOUT};

/// A connection to one server.
pub struct Client(Connection);

impl Client {
    /// Connects. Both that and each reply may take up to `timeout`.
    pub fn connect(address: SocketAddr, timeout: Duration) -> RedisResult<Self> {
        Self::connect_with(address, timeout, None)
    }

    /// The same, under TLS if there are certificates.
    pub fn connect_with(address: SocketAddr, timeout: Duration, tls: Option<&Certificates>) -> RedisResult<Self> {
        let settings = RedisConnectionInfo::default().set_skip_set_lib_name();
        let target = |scheme| {
            format!("{scheme}://{address}").into_connection_info().map(|info| info.set_redis_settings(settings))
        };
        let connection = match tls {
            Some(certificates) => redis::Client::build_with_tls(target("rediss")?, certificates.for_client())?,
            None => redis::Client::open(target("redis")?)?,
        };
        let connection = connection.get_connection_with_timeout(timeout)?;
        connection.set_read_timeout(Some(timeout))?;
        connection.set_write_timeout(Some(timeout))?;
        Ok(Self(connection))
    }

    /// Sends a command given as a tuple or slice, such as `("SET", key, 1)`.
    pub fn try_call<T: FromRedisValue>(&mut self, words: impl ToRedisArgs) -> RedisResult<T> {
        Cmd::new().arg(words).query(&mut self.0)
    }

    /// Like [`Self::try_call`], for a command that must succeed.
    #[track_caller]
    pub fn call<T: FromRedisValue>(&mut self, words: impl ToRedisArgs) -> T {
        self.try_call(words).expect("the command succeeds")
    }

    /// Sends a line of words, and gives the reply, error or not, as [`render`] writes it.
    #[track_caller]
    pub fn text(&mut self, line: &str) -> String {
        self.send(line);
        self.receive()
    }

    /// Sends a line of words without waiting for the reply.
    #[track_caller]
    pub fn send(&mut self, line: &str) {
        let command = Cmd::new().arg(line.split_whitespace().collect::<Vec<_>>()).get_packed_command();
        self.0.send_packed_command(&command).expect("the connection is open");
    }

    /// The next reply or pushed message, as [`render`] writes it.
    #[track_caller]
    pub fn receive(&mut self) -> String {
        render(&self.0.recv_response().expect("a reply"))
    }

    /// The fields of `INFO everything`.
    pub fn try_info(&mut self) -> RedisResult<HashMap<String, String>> {
        let text: String = self.try_call(("INFO", "everything"))?;
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        Ok(fields.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    /// One field of `INFO everything`, which must be there.
    #[track_caller]
    pub fn info(&mut self, field: &str) -> String {
        let value = self.try_info().expect("INFO succeeds").remove(field);
        value.unwrap_or_else(|| panic!("INFO has no field {field}"))
    }

    /// The primary that a cluster node names for a slot.
    pub fn owner_of(&mut self, slot: Slot) -> RedisResult<Option<SocketAddr>> {
        for range in self.try_call::<Vec<Vec<Value>>>(("CLUSTER", "SLOTS"))? {
            if (from_redis_value_ref(&range[0])?..=from_redis_value_ref(&range[1])?).contains(&slot) {
                let primary: Vec<Value> = from_redis_value_ref(&range[2])?;
                return Ok(resolve((from_redis_value_ref(&primary[0])?, from_redis_value_ref(&primary[1])?)));
            }
        }
        Ok(None)
    }

    /// The primary that a sentinel names for a group.
    pub fn primary_of_group(&mut self, name: &str) -> RedisResult<Option<SocketAddr>> {
        Ok(self.try_call::<Option<_>>(("SENTINEL", "GET-MASTER-ADDR-BY-NAME", name))?.and_then(resolve))
    }

    /// The connection itself, for pipelines and the `redis` crate's typed commands.
    pub fn connection(&mut self) -> &mut impl ConnectionLike {
        &mut self.0
    }
}

fn resolve(endpoint: (String, u16)) -> Option<SocketAddr> {
    endpoint.to_socket_addrs().ok()?.find(SocketAddr::is_ipv4)
}

/// A reply on one line: `OK`, `42`, `nil`, `[a, b]`, `{field: value}`, `ERR the message`.
pub fn render(reply: &Value) -> String {
    let list = |items: &[Value]| items.iter().map(render).collect::<Vec<_>>().join(", ");
    match reply {
        Value::Nil => "nil".to_owned(),
        Value::Okay => "OK".to_owned(),
        Value::Int(number) => number.to_string(),
        Value::Double(number) => number.to_string(),
        Value::Boolean(truth) => truth.to_string(),
        Value::SimpleString(text) | Value::VerbatimString { text, .. } => text.clone(),
        Value::BulkString(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        Value::Array(items) | Value::Set(items) => format!("[{}]", list(items)),
        Value::Push { kind, data } => format!(">{kind} [{}]", list(data)),
        Value::Map(pairs) => {
            let pairs: Vec<_> =
                pairs.iter().map(|(key, value)| format!("{}: {}", render(key), render(value))).collect();
            format!("{{{}}}", pairs.join(", "))
        }
        Value::ServerError(error) => format!("{} {}", error.code(), error.details().unwrap_or_default()),
        other => format!("{other:?}"),
    }
}

/// A bare socket, for tests of exact bytes and of malformed input.
pub struct Wire(BufReader<TcpStream>);

impl Wire {
    #[track_caller]
    pub fn connect(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).expect("the server listens");
        socket.set_read_timeout(Some(TIMEOUT)).and_then(|()| socket.set_nodelay(true)).expect("an open socket");
        Self(BufReader::new(socket))
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).expect("the connection is open");
        self
    }

    /// The next line, without its ending.
    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut line = Vec::new();
        assert_ne!(self.0.read_until(b'\n', &mut line).expect("a line"), 0, "the server closed the connection");
        String::from_utf8_lossy(line.trim_ascii_end()).into_owned()
    }

    /// The next reply, and its bytes.
    #[track_caller]
    pub fn reply(&mut self) -> (resp::Value, Vec<u8>) {
        let mut bytes = Vec::new();
        loop {
            let earlier = bytes.len();
            let arrived = self.0.fill_buf().expect("a reply");
            assert!(!arrived.is_empty(), "the server closed the connection");
            bytes.extend_from_slice(arrived);
            let parsed = resp::Value::parse(&bytes).expect("the server speaks RESP");
            bytes.truncate(parsed.as_ref().map_or(usize::MAX, |(_, length)| *length));
            self.0.consume(bytes.len() - earlier);
            if let Some((value, _)) = parsed {
                return (value, bytes);
            }
        }
    }

    /// Asserts that exactly these bytes come next.
    #[track_caller]
    pub fn expect(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let expected = bytes.as_ref();
        let mut received = Vec::new();
        let ending = self.0.by_ref().take(expected.len() as u64).read_to_end(&mut received);
        assert_eq!(received.escape_ascii().to_string(), expected.escape_ascii().to_string(), "{ending:?}");
        self
    }

    /// Waits for the server to close the connection, and gives what it sent until then.
    #[track_caller]
    pub fn until_closed(&mut self) -> String {
        let mut rest = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut rest) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset, "the server left the connection open");
        }
        String::from_utf8_lossy(&rest).into_owned()
    }
}
