//! What the gateway does with each command. That follows from the command's own row, unless the gateway answers it.

use picket_commands::{CommandTable, Flags, Group, Listing, Merge, Reach, Resolved};
use picket_engine::clients::pubsub::Topic;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It goes into a batch.
    Plain,
    /// The same, once the gateway has noted its script.
    Eval,
    /// The same, once the gateway has looked for its script.
    EvalSha,
    Blocking,
    /// XREAD and XREADGROUP, which block only if they are asked to.
    ReadStreams,
    Scattered(Merge),
    /// Its cursor is the word at this position.
    Scan(usize),
    Own(Own),
    /// A standalone Redis refuses it too.
    Cluster,
    Refused,
}

/// The commands that the gateway answers itself. On a link they would change what other clients share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Own {
    Ping,
    Echo,
    Select,
    Hello,
    Auth,
    Reset,
    Quit,
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    Subscribe(Topic),
    Unsubscribe(Topic),
    Info,
    ScriptLoad,
    ScriptFlush,
    ClientId,
    ClientSetName,
    ClientGetName,
    ClientSetInfo,
    ClientInfo,
    ClientReply,
    ClientNoTouch,
    ClientNoEvict,
    ClientList,
    ClientKill,
    ClientUnblock,
    ClientTracking,
    ClientCaching,
    ClientGetRedir,
    ClientTrackingInfo,
}

pub struct Commands {
    pub table: CommandTable,
    /// By command id.
    kinds: Vec<Kind>,
}

impl Commands {
    pub fn new() -> Self {
        let table = picket_node::command_table();
        let mut kinds = vec![Kind::Refused; table.id_count()];
        table.iter().for_each(|listing| kinds[listing.resolved.id.index()] = kind_of(listing));
        Self { table, kinds }
    }

    #[inline]
    pub fn kind(&self, resolved: Resolved) -> Kind {
        self.kinds[resolved.id.index()]
    }
}

fn kind_of(listing: &Listing) -> Kind {
    let command = listing.resolved.command;
    match (listing.full_name.as_str(), command.reach) {
        (name, _) if let Some(own) = own(name) => Kind::Own(own),
        ("eval" | "eval_ro", _) => Kind::Eval,
        ("evalsha" | "evalsha_ro", _) => Kind::EvalSha,
        ("xread" | "xreadgroup", _) => Kind::ReadStreams,
        ("scan", _) => Kind::Scan(1),
        ("hscan" | "sscan" | "zscan", _) => Kind::Scan(2),
        _ if listing.group == Group::Cluster => Kind::Cluster,
        (_, Reach::OneNode) => Kind::Refused,
        (_, Reach::OneShard) if command.flags.contains(Flags::BLOCKING) => Kind::Blocking,
        (_, Reach::OneShard | Reach::EachKey(_)) => Kind::Plain,
        (_, Reach::Database(merge) | Reach::AllData(merge) | Reach::EveryShard(merge) | Reach::EveryNode(merge)) => {
            Kind::Scattered(merge)
        }
    }
}

fn own(name: &str) -> Option<Own> {
    let topic = |word: fn(Topic) -> &'static str| Topic::ALL.into_iter().find(|&topic| word(topic) == name);
    Some(match name {
        "ping" => Own::Ping,
        "echo" => Own::Echo,
        "select" => Own::Select,
        "hello" => Own::Hello,
        "auth" => Own::Auth,
        "reset" => Own::Reset,
        "quit" => Own::Quit,
        "multi" => Own::Multi,
        "exec" => Own::Exec,
        "discard" => Own::Discard,
        "watch" => Own::Watch,
        "unwatch" => Own::Unwatch,
        "info" => Own::Info,
        "script|load" => Own::ScriptLoad,
        "script|flush" => Own::ScriptFlush,
        "client|id" => Own::ClientId,
        "client|setname" => Own::ClientSetName,
        "client|getname" => Own::ClientGetName,
        "client|setinfo" => Own::ClientSetInfo,
        "client|info" => Own::ClientInfo,
        "client|reply" => Own::ClientReply,
        "client|no-touch" => Own::ClientNoTouch,
        "client|no-evict" => Own::ClientNoEvict,
        "client|list" => Own::ClientList,
        "client|kill" => Own::ClientKill,
        "client|unblock" => Own::ClientUnblock,
        "client|tracking" => Own::ClientTracking,
        "client|caching" => Own::ClientCaching,
        "client|getredir" => Own::ClientGetRedir,
        "client|trackinginfo" => Own::ClientTrackingInfo,
        _ if let Some(topic) = topic(|topic| topic.words().subscribe) => Own::Subscribe(topic),
        _ => Own::Unsubscribe(topic(|topic| topic.words().unsubscribe)?),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_command_about_a_connection_reaches_a_shared_link() {
        let commands = Commands::new();
        let is_forwarded =
            |listing: &&Listing| !matches!(commands.kind(listing.resolved), Kind::Own(_) | Kind::Refused);
        let is_about_connections =
            |listing: &&Listing| matches!(listing.group, Group::Connection | Group::Transactions);
        let forwarded = commands.table.iter().filter(is_about_connections).filter(is_forwarded);
        let names = forwarded.map(|listing| listing.full_name.as_str()).filter(|name| !name.starts_with("command"));
        assert_eq!(names.collect::<Vec<_>>(), ["client", "client|help", "picket.session"]);
    }

    #[test]
    fn no_admin_command_is_forwarded_by_oversight() {
        let commands = Commands::new();
        let is_admin = |listing: &&Listing| listing.resolved.command.flags.contains(Flags::ADMIN);
        let plain =
            commands.table.iter().filter(is_admin).filter(|listing| commands.kind(listing.resolved) == Kind::Plain);
        let names: Vec<_> = plain.map(|listing| listing.full_name.as_str()).collect();
        let acl = "acl|getuser acl|users acl|list acl|dryrun";
        assert_eq!(names.join(" "), format!("pfdebug pfselftest module|list {acl} config|get"));
    }
}
