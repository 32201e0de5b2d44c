//! Swagger 2.0 in the terms of OpenAPI 3. Schemas stay where they are, so their references hold.

use serde_json::{Map, Value, json};

use super::files::resolve;

/// The keys of a parameter that are not part of its schema.
const OWN_KEYS: [&str; 6] =
    ["name", "in", "required", "description", "collectionFormat", "allowEmptyValue"];

/// Adds `servers` and the security schemes.
pub(super) fn upgrade_top(document: &mut Value) {
    let base_path = document["basePath"].as_str().unwrap_or_default();
    let is_plain = document["schemes"].as_array().is_some_and(|all| !all.contains(&"https".into()));
    let scheme = if is_plain { "http" } else { "https" };
    let url = document["host"].as_str().map(|host| format!("{scheme}://{host}{base_path}"));
    document["servers"] = json!([{"url": url}]);
    let upgrade = |(name, scheme): (&String, &Value)| {
        let scheme = match scheme["type"].as_str() {
            Some("basic") => json!({"type": "http", "scheme": "basic"}),
            Some("oauth2") if scheme["flow"] == "application" => {
                json!({"type": "oauth2", "flows": {"clientCredentials": scheme}})
            }
            _ => scheme.clone(),
        };
        (name.clone(), scheme)
    };
    let schemes: Value =
        document["securityDefinitions"].as_object().into_iter().flatten().map(upgrade).collect();
    document["components"] = json!({"securitySchemes": schemes});
}

/// An operation with its path's `parameters` merged in.
pub(super) fn upgrade_operation(
    document: &Value,
    item: &Value,
    operation: &Value,
) -> Result<Value, String> {
    let media_types = |key: &str| {
        let listed = operation[key].as_array().or(document[key].as_array()).into_iter().flatten();
        let listed = Vec::from_iter(listed.filter_map(Value::as_str));
        if listed.is_empty() { vec!["application/json"] } else { listed }
    };
    let content = |key, schema: &Value| {
        Value::from_iter(media_types(key).into_iter().map(|name| (name, json!({"schema": schema}))))
    };
    let mut upgraded = Value::from(operation.as_object().cloned().unwrap_or_default());
    let (mut parameters, mut form) = (Vec::new(), Vec::new());
    for parameter in
        [item, operation].into_iter().filter_map(|level| level["parameters"].as_array()).flatten()
    {
        let parameter = resolve(document, parameter)?;
        match parameter["in"].as_str() {
            Some("body") => {
                let content = content("consumes", &parameter["schema"]);
                upgraded["requestBody"] =
                    json!({"required": parameter["required"], "content": content});
            }
            Some("formData") => form.push(upgrade_parameter(parameter)),
            _ => parameters.push(upgrade_parameter(parameter)),
        }
    }
    upgraded["parameters"] = parameters.into();
    if !form.is_empty() {
        upgraded["requestBody"] = form_body(&form, &media_types("consumes"));
    }
    let mut responses = Map::new();
    for (status, response) in operation["responses"].as_object().into_iter().flatten() {
        let response = resolve(document, response).unwrap_or(&Value::Null);
        let content = response.get("schema").map(|schema| content("produces", schema));
        responses
            .insert(status.clone(), json!({"content": content, "headers": response["headers"]}));
    }
    upgraded["responses"] = responses.into();
    Ok(upgraded)
}

fn upgrade_parameter(parameter: &Value) -> Value {
    let (own, schema): (Map<_, _>, Map<_, _>) =
        (parameter.as_object().cloned().unwrap_or_default())
            .into_iter()
            .partition(|(key, _)| OWN_KEYS.contains(&key.as_str()));
    let mut upgraded = Value::from(own);
    upgraded["schema"] = schema.into();
    if parameter["type"] == "array" {
        match parameter["collectionFormat"].as_str() {
            Some("ssv") => upgraded["style"] = "spaceDelimited".into(),
            Some("tsv") => upgraded["style"] = "tabDelimited".into(),
            Some("pipes") => upgraded["style"] = "pipeDelimited".into(),
            other => upgraded["explode"] = (other == Some("multi")).into(),
        }
    }
    upgraded
}

fn form_body(fields: &[Value], consumes: &[&str]) -> Value {
    const FORM: &str = "application/x-www-form-urlencoded";
    let name = |field: &Value| field["name"].as_str().unwrap_or_default().to_owned();
    let required =
        Vec::from_iter(fields.iter().filter(|field| field["required"] == true).map(name));
    let properties =
        Value::from_iter(fields.iter().map(|field| (name(field), field["schema"].clone())));
    let encoding = Value::from_iter(fields.iter().map(|field| (name(field), field.clone())));
    let is_multipart = fields.iter().any(|field| field["schema"]["type"] == "file")
        || (consumes.contains(&"multipart/form-data") && !consumes.contains(&FORM));
    let media_type = if is_multipart { "multipart/form-data" } else { FORM };
    let schema = json!({"type": "object", "properties": properties, "required": required});
    json!({"required": !required.is_empty(), "content": {media_type: {"schema": schema, "encoding": encoding}}})
}
