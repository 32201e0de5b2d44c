//! An operation's body as fields of its input, or as the one field `body`.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{
    files::resolve,
    input::{Input, format_in},
    schemas::Use,
};

const PARTS_MAX: usize = 256;

/// How a body is sent, the most convenient first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Json,
    MergePatch,
    OtherJson,
    Form,
    Multipart,
    Raw,
}

/// An object's fields and which are required, gathered through `$ref` and `allOf`.
#[derive(Default)]
struct Flat<'a> {
    fields: BTreeMap<&'a str, Vec<&'a Value>>,
    required: Vec<&'a str>,
    /// Whether those fields say all that its schema does.
    is_exact: bool,
}

impl Flat<'_> {
    /// A schema may require a field that it does not describe.
    fn lists_its_fields(&self) -> bool {
        !self.fields.is_empty() && self.required.iter().all(|name| self.fields.contains_key(name))
    }
}

impl<'d> Input<'_, 'd> {
    /// `expects_body` is true for POST, PUT and PATCH.
    pub(super) fn add_body<'a>(&mut self, body: &'a Value, expects_body: bool) -> Result<(), String>
    where
        'd: 'a,
    {
        let document = self.schemas.document;
        let body = resolve(document, body)?;
        let is_required = body["required"] == true;
        if expects_body && !is_required {
            self.placement["optional_body"] = true.into();
        }
        let offered = body["content"].as_object().into_iter().flatten();
        let Some((media_type, chosen)) =
            offered.min_by_key(|(name, chosen)| Kind::of(name, chosen))
        else {
            return Ok(());
        };
        let kind = Kind::of(media_type, chosen);
        let flat = flatten(document, &chosen["schema"]);
        if !expects_body && flat.is_exact && flat.fields.is_empty() && kind == Kind::Form {
            return Ok(());
        }
        self.place_body(kind, media_type);
        let parts = self.parts(kind, &flat, &chosen["encoding"]);
        let is_file = |name: &str| parts.get(name).is_some_and(|part| part["file"] == true);
        let usage = if kind == Kind::MergePatch { Use::Patch } else { Use::Request };
        let clashes = flat
            .fields
            .keys()
            .any(|name| self.properties.contains_key(*name) || *name == "parameters");
        let has_files = flat.fields.keys().any(|name| is_file(name));
        if kind == Kind::Raw {
            self.placement["body_field"] =
                self.add_field("body", file_schema(), is_required).into();
        } else if expects_body && flat.is_exact && flat.lists_its_fields() && !clashes {
            let (fields, required) = self.convert_fields(&flat, usage, is_file);
            for (name, schema) in fields {
                if !is_required && !required.is_empty() {
                    self.dependent.insert(name.clone(), required.clone().into());
                }
                self.add_field(&name, schema, is_required && required.contains(&name));
            }
        } else {
            let schema = match has_files {
                true => {
                    let (fields, required) = self.convert_fields(&flat, usage, is_file);
                    let required = if flat.is_exact { required } else { Vec::new() };
                    json!({"type": "object", "properties": fields, "required": required})
                }
                false => self.schemas.convert(&chosen["schema"], usage),
            };
            self.placement["body_field"] = self.add_field("body", schema, is_required).into();
        }
        if !parts.is_empty() {
            self.placement["parts"] = parts.into();
        }
        Ok(())
    }

    fn place_body(&mut self, kind: Kind, media_type: &str) {
        let (encoding, usual) = match kind {
            Kind::Form => (Some("form"), "application/x-www-form-urlencoded"),
            Kind::Multipart => (Some("multipart"), "multipart/form-data"),
            Kind::Raw => (Some("raw"), ""),
            _ => (None, "application/json"),
        };
        if let Some(encoding) = encoding {
            self.placement["encoding"] = encoding.into();
        }
        if media_type != usual && !media_type.contains('*') {
            self.placement["content_type"] = media_type.into();
        }
    }

    /// How each field of a form is written, where that is not the usual way.
    fn parts(&self, kind: Kind, flat: &Flat<'_>, encoding: &Value) -> Map<String, Value> {
        let mut parts = Map::new();
        let encoded = encoding.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
        for name in flat.fields.keys().copied().chain(encoded) {
            let media_type = encoding[name]["contentType"].as_str();
            let mut part = Map::new();
            if kind == Kind::Form {
                part = format_in(&encoding[name]);
                if !part.is_empty() {
                    part.entry("style").or_insert("form".into());
                } else if media_type.is_some_and(|name| name.contains("json")) {
                    part.insert("style".into(), "json".into());
                }
            } else if kind == Kind::Multipart {
                let single = media_type.filter(|name| !name.contains([',', '*']));
                part.extend(single.map(|name| ("content_type".to_owned(), name.into())));
                let mut schemas = flat.fields.get(name).into_iter().flatten();
                if schemas.any(|schema| holds_files(self.schemas.document, schema)) {
                    part.insert("file".into(), true.into());
                }
            }
            parts.extend((!part.is_empty()).then(|| (name.to_owned(), part.into())));
        }
        parts
    }

    /// The fields that a request may have, and the names of those that it must.
    fn convert_fields(
        &mut self,
        flat: &Flat<'_>,
        usage: Use,
        is_file: impl Fn(&str) -> bool,
    ) -> (Map<String, Value>, Vec<String>) {
        let mut fields = Map::new();
        for (name, parts) in &flat.fields {
            if parts.iter().any(|part| self.schemas.is_absent(part, usage)) {
                continue;
            }
            let mut schema = if is_file(name) {
                json!({"anyOf": [file_schema(), {"type": "array", "items": file_schema()}]})
            } else {
                let mut parts = Vec::from_iter(
                    parts.iter().map(|part| self.schemas.convert_field(part, usage)),
                );
                let keyword = if flat.is_exact { "allOf" } else { "anyOf" };
                if parts.len() == 1 { parts.remove(0) } else { json!({keyword: parts}) }
            };
            if let Some(description) = parts[0]["description"].as_str().filter(|_| is_file(name)) {
                schema["description"] = description.into();
            }
            fields.insert((*name).to_owned(), schema);
        }
        let is_required =
            |name: &&String| usage != Use::Patch && flat.required.contains(&name.as_str());
        let required = fields.keys().filter(is_required).cloned().collect();
        (fields, required)
    }
}

impl Kind {
    fn of(media_type: &str, declared: &Value) -> Self {
        let is_object = declared["schema"]
            .as_object()
            .is_some_and(|schema| schema.get("type").is_none_or(|name| name != "string"));
        match essence(media_type).as_str() {
            "application/json" => Self::Json,
            "application/merge-patch+json" => Self::MergePatch,
            "application/x-www-form-urlencoded" => Self::Form,
            "*/*" if is_object => Self::OtherJson,
            name if is_json(name) => Self::OtherJson,
            name if name.starts_with("multipart/") && is_object => Self::Multipart,
            _ => Self::Raw,
        }
    }
}

fn flatten<'a>(document: &'a Value, schema: &'a Value) -> Flat<'a> {
    let mut flat = Flat { is_exact: true, ..Flat::default() };
    let mut parts = vec![schema];
    for _ in 0..PARTS_MAX {
        let Some(part) = parts.pop() else { return flat };
        // What stands beside a `$ref` counts too.
        let referred = part["$ref"].as_str().map(|to| super::files::target(document, to));
        let lists = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| part[key].as_array());
        flat.is_exact &= part.get("additionalProperties").is_none_or(|more| *more == false)
            && part.get("type").is_none_or(|name| name == "object")
            && ["oneOf", "anyOf", "patternProperties"].iter().all(|key| part.get(key).is_none())
            && referred.as_ref().is_none_or(Result::is_ok);
        for (name, property) in part["properties"].as_object().into_iter().flatten() {
            flat.fields.entry(name).or_default().push(property);
        }
        flat.required
            .extend(part["required"].as_array().into_iter().flatten().filter_map(Value::as_str));
        parts.extend(lists.flatten().chain(referred.and_then(Result::ok)));
    }
    Flat { is_exact: false, ..flat }
}

/// Whether it is a file, a list of files, or may be one of those.
fn holds_files(document: &Value, schema: &Value) -> bool {
    let mut parts = vec![schema];
    for _ in 0..PARTS_MAX {
        let Some(Ok(part)) = parts.pop().map(|part| resolve(document, part)) else { break };
        let is_bytes =
            part.get("contentMediaType").is_some() && part.get("contentEncoding").is_none();
        if part["format"] == "binary" || part["type"] == "file" || is_bytes {
            return true;
        }
        let lists = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| part[key].as_array());
        parts.extend(lists.flatten().chain(part.get("items")));
    }
    false
}

fn file_schema() -> Value {
    let text = json!({"type": "string"});
    json!({
        "description": "A file: its text, or an object with text or base64.",
        "type": ["string", "object"],
        "properties": {"text": text, "base64": text, "filename": text, "content_type": text},
        "additionalProperties": false,
    })
}

pub(super) fn essence(media_type: &str) -> String {
    media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

pub(super) fn is_json(media_type: &str) -> bool {
    let essence = essence(media_type);
    essence.ends_with("/json") || essence.ends_with("+json")
}
