//! Keeps one server running, and its list of tools current.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use rmcp::{Peer, RoleClient, ServiceError};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::{
    Offer,
    link::{self, Session},
    shared::{Link, Shared},
};

/// Or as long as a call may take, if that is longer.
const START_TIME: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const PAUSE_MAX: Duration = Duration::from_secs(15);
/// A server that has lasted this long starts with the first pause again.
const STEADY: Duration = Duration::from_secs(10);
/// For servers that do not say when their tools change.
const LISTING_PERIOD: Duration = Duration::from_secs(30);
/// However often a server says so.
const PAUSE_BETWEEN_LISTINGS: Duration = Duration::from_millis(200);

pub(crate) async fn run(shared: Arc<Shared>, changed: Arc<Notify>) {
    let mut pause = FIRST_PAUSE;
    loop {
        let began = Instant::now();
        let cause = serve(&shared, &changed).await;
        tracing::warn!(
            agent = shared.name,
            ?cause,
            "an MCP server is down, and will be tried again"
        );
        shared.link.send_replace(Link::Down(cause));
        pause = if began.elapsed() > STEADY { FIRST_PAUSE } else { PAUSE_MAX.min(pause * 2) };
        sleep(pause).await;
    }
}

/// Returns why the session ended.
async fn serve(shared: &Arc<Shared>, changed: &Notify) -> String {
    let start_time = START_TIME.max(shared.plan.timeout);
    let start = async {
        let session = link::open(shared).await?;
        let offer = Offer::ask(session.service.peer()).await.map_err(|cause| {
            format!("it did not list its tools ({})", shared.without_url(cause))
        })?;
        Ok((session, offer))
    };
    let (Session { service, mut child }, offer) = match timeout(start_time, start).await {
        Ok(Ok(started)) => started,
        Ok(Err(cause)) => return cause,
        Err(_) => return format!("it was not ready in {} seconds", start_time.as_secs()),
    };
    let server = service.peer().clone();
    shared.publish(offer, changed);
    shared.link.send_replace(Link::Up(server.clone()));
    let process = async {
        match &mut child {
            Some(child) => child.ended().await,
            None => std::future::pending().await,
        }
    };
    let cause = tokio::select! {
        biased;
        cause = process => cause,
        _ = service.waiting() => "it closed its connection".to_owned(),
        cause = follow(shared, &server, changed) => cause,
    };
    child.inspect(crate::child::Child::kill);
    cause
}

/// A server hangs if it answers nothing at all for as long as a call may take.
async fn follow(shared: &Shared, server: &Peer<RoleClient>, changed: &Notify) -> String {
    loop {
        sleep(PAUSE_BETWEEN_LISTINGS).await;
        let _ = timeout(LISTING_PERIOD, shared.look_again.notified()).await;
        let answers = shared.answers.load(Relaxed);
        match timeout(shared.plan.timeout, Offer::ask(server)).await {
            Ok(Ok(offer)) => shared.publish(offer, changed),
            // It has answered, so it is alive, and its last list stands.
            Ok(Err(
                cause @ (ServiceError::McpError(_) | ServiceError::ListPaginationExceeded { .. }),
            )) => {
                tracing::warn!(agent = shared.name, cause = ?shared.without_url(cause), "an MCP server did not list its tools");
            }
            Ok(Err(cause)) => {
                return format!("it did not list its tools ({})", shared.without_url(cause));
            }
            Err(_) if shared.answers.load(Relaxed) == answers => {
                return "it has stopped answering".to_owned();
            }
            Err(_) => shared.look_again.notify_one(),
        }
    }
}
