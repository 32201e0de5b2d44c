//! Says where a value breaks its schema, at a cost that does not grow with the number of its faults.
//!
//! The validator builds every error before it gives the first. So it is asked for errors only about
//! small parts, and a large part is searched here, by asking which of its own parts are valid.
//! Under a recursive schema its errors can double with each level, so there only a scalar is small.

use std::{collections::BTreeMap, fmt};

use jsonschema::{ValidationError, Validator, ValidatorMap, error::ValidationErrorKind};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::json;

const FAULTS_MAX: usize = 32;
const FAULT_CHARS_MAX: usize = 200;
/// Each level checks all that is below it again.
const DEPTH_MAX: usize = 12;
/// The keywords that look at a value alone, and so give one error each at most.
const OWN_KEYWORDS: [&str; 13] = [
    "type",
    "required",
    "minItems",
    "maxItems",
    "uniqueItems",
    "minProperties",
    "maxProperties",
    "dependentRequired",
    "minLength",
    "maxLength",
    "format",
    "enum",
    "const",
];

#[derive(Serialize)]
pub(super) struct Fault {
    field: String,
    message: String,
}

#[derive(Default)]
pub(super) struct Faults(pub(super) Vec<Fault>);

/// A search through one large value.
pub(super) struct Search<'a> {
    pub(super) document: &'a Value,
    /// A validator for each part of the document.
    pub(super) parts: &'a ValidatorMap,
    pub(super) small_weight_max: usize,
    pub(super) is_recursive: bool,
    pub(super) faults: &'a mut Faults,
}

impl Faults {
    /// `at` is the path of `value`, which must be small.
    pub(super) fn add_all(&mut self, validator: &Validator, value: &Value, at: &str) {
        for error in validator.iter_errors(value).take(FAULTS_MAX) {
            self.add_error(&error, &format!("{at}{}", error.instance_path().as_str()));
        }
    }

    pub(super) fn add(&mut self, field: &str, message: &str) {
        let cut = |text: &str| text.chars().take(FAULT_CHARS_MAX).collect();
        if !self.is_full() {
            self.0.push(Fault { field: cut(field.trim_matches('/')), message: cut(message) });
        }
    }

    pub(super) fn add_unlocated(&mut self, at: &str) {
        self.add(at, "does not fit its schema; send a smaller value to learn why");
    }

    fn add_error(&mut self, error: &ValidationError<'_>, at: &str) {
        match error.kind() {
            ValidationErrorKind::Required { property } => {
                let name = property.as_str().unwrap_or_default();
                self.add(&format!("{at}/{name}"), "is missing; add it");
            }
            ValidationErrorKind::AdditionalProperties { unexpected } => {
                unexpected.iter().take(FAULTS_MAX).for_each(|name| self.add_stray(at, name));
            }
            ValidationErrorKind::Enum { options } => {
                self.add(at, &format!("is not one of {options}"));
            }
            _ => self.add(at, error.masked_with("").to_string().trim()),
        }
    }

    fn add_stray(&mut self, at: &str, name: &str) {
        self.add(&format!("{at}/{name}"), "is not a field of this endpoint; remove it");
    }

    fn is_full(&self) -> bool {
        self.0.len() == FAULTS_MAX
    }
}

impl Search<'_> {
    /// Finds the faults of `value`, which is at the path `at`, against the schema at `pointer`.
    pub(super) fn look(&mut self, pointer: &str, value: &Value, at: &str, depth: usize) {
        let Some(validator) = self.parts.get(pointer) else { return };
        if self.faults.is_full() || validator.is_valid(value) {
            return;
        }
        let is_heavy = json::is_heavier_than(value, self.small_weight_max);
        if !(is_heavy || self.is_recursive && (value.is_array() || value.is_object())) {
            return self.faults.add_all(validator, value, at);
        }
        let found_before = self.faults.0.len();
        let schema = self.document.pointer(&pointer[1..]).and_then(Value::as_object);
        if let Some(schema) = schema.filter(|_| depth < DEPTH_MAX) {
            self.look_at_itself(schema, value, at);
            for other in applied_to_the_same(pointer, schema, value) {
                self.look(&other, value, at, depth + 1);
            }
            self.look_within(pointer, schema, value, at, depth + 1);
        }
        if self.faults.0.len() == found_before {
            match is_heavy {
                true => self.faults.add_unlocated(at),
                false => self.faults.add(at, "does not fit its schema, or any of its alternatives"),
            }
        }
    }

    fn look_at_itself(&mut self, schema: &Map<String, Value>, value: &Value, at: &str) {
        let own = schema.iter().filter(|(keyword, _)| OWN_KEYWORDS.contains(&keyword.as_str()));
        let own = Value::from_iter(own.map(|(keyword, rule)| (keyword.clone(), rule.clone())));
        if let Ok(validator) = super::draft(jsonschema::options()).build(&own) {
            self.faults.add_all(&validator, value, at);
        }
    }

    fn look_within(
        &mut self,
        pointer: &str,
        schema: &Map<String, Value>,
        value: &Value,
        at: &str,
        depth: usize,
    ) {
        let leading = schema.get("prefixItems").and_then(Value::as_array).map_or(0, Vec::len);
        let rest = format!("{pointer}/items");
        for (place, item) in value.as_array().into_iter().flatten().enumerate() {
            if self.faults.is_full() {
                return;
            } else if place < leading {
                let own = format!("{pointer}/prefixItems/{place}");
                self.look(&own, item, &format!("{at}/{place}"), depth);
            } else if self.parts.get(&rest).is_some_and(|validator| !validator.is_valid(item)) {
                self.look(&rest, item, &format!("{at}/{place}"), depth);
            }
        }
        let others = schema.get("additionalProperties");
        let others = others.filter(|_| !schema.contains_key("patternProperties"));
        for (name, field) in value.as_object().into_iter().flatten() {
            let is_declared = schema.get("properties").is_some_and(|all| all.get(name).is_some());
            let escaped = name.replace('~', "~0").replace('/', "~1");
            let own = match others {
                _ if self.faults.is_full() => return,
                _ if is_declared => format!("{pointer}/properties/{escaped}"),
                Some(Value::Bool(false)) => {
                    self.faults.add_stray(at, name);
                    continue;
                }
                Some(_) => format!("{pointer}/additionalProperties"),
                None => continue,
            };
            self.look(&own, field, &format!("{at}/{escaped}"), depth);
        }
    }
}

/// Whether any of a document's references leads back to itself.
pub(super) fn is_recursive(document: &Value) -> bool {
    /// `is_open` has the references that have been met, and whether each is on the way to this part.
    fn leads_back<'a>(
        part: &'a Value,
        document: &'a Value,
        is_open: &mut BTreeMap<&'a str, bool>,
    ) -> bool {
        if let Some(reference) = part["$ref"].as_str() {
            let target = reference.strip_prefix('#').and_then(|pointer| document.pointer(pointer));
            match (is_open.get(reference), target) {
                (Some(false), _) => {}
                // One that is no plain pointer may lead anywhere.
                (Some(true), _) | (_, None) => return true,
                (None, Some(target)) => {
                    is_open.insert(reference, true);
                    if leads_back(target, document, is_open) {
                        return true;
                    }
                    is_open.insert(reference, false);
                }
            }
        }
        let fields = part.as_object().into_iter().flat_map(Map::values);
        let mut inner = fields.chain(part.as_array().into_iter().flatten());
        part["$dynamicRef"].is_string() || inner.any(|each| leads_back(each, document, is_open))
    }
    leads_back(document, document, &mut BTreeMap::new())
}

/// The other schemas that a value must fit, as far as that is plain: a local `$ref`, each of `allOf`,
/// and the one alternative that has its type.
fn applied_to_the_same(pointer: &str, schema: &Map<String, Value>, value: &Value) -> Vec<String> {
    let each_of = |keyword| {
        let parts = schema.get(keyword).and_then(Value::as_array).into_iter().flatten();
        (0..).zip(parts).map(move |(place, part)| (format!("{pointer}/{keyword}/{place}"), part))
    };
    let own_type = match value {
        Value::Array(_) => "array",
        Value::Object(_) => "object",
        _ => "string",
    };
    let may_be = |part: &Value| match &part["type"] {
        Value::Array(types) => types.iter().any(|name| name == own_type),
        name => name.is_null() || name == own_type,
    };
    let referred = schema.get("$ref").and_then(Value::as_str).filter(|to| to.starts_with('#'));
    let mut all = Vec::from_iter(referred.map(String::from));
    all.extend(each_of("allOf").map(|(pointer, _)| pointer));
    for keyword in ["anyOf", "oneOf"] {
        let mut fitting = each_of(keyword).filter(|(_, part)| may_be(part));
        if let (Some((only, _)), None) = (fitting.next(), fitting.next()) {
            all.push(only);
        }
    }
    all
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = if self.field.is_empty() { "the value" } else { &self.field };
        write!(f, "{field} {}", self.message)
    }
}
