//! The admin listener: plain HTTP on loopback, and TLS anywhere else. It serves the console,
//! metrics and health checks. A decision, and a look at an agent's state, are requests with a record.

mod console;
mod metrics;
mod tenant_metrics;

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use agtp_core::{node::Node, shard::Shard};
use agtp_features::{audit::Witnesses, hosting::Hosting, reminders::Reminders};
use agtp_model::Failure;
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    Method, Request, Response, body::Incoming, header, server::conn::http1, service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::json;
use tokio::{net::TcpStream, sync::Semaphore};

use crate::{
    net,
    net::{ConnectionTable, secure_web_stream},
    pipeline::Pipeline,
};

const CONNECTIONS_MAX: usize = 64;
/// A connection is closed after this long. A browser opens another when it needs one.
const CONNECTION_TIME_MAX: Duration = Duration::from_secs(120);
const HEAD_BYTES_MAX: usize = 16 * 1024;
const BODY_BYTES_MAX: usize = 32 * 1024;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(20);

/// Nothing loads from elsewhere, and no script can turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// The parts of a host that the console and the metrics read.
pub(crate) struct Admin {
    pub(crate) node: Arc<Node>,
    pub(crate) shard: Arc<Shard>,
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) connections: Arc<ConnectionTable>,
    pub(crate) hosting: Arc<Hosting>,
    pub(crate) identity: Arc<agtp_features::identity::Identity>,
    pub(crate) reminders: Arc<Reminders>,
    pub(crate) witnesses: Arc<Witnesses>,
    pub(crate) cluster: Option<tokio::sync::watch::Receiver<agtp_cluster::Standing>>,
}

/// Listens until the host stops.
pub(crate) fn start(admin: &Arc<Admin>, mut listener: net::Entrance, bound: SocketAddr) {
    let admin = Arc::clone(admin);
    actix_rt::spawn(async move {
        let slots = Arc::new(Semaphore::new(CONNECTIONS_MAX));
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                admin.node.clock().sleep(PAUSE_AFTER_ERROR).await;
                continue;
            };
            let (Ok(slot), admin) = (Arc::clone(&slots).try_acquire_owned(), Arc::clone(&admin))
            else {
                continue;
            };
            actix_rt::spawn(async move {
                admin
                    .node
                    .clock()
                    .timeout(CONNECTION_TIME_MAX, converse(&admin, socket, bound))
                    .await;
                drop(slot);
            });
        }
    });
}

async fn converse(admin: &Arc<Admin>, socket: TcpStream, bound: SocketAddr) -> Option<()> {
    let stream = secure_web_stream(&admin.node, &admin.shard.setup(), socket, bound).await?;
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(admin.node.limits().stall_seconds.duration())
        .max_buf_size(HEAD_BYTES_MAX);
    let service =
        service_fn(|request| async { Ok::<_, Infallible>(respond(admin, request).await) });
    builder.serve_connection(TokioIo::new(stream), service).await.ok()
}

async fn respond(admin: &Arc<Admin>, request: Request<Incoming>) -> Response<Full<Bytes>> {
    let (status, media_type, body) = match answer(admin, request).await {
        Ok((media_type, body)) => (200, media_type, body),
        Err(failure) => (failure.status, "application/json", json!(failure).to_string().into()),
    };
    let response = Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, media_type)
        .header(header::CONTENT_SECURITY_POLICY, POLICY)
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(header::REFERRER_POLICY, "no-referrer")
        .header(header::CACHE_CONTROL, "no-store");
    response.body(Full::new(body)).expect("our statuses and headers are valid")
}

async fn answer(
    admin: &Arc<Admin>,
    request: Request<Incoming>,
) -> Result<(&'static str, Bytes), Failure> {
    let (request, body) = request.into_parts();
    let authorization = request.headers.get(header::AUTHORIZATION);
    let authorization = authorization.and_then(|value| value.to_str().ok()).unwrap_or_default();
    if request.method == Method::POST && console::ACTIONS.contains(&request.uri.path()) {
        let patience = admin.node.limits().stall_seconds.duration();
        let body = admin
            .node
            .clock()
            .timeout(patience, Limited::new(body, BODY_BYTES_MAX).collect())
            .await;
        let body = body.and_then(Result::ok).ok_or_else(|| {
            Failure::new(400, "invalid-body", "the body is too long, or did not arrive; send less")
        })?;
        let answer =
            console::act(admin, authorization, request.uri.path(), &body.to_bytes()).await?;
        return Ok(("application/json", answer.to_string().into()));
    }
    if !matches!(request.method, Method::GET | Method::HEAD) {
        return Err(Failure::new(
            405,
            "read-only",
            "the console only decides escalations; for anything else use the command line",
        ));
    }
    if let Some((media_type, text)) = console::file(request.uri.path()) {
        return Ok((media_type, Bytes::from_static(text.as_bytes())));
    }
    let unready = |reason, explanation| Err(Failure::new(503, reason, explanation));
    match request.uri.path() {
        "/metrics" => return Ok((metrics::MEDIA_TYPE, metrics::render(admin)?.into())),
        "/healthz" | "/readyz" if !admin.shard.is_open() => {
            return unready("store-closed", "the store takes no commits");
        }
        "/readyz" if admin.node.stopping().initialized() => {
            return unready("draining", "the host is stopping");
        }
        "/readyz" if admin.node.disk().is_low() => {
            return unready("disk-full", "the disk is nearly full; make room");
        }
        "/healthz" | "/readyz" => return Ok(("text/plain", "ok\n".into())),
        _ => {}
    }
    let data = console::answer(admin, authorization, &request.uri).await?;
    Ok(("application/json", data.to_string().into()))
}
