//! `agtp-host audit export`.

use std::path::PathBuf;

use agtp_wire::Uri;
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::filters::FilterFlags;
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

impl Export {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        let client = self.host.client(&self.uri, ProofBy::Signature)?;
        let export = agtp_audit::Export::new(
            &client,
            &self.uri,
            self.filters.resolve(&client, &self.uri, &self.host).await?,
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
