//! The settings whose values are several words.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs};
use std::time::Duration;

use picket_runtime::server::OutputLimit;

use super::forms::{Bytes, Form, Number, Seconds};

/// A [`Form`] that is read from words and shown as words.
pub(super) trait ListForm {
    type Value;
    const SYNTAX: &str;

    fn parse_words(words: &[&str], current: Option<&Self::Value>) -> Result<Self::Value, String>;
    fn words(value: &Self::Value) -> Vec<String>;
}

impl<L: ListForm> Form<L::Value> for L {
    fn parse(&self, text: &str, current: Option<&L::Value>) -> Result<L::Value, String> {
        L::parse_words(&text.split_whitespace().collect::<Vec<_>>(), current)
    }

    fn show(&self, value: &L::Value) -> String {
        L::words(value).join(" ")
    }

    fn syntax(&self) -> String {
        L::SYNTAX.into()
    }

    fn is_list(&self) -> bool {
        true
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BindAddress {
    pub ip: IpAddr,
    /// The node starts even if the host does not have this address.
    pub optional: bool,
}

pub(super) struct BindList;

impl ListForm for BindList {
    type Value = Vec<BindAddress>;
    const SYNTAX: &str = "ADDRESS...";

    fn parse_words(words: &[&str], _: Option<&Self::Value>) -> Result<Self::Value, String> {
        let resolve = |host: &str| match host {
            "*" => Some(Ipv4Addr::UNSPECIFIED.into()),
            "::*" => Some(Ipv6Addr::UNSPECIFIED.into()),
            _ => (host, 0).to_socket_addrs().ok()?.map(|address| address.ip()).min_by_key(IpAddr::is_ipv6),
        };
        let address = |word: &&str| {
            let host = word.strip_prefix('-').unwrap_or(word);
            let ip = resolve(host).ok_or_else(|| format!("{host:?} is not an address or a known host name"))?;
            Ok(BindAddress { ip, optional: word.starts_with('-') })
        };
        if words.is_empty() { Err("argument must be an address".into()) } else { words.iter().map(address).collect() }
    }

    fn words(addresses: &Self::Value) -> Vec<String> {
        let word = |&BindAddress { ip, optional }| {
            let mark = if optional { "-" } else { "" };
            match ip {
                IpAddr::V4(Ipv4Addr::UNSPECIFIED) => format!("{mark}*"),
                IpAddr::V6(Ipv6Addr::UNSPECIFIED) => format!("{mark}::*"),
                _ => format!("{mark}{ip}"),
            }
        };
        addresses.iter().map(word).collect()
    }
}

pub(super) struct AddressList;

impl ListForm for AddressList {
    type Value = Vec<String>;
    const SYNTAX: &str = "HOST:PORT,...";

    fn parse_words(words: &[&str], _: Option<&Self::Value>) -> Result<Self::Value, String> {
        let checked = |address: &str| match address.rsplit_once(':') {
            Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(address.into()),
            _ => Err(format!("{address:?} is not HOST:PORT")),
        };
        words.iter().flat_map(|word| word.split(',')).filter(|address| !address.is_empty()).map(checked).collect()
    }

    fn words(addresses: &Self::Value) -> Vec<String> {
        vec![addresses.join(",")]
    }
}

pub(super) struct HostAndPort;

impl ListForm for HostAndPort {
    type Value = Option<(String, u16)>;
    const SYNTAX: &str = "HOST PORT";

    fn parse_words(words: &[&str], _: Option<&Self::Value>) -> Result<Self::Value, String> {
        match *words {
            [] => Ok(None),
            [no, one] if no.eq_ignore_ascii_case("no") && one.eq_ignore_ascii_case("one") => Ok(None),
            [host, port] => Ok(Some((host.into(), Number(1..).parse(port, None)?))),
            _ => Err("arguments must be a host and a port".into()),
        }
    }

    fn words(primary: &Self::Value) -> Vec<String> {
        primary.iter().flat_map(|(host, port)| [host.clone(), port.to_string()]).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SaveRule {
    pub after: Duration,
    pub changes: u64,
}

pub(super) struct SaveRules;

impl ListForm for SaveRules {
    type Value = Vec<SaveRule>;
    const SYNTAX: &str = "SECONDS CHANGES...";

    fn parse_words(words: &[&str], _: Option<&Self::Value>) -> Result<Self::Value, String> {
        let rule = |pair: &[&str]| {
            let [seconds, changes] = pair else { return None };
            Some(SaveRule { after: Seconds(1).parse(seconds, None).ok()?, changes: changes.parse().ok()? })
        };
        words.chunks(2).map(rule).collect::<Option<_>>().ok_or_else(|| "Invalid save parameters".into())
    }

    fn words(rules: &Self::Value) -> Vec<String> {
        rules.iter().map(|rule| format!("{} {}", rule.after.as_secs(), rule.changes)).collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputLimits {
    pub normal: OutputLimit,
    pub replica: OutputLimit,
    pub pubsub: OutputLimit,
}

pub(super) struct PerClass;

impl ListForm for PerClass {
    type Value = OutputLimits;
    const SYNTAX: &str = "CLASS HARD SOFT SECONDS...";

    fn parse_words(words: &[&str], current: Option<&OutputLimits>) -> Result<OutputLimits, String> {
        let (groups @ [_, ..], []) = words.as_chunks() else {
            return Err("Wrong number of arguments in buffer limit configuration.".into());
        };
        let mut limits = current.copied().unwrap_or_default();
        for [class, hard, soft, seconds] in groups {
            let limit = match class.to_ascii_lowercase().as_str() {
                "normal" => &mut limits.normal,
                "replica" | "slave" => &mut limits.replica,
                "pubsub" => &mut limits.pubsub,
                _ => return Err("Invalid client class specified in buffer limit configuration.".into()),
            };
            *limit = match (Bytes(0).parse(hard, None), Bytes(0).parse(soft, None), Seconds(0).parse(seconds, None)) {
                (Ok(hard), Ok(soft), Ok(soft_for)) => OutputLimit { hard, soft, soft_for },
                _ => return Err("Error in hard, soft or soft_seconds setting in buffer limit configuration.".into()),
            };
        }
        Ok(limits)
    }

    fn words(limits: &OutputLimits) -> Vec<String> {
        [("normal", limits.normal), ("slave", limits.replica), ("pubsub", limits.pubsub)]
            .map(|(class, limit)| format!("{class} {} {} {}", limit.hard, limit.soft, limit.soft_for.as_secs()))
            .into()
    }
}
