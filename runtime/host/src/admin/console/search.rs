//! The console's search of the log, with the filters of `audit find`.

use std::ops::ControlFlow;

use agtp_core::failures::invalid;
use agtp_model::{Failure, Timestamp};
use agtp_wire::log::{Filter, Kind};
use serde_json::{Value, json};

use super::{
    Admin, Query, agents,
    records::{ENTRIES_PER_PAGE, checked, checkpoint},
};

/// A page stops here with what it has. Only a log that is not indexed yet takes so many.
const READS_MAX: usize = 16;

/// Newest first, from just before the position `before`.
pub(super) fn entries(admin: &Admin, query: &Query) -> Result<Value, Failure> {
    let filter = filter(admin, query)?;
    let checkpoint = checkpoint(admin)?;
    let end = query.get("before")?.unwrap_or(u64::MAX).min(checkpoint.size());
    let mut search = admin.shard.log().search(&filter, 0..end).newest_first();
    let mut entries = Vec::new();
    for _ in 0..READS_MAX {
        if entries.len() == ENTRIES_PER_PAGE || search.rest.is_empty() {
            break;
        }
        search.read_page(|position, entry| {
            if query.may_read(&entry) {
                entries.push(checked(admin, &(position, entry), &checkpoint)?);
            }
            let is_full = entries.len() == ENTRIES_PER_PAGE;
            Ok(if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
    }
    let older = (!search.rest.is_empty()).then_some(search.rest.end);
    Ok(json!({"entries": entries, "older": older, "archived": search.archived}))
}

fn filter(admin: &Admin, query: &Query) -> Result<Filter, Failure> {
    let time = |name| {
        let read = |text| Timestamp::parse_past(text, admin.node.clock().now());
        let time = query.text(name).map(read).transpose();
        time.map_err(|cause| invalid(format!("{name}: {cause}")))
    };
    let mut filter = Filter::default();
    let event_type = query.text("type").map(|name| serde_json::from_value(name.into()));
    filter.event_type =
        event_type.transpose().map_err(|cause| invalid(format!("type: {cause}")))?;
    let wants_events = query.text("kind") == Some("event");
    filter.kind = Some(if wants_events { Kind::Event } else { Kind::Record });
    filter.agent_id = agents::named_by(admin, query, "agent")?;
    filter.caller_agent_id = agents::named_by(admin, query, "caller")?;
    filter.tenant_id = agents::named_by(admin, query, "tenant")?.or(query.tenant());
    filter.principal_id = query.get("principal")?;
    filter.method = query.text("method").map(str::to_uppercase);
    filter.status = query.get("status")?;
    filter.task = query.get("task")?;
    filter.run_id = query.get("run")?;
    filter.escalation_id = query.get("escalation")?;
    filter.setup_digest = query.get("setup")?;
    filter.since = time("since")?;
    filter.until = time("until")?;
    Ok(filter)
}
