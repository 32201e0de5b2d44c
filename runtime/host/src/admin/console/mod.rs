//! The web console: its files, and the JSON that its pages fetch. That is not a public API.

mod agents;
mod escalations;
mod live;
mod query;
mod records;
mod runs;
mod search;
mod viewer;

use std::sync::Arc;

use agtp_core::failures::invalid;
use agtp_model::Failure;
use serde_json::Value;

use self::{query::Query, viewer::Viewer};
use super::Admin;

/// The paths that take a POST.
pub(super) const ACTIONS: [&str; 2] = ["/api/sign-in", "/api/decisions"];

/// A file's media type and text.
pub(super) fn file(path: &str) -> Option<(&'static str, &'static str)> {
    let script = match path {
        "/" => return Some(("text/html; charset=utf-8", include_str!("pages/index.html"))),
        "/console.css" => {
            return Some(("text/css; charset=utf-8", include_str!("pages/console.css")));
        }
        "/agent.js" => include_str!("pages/agent.js"),
        "/agents.js" => include_str!("pages/agents.js"),
        "/chain.js" => include_str!("pages/chain.js"),
        "/entries.js" => include_str!("pages/entries.js"),
        "/escalations.js" => include_str!("pages/escalations.js"),
        "/host.js" => include_str!("pages/host.js"),
        "/live.js" => include_str!("pages/live.js"),
        "/log.js" => include_str!("pages/log.js"),
        "/main.js" => include_str!("pages/main.js"),
        "/parts.js" => include_str!("pages/parts.js"),
        "/record.js" => include_str!("pages/record.js"),
        "/runs.js" => include_str!("pages/runs.js"),
        "/search.js" => include_str!("pages/search.js"),
        "/sign-in.js" => include_str!("pages/sign-in.js"),
        _ => return None,
    };
    Some(("text/javascript; charset=utf-8", script))
}

pub(super) async fn answer(
    admin: &Arc<Admin>,
    authorization: &str,
    uri: &hyper::Uri,
) -> Result<Value, Failure> {
    let query = Query::parse(uri.query().unwrap_or_default(), Viewer::of(admin, authorization)?);
    if query.viewer.only_escalations_of().is_some()
        && !["/api/host", "/api/escalations"].contains(&uri.path())
    {
        return Err(Failure::new(
            403,
            "admin-only",
            "your sign-in shows only the escalations that wait for you",
        ));
    }
    let read = match uri.path() {
        "/api/state" => None,
        path => Some(reader(path)?),
    };
    let data = match read {
        Some(read) => {
            admin.node.run_blocking(true, admin, move |admin| read(admin, &query)).await?
        }
        None => agents::state(admin, &query).await?,
    };
    // Rows can be read before they are on disk, and nothing leaves the host until they are.
    admin.shard.durable().await?;
    Ok(data)
}

type Reader = fn(&Admin, &Query) -> Result<Value, Failure>;

fn reader(path: &str) -> Result<Reader, Failure> {
    Ok(match path {
        "/api/host" => live::reading,
        "/api/agents" => agents::list,
        "/api/agent" => agents::card,
        "/api/chain" => records::chain,
        "/api/record" => records::one,
        "/api/log" => search::entries,
        "/api/runs" => runs::list,
        "/api/run" => runs::one,
        "/api/escalations" => escalations::waiting,
        _ => return Err(Failure::new(404, "not-found", "the console has no such page; go to /")),
    })
}

/// The two things that a page can post: a step of a sign-in, and a decision.
pub(super) async fn act(
    admin: &Arc<Admin>,
    authorization: &str,
    path: &str,
    body: &[u8],
) -> Result<Value, Failure> {
    match path {
        "/api/sign-in" => {
            viewer::sign_in(admin, serde_json::from_slice(body).map_err(invalid)?).await
        }
        _ => {
            let viewer = Viewer::of(admin, authorization)?;
            escalations::decide(admin, viewer, serde_json::from_slice(body).map_err(invalid)?).await
        }
    }
}

/// JSON as text, ready to show. A browser that parsed it would round its large integers.
fn exact_json(value: &Value) -> Value {
    format!("{value:#}").into()
}
