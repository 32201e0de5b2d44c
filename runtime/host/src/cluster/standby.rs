//! The admin listener of a node that does not lead: health checks and metrics, and no console.

use std::{convert::Infallible, io, time::Duration};

use agtp_agent::hosting::Clock;
use agtp_cluster::{Role, Standing};
use bytes::Bytes;
use http_body_util::Full;
use hyper::{Response, header, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use prometheus::{TextEncoder, proto::MetricFamily};
use tokio::sync::{SetOnce, watch};

use crate::{families::gauge, net::WebStream};

pub(super) const CONNECTIONS_MAX: usize = 64;
const TAKEOVER_TIME_MAX: Duration = Duration::from_secs(10);
const CONNECTION_TIME_MAX: Duration = Duration::from_secs(10);

/// The metrics that every node has.
pub(crate) fn cluster_metrics(standing: &Standing) -> [MetricFamily; 4] {
    let flag = |is_so: bool| f64::from(u8::from(is_so));
    [
        gauge("cluster_leader", "1 if this node leads.", flag(standing.role == Role::Leader)),
        gauge("cluster_term", "One more for each takeover.", standing.term as f64),
        gauge(
            "cluster_lag",
            "Groups of commits that this node has yet to apply.",
            standing.lag as f64,
        ),
        gauge(
            "cluster_database_up",
            "1 if the database answered when it was last asked.",
            flag(standing.has_database),
        ),
    ]
}

/// One request to a connection, so that the next reaches the host if this node leads by then.
pub(super) async fn answer(
    socket: impl WebStream,
    standing: &watch::Receiver<Standing>,
    stopping: &SetOnce<()>,
) -> io::Result<()> {
    let service = service_fn(|request: hyper::Request<_>| {
        let (status, text) =
            respond(request.uri().path(), &standing.borrow(), stopping.initialized());
        let mut response = Response::new(Full::new(Bytes::from(text)));
        *response.status_mut() = status;
        response.headers_mut().insert(
            header::CONTENT_TYPE,
            header::HeaderValue::from_static("text/plain; version=0.0.4"),
        );
        async { Ok::<_, Infallible>(response) }
    });
    let serving =
        http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service);
    let served = Clock::default().timeout(CONNECTION_TIME_MAX, serving).await;
    served.ok_or(io::ErrorKind::TimedOut)?.map_err(io::Error::other)
}

fn respond(path: &str, standing: &Standing, is_stopping: bool) -> (hyper::StatusCode, String) {
    use hyper::StatusCode;
    let unready = |cause: &str| (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n"));
    match path {
        "/metrics" => (
            StatusCode::OK,
            TextEncoder::new().encode_to_string(&cluster_metrics(standing)).unwrap_or_default(),
        ),
        "/readyz" if is_stopping => unready("this node is stopping"),
        "/readyz" if !standing.has_database => unready("the database is away"),
        "/readyz"
            if standing
                .unserved_since
                .is_some_and(|since| Clock::default().instant() - since > TAKEOVER_TIME_MAX) =>
        {
            unready("no node has been able to serve for a while; see their logs")
        }
        // A takeover is no reason to turn clients away, since their connections wait for it.
        "/healthz" | "/readyz" => (StatusCode::OK, "ok\n".to_owned()),
        _ => unready(
            "only the leader has the console; `agtp-host cluster status` says which node that is",
        ),
    }
}
