//! From a verb and a path to an agent and an endpoint.

use std::sync::Arc;

use agtp_agent::hosting::Binding;
use agtp_model::{AgentName, Deprecation, Failure, Floor, Path};
use agtp_wire::{Request, body::query_pairs, header};

use super::{Exchange, Peer, miss::Miss};
use crate::{
    directory::{self, Agent, View},
    floor::{Builtin, Builtins, Entry},
    host::Host,
    negotiation,
    setup::Setup,
};

const PACKAGE_SUFFIXES: [&str; 3] = [".agent", ".nomo", ".agtp"];

/// Where a request leads. A missing target or endpoint is held back here, so that a stranger
/// gets its 401 first.
pub(super) struct Route {
    /// As it was when the route was found.
    pub(super) setup: Arc<Setup>,
    pub(super) target: Result<Arc<Agent>, Failure>,
    /// Whether the request chose the target, or fell to the host's own agent.
    pub(super) is_addressed: bool,
    pub(super) destination: Result<Destination, Failure>,
    /// Whether the method policy lets its verb through, so that a contract could answer it.
    pub(super) is_admitted: bool,
    pub(super) access: Access,
    /// Whether it works for agents that are out of service, since it is how one asks about them.
    pub(super) is_about_standing: bool,
}

/// Each with the segments that its template captured.
pub(crate) enum Destination {
    Builtin(&'static Entry, Vec<(String, String)>),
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

impl Route {
    pub(super) fn find(
        (host, peer): (&Host, &Peer),
        request: &Request,
        caller: Option<&Arc<Agent>>,
        exchange: &mut Exchange,
    ) -> Result<Self, Failure> {
        // One view throughout, so that a reload is seen whole or not at all.
        let view = host.directory.view();
        let (setup, sent) = (host.setup(), request.method());
        let (catalog, policy) = (&setup.catalog, &setup.policy);
        let is_over_http = matches!(peer, Peer::Gateway(_));
        let dealiased = policy.dealias(sent, is_over_http);
        exchange.warn(
            header::CATALOG_WARNING,
            catalog.deprecation(dealiased).map(Deprecation::warning),
        );
        let is_barred = policy.disallows(sent) || policy.disallows(dealiased);
        if !is_barred {
            catalog.require(dealiased)?;
        }
        let redirect = policy.redirect([sent, dealiased], request.path()).filter(|_| !is_barred);
        let (mut method, whole_path) = redirect.unwrap_or((dealiased, request.path()));
        let path = Path::parse(whole_path)?;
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
                (Some(look_up(&view, label, request)?), below)
            }
            below => (caller.filter(|_| means_itself).cloned().map(Some), below),
        };
        let is_addressed = addressed.is_some();
        let target = match addressed {
            Some(agent) => agent.ok_or_else(directory::not_found),
            None => view.known(host.agent_id),
        };

        let handlers = target
            .as_ref()
            .ok()
            .and_then(|agent| agent.kind.as_deref())
            .map(agtp_agent::Kind::router);
        let is_errand = exchange.ties.delivery.is_some() || exchange.ties.reminder.is_some();
        let handler = |method: &str| {
            handlers?.find(method, below).filter(|route| is_errand || !route.to.is_private)
        };
        let builtins = Builtins::standard().router();
        // Over HTTP, a GET of what only the host answers is a DISCOVER.
        if is_over_http
            && sent == "GET"
            && redirect.is_none()
            && handler(method).is_none()
            && builtins.find("DISCOVER", path.segments()).is_some()
        {
            method = "DISCOVER";
        } else if let Some(fallback) = policy.fallback(sent, is_over_http).filter(|fallback| {
            let is_served = |method| {
                handler(method).is_some()
                    || (is_over_http && builtins.find(method, path.segments()).is_some())
            };
            redirect.is_none() && !is_served(method) && is_served(fallback)
        }) {
            method = fallback;
        }
        exchange.dispatch_as(method, whole_path);
        exchange.warn(
            header::CATALOG_WARNING,
            catalog.deprecation(method).filter(|_| method != dealiased).map(Deprecation::warning),
        );
        let is_admitted = !is_barred && policy.admits(method);
        // A reminder or a notification is for its agent's own endpoint, even one that has gone.
        let gives_way =
            |builtin: Builtin| is_errand || (builtin.is_a_default() && handler(method).is_some());
        let builtin = builtins.find(method, path.segments());
        let builtin = builtin.filter(|route| {
            is_admitted
                && !setup.overrides(method, route.template.as_str())
                && !gives_way(route.to.builtin)
        });
        let destination = if let Some(route) = builtin {
            let captures = route
                .template
                .captures(path.segments())
                .map(|(name, text)| (name.to_owned(), text.to_string()));
            Ok(Destination::Builtin(&route.to, captures.collect()))
        } else if let Some(route) = handler(method).filter(|_| is_admitted) {
            let contract = &route.to.contract;
            exchange.warn(
                header::ENDPOINT_WARNING,
                contract.deprecated.as_ref().map(Deprecation::warning),
            );
            let action =
                [("DELETE", "delete"), ("PATCH", "modify")].into_iter().find(|(http, _)| {
                    *http == sent && method == "EXECUTE" && contract.input_schema.declares("action")
                });
            let captures = route
                .template
                .captures(below)
                .map(|(name, value)| (name, &**value))
                .chain(action.map(|(_, action)| ("action", action)));
            Ok(Destination::Handler(
                Arc::clone(&route.to),
                captures.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            ))
        } else {
            let mut allowed = builtins.methods_at(path.segments());
            allowed.extend(
                handlers
                    .iter()
                    .flat_map(|handlers| handlers.methods_at(below))
                    .filter(|method| handler(method).is_some()),
            );
            allowed.retain(|method| setup.offers(method));
            if allowed.is_empty() && negotiation::presented(request).is_none() {
                Path::refuse_verbs(below, catalog)?;
            }
            let miss = Miss { setup: &setup, sent, method, path: whole_path, is_admitted, allowed };
            Err(miss.explain(caller.map(|caller| &**caller), target.as_deref().ok()))
        };

        let access = match (&destination, Floor::named(method)) {
            (Ok(Destination::Handler(..)), _) => Access::Agent,
            (_, Some(Floor::Discover | Floor::Describe)) => Access::Discovery,
            (Ok(Destination::Builtin(entry, _)), _) if entry.builtin.is_open() => Access::Open,
            (_, Some(Floor::Inspect)) => Access::Open,
            _ => Access::Agent,
        };
        let asks_status = || {
            query_pairs(request.query())
                .flatten()
                .filter(|(name, _)| name == "format")
                .last()
                .is_some_and(|(_, format)| format == "status")
        };
        let is_about_standing = exchange.is_undo()
            || builtin.is_some_and(|route| route.to.builtin.is_about_standing(asks_status));
        Ok(Self {
            setup: Arc::clone(&setup),
            target,
            is_addressed,
            destination,
            is_admitted,
            access,
            is_about_standing,
        })
    }
}

fn look_up(view: &View<'_>, label: &str, request: &Request) -> Result<Option<Arc<Agent>>, Failure> {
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
