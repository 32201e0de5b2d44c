//! A request that the host makes for a turn, a task or a delivery, sent through the pipeline.

use std::sync::Arc;

use agtp_agent::hosting::LARGE_ANSWERS;
use agtp_model::{Failure, ScopeSet, SideEffects, json};
use agtp_wire::{Response, body::Format, is_success, signed::PriorAction};
use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use serde_json::Value;

use super::{Charge, FREE_BYTES, Hosted, Peer};
use crate::{error::internal, host::Host};

/// How such a request ended.
pub(crate) struct Called {
    pub(crate) outcome: Result<Value, Failure>,
    pub(crate) status: u16,
    /// `None` if it never became a request.
    pub(crate) record: Option<PriorAction>,
    pub(crate) side_effects: SideEffects,
}

impl Called {
    pub(crate) fn unrecorded(failure: Failure) -> Self {
        Self {
            status: failure.status,
            side_effects: failure.side_effects,
            outcome: Err(failure),
            record: None,
        }
    }

    pub(super) async fn read(
        status: u16,
        body: Bytes,
        record: PriorAction,
        side_effects: SideEffects,
    ) -> Self {
        let outcome = LARGE_ANSWERS.run_if(body.len() > FREE_BYTES, move || {
            let body = json::parse(&body, usize::MAX).map_err(internal)?;
            match is_success(status) {
                true => Ok(body),
                false => Err(serde_json::from_value(body).map_err(internal)?),
            }
        });
        Self { outcome: outcome.await, status, record: Some(record), side_effects }
    }
}

impl Hosted {
    /// A null input is no body. It does not wait for the disk: what follows is later in the log.
    pub(crate) fn call(
        self,
        host: &Arc<Host>,
        line: (&str, &str),
        input: &Value,
        claim: Option<ScopeSet>,
    ) -> LocalBoxFuture<'static, Called> {
        let body = if input.is_null() { Vec::new() } else { Format::Json.encode(input) };
        let (request, host) = (self.request(host, line, body, claim), Arc::clone(host));
        Box::pin(async move {
            let request = match request {
                Ok(request) => request,
                Err(failure) => return Called::unrecorded(failure),
            };
            let Some(sealed) =
                super::handle(&host, &Peer::Hosted(Box::new(self)), request, None).await
            else {
                return Called::unrecorded(Failure::internal());
            };
            // The reply stays charged for while it waits to be read.
            let (Response { status, body, .. }, _charge) = sealed.outgoing.within_host();
            let (record, side_effects) = (sealed.record, sealed.side_effects);
            match charge_for_parsing(&host, &body) {
                Err(no_room) if side_effects == SideEffects::None => {
                    Called { outcome: Err(no_room), status, record: Some(record), side_effects }
                }
                // The caller must learn of what has been done, even with no room.
                _charge => Called::read(status, body, record, side_effects).await,
            }
        })
    }
}

fn charge_for_parsing(host: &Host, body: &[u8]) -> Result<Charge, Failure> {
    match body.len() > FREE_BYTES {
        true => host.budget.pool(true).charge_estimate(json::weight_of_text(body), body),
        false => Ok(Charge::default()),
    }
}
