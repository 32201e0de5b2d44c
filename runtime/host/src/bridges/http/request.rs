//! An HTTP request whose token has been checked, and how it becomes an AGTP request.

use std::{sync::Arc, time::Instant};

use agtp_core::{
    directory::Agent,
    node::Reservation,
    request::{GatewayClient, Outgoing, ParsedBody, Source, TaskMessage, parse_body},
    setup::Setup,
};
use agtp_model::Failure;
use agtp_wire::{HeaderValue, Request, header};
use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::{
    body::{Body, Incoming},
    http::request::Parts,
};
use tokio::sync::mpsc;

use super::{Answer, HttpConnection, client::Client, conditions, reply};
use crate::net;

/// Names any verb of the catalog, in place of the HTTP method's alias.
pub(crate) const AGTP_METHOD: &str = "agtp-method";

const CHUNKS_WAITING_MAX: usize = 4;

/// The headers that are passed on. All others are dropped, including those that name or prove a
/// caller, and `Allow-RCNS`. A claimed scope can only narrow the gateway agent's grant.
const FORWARDED: [&str; 20] = [
    header::ACCEPT,
    header::AUTHORITY_SCOPE,
    header::BUDGET_LIMIT,
    header::CART_DIGEST,
    header::CONTENT_TYPE,
    header::CONTINUATION_TOKEN,
    header::CONTRACT_SYNTHESIZED,
    header::GOVERNANCE_TOKEN,
    header::IDEMPOTENCY_KEY,
    header::INTENT_ASSERTION,
    header::LAST_EVENT_ID,
    header::MERCHANT_FINGERPRINT,
    header::MERCHANT_ID,
    header::PREFER,
    header::REQUEST_ID,
    header::SESSION_ID,
    header::TASK_ID,
    header::TRACEPARENT,
    header::TTL,
    header::ZONE_ID,
];

pub(crate) struct HttpRequest {
    pub(crate) connection: Arc<HttpConnection>,
    pub(crate) head: Parts,
    pub(crate) body: Bytes,
    /// `None` for a stranger, and if the host has no agent for the gateway.
    agent: Option<Arc<Agent>>,
    principal: Option<String>,
    reservation: Arc<Reservation>,
}

/// The messages of one response, each once it is durable.
pub(crate) struct Replies {
    waiting: mpsc::Receiver<Box<Outgoing>>,
    connection: Arc<HttpConnection>,
    asked_at: Instant,
}

impl HttpRequest {
    /// Checks the token and then reads the body. So the body of a client with no token is read only
    /// if the request may be discovery.
    pub(crate) async fn admit(
        connection: &Arc<HttpConnection>,
        setup: &Setup,
        request: hyper::Request<Incoming>,
    ) -> Result<Self, Failure> {
        let ingress = &connection.ingress;
        let (head, body) = request.into_parts();
        let (agent, principal) = match Client::identify(connection, setup, &head).await? {
            Client::Stranger => (None, None),
            Client::Admitted { principal } => {
                (ingress.shard.view().named(setup.config.http.agent().as_str())?, principal)
            }
        };
        let is_proven = agent.as_ref().is_some_and(|agent| agent.may_call().is_ok());
        agent
            .iter()
            .filter(|_| is_proven)
            .for_each(|agent| connection.slot.prove(agent.id(), false));
        let (body, reservation) = read(connection, body, is_proven).await?;
        Ok(Self {
            connection: Arc::clone(connection),
            head,
            body,
            agent,
            principal,
            reservation: Arc::new(reservation),
        })
    }

    /// For a stream that may have outlasted its client's token.
    #[cfg(any(feature = "a2a", feature = "mcp"))]
    pub(crate) async fn check_token(&self) -> Result<(), Failure> {
        let setup = self.connection.ingress.shard.setup();
        Client::identify(&self.connection, &setup, &self.head).await.map(drop)
    }

    /// Whom its token names.
    #[cfg(any(feature = "a2a", feature = "mcp"))]
    pub(crate) fn principal(&self) -> Option<&str> {
        self.principal.as_deref()
    }

    /// The agent that it calls as.
    #[cfg(feature = "a2a")]
    pub(crate) fn caller(&self) -> Option<agtp_model::AgentId> {
        self.agent.as_ref().map(|agent| agent.id())
    }

    /// Whether its `Accept` allows a media type. With no such header, any is allowed.
    #[cfg(feature = "mcp")]
    pub(crate) fn accepts(&self, media_type: &str) -> bool {
        let headers = self.head.headers.get_all(header::ACCEPT);
        let ranges = headers.iter().flat_map(|value| value.to_str().unwrap_or_default().split(','));
        let mut ranges =
            ranges.map(|range| range.split(';').next().unwrap_or_default().trim()).peekable();
        let covers = |range: &str| {
            range.eq_ignore_ascii_case(media_type)
                || range
                    .strip_suffix('*')
                    .is_some_and(|start| start == "*/" || media_type.starts_with(start))
        };
        ranges.peek().is_none() || ranges.any(covers)
    }

    /// Its body as JSON, for a bridge that must look inside.
    #[cfg(any(feature = "a2a", feature = "mcp"))]
    pub(crate) async fn parse_body(&self) -> Result<ParsedBody, Failure> {
        let is_proven = self.agent.as_ref().is_some_and(|agent| agent.may_call().is_ok());
        let json = agtp_wire::body::Format::Json;
        parse_body(&self.connection.ingress.node, self.body.clone(), json, is_proven).await
    }

    /// Sends the request to the pipeline unchanged, except that it keeps only the `FORWARDED`
    /// headers.
    pub(crate) async fn forward(self) -> Answer {
        let wants_events = self.head.headers.get(header::ACCEPT).is_some_and(|accept| {
            accept.to_str().is_ok_and(|accept| accept.contains(reply::EVENTS))
        });
        let translate = || {
            let named =
                self.head.headers.get(AGTP_METHOD).map(|verb| verb.to_str().unwrap_or_default());
            // In HTTP's queries a plus is a space, and in AGTP's it is itself.
            let query =
                self.head.uri.query().map(|query| format!("?{}", query.replace('+', "%20")));
            let target = &format!("{}{}", self.head.uri.path(), query.unwrap_or_default());
            let mut request = self.request(
                named.unwrap_or(if self.head.method == "HEAD" {
                    "GET"
                } else {
                    self.head.method.as_str()
                }),
                target,
                &FORWARDED,
            )?;
            if wants_events {
                request.headers.set(header::ACCEPT_STREAM, HeaderValue::escaped("true"));
                request.headers.set(header::ACCEPT, HeaderValue::escaped("application/json"));
            }
            request.body = self.body.clone();
            Ok(request)
        };
        let mut replies = match translate() {
            Ok(request) => self.submit(request),
            Err(failure) => return self.connection.refuse(failure).await,
        };
        match replies.next().await? {
            first if wants_events && agtp_wire::is_success(first.0.status) => {
                Some(reply::events(first, replies))
            }
            only if conditions::is_unmodified(&self.head, &only.0) => {
                Some(conditions::not_modified(&only.0))
            }
            only => Some(reply::whole(only)),
        }
    }

    /// Builds an AGTP request from the gateway's agent, with the client's headers that `forwarded`
    /// lists.
    pub(crate) fn request(
        &self,
        method: &str,
        target: &str,
        forwarded: &[&'static str],
    ) -> Result<Request, Failure> {
        let malformed =
            |cause: &dyn std::fmt::Display| Failure::new(400, "invalid-request", cause.to_string());
        if target.len() > self.connection.ingress.node.limits().path_bytes.get() {
            return Err(Failure::new(
                400,
                "path-too-long",
                "the path is over the host's limit; send the rest in a body",
            ));
        }
        let mut request = Request::new(method, target).map_err(|cause| malformed(&cause))?;
        if let Some(Agent { profile, .. }) = self.agent.as_deref() {
            request.headers.set(header::AGENT_ID, HeaderValue::escaped(profile.id));
            request.headers.set(header::AUTHORITY_SCOPE, HeaderValue::escaped(&profile.grant));
        }
        for name in forwarded {
            let values = self
                .head
                .headers
                .get_all(*name)
                .iter()
                .map(|value| String::from_utf8_lossy(value.as_bytes()));
            let values = Vec::from_iter(values);
            if !values.is_empty() {
                request.headers.set(
                    name,
                    HeaderValue::new(values.join(", ")).map_err(|cause| malformed(&cause))?,
                );
            }
        }
        Ok(request)
    }

    /// Hands a request to the pipeline. It runs to its end, and keeps its connection's slot, even
    /// if the client disconnects.
    pub(crate) fn submit(&self, request: Request) -> Replies {
        self.submit_with(request, None)
    }

    /// The same, for a request that may carry an A2A client's message.
    pub(crate) fn submit_with(
        &self,
        request: Request,
        task_message: Option<TaskMessage>,
    ) -> Replies {
        let connection = Arc::clone(&self.connection);
        let held = Arc::clone(&self.reservation);
        let address = connection.address.ip();
        let source = Source::Gateway(Box::new(GatewayClient {
            address,
            principal: self.principal.clone(),
            http_method: self.head.method.to_string(),
            has_token: self.head.headers.contains_key(header::AUTHORIZATION),
            task_message,
        }));
        let (listener, waiting) = mpsc::channel(CHUNKS_WAITING_MAX);
        self.connection.ingress.node.arbiters().spawn(async move || {
            if let Some(sealed) =
                Box::pin(connection.ingress.pipeline.handle(&source, request, &listener)).await
                && let Err(unsent) = listener.send(sealed.outgoing).await
            {
                let _ = unsent.0.durable().await;
            }
            drop((connection, held));
        });
        Replies {
            waiting,
            connection: Arc::clone(&self.connection),
            asked_at: self.connection.ingress.node.clock().instant(),
        }
    }
}

impl Replies {
    pub(crate) async fn next(&mut self) -> Option<(agtp_wire::Response, Reservation)> {
        let (response, reservation) = self.waiting.recv().await?.durable().await.ok()?;
        if !response.is_chunk() {
            let node = &self.connection.ingress.node;
            node.meter().note(response.status, node.clock().instant() - self.asked_at);
        }
        Some((response, reservation))
    }
}

/// Reads the body, within the same limits on size, time and memory as an AGTP request.
async fn read(
    connection: &HttpConnection,
    mut body: Incoming,
    is_proven: bool,
) -> Result<(Bytes, Reservation), Failure> {
    let ingress = &connection.ingress;
    let began = connection.ingress.node.clock().instant();
    let mut bytes = BytesMut::new();
    let mut reservation = Reservation::default();
    let most = ingress.node.limits().body_bytes.get();
    while bytes.len() as u64 + body.size_hint().lower() <= most as u64 {
        match ingress
            .node
            .clock()
            .timeout_at(net::next_read_by(ingress, began, bytes.len()), body.frame())
            .await
        {
            Some(None) => return Ok((bytes.freeze(), reservation)),
            Some(Some(Ok(frame))) => {
                bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data))
            }
            _ => {
                return Err(Failure::new(
                    400,
                    "invalid-body",
                    "the body broke off or came too slowly; send it again",
                ));
            }
        }
        ingress.node.memory().pool(is_proven).grow(&mut reservation, bytes.len())?;
    }
    Err(Failure::new(400, "body-too-large", format!("a body may have {most} bytes; send less")))
}
