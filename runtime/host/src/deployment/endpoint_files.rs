//! The files in `endpoints/`: one endpoint each, in TOML, JSON or YAML.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    time::Duration,
};

use agtp_model::{AgentName, Catalog, Contract, Invalid, Schema, ScopeSet, Semantic, json};
use agtp_wire::body::Format;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Deployment, text};
use crate::Error;

/// Who serves an endpoint.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Owner {
    /// First, so that kinds are whole before agents build on them.
    Kind(String),
    Agent(AgentName),
    Host,
}

/// A checked endpoint, with the name of its function.
pub(crate) struct EndpointFile {
    pub(crate) path: PathBuf,
    pub(crate) owner: Owner,
    pub(crate) contract: Contract,
    pub(crate) function: String,
    pub(crate) timeout: Option<Duration>,
    pub(crate) is_private: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct InToml {
    endpoint: Declaration,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Declaration {
    method: String,
    path: String,
    description: String,
    semantic: Semantic,
    input_schema: Map<String, Value>,
    output_schema: Value,
    #[serde(default)]
    errors: Vec<String>,
    handler: Handler,
    #[serde(default)]
    required_scopes: ScopeSet,
    namespace: Option<String>,
    agent: Option<AgentName>,
    kind: Option<String>,
    timeout_seconds: Option<f64>,
    #[serde(default)]
    private: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Handler {
    #[serde(rename = "type")]
    _binding: HandlerType,
    function: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum HandlerType {
    RegisteredFunction,
}

impl Deployment {
    /// Hidden files and those with other endings, such as an editor's backups, are not ours.
    pub(crate) fn endpoint_files(&self) -> Result<Vec<EndpointFile>, Error> {
        let folder = self.root.join("endpoints");
        let listed = fs::read_dir(&folder)
            .and_then(|files| files.map(|file| Ok(file?.path())).collect::<Result<Vec<_>, _>>());
        let mut paths = match listed {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
            listed => listed.map_err(|cause| {
                Error::file(
                    &folder,
                    format!("it cannot be listed ({cause}); check its permissions"),
                )
            })?,
        };
        paths.retain(|path| {
            path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
        });
        paths.sort();
        paths.iter().filter_map(|path| read(path).transpose()).collect()
    }
}

fn read(path: &Path) -> Result<Option<EndpointFile>, Error> {
    let typed = |value| {
        serde_json::from_value(value)
            .map_err(|cause| Error::file(path, text::advise(&cause.to_string())))
    };
    let declaration: Declaration =
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("toml") => text::read_toml::<InToml>(path)?.endpoint,
            Some("json") => typed(text::read_json(path)?)?,
            Some("yaml" | "yml") => {
                let value =
                    Format::Yaml.decode(text::read_text(path)?.as_bytes(), json::DEPTH_DEFAULT);
                typed(value.map_err(|cause| {
                    Error::file(path, format!("it is not valid YAML ({cause}); correct it"))
                })?)?
            }
            _ => return Ok(None),
        };
    declaration.check(path).map(Some).map_err(|cause| Error::file(path, cause))
}

impl Declaration {
    fn check(mut self, path: &Path) -> Result<EndpointFile, Invalid> {
        let owner = match (self.agent, self.kind) {
            (Some(_), Some(_)) => return Err(Invalid::new("it has both agent and kind; keep one")),
            (Some(agent), None) => Owner::Agent(agent),
            (None, Some(kind)) => Owner::Kind(
                kind.parse::<AgentName>()
                    .map_err(|_| {
                        Invalid::new("kind is not a name; use lowercase letters, digits, - and _")
                    })?
                    .to_string(),
            ),
            (None, None)
                if self
                    .path
                    .split('/')
                    .nth(1)
                    .is_some_and(|first| first == "agents" || first.starts_with('{')) =>
            {
                return Err(Invalid::new(
                    "the host's own endpoints cannot be under /agents, or begin with a parameter; set agent = \"NAME\"",
                ));
            }
            (None, None) => Owner::Host,
        };
        let is_closed =
            *self.input_schema.entry("additionalProperties").or_insert(false.into()) == false;
        if !is_closed || self.input_schema.get("type").is_none_or(|name| name != "object") {
            return Err(Invalid::new(
                "input_schema must refuse unknown fields; give it type = \"object\", and additionalProperties = false or none",
            ));
        }
        if !(0.0..=1.0).contains(&self.semantic.confidence) {
            return Err(Invalid::new("confidence is out of range; give a number from 0 to 1"));
        }
        if self.timeout_seconds.is_some_and(|seconds| !(0.001..=86_400.0).contains(&seconds)) {
            return Err(Invalid::new(
                "timeout_seconds is out of range; give more than 0, and a day at most",
            ));
        }
        let schema = |field: &str, document| {
            Schema::new(document).map_err(|cause| Invalid::new(format!("{field}: {cause}")))
        };
        let schemas = (
            schema("input_schema", self.input_schema.into())?,
            schema("output_schema", self.output_schema)?,
        );
        let method = self.method.trim().to_ascii_uppercase();
        let mut contract = Contract::new(
            (&method, self.path.trim()),
            &self.description,
            self.semantic.impact,
            schemas,
            Catalog::standard(),
        )?;
        (contract.semantic, contract.errors) = (self.semantic, self.errors);
        (contract.required_scopes, contract.namespace) = (self.required_scopes, self.namespace);
        let (function, timeout) = (
            self.handler.function.trim().to_owned(),
            self.timeout_seconds.map(Duration::from_secs_f64),
        );
        Ok(EndpointFile {
            path: path.to_owned(),
            owner,
            contract,
            function,
            timeout,
            is_private: self.private,
        })
    }
}
