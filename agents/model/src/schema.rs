//! JSON Schemas, made from Rust types and compiled once.

use std::{fmt, sync::Arc};

use jsonschema::{
    Draft, PatternOptions, ValidationError, ValidationOptions, Validator,
    error::ValidationErrorKind,
};
use schemars::{JsonSchema, generate::SchemaSettings, transform::RecursiveTransform};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::{Failure, Invalid, json};

const FAULTS_REPORTED_MAX: usize = 32;
const FAULT_CHARS_MAX: usize = 200;
const STRANGERS_PARTS_MAX: usize = 256;

/// A compiled Draft 2020-12 schema. It checks formats, and never fetches a `$ref`.
#[derive(Clone)]
pub struct Schema {
    document: Arc<Value>,
    validator: Arc<Validator>,
}

impl Schema {
    /// Compiles a schema as it is.
    pub fn new(document: Value) -> Result<Self, Invalid> {
        Self::compile(document, jsonschema::options())
    }

    /// Compiles a caller's schema, if checking a value against it is sure to be cheap.
    pub fn from_a_stranger(document: Value) -> Result<Self, Invalid> {
        fn parts(value: &Value) -> Option<usize> {
            let is_costly = |key: &String| {
                [
                    "$ref",
                    "$dynamicRef",
                    "$recursiveRef",
                    "$schema",
                    "unevaluatedProperties",
                    "unevaluatedItems",
                ]
                .contains(&key.as_str())
            };
            match value {
                Value::Array(items) => {
                    items.iter().map(parts).sum::<Option<usize>>().map(|sum| sum + 1)
                }
                Value::Object(fields) if fields.keys().any(is_costly) => None,
                Value::Object(fields) => {
                    fields.values().map(parts).sum::<Option<usize>>().map(|sum| sum + 1)
                }
                _ => Some(0),
            }
        }
        let mut document = document;
        document.as_object_mut().map(|fields| fields.remove("$schema"));
        match parts(&document) {
            Some(..=STRANGERS_PARTS_MAX) => Self::compile(
                document,
                jsonschema::options()
                    .with_pattern_options(PatternOptions::regex().size_limit(256 * 1024)),
            ),
            _ => Err(Invalid(format!(
                "the schema has a $ref, an unevaluated keyword or over {STRANGERS_PARTS_MAX} parts; write it out more simply"
            ))),
        }
    }

    fn compile(document: Value, options: ValidationOptions) -> Result<Self, Invalid> {
        let options = options.with_draft(Draft::Draft202012).should_validate_formats(true);
        let validator = options.offline().build(&document);
        let validator = validator.map_err(|cause| {
            Invalid(format!("the schema is not valid: {:.300}", cause.to_string()))
        })?;
        Ok(Self { validator: Arc::new(validator), document: Arc::new(document) })
    }

    /// The schema of an input: an object, in which no struct at any depth takes unknown fields.
    pub fn for_input<T: JsonSchema>() -> Result<Self, Invalid> {
        let settings =
            SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
        let mut schema = settings.into_generator().into_root_schema_for::<T>();
        if schema.get("type") != Some(&json!("object"))
            || schema.get("oneOf").or(schema.get("anyOf")).is_some()
        {
            return Err(Invalid(format!(
                "the input {} is not a plain object; use a struct with named fields",
                T::schema_name()
            )));
        }
        schemars::transform::Transform::transform(&mut RecursiveTransform(close), &mut schema);
        schema.insert("additionalProperties".into(), false.into());
        Self::new(schema.to_value())
    }

    /// The schema of an output, which may gain fields.
    pub fn for_output<T: JsonSchema>() -> Result<Self, Invalid> {
        let settings = SchemaSettings::draft2020_12().for_serialize();
        let mut schema = settings.into_generator().into_root_schema_for::<T>();
        if schema.get("properties").is_some()
            && schema.get("additionalProperties").is_none_or(Value::is_boolean)
        {
            schema.insert("additionalProperties".into(), true.into());
        }
        Self::new(schema.to_value())
    }

    /// Whether it declares a top-level field.
    pub fn declares(&self, field: &str) -> bool {
        self.document["properties"].get(field).is_some()
    }

    /// The schema as JSON.
    pub fn document(&self) -> &Value {
        &self.document
    }

    /// The top-level fields that it requires.
    pub fn required(&self) -> impl Iterator<Item = &str> {
        self.document["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
    }

    /// Gives text from a path or a query the type that the field declares. Text that does not
    /// fit stays text, for validation to refuse.
    pub fn typed(&self, field: &str, text: &str) -> Value {
        let declared = &self.document["properties"][field];
        let alternatives =
            ["anyOf", "oneOf"].into_iter().filter_map(|key| declared[key].as_array()).flatten();
        let types: Vec<_> = alternatives
            .chain([declared])
            .flat_map(|schema| {
                schema["type"]
                    .as_array()
                    .map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice)
            })
            .filter_map(Value::as_str)
            .collect();
        let allows = |name| types.contains(&name);
        match json::parse(text.as_bytes(), 0) {
            _ if allows("string") => text.into(),
            Ok(number @ Value::Number(_)) if allows("integer") || allows("number") => number,
            Ok(flag @ Value::Bool(_)) if allows("boolean") => flag,
            _ => text.into(),
        }
    }

    /// A 422 that names each bad field, and quotes no value.
    pub fn validate(&self, value: &Value) -> Result<(), Failure> {
        if self.validator.is_valid(value) {
            return Ok(());
        }
        let errors = self.validator.iter_errors(value).take(FAULTS_REPORTED_MAX);
        let faults: Vec<_> =
            errors.flat_map(|error| Fault::all_in(&error)).take(FAULTS_REPORTED_MAX).collect();
        let summary: Vec<_> = faults.iter().map(Fault::to_string).collect();
        Err(Failure::new(422, "invalid-input", summary.join("; ")).with("errors", faults))
    }
}

/// Closes a struct's object. One that is spread over alternatives (a flattened enum) or is such
/// an alternative cannot be closed by this keyword, so it is reopened.
fn close(schema: &mut schemars::Schema) {
    let is_struct =
        schema.get("properties").is_some() && schema.get("additionalProperties").is_none();
    let mut is_spread = false;
    for keyword in ["oneOf", "anyOf", "allOf"] {
        if let Some(Value::Array(parts)) = schema.get_mut(keyword).filter(|_| is_struct) {
            is_spread = true;
            for part in parts.iter_mut().filter_map(Value::as_object_mut) {
                part.insert("additionalProperties".into(), true.into());
            }
        }
    }
    if is_struct && !is_spread {
        schema.insert("additionalProperties".into(), false.into());
    }
}

#[derive(Serialize)]
struct Fault {
    field: String,
    message: String,
}

impl Fault {
    fn all_in(error: &ValidationError<'_>) -> Vec<Self> {
        let at = error.instance_path().as_str();
        let fault = |child: &str, message: &str| Self {
            field: format!("{at}/{child}")
                .trim_matches('/')
                .chars()
                .take(FAULT_CHARS_MAX)
                .collect(),
            message: message.chars().take(FAULT_CHARS_MAX).collect(),
        };
        match error.kind() {
            ValidationErrorKind::Required { property } => {
                vec![fault(property.as_str().unwrap_or_default(), "is missing; add it")]
            }
            ValidationErrorKind::AdditionalProperties { unexpected } => {
                let names = unexpected.iter().take(FAULTS_REPORTED_MAX);
                names
                    .map(|name| fault(name, "is not a field of this endpoint; remove it"))
                    .collect()
            }
            ValidationErrorKind::Enum { options } => {
                vec![fault("", &format!("is not one of {options}"))]
            }
            _ => vec![fault("", error.masked_with("").to_string().trim())],
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {}",
            if self.field.is_empty() { "the value" } else { &self.field },
            self.message
        )
    }
}

impl Serialize for Schema {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.document.serialize(serializer)
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.document.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(JsonSchema, Serialize)]
    struct Stay {
        nights: u8,
        late: Option<bool>,
        guest: Guest,
    }

    #[derive(JsonSchema, Serialize)]
    struct Guest {
        name: String,
    }

    #[test]
    fn input_is_strict_at_every_depth_and_output_is_open() {
        let extra = json!({"nights": 1, "late": null, "guest": {"name": "x", "age": 3}, "pets": 1});
        assert_eq!(Schema::for_output::<Stay>().unwrap().validate(&extra), Ok(()));
        assert!(Schema::for_output::<Stay>().unwrap().validate(&json!({})).is_err());
        let bad = json!({"nights": "secret", "guest": {"age": 3}, "pets": 1});
        let failure = Schema::for_input::<Stay>().unwrap().validate(&bad).unwrap_err();
        let mut fields: Vec<_> = failure.details["errors"]
            .as_array()
            .unwrap()
            .iter()
            .map(|e| e["field"].as_str().unwrap())
            .collect();
        fields.sort_unstable();
        assert_eq!(fields, ["guest/age", "guest/name", "nights", "pets"]);
        assert!(!failure.explanation.contains("secret"));
        assert!(Schema::for_input::<u32>().is_err());
    }

    #[test]
    fn text_takes_the_declared_type() {
        let schema = Schema::for_input::<Stay>().unwrap();
        assert_eq!(
            [schema.typed("nights", "3"), schema.typed("late", "true")],
            [json!(3), json!(true)]
        );
        assert_eq!(
            [schema.typed("nights", "true"), schema.typed("other", "3")],
            [json!("true"), json!("3")]
        );
        assert_eq!(Schema::for_input::<Guest>().unwrap().typed("name", "3"), json!("3"));
    }
}
