//! OpenAPI's schemas as Draft 2020-12. What they refer to is converted once for the whole document.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use agtp_model::{Digest, Schema, SharedFiles, visit_schemas};
use serde_json::{Map, Value, json};

use super::files::{resolve, target};
use crate::naming::identifier;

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
const BOUNDS: [&str; 5] =
    ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"];
const COUNTS: [&str; 8] = [
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
    "minContains",
    "maxContains",
];
const TEXTS: [&str; 5] = ["title", "description", "format", "contentEncoding", "contentMediaType"];
const FLAGS: [&str; 4] = ["uniqueItems", "readOnly", "writeOnly", "deprecated"];
const TYPES: [&str; 7] = ["object", "array", "string", "number", "integer", "boolean", "null"];

/// What a schema describes. The same definition differs by it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Use {
    /// A field that is `readOnly` is never required.
    Request,
    /// A merge patch: no field is required, and any may be null.
    Patch,
    /// A field that is `writeOnly` is never required.
    Response,
}

/// The definitions of one document.
pub(super) struct Schemas<'d> {
    pub(super) document: &'d Value,
    /// Of the shared files, such as `schemas/pet-store-api`.
    stem: String,
    names: BTreeMap<(Use, String), String>,
    pending: Vec<(Use, String, &'d Value)>,
    /// By file and name.
    definitions: BTreeMap<String, Map<String, Value>>,
    /// By reference, as an endpoint writes it: what a definition refers to, and what could not be read of it.
    links: BTreeMap<String, Links>,
    /// Those of the schema that is being converted.
    current: Links,
    compiles: BTreeMap<String, bool>,
}

#[derive(Default)]
pub(super) struct Links {
    references: BTreeSet<String>,
    /// Why a part accepts anything.
    pub(super) unread: BTreeSet<String>,
    /// What a person should look at.
    pub(super) review: BTreeSet<String>,
}

impl<'d> Schemas<'d> {
    pub(super) fn new(document: &'d Value, api_name: &str) -> Self {
        Self {
            document,
            stem: format!("schemas/{api_name}"),
            names: BTreeMap::new(),
            pending: Vec::new(),
            definitions: BTreeMap::new(),
            links: BTreeMap::new(),
            current: Links::default(),
            compiles: BTreeMap::new(),
        }
    }

    pub(super) fn is_absent(&self, property: &Value, usage: Use) -> bool {
        let flag = if usage == Use::Response { "writeOnly" } else { "readOnly" };
        property[flag] == true
            || resolve(self.document, property).is_ok_and(|each| each[flag] == true)
    }

    /// A property's schema.
    pub(super) fn convert_field(&mut self, schema: &Value, usage: Use) -> Value {
        let converted = self.convert(schema, usage);
        if usage == Use::Patch { or_null(converted) } else { converted }
    }

    pub(super) fn convert(&mut self, schema: &Value, usage: Use) -> Value {
        let Some(fields) = schema.as_object() else {
            return if *schema == false { false.into() } else { json!({}) };
        };
        let mut converted = Map::new();
        for (keyword, value) in fields {
            converted.extend(
                self.keyword(schema, keyword, value, usage).map(|value| (keyword.clone(), value)),
            );
        }
        for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
            if schema[flag] == true {
                converted.remove(bound).map(|limit| converted.insert(flag.to_owned(), limit));
            }
        }
        // Such alternatives are told apart by a field's value, which their schemas often leave unsaid.
        let may_overlap = usage == Use::Patch || fields.contains_key("discriminator");
        if may_overlap && !converted.contains_key("anyOf") {
            converted.remove("oneOf").map(|parts| converted.insert("anyOf".to_owned(), parts));
        }
        match schema["nullable"] == true || schema["x-nullable"] == true {
            true => or_null(converted.into()),
            false => converted.into(),
        }
    }

    /// Ends one input or output. Converts what it refers to, and says what is amiss in all of that.
    pub(super) fn finish(&mut self) -> Links {
        let mut all = std::mem::take(&mut self.current);
        while let Some((usage, name, schema)) = self.pending.pop() {
            let file = self.file(usage);
            let mut converted = self.convert(schema, usage);
            visit_schemas(&mut converted, &mut |part| {
                if let Some(Value::String(to)) = part.get_mut("$ref") {
                    to.replace_range(..file.len(), "");
                }
            });
            self.links.insert(format!("{file}#/$defs/{name}"), std::mem::take(&mut self.current));
            self.definitions.entry(file).or_default().insert(name, converted);
        }
        let mut waiting = Vec::from_iter(&all.references);
        let mut seen = BTreeSet::new();
        while let Some(reference) = waiting.pop() {
            if let Some(links) = self.links.get(reference).filter(|_| seen.insert(reference)) {
                waiting.extend(&links.references);
                all.unread.extend(links.unread.iter().cloned());
                all.review.extend(links.review.iter().cloned());
            }
        }
        all
    }

    /// The shared files, by their paths from the endpoints' folder.
    pub(super) fn into_files(self) -> SharedFiles {
        let file = |(path, definitions): (String, Map<_, _>)| {
            (path, Arc::new(Value::from_iter([("$defs", definitions)])))
        };
        self.definitions.into_iter().map(file).collect()
    }

    fn file(&self, usage: Use) -> String {
        format!(
            "{}-{}.json",
            self.stem,
            if usage == Use::Response { "responses" } else { "requests" }
        )
    }

    /// `None` for a keyword that says nothing in Draft 2020-12, or has a value that it does not allow.
    fn keyword(
        &mut self,
        schema: &Value,
        keyword: &str,
        value: &Value,
        usage: Use,
    ) -> Option<Value> {
        // A merge patch replaces a list whole.
        let within = if usage == Use::Patch && keyword.to_lowercase().ends_with("items") {
            Use::Request
        } else {
            usage
        };
        Some(match (keyword, value) {
            ("$ref", Value::String(reference)) => self.define(reference, usage)?.into(),
            ("type", _) => {
                let names = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
                let is_known =
                    |name: &Value| name.as_str().is_some_and(|name| TYPES.contains(&name));
                if names.is_empty() || !names.iter().all(is_known) {
                    let note = format!(
                        "The type {:.100} is unknown, and is not enforced.",
                        value.to_string()
                    );
                    self.current.review.insert(note);
                    return None;
                }
                value.clone()
            }
            ("required", Value::Array(names)) if usage != Use::Patch => {
                let is_present = |name: &&str| !self.is_absent(&schema["properties"][name], usage);
                BTreeSet::from_iter(names.iter().filter_map(Value::as_str).filter(is_present))
                    .into_iter()
                    .collect()
            }
            ("pattern", Value::String(pattern)) => {
                self.is_usable(pattern).then(|| value.clone())?
            }
            ("additionalProperties", Value::Bool(_)) | ("const", _) => value.clone(),
            ("additionalProperties", _) => self.convert_field(value, usage),
            ("default", _) if !value.is_null() => value.clone(),
            ("enum", Value::Array(values)) if !values.is_empty() => value.clone(),
            ("dependentRequired", Value::Object(_)) if usage != Use::Patch => value.clone(),
            ("multipleOf", _) if value.as_f64().is_none_or(|factor| factor <= 0.0) => return None,
            (_, Value::Number(_)) if BOUNDS.contains(&keyword) => value.clone(),
            (_, Value::String(text)) if BOUNDS.contains(&keyword) => {
                text.parse::<serde_json::Number>().ok()?.into()
            }
            (_, Value::Number(count)) if COUNTS.contains(&keyword) => count.as_u64()?.into(),
            (_, Value::String(_)) if TEXTS.contains(&keyword) => value.clone(),
            (_, Value::Bool(_)) if FLAGS.contains(&keyword) => value.clone(),
            _ if ONE.contains(&keyword) => self.convert(value, within),
            (_, Value::Array(parts)) if LIST.contains(&keyword) && !parts.is_empty() => {
                parts.iter().map(|part| self.convert(part, within)).collect()
            }
            (_, Value::Object(parts)) if MAP.contains(&keyword) => parts
                .iter()
                .map(|(name, part)| (name.clone(), self.convert_field(part, usage)))
                .collect(),
            _ => return None,
        })
    }

    fn is_usable(&mut self, pattern: &str) -> bool {
        let compile = || Schema::new(json!({"pattern": pattern})).is_ok();
        let is_usable = *self.compiles.entry(pattern.to_owned()).or_insert_with(compile);
        let note =
            || format!("The pattern {pattern:.200} cannot be compiled, and is not enforced.");
        self.current.review.extend((!is_usable).then(note));
        is_usable
    }

    /// A definition's name follows from its reference alone, so it is the same in the next import.
    fn define(&mut self, reference: &str, usage: Use) -> Option<String> {
        let key = (usage, reference.to_owned());
        if !self.names.contains_key(&key) {
            let found = target(self.document, reference);
            let found = found.and_then(|schema| resolve(self.document, schema).map(|_| schema));
            let schema = found.map_err(|why| self.current.unread.insert(why)).ok()?;
            let (place, last) = reference.rsplit_once('/').unwrap_or_default();
            let is_plain =
                last.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
            let name = match is_plain && ["#/components/schemas", "#/definitions"].contains(&place)
            {
                true => last.to_owned(),
                false => format!(
                    "{}-{:.8}",
                    identifier(last.rsplit("~1").next()?),
                    Digest::of(reference)
                ),
            };
            let name = if usage == Use::Patch { format!("patch-of-{name}") } else { name };
            self.pending.push((usage, name.clone(), schema));
            self.names.insert(key.clone(), name);
        }
        let own = format!("{}#/$defs/{}", self.file(usage), self.names.get(&key)?);
        self.current.references.insert(own.clone());
        Some(own)
    }
}

fn or_null(mut schema: Value) -> Value {
    let is_narrowed =
        ["enum", "const", "$ref", "not"].iter().chain(&LIST).any(|key| schema.get(key).is_some());
    match schema["type"].as_str().map(String::from) {
        Some(name) if name == "null" => {}
        Some(name) if !is_narrowed => schema["type"] = json!([name, "null"]),
        _ => schema = json!({"anyOf": [schema, {"type": "null"}]}),
    }
    schema
}
