//! Maps a request's verb and path to an agent and an endpoint. The router itself is in `Setup`.
//! This module adds what depends on the request: its caller, HTTP's verbs, and the refusals.

use std::{borrow::Cow, sync::Arc};

use agtp_agent::hosting::Binding;
use agtp_core::{
    directory::{Agent, View},
    failures::agent_not_found,
    request::{Captures, Incoming, Receipt, RequestLine, Source, captures},
    setup::{Builtin, Endpoint, RewrittenLine, Routes, Setup},
};
use agtp_features::negotiation;
use agtp_model::{AgentId, AgentName, Deprecation, Failure, Floor, Path};
use agtp_recipes::Recipe;
use agtp_wire::{Request, header};
use serde_json::{Map, Value};

use super::{Pipeline, identify::Sender, miss::RouteMiss};

const PACKAGE_SUFFIXES: [&str; 3] = [".agent", ".nomo", ".agtp"];

/// Where a request leads. A missing target or endpoint is kept here as an error and reported later,
/// so that an unauthenticated sender gets its 401 first.
pub(super) struct Route {
    /// The setup at the time of routing. Later stages use this one, even after a reload.
    pub(super) setup: Arc<Setup>,
    pub(super) line: RequestLine,
    pub(super) target: Result<Arc<Agent>, Failure>,
    /// The name of a target that is not there, and that this call may create.
    pub(super) to_create: Option<AgentName>,
    /// True if the request named the target. If not, the target is the host's own agent.
    pub(super) is_addressed: bool,
    pub(super) destination: Result<Destination, Failure>,
    /// Whether the method policy lets its verb through, so that a contract could answer it.
    pub(super) is_allowed: bool,
    pub(super) access: Access,
    /// Whether it works even if its caller or its target is out of service.
    pub(super) works_out_of_service: bool,
}

/// An endpoint, with the values that the path gives to its parameters.
pub(super) enum Destination {
    Builtin(&'static Builtin, Captures),
    Handler(HandlerEndpoint),
}

/// An agent's own endpoint, or a contract's.
pub(super) struct HandlerEndpoint {
    pub(super) binding: Arc<Binding>,
    pub(super) captures: Captures,
    /// The input that EXECUTE has taken from the body.
    pub(super) fields: Option<Map<String, Value>>,
    /// The recipe that a contract brings.
    pub(super) recipe: Option<Arc<Recipe>>,
}

/// Who may use a route.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// Only an agent.
    Agent,
    /// Anyone, unless `anonymous_discovery` is off.
    Discovery,
    /// Anyone, as far as the pipeline goes. The method may ask for a certificate.
    Open,
}

impl Pipeline {
    /// Refuses only faults in the request line: a verb that is not in the catalog, or a path that
    /// is malformed or not canonical. Other refusals are kept in the [`Route`].
    pub(super) fn route(
        &self,
        incoming: &Incoming<'_>,
        sender: &Sender,
        receipt: &mut Receipt,
    ) -> Result<Route, Failure> {
        let Incoming { request, source, .. } = *incoming;
        // One view throughout, so that a reload is seen whole or not at all.
        let view = self.shard.view();
        let setup = view.setup();
        let rewritten =
            setup.rewrite(request.method(), request.path(), matches!(source, Source::Gateway(_)));
        warn_if_deprecated(&setup, rewritten.dealiased, receipt);
        if !rewritten.is_disallowed {
            setup.catalog.require(rewritten.dealiased)?;
        }
        let path = Path::parse(rewritten.path)?;
        let (addressed, below) = match path.segments() {
            [agents, label, below @ ..] if agents == "agents" => {
                (Some(look_up(&view, label, request)?), below)
            }
            below => (
                sender
                    .named_agent()
                    .filter(|_| means_itself(request, rewritten.verb))
                    .cloned()
                    .map(Some),
                below,
            ),
        };
        let is_addressed = addressed.is_some();
        let target =
            addressed.map_or_else(|| view.host_agent(), |agent| agent.ok_or_else(agent_not_found));

        let missing = path.segments().get(1).filter(|_| target.is_err());
        let template = missing.and_then(|name| setup.config.template_on_call(name));
        let kind = match &target {
            Ok(agent) => agent.kind.as_deref(),
            Err(_) => template.and_then(|(_, template)| {
                setup.programs.kind(template.kind.as_deref()).ok()?.map(|kind| &**kind)
            }),
        };
        let routes = Routes {
            whole: path.segments(),
            below,
            kind,
            is_own_work: source.trigger().is_some() || source.is_approved(),
        };
        let verb = http_fallback(&setup, incoming, &rewritten, &routes).unwrap_or(rewritten.verb);
        let line = RequestLine { verb: verb.to_owned(), path: rewritten.path.to_owned() };
        receipt.note_routed_as(&line);
        if verb != rewritten.dealiased {
            warn_if_deprecated(&setup, verb, receipt);
        }
        let is_allowed = !rewritten.is_disallowed && setup.policy.admits(verb);
        let destination = match setup.find_endpoint(verb, &routes).filter(|_| is_allowed) {
            Some(Endpoint::Builtin(builtin)) => {
                Ok(Destination::Builtin(builtin, captures(&builtin.contract.path, routes.whole)))
            }
            Some(Endpoint::Handler(binding)) => {
                Ok(handler_destination(binding, request, below, receipt))
            }
            Some(Endpoint::Peer(_)) | None => {
                let allowed = setup.verbs_at(&routes);
                if allowed.is_empty() && negotiation::presented_contract(request).is_none() {
                    Path::refuse_verbs(below, &setup.catalog)?;
                }
                let miss = RouteMiss {
                    setup: &setup,
                    sent: request.method(),
                    method: verb,
                    path: &line.path,
                    is_admitted: is_allowed,
                    allowed,
                };
                Err(miss
                    .explain(sender.named_agent().map(|agent| &**agent), target.as_deref().ok()))
            }
        };
        receipt.note_target(target.as_ref().ok());
        let spec = match &destination {
            Ok(Destination::Builtin(builtin, _)) => Some(&builtin.spec),
            _ => None,
        };
        Ok(Route {
            access: Access::to(destination.as_ref().ok(), verb),
            works_out_of_service: source.is_undo()
                || spec.is_some_and(|spec| (spec.works_out_of_service)(request)),
            setup: Arc::clone(&setup),
            line,
            target,
            to_create: template.and(missing).and_then(|name| name.parse().ok()),
            is_addressed,
            destination,
            is_allowed,
        })
    }
}

impl Access {
    fn to(destination: Option<&Destination>, verb: &str) -> Self {
        match (destination, Floor::named(verb)) {
            (Some(Destination::Handler(..)), _) => Self::Agent,
            (_, Some(Floor::Discover | Floor::Describe)) => Self::Discovery,
            (Some(Destination::Builtin(builtin, _)), _) if builtin.spec.is_open => Self::Open,
            (_, Some(Floor::Inspect)) => Self::Open,
            _ => Self::Agent,
        }
    }
}

/// The reference client sends these verbs with no path, and means the agent that it names.
fn means_itself(request: &Request, verb: &str) -> bool {
    use Floor::{Describe, Execute, Plan, Query, Summarize};
    !request.has_path()
        && matches!(Floor::named(verb), Some(Describe | Query | Summarize | Plan | Execute))
}

/// The floor method to use for an HTTP verb if its alias matches no endpoint at this path.
fn http_fallback(
    setup: &Setup,
    incoming: &Incoming<'_>,
    rewritten: &RewrittenLine<'_>,
    routes: &Routes<'_, Cow<'_, str>>,
) -> Option<&'static str> {
    let sent = incoming.request.method();
    let is_over_http = matches!(incoming.source, Source::Gateway(_));
    let fallback =
        setup.policy.fallback(sent, is_over_http).filter(|_| !rewritten.is_redirected)?;
    let is_builtin =
        |verb| is_over_http && setup.builtins.router().find(verb, routes.whole).is_some();
    // Over HTTP, a GET of what only the host answers is a DISCOVER.
    if sent == "GET" && routes.handler(rewritten.verb).is_none() && is_builtin("DISCOVER") {
        return Some("DISCOVER");
    }
    let is_served = |verb| routes.handler(verb).is_some() || is_builtin(verb);
    (!is_served(rewritten.verb) && is_served(fallback)).then_some(fallback)
}

/// HTTP's DELETE and PATCH both become EXECUTE, so a handler that has an `action` is told which it was.
fn handler_destination(
    binding: Arc<Binding>,
    request: &Request,
    below: &[Cow<'_, str>],
    receipt: &mut Receipt,
) -> Destination {
    let contract = &binding.contract;
    receipt.set_header(
        header::ENDPOINT_WARNING,
        contract.deprecated.as_ref().map(Deprecation::warning),
    );
    let mut captures = captures(&contract.path, below);
    let action = match request.method() {
        "DELETE" => Some("delete"),
        "PATCH" => Some("modify"),
        _ => None,
    };
    if let Some(action) =
        action.filter(|_| contract.method == "EXECUTE" && contract.input_schema.declares("action"))
    {
        captures.push(("action".to_owned(), action.to_owned()));
    }
    Destination::Handler(HandlerEndpoint { binding, captures, fields: None, recipe: None })
}

fn warn_if_deprecated(setup: &Setup, verb: &str, receipt: &mut Receipt) {
    receipt.set_header(
        header::CATALOG_WARNING,
        setup.catalog.deprecation(verb).map(Deprecation::warning),
    );
}

fn look_up(view: &View<'_>, label: &str, request: &Request) -> Result<Option<Arc<Agent>>, Failure> {
    if let Some(id) = AgentId::from_hex(label) {
        return view.agent(id);
    }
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
        label
            .parse::<AgentId>()
            .map_err(|cause| Failure::new(400, "invalid-canonical-id", cause))?;
    }
    Ok(agent)
}
