//! JSON read so that nothing is lost: no key twice, no number rounded, no depth without bound.

mod mend;

use std::{cell::Cell, fmt};

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Number, Value};

pub use self::mend::mend;
use crate::{Invalid, quote};

/// The nesting that is allowed where no setting says otherwise.
pub const DEPTH_DEFAULT: usize = 64;

/// What a value may weigh once it is read. Small objects take a hundred times their text.
pub const WEIGHT_MAX: usize = 128 * 1024 * 1024;
const VALUE_WEIGHT: usize = size_of::<Value>();
/// A map allocates room for eleven fields at a time.
const OBJECT_WEIGHT: usize = 640;

/// About how many bytes of memory a value takes.
pub fn weight(value: &Value) -> usize {
    VALUE_WEIGHT
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(weight).sum(),
            Value::Object(fields) => {
                OBJECT_WEIGHT
                    + fields.iter().map(|(key, value)| key.len() + weight(value)).sum::<usize>()
            }
            _ => 0,
        }
}

/// Whether [`weight`] is over `most`. It looks no further than it must.
pub fn is_heavier_than(value: &Value, most: usize) -> bool {
    fn room_after(value: &Value, room: usize) -> Option<usize> {
        let room = room.checked_sub(VALUE_WEIGHT)?;
        match value {
            Value::String(text) => room.checked_sub(text.len()),
            Value::Array(items) => items.iter().try_fold(room, |room, item| room_after(item, room)),
            Value::Object(fields) => {
                fields.iter().try_fold(room.checked_sub(OBJECT_WEIGHT)?, |room, (key, value)| {
                    room_after(value, room.checked_sub(key.len())?)
                })
            }
            _ => Some(room),
        }
    }
    room_after(value, most).is_none()
}

/// At least the [`weight`] of what [`parse`] would make of a text, found without making it.
pub fn weight_of_text(json: &[u8]) -> usize {
    let mut parts = VALUE_WEIGHT;
    let mut in_string = false;
    let mut is_escaped = false;
    for byte in json {
        match byte {
            _ if std::mem::take(&mut is_escaped) => {}
            b'\\' => is_escaped = true,
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b',' | b'[' => parts += VALUE_WEIGHT,
            b'{' => parts += VALUE_WEIGHT + OBJECT_WEIGHT,
            _ => {}
        }
    }
    parts.min(WEIGHT_MAX) + json.len()
}

/// Reads one JSON value.
pub fn parse(bytes: &[u8], depth_max: usize) -> Result<Value, Invalid> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let value = parse_by(bytes, Rules::strict(depth_max))?;
    numbers(bytes).try_for_each(check_exact)?;
    Ok(value)
}

/// Reads an upstream's answer, which must not be thrown away. It is [mended](mend) first, a fraction
/// becomes the nearest float, and of a repeated key the last counts.
pub fn parse_mending(bytes: &[u8], depth_max: usize) -> Result<Value, Invalid> {
    let rules = Rules { allows_repeats: true, ..Rules::strict(depth_max) };
    parse_by(mend(&String::from_utf8_lossy(bytes)).as_bytes(), rules)
}

/// Reads one JSON value, and rounds a number that 64 bits cannot hold.
pub fn parse_by(bytes: &[u8], rules: Rules) -> Result<Value, Invalid> {
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    let value = rules.read(&mut reader).map_err(Invalid::new)?;
    reader.end().map(|()| value).map_err(Invalid::new)
}

/// Refuses a decimal number that would be written back with another value.
pub fn check_exact(number: &str) -> Result<(), Invalid> {
    if number.parse::<i64>().is_ok() || number.parse::<u64>().is_ok() {
        return Ok(());
    }
    let nearest = number.parse().ok().and_then(Number::from_f64);
    match nearest.and_then(|nearest| decimal(&nearest.to_string())) {
        Some(written) if decimal(number).as_ref() == Some(&written) => Ok(()),
        _ => Err(Invalid(format!(
            "the number {} does not fit a 64-bit integer or float exactly; send it as a string",
            quote(number)
        ))),
    }
}

/// Significant digits and the power of ten that scales them.
fn decimal(number: &str) -> Option<(String, i64)> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let mantissa = mantissa.trim_start_matches(['-', '+']);
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    let leading = digits.trim_end_matches('0');
    if leading.is_empty() {
        return Some((String::new(), 0));
    }
    let exponent =
        i64::from(exponent.parse::<i32>().ok()?) + whole.len() as i64 - leading.len() as i64;
    Some((leading.trim_start_matches('0').to_owned(), exponent))
}

/// The numbers of a well-formed JSON text, as they were written.
fn numbers(mut json: &[u8]) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let mut in_string = false;
        loop {
            match json {
                [] => return None,
                [b'\\', _, rest @ ..] => json = rest,
                [b'"', rest @ ..] => (in_string, json) = (!in_string, rest),
                [b'-' | b'0'..=b'9', ..] if !in_string => break,
                [_, rest @ ..] => json = rest,
            }
        }
        let length = json.iter().take_while(|byte| b"0123456789+-.eE".contains(byte)).count();
        str::from_utf8(json.split_off(..length)?).ok()
    })
}

/// What a document may be, in any format.
#[derive(Clone, Copy)]
pub struct Rules {
    depth_max: usize,
    weight_max: usize,
    allows_repeats: bool,
}

impl Rules {
    /// For an API's description, which an operator has chosen and somebody else has written.
    pub const PUBLISHED: Self =
        Self { depth_max: 120, weight_max: 16 * WEIGHT_MAX, allows_repeats: true };

    /// Refuses repeated keys, deep nesting and too many parts.
    pub fn strict(depth_max: usize) -> Self {
        Self { depth_max, weight_max: WEIGHT_MAX, allows_repeats: false }
    }

    /// The deepest nesting that they allow.
    pub fn depth_max(self) -> usize {
        self.depth_max
    }

    /// Builds a value.
    pub fn read<'de, D: Deserializer<'de>>(self, reader: D) -> Result<Value, D::Error> {
        Strict { depth: 0, rules: self, weight: &Cell::new(0) }.deserialize(reader)
    }
}

#[derive(Clone, Copy)]
struct Strict<'a> {
    depth: usize,
    rules: Rules,
    weight: &'a Cell<usize>,
}

impl Strict<'_> {
    fn weigh<E: de::Error>(self, more: usize) -> Result<(), E> {
        self.weight.set(self.weight.get() + more);
        if self.weight.get() > self.rules.weight_max {
            return Err(E::custom(
                "it has more than 200,000 objects or 4,000,000 values; send it in parts",
            ));
        }
        Ok(())
    }

    fn deeper<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == self.rules.depth_max {
            return Err(E::custom(format!(
                "nesting is deeper than {}; flatten it",
                self.rules.depth_max
            )));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.weigh(VALUE_WEIGHT)?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i128<E: de::Error>(self, value: i128) -> Result<Value, E> {
        self.visit_f64(value as f64)
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<Value, E> {
        self.visit_f64(value as f64)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        Number::from_f64(value)
            .map(Value::Number)
            .ok_or_else(|| E::custom("a number is not finite"))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let inner = self.deeper()?;
        let mut array = Vec::new();
        while let Some(item) = items.next_element_seed(inner)? {
            array.push(item);
        }
        Ok(Value::Array(array))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let inner = self.deeper()?;
        let mut object = Map::new();
        self.weigh(OBJECT_WEIGHT)?;
        while let Some(key) = fields.next_key::<String>()? {
            if object.contains_key(&key) && !self.rules.allows_repeats {
                return Err(de::Error::custom(format!(
                    "the key {} appears twice; keep one",
                    quote(&key)
                )));
            }
            object.insert(key, fields.next_value_seed(inner)?);
        }
        Ok(Value::Object(object))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_keeps_its_value_or_is_refused() {
        for (sent, back) in [
            ("9007199254740993", "9007199254740993"),
            ("18446744073709551615", "18446744073709551615"),
            ("117.63331139400017", "117.63331139400017"),
            ("1.50", "1.5"),
            ("-0.00025E2", "-0.025"),
            ("0e99", "0.0"),
            (r#""\"1e999""#, r#""\"1e999""#),
        ] {
            assert_eq!(parse(sent.as_bytes(), 1).unwrap().to_string(), back);
        }
        for sent in [
            "18446744073709551617",
            "[9007199254740993.0]",
            "1e-400",
            "1e400",
            "0.1234567890123456789012",
        ] {
            assert!(parse(sent.as_bytes(), 1).is_err(), "{sent}");
        }
    }

    #[test]
    fn a_text_is_weighed_without_being_read() {
        for text in ["0", "[]", "[0,1,[2]]", r#"{"a":{"b":"{,\"["},"c":[{}]}"#] {
            let value = parse(text.as_bytes(), 9).unwrap();
            let exact = weight(&value);
            assert!((exact..exact + 4 * VALUE_WEIGHT).contains(&weight_of_text(text.as_bytes())));
            assert!(is_heavier_than(&value, exact - 1) && !is_heavier_than(&value, exact));
        }
    }

    #[test]
    fn repeated_keys_and_deep_nesting_are_refused() {
        assert!(parse(br#"{"a":{"b":1,"\u0062":2}}"#, 9).unwrap_err().0.contains("twice"));
        assert!(parse(br#"[{"a":1}]"#, 2).is_ok());
        let crowd = format!("[{}0]", "{},".repeat(200_001));
        assert!(parse(crowd.as_bytes(), 2).unwrap_err().0.contains("in parts"));
        assert!(parse(br#"[{"a":[]}]"#, 2).unwrap_err().0.contains("deeper than 2"));
    }
}
