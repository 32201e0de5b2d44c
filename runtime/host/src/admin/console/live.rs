//! What is going on now.

use agtp_model::Failure;
use serde_json::{Value, json};

use super::{Admin, Query};

/// A tenant is shown what it uses, in place of the whole host's traffic.
pub(super) fn reading(admin: &Admin, query: &Query) -> Result<Value, Failure> {
    if query.viewer.only_escalations_of().is_some() {
        return Ok(json!({"server_id": admin.node.server_id(), "only_escalations": true}));
    }
    let now = admin.node.clock().now();
    let mut failing = admin.node.meter().failing.recent(now);
    failing.retain(|each| query.tenant().is_none_or(|own| each.tenant_id == Some(own)));
    let mut shown = json!({"server_id": admin.node.server_id(), "now": now, "failing": failing});
    if query.tenant().is_none() {
        shown["agent_id"] = json!(admin.shard.host_id());
        shown["awake"] = admin.pipeline.agents().awake_count().into();
        shown["replies"] = json!(admin.node.meter().reading());
    } else if let Some(tenant) =
        query.viewer.agent.as_ref().and_then(|viewer| viewer.tenant.as_ref())
    {
        shown["agent_id"] = json!(tenant.row.id);
        shown["tenant"] = json!(admin.hosting.report(tenant)?);
    }
    Ok(shown)
}
