//! An operation's parameters and body, as one closed input and the way back upstream.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::{
    naming::identifier,
    schemas::{Converter, resolve},
};

const PARTS_MAX: usize = 256;
/// OpenAPI says to ignore parameters for the first three, and the client sets the rest.
const NOT_PARAMETERS: [&str; 6] =
    ["accept", "content-type", "authorization", "host", "content-length", "connection"];

pub(crate) struct Input<'d> {
    converter: Converter<'d>,
    properties: Map<String, Value>,
    required: Vec<String>,
    /// The keys of the handler that say where each field goes.
    pub(crate) placement: Value,
    /// The field for each of the upstream's path parameters.
    pub(crate) path_fields: BTreeMap<String, String>,
}

/// A body's fields and which are required, gathered through `$ref` and `allOf`.
type Flat<'d> = (BTreeMap<&'d str, Vec<&'d Value>>, Vec<&'d str>);

impl<'d> Input<'d> {
    /// `parameters` has the path's first, so that the operation's replace them.
    pub(crate) fn of(
        document: &'d Value,
        parameters: &[&'d Value],
        body: &'d Value,
        path: &str,
        has_field_body: bool,
    ) -> Result<Self, String> {
        let converter = Converter::new(document, "readOnly");
        let mut input = Self {
            converter,
            properties: Map::new(),
            required: Vec::new(),
            placement: json!({}),
            path_fields: BTreeMap::new(),
        };
        let mut by_place = BTreeMap::new();
        for parameter in parameters {
            let parameter = resolve(document, parameter)?;
            let [place, name] =
                ["in", "name"].map(|key| parameter[key].as_str().unwrap_or_default());
            by_place.insert((place != "path", place, name), parameter);
        }
        for name in crate::naming::placeholders(path) {
            by_place.entry((false, "path", name)).or_insert(&Value::Null);
        }
        by_place.into_iter().try_for_each(|((_, place, name), parameter)| {
            input.add_parameter(place, name, parameter)
        })?;
        input.add_body(resolve(document, body)?, has_field_body)?;
        Ok(input)
    }

    /// The schema, and what a person should look at.
    pub(crate) fn finish(mut self) -> (Value, Vec<String>) {
        self.required.sort();
        self.required.dedup();
        let schema = json!({"type": "object", "properties": self.properties, "required": self.required, "additionalProperties": false});
        (self.converter.finish(schema), self.converter.review)
    }

    fn add_parameter(
        &mut self,
        place: &str,
        name: &str,
        parameter: &'d Value,
    ) -> Result<(), String> {
        let is_required = place == "path" || parameter["required"] == true;
        match place {
            "header" if NOT_PARAMETERS.contains(&name.to_ascii_lowercase().as_str()) => {
                return Ok(());
            }
            "path" | "query" | "header" => {}
            _ if is_required => {
                return Err(format!("it needs the {place} parameter {name}, which cannot be sent"));
            }
            _ => {
                self.converter
                    .review
                    .push(format!("The optional {place} parameter {name} is left out."));
                return Ok(());
            }
        }
        // Resolved, so that text from a path or a query can be given its type.
        let declared =
            resolve(self.converter.document, &parameter["schema"]).unwrap_or(&parameter["schema"]);
        let mut schema = if declared.is_object() {
            self.converter.convert(declared)
        } else {
            json!({"type": "string"})
        };
        if let Some(description) = parameter.get("description") {
            schema["description"] = description.clone();
        }
        let has_own_style =
            parameter["style"].as_str().is_some_and(|style| !["form", "simple"].contains(&style));
        if schema["type"] == "object"
            || (schema["type"] == "array" && place == "query" && has_own_style)
        {
            self.converter.review.push(format!("{name} is sent as a repeated parameter or as JSON, which is not the style that the document gives it."));
        }
        let is_joined =
            schema["type"] == "array" && parameter["explode"] == false && !has_own_style;
        let field = self.add_field(&identifier(name), schema, is_required);
        if is_joined {
            let earlier = self.placement["comma_fields"].as_array().cloned().unwrap_or_default();
            self.placement["comma_fields"] =
                earlier.into_iter().chain([field.clone().into()]).collect();
        }
        match place {
            "path" => drop(self.path_fields.insert(name.to_owned(), field)),
            "header" => self.placement["header_fields"][field] = name.into(),
            _ => {
                if field != name {
                    self.placement["input_transform"][&field] = name.into();
                }
                let earlier =
                    self.placement["query_fields"].as_array().cloned().unwrap_or_default();
                self.placement["query_fields"] =
                    earlier.into_iter().chain([field.into()]).collect();
            }
        }
        Ok(())
    }

    fn add_body(&mut self, body: &'d Value, has_field_body: bool) -> Result<(), String> {
        let Some(content) = body["content"].as_object().filter(|content| !content.is_empty())
        else {
            return Ok(());
        };
        let form =
            content.iter().find(|(name, _)| name.starts_with("application/x-www-form-urlencoded"));
        let (media_type, chosen) = json_in(content)
            .or(form)
            .ok_or(format!("its body is {}, which is neither JSON nor a form", kinds(content)))?;
        if json_in(content).is_none() {
            self.placement["encoding"] = "form".into();
        } else if media_type.contains("+json") && !media_type.contains('*') {
            self.placement["headers"]["Content-Type"] = media_type.as_str().into();
        }
        let is_required = body["required"] == true;
        let clashes = |(fields, _): &Flat<'_>| {
            fields.keys().any(|name| self.properties.contains_key(*name) || *name == "parameters")
        };
        match self.flatten(&chosen["schema"]).filter(|flat| has_field_body && !clashes(flat)) {
            Some((fields, required)) => {
                for (name, parts) in fields
                    .into_iter()
                    .filter(|(_, parts)| !parts.iter().any(|part| self.converter.is_absent(part)))
                    .collect::<Vec<_>>()
                {
                    let mut parts: Vec<_> =
                        parts.into_iter().map(|part| self.converter.convert(part)).collect();
                    let schema =
                        if parts.len() == 1 { parts.remove(0) } else { json!({"allOf": parts}) };
                    self.add_field(name, schema, required.contains(&name));
                }
            }
            None => {
                let schema = self.converter.convert(&chosen["schema"]);
                self.placement["body_field"] = self.add_field("body", schema, is_required).into();
            }
        }
        Ok(())
    }

    /// `None` unless the schema is an object with a fixed set of fields.
    fn flatten(&self, schema: &'d Value) -> Option<Flat<'d>> {
        let mut flat = Flat::default();
        let mut parts = vec![schema];
        for _ in 0..PARTS_MAX {
            let Some(part) = parts.pop() else {
                return Some(flat).filter(|(fields, _)| !fields.is_empty());
            };
            let part = resolve(self.converter.document, part).ok()?;
            let is_open = part.get("additionalProperties").is_some_and(|more| *more != false);
            if is_open
                || part.get("type").is_some_and(|name| name != "object")
                || ["oneOf", "anyOf", "patternProperties"].iter().any(|key| part.get(key).is_some())
            {
                return None;
            }
            for (name, property) in part["properties"].as_object().into_iter().flatten() {
                flat.0.entry(name).or_default().push(property);
            }
            flat.1.extend(
                part["required"].as_array().into_iter().flatten().filter_map(Value::as_str),
            );
            parts.extend(part["allOf"].as_array().into_iter().flatten());
        }
        None
    }

    fn add_field(&mut self, wanted: &str, schema: Value, is_required: bool) -> String {
        let mut field = wanted.to_owned();
        while self.properties.contains_key(&field) {
            field.push('_');
        }
        self.properties.insert(field.clone(), schema);
        self.required.extend(is_required.then(|| field.clone()));
        field
    }
}

pub(crate) fn json_in(content: &Map<String, Value>) -> Option<(&String, &Value)> {
    let essence =
        |name: &str| name.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    let find = |wanted: fn(&str) -> bool| content.iter().find(|(name, _)| wanted(&essence(name)));
    find(|name| name == "application/json")
        .or_else(|| find(|name| name.ends_with("json") || name == "*/*"))
}

pub(crate) fn kinds(content: &Map<String, Value>) -> String {
    content.keys().cloned().collect::<Vec<_>>().join(" or ")
}
