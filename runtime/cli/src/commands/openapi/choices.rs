//! An import's flags. They are kept beside its files, so that an update cannot bring back what was left out.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use agtp_model::AgentName;
use agtp_server::read_text;
use clap::Args;
use serde::{Deserialize, Serialize};

use crate::stop::Stop;

#[derive(Args, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Choices {
    /// Where the API is [default: the document's first server]
    #[arg(long, value_name = "URL")]
    pub(super) base_url: Option<String>,
    /// Mount the endpoints on this agent [default: the host's own]
    #[arg(long, value_name = "NAME")]
    pub(super) agent: Option<AgentName>,
    /// Have them need the scope DOMAIN:read or DOMAIN:write [default: from the document's title]
    #[arg(long, value_name = "DOMAIN")]
    pub(super) scope: Option<String>,
    /// Let any agent of the host call them, with the host's credentials
    #[arg(long, conflicts_with = "scope")]
    pub(super) no_scope: bool,
    /// Take only the operations with this path, tag, operationId or "GET /path"; * is any text
    #[arg(long, value_name = "PATTERN")]
    pub(super) include: Vec<String>,
    /// Leave these out
    #[arg(long, value_name = "PATTERN")]
    pub(super) exclude: Vec<String>,
    /// Send this in place of the document's credentials, as in 'Authorization: Bearer ${TOKEN}'
    #[arg(long, value_name = "HEADER", value_parser = parse_header)]
    pub(super) header: Vec<(String, String)>,
}

impl Choices {
    pub(super) fn file_for(document: &Path, out: &Path) -> PathBuf {
        out.join(format!(".{}.import.json", document.file_name().unwrap_or_default().display()))
    }

    /// Takes each flag that has not been given from the last import, if there was one.
    pub(super) fn fill_from(&mut self, file: &Path) -> Result<(), Stop> {
        if !file.exists() {
            return Ok(());
        }
        let last: Self = serde_json::from_str(&read_text(file)?).map_err(|cause| {
            Stop::Usage(format!(
                "{}: {cause}; remove it, and give every flag again",
                file.display()
            ))
        })?;
        self.base_url = self.base_url.take().or(last.base_url);
        self.agent = self.agent.take().or(last.agent);
        if self.scope.is_none() && !self.no_scope {
            self.scope = last.scope;
            self.no_scope = last.no_scope;
        }
        fill_list(&mut self.include, last.include);
        fill_list(&mut self.exclude, last.exclude);
        fill_list(&mut self.header, last.header);
        Ok(())
    }

    pub(super) fn save(&self, file: &Path) -> io::Result<()> {
        fs::write(file, serde_json::to_string_pretty(self)? + "\n")
    }
}

fn fill_list<T>(given: &mut Vec<T>, last: Vec<T>) {
    if given.is_empty() {
        *given = last;
    }
}

fn parse_header(header: &str) -> Result<(String, String), &'static str> {
    let (name, value) = header.split_once(':').ok_or("write it as NAME: VALUE")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}
