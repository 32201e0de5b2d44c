//! A search with `hosts`: each is asked in the caller's name, and their results are merged.

use std::time::Duration;

use agtp_core::{
    failures::invalid,
    request::{InternalCall, MethodCall, Reply},
};
use agtp_model::{AgentId, AgentName, Failure};
use agtp_wire::{HostPort, body::Document};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Discovery;

const ANSWER_TIME_MAX: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
struct Page {
    results: Vec<Match>,
    #[serde(default)]
    complete: bool,
}

#[derive(Serialize, Deserialize)]
struct Match {
    agent_id: AgentId,
    name: AgentName,
    relevance: f64,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Discovery {
    /// A host that refuses or does not answer is listed in `failures`, and spoils nothing else.
    pub(super) async fn search_hosts(
        &self,
        hosts: &[String],
        question: &Value,
        results_max: usize,
        call: &mut MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let caller = call.in_person()?.clone();
        let read = |host: &String| {
            let bare = host.trim().trim_start_matches("agtp://").trim_end_matches('/');
            bare.parse::<HostPort>().map(|_| bare.to_owned())
        };
        let hosts = hosts.iter().map(read).collect::<Result<Vec<_>, _>>();
        let hosts = hosts.map_err(|cause| invalid(format!("hosts: {cause}")))?;
        let latest = self.node.clock().instant() + ANSWER_TIME_MAX;
        let ask = |host: &String| {
            let mut inner = InternalCall::itself(caller.id());
            inner.proof = caller.proof();
            inner.ceiling = Some(caller.scope().clone());
            inner.inherited = call.inherited.clone();
            inner.inherited.budget = None;
            inner.parent_response_id = Some(call.incoming.response_id.clone());
            inner.deadline = Some(call.time_limit.deadline().map_or(latest, |own| own.min(latest)));
            self.dispatcher.call(inner, "DISCOVER", &format!("agtp://{host}/"), question, None)
        };
        let outcomes = join_all(hosts.iter().map(ask)).await;
        call.receipt
            .note_prior_actions(outcomes.iter().filter_map(|it| it.record.clone()).collect());

        let mut results = Vec::new();
        let mut failures = Vec::new();
        let mut is_complete = true;
        for (host, outcome) in hosts.iter().zip(outcomes) {
            let unread =
                |_| Failure::new(502, "peer-answer-rejected", "its answer is no list of results");
            match outcome.result.and_then(|page| Page::deserialize(page).map_err(unread)) {
                Ok(page) => {
                    is_complete &= page.complete;
                    results.extend(page.results.into_iter().take(results_max).map(|mut found| {
                        let uri = format!("agtp://{host}/agents/{}", found.name);
                        found.rest.insert("uri".to_owned(), uri.into());
                        found.relevance = found.relevance.clamp(0.0, 1.0);
                        found
                    }));
                }
                Err(Failure { status, reason, explanation, .. }) => failures.push(
                    json!({"host": host, "status": status, "reason": reason, "explanation": explanation}),
                ),
            }
        }
        results.sort_by(|a, b| b.relevance.total_cmp(&a.relevance));
        results.truncate(results_max);
        let found = json!({
            "results": results, "result_count": results.len(), "technique": "term-overlap",
            "complete": is_complete && failures.is_empty(), "failures": failures,
        });
        Ok(Reply::document(&found, Document::Plain, call.incoming.format))
    }
}
