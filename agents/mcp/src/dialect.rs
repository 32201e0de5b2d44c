//! A tool's schema as Draft 2020-12, whichever draft or generator it comes from.

use agtp_model::{Schema, visit_schemas};
use serde_json::{Map, Value, json};

/// A schema that is missing, or is no object, takes any arguments.
pub(crate) fn modernize(written: &Value) -> Value {
    let mut schema = if written.is_object() { written.clone() } else { json!({}) };
    visit_schemas(&mut schema, &mut |part| {
        if let Some(fields) = part.as_object_mut() {
            modernize_keywords(fields, written);
        }
    });
    schema
}

fn modernize_keywords(fields: &mut Map<String, Value>, root: &Value) {
    fields.remove("$schema");
    if fields.get("items").is_some_and(Value::is_array) {
        rename(fields, "items", "prefixItems");
        rename(fields, "additionalItems", "items");
    }
    if let Some(Value::String(reference)) = fields.get_mut("$ref") {
        *reference = through_tuples(reference, root);
    }
    for old in ["$id", "id"] {
        if let Some(name) = fields.get(old).and_then(|id| id.as_str()?.strip_prefix('#')) {
            // Some generators give each part its own pointer as an id, which says nothing.
            let anchor = (!name.is_empty() && !name.starts_with('/')).then(|| name.into());
            fields.remove(old);
            fields.extend(anchor.map(|name| ("$anchor".to_owned(), name)));
        }
    }
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if let Some(is_exclusive) = fields.get(flag).and_then(Value::as_bool) {
            fields.remove(flag);
            if is_exclusive {
                rename(fields, bound, flag);
            }
        }
    }
    fields.retain(|keyword, value| match keyword.as_str() {
        "required" | "examples" => value.is_array(),
        "description" | "title" => value.is_string(),
        // Generators name the nearest format, and their servers take more than its standard does.
        "format" => false,
        "type" => value != "any",
        // The server checks its own arguments too, so the tool is still served.
        "pattern" => Schema::new(json!({"pattern": value})).is_ok(),
        _ => true,
    });
    if fields.remove("nullable").is_some_and(|nullable| nullable == true) {
        if let Some(kind @ Value::String(_)) =
            fields.get_mut("type").filter(|kind| **kind != "null")
        {
            *kind = json!([kind, "null"]);
        }
        if let Some(Value::Array(values)) = fields.get_mut("enum") {
            values.push(Value::Null);
        }
    }
}

fn rename(fields: &mut Map<String, Value>, old: &str, new: &str) {
    fields.remove(old).map(|value| fields.insert(new.to_owned(), value));
}

/// A pointer into `root` as it was written, with the names that its tuples have now.
fn through_tuples(reference: &str, root: &Value) -> String {
    let Some(pointer) = reference.strip_prefix("#/") else { return reference.to_owned() };
    let mut at = root;
    pointer.split('/').fold("#".to_owned(), |renamed, step| {
        let name = match step {
            "items" if at["items"].is_array() => "prefixItems",
            "additionalItems" if at["items"].is_array() => "items",
            same => same,
        };
        at = at.pointer(&format!("/{step}")).unwrap_or(&Value::Null);
        format!("{renamed}/{name}")
    })
}

/// Like any endpoint's input it is an object, and refuses unknown fields if it lists its fields in one place.
pub(crate) fn as_input(mut schema: Value) -> Value {
    let is_spread = ["$ref", "allOf", "anyOf", "oneOf", "if", "dependentSchemas", "dependencies"]
        .iter()
        .any(|key| schema.get(key).is_some());
    if let Some(fields) = schema.as_object_mut() {
        fields.entry("type").or_insert("object".into());
        if !is_spread && fields.contains_key("properties") {
            fields.entry("additionalProperties").or_insert(false.into());
        }
    }
    schema
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_dialect_keeps_its_meaning() {
        let pair = json!({"items": [{"type": "string"}, {"$ref": "#/properties/x/items/0"}], "additionalItems": false});
        let anchored = json!({"items": {"$ref": "#word"}, "definitions": {"w": {"$id": "#word", "type": "string"}}});
        for (written, fits, breaks) in [
            (pair, json!(["a", "b"]), json!(["a", 1])),
            (anchored, json!(["a"]), json!([1])),
            (
                json!({"$id": "#/properties/x", "type": "string", "required": true}),
                json!("a"),
                json!(1),
            ),
            (json!({"minimum": 0, "exclusiveMinimum": true}), json!(1), json!(0)),
            (json!({"maximum": 5, "exclusiveMaximum": false}), json!(5), json!(6)),
            (json!({"type": "string", "enum": ["a"], "nullable": true}), json!(null), json!("b")),
            (
                json!({"format": "date-time", "pattern": "^\\d{4}-"}),
                json!("2026-03-01T09:30"),
                json!("soon"),
            ),
            (json!({"type": "string", "pattern": "(", "description": null}), json!("a"), json!(1)),
            (json!({"dependencies": {"a": ["b"]}}), json!({"a": 1, "b": 2}), json!({"a": 1})),
            (
                json!({"properties": {"items": {"const": [1]}, "id": {"type": "string"}}}),
                json!({"items": [1]}),
                json!({"id": 1}),
            ),
        ] {
            let whole = json!({"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"x": written}});
            let schema = Schema::new(as_input(modernize(&whole))).unwrap();
            assert_eq!(schema.validate(&json!({"x": fits})), Ok(()), "{written}");
            assert!(schema.validate(&json!({"x": breaks})).is_err(), "{written}");
        }
    }
}
