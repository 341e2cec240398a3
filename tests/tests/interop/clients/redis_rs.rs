//! The `redis` crate, which needs no process of its own.

use std::time::Duration;

use picket_tests::GROUP_NAME;
use redis::cluster::ClusterClient;
use redis::sentinel::{SentinelClient, SentinelServerType};
use redis::{ConnectionLike, RedisResult, Script, cmd, pipe};

use super::library::{Library, Target};

type Connection = Box<dyn ConnectionLike + Send>;

pub struct RedisRs {
    target: Target,
    connection: Option<Connection>,
}

impl RedisRs {
    pub fn new(target: &Target) -> Self {
        Self { target: target.clone(), connection: None }
    }

    fn connect(&self) -> RedisResult<Connection> {
        let urls: Vec<_> = self.target.addresses.iter().map(|address| format!("redis://{address}")).collect();
        Ok(match self.target.mode {
            "standalone" => Box::new(redis::Client::open(&*urls[0])?.get_connection()?),
            "sentinel" => {
                Box::new(SentinelClient::build(urls, GROUP_NAME, None, SentinelServerType::Master)?.get_connection()?)
            }
            _ if self.target.is_tuned => {
                let builder = ClusterClient::builder(urls).min_retry_wait(10).max_retry_wait(100).retries(50);
                Box::new(builder.connection_timeout(Duration::from_secs(1)).build()?.get_connection()?)
            }
            _ => Box::new(ClusterClient::new(urls)?.get_connection()?),
        })
    }

    fn perform(&mut self, action: &str, argument: &str) -> RedisResult<i64> {
        // A plain connection stays broken, so after an error the application makes a new one.
        let mut connection = self.connection.take().map_or_else(|| self.connect(), Ok)?;
        let value = match action {
            "incr" => cmd("INCR").arg(argument).query(&mut *connection)?,
            _ => tour(&mut *connection, argument, self.target.mode == "cluster").map(|()| 0)?,
        };
        self.connection = Some(connection);
        Ok(value)
    }
}

impl Library for RedisRs {
    fn ask(&mut self, line: &str) -> Result<String, String> {
        let (action, argument) = line.split_once(' ').unwrap();
        self.perform(action, argument).map(|value| value.to_string()).map_err(|error| error.to_string())
    }
}

/// Its blocking cluster connection has neither transactions nor pub/sub; the other tests use its pub/sub.
fn tour(connection: &mut dyn ConnectionLike, tag: &str, is_cluster: bool) -> RedisResult<()> {
    let key = |name| format!("{tag}:{name}");
    cmd("SET").arg((key("bytes"), b"\0\xff\r\n", "EX", 60)).exec(connection)?;
    assert_eq!(cmd("GET").arg(key("bytes")).query::<Vec<u8>>(connection)?, b"\0\xff\r\n");
    cmd("HSET").arg((key("hash"), "a", 1)).exec(connection)?;
    assert_eq!(cmd("HGETALL").arg(key("hash")).query::<Vec<(String, u8)>>(connection)?, [("a".into(), 1)]);
    cmd("RPUSH").arg((key("list"), "x")).exec(connection)?;
    assert_eq!(Script::new("return redis.call('LLEN', KEYS[1])").key(key("list")).invoke::<u8>(connection)?, 1);
    if !is_cluster {
        let replies = pipe().atomic().zadd(key("scores"), "a", 1.5).zscore(key("scores"), "a").query(connection);
        assert_eq!(replies, Ok((1, 1.5)));
    }
    Ok(())
}
