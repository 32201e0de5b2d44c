//! The HTTP listener. A client calls as the gateway's own agent, for the principal of its token.

#[cfg(feature = "a2a")]
mod a2a;
mod client;
mod documents;
mod guard;
#[cfg(feature = "mcp")]
mod mcp;
mod patience;
mod reply;
mod visit;

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use agtp_model::Failure;
use bytes::Bytes;
use futures_util::StreamExt;
use http_body_util::combinators::BoxBody;
use hyper::{
    Method, Request, body::Incoming, header::ORIGIN, server::conn::http1, service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;

use self::{patience::Impatient, visit::Visit};
use crate::{
    Error,
    host::Host,
    net::{self, Place},
};

type Response = hyper::Response<BoxBody<Bytes, Infallible>>;
/// `None` closes the connection with no reply.
type Answer = Option<Response>;

/// The least that hyper takes.
const HEAD_BYTES_MIN: usize = 8192;

/// What all requests on one connection share.
struct Visitor {
    host: Arc<Host>,
    address: SocketAddr,
    /// The listener's.
    bound: SocketAddr,
    place: Place,
    #[cfg(feature = "mcp")]
    tools: mcp::Known,
}

/// Listens until the host begins to stop, and returns the address.
pub(crate) fn start(host: &Arc<Host>, address: SocketAddr) -> Result<SocketAddr, Error> {
    let ((socket, bound), host) = (net::bind(address, "[http] listen")?, Arc::clone(host));
    #[cfg(feature = "mcp")]
    let tools = mcp::known();
    actix_rt::spawn(net::incoming(&host, socket).for_each(move |(socket, address)| {
        if let (Some(place), Ok(socket)) = (
            host.places.take(address.ip()),
            socket.set_nodelay(true).and_then(|()| socket.into_std()),
        ) {
            let visitor = Visitor {
                host: Arc::clone(&host),
                address,
                bound,
                place,
                #[cfg(feature = "mcp")]
                tools: Arc::clone(&tools),
            };
            host.spawn(async |_| _ = converse(Arc::new(visitor), socket).await);
        }
        async {}
    }));
    Ok(bound)
}

async fn converse(visitor: Arc<Visitor>, socket: std::net::TcpStream) -> Option<()> {
    let Visitor { host, place, .. } = &*visitor;
    let stream = tokio::select! {
        stream = net::web::secure(host, TcpStream::from_std(socket).ok()?, visitor.bound) => stream?,
        _ = place.ending() => return None,
    };
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(host.limits.idle_connection_seconds.duration());
    builder
        .max_buf_size(host.limits.header_bytes.get().max(HEAD_BYTES_MIN))
        .max_headers(host.limits.header_fields.get());
    let service = service_fn(|request| async {
        respond(&visitor, request).await.ok_or("it is closed with no reply")
    });
    let stream = TokioIo::new(Impatient::new(stream, host.limits.stall_seconds.duration()));
    let mut connection = std::pin::pin!(builder.serve_connection(stream, service));
    tokio::select! {
        ended = connection.as_mut() => return ended.ok(),
        _ = place.ending() => connection.as_mut().graceful_shutdown(),
    }
    tokio::select! {
        ended = connection => ended.ok(),
        () = place.lost() => None,
    }
}

async fn respond(visitor: &Arc<Visitor>, request: Request<Incoming>) -> Answer {
    let setup = visitor.host.setup();
    if let Err(failure) = guard::check_site(&setup.config, visitor.bound, &request) {
        return visitor.refuse(failure).await;
    }
    let origin = request.headers().get(ORIGIN).cloned();
    let mut response = match (request.method(), request.uri().path()) {
        (&Method::OPTIONS, _) if origin.is_some() => guard::preflight(request.headers()),
        (&Method::GET, "/.well-known/agtp") => documents::bootstrap(visitor, &setup),
        _ => match Visit::admit(visitor, &setup, request).await {
            Ok(visit) => route(visit, &setup.config.http).await?,
            Err(failure) => visitor.refuse(failure).await?,
        },
    };
    origin.inspect(|origin| guard::share_with(origin, &mut response));
    Some(response)
}

async fn route(visit: Visit, settings: &super::HttpSection) -> Answer {
    let names_a_verb = visit.head.headers.contains_key(visit::AGTP_METHOD);
    let (agent, below) = agtp_model::Path::split_agent(visit.head.uri.path());
    let is_on = |bridge: bool| bridge && !names_a_verb;
    match (&visit.head.method, agent.map(String::from), below) {
        (&Method::GET, None, "/openapi.json") if is_on(true) => documents::openapi(&visit).await,
        #[cfg(feature = "mcp")]
        (_, None, "/mcp") if is_on(settings.serves_mcp()) => mcp::respond(visit).await,
        #[cfg(feature = "a2a")]
        (&Method::GET, Some(agent), "/.well-known/agent-card.json")
            if is_on(settings.serves_a2a()) =>
        {
            a2a::card(&visit, &agent).await
        }
        #[cfg(feature = "a2a")]
        (&Method::POST, Some(agent), "/a2a") if is_on(settings.serves_a2a()) => {
            a2a::respond(&visit, &agent).await
        }
        _ => {
            let _ = settings;
            visit.forward().await
        }
    }
}

impl Visitor {
    /// A refusal at the door has a record like any other, and spends its address's rate.
    async fn refuse(&self, failure: Failure) -> Answer {
        let peer = crate::pipeline::Peer::stranger(self.address.ip());
        let sealed = crate::pipeline::refuse_unread(&self.host, &peer, failure).await?;
        let (response, charge) = sealed.outgoing.durable().await.ok()?;
        self.host.meter.note(response.status, std::time::Duration::ZERO);
        Some(reply::whole((response, charge)))
    }
}
