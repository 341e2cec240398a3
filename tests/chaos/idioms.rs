//! The ways in which applications hand a thing to exactly one taker.

use picket_tests::{Client, render};
use redis::{RedisResult, Value};

/// In its commands, `{tag}` stands for the hash tag and `#` for the item's number. Semicolons divide them.
#[derive(Debug, PartialEq, Eq)]
pub struct Idiom {
    pub name: &'static str,
    /// Makes an item ready to be taken. Empty if every item is.
    offer: &'static str,
    take: &'static str,
    /// The last reply to `take`, for the one who gets the item.
    grant: &'static str,
}

const fn idiom(name: &'static str, offer: &'static str, take: &'static str, grant: &'static str) -> Idiom {
    Idiom { name, offer, take, grant }
}

#[rustfmt::skip]
pub static IDIOMS: &[Idiom] = &[
    idiom("SADD", "", "SADD {tag}seen #", "1"),
    idiom("SETBIT", "", "SETBIT {tag}bit:# 0 1", "0"),
    idiom("BF.ADD", "", "BF.ADD {tag}filter #", "1"),
    idiom("DEL", "SET {tag}coupon:# 1", "DEL {tag}coupon:#", "1"),
    idiom("ZREM", "ZADD {tag}due 1 #", "ZREM {tag}due #", "1"),
    idiom("SREM", "SADD {tag}seats #", "SREM {tag}seats #", "1"),
    idiom("HDEL", "HSET {tag}cart # 1", "HDEL {tag}cart #", "1"),
    idiom("LREM", "RPUSH {tag}tasks #", "LREM {tag}tasks 1 #", "1"),
    idiom("MULTI GET DEL", "SET {tag}code:# 7", "MULTI;GET {tag}code:#;DEL {tag}code:#;EXEC", "[7, 1]"),
    idiom("MULTI GET SET", "SET {tag}turn:# free", "MULTI;GET {tag}turn:#;SET {tag}turn:# taken;EXEC", "[free, OK]"),
];

/// A thing that only one client may get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item {
    pub idiom: &'static Idiom,
    pub number: u64,
}

impl Item {
    pub fn offer(self, client: &mut Client, tag: &str) -> RedisResult<()> {
        if !self.idiom.offer.is_empty() {
            self.send(self.idiom.offer, client, tag)?;
        }
        Ok(())
    }

    /// Says whether it was granted.
    pub fn take(self, client: &mut Client, tag: &str) -> RedisResult<bool> {
        let replies = self.send(self.idiom.take, client, tag)?;
        Ok(replies.last().is_some_and(|reply| render(reply) == self.idiom.grant))
    }

    fn send(self, commands: &str, client: &mut Client, tag: &str) -> RedisResult<Vec<Value>> {
        let commands = commands.replace("{tag}", &format!("{{{tag}}}")).replace('#', &self.number.to_string());
        let mut pipeline = redis::pipe();
        for command in commands.split(';') {
            pipeline.add_command(redis::Cmd::new()).arg(command.split(' ').collect::<Vec<_>>());
        }
        pipeline.query(client.connection())
    }
}

#[cfg(test)]
mod tests {
    use picket_tests::Server;

    use super::*;

    /// An idiom that never granted, or always did, would make its check empty or wrong.
    #[test]
    fn each_idiom_grants_an_item_once_and_again_if_that_is_undone() {
        let node = Server::node(&[]);
        let mut client = node.client();
        for idiom in IDIOMS {
            let item = Item { idiom, number: 5 };
            for _ in 0..2 {
                item.offer(&mut client, "a").unwrap();
                let grants = [(); 2].map(|()| item.take(&mut client, "a").unwrap());
                assert_eq!(grants, [true, false], "{}", idiom.name);
                client.call::<()>("FLUSHALL");
            }
        }
    }
}
