//! LATENCY: a history of delays past a threshold, and how the durations of each command are spread.

use std::collections::{BTreeMap, VecDeque};

use picket_commands::{Group, Outcome, printable};

use crate::engine::call::{Call, Command, Family};
use crate::store::keyspace::Keyspace;

pub const FAMILY: Family =
    Family { group: Group::Server, commands: &[Command::container("latency", LATENCY, "Shows delays.")] };

const LATENCY: &[Command] = &[
    Command::server("latest", 2, latest, "Returns the latest and the longest delay of each event.").admin(),
    Command::server("history", 3, history, "Returns the recent delays of an event.").admin(),
    Command::server("graph", 3, graph, "Draws the recent delays of an event.").admin(),
    Command::server("doctor", 2, doctor, "Sums the delays up in words.").admin(),
    Command::server("reset", -2, reset, "Forgets the named events, or all.").admin(),
    Command::server("histogram", -2, histogram, "Returns how the durations of commands are spread.").admin(),
    Command::HELP,
];

const KEPT_SAMPLES: usize = 160;

#[derive(Default)]
pub struct Events(BTreeMap<&'static str, History>);

#[derive(Default)]
struct History {
    /// The worst of each second.
    samples: VecDeque<Sample>,
    longest: u64,
}

#[derive(Clone, Copy)]
struct Sample {
    /// In Unix time.
    second: u64,
    millis: u64,
}

impl Events {
    pub fn record(&mut self, keyspace: &Keyspace, event: &'static str, millis: u64) {
        let threshold = keyspace.settings.latency_threshold_ms;
        if threshold == 0 || millis < threshold {
            return;
        }
        let history = self.0.entry(event).or_default();
        let second = keyspace.now() / 1000;
        history.longest = history.longest.max(millis);
        let same_second = history.samples.pop_back_if(|sample| sample.second == second);
        history
            .samples
            .push_back(Sample { second, millis: same_second.map_or(millis, |sample| sample.millis.max(millis)) });
        if history.samples.len() > KEPT_SAMPLES {
            history.samples.pop_front();
        }
    }

    fn named(&self, name: &[u8]) -> Option<&History> {
        self.0.get(str::from_utf8(name).ok()?)
    }
}

fn latest(Call { engine, reply, .. }: &mut Call) -> Outcome {
    reply.array(engine.observers.latency.0.len());
    for (event, history) in &engine.observers.latency.0 {
        reply.array(4);
        reply.bulk(event);
        let numbers = history.samples.back().map(|last| [last.second, last.millis, history.longest]);
        for number in numbers.expect("a history begins with a sample") {
            reply.integer(number as i64);
        }
    }
    Ok(())
}

fn history(Call { engine, args, reply, .. }: &mut Call) -> Outcome {
    let samples = engine.observers.latency.named(&args[0]).map(|history| &history.samples);
    reply.array(samples.map_or(0, VecDeque::len));
    for sample in samples.into_iter().flatten() {
        reply.array(2);
        reply.integer(sample.second as i64);
        reply.integer(sample.millis as i64);
    }
    Ok(())
}

fn graph(Call { engine, args, reply, .. }: &mut Call) -> Outcome {
    let no_samples = || format!("ERR No samples available for event '{}'", printable(&args[0]));
    let history = engine.observers.latency.named(&args[0]).ok_or_else(no_samples)?;
    let line = |&Sample { second, millis }: &Sample| {
        let age = (engine.keyspace.now() / 1000).saturating_sub(second);
        let bar = "#".repeat((millis * 50 / history.longest) as usize);
        format!("{age:>6} s ago {millis:>6} ms {bar}\n")
    };
    reply.verbatim(history.samples.iter().map(line).collect::<String>());
    Ok(())
}

fn doctor(Call { engine, reply, .. }: &mut Call) -> Outcome {
    let finding = |(event, history): (&&str, &History)| {
        format!(
            "{event}: {} recent delays, the longest {} ms. See SLOWLOG GET.\n",
            history.samples.len(),
            history.longest
        )
    };
    reply.verbatim(match engine.observers.latency.0.iter().map(finding).collect::<String>() {
        findings if !findings.is_empty() => findings,
        _ if engine.keyspace.settings.latency_threshold_ms == 0 => {
            "Set latency-monitor-threshold to record delays.\n".into()
        }
        _ => "No delay has passed latency-monitor-threshold.\n".into(),
    });
    Ok(())
}

fn reset(Call { engine, args, reply, .. }: &mut Call) -> Outcome {
    let args = *args;
    let is_named = |event: &str| args.is_empty() || args.into_iter().any(|name| name == event.as_bytes());
    reply.count(engine.observers.latency.0.extract_if(.., |event, _| is_named(event)).count());
    Ok(())
}

fn histogram(Call { engine, args, reply, .. }: &mut Call) -> Outcome {
    let args = *args;
    let is_named = |full_name: &str| {
        let names = [full_name, full_name.split('|').next().unwrap_or(full_name)];
        args.is_empty()
            || args.into_iter().any(|word| names.iter().any(|name| word.eq_ignore_ascii_case(name.as_bytes())))
    };
    let named = engine.commands.iter().filter(|listing| is_named(&listing.full_name));
    let timed: Vec<_> = named.filter(|listing| engine.stats.spread(listing.resolved.id).next().is_some()).collect();
    reply.map(timed.len());
    for listing in timed {
        reply.bulk(&listing.full_name);
        reply.map(2);
        reply.bulk("calls");
        reply.integer(engine.stats.commands[listing.resolved.id.index()].calls as i64);
        reply.bulk("histogram_usec");
        reply.map(engine.stats.spread(listing.resolved.id).count());
        engine.stats.spread(listing.resolved.id).flatten().for_each(|number| reply.integer(number as i64));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::Fixture;

    #[test]
    fn delays_past_the_threshold_are_remembered() {
        let mut fixture = Fixture::new();
        fixture.check("KEYS * \n LATENCY LATEST => []");
        fixture.configure(|settings| settings.latency_threshold_ms = 1);
        fixture.check(
            r#"KEYS *
            LATENCY LATEST => [["command", 1700000000, 1, 1]]
            LATENCY HISTOGRAM KEYS => ["keys", ["calls", 2, "histogram_usec", [1024, 2]]]
            LATENCY RESET command other => 1"#,
        );
    }
}
