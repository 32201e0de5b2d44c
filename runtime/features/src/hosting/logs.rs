//! `INSPECT /hosting/tenants/{tenant}/logs`.

use std::{sync::Arc, time::Duration};

use agtp_core::request::{Method, MethodCall, Reply};
use agtp_model::{Failure, Impact};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{Hosting, spec};

const WAIT_MAX: Duration = Duration::from_secs(25);
/// Each look has a record, so a follower of a busy log gets its lines in batches.
const GATHERING_TIME: Duration = Duration::from_millis(200);

#[derive(Deserialize, JsonSchema)]
struct Input {
    /// The tenant, in the path.
    tenant: String,
    /// Only the lines of the agent that has this name.
    agent: Option<String>,
    /// The `next` of the last answer.
    #[serde(default)]
    after: i64,
    /// Wait a while if there is nothing new.
    #[serde(default)]
    wait: bool,
}

/// INSPECT: returns the newest lines of a tenant's log.
pub(crate) fn logs_method() -> Method<Arc<Hosting>> {
    let about = "Returns the newest lines of a tenant's log.";
    Method::new(
        spec("INSPECT", &["/hosting/tenants/{tenant}/logs"], Impact::Informational, about),
        Hosting::logs,
    )
}

impl Hosting {
    async fn logs(self: &Arc<Self>, input: Input, call: MethodCall<'_>) -> Result<Reply, Failure> {
        let power = call.require_admin()?;
        let activity = Arc::clone(&self.tenant(power, &input.tenant)?.activity);
        if let Some(agent) = &input.agent {
            self.agent(power, agent)?;
        }
        if input.wait {
            let clock = self.node.clock();
            tokio::select! {
                _ = clock.timeout(WAIT_MAX, activity.await_line_after(input.after)) => clock.sleep(GATHERING_TIME).await,
                _ = self.node.stopping().wait() => {}
            }
        }
        let mut lines = activity.lines_after(input.after);
        let next = lines.last().map_or(input.after, |last| last.number);
        lines.retain(|line| input.agent.is_none() || line.agent == input.agent);
        Ok(Reply::result(json!({"lines": lines, "next": next})))
    }
}
