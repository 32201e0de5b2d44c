//! From a verb and a path to an agent and an endpoint.

use std::{borrow::Cow, sync::Arc};

use agtp_agent::hosting::Binding;
use agtp_model::{AgentName, Catalog, Failure, Floor, Path, quote};
use agtp_wire::{Request, body::query_pairs};
use serde_json::json;

use crate::{
    directory::{self, Agent},
    floor::{self, Entry},
    host::Host,
};

const PACKAGE_SUFFIXES: [&str; 3] = [".agent", ".nomo", ".agtp"];

/// Where a request leads. A missing target or endpoint is held back here, so that a stranger
/// gets its 401 first.
pub(super) struct Route<'h> {
    pub(super) target: Result<Arc<Agent>, Failure>,
    /// Whether the request chose the target, or fell to the host's own agent.
    pub(super) is_addressed: bool,
    pub(super) destination: Result<Destination<'h>, Failure>,
    pub(super) access: Access,
    /// Whether it works for agents that are out of service, since it is how one asks about them.
    pub(super) is_about_standing: bool,
}

pub(super) enum Destination<'h> {
    Builtin(&'h Entry),
    /// With the segments that its template captured.
    Handler(Arc<Binding>, Vec<(String, String)>),
}

/// Who may use a route.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    /// Only an agent.
    Agent,
    /// Anyone, unless `anonymous_discovery` is off.
    Discovery,
    /// Anyone, as far as the pipeline goes. The method may ask for a certificate.
    Open,
}

impl<'h> Route<'h> {
    pub(super) fn find(
        host: &'h Host,
        request: &Request,
        caller: Option<&Arc<Agent>>,
        is_reminder: bool,
    ) -> Result<Self, Failure> {
        let (method, catalog) = (request.method(), Catalog::standard());
        check_verb(method, catalog)?;
        let path = Path::parse(request.path())?;
        let floor = Floor::named(method);

        // The reference client sends these with no path, and means the agent that it names.
        let means_itself = !request.has_path()
            && matches!(
                floor,
                Some(
                    Floor::Describe
                        | Floor::Query
                        | Floor::Summarize
                        | Floor::Plan
                        | Floor::Execute
                )
            );
        let (addressed, below) = match path.segments() {
            [agents, label, below @ ..] if agents == "agents" => {
                (Some(look_up(host, label, request)?), below)
            }
            below => (caller.filter(|_| means_itself).cloned().map(Some), below),
        };
        let is_addressed = addressed.is_some();
        let target = match addressed {
            Some(agent) => agent.ok_or_else(directory::not_found),
            None => host.directory.view().known(host.agent_id),
        };

        let handlers = target
            .as_ref()
            .ok()
            .and_then(|agent| agent.kind.as_deref())
            .map(agtp_agent::Kind::router);
        let builtin = host.builtins.router().find(method, path.segments()).map(|route| &route.to);
        let destination = if let Some(entry) = builtin {
            Ok(Destination::Builtin(entry))
        } else if let Some(route) = handlers
            .and_then(|handlers| handlers.find(method, below))
            .filter(|route| is_reminder || !route.to.is_private)
        {
            let captures = route
                .template
                .captures(below)
                .map(|(name, value)| (name.to_owned(), value.to_string()));
            Ok(Destination::Handler(Arc::clone(&route.to), captures.collect()))
        } else if floor.is_some() && below.is_empty() {
            Err(floor::not_implemented(method))
        } else {
            let mut allowed = host.builtins.router().methods_at(path.segments());
            for handlers in handlers.iter() {
                let is_public = |method: &&str| {
                    handlers.find(method, below).is_some_and(|route| !route.to.is_private)
                };
                allowed.extend(handlers.methods_at(below).into_iter().filter(is_public));
            }
            Err(no_endpoint(method, allowed.into_iter().collect(), target.as_deref().ok(), below)?)
        };

        let access = match (&destination, floor) {
            (Ok(Destination::Handler(..)), _) => Access::Agent,
            (_, Some(Floor::Discover | Floor::Describe)) => Access::Discovery,
            (Ok(Destination::Builtin(_)), _) | (_, Some(Floor::Inspect)) => Access::Open,
            _ => Access::Agent,
        };
        let asks_status = || {
            query_pairs(request.query())
                .flatten()
                .filter(|(name, _)| name == "format")
                .last()
                .is_some_and(|(_, format)| format == "status")
        };
        let is_about_standing =
            builtin.is_some_and(|entry| entry.builtin.is_about_standing(asks_status));
        Ok(Self { target, is_addressed, destination, access, is_about_standing })
    }
}

fn check_verb(method: &str, catalog: &Catalog) -> Result<(), Failure> {
    if catalog.categories(method).is_some() {
        return Ok(());
    }
    let remedy = catalog.suggest(method).unwrap_or("a verb of the catalog");
    let explanation =
        format!("{} is not in method catalog {}; use {remedy}", quote(method), catalog.version());
    Err(Failure::new(459, "method-violation", explanation)
        .with("method", method)
        .with("catalog_version", catalog.version()))
}

fn look_up(host: &Host, label: &str, request: &Request) -> Result<Option<Arc<Agent>>, Failure> {
    let view = host.directory.view();
    let not_an_id = match label.parse() {
        Ok(id) => return view.agent(id),
        Err(cause) => cause,
    };
    if let Some(bare) = PACKAGE_SUFFIXES
        .iter()
        .find_map(|suffix| label.strip_suffix(suffix))
        .filter(|bare| !bare.is_empty())
    {
        let below: String =
            request.path().split('/').skip(3).flat_map(|segment| ["/", segment]).collect();
        let query = request.target().strip_prefix(request.path()).unwrap_or_default();
        let location = format!("/agents/{}{below}{query}", agtp_model::encode_segment(bare));
        return Err(Failure::new(
            301,
            "non-canonical-uri",
            "an agent's address has no file suffix; use the one in Location",
        )
        .with("location", location));
    }
    let agent = if label.parse::<AgentName>().is_ok() { view.named(label)? } else { None };
    let was_meant_as_id = label.len() == 64
        || (label.len() >= 32 && label.bytes().all(|byte| byte.is_ascii_hexdigit()));
    if agent.is_none() && was_meant_as_id {
        return Err(Failure::new(400, "invalid-canonical-id", not_an_id));
    }
    Ok(agent)
}

/// The 404 or 405 to hold back, or as the error a 460, which comes before any other.
fn no_endpoint(
    method: &str,
    allowed: Vec<&str>,
    target: Option<&Agent>,
    below: &[Cow<'_, str>],
) -> Result<Failure, Failure> {
    if !allowed.is_empty() {
        let explanation = format!("this path has no {method}; use {}", allowed.join(" or "));
        return Ok(Failure::new(405, "method-not-allowed", explanation)
            .with("allowed_methods_for_path", allowed)
            .with("redirects_for_path", json!({})));
    }
    if target.is_some_and(|agent| agent.kind.is_none() && agent.kind_name.is_some()) {
        return Ok(Failure::new(
            503,
            "agent-unavailable",
            "this host's program lacks the agent's kind; its operator must run the one that has it",
        ));
    }
    Path::refuse_verbs(below, Catalog::standard())?;
    Ok(Failure::new(
        404,
        "endpoint-not-found",
        "nothing is at this path; DISCOVER /methods lists what there is",
    ))
}
