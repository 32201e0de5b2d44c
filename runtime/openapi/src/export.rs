//! Endpoints as an OpenAPI 3.1 document, for tools that know no AGTP.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::naming::{identifier, placeholders};

/// Describes endpoints, given as the manifest lists them. Each operation names its real verb and
/// path in `x-agtp-method` and `x-agtp-path`.
pub fn export(server_id: &str, endpoints: &[Value]) -> Value {
    let manifest = format!("agtp://{}", server_id.trim_start_matches("agtp://"));
    let mut paths = Map::new();
    let mut schemas = Map::new();
    let mut spellings = BTreeMap::new();
    for endpoint in endpoints {
        let [verb, path] = ["method", "path"].map(|key| endpoint[key].as_str().unwrap_or_default());
        let mut id = identifier(&format!("{}{path}", verb.to_lowercase()).replace(['{', '}'], ""));
        while schemas.contains_key(&format!("{id}.input")) {
            id.push('_');
        }
        let [input, _] = ["input", "output"].map(|side| {
            let name = format!("{id}.{side}");
            let schema = reroot(
                &endpoint[format!("{side}_schema")],
                &format!("#/components/schemas/{name}"),
            );
            schemas.insert(name, schema.clone());
            schema
        });
        // OpenAPI takes paths that differ only in their parameters' names for one path.
        let shape = placeholders(path)
            .fold(path.to_owned(), |shape, name| shape.replace(&format!("{{{name}}}"), "{}"));
        let spelt: &String = spellings.entry(shape).or_insert_with(|| path.to_owned());
        let wanted = http_methods(verb, endpoint["semantic"]["impact"] == "informational");
        let free = wanted
            .into_iter()
            .find(|method| paths.get(spelt).is_none_or(|item: &Value| item.get(method).is_none()));
        let (place, method) = free
            .map_or((format!("{spelt}/{}", verb.to_lowercase()), "post"), |method| {
                (spelt.clone(), method)
            });
        let names: Vec<_> = placeholders(path).zip(placeholders(spelt)).collect();
        paths.entry(place).or_insert(json!({}))[method] =
            operation(endpoint, &id, input, &names, ["get", "delete"].contains(&method));
    }
    schemas.insert("Failure".to_owned(), json!({"type": "object", "required": ["status", "reason"], "properties": {
        "status": {"type": "integer"}, "reason": {"type": "string"}, "explanation": {"type": "string"},
    }}));
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": server_id,
            "version": format!("{:.12}", agtp_model::Digest::of(json!(endpoints).to_string())),
            "description": format!("Derived from the AGTP manifest at {manifest}, which is the authority. HTTP methods here only approximate its verbs."),
            "x-agtp-derived-from": manifest,
        },
        "paths": paths,
        "components": {"schemas": schemas},
    })
}

/// The same, as the HTTP gateway at `url` takes them: each operation sends its verb in a header.
pub fn export_for_gateway(
    server_id: &str,
    endpoints: &[Value],
    url: &str,
    takes_tokens: bool,
) -> Value {
    let mut document = export(server_id, endpoints);
    document["servers"] = json!([{"url": url}]);
    if takes_tokens {
        document["components"]["securitySchemes"] =
            json!({"bearer": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}});
        document["security"] = json!([{"bearer": []}]);
    }
    let depth = |path: &str| path.matches('/').count();
    let keep = |path: &str, operation: &mut Value| {
        let verb = operation["x-agtp-method"].clone();
        let header = json!({"name": "AGTP-Method", "in": "header", "required": true, "schema": {"type": "string", "enum": [verb], "default": verb}});
        operation["parameters"]
            .as_array_mut()
            .into_iter()
            .for_each(|parameters| parameters.push(header.clone()));
        // One that found no HTTP method free was given a path that the gateway does not have.
        operation["x-agtp-path"].as_str().is_some_and(|real| depth(real) == depth(path))
    };
    if let Some(paths) = document["paths"].as_object_mut() {
        paths.retain(|path, item| {
            item.as_object_mut().is_some_and(|item| {
                item.retain(|_, operation| keep(path, operation));
                !item.is_empty()
            })
        });
    }
    document
}

fn http_methods(verb: &str, reads: bool) -> [&'static str; 3] {
    match verb {
        _ if reads => ["get", "post", "put"],
        "REMOVE" => ["delete", "post", "put"],
        "REPLACE" | "SET" => ["put", "post", "patch"],
        "MODIFY" | "UPDATE" => ["patch", "post", "put"],
        _ => ["post", "put", "patch"],
    }
}

fn operation(
    endpoint: &Value,
    id: &str,
    mut input: Value,
    path_fields: &[(&str, &str)],
    has_no_body: bool,
) -> Value {
    let mut required = input["required"].as_array().cloned().unwrap_or_default();
    let mut fields = input["properties"].as_object().cloned().unwrap_or_default();
    let mut parameters = Vec::new();
    for (field, name) in path_fields {
        required.retain(|each| each != field);
        parameters.push(json!({"name": name, "in": "path", "required": true, "schema": fields.remove(*field).unwrap_or(json!({}))}));
    }
    if has_no_body {
        let in_query = |(name, schema): (String, Value)| json!({"required": required.contains(&json!(name)), "name": name, "in": "query", "schema": schema});
        parameters.extend(std::mem::take(&mut fields).into_iter().map(in_query));
    }
    let content = |name: &str| json!({"application/json": {"schema": {"$ref": format!("#/components/schemas/{name}")}}});
    let mut operation = json!({
        "operationId": id,
        "summary": endpoint["description"],
        "parameters": parameters,
        "deprecated": endpoint.get("deprecated").is_some(),
        "responses": {
            "200": {"description": endpoint["semantic"]["outcome"], "content": content(&format!("{id}.output"))},
            "422": {"description": "Invalid input, or a declared error.", "content": content("Failure"), "x-agtp-errors": endpoint["errors"]},
        },
        "x-agtp-method": endpoint["method"],
        "x-agtp-path": endpoint["path"],
        "x-agtp-required-scopes": endpoint["required_scopes"],
        "x-agtp-semantic": endpoint["semantic"],
    });
    if endpoint["durable"] == true || endpoint["requires_approval"] == true {
        let run = json!({"type": "object", "required": ["run_id", "status"], "properties": {"run_id": {"type": "string"}, "status": {"type": "string"}}});
        operation["responses"]["202"] = json!({"description": "The request goes on as a run.", "content": {"application/json": {"schema": run}}});
    }
    if !fields.is_empty() {
        let is_required = !required.is_empty();
        input["properties"] = fields.into();
        input["required"] = required.into();
        input["$defs"] = json!({});
        operation["requestBody"] =
            json!({"required": is_required, "content": {"application/json": {"schema": input}}});
    }
    operation
}

/// A schema's references to itself now start from its place in the document.
fn reroot(schema: &Value, root: &str) -> Value {
    match schema {
        Value::Array(items) => items.iter().map(|item| reroot(item, root)).collect(),
        Value::Object(fields) => {
            let field = |(key, value): (&String, &Value)| match value
                .as_str()
                .filter(|_| key == "$ref")
                .and_then(|target| target.strip_prefix('#'))
            {
                Some(below) if below.is_empty() || below.starts_with('/') => {
                    (key.clone(), format!("{root}{below}").into())
                }
                _ => (key.clone(), reroot(value, root)),
            };
            fields.iter().map(field).collect::<Map<_, _>>().into()
        }
        other => other.clone(),
    }
}
