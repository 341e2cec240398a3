//! Where a gateway sends a command, and how it makes one reply of several.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// To the shard that has its keys, which must share a slot. Without keys, to any.
    OneShard,
    /// The same, but keys in several slots are sent one by one.
    EachKey(Merge),
    /// To each shard that has a part of the selected database.
    Database(Merge),
    /// To every shard, since it concerns all databases.
    AllData(Merge),
    /// To every shard, about something else than its keys.
    EveryShard(Merge),
    /// To replicas too, and even in the middle of a slow script.
    EveryNode(Merge),
    /// Nowhere. It makes sense only on a connection to one particular node.
    OneNode,
}

/// Unless it says otherwise, an error among the replies is the reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    /// They are all alike.
    First,
    /// The first that is no error, if there is one.
    FirstSuccess,
    /// One of those that are not null.
    Random,
    /// The items of all the arrays, in order.
    Concatenate,
    /// The same, each only once.
    Union,
    /// Of integers, or of the integers at each place of equally long arrays.
    Sum,
    Least,
    Most,
}
