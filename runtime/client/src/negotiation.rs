//! PROPOSE from the first offer to its end: polling, counter-proposals, and giving up in time.

use std::time::{Duration, Instant};

use agtp_model::Failure;
use agtp_wire::{Uri, header};
use serde_json::{Value, json};

use crate::{Call, Client, Error, Reply};

const TURNS_MAX: usize = 3;
const POLL_PAUSE_MAX: Duration = Duration::from_secs(2);
const POLL_TIME_MAX: Duration = Duration::from_secs(600);

/// How a negotiation ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Negotiated {
    /// The 263, with its `synthesis_id` and `endpoint`.
    Approved(Value),
    /// The host rejected three proposals, and this is the receipt of the ESCALATE that followed.
    Escalated(Value),
}

impl Client {
    /// Sends PROPOSE with these parameters to a URI, and waits for the answer if that is deferred.
    ///
    /// After a rejection, `revise` may give the endpoint to propose next, such as the rejection's
    /// `counter_proposal`; with `None` the rejection is the error. The third is escalated.
    pub async fn negotiate(
        &self,
        uri: &Uri,
        mut parameters: Value,
        mut revise: impl FnMut(&Failure) -> Option<Value>,
    ) -> Result<Negotiated, Error> {
        let mut id = None::<String>;
        let mut rejections = Vec::new();
        while rejections.len() < TURNS_MAX {
            let call =
                id.iter().fold(Call::new("PROPOSE", uri.clone()).json(&parameters), |call, id| {
                    call.header(header::NEGOTIATION_ID, id)
                });
            let reply = self.send(&call).await?;
            id = id.or(reply.response().headers.get(header::NEGOTIATION_ID).map(String::from));
            let reply = self.poll(uri, reply).await?;
            let rejection = match reply.failure() {
                None => return Ok(Negotiated::Approved(reply.json()?)),
                Some(failure) if failure.status == 463 => failure,
                Some(failure) => return Err(failure.into()),
            };
            rejections
                .push(json!({"reason": rejection.reason, "explanation": rejection.explanation}));
            if rejections.len() < TURNS_MAX {
                let endpoint = revise(&rejection).ok_or(rejection)?;
                parameters = json!({"endpoint": endpoint, "persistent": parameters["persistent"], "requested_duration": parameters["requested_duration"]});
            }
        }
        let task_id = id.unwrap_or_else(|| uuid::Uuid::now_v7().to_string());
        let escalation = json!({"task_id": task_id, "reason": "resource_unavailable", "context": {"last_proposal": parameters, "rejections": rejections}});
        let receipt =
            self.send(&Call::new("ESCALATE", uri.with_target("/")?).json(&escalation)).await?;
        Ok(Negotiated::Escalated(receipt.success()?.json()?))
    }

    async fn poll(&self, uri: &Uri, mut reply: Reply) -> Result<Reply, Error> {
        let began = Instant::now();
        let mut pause = Duration::from_millis(25);
        while reply.response().status == 261 {
            if began.elapsed() > POLL_TIME_MAX {
                return Err(Error::TimedOut(POLL_TIME_MAX));
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(POLL_PAUSE_MAX);
            let id = agtp_model::encode_segment(
                reply.json()?["proposal_id"].as_str().unwrap_or_default(),
            );
            reply = self
                .send(&Call::new("QUERY", uri.with_target(&format!("/proposals/{id}"))?))
                .await?;
        }
        Ok(reply)
    }
}
