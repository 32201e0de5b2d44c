//! The web console: its files, and the JSON that its pages fetch. That is not a public API.

mod agents;
mod escalations;
mod live;
mod query;
mod records;
mod runs;
mod search;

use std::sync::Arc;

use agtp_core::{
    directory::Agent,
    files::{TokenKind, bearer_token},
};
use agtp_features::hosting::console_viewer;
use agtp_model::Failure;
use serde_json::Value;

use self::query::Query;
use super::Admin;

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
        _ => return None,
    };
    Some(("text/javascript; charset=utf-8", script))
}

pub(super) async fn answer(
    admin: &Arc<Admin>,
    authorization: &str,
    uri: &hyper::Uri,
) -> Result<Value, Failure> {
    let query = Query::parse(uri.query().unwrap_or_default(), check_token(admin, authorization)?);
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

/// Returns the administrator that the token is for. One that was made on the host's machine has none.
fn check_token(admin: &Admin, authorization: &str) -> Result<Option<Arc<Agent>>, Failure> {
    let token = bearer_token(authorization);
    let claims =
        admin.node.deployment().check_token(TokenKind::Console, token, admin.node.clock().now());
    let viewer = claims.and_then(|claims| match claims.principal {
        Some(principal) => console_viewer(&admin.shard.view(), &principal).map(Some),
        None => Some(None),
    });
    viewer.ok_or_else(|| {
        Failure::new(
            401,
            "token-required",
            "the token is missing, wrong, expired or revoked; open the link that `agtp-host console DIR` prints",
        )
    })
}

/// JSON as text, ready to show. A browser that parsed it would round its large integers.
fn exact_json(value: &Value) -> Value {
    format!("{value:#}").into()
}
