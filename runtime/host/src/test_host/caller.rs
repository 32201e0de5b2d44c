//! A caller of a [`TestHost`], proven as if by certificate.

use std::net::Ipv4Addr;

use agtp_agent::{CallError, DeclaredError, Endpoint};
use agtp_core::request::{Certificate, Source};
use agtp_model::{AgentId, Failure, PublicKey, ScopeSet, json};
use agtp_wire::{HeaderValue, Request, Response, header, is_success};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::sync::mpsc;

use super::TestHost;

/// Calls a [`TestHost`] under one identity, claiming its whole grant.
#[derive(Clone)]
pub struct TestCaller<'h> {
    host: &'h TestHost,
    agent: Option<(AgentId, ScopeSet)>,
    key: Option<PublicKey>,
    headers: Vec<(String, String)>,
}

impl<'h> TestCaller<'h> {
    #[track_caller]
    pub(super) fn new(host: &'h TestHost, name: &str) -> Self {
        if name == "registrar" {
            return Self {
                host,
                agent: None,
                key: Some(host.served().node.registrar().public_key()),
                headers: Vec::new(),
            };
        }
        let profile = &host.agent(name).profile;
        Self {
            host,
            agent: Some((profile.id, profile.grant.clone())),
            key: profile.public_key,
            headers: Vec::new(),
        }
    }

    /// Claims only these comma-separated scopes.
    #[must_use]
    #[track_caller]
    pub fn claiming(self, scope: &str) -> Self {
        let scope = scope.parse().unwrap_or_else(|fault| panic!("{fault}"));
        Self { agent: self.agent.map(|(id, _)| (id, scope)), ..self }
    }

    /// Sends this header too, such as `Session-ID`, `Task-ID` or `Idempotency-Key`.
    #[must_use]
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Calls an agent's endpoint. The inner error is one that the endpoint declares.
    pub async fn call<I: Serialize, O: DeserializeOwned, E: DeclaredError>(
        &self,
        agent: &str,
        endpoint: Endpoint<I, O, E>,
        input: I,
    ) -> Result<Result<O, E>, CallError> {
        let (path, input) = endpoint.request(agent, input)?;
        endpoint.outcome_of(self.send(endpoint.method(), &path, input).await)
    }

    /// Like [`call`](Self::call), with one `Result`.
    pub async fn ask<I: Serialize, O: DeserializeOwned, E: DeclaredError>(
        &self,
        agent: &str,
        endpoint: Endpoint<I, O, E>,
        input: I,
    ) -> Result<O, CallError> {
        let (path, input) = endpoint.request(agent, input)?;
        endpoint.output_of(self.send(endpoint.method(), &path, input).await?)
    }

    /// Calls any path. A null input is no body.
    pub async fn send(&self, method: &str, path: &str, input: Value) -> Result<Value, CallError> {
        self.exchange(self.request(method, path, &input)?, drop).await
    }

    /// Begins a run of a durable endpoint, and returns its id without waiting for it.
    pub async fn start<I: Serialize, O, E>(
        &self,
        agent: &str,
        endpoint: Endpoint<I, O, E>,
        input: I,
    ) -> Result<String, CallError> {
        let (path, input) = endpoint.request(agent, input)?;
        let accepted = self
            .clone()
            .header(header::PREFER, "respond-async")
            .send(endpoint.method(), &path, input)
            .await?;
        let id = accepted["run_id"].as_str().map(String::from);
        Ok(id.ok_or_else(|| {
            agtp_model::Invalid::new("the call began no run; make its endpoint durable")
        })?)
    }

    /// Sends a run a signal.
    pub async fn signal(&self, run_id: &str, name: &str, content: Value) -> Result<(), CallError> {
        self.send(
            "NOTIFY",
            "/",
            serde_json::json!({"run_id": run_id, "signal": name, "content": content}),
        )
        .await
        .map(drop)
    }

    /// Cancels a run.
    pub async fn cancel(&self, run_id: &str) -> Result<(), CallError> {
        self.send("REVOKE", "/", serde_json::json!({"target": "run", "run_id": run_id}))
            .await
            .map(drop)
    }

    /// Like [`send`](Self::send), but asks for a stream and hands each chunk to `on_chunk`.
    pub async fn stream(
        &self,
        method: &str,
        path: &str,
        input: Value,
        on_chunk: impl FnMut(Value),
    ) -> Result<Value, CallError> {
        let mut request = self.request(method, path, &input)?;
        request.headers.set(header::ACCEPT_STREAM, HeaderValue::escaped("true"));
        self.exchange(request, on_chunk).await
    }

    fn request(&self, method: &str, path: &str, input: &Value) -> Result<Request, CallError> {
        let mut request = Request::new(method, path)?;
        if let Some((id, scope)) = &self.agent {
            request.headers.set(header::AGENT_ID, HeaderValue::escaped(id));
            request.headers.set(header::AUTHORITY_SCOPE, HeaderValue::escaped(scope));
        }
        self.headers.iter().try_for_each(|(name, value)| request.headers.append(name, value))?;
        if !input.is_null() {
            request.body = input.to_string().into();
        }
        Ok(request)
    }

    async fn exchange(
        &self,
        request: Request,
        mut on_chunk: impl FnMut(Value),
    ) -> Result<Value, CallError> {
        let served = self.host.served();
        let (listener, mut messages) = mpsc::channel(1);
        let source = Source::Remote {
            address: Ipv4Addr::LOCALHOST.into(),
            certificate: self.key.map_or(Certificate::Absent, Certificate::Ed25519),
            vouched: None,
        };
        let pipeline = served.pipeline;
        served.node.arbiters().spawn(async move || {
            if let Some(sealed) = pipeline.handle(&source, request, &listener).await {
                let _ = listener.send(sealed.outgoing).await;
            }
        });
        let stopped =
            || Failure::new(503, "host-stopped", "the test host stopped before it answered");
        loop {
            let (response, _) = messages
                .recv()
                .await
                .ok_or_else(stopped)?
                .durable()
                .await
                .map_err(|_| stopped())?;
            let body = json::parse(&response.body, usize::MAX)?;
            match response {
                chunk if chunk.is_chunk() => on_chunk(body),
                Response { status, .. } if is_success(status) => return Ok(body),
                _ => {
                    return Err(serde_json::from_value::<Failure>(body)
                        .map_err(agtp_model::Invalid::new)?
                        .into());
                }
            }
        }
    }
}
