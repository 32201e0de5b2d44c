//! JSON Schemas, made from Rust types and compiled once.

mod allowance;
mod faults;
mod patterns;
mod shared;
mod texts;
mod walk;

use std::{
    fmt,
    sync::{Arc, LazyLock, OnceLock},
};

use jsonschema::{Draft, PatternOptions, ValidationOptions, Validator, ValidatorMap};
use schemars::{JsonSchema, generate::SchemaSettings, transform::RecursiveTransform};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use self::{
    allowance::PATTERN_BYTES_MAX,
    faults::{Faults, Search},
    patterns::Budget,
};
pub use self::{allowance::SchemaAllowance, shared::SharedFiles, walk::visit_schemas};
use crate::{Failure, Invalid, json};

const STRANGERS_PARTS_MAX: usize = 256;
/// A value counts as small while its weight, times the rules that may apply to each of its parts,
/// is within this.
const SMALL_CHECK_MAX: usize = 1024 * 1024;
/// For a schema that the host's operator or an author wrote.
const RULES_PER_VALUE_ABOUT: usize = 8;

/// A compiled Draft 2020-12 schema. It checks formats, and never fetches a `$ref`.
#[derive(Clone)]
pub struct Schema {
    document: Arc<Value>,
    compiled: Arc<Compiled>,
    /// What values are checked against, if `document` leaves out shared definitions.
    whole: Option<Arc<LazySchema>>,
}

type LazySchema =
    LazyLock<Result<Schema, Invalid>, Box<dyn FnOnce() -> Result<Schema, Invalid> + Send>>;

struct Compiled {
    whole: Validator,
    /// One for each part of the document, made when a large value first fails.
    parts: OnceLock<Option<ValidatorMap>>,
    is_recursive: OnceLock<bool>,
    engine: Engine,
    small_weight_max: usize,
}

/// How its patterns are matched.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Engine {
    Linear,
    /// The same, with a limit on each pattern's size.
    ForStrangers,
    Backtracking,
    /// The same, with that limit.
    BacktrackingForTenants,
}

impl Engine {
    fn options(self) -> ValidationOptions<'static> {
        let linear = |patterns| jsonschema::options().with_pattern_options(patterns);
        draft(match self {
            Self::Linear => linear(PatternOptions::regex()),
            Self::ForStrangers => linear(PatternOptions::regex().size_limit(PATTERN_BYTES_MAX)),
            Self::Backtracking => patterns::with_backtracking(None),
            Self::BacktrackingForTenants => patterns::with_backtracking(Some(PATTERN_BYTES_MAX)),
        })
    }
}

fn draft(options: ValidationOptions<'static>) -> ValidationOptions<'static> {
    options.with_draft(Draft::Draft202012).should_validate_formats(true).offline()
}

impl Schema {
    /// Compiles a schema as it is. Its patterns backtrack only if one of them needs that.
    pub fn new(document: Value) -> Result<Self, Invalid> {
        let document = Arc::new(document);
        Self::compile(&document, Engine::Linear, RULES_PER_VALUE_ABOUT)
            .or_else(|_| Self::compile(&document, Engine::Backtracking, RULES_PER_VALUE_ABOUT))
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
            Some(parts @ ..=STRANGERS_PARTS_MAX) => Self::compile(
                &document.into(),
                Engine::ForStrangers,
                parts.max(RULES_PER_VALUE_ABOUT),
            ),
            _ => Err(Invalid(format!(
                "the schema has a $ref, an unevaluated keyword or over {STRANGERS_PARTS_MAX} parts; write it out more simply"
            ))),
        }
    }

    /// Compiles a tenant's schema, which may refer to `files`, if what that and each check cost has a bound.
    pub fn from_a_tenant(
        document: Value,
        files: &SharedFiles,
        is_advisory: bool,
        allowance: &mut SchemaAllowance,
    ) -> Result<Self, Invalid> {
        let (mut document, is_whole) = shared::nearest(document, files, is_advisory)?;
        if !is_whole && !is_advisory {
            return Err(allowance::too_complex());
        }
        document.as_object_mut().map(|fields| fields.remove("$id"));
        let width = allowance.admit(&document)?.max(RULES_PER_VALUE_ABOUT);
        let document = Arc::new(document);
        Self::compile(&document, Engine::ForStrangers, width)
            .or_else(|_| Self::compile(&document, Engine::BacktrackingForTenants, width))
    }

    fn compile(
        document: &Arc<Value>,
        engine: Engine,
        rules_per_value: usize,
    ) -> Result<Self, Invalid> {
        let whole = engine.options().build(document).map_err(|cause| {
            Invalid(format!("the schema is not valid: {:.300}", cause.to_string()))
        })?;
        let small_weight_max = SMALL_CHECK_MAX / rules_per_value;
        let compiled = Compiled {
            whole,
            parts: OnceLock::new(),
            is_recursive: OnceLock::new(),
            engine,
            small_weight_max,
        };
        Ok(Self { document: Arc::clone(document), compiled: compiled.into(), whole: None })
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

    /// Whether it declares a top-level field, or takes fields of any name.
    pub fn takes(&self, field: &str) -> bool {
        self.declares(field) || self.document["additionalProperties"] != false
    }

    /// The schema as JSON.
    pub fn document(&self) -> &Value {
        &self.document
    }

    /// The top-level fields that it requires.
    pub fn required(&self) -> impl Iterator<Item = &str> {
        self.document["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
    }

    /// The top-level fields that it declares.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.document["properties"].as_object().into_iter().flatten().map(|(name, _)| name.as_str())
    }

    /// Whether it can take long even on a small value: a pattern backtracks, or it may have to be compiled first.
    pub fn is_always_slow(&self) -> bool {
        matches!(self.compiled.engine, Engine::Backtracking | Engine::BacktrackingForTenants)
            || self.whole.is_some()
    }

    /// Whether validating this value may take longer than a thread that others share should.
    pub fn is_slow_for(&self, value: &Value) -> bool {
        self.is_always_slow() || json::is_heavier_than(value, self.compiled.small_weight_max)
    }

    /// A 422 that names the first bad fields, and quotes no value.
    pub fn validate(&self, value: &Value) -> Result<(), Failure> {
        let schema = self.whole.as_ref().map_or(Ok(self), |whole| LazyLock::force(whole).as_ref());
        let schema = schema.map_err(|cause| Failure::new(500, "internal-error", cause))?;
        schema.validate_within(Budget::FULL, value).unwrap_or_else(|| {
            let mut faults = Faults::default();
            faults.add("", "takes too long to match against its patterns; send less");
            Err(refusal(faults))
        })
    }

    /// For an early word on a small value that will be validated again. It passes one whose
    /// patterns take more than a moment.
    pub fn validate_briefly(&self, value: &Value) -> Result<(), Failure> {
        self.validate_within(Budget::BRIEF, value).unwrap_or(Ok(()))
    }

    /// Whether a value fits. `None` if its patterns took too long to tell.
    pub fn accepts(&self, value: &Value) -> Option<bool> {
        Budget::FULL.run(|| self.compiled.whole.is_valid(value))
    }

    fn validate_within(&self, budget: Budget, value: &Value) -> Option<Result<(), Failure>> {
        budget.run(|| match self.compiled.whole.is_valid(value) {
            true => Ok(()),
            false => Err(refusal(self.find_faults(value))),
        })
    }

    fn find_faults(&self, value: &Value) -> Faults {
        let mut faults = Faults::default();
        let Compiled { whole, parts, is_recursive, engine, small_weight_max } = &*self.compiled;
        let document = &*self.document;
        let small_weight_max = *small_weight_max;
        let is_recursive = *is_recursive.get_or_init(|| faults::is_recursive(document));
        if !is_recursive && !json::is_heavier_than(value, small_weight_max) {
            faults.add_all(whole, value, "");
        } else if let Some(parts) = parts.get_or_init(|| engine.options().build_map(document).ok())
        {
            Search { document, parts, small_weight_max, is_recursive, faults: &mut faults }
                .look("#", value, "", 0);
        }
        if faults.0.is_empty() {
            faults.add_unlocated("");
        }
        faults
    }
}

/// The refusal of input that a schema would give, for fields and messages that another check found.
pub fn input_refusal(found: impl Iterator<Item = (String, String)>) -> Failure {
    let mut faults = Faults::default();
    found.for_each(|(field, message)| faults.add(&field, &message));
    refusal(faults)
}

fn refusal(faults: Faults) -> Failure {
    let summary: Vec<_> = faults.0.iter().map(ToString::to_string).collect();
    Failure::new(422, "invalid-input", summary.join("; ")).with("errors", faults.0)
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

    fn fields_at_fault(schema: &Schema, value: &Value) -> Vec<String> {
        let errors = schema.validate(value).unwrap_err().details["errors"].take();
        let field = |error: &Value| error["field"].as_str().unwrap().to_owned();
        errors.as_array().unwrap().iter().map(field).collect()
    }

    #[test]
    fn faults_are_found_in_a_large_value_too() {
        let stays = json!({"anyOf": [{"type": "null"}, {"type": "array", "items": {"$ref": "#/$defs/stay"}, "maxItems": 5000}]});
        let schema = Schema::new(json!({
            "$defs": {"stay": Schema::for_input::<Stay>().unwrap()},
            "properties": {"a/b c": stays, "name": {"type": "string"}},
            "required": ["name"],
            "additionalProperties": false,
        }))
        .unwrap();
        let mut stays = vec![json!({"nights": 1, "guest": {"name": "x"}}); 5001];
        stays[4000]["guest"]["name"] = 7.into();
        let value = json!({"a/b c": stays, "stray": 1});
        assert!(schema.is_slow_for(&value));
        assert_eq!(
            fields_at_fault(&schema, &value),
            ["name", "a~1b c", "a~1b c/4000/guest/name", "stray"]
        );
        let all_wrong = json!({"name": "x", "a/b c": vec![0; 5000]});
        assert_eq!(fields_at_fault(&schema, &all_wrong).len(), 32);
    }

    #[test]
    fn a_fault_deep_in_a_recursive_union_is_found_at_once() {
        let expression = json!({"$ref": "#/$defs/expression"});
        let operator = |name| json!({"type": "object", "properties": {"op": {"const": name}, "of": expression}});
        let schema = Schema::new(json!({
            "$defs": {"expression": {"anyOf": [{"type": "number"}, operator("not"), operator("abs")]}},
            "properties": {"formula": expression, "name": {"type": "string"}},
        }))
        .unwrap();
        let formula = (0..100).fold(json!("seven"), |inner, _| json!({"op": "abs", "of": inner}));
        assert_eq!(
            fields_at_fault(&schema, &json!({"formula": formula, "name": 1})),
            ["formula", "name"]
        );
    }

    #[test]
    fn only_a_pattern_that_needs_it_backtracks_and_then_within_limits() {
        let texts = |pattern| Schema::new(json!({"items": {"pattern": pattern}})).unwrap();
        assert!(!texts("^(a+)+$").is_always_slow());
        let not_blank = texts(r"^(?!\s*$)");
        assert_eq!(not_blank.validate(&json!(["a", "b".repeat(100_000), 7])), Ok(()));
        assert_eq!(fields_at_fault(&not_blank, &json!(["a", " "])), ["1"]);
        // Each of these matches, but only after thousands of steps back.
        let costly = json!(vec![format!("{}b", "a".repeat(13)); 200_000]);
        let failure = texts(r"^(?:(a|a)*\1c|a*b)$").validate(&costly).unwrap_err();
        assert!(failure.explanation.contains("takes too long"), "{failure}");
    }

    #[test]
    fn a_match_that_is_cut_short_counts_neither_way() {
        let forbids = Schema::new(json!({"not": {"pattern": r"^(?:(a|a)*\1c|a*b)$"}})).unwrap();
        let forbidden = json!(format!("{}b", "a".repeat(40)));
        let failure = forbids.validate(&forbidden).unwrap_err();
        assert!(failure.explanation.contains("takes too long"), "{failure}");
        assert_eq!(forbids.validate_briefly(&forbidden), Ok(()));
        assert!(forbids.validate_briefly(&json!("ab")).is_err());
        // It steps back once for each character.
        let lacks_a_word = Schema::new(json!({"pattern": "^(?:(?!secret).)*$"})).unwrap();
        assert_eq!(lacks_a_word.validate(&json!("plain ".repeat(5000))), Ok(()));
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
