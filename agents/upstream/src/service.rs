//! One call to an upstream, and what its answer means.

use std::{error::Error, sync::Arc};

use agtp_agent::{
    Context,
    hosting::{Fault, LARGE_ANSWERS, call_of},
};
use agtp_model::{Contract, Failure, Reason, Schema, SideEffects, json};
use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use serde_json::{Map, Value};

use crate::{Upstreams, declaration::Plan};

const SMALL_BODY_BYTES: usize = 64 * 1024;

pub(crate) struct Service {
    upstreams: Upstreams,
    plan: Plan,
    label: String,
    output_schema: Schema,
    acts: bool,
}

impl Service {
    pub(crate) fn new(upstreams: Upstreams, plan: Plan, contract: &Contract) -> Self {
        let label = format!("{} {}", contract.method, contract.path);
        let acts = contract.acts();
        Self { upstreams, plan, label, output_schema: contract.output_schema.clone(), acts }
    }

    pub(crate) async fn call(self: Arc<Self>, input: Value, cx: &Context) -> Result<Value, Fault> {
        let mut request = self.plan.request(input).map_err(Fault::Refused)?;
        if let Some(Ok(parent)) = cx.traceparent().map(str::parse) {
            request.headers_mut().entry("traceparent").or_insert(parent);
        }
        cx.settle().await?;
        let note = |effects| {
            call_of(cx).port.note_outside(if self.acts { effects } else { SideEffects::None })
        };
        let answer =
            tokio::time::timeout(self.plan.declared.timeout(), self.exchange(request, &note)).await;
        answer
            .unwrap_or_else(|_| {
                Err(self.fail(Reason::UpstreamTimeout, "did not answer in time", ""))
            })
            .map_err(Fault::Refused)
    }

    async fn exchange(
        &self,
        request: Request<Full<Bytes>>,
        note: impl Fn(SideEffects),
    ) -> Result<Value, Failure> {
        note(SideEffects::Unknown);
        let response = self.upstreams.client.request(request).await.map_err(|error| {
            if error.is_connect() {
                note(SideEffects::None);
            }
            self.fail(Reason::UpstreamConnectionError, "could not be reached", &causes(&error))
        })?;
        let status = response.status().as_u16();
        match status {
            200..300 => note(SideEffects::Committed),
            400..500 => note(SideEffects::None),
            _ => {}
        }
        if !response.status().is_success() {
            let failure = match (self.plan.error_map.get(&status), status) {
                (Some(error), _) => Failure::new(
                    422,
                    error.clone(),
                    format!("the service behind this endpoint answered {status}"),
                ),
                (None, 401 | 403) => self.fail(
                    Reason::UpstreamAuthenticationFailed,
                    "refused the host's credentials",
                    "",
                ),
                (None, _) => self.fail(Reason::UpstreamError, &format!("answered {status}"), ""),
            };
            return Err(failure.with("upstream_status", status));
        }
        let malformed =
            |what, cause: &str| self.fail(Reason::UpstreamMalformedResponse, what, cause);
        let body = Limited::new(response.into_body(), self.upstreams.response_bytes_max)
            .collect()
            .await
            .map_err(|error| match error.is::<LengthLimitError>() {
                true => malformed("sent more than this host accepts", ""),
                false => self.fail(
                    Reason::UpstreamConnectionError,
                    "broke off its answer",
                    &causes(&*error),
                ),
            })?;
        let bytes = body.to_bytes();
        let output = if bytes.trim_ascii().is_empty() || self.plan.declared.ignore_body {
            Map::new().into()
        } else {
            let is_large = bytes.len() > SMALL_BODY_BYTES;
            let parse = move || json::parse_rounding(&bytes, json::DEPTH_DEFAULT);
            self.rename(LARGE_ANSWERS.run_if(is_large, parse).await.map_err(|cause| {
                malformed("did not send JSON that can be passed on", &cause.to_string())
            })?)
        };
        let schema = self.output_schema.clone();
        let is_slow = schema.is_slow_for(&output);
        let check =
            LARGE_ANSWERS.run_if(is_slow, move || schema.validate(&output).map(|()| output));
        check.await.map_err(|fault| {
            malformed("sent what the output schema does not allow", &fault.explanation)
        })
    }

    /// Renames an object's fields, or those of each object in an array.
    fn rename(&self, output: Value) -> Value {
        match output {
            Value::Array(items) => items.into_iter().map(|item| self.rename(item)).collect(),
            Value::Object(mut fields) => {
                let taken: Vec<_> = self
                    .plan
                    .declared
                    .output_transform
                    .iter()
                    .filter_map(|(ours, theirs)| Some((ours.clone(), fields.remove(theirs)?)))
                    .collect();
                fields.extend(taken);
                fields.into()
            }
            other => other,
        }
    }

    /// The cause is for the operator alone.
    fn fail(&self, reason: Reason, what: &str, cause: &str) -> Failure {
        tracing::warn!(
            endpoint = self.label,
            reason = reason.as_str(),
            cause,
            "an external service {what}"
        );
        Failure::new(422, reason, format!("the service behind this endpoint {what}"))
    }
}

pub(crate) fn causes(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source())
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}
