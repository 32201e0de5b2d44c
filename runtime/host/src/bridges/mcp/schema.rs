//! Schemas in the form that strict clients take. One that such a client refuses costs it the whole list.

use std::collections::BTreeMap;

use agtp_model::visit_schemas;
use serde_json::{Map, Value, json};

const ALTERNATIVES: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// Clients check results with a Draft 7 validator of their own, which reads these differently or not at all.
const UNPORTABLE: [&str; 12] = [
    "$id",
    "id",
    "nullable",
    "format",
    "pattern",
    "multipleOf",
    "not",
    "if",
    "then",
    "else",
    "unevaluatedItems",
    "unevaluatedProperties",
];

/// Model APIs take only a plain object at the top. The host still checks a call against the whole schema.
pub(super) fn for_input(schema: &Value) -> Value {
    let mut schema = schema.clone();
    if !schema.is_object() {
        schema = json!({});
    }
    let mut choices = BTreeMap::new();
    let has_pointers = |keyword: &str| schema.to_string().contains(&format!("\"#/{keyword}/"));
    for keyword in Vec::from_iter(ALTERNATIVES.into_iter().filter(|each| !has_pointers(each))) {
        let parts = schema.as_object_mut().and_then(|all| all.remove(keyword)).unwrap_or_default();
        for part in parts.as_array().into_iter().flatten() {
            let target = part["$ref"].as_str().and_then(|to| schema.pointer(to.strip_prefix('#')?));
            add_fields(&mut choices, target.unwrap_or(part));
        }
    }
    let any_of =
        |(name, schemas): (String, BTreeMap<_, _>)| match Vec::from_iter(schemas.into_values()) {
            several if several.len() > 1 => (name, Value::from_iter([("anyOf", several)])),
            mut one => (name, one.pop().unwrap_or(json!({}))),
        };
    let mut fields = Map::from_iter(choices.into_iter().map(any_of));
    fields.extend(schema["properties"].as_object().cloned().unwrap_or_default());
    schema["properties"] = fields.into();
    schema["type"] = "object".into();
    visit_schemas(&mut schema, &mut spell_out);
    schema
}

/// It accepts all that `schema` does, so that no client refuses a result that the host has passed.
pub(super) fn for_output(schema: &Value) -> Value {
    let mut schema = schema.clone();
    visit_schemas(&mut schema, &mut |part| {
        if let Some(fields) = part.as_object_mut() {
            fields.retain(|keyword, _| !UNPORTABLE.contains(&keyword.as_str()));
            for (keyword, rest) in
                [("prefixItems", "items"), ("patternProperties", "additionalProperties")]
            {
                fields.remove(keyword).and_then(|_| fields.remove(rest));
            }
            if let Some(alternatives) = fields.remove("oneOf") {
                fields.entry("anyOf").or_insert(alternatives);
            }
        }
        spell_out(part);
    });
    schema
}

/// `choices` has each field's different schemas, by their text.
fn add_fields(choices: &mut BTreeMap<String, BTreeMap<String, Value>>, alternative: &Value) {
    for (name, schema) in alternative["properties"].as_object().into_iter().flatten() {
        choices.entry(name.clone()).or_default().insert(schema.to_string(), schema.clone());
    }
    for name in alternative["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        choices.entry(name.to_owned()).or_default();
    }
}

/// Writes `true` and `false` as objects, and gives every array its `items`.
fn spell_out(schema: &mut Value) {
    let Some(fields) = schema.as_object_mut() else { return };
    fields.remove("$schema");
    let kinds = fields
        .get("type")
        .map(|kind| kind.as_array().map_or(std::slice::from_ref(kind), Vec::as_slice));
    if kinds.is_some_and(|kinds| kinds.contains(&json!("array"))) {
        fields.entry("items").or_insert(true.into());
    }
    for (keyword, value) in fields {
        let parts = match (keyword.as_str(), value) {
            ("properties" | "$defs", Value::Object(named)) => Vec::from_iter(named.values_mut()),
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", Value::Array(parts)) => {
                parts.iter_mut().collect()
            }
            ("items", part) => vec![part],
            _ => continue,
        };
        for part in parts {
            if let Value::Bool(accepts) = part {
                *part = if *accepts { json!({}) } else { json!({"not": {}}) };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_input_is_one_object_whose_parts_are_objects() {
        let by = |kind| json!({"properties": {"by": {"const": kind}, "tags": {"type": "array"}}});
        let written = json!({"$defs": {"a": by("a")}, "oneOf": [{"$ref": "#/$defs/a"}, by("b"), by("c"), {"required": ["c"]}], "properties": {"any": true}});
        let offered = for_input(&written);
        assert_eq!((&offered["type"], offered.get("oneOf")), (&json!("object"), None));
        assert_eq!(
            offered["properties"],
            json!({"any": {}, "c": {}, "by": {"anyOf": [{"const": "a"}, {"const": "b"}, {"const": "c"}]}, "tags": {"type": "array", "items": {}}})
        );
    }

    #[test]
    fn an_output_keeps_its_fields_and_loses_what_a_client_would_misread() {
        let pair = json!({"type": "array", "prefixItems": [{"type": "string"}], "items": false});
        let written = json!({"type": "object", "properties": {"id": {"format": "uint64"}, "pair": pair, "format": true}});
        assert_eq!(
            for_output(&written)["properties"],
            json!({"id": {}, "pair": {"type": "array", "items": {}}, "format": {}})
        );
    }
}
