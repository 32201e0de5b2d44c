//! `agtp-host openapi import` and `export`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use agtp_agent::Library;
use agtp_model::AgentName;
use agtp_openapi::{Converted, Import, Options, scope_domain};
use agtp_server::{Deployment, deployment, read_document};
use agtp_wire::body::Format;
use clap::Subcommand;
use serde_json::{Value, json};

use crate::{
    output::{Output, pretty},
    stop::Stop,
};

#[derive(Subcommand)]
pub(crate) enum Openapi {
    /// Write an endpoint file for each operation of an OpenAPI 3.0 or 3.1 document
    Import {
        /// The document, in JSON or YAML
        file: PathBuf,
        /// The folder for the files, usually a deployment's endpoints/
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// Where the API is [default: the document's first server]
        #[arg(long, value_name = "URL")]
        base_url: Option<String>,
        /// Mount the endpoints on this agent [default: the host's own]
        #[arg(long, value_name = "NAME")]
        agent: Option<AgentName>,
        /// Have them need the scope DOMAIN:read or DOMAIN:write [default: from the document's title]
        #[arg(long, value_name = "DOMAIN")]
        scope: Option<String>,
        /// Let any agent of the host call them, with the host's credentials
        #[arg(long, conflicts_with = "scope")]
        no_scope: bool,
    },
    /// Print a deployment's endpoints as an OpenAPI 3.1 document
    Export {
        /// The deployment's folder
        dir: PathBuf,
    },
}

impl Openapi {
    pub(super) fn run(self, library: &Library, output: Output) -> Result<(), Stop> {
        match self {
            Self::Import { file, out, base_url, agent, scope, no_scope } => {
                let document = read_document(&file)?;
                let mut options = Options::default();
                options.base_url = base_url;
                options.agent = agent.map(|name| name.to_string());
                options.scope_domain =
                    (!no_scope).then(|| scope.unwrap_or_else(|| scope_domain(&document)));
                let import = agtp_openapi::import(&document, &options)
                    .map_err(|cause| Stop::Usage(format!("{}: {cause}", file.display())))?;
                write(&import, &out, options.scope_domain.as_deref(), output)
            }
            Self::Export { dir } => {
                let (server_id, endpoints) =
                    deployment::endpoints(&Deployment::open(dir)?, library)?;
                let document = agtp_openapi::export(&server_id, &endpoints);
                output.result(&document, || pretty(&document));
                Ok(())
            }
        }
    }
}

/// It overwrites nothing, so that an operator's review is never lost.
fn write(
    import: &Import,
    out: &Path,
    scope_domain: Option<&str>,
    output: Output,
) -> Result<(), Stop> {
    let files: Vec<_> = import.converted.iter().map(|converted| render(converted, out)).collect();
    if let Some((path, _)) = files.iter().find(|(path, text)| {
        path.exists() && !fs::read_to_string(path).is_ok_and(|old| old == *text)
    }) {
        return Err(Stop::Failed(format!(
            "{} exists and differs, so nothing was written; remove it, or choose another --out",
            path.display()
        )));
    }
    fs::create_dir_all(out)
        .and_then(|()| files.iter().try_for_each(|(path, text)| fs::write(path, text)))
        .map_err(|cause| {
            Stop::Failed(format!(
                "cannot write in {} ({cause}); check the path and its permissions",
                out.display()
            ))
        })?;

    let written =
        || import.converted.iter().zip(files.iter().map(|(path, _)| path.display().to_string()));
    let scopes =
        scope_domain.map(|domain| ["read", "write"].map(|action| format!("{domain}:{action}")));
    let report = json!({
        "scopes": scopes.iter().flatten().collect::<Vec<_>>(),
        "converted": written().map(|(each, file)| json!({"operation": each.operation, "method": each.endpoint["method"], "path": each.endpoint["path"], "file": file, "review": each.review})).collect::<Value>(),
        "left_out": import.left_out.iter().map(|each| json!({"operation": each.operation, "why": each.why})).collect::<Value>(),
    });
    output.result(&report, || {
        let converted = written().map(|(each, file)| {
            let [method, path] =
                ["method", "path"].map(|key| each.endpoint[key].as_str().unwrap_or_default());
            format!("{} is {method} {path}, in {file}", each.operation)
        });
        let left_out =
            import.left_out.iter().map(|each| format!("left out {}: {}", each.operation, each.why));
        let total = format!(
            "{} converted and {} left out. Guesses are marked REVIEW in the files.",
            files.len(),
            import.left_out.len()
        );
        let access = match &scopes {
            Some([read, write]) => format!("Callers need the scope {read} or {write}. --scope names another, and --no-scope none."),
            None => "They need no scope, so any agent of the host may call them.".to_owned(),
        };
        converted.chain(left_out).chain([total, access]).collect()
    });
    if files.is_empty() { Err(Stop::Reported) } else { Ok(()) }
}

/// As TOML, or as YAML if it has a value that TOML cannot hold, such as null.
fn render(converted: &Converted, out: &Path) -> (PathBuf, String) {
    let notes: String = converted
        .review
        .iter()
        .map(|note| {
            format!(
                "# REVIEW: {}\n",
                note.replace(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'), " ")
            )
        })
        .collect();
    let (ending, text) = match toml::to_string(&json!({"endpoint": converted.endpoint})) {
        Ok(text) => ("toml", text),
        Err(_) => (
            "yaml",
            String::from_utf8_lossy(&Format::Yaml.encode(&converted.endpoint)).into_owned(),
        ),
    };
    (out.join(format!("{}.{ending}", converted.file_stem)), format!("{notes}\n{text}"))
}
