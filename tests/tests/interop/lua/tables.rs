//! Makes scripts that build a table in some way, change it, and spell it in every way there is.

use fastrand::Rng;

/// Removals come after all additions. Otherwise the order could show when the collector has run, on Redis too.
pub fn script(rng: &mut Rng) -> String {
    let start = match rng.u8(..4) {
        0 => "{}".to_owned(),
        1 => format!("cmsgpack.unpack(cmsgpack.pack({}))", constructor(rng, 2)),
        2 => format!("json.decode(json.encode({}))", constructor(rng, 2)),
        _ => constructor(rng, 2),
    };
    let additions: Vec<_> = (0..rng.usize(..30)).map(|_| addition(rng)).collect();
    let removals: Vec<_> = (0..rng.usize(..4)).map(|_| format!("t[{}] = nil", key(rng))).collect();
    format!(
        "local json = cjson.new() json.encode_sparse_array(true) local t = {start} {} {} \
         local text, packed = json.encode(t), cmsgpack.pack(t) \
         return {{show(t, #t), text, packed, show(json.decode(text)), show(cmsgpack.unpack(packed)), {{map = t}}}}",
        additions.join(" "),
        removals.join(" "),
    )
}

fn addition(rng: &mut Rng) -> String {
    match rng.u8(..8) {
        0 => format!("t[#t + 1] = {}", value(rng, 1)),
        1 => format!("table.insert(t, 1, {})", value(rng, 0)),
        _ => format!("t[{}] = {}", key(rng), value(rng, 1)),
    }
}

fn constructor(rng: &mut Rng, depth: u8) -> String {
    let (item_odds, count) = (rng.u8(..=4), rng.usize(..20));
    let mut field = || match rng.u8(..4) < item_odds {
        true if rng.u8(..6) == 0 => "nil".to_owned(),
        true => value(rng, depth - 1),
        false => format!("[{}] = {}", key(rng), value(rng, depth - 1)),
    };
    format!("{{{}}}", (0..count).map(|_| field()).collect::<Vec<_>>().join(", "))
}

fn key(rng: &mut Rng) -> String {
    match rng.u8(..10) {
        0..3 => rng.i32(-2..20).to_string(),
        3 => number(rng),
        4 => string(rng, 120),
        5 => string(rng, 40),
        _ => string(rng, 8),
    }
}

fn value(rng: &mut Rng, depth: u8) -> String {
    match rng.u8(..8) {
        0 if depth > 0 => constructor(rng, depth),
        1 => rng.bool().to_string(),
        2..5 => number(rng),
        _ => string(rng, 6),
    }
}

fn number(rng: &mut Rng) -> String {
    match rng.u8(..3) {
        0 => (rng.i64(..) >> rng.u8(..64)).to_string(),
        1 => format!("{}e{}", rng.f64(), rng.i32(-20..20)),
        _ => format!("{}.5", rng.i32(-1000..1000)),
    }
}

fn string(rng: &mut Rng, longest: usize) -> String {
    let length = rng.usize(..=longest);
    let mut piece = || if rng.u8(..20) == 0 { format!("\\{:03}", rng.u8(..)) } else { rng.alphanumeric().to_string() };
    format!("'{}'", (0..length).map(|_| piece()).collect::<String>())
}
