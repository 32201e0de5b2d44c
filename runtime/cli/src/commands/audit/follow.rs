//! `agtp-host audit follow`. It asks for each page, so a slow reader holds up only itself.

use std::{io::Write, time::Duration};

use agtp_client::{Client, Error, LogPage};
use agtp_wire::{
    Uri,
    log::{Filter, Kind},
};
use clap::Args;
use serde_json::Value;

use super::{filters::FilterFlags, find::as_json};
use crate::{
    connect::{HostFlags, ProofBy},
    output::{Output, tame},
    stop::Stop,
};

/// A second apart: long enough for a host to restart.
const TRIES_MAX: u32 = 60;

#[derive(Args)]
pub(crate) struct Follow {
    /// A host, or one of its agents
    uri: Uri,
    /// Follow records, and not lifecycle events. Any filter that only records have implies this
    #[arg(long, conflicts_with_all = ["events", "event_type"])]
    records: bool,
    /// The position to begin at; to go on, one more than the last that was printed [default: the end]
    #[arg(long, value_name = "POSITION")]
    from: Option<u64>,
    /// Stop after so many
    #[arg(long, short = 'n', value_name = "COUNT")]
    limit: Option<u64>,
    #[command(flatten)]
    filters: FilterFlags,
    #[command(flatten)]
    host: HostFlags,
}

impl Follow {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        let client = self.host.client(&self.uri, ProofBy::Signature)?;
        let mut filter = self.filters.resolve(&client, &self.uri, &self.host).await?;
        let is_about_records = filter.caller_agent_id.is_some()
            || filter.method.is_some()
            || filter.status.is_some()
            || filter.principal_id.is_some()
            || filter.run_id.is_some()
            || filter.escalation_id.is_some()
            || filter.task.is_some();
        filter.kind.get_or_insert(if self.records || is_about_records {
            Kind::Record
        } else {
            Kind::Event
        });
        let end = client.checkpoint(&self.uri).await?.0.size();
        let mut from = self.from.unwrap_or(end);
        let mut left = self.limit.unwrap_or(u64::MAX);
        if from > end {
            return Err(Stop::Failed(format!(
                "the log has only {end} entries; check --from, and whether the host has lost its tail"
            )));
        }
        output.note(format!("following from position {from}"));
        while left > 0 {
            let page = patiently(&client, &self.uri, &filter, from).await?;
            let keys = client.keys(&self.uri).await?;
            for entry in page.entries.iter().take(usize::try_from(left).unwrap_or(usize::MAX)) {
                let shown = as_json(entry, &keys)?;
                let line = match output.is_json() {
                    true => shown.to_string(),
                    false => format!("{} {}", entry.position, describe(&shown["payload"])),
                };
                if writeln!(std::io::stdout(), "{}", tame(&line)).is_err() {
                    return Ok(());
                }
                left -= 1;
            }
            from = page.next;
        }
        Ok(())
    }
}

async fn patiently(
    client: &Client,
    uri: &Uri,
    filter: &Filter,
    from: u64,
) -> Result<LogPage, Error> {
    for _ in 1..TRIES_MAX {
        match client.log(uri, filter, from, None).await {
            Err(Error::Unreachable(..) | Error::Interrupted(_)) => {
                tokio::time::sleep(Duration::from_secs(1)).await
            }
            outcome => return outcome,
        }
    }
    client.log(uri, filter, from, None).await
}

fn describe(payload: &Value) -> String {
    let fields = ["issued_at", "agent_id", "event_type", "reason", "method", "path", "status"]
        .map(|field| &payload[field]);
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    fields.into_iter().filter(|value| !value.is_null()).map(text).collect::<Vec<_>>().join(" ")
}
