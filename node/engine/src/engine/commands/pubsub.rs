//! SUBSCRIBE, PUBLISH and PUBSUB, for channels, patterns and shard channels.

use picket_commands::connection::ReplyMode;
use picket_commands::{Error, Flags, Group, Keys, Merge, Outcome, Reach};
use picket_protocol::glob;

use crate::clients::Origin;
use crate::clients::pubsub::Topic::{self, Channel, Pattern, Shard};
use crate::clients::pubsub::confirm;
use crate::engine::call::{Call, Command, Family, ServerHandler};

const LISTENS: Flags = Flags::NOSCRIPT.union(Flags::WHILE_SUBSCRIBED);
const JOINS: Flags = LISTENS.union(Flags::DENYOOM);

const fn declare(name: &'static str, arity: i32, handler: ServerHandler, summary: &'static str) -> Command {
    Command::server(name, arity, handler, summary).with(Flags::PUBSUB)
}

pub(crate) const FAMILY: Family = Family {
    group: Group::PubSub,
    commands: &[
        declare("subscribe", -2, |call| subscribe(call, Channel), "Listens to channels.").with(JOINS),
        declare("psubscribe", -2, |call| subscribe(call, Pattern), "Listens to channels by pattern.").with(JOINS),
        declare("ssubscribe", -2, |call| subscribe(call, Shard), "Listens to shard channels.")
            .with(JOINS.union(Flags::CHANNEL_KEYS))
            .keys(Keys::ALL),
        declare("unsubscribe", -1, |call| unsubscribe(call, Channel), "Leaves some channels, or all.").with(LISTENS),
        declare("punsubscribe", -1, |call| unsubscribe(call, Pattern), "Leaves some patterns, or all.").with(LISTENS),
        declare("sunsubscribe", -1, |call| unsubscribe(call, Shard), "Leaves some shard channels, or all.")
            .with(LISTENS.union(Flags::CHANNEL_KEYS))
            .keys(Keys::ALL),
        declare("publish", 3, |call| publish(call, Channel), "Sends a message to a channel.")
            .with(Flags::PUBLISHES)
            .fast(),
        declare("spublish", 3, |call| publish(call, Shard), "Sends a message to a shard channel.")
            .with(Flags::PUBLISHES.union(Flags::CHANNEL_KEYS))
            .keys(Keys::FIRST)
            .fast(),
        Command::container(
            "pubsub",
            &[
                declare("channels", -2, |call| channels(call, Channel), "Names the channels that have subscribers.")
                    .reach(Reach::EveryShard(Merge::Union)),
                declare("shardchannels", -2, |call| channels(call, Shard), "The same for shard channels.")
                    .reach(Reach::EveryShard(Merge::Union)),
                declare("numsub", -2, |call| numsub(call, Channel), "Counts the subscribers of channels.")
                    .reach(Reach::EveryShard(Merge::Sum)),
                declare("shardnumsub", -2, |call| numsub(call, Shard), "The same for shard channels.")
                    .reach(Reach::EveryShard(Merge::Sum)),
                declare("numpat", 2, numpat, "Counts the patterns that have subscribers.")
                    .reach(Reach::EveryShard(Merge::Most)),
                Command::HELP,
            ],
            "Tells who listens on this node.",
        ),
    ],
};

fn subscribe(call: &mut Call, topic: Topic) -> Outcome {
    if topic == Shard && !call.can_wait() {
        return Err(Error::new("ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client"));
    }
    for name in call.args {
        call.engine.pubsub.subscribe(&mut call.engine.clients, call.caller, topic, name);
        acknowledge(call, topic, topic.words().subscribe, Some(name));
        if let Some(number) = call.client().feed.and_then(|feed| feed.missed_after) {
            call.engine.pubsub.replay(number, topic, name, call.reply);
            call.engine.reveal_all_changes();
        }
    }
    Ok(())
}

fn unsubscribe(call: &mut Call, topic: Topic) -> Outcome {
    let all: Vec<_> = if call.args.is_empty() { call.client().subscribed_to(topic).cloned().collect() } else { vec![] };
    if call.args.is_empty() && all.is_empty() {
        acknowledge(call, topic, topic.words().unsubscribe, None);
    }
    for name in call.args.chain(all.iter().map(|name| &**name)) {
        call.engine.pubsub.unsubscribe(&mut call.engine.clients, call.caller, topic, name);
        acknowledge(call, topic, topic.words().unsubscribe, Some(name));
    }
    Ok(())
}

/// A confirmation is a push, which even a client that wants no replies gets.
fn acknowledge(Call { engine, caller, reply, .. }: &mut Call, topic: Topic, word: &str, name: Option<&[u8]>) {
    let client = &mut engine.clients[*caller];
    let tally = client.tally(topic);
    match client.reply_mode {
        ReplyMode::On => confirm(reply, word, name, tally),
        _ => client.send(|pushes| confirm(pushes, word, name, tally)),
    }
}

fn publish(call: &mut Call, topic: Topic) -> Outcome {
    let channel = call.args.at(0);
    let message = call.args.at(1);
    if call.client().origin == Origin::Upstream {
        // While the node loads its own log, the messages in it are old news.
        let is_news = call.engine.conditions().data_refusal.is_none();
        call.reply.count(if is_news { call.engine.deliver(topic, channel, message) } else { 0 });
        return Ok(());
    }
    call.reply.count(call.engine.deliver(topic, channel, message));
    if call.client().is_link() && call.engine.may_log_sessions() {
        // So that its reply is kept, and it is not sent twice.
        call.engine.keyspace.changes.writes += 1;
        call.engine.touched_data = true;
    }
    if topic == Channel && call.engine.keyspace.is_cluster() {
        call.engine.outbox.follows_data |= call.engine.touched_data || !call.can_wait();
        if call.engine.outbox.post(channel, message).is_err() {
            call.engine.stats.dropped_messages += 1;
        }
    } else if call.engine.may_write_unasked() && call.engine.host.has_replicas() {
        call.db().log_command();
        call.engine.touched_data = true;
    }
    Ok(())
}

fn channels(Call { engine, args, reply, .. }: &mut Call, topic: Topic) -> Outcome {
    if args.len() > 1 {
        return Err(Error::SubcommandSyntax);
    }
    let names = engine.pubsub.names(topic);
    reply.bulks(names.filter(|name| glob::matches(args.get(0).unwrap_or(b"*"), name)).collect::<Vec<_>>());
    Ok(())
}

fn numsub(Call { engine, args, reply, .. }: &mut Call, topic: Topic) -> Outcome {
    reply.array(2 * args.len());
    for name in *args {
        reply.bulk(name);
        reply.count(engine.pubsub.subscriber_count(topic, name));
    }
    Ok(())
}

fn numpat(call: &mut Call) -> Outcome {
    call.reply.count(call.engine.pubsub.topic_count(Pattern));
    Ok(())
}
