//! An operation's parameters as one closed input, and the way back upstream.

use std::collections::BTreeMap;

use agtp_model::Schema;
use serde_json::{Map, Value, json};

use super::{
    files::resolve,
    schemas::{Schemas, Use},
};
use crate::naming::{identifier, placeholders};

/// OpenAPI says to ignore parameters for the first three, and the client sets the rest.
const NOT_PARAMETERS: [&str; 9] = [
    "accept",
    "content-type",
    "authorization",
    "accept-encoding",
    "host",
    "content-length",
    "connection",
    "transfer-encoding",
    "upgrade",
];

pub(super) struct Input<'s, 'd> {
    pub(super) schemas: &'s mut Schemas<'d>,
    pub(super) properties: Map<String, Value>,
    required: Vec<String>,
    /// What an optional body needs once it has any field.
    pub(super) dependent: Map<String, Value>,
    /// The keys of the handler that say where each field goes.
    pub(super) placement: Value,
    /// Each path parameter's field.
    pub(super) path_fields: BTreeMap<String, String>,
    pub(super) review: Vec<String>,
}

impl<'s, 'd> Input<'s, 'd> {
    /// `parameters` has the path's first, so that the operation's replace them. Those that
    /// `is_the_hosts` picks, by place and name, are not the caller's to give.
    pub(super) fn of(
        schemas: &'s mut Schemas<'d>,
        parameters: &[&Value],
        path: &str,
        is_the_hosts: impl Fn(&str, &str) -> bool,
    ) -> Result<Self, String> {
        let document = schemas.document;
        let mut input = Self {
            schemas,
            properties: Map::new(),
            required: Vec::new(),
            dependent: Map::new(),
            placement: json!({}),
            path_fields: BTreeMap::new(),
            review: Vec::new(),
        };
        let mut by_place = BTreeMap::new();
        for parameter in parameters {
            let parameter = resolve(document, parameter)?;
            let [place, name] =
                ["in", "name"].map(|key| parameter[key].as_str().unwrap_or_default());
            by_place.insert((place != "path", place, name), parameter);
        }
        for name in placeholders(path) {
            by_place.entry((false, "path", name)).or_insert(&Value::Null);
        }
        by_place.retain(|(_, place, name), _| match *place {
            "path" => placeholders(path).any(|used| used == *name),
            "header" if NOT_PARAMETERS.contains(&name.to_ascii_lowercase().as_str()) => false,
            _ => !is_the_hosts(place, name),
        });
        for ((_, place, name), parameter) in by_place {
            input.add_parameter(place, name, parameter)?;
        }
        Ok(input)
    }

    pub(super) fn schema(&mut self) -> Value {
        self.required.sort();
        let mut schema = json!({"type": "object", "properties": self.properties, "required": self.required, "additionalProperties": false});
        if !self.dependent.is_empty() {
            schema["dependentRequired"] = self.dependent.clone().into();
        }
        schema
    }

    fn add_parameter(&mut self, place: &str, name: &str, parameter: &Value) -> Result<(), String> {
        let is_required = place == "path" || parameter["required"] == true;
        match place {
            "path" | "query" => {}
            "header"
                if name
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) => {}
            _ if is_required => {
                return Err(format!("it needs the {place} parameter {name}, which cannot be sent"));
            }
            _ => {
                self.review.push(format!("The optional {place} parameter {name} is left out."));
                return Ok(());
            }
        }
        let as_content = parameter["content"].as_object().and_then(|content| content.iter().next());
        let declared = as_content.map_or(parameter, |(_, content)| content);
        let declared = resolve(self.schemas.document, &declared["schema"])?;
        let mut schema = match declared.is_object() {
            true => self.schemas.convert(declared, Use::Request),
            false => json!({"type": "string"}),
        };
        if let Some(description) = parameter["description"].as_str() {
            schema["description"] = description.into();
        }
        if place == "query"
            && parameter["explode"] == false
            && parameter["style"].as_str().is_none_or(|style| style == "form")
        {
            schema[Schema::COMMA_SEPARATED] = true.into();
        }
        let field = self.add_field(&identifier(name), schema, is_required);
        let mut format = format_in(parameter);
        if as_content.is_some_and(|(media_type, _)| media_type.contains("json")) {
            format.insert("style".into(), "json".into());
        } else if place == "query" && self.may_be_object(declared) {
            // With no style, the host would send an object as JSON text.
            format.entry("style").or_insert("form".into());
        }
        if !format.is_empty() {
            self.placement["styles"][&field] = format.into();
        }
        if field != name && place != "header" {
            self.placement["input_transform"][&field] = name.into();
        }
        match place {
            "path" => drop(self.path_fields.insert(name.to_owned(), field)),
            "header" => self.placement["header_fields"][field] = name.into(),
            _ => match &mut self.placement["query_fields"] {
                Value::Array(earlier) => earlier.push(field.into()),
                none => *none = json!([field]),
            },
        }
        Ok(())
    }

    fn may_be_object(&self, schema: &Value) -> bool {
        let lists =
            ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array());
        let mut all = lists
            .flatten()
            .chain([schema])
            .filter_map(|each| resolve(self.schemas.document, each).ok());
        all.any(|each| {
            each["type"].to_string().contains("object") || each.get("properties").is_some()
        })
    }

    /// Returns the field's name, which is `wanted` unless that is taken.
    pub(super) fn add_field(&mut self, wanted: &str, schema: Value, is_required: bool) -> String {
        let mut field = wanted.to_owned();
        while self.properties.contains_key(&field) {
            field.push('_');
        }
        self.properties.insert(field.clone(), schema);
        self.required.extend(is_required.then(|| field.clone()));
        field
    }
}

/// The style of a parameter, or of a form's field.
pub(super) fn format_in(declared: &Value) -> Map<String, Value> {
    const STYLES: [&str; 8] = [
        "simple",
        "label",
        "matrix",
        "form",
        "spaceDelimited",
        "pipeDelimited",
        "tabDelimited",
        "deepObject",
    ];
    let style = declared["style"].as_str().filter(|style| STYLES.contains(style));
    let given = [
        ("style", style.map(Value::from)),
        ("explode", declared["explode"].as_bool().map(Value::from)),
        ("allow_reserved", (declared["allowReserved"] == true).then(|| true.into())),
    ];
    given.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
}
