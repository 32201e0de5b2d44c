//! OpenAPI's schemas as self-contained Draft 2020-12.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

const HOPS_MAX: usize = 32;
/// Keywords that hold one schema, a list of them, or a map of them.
const ONE: [&str; 11] = [
    "items",
    "additionalProperties",
    "not",
    "if",
    "then",
    "else",
    "contains",
    "propertyNames",
    "unevaluatedItems",
    "unevaluatedProperties",
    "contentSchema",
];
const LIST: [&str; 4] = ["allOf", "anyOf", "oneOf", "prefixItems"];
const MAP: [&str; 3] = ["properties", "patternProperties", "dependentSchemas"];
const DROPPED: [&str; 9] = [
    "nullable",
    "example",
    "examples",
    "xml",
    "discriminator",
    "externalDocs",
    "$id",
    "$schema",
    "$defs",
];

/// Follows `$ref` within the document to the thing itself.
pub(crate) fn resolve<'d>(document: &'d Value, mut value: &'d Value) -> Result<&'d Value, String> {
    for _ in 0..HOPS_MAX {
        let Some(reference) = value["$ref"].as_str() else { return Ok(value) };
        value = target(document, reference)?;
    }
    Err("its $ref leads round in a circle".to_owned())
}

fn target<'d>(document: &'d Value, reference: &str) -> Result<&'d Value, String> {
    let pointer = reference
        .strip_prefix('#')
        .map(|pointer| pointer.replace("%7B", "{").replace("%7D", "}").replace("%20", " "));
    pointer.and_then(|pointer| document.pointer(&pointer)).ok_or(format!(
        "{} is not in this document; bundle the files into one",
        agtp_model::quote(reference)
    ))
}

/// Converts the schemas of one input or one output. What they refer to goes to its `$defs` once,
/// so recursion costs nothing.
pub(crate) struct Converter<'d> {
    pub(crate) document: &'d Value,
    /// `readOnly` for an input and `writeOnly` for an output: such a field is never required.
    absent_if: &'static str,
    names: BTreeMap<String, String>,
    pending: Vec<(String, &'d Value)>,
    pub(crate) review: Vec<String>,
}

impl<'d> Converter<'d> {
    pub(crate) fn new(document: &'d Value, absent_if: &'static str) -> Self {
        Self {
            document,
            absent_if,
            names: BTreeMap::new(),
            pending: Vec::new(),
            review: Vec::new(),
        }
    }

    pub(crate) fn is_absent(&self, property: &'d Value) -> bool {
        [property, resolve(self.document, property).unwrap_or(property)]
            .iter()
            .any(|each| each[self.absent_if] == true)
    }

    pub(crate) fn convert(&mut self, schema: &'d Value) -> Value {
        let Some(fields) = schema.as_object() else {
            return schema.as_bool().unwrap_or(true).into();
        };
        let mut converted = Map::new();
        for (keyword, value) in fields
            .iter()
            .filter(|(key, _)| !DROPPED.contains(&key.as_str()) && !key.starts_with("x-"))
        {
            converted
                .extend(self.keyword(schema, keyword, value).map(|value| (keyword.clone(), value)));
        }
        for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
            if schema[flag] == true {
                converted.remove(bound).map(|limit| converted.insert(flag.to_owned(), limit));
            }
        }
        let mut converted = Value::Object(converted);
        match converted["type"].as_str().map(String::from) {
            _ if schema["nullable"] != true => {}
            Some(name)
                if ["enum", "allOf", "$ref"].iter().all(|key| converted.get(key).is_none()) =>
            {
                converted["type"] = json!([name, "null"])
            }
            _ => converted = json!({"anyOf": [converted, {"type": "null"}]}),
        }
        converted
    }

    /// Adds the `$defs` that the converted parts need.
    pub(crate) fn finish(&mut self, mut root: Value) -> Value {
        while let Some((name, schema)) = self.pending.pop() {
            root["$defs"][name] = self.convert(schema);
        }
        root
    }

    fn keyword(&mut self, schema: &'d Value, keyword: &str, value: &'d Value) -> Option<Value> {
        Some(match (keyword, value) {
            ("$ref", Value::String(reference)) => self.define(reference)?.into(),
            ("exclusiveMinimum" | "exclusiveMaximum" | "required", Value::Bool(_))
            | ("default", Value::Null) => return None,
            ("required", Value::Array(names)) => names
                .iter()
                .filter(|name| {
                    !self.is_absent(&schema["properties"][name.as_str().unwrap_or_default()])
                })
                .cloned()
                .collect(),
            ("pattern", pattern)
                if agtp_model::Schema::new(json!({"pattern": pattern})).is_err() =>
            {
                self.review.push(format!(
                    "The pattern {pattern} cannot be compiled, and is not enforced."
                ));
                return None;
            }
            (keyword, _) if ONE.contains(&keyword) => self.convert(value),
            (keyword, Value::Array(parts)) if LIST.contains(&keyword) => {
                parts.iter().map(|part| self.convert(part)).collect()
            }
            (keyword, Value::Object(parts)) if MAP.contains(&keyword) => {
                parts.iter().map(|(name, part)| (name.clone(), self.convert(part))).collect()
            }
            _ => value.clone(),
        })
    }

    fn define(&mut self, reference: &str) -> Option<String> {
        if !self.names.contains_key(reference) {
            let found = target(self.document, reference)
                .and_then(|schema| resolve(self.document, schema).map(|_| schema));
            let schema = found
                .map_err(|why| self.review.push(format!("One part accepts anything, since {why}.")))
                .ok()?;
            let mut name =
                crate::naming::identifier(reference.rsplit('/').next().unwrap_or_default());
            while self.names.values().any(|taken| *taken == name) {
                name.push('_');
            }
            self.pending.push((name.clone(), schema));
            self.names.insert(reference.to_owned(), name);
        }
        Some(format!("#/$defs/{}", self.names[reference]))
    }
}
