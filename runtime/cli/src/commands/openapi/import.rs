//! `agtp-host openapi import`.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use agtp_model::{AgentName, fill_variables};
use agtp_openapi::{Converted, Import, Label, Options, scope_domain};
use agtp_server::{deployment, read_text};
use agtp_wire::body::Format;
use clap::Args;
use serde_json::{Value, json};

use super::{
    changes::{Change, FileChange},
    choices::Choices,
    render::Rendered,
};
use crate::{output::Output, stop::Stop};

#[derive(Args)]
pub(crate) struct ImportCommand {
    /// The document, in JSON or YAML
    file: PathBuf,
    /// The folder for the files, usually a deployment's endpoints/
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    choices: Choices,
    /// Bring the files of an earlier import up to date. Its flags hold unless you give others, and files that you have edited stay
    #[arg(long)]
    update: bool,
}

impl ImportCommand {
    pub(super) fn run(mut self, output: Output) -> Result<(), Stop> {
        let remembered = Choices::file_for(&self.file, &self.out);
        if self.update {
            self.choices.fill_from(&remembered)?;
        }
        let (import, scope_domain) = self.convert()?;
        let Import { api_name, .. } = &import;
        let chosen =
            Vec::from_iter(import.converted.iter().filter(|each| self.picks(&each.operation)));
        let left_out =
            Vec::from_iter(import.left_out.iter().filter(|each| self.picks(&each.operation)));
        let endpoints =
            chosen.iter().map(|each| (Rendered::endpoint(each, api_name), &each.endpoint));
        let shared = import
            .shared
            .iter()
            .map(|(name, file)| (Rendered::shared(name, file, api_name), &**file));
        let files = Vec::from_iter(endpoints.chain(shared.filter(|_| !chosen.is_empty())));
        let mut changes = Vec::from_iter(
            files.iter().map(|(file, fields)| FileChange::of(&self.out, file, fields)),
        );
        let stems = import.converted.iter().map(|each| each.file_stem.as_str()).collect();
        changes.extend(FileChange::gone(&self.out, api_name, &stems));

        let is_first = changes.iter().all(|each| each.change == Change::Added);
        let shown = Vec::from_iter(
            changes.iter().filter(|each| !is_first && each.change != Change::Unchanged),
        );
        let writes = !chosen.is_empty()
            && (self.update || shown.iter().all(|each| each.change == Change::Added));
        if writes {
            changes
                .iter()
                .try_for_each(FileChange::apply)
                .and_then(|()| self.choices.save(&remembered))
                .map_err(|cause| {
                    let out = self.out.display();
                    Stop::Failed(format!(
                        "cannot write in {out} ({cause}); check the path and its permissions"
                    ))
                })?;
        }

        let scopes =
            scope_domain.map(|domain| ["read", "write"].map(|action| format!("{domain}:{action}")));
        let variables = variables_of(&chosen);
        let placed = || {
            chosen
                .iter()
                .zip(&changes)
                .map(|(each, change)| (each, change.file.display().to_string()))
        };
        let report = json!({
            "written": writes,
            "scopes": scopes.iter().flatten().collect::<Vec<_>>(),
            "variables": variables,
            "converted": placed().map(|(each, file)| json!({"operation": each.operation.text, "method": each.endpoint["method"], "path": each.endpoint["path"], "file": file, "review": each.review})).collect::<Value>(),
            "left_out": left_out.iter().map(|each| json!({"operation": each.operation.text, "why": each.why})).collect::<Value>(),
            "changes": shown,
        });
        output.result(&report, || {
            let news = placed().zip(&changes).filter(|(_, each)| each.change == Change::Added);
            let mut lines = Vec::from_iter(news.map(|((each, file), _)| {
                let [method, path] = ["method", "path"].map(|key| each.endpoint[key].as_str().unwrap_or_default());
                format!("{} is {method} {path}, in {file}", each.operation.text)
            }));
            lines.extend(left_out.iter().map(|each| format!("left out {}: {}", each.operation.text, each.why)));
            lines.extend(shown.iter().map(|each| each.describe()));
            lines.extend((!is_first && shown.is_empty()).then(|| "Nothing has changed.".to_owned()));
            lines.push(format!("{} converted and {} left out. Guesses are marked REVIEW in the files.", chosen.len(), left_out.len()));
            lines.push(match &scopes {
                _ if chosen.is_empty() => "Nothing was written.".to_owned(),
                _ if !writes => "Nothing was written, since files differ. --update applies the changes, and keeps your edits.".to_owned(),
                Some([read, write]) => format!("Callers need the scope {read} or {write}. --scope names another, and --no-scope none."),
                None => "They need no scope, so any agent of the host may call them.".to_owned(),
            });
            let names = Vec::from_iter(variables.iter().map(String::as_str)).join(", ");
            lines.extend((writes && !names.is_empty()).then(|| format!("Give the host its credentials in {names}.")));
            lines
        });
        let has_conflicts = shown.iter().any(|each| each.change == Change::Conflict);
        if writes && !has_conflicts { Ok(()) } else { Err(Stop::Reported) }
    }

    /// Every operation, so that an endpoint's name does not depend on which are picked; and their scope's domain.
    fn convert(&self) -> Result<(Import, Option<String>), Stop> {
        let at_fault = |cause| Stop::Usage(format!("{}: {cause}", self.file.display()));
        let document = decode(&self.file, &read_text(&self.file)?).map_err(at_fault)?;
        let mut options = Options::default();
        options.base_url.clone_from(&self.choices.base_url);
        options.agent = self.choices.agent.as_ref().map(AgentName::to_string);
        options.scope_domain = (!self.choices.no_scope)
            .then(|| self.choices.scope.clone().unwrap_or_else(|| scope_domain(&document)));
        options.headers = self.choices.header.iter().cloned().collect();
        options.taken = deployment::builtin_routes();
        let read_beside = |name: &str| {
            let path = self.file.with_file_name(name);
            decode(&path, &read_text(&path).map_err(|cause| cause.to_string())?)
        };
        let name = self.file.file_name().unwrap_or_default().to_string_lossy();
        let import = agtp_openapi::import(document, &name, &read_beside, &options);
        let import = import.map_err(|cause| at_fault(cause.to_string()))?;
        let labels = || {
            import
                .converted
                .iter()
                .map(|each| &each.operation)
                .chain(import.left_out.iter().map(|each| &each.operation))
        };
        match self
            .choices
            .include
            .iter()
            .chain(&self.choices.exclude)
            .find(|pattern| !labels().any(|label| label.matches(pattern)))
        {
            Some(pattern) => Err(at_fault(format!(
                "no operation matches {pattern:?}; give a path, a tag or an operationId, with * for any text"
            ))),
            None => Ok((import, options.scope_domain)),
        }
    }

    fn picks(&self, operation: &Label) -> bool {
        let matches =
            |patterns: &[String]| patterns.iter().any(|pattern| operation.matches(pattern));
        (self.choices.include.is_empty() || matches(&self.choices.include))
            && !matches(&self.choices.exclude)
    }
}

fn decode(path: &Path, text: &str) -> Result<Value, String> {
    let is_json = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
    let (format, name) = if is_json { (Format::Json, "JSON") } else { (Format::Yaml, "YAML") };
    format
        .decode_published(text)
        .map_err(|cause| format!("it is not valid {name} ({:.300}); correct it", cause.to_string()))
}

fn variables_of(endpoints: &[&Converted]) -> BTreeSet<String> {
    let names = std::cell::RefCell::new(BTreeSet::new());
    for each in endpoints {
        let note = |name: &str| Some(names.borrow_mut().insert(name.to_owned()).to_string());
        // A malformed variable is for `check` to report.
        let _ = fill_variables(&each.endpoint["handler"]["credentials"].to_string(), note);
    }
    names.into_inner()
}
