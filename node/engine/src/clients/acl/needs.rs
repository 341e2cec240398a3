//! What each command needs to be allowed to do with its keys and channels.

use picket_commands::parse::keyword;
use picket_commands::{CommandTable, Flags, Listing};
use picket_protocol::resp::Args;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u8 {
        const READ = 1;
        const WRITE = 1 << 1;
    }
}

const R: Access = Access::READ;
const W: Access = Access::WRITE;
const RW: Access = Access::all();

/// The commands that need less than their flags say, with what they need of their first key and of the others. A write
/// needs no right to read unless its reply shows data, and nor does a read that shows only a size or a type.
const LESSER: &[([Access; 2], &str)] = &[
    (
        [W, W],
        "append del delex expire expireat geoadd hdel hexpire hexpireat hmset hpersist hpexpire hpexpireat hset hsetex \
         hsetnx linsert lpush lpushx lrem lset ltrim mset msetnx persist pexpire pexpireat pfadd psetex restore \
         restore-asking rpush rpushx sadd setex setnx setrange srem unlink xack xadd xautoclaim xclaim xdel \
         xgroup|create xgroup|createconsumer xgroup|delconsumer xgroup|destroy xgroup|setid xsetid xtrim zadd zrem \
         zremrangebylex zremrangebyrank zremrangebyscore",
    ),
    (
        [Access::empty(); 2],
        "exists hexists hlen hstrlen llen memory|usage object|encoding object|freq object|idletime object|refcount \
         scard sismember strlen touch type watch xlen zcard",
    ),
    ([W, R], "bitop geosearchstore sdiffstore sinterstore sunionstore zdiffstore zinterstore zrangestore zunionstore"),
    ([R, W], "copy georadius georadiusbymember"),
    ([RW, W], "blmove brpoplpush lmove rename renamenx rpoplpush smove"),
    ([RW, R], "pfmerge"),
    ([R, R], "xreadgroup"),
];

#[derive(Clone, Copy, Default)]
pub enum Needs {
    #[default]
    Nothing,
    Keys([Access; 2]),
    /// Its option GET reads.
    Set,
    /// Only some of its operations write.
    Bitfield,
    /// Its patterns may read any key.
    Sort,
    /// So many of its arguments are channels.
    Channels(usize),
    Patterns,
}

impl Needs {
    /// By command id.
    pub fn of_all(commands: &CommandTable) -> Vec<Self> {
        let mut all = vec![Self::Nothing; commands.id_count()];
        commands.iter().for_each(|listing| all[listing.resolved.id.index()] = Self::of(listing));
        all
    }

    fn of(listing: &Listing) -> Self {
        let flags = listing.resolved.command.flags;
        match listing.full_name.as_str() {
            "set" => Self::Set,
            "bitfield" => Self::Bitfield,
            "sort" | "sort_ro" => Self::Sort,
            "publish" | "spublish" => Self::Channels(1),
            "subscribe" | "ssubscribe" => Self::Channels(usize::MAX),
            "psubscribe" => Self::Patterns,
            _ if flags.contains(Flags::CHANNEL_KEYS) => Self::Nothing,
            name => {
                let lesser = LESSER.iter().find(|(_, names)| names.split(' ').any(|listed| listed == name));
                Self::Keys(lesser.map_or([if flags.contains(Flags::READONLY) { R } else { RW }; 2], |entry| entry.0))
            }
        }
    }

    /// Of the request's first key, and of the others.
    pub fn of_keys(self, request: Args) -> Option<[Access; 2]> {
        match self {
            Self::Keys(access) => Some(access),
            Self::Set => {
                let reads = request.from(3).any(|word| matches!(&*keyword(word), b"GET" | b"IFEQ" | b"IFNE"));
                Some([if reads { RW } else { W }; 2])
            }
            Self::Bitfield => {
                let writes = request.from(2).any(|word| matches!(&*keyword(word), b"SET" | b"INCRBY"));
                Some([if writes { RW } else { R }; 2])
            }
            Self::Sort => Some([R, W]),
            Self::Nothing | Self::Channels(_) | Self::Patterns => None,
        }
    }
}

/// The first option of a SORT that reads other keys.
pub fn sort_lookup(request: Args) -> Option<&'static str> {
    let mut options = request.from(2);
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"BY" if options.next()?.contains(&b'*') => return Some("BY"),
            b"GET" if options.next()?.contains(&b'*') => return Some("GET"),
            b"STORE" => _ = options.next(),
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Fixture;

    #[test]
    fn only_real_commands_are_listed() {
        let commands = Fixture::new().engine.commands.clone();
        // MEMORY is declared by the node.
        let mut names = LESSER.iter().flat_map(|(_, names)| names.split(' ')).filter(|name| *name != "memory|usage");
        assert_eq!(names.find(|name| commands.find(name.as_bytes()).is_none()), None);
    }
}
