//! `agtp-host audit export`, and the filters that it shares with `follow`.

use std::path::PathBuf;

use agtp_client::Client;
use agtp_model::Timestamp;
use agtp_wire::{Uri, log::Filter};
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::agent_id;
use crate::{
    connect::{HostFlags, ProofBy},
    output::Output,
    stop::Stop,
};

#[derive(Args)]
pub(crate) struct Export {
    /// A host, or one of its agents
    uri: Uri,
    /// The file. One that holds an earlier export is continued
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// How to write it [default: csv if the file's name ends so, or else jsonl]
    #[arg(long, value_enum)]
    format: Option<Format>,
    #[command(flatten)]
    filters: FilterFlags,
    #[command(flatten)]
    host: HostFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// JSON Lines, which `audit verify` checks
    Jsonl,
    /// For a spreadsheet. It has no signatures
    Csv,
}

#[derive(Args)]
pub(super) struct FilterFlags {
    /// Only this agent's chains
    #[arg(long, value_name = "NAME|ID")]
    agent: Option<String>,
    /// Only the records of this agent's calls
    #[arg(id = "called-by", long = "caller", value_name = "NAME|ID")]
    caller: Option<String>,
    /// Only records of this verb
    #[arg(long, value_name = "VERB")]
    method: Option<String>,
    /// Only records with this status
    #[arg(long, value_name = "CODE")]
    status: Option<u16>,
    /// Only records with this Task-ID
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Only what was signed at this time or later, such as 2030-01-31T09:00:00Z
    #[arg(long, value_name = "TIME")]
    since: Option<Timestamp>,
    /// Only what was signed before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Timestamp>,
}

impl FilterFlags {
    pub(super) async fn resolve(self, client: &Client, uri: &Uri) -> Result<Filter, Stop> {
        if self.agent.is_some() && uri.agent().is_some() {
            return Err(Stop::Usage("the URI and --agent both name an agent; give one".to_owned()));
        }
        let mut filter = Filter::default();
        filter.agent_id = agent_id(client, uri, self.agent.as_deref().or(uri.agent())).await?;
        filter.caller_agent_id = agent_id(client, uri, self.caller.as_deref()).await?;
        filter.method = self.method.map(|method| method.to_uppercase());
        filter.status = self.status;
        filter.task = self.task;
        filter.since = self.since;
        filter.until = self.until;
        Ok(filter)
    }
}

impl Export {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        let client = self.host.client(&self.uri, ProofBy::Signature)?;
        let export = agtp_audit::Export::new(
            &client,
            &self.uri,
            self.filters.resolve(&client, &self.uri).await?,
        );
        let is_named_csv =
            self.out.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("csv"));
        let exported = match self.format.map_or(is_named_csv, |format| format == Format::Csv) {
            true => export.to_csv(&self.out, &mut progress()).await,
            false => export.to_lines(&self.out, &mut progress()).await,
        }?;
        let entries = exported.entries;
        let size = exported.checkpoint.size();
        if exported.archived > 0 {
            output.note(format!(
                "{} records are archived, so what they say is not in the file",
                exported.archived
            ));
        }
        output.result(
            &json!({"entries": entries, "archived": exported.archived, "size": size, "checkpoint": exported.checkpoint}),
            || {
                vec![format!(
                    "wrote {entries} entries to {}, up to the checkpoint of size {size}",
                    self.out.display()
                )]
            },
        );
        Ok(())
    }
}

/// A bar on standard error, if that is a terminal. It goes when this is dropped.
pub(super) fn progress() -> impl FnMut(u64, u64) {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len}, {eta} left");
    let bar = ProgressBar::no_length().with_style(style.expect("a valid template"));
    move |done, all| {
        bar.set_length(all);
        bar.set_position(done);
    }
}
