//! What a command declares about itself.

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u32 {
        const WRITE = 1;
        const READONLY = 1 << 1;
        /// Refused while memory is over its limit.
        const DENYOOM = 1 << 2;
        const ADMIN = 1 << 3;
        const PUBSUB = 1 << 4;
        const NOSCRIPT = 1 << 5;
        const BLOCKING = 1 << 6;
        const FAST = 1 << 7;
        const NO_AUTH = 1 << 8;
        const NO_MULTI = 1 << 9;
        /// A write that is no claim. See [`Command::plain`](crate::Command::plain).
        const PLAIN = 1 << 10;
        /// Reads or writes by way of other commands, as a script does.
        const RUNS_COMMANDS = 1 << 11;
        /// In the ACL category `@dangerous`, as every admin command is too.
        const DANGEROUS = 1 << 12;
        /// Runs at once inside MULTI.
        const UNQUEUED = 1 << 13;
        /// Allowed to a RESP2 client that has subscribed.
        const WHILE_SUBSCRIBED = 1 << 14;
        /// Its keys are shard channels: they choose a slot, but are not in the keyspace.
        const CHANNEL_KEYS = 1 << 15;
        /// Appears in the log, and is unknown to clients.
        const INTERNAL = 1 << 16;
        /// Deletes keys and does nothing else, which is how a full disk gets its space back.
        const DELETES = 1 << 17;
        /// Allowed when memory is full, as in Redis, but it takes some, so it is refused before the node is killed.
        const GROWS = 1 << 18;
        /// Of a transaction: one of its commands touches data without naming a key.
        const ANY_SLOT = 1 << 20;
        /// As quick as a fast command, though Redis does not call it one.
        const QUICK = 1 << 24;
        /// Its arguments may hold a password, and are hidden from MONITOR and SLOWLOG.
        const SECRET = 1 << 25;
        /// Sends a message, which counts as a write for a pause, a replica and a read-only script.
        const PUBLISHES = 1 << 26;
        /// Runs even in the middle of a slow script.
        const WHILE_BUSY = 1 << 27;
        /// The commands that it runs may be writes.
        const MAY_WRITE = 1 << 28;

        const TOUCHES_DATA = Self::WRITE.bits() | Self::READONLY.bits() | Self::RUNS_COMMANDS.bits();
    }
}
