//! An agent's reminders, as an operator is shown them.

use std::{sync::Arc, time::Duration};

use agtp_core::{
    error::StoreError,
    request::{Method, MethodCall, NoInput, Reply},
    rows::Rows,
    setup::MethodSpec,
    shard::Shard,
};
use agtp_model::{AgentId, Failure, Timestamp};
use agtp_wire::body::Document;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Reminders,
    rows::{REMINDERS, ReminderRow},
};

/// A reminder, as operators see it. Its input is the agent's own business.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReminderSummary {
    /// Its name.
    pub name: String,
    /// The verb of the endpoint that it calls.
    pub method: String,
    /// The path, below its agent.
    pub path: String,
    /// When it next falls due.
    pub due: Timestamp,
    /// Its period, if it repeats.
    pub every_seconds: Option<f64>,
    /// How often it has failed since it fell due.
    pub failures: u32,
    /// Whether it has fallen due, and waits for its endpoint or for the operator.
    #[serde(default)]
    pub held: bool,
}

/// DISCOVER: lists an agent's reminders, for an operator.
pub(crate) fn listing_method() -> Method<Arc<Reminders>> {
    let spec = MethodSpec::new(
        "DISCOVER",
        &["/agents/{agent}/reminders"],
        "Lists an agent's reminders, for an operator.",
    );
    Method::new(
        MethodSpec { output_types: &["array"], works_out_of_service: |_| true, ..spec },
        Reminders::answer_list,
    )
}

impl Reminders {
    async fn answer_list(
        self: &Arc<Self>,
        _: NoInput,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let agent = call.target_for_operator()?.id();
        let format = call.incoming.format;
        let reply = move |shard: &Shard| {
            Ok(Reply::document(&json!(summaries(shard.rows(), agent)?), Document::Plain, format))
        };
        self.node.run_blocking(call.caller.is_proven, &self.shard, reply).await
    }
}

/// An agent's reminders, by name.
pub fn summaries(rows: &Rows, agent: AgentId) -> Result<Vec<ReminderSummary>, StoreError> {
    let summary = |((_, name), row): (_, ReminderRow)| ReminderSummary {
        name,
        method: row.method,
        path: row.path,
        due: row.due,
        every_seconds: row.every_micros.map(|micros| Duration::from_micros(micros).as_secs_f64()),
        failures: row.failures,
        held: row.is_held,
    };
    rows.scan(REMINDERS.under(agent)).map(|row| row.map(summary)).collect()
}
