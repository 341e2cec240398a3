//! `cjson.encode`.

use picket_protocol::resp::Double;

use super::json_settings::{ARRAY_MARK, OFF, ON, Setting, Settings, expect_one_argument};
use crate::lua::{Fault, Stack, StackIndex, Value};

struct Encoder {
    out: Vec<u8>,
    max_depth: usize,
    precision: usize,
    /// What stands for NaN and the infinities, unless they are refused.
    invalid_numbers: Option<fn(f64) -> &'static str>,
    sparse: Sparse,
}

/// An array is too sparse when its highest index is above `safe`, and above `ratio` times its number of items.
struct Sparse {
    becomes_object: bool,
    ratio: f64,
    safe: f64,
}

pub fn encode(stack: &mut Stack) -> Result<usize, Fault> {
    expect_one_argument(stack)?;
    let settings = Settings::read(stack)?;
    let mut encoder = Encoder {
        out: Vec::with_capacity(256),
        max_depth: settings.get(Setting::EncodeMaxDepth) as usize,
        precision: settings.get(Setting::Precision) as usize,
        invalid_numbers: match settings.get(Setting::EncodeInvalidNumbers) {
            OFF => None,
            ON => Some(|number| match number {
                f64::INFINITY => "inf",
                f64::NEG_INFINITY => "-inf",
                _ => "nan",
            }),
            _ => Some(|_| "null"),
        },
        sparse: Sparse {
            becomes_object: settings.get(Setting::SparseBecomesObject) == ON,
            ratio: settings.get(Setting::SparseRatio).into(),
            safe: settings.get(Setting::SparseSafe).into(),
        },
    };
    encoder.value(stack, 1, 0)?;
    stack.push_string(&encoder.out)?;
    Ok(1)
}

fn refusal(stack: &Stack, slot: StackIndex, reason: &str) -> Fault {
    format!("Cannot serialise {}: {reason}", stack.type_name(slot)).into()
}

fn is_marked_as_array(stack: &mut Stack, table: StackIndex) -> bool {
    let Some(metatable) = stack.push_metatable(table) else { return false };
    let mark = stack.push_field(metatable, ARRAY_MARK);
    let is_marked = !matches!(stack.get(mark), Value::Nil | Value::Boolean(false));
    stack.truncate(metatable - 1);
    is_marked
}

impl Encoder {
    fn value(&mut self, stack: &mut Stack, slot: StackIndex, depth: usize) -> Result<(), Fault> {
        match stack.get(slot) {
            Value::Nil | Value::Null => self.out.extend_from_slice(b"null"),
            Value::Boolean(value) => self.out.extend_from_slice(if value { b"true" } else { b"false" }),
            Value::Number(number) => self.number(number)?,
            Value::String(text) => self.string(stack, text)?,
            Value::Table if depth >= self.max_depth || stack.check_depth().is_err() => {
                return Err(format!("Cannot serialise, excessive nesting ({})", depth + 1).into());
            }
            Value::Table => match self.array_length(stack, slot)? {
                Some(length) => self.array(stack, slot, length, depth + 1)?,
                None => self.object(stack, slot, depth + 1)?,
            },
            Value::Function | Value::Thread => return Err(refusal(stack, slot, "type not supported")),
        }
        stack.check_room(self.out.len())
    }

    fn number(&mut self, number: f64) -> Result<(), Fault> {
        match self.invalid_numbers {
            _ if number.is_finite() => self.out.extend_from_slice(Double::rounded(number, self.precision).as_bytes()),
            Some(spell) => self.out.extend_from_slice(spell(number).as_bytes()),
            None => return Err(Fault::message("Cannot serialise number: must not be NaN or Inf")),
        }
        Ok(())
    }

    fn string(&mut self, stack: &Stack, text: &[u8]) -> Result<(), Fault> {
        self.out.push(b'"');
        for &byte in text {
            match byte {
                b'"' | b'\\' | b'/' => self.out.extend([b'\\', byte]),
                8..=10 | 12 | 13 => self.out.extend([b'\\', b"btn?fr"[usize::from(byte - 8)]]),
                0..32 | 127 => {
                    // A string of these grows sixfold.
                    stack.check_room(self.out.len())?;
                    self.out.extend(format!("\\u{byte:04x}").bytes());
                }
                _ => self.out.push(byte),
            }
        }
        self.out.push(b'"');
        Ok(())
    }

    /// `None` for a table that is written as an object, as an empty one is unless it is marked.
    fn array_length(&self, stack: &mut Stack, table: StackIndex) -> Result<Option<usize>, Fault> {
        if is_marked_as_array(stack, table) {
            return Ok(Some(stack.length(table)));
        }
        let mut highest = 0.0_f64;
        let mut count = 0.0;
        let has_only_indexes = stack.for_each_pair(table, |stack, key| match stack.get(key) {
            Value::Number(index) if index >= 1.0 && index.floor() == index => {
                if index > highest {
                    // Redis keeps it in a C int. So a table whose keys are times in milliseconds is an object.
                    highest = if index <= i32::MAX.into() { index } else { i32::MIN.into() };
                }
                count += 1.0;
                Ok(())
            }
            _ => Err(()),
        });
        let Sparse { becomes_object, ratio, safe } = self.sparse;
        let is_sparse = ratio > 0.0 && highest > count * ratio && highest > safe;
        match has_only_indexes {
            Ok(()) if is_sparse && !becomes_object => Err(refusal(stack, table, "excessively sparse array")),
            Ok(()) if !is_sparse && highest > 0.0 => Ok(Some(highest as usize)),
            _ => Ok(None),
        }
    }

    fn array(&mut self, stack: &mut Stack, table: StackIndex, length: usize, depth: usize) -> Result<(), Fault> {
        self.out.push(b'[');
        for position in 1..=length {
            if position > 1 {
                self.out.push(b',');
            }
            let item = stack.push_item(table, position);
            self.value(stack, item, depth)?;
            stack.pop();
        }
        self.out.push(b']');
        Ok(())
    }

    fn object(&mut self, stack: &mut Stack, table: StackIndex, depth: usize) -> Result<(), Fault> {
        self.out.push(b'{');
        stack.for_each_pair(table, |stack, key| {
            match stack.get(key) {
                Value::String(name) => self.string(stack, name)?,
                Value::Number(number) => {
                    self.out.push(b'"');
                    self.number(number)?;
                    self.out.push(b'"');
                }
                _ => return Err(refusal(stack, key, "table key must be a number or string")),
            }
            self.out.push(b':');
            self.value(stack, key + 1, depth)?;
            self.out.push(b',');
            Ok(())
        })?;
        self.out.pop_if(|last| *last == b',');
        self.out.push(b'}');
        Ok(())
    }
}
