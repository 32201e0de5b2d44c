//! Each operation of a document becomes an endpoint that calls it, or is left out with a reason.

mod body;
mod files;
mod input;
mod operation;
mod schemas;
mod security;
mod swagger;

use std::collections::{BTreeMap, BTreeSet};

use agtp_model::{Catalog, Contract, Impact, Invalid, Router, Schema, SharedFiles, Template};
use serde_json::{Value, json};

pub use self::files::ReadFile;
use self::{files::resolve, operation::Operation, schemas::Schemas};
use crate::naming;

const HTTP_METHODS: [&str; 8] =
    ["get", "post", "put", "patch", "delete", "head", "options", "trace"];
const NOTHING_TO_CALL: &str = "the API sends it, so there is nothing to call";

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
    /// Credentials in place of the document's security schemes. A value may have `${VAR}`.
    pub headers: BTreeMap<String, String>,
    /// The methods and paths that no endpoint may have.
    pub taken: Vec<(String, Template)>,
}

/// The result of an import.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Import {
    /// What tells this API's files and variables from another's, such as `pet-store-api`.
    pub api_name: String,
    /// What was converted.
    pub converted: Vec<Converted>,
    /// What was not.
    pub left_out: Vec<LeftOut>,
    /// The definitions that the endpoints refer to, by their files' paths from the endpoints' folder.
    pub shared: SharedFiles,
}

/// One operation as an endpoint.
#[derive(Debug)]
#[non_exhaustive]
pub struct Converted {
    /// Which.
    pub operation: Label,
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
    pub operation: Label,
    /// Why.
    pub why: String,
}

/// The names of an operation.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Label {
    /// Such as `GET /pets`.
    pub text: String,
    /// Its path, its `operationId` and its tags.
    aliases: Vec<String>,
}

impl Label {
    /// Whether any of its names is `pattern`, in which `*` stands for any text. Case does not count.
    pub fn matches(&self, pattern: &str) -> bool {
        let pattern = wildmatch::WildMatch::new_case_insensitive(pattern.trim());
        self.aliases.iter().chain([&self.text]).any(|name| pattern.matches(name))
    }

    fn new(text: String, path: &str, fields: &Value) -> Self {
        let tags = fields["tags"].as_array().into_iter().flatten();
        let names = tags.chain([&fields["operationId"]]).filter_map(Value::as_str).chain([path]);
        Self { text, aliases: names.map(String::from).collect() }
    }
}

/// Converts a parsed document, whose file is named `file_name`. It fetches nothing.
pub fn import(
    mut document: Value,
    file_name: &str,
    read: ReadFile<'_>,
    options: &Options,
) -> Result<Import, Invalid> {
    let version = |key| document[key].to_string().trim_matches('"').to_owned();
    let is_swagger = version("swagger").starts_with('2');
    if !is_swagger && !version("openapi").starts_with('3') {
        return Err(Invalid::new(
            "it is neither OpenAPI 3 nor Swagger 2.0; convert it to one of those first",
        ));
    }
    files::gather(&mut document, file_name, read);
    if is_swagger {
        swagger::upgrade_top(&mut document);
    }
    let document = &document;
    let domain = naming::scope_domain(document);
    let api_name =
        options.agent.as_ref().map_or(domain.clone(), |agent| format!("{agent}-{domain}"));
    let mut importer = Importer {
        result: Import { api_name: api_name.clone(), ..Import::default() },
        schemas: Schemas::new(document, &api_name),
        router: Router::default(),
        stems: BTreeSet::new(),
        no_address: None,
    };
    for (method, path) in options.taken.iter().filter(|_| options.agent.is_none()) {
        importer.router.insert(method, path.clone(), ())?;
    }
    for (name, _) in entries(&document["webhooks"]) {
        importer
            .leave_out(Label::new(format!("webhook {name}"), name, &Value::Null), NOTHING_TO_CALL);
    }
    let paths = resolve(document, &document["paths"]).map_err(Invalid::new)?;
    for (path, item) in entries(paths) {
        let leave_out = |why| importer.leave_out(Label::new(path.clone(), path, &Value::Null), why);
        let Ok(item) = resolve(document, item).map_err(leave_out) else { continue };
        for (method, fields) in
            HTTP_METHODS.into_iter().filter_map(|method| Some((method, item.get(method)?)))
        {
            let text = format!("{} {path}", method.to_uppercase());
            let fields = resolve(document, fields).and_then(|fields| match is_swagger {
                true => swagger::upgrade_operation(document, item, fields),
                false => Ok(fields.clone()),
            });
            let item = if is_swagger { &Value::Null } else { item };
            match &fields {
                Ok(fields) => {
                    let operation = Operation {
                        document,
                        options,
                        api_name: &api_name,
                        path,
                        item,
                        method,
                        fields,
                    };
                    importer.add(Label::new(text, path, fields), &operation);
                }
                Err(why) => importer.leave_out(Label::new(text, path, &Value::Null), why),
            }
        }
    }
    importer.finish()
}

struct Importer<'d> {
    result: Import,
    schemas: Schemas<'d>,
    router: Router<()>,
    stems: BTreeSet<String>,
    /// Why an operation had no address. It is the import's fault if none had one.
    no_address: Option<Invalid>,
}

impl Importer<'_> {
    fn add(&mut self, label: Label, operation: &Operation<'_>) {
        for (name, _) in entries(&operation.fields["callbacks"]) {
            let text = format!("callback {name} of {}", label.text);
            self.leave_out(Label { text, ..label.clone() }, NOTHING_TO_CALL);
        }
        let mut review = Vec::new();
        let base_url =
            operation.base_url(&mut review).map_err(|why| self.no_address.insert(why).to_string());
        let converted = base_url.and_then(|url| {
            operation.convert(&url, &mut self.schemas, &mut self.router, &mut review)
        });
        match converted {
            Ok(endpoint) => {
                let file_stem = self.file_stem(&endpoint);
                self.result.converted.push(Converted {
                    operation: label,
                    file_stem,
                    endpoint,
                    review,
                });
            }
            Err(why) => self.leave_out(label, why),
        }
    }

    fn leave_out(&mut self, operation: Label, why: impl ToString) {
        self.result.left_out.push(LeftOut { operation, why: why.to_string() });
    }

    fn file_stem(&mut self, endpoint: &Value) -> String {
        let words = ["path", "method"]
            .map(|key| naming::identifier(endpoint[key].as_str().unwrap_or_default()));
        let words = words.join("_").to_lowercase();
        let mut stem = Vec::from_iter(words.split('_').filter(|word| !word.is_empty())).join("-");
        while !self.stems.insert(stem.clone()) {
            stem.push('_');
        }
        stem
    }

    /// Checks each schema and handler as the host will, so that no endpoint is written that would stop it.
    fn finish(self) -> Result<Import, Invalid> {
        let Self { mut result, schemas, no_address, .. } = self;
        if let Some(why) = no_address.filter(|_| result.converted.is_empty()) {
            return Err(why);
        }
        result.shared = schemas.into_files();
        let compile = |schema: &Value, is_output| {
            Schema::with_shared(schema.clone(), &result.shared, is_output)
        };
        result.converted.retain_mut(|each| {
            if let Err(why) = compile(&each.endpoint["output_schema"], true) {
                each.endpoint["output_schema"] = json!({});
                each.review.push(format!("The output may be anything, since {why}."));
            }
            let input = compile(&each.endpoint["input_schema"], false);
            let fault = input.and_then(|input| check_handler(&each.endpoint, input)).err();
            let left_out = fault
                .as_ref()
                .map(|why| LeftOut { operation: each.operation.clone(), why: why.to_string() });
            result.left_out.extend(left_out);
            fault.is_none()
        });
        Ok(result)
    }
}

fn check_handler(endpoint: &Value, input: Schema) -> Result<(), Invalid> {
    let schemas = (input, Schema::new(json!({}))?);
    let mut contract =
        Contract::new(("QUERY", "/"), "Any.", Impact::Informational, schemas, Catalog::standard())?;
    contract.errors = serde_json::from_value(endpoint["errors"].clone()).map_err(Invalid::new)?;
    let mut handler = endpoint["handler"].clone();
    handler.as_object_mut().map(|fields| fields.remove("type"));
    let declared: agtp_upstream::Declaration =
        serde_json::from_value(handler).map_err(Invalid::new)?;
    declared.faults(&contract).first().map_or(Ok(()), |(_, fault)| Err(Invalid::new(fault)))
}

fn entries(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table.as_object().into_iter().flatten().filter(|(name, _)| !name.starts_with("x-"))
}
