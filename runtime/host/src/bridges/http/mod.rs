//! The HTTP listener. A client calls as the gateway's own agent, for the principal of its token.

#[cfg(feature = "a2a")]
mod a2a;
mod client;
mod conditions;
mod documents;
mod guard;
mod identity_card;
#[cfg(feature = "mcp")]
mod mcp;
mod protected_resource;
mod reply;
mod request;
mod tiles;
mod write_timeout;

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use agtp_core::{files::HttpSection, request::Source};
use agtp_model::Failure;
use bytes::Bytes;
use futures_util::StreamExt;
use http_body_util::combinators::BoxBody;
use hyper::{
    Method, Request,
    body::Incoming,
    header::{ORIGIN, WWW_AUTHENTICATE},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;

use self::{
    request::{AGTP_METHOD, HttpRequest},
    write_timeout::WriteTimeout,
};
use crate::{
    net,
    net::{ConnectionSlot, Ingress, secure_web_stream},
};

type Response = hyper::Response<BoxBody<Bytes, Infallible>>;
/// `None` closes the connection with no reply.
type Answer = Option<Response>;

/// The smallest buffer size that hyper accepts.
const HEAD_BYTES_MIN: usize = 8192;

/// What all requests on one connection share.
struct HttpConnection {
    ingress: Arc<Ingress>,
    address: SocketAddr,
    /// The address that the listener is bound to.
    bound: SocketAddr,
    slot: ConnectionSlot,
    #[cfg(feature = "mcp")]
    mcp: Arc<mcp::McpState>,
}

/// Listens until the host begins to stop.
pub(crate) fn start(ingress: &Arc<Ingress>, socket: net::Entrance, bound: SocketAddr) {
    let ingress = Arc::clone(ingress);
    #[cfg(feature = "mcp")]
    let mcp = mcp::McpState::new();
    actix_rt::spawn(net::incoming(&ingress, socket).for_each(move |(socket, address)| {
        if let (Some(slot), Ok(socket)) = (
            ingress.connections.take(address.ip()),
            socket.set_nodelay(true).and_then(|()| socket.into_std()),
        ) {
            let connection = HttpConnection {
                ingress: Arc::clone(&ingress),
                address,
                bound,
                slot,
                #[cfg(feature = "mcp")]
                mcp: Arc::clone(&mcp),
            };
            ingress
                .node
                .arbiters()
                .spawn(async || _ = converse(Arc::new(connection), socket).await);
        }
        async {}
    }));
}

async fn converse(connection: Arc<HttpConnection>, socket: std::net::TcpStream) -> Option<()> {
    let HttpConnection { ingress, slot, .. } = &*connection;
    let setup = ingress.shard.setup();
    let stream = tokio::select! {
        stream = secure_web_stream(&ingress.node, &setup, TcpStream::from_std(socket).ok()?, connection.bound) => stream?,
        () = slot.last_call() => return None,
    };
    drop(setup);
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(ingress.node.limits().idle_connection_seconds.duration());
    builder
        .max_buf_size(ingress.node.limits().header_bytes.get().max(HEAD_BYTES_MIN))
        .max_headers(ingress.node.limits().header_fields.get());
    let service = service_fn(|request| async {
        respond(&connection, request).await.ok_or("it is closed with no reply")
    });
    let stream = TokioIo::new(WriteTimeout::new(
        stream,
        ingress.node.clock(),
        ingress.node.limits().stall_seconds.duration(),
    ));
    let mut serving = std::pin::pin!(builder.serve_connection(stream, service));
    tokio::select! {
        ended = serving.as_mut() => return ended.ok(),
        () = slot.last_call() => serving.as_mut().graceful_shutdown(),
    }
    tokio::select! {
        ended = serving => ended.ok(),
        () = slot.lost() => None,
    }
}

async fn respond(connection: &Arc<HttpConnection>, request: Request<Incoming>) -> Answer {
    let setup = connection.ingress.shard.setup();
    if let Err(failure) = guard::check_site(&setup.config, connection.bound, &request) {
        return connection.refuse(failure).await;
    }
    let origin = request.headers().get(ORIGIN).cloned();
    let challenge = protected_resource::challenge(&setup, connection.bound, &request);
    let mut response = match (request.method(), request.uri().path()) {
        (&Method::OPTIONS, _) if origin.is_some() => guard::preflight(request.headers()),
        (&Method::GET, "/.well-known/agtp") => documents::bootstrap(connection, &setup),
        (&Method::GET, path) if let Some(below) = path.strip_prefix(tiles::PREFIX) => {
            tiles::respond(connection, below).await?
        }
        (&Method::GET, _)
            if let Some(found) =
                protected_resource::metadata(&setup, connection.bound, &request) =>
        {
            found
        }
        _ => match HttpRequest::admit(connection, &setup, request).await {
            Ok(http) => route(http, &setup.config.http).await?,
            Err(failure) => connection.refuse(failure).await?,
        },
    };
    if let Some(challenge) = challenge.filter(|_| response.status() == 401) {
        response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
    }
    origin.inspect(|origin| guard::share_with(origin, &mut response));
    Some(response)
}

async fn route(http: HttpRequest, settings: &HttpSection) -> Answer {
    if let Err(failure) = conditions::check(&http.head) {
        return http.connection.refuse(failure).await;
    }
    let names_a_verb = http.head.headers.contains_key(AGTP_METHOD);
    let (agent, below) = agtp_model::Path::split_agent(http.head.uri.path());
    let is_on = |bridge: bool| bridge && !names_a_verb;
    match (&http.head.method, agent.map(String::from), below) {
        (&Method::GET, None, "/openapi.json") if is_on(true) => documents::openapi(&http).await,
        (&Method::GET, Some(agent), "" | "/") if is_on(identity_card::is_wanted(&http)) => {
            identity_card::respond(&http, &agent).await
        }
        #[cfg(feature = "mcp")]
        (_, None, "/mcp" | "/mcp/") if is_on(settings.serves_mcp()) => mcp::respond(http).await,
        #[cfg(feature = "a2a")]
        (&Method::GET, Some(agent), "/.well-known/agent-card.json")
            if is_on(settings.serves_a2a()) =>
        {
            a2a::card(&http, &agent).await
        }
        #[cfg(feature = "a2a")]
        (&Method::POST, Some(agent), "/a2a" | "/a2a/") if is_on(settings.serves_a2a()) => {
            a2a::respond(http, agent).await
        }
        _ => {
            let _ = settings;
            http.forward().await
        }
    }
}

impl HttpConnection {
    /// Refuses a request before it reaches the pipeline. The refusal has a record like any other,
    /// and counts against the rate limit of the client's address.
    async fn refuse(&self, failure: Failure) -> Answer {
        let source = Source::stranger(self.address.ip());
        let sealed = self.ingress.pipeline.refuse_unread(&source, failure).await?;
        let (response, reservation) = sealed.outgoing.durable().await.ok()?;
        self.ingress.node.meter().note(response.status, std::time::Duration::ZERO);
        Some(reply::whole((response, reservation)))
    }
}
