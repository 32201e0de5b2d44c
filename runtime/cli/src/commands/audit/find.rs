//! `agtp-host audit find`.

use std::{collections::BTreeMap, path::Path};

use agtp_audit::Signed;
use agtp_client::{Client, Error, LogEntry};
use agtp_model::{AgentId, Cost, Invalid};
use agtp_wire::{
    Uri,
    log::{Facts, Filter, Kind},
    signed::{Event, KeySet, Record},
};
use clap::Args;
use serde_json::{Value, json};

use super::{
    filters::FilterFlags,
    words::{Names, principal, time},
};
use crate::{
    connect::{HostFlags, ProofBy},
    output::{Output, table},
    stop::Stop,
};

#[derive(Args)]
pub(crate) struct Find {
    /// A host, one of its agents, or a file that `audit export` wrote
    #[arg(default_value = "/", value_name = "URI|FILE")]
    subject: String,
    /// Show only the newest so many. For more, use `audit export`
    #[arg(long, short = 'n', value_name = "COUNT", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
    #[command(flatten)]
    filters: FilterFlags,
    #[command(flatten)]
    host: HostFlags,
}

/// The newest entries that pass a filter, the newest first. One more than the limit shows that there are more.
#[derive(Default)]
struct Found {
    entries: Vec<LogEntry>,
    archived: u64,
    names: BTreeMap<AgentId, String>,
    keys: KeySet,
}

impl Find {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        let limit = self.limit as usize;
        let path = Path::new(&self.subject);
        let with_kind = |mut filter: Filter| {
            filter.kind.get_or_insert(Kind::Record);
            filter
        };
        let (filter, found) = if path.is_file() {
            let filter = with_kind(self.filters.with_ids()?);
            let found = in_file(path, &self.host, &filter, limit + 1)?;
            (filter, found)
        } else {
            let uri = self.subject.parse()?;
            let client = self.host.client(&uri, ProofBy::Signature)?;
            let filter = with_kind(self.filters.resolve(&client, &uri, &self.host).await?);
            let found = on_host(&client, &uri, &filter, limit + 1).await?;
            (filter, found)
        };
        let Found { entries, archived, names, keys } = found;
        if entries.len() > limit {
            output
                .note(format!("these are the newest {limit}; narrow the search, or raise --limit"));
        }
        if archived > 0 {
            output.note(format!("{archived} archived records could not be searched"));
        }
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
        let lines = match filter.kind {
            _ if found.is_empty() => vec!["nothing matches".to_owned()],
            Some(Kind::Event) => list_events(&found, &keys, &Names(&names))?,
            _ => list_records(&found, &keys, &Names(&names))?,
        };
        output.result(&Value::Null, || lines);
        Ok(())
    }
}

async fn on_host(client: &Client, uri: &Uri, filter: &Filter, most: usize) -> Result<Found, Stop> {
    let mut found = Found::default();
    let mut before = i64::MAX.unsigned_abs();
    while before > 0 && found.entries.len() < most {
        let page = client.find(uri, filter, before, most - found.entries.len()).await?;
        if page.next >= before {
            return Err(Error::Rejected("log", Invalid::new("its pages do not advance")).into());
        }
        before = page.next;
        found.archived += page.archived;
        found.entries.extend(page.entries);
        found.names.extend(page.names);
    }
    Ok(Found { keys: client.keys(uri).await?, ..found })
}

fn in_file(path: &Path, host: &HostFlags, filter: &Filter, most: usize) -> Result<Found, Stop> {
    let mut keys = KeySet::from_iter(host.signing_keys()?);
    if keys.iter().next().is_none() {
        return Err(Stop::Usage(
            "give the host's key with --key, to check what is found".to_owned(),
        ));
    }
    let (entries, archived) = agtp_audit::search(path, filter, most, &mut keys)?;
    Ok(Found { entries, archived, keys, names: BTreeMap::new() })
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
    let mut cost = Cost::default();
    for entry in found {
        let Signed { audit_id, payload: record, .. } = Signed::<Record>::verify(entry, keys)?;
        rows.push([
            time(record.issued_at),
            format!("{audit_id:.12}"),
            names.caller(&record),
            principal(&record).unwrap_or("-".to_owned()),
            record.status.to_string(),
            names.request(&record),
        ]);
        cost = cost.plus(&record.cost)?;
    }
    let mut lines = table(rows);
    lines.extend((!cost.is_empty()).then(|| format!("these cost {cost}")));
    Ok(lines)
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
