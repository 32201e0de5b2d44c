//! The files in `endpoints/`: one endpoint each, in TOML, JSON or YAML. What a module of `handlers/`
//! declares is read as such a file too.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    time::Duration,
};

use agtp_model::{
    AgentName, Approval, Catalog, Contract, HandlerType, Impact, Period, Schema, Semantic,
    Template, quote,
};
use agtp_recipes::run::FAILED;
use agtp_workers::{Declaration, Language};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{
    Findings,
    reference::{self, InputFields},
    shared_schemas::{SCHEMAS_FOLDER, SharedSchemas},
    source::{SourceFile, ending},
    text,
};
use crate::error::Error;

const KEYS: [&str; 26] = [
    "min_trust_tier",
    "requires_governance_token",
    "price",
    "action",
    "payload_type",
    "method",
    "path",
    "description",
    "semantic",
    "input_schema",
    "output_schema",
    "input",
    "output",
    "errors",
    "handler",
    "required_scopes",
    "namespace",
    "deprecated",
    "agent",
    "kind",
    "timeout_seconds",
    "private",
    "durable",
    "concurrent",
    "approval",
    "keep_bodies",
];

/// Who serves an endpoint.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum MountPoint {
    /// First, so that kinds are whole before agents build on them.
    Kind(String),
    Agent(AgentName),
    Host,
}

/// A checked endpoint, and what is to run it.
pub(crate) struct EndpointFile {
    pub(crate) source: SourceFile,
    pub(crate) owner: MountPoint,
    pub(crate) contract: Contract,
    pub(crate) handler_source: HandlerSource,
    pub(crate) timeout: Option<Duration>,
    pub(crate) is_private: bool,
    /// The language of the module that has declared it, if it has no file.
    pub(crate) declared_in: Option<Language>,
}

pub(crate) enum HandlerSource {
    Function(String),
    Recipe(String),
    Upstream(Box<agtp_upstream::Declaration>),
}

/// Hidden files and an editor's locks and backups are not ours. Anything else that is passed over
/// gets a warning.
pub fn endpoint_paths(root: &Path, findings: &mut Findings) -> Result<Vec<PathBuf>, Error> {
    let folder = root.join("endpoints");
    let listed = fs::read_dir(&folder)
        .and_then(|files| files.map(|file| Ok(file?.path())).collect::<Result<Vec<_>, _>>());
    let mut paths = match listed {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
        listed => listed.map_err(|cause| {
            Error::file(&folder, format!("it cannot be listed ({cause}); check its permissions"))
        })?,
    };
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let ending = ending(path);
        let is_litter = name.starts_with(['.', '~', '#']) || name.ends_with('~') || matches!(ending.as_str(), "bak" | "orig" | "swp" | "tmp" | "md");
        let is_ours = !path.is_dir() && matches!(ending.as_str(), "toml" | "json" | "yaml" | "yml");
        if !is_litter && !is_ours && name != SCHEMAS_FOLDER {
            findings.warnings.push(Error::file(path, "it is not read; an endpoint file lies directly in endpoints/, and ends with .toml, .json or .yaml"));
        }
        is_ours && !is_litter
    });
    paths.sort();
    Ok(paths)
}

/// An endpoint file's fields, which may be under `endpoint`.
pub fn read_fields(path: &Path) -> Result<(SourceFile, Map<String, Value>), Error> {
    let (source, value) = SourceFile::read(path)?;
    let Value::Object(mut fields) = value else {
        return Err(source.fault(&[], "it holds no endpoint; give it named fields, or remove it"));
    };
    match (fields.remove("endpoint"), fields.keys().next()) {
        (None, _) => Ok((source, fields)),
        (Some(Value::Object(fields)), None) => Ok((source, fields)),
        (Some(Value::Object(_)), Some(stray)) => Err(source.fault(
            &[stray],
            format!("{} is outside [endpoint]; move it under that", quote(stray)),
        )),
        (Some(_), _) => Err(source.fault(
            &["endpoint"],
            "endpoint is not one table; give each endpoint a file of its own",
        )),
    }
}

impl EndpointFile {
    /// The endpoint, if it has no fault.
    pub(crate) fn read(
        path: &Path,
        catalog: &Catalog,
        shared: &SharedSchemas,
        findings: &mut Findings,
    ) -> Option<Self> {
        let (source, fields) = findings.keep(read_fields(path))?;
        Reader { source: &source, fields, declared_in: None, shared, findings }.faultless(catalog)
    }

    /// The same for one that stands beside its function. Its semantic block need only have an impact.
    pub(crate) fn declared(
        root: &Path,
        language: Language,
        declaration: Declaration,
        catalog: &Catalog,
        shared: &SharedSchemas,
        findings: &mut Findings,
    ) -> Option<Self> {
        let Declaration { file, line, reference, mut fields } = declaration;
        let text = |key| fields.get(key).and_then(Value::as_str).unwrap_or_default();
        // An unknown method is refused by itself, so any capability will do for it.
        let capability = catalog
            .category(&text("method").trim().to_ascii_uppercase())
            .or(Catalog::standard().category("QUERY"))?;
        let stated = fields.get("semantic").and_then(Value::as_object).cloned().unwrap_or_default();
        let impact =
            stated.get("impact").and_then(|impact| serde_json::from_value(impact.clone()).ok());
        let mut semantic = json!(Semantic::implied(
            text("description"),
            capability,
            impact.unwrap_or(Impact::Irreversible)
        ));
        stated.into_iter().for_each(|(key, value)| semantic[key] = value);
        fields.insert("semantic".to_owned(), semantic);
        fields.insert(
            "handler".to_owned(),
            json!({"type": "registered_function", "function": reference}),
        );
        let source = SourceFile::at_line(root.join(file), line);
        Reader { source: &source, fields, declared_in: Some(language), shared, findings }
            .faultless(catalog)
    }
}

struct Reader<'a> {
    source: &'a SourceFile,
    fields: Map<String, Value>,
    declared_in: Option<Language>,
    shared: &'a SharedSchemas,
    findings: &'a mut Findings,
}

impl Reader<'_> {
    fn faultless(mut self, catalog: &Catalog) -> Option<EndpointFile> {
        let earlier = self.findings.faults.len();
        self.endpoint(catalog).filter(|_| self.findings.faults.len() == earlier)
    }

    /// Every part is read before any is needed, so that all faults are found.
    fn endpoint(&mut self, catalog: &Catalog) -> Option<EndpointFile> {
        for unknown in self.fields.keys().filter(|key| !KEYS.contains(&key.as_str())) {
            let message =
                format!("unknown field `{unknown}`, expected one of `{}`", KEYS.join("`, `"));
            self.findings.faults.push(self.source.fault(&[unknown], text::advise(&message)));
        }
        let method = self.method(catalog);
        let path = self
            .required::<String>("path")
            .and_then(|path| self.check("path", Template::parse(path.trim(), catalog)));
        let description = self.required::<String>("description");
        let semantic = self.semantic();
        // A file with field lists leaves out the list that would be empty.
        if ["input", "output"].iter().any(|key| self.fields.contains_key(*key)) {
            for (listed, whole, empty) in
                [("input", "input_schema", json!({})), ("output", "output_schema", json!([]))]
            {
                if !self.fields.contains_key(whole) {
                    self.fields.entry(listed).or_insert(empty);
                }
            }
        }
        let input = self.input_schema();
        let handler_source = self.handler_source();
        let output_may_drift = matches!(&handler_source, Some(HandlerSource::Upstream(declared)) if declared.output_may_drift());
        let output = self.output_schema(output_may_drift);
        let owner = self.owner();
        if let Some(list) =
            self.fields.get_mut("errors").and_then(|errors| errors.get_mut("list")).map(Value::take)
        {
            self.fields["errors"] = list;
        }
        let errors = self.optional("errors");
        let scopes = self.optional("required_scopes");
        let namespace = self.optional("namespace");
        let deprecated = self.optional("deprecated");
        let timeout = self.timeout();
        let is_private = self.optional("private");

        let action = self.optional("action");
        let payload_type = self.optional("payload_type");
        let min_trust_tier = self.optional("min_trust_tier");
        let price = self.optional("price");
        let is_governed = self.optional("requires_governance_token");
        let is_durable = self.optional("durable").unwrap_or(false);
        let is_concurrent = self.optional("concurrent").unwrap_or(false);
        let approval = self.approval();
        let keep_bodies = self.optional::<Period>("keep_bodies");
        if is_concurrent && !is_durable {
            self.refuse::<()>(
                "concurrent",
                "concurrent is for durable handlers; add durable = true, or leave it out",
            );
        }
        if is_durable
            && handler_source
                .as_ref()
                .is_some_and(|source| !matches!(source, HandlerSource::Function(_)))
        {
            self.refuse::<()>("durable", "only a registered_function can be durable; leave it out, since a recipe is durable anyway and an outside API is called from a step or a recipe");
        }
        let semantic = semantic?;
        let contract = Contract::new(
            (&method?, path?.as_str()),
            &description?,
            semantic.impact,
            (input?, output?),
            catalog,
        );
        let mut contract = self.check("path", contract)?;
        let handler_source = handler_source?;
        contract.semantic = semantic;
        contract.namespace = namespace;
        contract.deprecated = deprecated;
        contract.errors = errors.unwrap_or_default();
        contract.required_scopes = scopes.unwrap_or_default();
        contract.action = action.unwrap_or(contract.action);
        contract.payload_type = payload_type;
        contract.min_trust_tier = min_trust_tier;
        contract.price = price.unwrap_or_default();
        contract.requires_governance_token = is_governed.unwrap_or(false);
        contract.is_durable = is_durable;
        contract.is_concurrent = is_concurrent;
        contract.keep_bodies_seconds = keep_bodies.map(|time| time.get().as_secs().max(1));
        contract.approval = approval;
        if let Some(approval) = &contract.approval {
            self.check("when", approval.check_against(&contract.input_schema));
        }
        contract.output_may_drift = output_may_drift;
        contract.handler = match handler_source {
            HandlerSource::Function(_) => HandlerType::RegisteredFunction,
            HandlerSource::Recipe(_) => HandlerType::Composition,
            HandlerSource::Upstream(_) => HandlerType::ExternalService,
        };
        if contract.handler == HandlerType::Composition
            && !contract.errors.iter().any(|error| error == FAILED)
        {
            self.refuse::<()>(
                "errors",
                format!("a composition may fail with {FAILED}; add that to errors"),
            );
        }
        Some(EndpointFile {
            source: self.source.clone(),
            owner: owner?,
            contract,
            handler_source,
            timeout,
            is_private: is_private.unwrap_or(false),
            declared_in: self.declared_in,
        })
    }

    /// Under another catalog than the standard one, a verb that it lacks counts as removed.
    fn method(&mut self, catalog: &Catalog) -> Option<String> {
        let method = self.required::<String>("method")?.trim().to_ascii_uppercase();
        if catalog.contains(&method) {
            return Some(method);
        }
        let remedy = catalog.suggest(&method);
        let fault = format!(
            "{} is not in the method catalog, version {}; use {}",
            quote(&method),
            catalog.version(),
            remedy.unwrap_or("one of its verbs, which `agtp-host catalog list` shows, or have the host list it in [policies.methods] custom")
        );
        let standard = Catalog::standard();
        if remedy.is_none()
            && (standard.contains(&method) || catalog.version() != standard.version())
        {
            self.findings.skipped.push(
                self.source
                    .fault(&["method"], format!("{fault}. Until then this endpoint is skipped")),
            );
            return None;
        }
        self.refuse("method", fault)
    }

    fn semantic(&mut self) -> Option<Semantic> {
        let semantic: Semantic = self.required("semantic")?;
        if !(0.0..=1.0).contains(&semantic.confidence) {
            self.refuse::<()>(
                "confidence",
                "confidence is out of range; give a number from 0 to 1",
            );
        }
        Some(semantic)
    }

    fn input_schema(&mut self) -> Option<Schema> {
        let (key, mut schema) =
            self.either_form("input", "input_schema", |fields: InputFields| fields.schema())?;
        let is_strict = schema.as_object_mut().is_some_and(|schema| {
            *schema.entry("additionalProperties").or_insert(false.into()) == false
                && schema.get("type").is_some_and(|name| name == "object")
        });
        // That is the schema of a plain `dict`, or of a library that checks the input by itself.
        let takes_anything =
            self.declared_in.is_some() && schema.get("type").is_some_and(|name| name == "object");
        if !is_strict && takes_anything {
            let warning = "its schema takes any field, so callers and models cannot learn what to send; name the input's fields in a type that gives a JSON Schema";
            self.findings.warnings.push(self.source.fault(&[key], warning));
        } else if !is_strict {
            return self.refuse(key, "input_schema must refuse unknown fields; give it type = \"object\", and additionalProperties = false or none");
        }
        self.check(
            key,
            self.shared.compile(schema, false).map_err(|cause| format!("{key}: {cause}")),
        )
    }

    fn output_schema(&mut self, may_drift: bool) -> Option<Schema> {
        let (key, schema) = self.either_form("output", "output_schema", |fields| {
            reference::object_of(fields, Vec::new())
        })?;
        self.check(
            key,
            self.shared.compile(schema, may_drift).map_err(|cause| format!("{key}: {cause}")),
        )
    }

    /// A schema, given whole or as a list of fields.
    fn either_form<L: DeserializeOwned>(
        &mut self,
        listed: &'static str,
        whole: &'static str,
        convert: impl FnOnce(L) -> Result<Value, agtp_model::Invalid>,
    ) -> Option<(&'static str, Value)> {
        match (self.fields.contains_key(listed), self.fields.remove(whole)) {
            (true, Some(_)) => {
                self.refuse(listed, format!("it has both {listed} and {whole}; keep one"))
            }
            (true, None) => self
                .optional(listed)
                .and_then(|fields| self.check(listed, convert(fields)))
                .map(|schema| (listed, schema)),
            (false, Some(schema)) => Some((whole, schema)),
            (false, None) => self.refuse(
                "endpoint",
                format!("missing field `{whole}`; add it, if only as {{ type = \"object\" }}"),
            ),
        }
    }

    fn approval(&mut self) -> Option<Approval> {
        let when = self.fields.get("approval").and_then(|approval| approval.get("when"));
        let admitted = when.map_or(Ok(()), |when| self.shared.admit(when));
        self.check("when", admitted)?;
        self.optional("approval")
    }

    fn owner(&mut self) -> Option<MountPoint> {
        match (self.optional("agent"), self.optional::<AgentName>("kind")) {
            (Some(_), Some(_)) => self.refuse("kind", "it has both agent and kind; keep one"),
            (Some(agent), None) => Some(MountPoint::Agent(agent)),
            (None, Some(kind)) => Some(MountPoint::Kind(kind.to_string())),
            (None, None) => Some(MountPoint::Host),
        }
    }

    fn timeout(&mut self) -> Option<Duration> {
        match self.optional("timeout_seconds")? {
            seconds @ 0.001..=86_400.0 => Some(Duration::from_secs_f64(seconds)),
            _ => self.refuse(
                "timeout_seconds",
                "timeout_seconds is out of range; give more than 0, and a day at most",
            ),
        }
    }

    fn handler_source(&mut self) -> Option<HandlerSource> {
        #[derive(serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Registered {
            #[serde(alias = "reference")]
            function: String,
        }
        #[derive(serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Composed {
            #[serde(alias = "reference")]
            recipe: String,
        }
        let mut handler: Map<String, Value> = self.required("handler")?;
        match handler.remove("type").as_ref().and_then(Value::as_str).map(str::trim) {
            Some("registered_function") => {
                let Registered { function } = self.source.typed(&["handler"], handler.into(), self.findings)?;
                Some(HandlerSource::Function(function.trim().to_owned()))
            }
            Some("external_service") => {
                if let Some(url) = handler.remove("reference") {
                    handler.entry("url").or_insert(url);
                }
                // The parser would quote what it found there, which may be a secret.
                if handler.get("headers").is_some_and(|headers| headers.as_object().is_none_or(|headers| !headers.values().all(Value::is_string))) {
                    return self.refuse("headers", "headers is not a table of texts; write it like { Accept = \"application/json\" }");
                }
                self.source.typed(&["handler"], handler.into(), self.findings).map(HandlerSource::Upstream)
            }
                        Some("composition") => {
                let Composed { recipe } = self.source.typed(&["handler"], handler.into(), self.findings)?;
                Some(HandlerSource::Recipe(recipe.trim().to_owned()))
            }
            _ => self.refuse("handler", "the handler's type is missing or unknown; use registered_function, composition or external_service"),
        }
    }

    fn optional<T: DeserializeOwned>(&mut self, key: &str) -> Option<T> {
        let value = self.fields.remove(key).filter(|value| !value.is_null())?;
        self.source.typed(&[key], value, self.findings)
    }

    fn required<T: DeserializeOwned>(&mut self, key: &str) -> Option<T> {
        if self.fields.get(key).is_none_or(Value::is_null) {
            return self.refuse("endpoint", format!("missing field `{key}`; add it"));
        }
        self.optional(key)
    }

    fn check<T>(&mut self, key: &str, outcome: Result<T, impl ToString>) -> Option<T> {
        self.findings.keep(outcome.map_err(|cause| self.source.fault(&[key], cause)))
    }

    fn refuse<T>(&mut self, key: &str, fault: impl ToString) -> Option<T> {
        self.check(key, Err(fault))
    }
}
