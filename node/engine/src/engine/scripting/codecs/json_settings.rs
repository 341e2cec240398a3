//! The settings of one instance of cjson. Those that a script has changed are in the table that is its natives' state.

use crate::engine::scripting::convert::until_nul;
use crate::lua::{Fault, Stack, StackIndex, Value};

#[derive(Clone, Copy)]
pub enum Setting {
    SparseBecomesObject,
    SparseRatio,
    SparseSafe,
    EncodeMaxDepth,
    DecodeMaxDepth,
    Precision,
    /// It has no effect here.
    KeepBuffer,
    EncodeInvalidNumbers,
    DecodeInvalidNumbers,
    MarkArrays,
}

/// A setting that is a word is stored as its place here.
const WORDS: [&str; 3] = ["off", "on", "null"];
pub const OFF: i32 = 0;
pub const ON: i32 = 1;

enum Values {
    /// So many of the [`WORDS`]. Booleans stand for the first two.
    Words(usize),
    Between(i32, i32),
}

/// The default and the possible values, in the order of [`Setting`].
const DEFINITIONS: [(i32, Values); 10] = [
    (OFF, Values::Words(2)),
    (2, Values::Between(0, i32::MAX)),
    (10, Values::Between(0, i32::MAX)),
    (1000, Values::Between(1, i32::MAX)),
    (1000, Values::Between(1, i32::MAX)),
    (14, Values::Between(1, 14)),
    (ON, Values::Words(2)),
    (OFF, Values::Words(3)),
    (ON, Values::Words(2)),
    (OFF, Values::Words(2)),
];

/// The field by which a metatable says that its table is an array, even when that is empty.
pub const ARRAY_MARK: &str = "__is_cjson_array";

pub struct Settings([i32; DEFINITIONS.len()]);

impl Settings {
    /// Those of the running native's instance.
    pub fn read(stack: &mut Stack) -> Result<Self, Fault> {
        let mut values = DEFINITIONS.map(|(default, _)| default);
        let state = stack.push_state();
        stack.for_each_pair(state, |stack, key| {
            values[stack.number_argument(key)? as usize] = stack.number_argument(key + 1)? as i32;
            Ok::<_, Fault>(())
        })?;
        stack.pop();
        Ok(Self(values))
    }

    pub fn get(&self, setting: Setting) -> i32 {
        self.0[setting as usize]
    }
}

/// Takes an argument for each of the settings, changes those whose argument is not nil, and returns them all.
pub fn configure(stack: &mut Stack, settings: &[Setting]) -> Result<usize, Fault> {
    if stack.top() > settings.len() {
        return Err(Fault::argument(settings.len() + 1, "found too many arguments"));
    }
    while stack.top() < settings.len() {
        stack.push_nil();
    }
    let before = Settings::read(stack)?;
    let state = stack.push_state();
    for (slot, &setting) in (1..).zip(settings) {
        let (_, values) = &DEFINITIONS[setting as usize];
        let value = if stack.get(slot) == Value::Nil { before.get(setting) } else { parse(stack, slot, values)? };
        stack.push_number(value.into());
        stack.set_item(state, setting as usize)?;
        match values {
            Values::Between(..) => stack.push_number(value.into()),
            Values::Words(_) if value <= ON => stack.push_boolean(value == ON),
            Values::Words(_) => stack.push_string(WORDS[value as usize].as_bytes())?,
        }
    }
    Ok(settings.len())
}

fn parse(stack: &Stack, slot: StackIndex, values: &Values) -> Result<i32, Fault> {
    match (values, stack.get(slot)) {
        (Values::Words(_), Value::Boolean(value)) => Ok(value.into()),
        (&Values::Words(count), _) => {
            let word = stack.text_argument(slot)?;
            let word = until_nul(&word);
            match WORDS[..count].iter().position(|known| known.as_bytes() == word) {
                Some(place) => Ok(place as i32),
                None => Err(Fault::argument(slot, [b"invalid option '", word, b"'"].concat())),
            }
        }
        (&Values::Between(least, most), _) => match stack.integer_argument(slot)? as i32 {
            number if (least..=most).contains(&number) => Ok(number),
            // Redis blames the first argument, whichever it was.
            _ => Err(Fault::argument(1, format!("expected integer between {least} and {most}"))),
        },
    }
}

/// `encode` and `decode` take exactly one argument.
pub fn expect_one_argument(stack: &Stack) -> Result<(), Fault> {
    if stack.top() == 1 { Ok(()) } else { Err(Fault::argument(1, "expected 1 argument")) }
}
