//! Each operation of a document becomes an endpoint that calls it, or is left out with a reason.

use std::collections::BTreeSet;

use agtp_model::{Catalog, Contract, Impact, Invalid, Reason, Router, Schema, Template};
use serde_json::{Map, Value, json};

use crate::{
    input::{Input, json_in, kinds},
    naming,
    schemas::{Converter, resolve},
};

const HTTP_METHODS: [&str; 8] =
    ["get", "post", "put", "patch", "delete", "head", "options", "trace"];

/// What the document does not say.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Where the API is, in place of the document's `servers`.
    pub base_url: Option<String>,
    /// The agent to mount the endpoints on, in place of the host's own.
    pub agent: Option<String>,
    /// Makes the endpoints need `DOMAIN:read` or `DOMAIN:write`.
    pub scope_domain: Option<String>,
}

/// The result of an import.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Import {
    /// What was converted.
    pub converted: Vec<Converted>,
    /// What was not.
    pub left_out: Vec<LeftOut>,
}

/// One operation as an endpoint.
#[derive(Debug)]
#[non_exhaustive]
pub struct Converted {
    /// The operation, such as `GET /pets`.
    pub operation: String,
    /// A name for its file, without an ending. No two are the same.
    pub file_stem: String,
    /// The fields of its endpoint file.
    pub endpoint: Value,
    /// The guesses that a person should check.
    pub review: Vec<String>,
}

/// An operation, webhook or callback that has no endpoint.
#[derive(Debug)]
#[non_exhaustive]
pub struct LeftOut {
    /// Which.
    pub operation: String,
    /// Why.
    pub why: String,
}

struct Operation<'d> {
    document: &'d Value,
    path: &'d str,
    item: &'d Value,
    method: &'static str,
    fields: &'d Value,
}

/// Converts a parsed document. It reads no other file, and fetches nothing.
pub fn import(document: &Value, options: &Options) -> Result<Import, Invalid> {
    let version =
        document["openapi"].as_str().map_or(document["openapi"].to_string(), String::from);
    if !["3.0", "3.1"].iter().any(|known| version.starts_with(known)) {
        return Err(Invalid::new("it is not OpenAPI 3.0 or 3.1; convert it to one of those first"));
    }
    let mut result = Import::default();
    let mut router = Router::default();
    let mut stems = BTreeSet::new();
    let entries = |value| {
        Value::as_object(value).into_iter().flatten().filter(|(name, _)| !name.starts_with("x-"))
    };
    let mut leave_out =
        |operation, why: &str| result.left_out.push(LeftOut { operation, why: why.to_owned() });
    entries(&document["webhooks"]).for_each(|(name, _)| {
        leave_out(format!("webhook {name}"), "the API sends it, so there is nothing to call")
    });
    for (path, item) in entries(&document["paths"]) {
        let Ok(item) = resolve(document, item).map_err(|why| leave_out(path.clone(), &why)) else {
            continue;
        };
        for (method, fields) in
            HTTP_METHODS.into_iter().filter_map(|method| Some((method, item.get(method)?)))
        {
            let operation = Operation { document, path, item, method, fields };
            let label = format!("{} {path}", method.to_uppercase());
            entries(&fields["callbacks"]).for_each(|(name, _)| {
                leave_out(
                    format!("callback {name} of {label}"),
                    "the API sends it, so there is nothing to call",
                )
            });
            let mut review = Vec::new();
            let base = operation.base_url(options, &mut review)?;
            match operation.convert(&base, options, &mut router, &mut review) {
                Ok(endpoint) => {
                    let words = [&endpoint["path"], &endpoint["method"]]
                        .map(|text| naming::identifier(text.as_str().unwrap_or_default()))
                        .join("_");
                    let mut file_stem = words
                        .to_lowercase()
                        .split('_')
                        .filter(|word| !word.is_empty())
                        .collect::<Vec<_>>()
                        .join("-");
                    while !stems.insert(file_stem.clone()) {
                        file_stem.push('_');
                    }
                    review.dedup();
                    result.converted.push(Converted {
                        operation: label,
                        file_stem,
                        endpoint,
                        review,
                    });
                }
                Err(why) => leave_out(label, &why),
            }
        }
    }
    Ok(result)
}

impl Operation<'_> {
    fn base_url(&self, options: &Options, review: &mut Vec<String>) -> Result<String, Invalid> {
        let server = [self.fields, self.item, self.document]
            .into_iter()
            .find_map(|level| level["servers"].get(0))
            .unwrap_or(&Value::Null);
        let variables = server["variables"].as_object().into_iter().flatten();
        let fill = |url: String, (name, variable): (&String, &Value)| {
            url.replace(&format!("{{{name}}}"), variable["default"].as_str().unwrap_or_default())
        };
        let stated = variables.fold(server["url"].as_str().unwrap_or_default().to_owned(), fill);
        let url = match (&options.base_url, stated.strip_prefix("http://")) {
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

    fn convert(
        &self,
        base: &str,
        options: &Options,
        router: &mut Router<()>,
        review: &mut Vec<String>,
    ) -> Result<Value, String> {
        if self.method == "trace" || !self.path.starts_with('/') || self.path.contains('#') {
            return Err("an external service cannot send such a request".to_owned());
        }
        let parameters: Vec<_> = [self.item, self.fields]
            .into_iter()
            .filter_map(|level| level["parameters"].as_array())
            .flatten()
            .collect();
        let mut input = Input::of(
            self.document,
            &parameters,
            &self.fields["requestBody"],
            self.path,
            ["post", "put", "patch"].contains(&self.method),
        )?;
        let mut handler = input.placement.take();
        let path_fields = std::mem::take(&mut input.path_fields);
        let (input_schema, notes) = input.finish();
        review.extend(notes);
        let output_schema = self.output(review)?;

        let compile =
            |schema: &Value| Schema::new(schema.clone()).map_err(|cause| cause.to_string());
        let schemas = (compile(&input_schema)?, compile(&output_schema)?);
        let is_free = |(verb, path): &(String, String)| {
            Template::parse(path, Catalog::standard())
                .and_then(|template| router.insert(verb, template, ()))
                .is_ok()
        };
        let (verb, path) = naming::candidates(self.method, self.path, &path_fields)
            .into_iter()
            .find(is_free)
            .ok_or("every name for it is taken by another operation")?;
        let reads = ["get", "head", "options"].contains(&self.method);
        let impact = if reads { Impact::Informational } else { Impact::Irreversible };
        let text = ["summary", "description", "operationId"].into_iter().find_map(|key| {
            self.fields[key].as_str()?.lines().find(|line| !line.trim().is_empty())
        });
        let description = text
            .map_or(format!("Calls {} {}.", self.method.to_uppercase(), self.path), |text| {
                text.trim().to_owned()
            });
        let mut semantic =
            Contract::new((&verb, &path), &description, impact, schemas, Catalog::standard())
                .map_err(|cause| cause.to_string())?
                .semantic;
        semantic.confidence = 0.5;
        semantic.is_idempotent = !["post", "patch"].contains(&self.method);
        review.insert(
            0,
            format!("{verb} {path} and the semantic block, above all its impact, are guesses."),
        );

        let error_map = self.error_map();
        let errors: BTreeSet<_> = Reason::UPSTREAM
            .map(Reason::as_str)
            .into_iter()
            .chain(error_map.values().filter_map(Value::as_str))
            .collect();
        let url = path_fields.iter().fold(self.path.replace(' ', "%20"), |url, (name, field)| {
            url.replace(&format!("{{{name}}}"), &format!("{{{field}}}"))
        });
        let common = json!({"type": "external_service", "url": format!("{base}{url}"), "method": self.method.to_uppercase(), "timeout_seconds": 30, "error_map": error_map});
        common
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| handler[key] = value.clone());
        let mut successes =
            self.responses().filter(|(status, _)| status.starts_with('2')).peekable();
        let has_no_body = |(_, response)| {
            resolve(self.document, response).is_ok_and(|response| response["content"].is_null())
        };
        if !reads && successes.peek().is_some() && successes.all(has_no_body) {
            handler["ignore_body"] = true.into();
            review.push("The document gives its answer no body, so any is ignored.".to_owned());
        }
        review.extend(self.credentials());
        let scope = options
            .scope_domain
            .as_ref()
            .map(|domain| format!("{domain}:{}", if reads { "read" } else { "write" }));
        review.extend(scope.is_none().then(|| {
            "It needs no scope, so any agent of the host may call it; set required_scopes."
                .to_owned()
        }));

        let mut endpoint = json!({
            "method": verb,
            "path": path,
            "description": description,
            "agent": options.agent,
            "namespace": self.fields["tags"][0].as_str(),
            "required_scopes": scope.as_slice(),
            "errors": errors,
            "deprecated": (self.fields["deprecated"] == true).then(|| json!({"deprecated_in": self.document["info"]["version"].to_string().trim_matches('"')})),
            "semantic": semantic,
            "input_schema": input_schema,
            "output_schema": output_schema,
            "handler": handler,
        });
        endpoint
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|_, value| !value.is_null()));
        Ok(endpoint)
    }

    fn responses(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.fields["responses"].as_object().into_iter().flatten()
    }

    /// An empty body arrives as an empty object.
    fn output(&self, review: &mut Vec<String>) -> Result<Value, String> {
        let mut converter = Converter::new(self.document, "writeOnly");
        let mut shapes = Vec::new();
        for (_, response) in self.responses().filter(|(status, _)| status.starts_with('2')) {
            let content = resolve(self.document, response)?["content"]
                .as_object()
                .filter(|content| !content.is_empty() && self.method != "head");
            let shape = match content
                .map(|content| {
                    json_in(content).ok_or(format!("it answers with {}, not JSON", kinds(content)))
                })
                .transpose()?
            {
                Some((_, chosen)) => converter.convert(&chosen["schema"]),
                None => json!({}),
            };
            shapes.extend((!shapes.contains(&shape)).then_some(shape));
        }
        let root = match &shapes[..] {
            [one @ Value::Object(_)] => one.clone(),
            [] | [_] => json!({}),
            _ => json!({"anyOf": shapes}),
        };
        let output = converter.finish(root);
        review.extend(converter.review);
        Ok(output)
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

    /// Left to a person, since a variable that is not set would stop the host.
    fn credentials(&self) -> Vec<String> {
        let needed = self.fields.get("security").unwrap_or(&self.document["security"])[0]
            .as_object()
            .into_iter()
            .flatten();
        let advise = |(name, _): (&String, _)| {
            let scheme = &self.document["components"]["securitySchemes"][name];
            let variable = naming::identifier(name).to_uppercase();
            let header = match (scheme["in"].as_str(), scheme["scheme"].as_str()) {
                (Some("header"), _) => format!("{} = \"${{{variable}}}\"", scheme["name"]),
                (Some(place), _) => {
                    return format!(
                        "The API wants {name} in the {place}, but secrets can go only in headers."
                    );
                }
                (None, Some("basic")) => format!("Authorization = \"Basic ${{{variable}}}\""),
                (None, _) => format!("Authorization = \"Bearer ${{{variable}}}\""),
            };
            format!("The API wants credentials; add to the handler's headers: {header}")
        };
        needed.map(advise).collect()
    }
}
