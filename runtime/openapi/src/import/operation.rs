//! One operation as the fields of an endpoint file.

use std::collections::BTreeSet;

use agtp_model::{Catalog, Impact, Invalid, Reason, Router, Semantic, Template, encode_segment};
use serde_json::{Map, Value, json};

use super::{
    Options,
    body::{essence, is_json},
    files::resolve,
    input::Input,
    schemas::{Schemas, Use},
    security::Security,
};
use crate::naming;

pub(super) struct Operation<'a> {
    pub(super) document: &'a Value,
    pub(super) options: &'a Options,
    pub(super) api_name: &'a str,
    pub(super) path: &'a str,
    /// What the operations of its path share.
    pub(super) item: &'a Value,
    pub(super) method: &'static str,
    pub(super) fields: &'a Value,
}

impl Operation<'_> {
    pub(super) fn base_url(&self, review: &mut Vec<String>) -> Result<String, Invalid> {
        let server = [self.fields, self.item, self.document]
            .into_iter()
            .find_map(|level| level["servers"].get(0))
            .unwrap_or(&Value::Null);
        let variables = server["variables"].as_object().into_iter().flatten();
        let fill = |url: String, (name, variable): (&String, &Value)| {
            url.replace(&format!("{{{name}}}"), variable["default"].as_str().unwrap_or_default())
        };
        let stated = variables.fold(server["url"].as_str().unwrap_or_default().to_owned(), fill);
        let url = match (&self.options.base_url, stated.strip_prefix("http://")) {
            (Some(given), _) => given.clone(),
            (None, Some(rest)) => {
                review.push(
                    "The document says http://, which is not allowed, so the URL has https://."
                        .to_owned(),
                );
                format!("https://{rest}")
            }
            (None, None) => stated,
        };
        if !url.starts_with("https://") || url.contains(['{', '?', '#', '@', ' ']) {
            return Err(Invalid::new(
                "there is no plain https:// address for the API; give one with --base-url",
            ));
        }
        Ok(url.trim_end_matches('/').to_owned())
    }

    pub(super) fn convert(
        &self,
        base_url: &str,
        schemas: &mut Schemas<'_>,
        router: &mut Router<()>,
        review: &mut Vec<String>,
    ) -> Result<Value, String> {
        // What follows a # only tells two operations of one path apart.
        let their_path = self.path.split('#').next().unwrap_or_default();
        if self.method == "trace" || !their_path.starts_with('/') {
            return Err("an external service cannot send such a request".to_owned());
        }
        let security = Security { document: self.document, api_name: self.api_name, base_url };
        // Headers from the command line stand for whatever the document asks for.
        let credentials = match self.options.headers.is_empty() {
            true => security.credentials(self.fields, review),
            false => json!({"headers": self.options.headers}),
        };
        let input = self.input(their_path, &credentials, schemas, review);
        let links = schemas.finish();
        let (input_schema, mut handler, path_fields) = input?;
        if let Some(why) = links.unread.first() {
            return Err(why.clone());
        }
        review.extend(links.review);
        let output_schema = self.output(schemas, &mut handler);
        review.extend(
            schemas
                .finish()
                .unread
                .iter()
                .map(|why| format!("A part of the output may be anything, since {why}.")),
        );

        let is_free = |(verb, path): &(String, String)| {
            Template::parse(path, Catalog::standard())
                .and_then(|template| router.insert(verb, template, ()))
                .is_ok()
        };
        let without_query = their_path.split('?').next().unwrap_or_default();
        let (verb, path) = naming::candidates(self.method, without_query, &path_fields)
            .into_iter()
            .find(is_free)
            .ok_or("every name for it is taken by another operation")?;
        review.insert(
            0,
            format!("{verb} {path} and the semantic block, above all its impact, are guesses."),
        );

        let error_map = self.error_map();
        let upstream_errors = Reason::UPSTREAM.map(Reason::as_str).into_iter();
        let errors = BTreeSet::from_iter(
            upstream_errors.chain(error_map.values().filter_map(Value::as_str)),
        );
        let url = path_fields.iter().fold(escape(their_path), |url, (name, field)| {
            url.replace(&format!("{{{}}}", escape(name)), &format!("{{{field}}}"))
        });
        let common = json!({
            "type": "external_service", "url": format!("{base_url}{url}"), "method": self.method.to_uppercase(),
            "timeout_seconds": 30, "error_map": error_map, "strict_output": false, "credentials": credentials,
        });
        without_nulls(common).into_iter().for_each(|(key, value)| handler[key] = value);
        let action = if self.reads() { "read" } else { "write" };
        let scope = self.options.scope_domain.as_ref().map(|domain| format!("{domain}:{action}"));
        if scope.is_none() {
            review.push(
                "It needs no scope, so any agent of the host may call it; set required_scopes."
                    .to_owned(),
            );
        }
        let description = self.description();
        let version = self.document["info"]["version"].to_string();
        let endpoint = json!({
            "method": verb,
            "path": path,
            "description": description,
            "agent": self.options.agent,
            "namespace": self.fields["tags"][0].as_str(),
            "required_scopes": scope.as_slice(),
            "errors": errors,
            "deprecated": (self.fields["deprecated"] == true).then(|| json!({"deprecated_in": version.trim_matches('"')})),
            "semantic": self.semantic(&verb, &description),
            "input_schema": input_schema,
            "output_schema": output_schema,
            "handler": handler,
        });
        Ok(without_nulls(endpoint).into())
    }

    /// The input's schema, the handler's keys that place its fields, and each path parameter's field.
    fn input(
        &self,
        path: &str,
        credentials: &Value,
        schemas: &mut Schemas<'_>,
        review: &mut Vec<String>,
    ) -> Result<(Value, Value, naming::PathFields), String> {
        let levels = [self.item, self.fields].into_iter();
        let parameters =
            Vec::from_iter(levels.filter_map(|level| level["parameters"].as_array()).flatten());
        let is_a_credential = |place: &str, name: &str| {
            let table = credentials[if place == "header" { "headers" } else { place }].as_object();
            table.is_some_and(|table| table.keys().any(|key| key.eq_ignore_ascii_case(name)))
        };
        let mut input = Input::of(schemas, &parameters, path, is_a_credential)?;
        input.add_body(
            &self.fields["requestBody"],
            ["post", "put", "patch"].contains(&self.method),
        )?;
        review.append(&mut input.review);
        Ok((input.schema(), input.placement, input.path_fields))
    }

    fn reads(&self) -> bool {
        ["get", "head", "options"].contains(&self.method)
    }

    fn description(&self) -> String {
        let first_line =
            |key| self.fields[key].as_str()?.lines().map(str::trim).find(|line| !line.is_empty());
        let text = ["summary", "description", "operationId"].into_iter().find_map(first_line);
        text.map_or(format!("Calls {} {}.", self.method.to_uppercase(), self.path), String::from)
    }

    fn semantic(&self, verb: &str, description: &str) -> Option<Semantic> {
        let impact = if self.reads() { Impact::Informational } else { Impact::Irreversible };
        let mut semantic =
            Semantic::implied(description, Catalog::standard().category(verb)?, impact);
        semantic.confidence = 0.5;
        semantic.is_idempotent = !["post", "patch"].contains(&self.method);
        Some(semantic)
    }

    fn responses(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.fields["responses"].as_object().into_iter().flatten()
    }

    /// The output's schema. What to ask for, and which headers to pass on, goes in `handler`.
    fn output(&self, schemas: &mut Schemas<'_>, handler: &mut Value) -> Value {
        let mut shapes = Vec::new();
        let (mut media_types, mut headers) = (BTreeSet::new(), BTreeSet::new());
        for (_, response) in self.responses().filter(|(status, _)| status.starts_with('2')) {
            let response = resolve(self.document, response).unwrap_or(&Value::Null);
            headers.extend(response["headers"].as_object().into_iter().flat_map(Map::keys));
            let content = response["content"].as_object().filter(|_| self.method != "head");
            let rank =
                |name: &str| (essence(name) != "application/json", !is_json(name), name != "*/*");
            let shape = match content.into_iter().flatten().min_by_key(|(name, _)| rank(name)) {
                Some((name, chosen)) if is_json(name) || name == "*/*" => {
                    media_types.insert(if name.contains('*') {
                        "application/json, */*".to_owned()
                    } else {
                        essence(name)
                    });
                    schemas.convert(&chosen["schema"], Use::Response)
                }
                Some(_) => {
                    media_types
                        .extend(content.into_iter().flat_map(Map::keys).map(|name| essence(name)));
                    let text = json!({"type": "string"});
                    json!({"type": "object", "properties": {"content_type": text, "text": text, "base64": text}})
                }
                None => json!({}),
            };
            shapes.extend((!shapes.contains(&shape)).then_some(shape));
        }
        let accept = Vec::from_iter(media_types).join(", ");
        if accept.is_empty() && self.reads() {
            handler["headers"]["Accept"] = "application/json, */*".into();
        } else if !["", "application/json"].contains(&accept.as_str()) && !accept.contains('$') {
            handler["headers"]["Accept"] = accept.into();
        }
        headers.retain(|name| {
            !["set-cookie", "link", "content-type", "content-length"]
                .contains(&&*name.to_lowercase())
        });
        if !headers.is_empty() {
            handler["response_headers"] = json!(headers);
        }
        match &shapes[..] {
            [one @ Value::Object(_)] => one.clone(),
            [] | [_] => json!({}),
            _ => json!({"anyOf": shapes}),
        }
    }

    fn error_map(&self) -> Map<String, Value> {
        let name = |status: u16| match status {
            400 => Some("bad_request".to_owned()),
            401 | 403 | ..400 | 500.. => None,
            404 => Some("not_found".to_owned()),
            409 => Some("conflict".to_owned()),
            422 => Some("unprocessable".to_owned()),
            429 => Some("too_many_requests".to_owned()),
            other => Some(format!("status_{other}")),
        };
        self.responses()
            .filter_map(|(status, _)| Some((status.clone(), name(status.parse().ok()?)?.into())))
            .collect()
    }
}

/// Encodes what a URL cannot hold, and the `$` of what would read as a variable.
fn escape(path: &str) -> String {
    let each = |c: char| match c.is_ascii_graphic() && !"\"<>\\^`|".contains(c) {
        true => c.to_string(),
        false => encode_segment(&c.to_string()),
    };
    path.chars().map(each).collect::<String>().replace("${", "%24{")
}

fn without_nulls(object: Value) -> Map<String, Value> {
    let Value::Object(mut fields) = object else { return Map::new() };
    fields.retain(|_, value| !value.is_null());
    fields
}
