//! The ways in which two right replies may differ. A template names one after `=>`.

use picket_protocol::resp::Value;

/// What XINFO tells of clocks, of Redis's own layout, and of features after 7.4.
const UNCOMPARED: [&str; 9] =
    ["idle", "inactive", "seen-time", "active-time", "radix-tree", "idmp-", "pids-", "iids-", "nacked-count"];

pub fn agree(comparison: &str, ours: &Value, theirs: &Value) -> bool {
    if let Some([ours, theirs]) = errors(ours, theirs) {
        // Redis cuts a word that it quotes at a zero byte, and Picket after 128 bytes.
        let quotes_oddly =
            ours.contains('\u{FFFD}') || ours.split('\'').skip(1).step_by(2).any(|word| word.len() >= 128);
        return ours == theirs || quotes_oddly && ours.split('\'').next() == theirs.split('\'').next();
    }
    let normalise: fn(Value) -> Value = match comparison.split_once(' ').unwrap_or((comparison, "")) {
        ("", _) => return ours == theirs,
        ("within", slack) => return is_near(ours, theirs, slack.parse().expect("a number")),
        ("shape", "") => blank,
        ("unordered", "") => |value| sort(value, 1),
        ("unordered", "pairs") => |value| sort(value, 2),
        ("without", "times") => drop_times,
        _ => panic!("no comparison is named {comparison}"),
    };
    rewrite(ours.clone(), normalise) == rewrite(theirs.clone(), normalise)
}

/// The texts, if both replies are errors, or transactions of one error.
fn errors<'a>(ours: &'a Value, theirs: &'a Value) -> Option<[&'a str; 2]> {
    match (ours, theirs) {
        (Value::Error(ours), Value::Error(theirs)) => Some([ours, theirs]),
        _ if let (Some([ours]), Some([theirs])) = (ours.as_array(), theirs.as_array()) => errors(ours, theirs),
        _ => None,
    }
}

/// Applies `change` to every value, the innermost first.
fn rewrite(value: Value, change: fn(Value) -> Value) -> Value {
    let all = |items: Vec<Value>| items.into_iter().map(|item| rewrite(item, change)).collect();
    change(match value {
        Value::Array(items) => Value::Array(all(items)),
        Value::Set(items) => Value::Set(all(items)),
        Value::Map(pairs) => Value::Map(pairs.into_iter().map(|(key, value)| (key, rewrite(value, change))).collect()),
        other => other,
    })
}

/// Zero and what is negative are codes, not amounts.
fn is_near(ours: &Value, theirs: &Value, slack: u64) -> bool {
    match (ours, theirs) {
        (Value::Integer(one @ 1..), Value::Integer(other @ 1..)) => one.abs_diff(*other) <= slack,
        (Value::Array(ones), Value::Array(others)) if ones.len() == others.len() => {
            ones.iter().zip(others).all(|(one, other)| is_near(one, other, slack))
        }
        _ => ours == theirs,
    }
}

fn blank(value: Value) -> Value {
    match value {
        Value::Bulk(_) => Value::Bulk(Vec::new()),
        Value::Integer(_) => Value::Integer(0),
        Value::Double(_) => Value::Double(0.0),
        other => other,
    }
}

/// Sorts a collection whose items are `width` values each.
fn sort(value: Value, width: usize) -> Value {
    let sorted = |items: Vec<Value>| {
        let mut groups: Vec<_> = items.chunks(width).collect();
        groups.sort_by_cached_key(|group| format!("{group:?}"));
        groups.concat()
    };
    match value {
        Value::Array(items) => Value::Array(sorted(items)),
        Value::Set(items) => Value::Set(sorted(items)),
        Value::Map(mut pairs) => {
            pairs.sort_by_cached_key(|(key, _)| key.to_string());
            Value::Map(pairs)
        }
        other => other,
    }
}

fn drop_times(value: Value) -> Value {
    let is_compared =
        |key: &Value| !key.as_str().is_some_and(|key| UNCOMPARED.iter().any(|start| key.starts_with(start)));
    match value {
        Value::Map(pairs) => Value::Map(pairs.into_iter().filter(|(key, _)| is_compared(key)).collect()),
        // A pending entry ends in a time and a count.
        Value::Array(mut items) if matches!(items[..], [Value::Bulk(_), .., Value::Integer(_), Value::Integer(_)]) => {
            items.remove(items.len() - 2);
            Value::Array(items)
        }
        Value::Array(items) => {
            Value::Array(items.chunks(2).filter(|pair| is_compared(&pair[0])).flatten().cloned().collect())
        }
        other => other,
    }
}
