//! `agtp-host audit find`.

use std::collections::BTreeMap;

use agtp_audit::Signed;
use agtp_client::{Error, LogEntry};
use agtp_model::Invalid;
use agtp_wire::{
    Uri,
    log::{Facts, Kind},
    signed::{Event, KeySet, Record},
};
use clap::Args;
use serde_json::{Value, json};

use super::{
    filters::FilterFlags,
    words::{Names, time},
};
use crate::{
    connect::{HostFlags, ProofBy},
    output::{Output, table},
    stop::Stop,
};

#[derive(Args)]
pub(crate) struct Find {
    /// A host, or one of its agents
    #[arg(default_value = "/")]
    uri: Uri,
    /// Show only the newest so many. For more, use `audit export`
    #[arg(long, short = 'n', value_name = "COUNT", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
    #[command(flatten)]
    filters: FilterFlags,
    #[command(flatten)]
    host: HostFlags,
}

impl Find {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        let client = self.host.client(&self.uri, ProofBy::Signature)?;
        let mut filter = self.filters.resolve(&client, &self.uri, &self.host).await?;
        let kind = *filter.kind.get_or_insert(Kind::Record);
        let limit = self.limit as usize;
        let mut entries = Vec::new();
        let mut names = BTreeMap::new();
        let mut archived = 0;
        let mut before = i64::MAX.unsigned_abs();
        // One more than the limit shows whether there are more.
        while before > 0 && entries.len() <= limit {
            let page = client.find(&self.uri, &filter, before, limit + 1 - entries.len()).await?;
            if page.next >= before {
                return Err(Error::Rejected("log", Invalid::new("its pages do not advance")).into());
            }
            before = page.next;
            archived += page.archived;
            entries.extend(page.entries);
            names.extend(page.names);
        }
        if entries.len() > limit {
            output
                .note(format!("these are the newest {limit}; narrow the search, or raise --limit"));
        }
        if archived > 0 {
            output.note(format!("{archived} archived records could not be searched"));
        }
        let keys = client.keys(&self.uri).await?;
        let mut found = Vec::new();
        for entry in entries.into_iter().take(limit).rev() {
            let facts = Signed::<Facts>::verify(&entry, &keys)?.payload;
            if !filter.matches(&facts) {
                let cause = Invalid::new("it does not pass the filter; upgrade the host");
                return Err(Error::Rejected("entry", cause).into());
            }
            found.extend(facts.archived_audit_id.is_none().then_some(entry));
        }
        if output.is_json() {
            let all = found.iter().map(|entry| as_json(entry, &keys));
            output.result(&all.collect::<Result<_, _>>()?, Vec::new);
            return Ok(());
        }
        let lines = match kind {
            _ if found.is_empty() => vec!["nothing matches".to_owned()],
            Kind::Event => list_events(&found, &keys, &Names(&names))?,
            _ => list_records(&found, &keys, &Names(&names))?,
        };
        output.result(&Value::Null, || lines);
        Ok(())
    }
}

/// One entry as `--json` prints it.
pub(super) fn as_json(entry: &LogEntry, keys: &KeySet) -> Result<Value, Stop> {
    let mut shown = json!(Signed::<Value>::verify(entry, keys)?);
    shown["entry"] = entry.entry.as_str().into();
    Ok(shown)
}

fn list_records(found: &[LogEntry], keys: &KeySet, names: &Names<'_>) -> Result<Vec<String>, Stop> {
    let mut rows =
        vec![["TIME", "AUDIT-ID", "CALLER", "PRINCIPAL", "STATUS", "REQUEST"].map(String::from)];
    for entry in found {
        let Signed { audit_id, payload: record, .. } = Signed::<Record>::verify(entry, keys)?;
        rows.push([
            time(record.issued_at),
            format!("{audit_id:.12}"),
            names.caller(&record),
            record.principal_id.clone().unwrap_or("-".to_owned()),
            record.status.to_string(),
            names.request(&record),
        ]);
    }
    Ok(table(rows))
}

fn list_events(found: &[LogEntry], keys: &KeySet, names: &Names<'_>) -> Result<Vec<String>, Stop> {
    let mut rows = vec![["TIME", "AUDIT-ID", "AGENT", "EVENT", "BY", "DETAILS"].map(String::from)];
    for entry in found {
        let Signed { audit_id, payload: event, .. } = Signed::<Event>::verify(entry, keys)?;
        rows.push([
            time(event.issued_at),
            format!("{audit_id:.12}"),
            names.of(event.agent_id),
            event.event_type.to_string(),
            names.author(&event),
            names.details(&event),
        ]);
    }
    Ok(table(rows))
}
