//! One call to an upstream, and what its answer means.

use std::{sync::Arc, time::UNIX_EPOCH};

use agtp_agent::{
    Context,
    hosting::{Fault, LARGE_ANSWERS, Port, call_of},
};
use agtp_model::{Contract, Failure, Reason, Schema, SideEffects, Timestamp};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use serde_json::{Map, Value};

use crate::{
    Upstreams,
    answer::Answer,
    causes::causes,
    declaration::Plan,
    secrets::{Masks, Secrets},
};

/// How much of a refusal's text reaches the caller.
const REFUSAL_BYTES_MAX: usize = 4096;
/// For a 429 or a 503 that names no wait.
const WAIT_DEFAULT_SECONDS: u64 = 1;

pub(crate) struct Service {
    upstreams: Upstreams,
    plan: Plan,
    label: String,
    /// `None` if an answer may drift from it.
    strict_schema: Option<Schema>,
    acts: bool,
}

impl Service {
    pub(crate) fn new(upstreams: Upstreams, plan: Plan, contract: &Contract) -> Self {
        let label = format!("{} {}", contract.method, contract.path);
        let strict_schema = (!contract.output_may_drift).then(|| contract.output_schema.clone());
        Self { upstreams, plan, label, strict_schema, acts: contract.acts() }
    }

    pub(crate) async fn call(self: Arc<Self>, input: Value, cx: &Context) -> Result<Value, Fault> {
        if let unset @ [_, ..] = &self.plan.credentials.unset[..] {
            let cause = format!(
                "set {} in the host's environment, or as a tenant's secret",
                unset.join(" and ")
            );
            let what = "needs credentials that the host's operator has not set";
            return Err(Fault::Refused(self.fail(
                Reason::UpstreamAuthenticationFailed,
                what,
                &cause,
            )));
        }
        let mut request = self.plan.request(input).map_err(Fault::Refused)?;
        if let Some(Ok(parent)) = cx.traceparent().map(str::parse) {
            request.headers_mut().entry("traceparent").or_insert(parent);
        }
        cx.settle().await?;
        let exchange = self.exchange(request, &*call_of(cx).port);
        tokio::time::timeout(self.plan.declared.timeout(), exchange)
            .await
            .unwrap_or_else(|_| {
                Err(self.fail(Reason::UpstreamTimeout, "did not answer in time", ""))
            })
            .map_err(Fault::Refused)
    }

    async fn exchange(
        &self,
        request: Request<Full<Bytes>>,
        port: &dyn Port,
    ) -> Result<Value, Failure> {
        let mut secrets = self.plan.secrets.clone();
        let path = request.uri().path().to_owned();
        let (head, body) = self.send_with_token(request, port, &mut secrets).await?.into_parts();
        let answer = self.read(&head.headers, body).await;
        if !head.status.is_success() {
            let text = answer.ok().filter(|_| head.status.is_client_error());
            let text = text.map(|answer| secrets.in_refusals.mask(&answer.text()));
            return Err(self.refusal(head.status, &head.headers, text, port.now()));
        }
        let secrets = secrets.in_successes;
        port.pass_on_headers(self.plan.headers_to_pass(&path, &head.headers, &secrets));
        if self.plan.declared.ignore_body {
            return self.check(Map::new().into()).await;
        }
        let output = self.output(answer?, secrets).await?;
        self.check(self.rename(output)).await
    }

    /// A token that is refused may have been revoked, so the request is sent once more with a new one.
    async fn send_with_token(
        &self,
        mut request: Request<Full<Bytes>>,
        port: &dyn Port,
        secrets: &mut Secrets,
    ) -> Result<Response<Incoming>, Failure> {
        let Some(oauth) = &self.plan.credentials.oauth else {
            return self.send(request, port).await;
        };
        let mut refused: Option<HeaderValue> = None;
        loop {
            let token = oauth.authorization(&self.upstreams, port.now(), refused.as_ref()).await;
            let token = token.map_err(|cause| {
                self.fail(Reason::UpstreamAuthenticationFailed, "gave the host no token", &cause)
            })?;
            secrets.add_key(token.to_str().unwrap_or_default().trim_start_matches("Bearer "));
            request.headers_mut().insert(header::AUTHORIZATION, token.clone());
            let response = self.send(request.clone(), port).await?;
            if response.status() != StatusCode::UNAUTHORIZED || refused.replace(token).is_some() {
                return Ok(response);
            }
        }
    }

    async fn send(
        &self,
        request: Request<Full<Bytes>>,
        port: &dyn Port,
    ) -> Result<Response<Incoming>, Failure> {
        let note = |effects| port.note_outside(if self.acts { effects } else { SideEffects::None });
        note(SideEffects::Unknown);
        let response = self.upstreams.client.request(request).await.map_err(|error| {
            if error.is_connect() {
                note(SideEffects::None);
            }
            self.fail(Reason::UpstreamConnectionError, "could not be reached", &causes(&error))
        })?;
        match response.status().as_u16() {
            200..300 => note(SideEffects::Committed),
            400..500 => note(SideEffects::None),
            _ => {}
        }
        Ok(response)
    }

    async fn read(&self, headers: &HeaderMap, body: Incoming) -> Result<Answer, Failure> {
        let bytes_max = self.upstreams.response_bytes_max;
        let body =
            Limited::new(body, bytes_max).collect().await.map_err(|error| match error
                .is::<LengthLimitError>(
            ) {
                true => self.malformed("sent more than this host accepts", ""),
                false => self.fail(
                    Reason::UpstreamConnectionError,
                    "broke off its answer",
                    &causes(&*error),
                ),
            })?;
        let answer = Answer::new(headers, body.to_bytes());
        let unpacked =
            LARGE_ANSWERS.run_if(answer.is_slow(), move || answer.unpack(bytes_max)).await;
        unpacked.map_err(|what| self.malformed(what, ""))
    }

    /// An endpoint that asks only for JSON reads JSON under any media type.
    async fn output(&self, answer: Answer, secrets: Masks) -> Result<Value, Failure> {
        let accept = self.plan.headers.get(header::ACCEPT).and_then(|accept| accept.to_str().ok());
        let wants_json =
            accept.is_none_or(|accept| accept.split(',').all(|each| each.trim().ends_with("json")));
        let needs_json = wants_json && self.strict_schema.is_some();
        let secrets = Some(secrets).filter(|secrets| !secrets.is_empty());
        let is_slow = answer.is_slow();
        let read = move || {
            let mut output = match wants_json || answer.says_json() {
                true if answer.is_blank() => Map::new().into(),
                true if needs_json => answer.json()?,
                true => answer.json().unwrap_or_else(|_| answer.file()),
                false => answer.file(),
            };
            secrets.inspect(|secrets| mask_texts(&mut output, secrets));
            Ok(output)
        };
        LARGE_ANSWERS.run_if(is_slow, read).await.map_err(|cause: agtp_model::Invalid| {
            self.malformed("did not send JSON that can be passed on", &cause.to_string())
        })
    }

    async fn check(&self, output: Value) -> Result<Value, Failure> {
        let Some(schema) = self.strict_schema.clone() else { return Ok(output) };
        let is_slow = schema.is_slow_for(&output);
        let check =
            LARGE_ANSWERS.run_if(is_slow, move || schema.validate(&output).map(|()| output));
        check.await.map_err(|fault| {
            self.malformed("sent what the output schema does not allow", &fault.explanation)
        })
    }

    fn refusal(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
        text: Option<String>,
        now: Timestamp,
    ) -> Failure {
        let status = status.as_u16();
        let wait = headers
            .get(header::RETRY_AFTER)
            .and_then(|wait| seconds_until(wait.to_str().ok()?, now));
        // Some APIs answer 403 when a caller is over its rate.
        let is_busy = matches!(status, 429 | 503) || (status == 403 && wait.is_some());
        let mut failure = match (self.plan.error_map.get(&status), status) {
            (Some(error), _) => Failure::new(
                422,
                error.clone(),
                format!("the service behind this endpoint answered {status}"),
            ),
            (None, 401 | 403) if !is_busy => self.fail(
                Reason::UpstreamAuthenticationFailed,
                "refused the host's credentials",
                "",
            ),
            (None, _) => self.fail(Reason::UpstreamError, &format!("answered {status}"), ""),
        };
        if is_busy {
            failure = failure.retry_after(wait.unwrap_or(WAIT_DEFAULT_SECONDS));
        }
        if let Some(text) = text.as_deref().map(str::trim).filter(|text| !text.is_empty()) {
            failure =
                failure.with("upstream_body", &text[..text.floor_char_boundary(REFUSAL_BYTES_MAX)]);
        }
        failure.with("upstream_status", status)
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

    fn malformed(&self, what: &str, cause: &str) -> Failure {
        self.fail(Reason::UpstreamMalformedResponse, what, cause)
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

/// `Retry-After` is a number of seconds or a date.
fn seconds_until(retry_after: &str, now: Timestamp) -> Option<u64> {
    retry_after.trim().parse().ok().or_else(|| {
        let date = httpdate::parse_http_date(retry_after).ok()?.duration_since(UNIX_EPOCH).ok()?;
        Some(date.as_secs().saturating_sub(now.unix_seconds().try_into().ok()?))
    })
}

fn mask_texts(value: &mut Value, secrets: &Masks) {
    match value {
        Value::String(text) => *text = secrets.mask(text),
        Value::Array(items) => items.iter_mut().for_each(|item| mask_texts(item, secrets)),
        Value::Object(fields) => fields.values_mut().for_each(|field| mask_texts(field, secrets)),
        _ => {}
    }
}
