//! Which parts of a JSON Schema are schemas themselves.

use serde_json::Value;

/// Keywords that hold one schema or a list of them.
const SINGLE_OR_LIST: [&str; 16] = [
    "items",
    "additionalItems",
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
    "allOf",
    "anyOf",
    "oneOf",
    "prefixItems",
];
/// Keywords that hold schemas by name.
const BY_NAME: [&str; 5] =
    ["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"];

/// Calls `visit` on a schema, and then on each schema that is in it after that call.
pub fn visit_schemas(schema: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    visit(schema);
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        match value {
            Value::Object(named) if BY_NAME.contains(&keyword.as_str()) => {
                named.values_mut().for_each(|part| visit_schemas(part, visit));
            }
            _ if !SINGLE_OR_LIST.contains(&keyword.as_str()) => {}
            Value::Array(parts) => parts.iter_mut().for_each(|part| visit_schemas(part, visit)),
            part => visit_schemas(part, visit),
        }
    }
}
