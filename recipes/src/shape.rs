//! What a JSON Schema says of a value's type and fields, as far as that is plain to see.

use serde_json::{Value, json};

/// Bounds the following of `$ref`s and alternatives, which may loop.
const HOPS_MAX: usize = 8;
const ANY: &Value = &Value::Bool(true);

#[derive(Clone, Copy)]
pub(crate) struct Shape<'a> {
    root: &'a Value,
    schema: &'a Value,
}

impl<'a> Shape<'a> {
    pub(crate) fn of(root: &'a Value) -> Self {
        Self { root, schema: root }.at(root)
    }

    /// Its declared fields.
    pub(crate) fn fields(self) -> impl Iterator<Item = (&'a str, Self)> {
        self.schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .map(move |(name, schema)| (name.as_str(), self.at(schema)))
    }

    pub(crate) fn field(self, name: &str) -> Option<Self> {
        self.schema["properties"].get(name).map(|schema| self.at(schema))
    }

    pub(crate) fn required(self) -> impl Iterator<Item = &'a str> {
        self.schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
    }

    /// One part down, or `None` if the schema says what there is and this is not among it.
    pub(crate) fn part(self, name: &str) -> Option<Self> {
        let may_be = |kind| self.types().is_none_or(|types| types.contains(&kind));
        let is_closed = self.schema["additionalProperties"] == false;
        let is_listed = (self.fields().next().is_some() || is_closed)
            && !self.schema["additionalProperties"].is_object();
        match self.field(name) {
            Some(field) => Some(field),
            None if name.parse::<usize>().is_ok() && may_be("array") => {
                Some(self.at(self.schema.get("items").unwrap_or(ANY)))
            }
            None => (may_be("object") && !is_listed).then(|| self.at(ANY)),
        }
    }

    /// `None` if it allows any.
    pub(crate) fn types(self) -> Option<Vec<&'a str>> {
        self.types_within(HOPS_MAX)
    }

    /// Whether a value of this shape can be one of the other. An unknown type fits any.
    pub(crate) fn fits(self, wanted: Shape<'_>) -> bool {
        self.types().is_none_or(|types| {
            types.iter().any(|kind| wanted.allows(kind) && (*kind != "null" || types.len() == 1))
        })
    }

    pub(crate) fn allows(self, kind: &str) -> bool {
        self.types().is_none_or(|types| {
            types.contains(&kind) || (kind == "integer" && types.contains(&"number"))
        })
    }

    /// A schema that stands alone, and says no more than this one of the type.
    pub(crate) fn outline(self) -> Value {
        match self.types().as_deref() {
            Some([only]) => json!({"type": only}),
            Some(several) => json!({"type": several}),
            None => json!({}),
        }
    }

    fn types_within(self, hops: usize) -> Option<Vec<&'a str>> {
        let mut types = match (
            &self.schema["type"],
            self.schema["anyOf"].as_array().or(self.schema["oneOf"].as_array()),
        ) {
            (Value::String(only), _) => vec![only.as_str()],
            (Value::Array(several), _) => several.iter().filter_map(Value::as_str).collect(),
            (_, Some(choices)) if hops > 0 => choices
                .iter()
                .map(|choice| self.at(choice).types_within(hops - 1))
                .collect::<Option<Vec<_>>>()?
                .concat(),
            _ => return None,
        };
        types.sort_unstable();
        types.dedup();
        Some(types)
    }

    fn at(self, schema: &'a Value) -> Self {
        let follow =
            |schema: &&'a Value| self.root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?);
        Self {
            schema: std::iter::successors(Some(schema), follow)
                .take(HOPS_MAX)
                .last()
                .unwrap_or(ANY),
            ..self
        }
    }
}

/// A schema that says which fields an input has, and of what types.
pub fn schema_of(fields: &serde_json::Map<String, Value>) -> Value {
    let properties = fields.iter().map(|(name, value)| {
        (name.clone(), if value.is_null() { json!({}) } else { json!({"type": type_of(value)}) })
    });
    json!({"type": "object", "properties": serde_json::Map::from_iter(properties)})
}

pub(crate) fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.as_f64().is_some_and(|number| number.fract() == 0.0) => {
            "integer"
        }
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
