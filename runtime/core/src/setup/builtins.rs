//! The methods that the host answers itself, as data: their routes, their schemas, and how the
//! pipeline treats each. Their handlers are in the features, so that a folder can be checked with none.

use agtp_model::{Authority, Catalog, Contract, Failure, Floor, Impact, Invalid, Router, Schema};
use agtp_wire::Request;
use serde_json::{Map, Value, json};

/// The paths of a method that can be sent to the host or to any of its agents.
pub const HOST_OR_AGENT: &[&str] = &["/", "/agents/{agent}"];
/// The largest body of most built-ins. It needs no share of the memory for large messages.
pub const SMALL_BODY_BYTES: usize = 64 * 1024;

/// Declares a built-in method. Start from [`MethodSpec::new`], and set what is unusual about it.
#[derive(Clone, Copy)]
pub struct MethodSpec {
    /// Its verb.
    pub verb: &'static str,
    /// The paths that it answers.
    pub paths: &'static [&'static str],
    /// What DISCOVER says of it.
    pub description: &'static str,
    /// Whether it changes anything, and whether that can be undone.
    pub impact: Impact,
    /// The JSON types that its result may have.
    pub output_types: &'static [&'static str],
    /// How its input is read.
    pub input: InputRule,
    /// The parameter that `{agent}` in its path fills, if any.
    pub agent_parameter: Option<&'static str>,
    /// If not empty, it has no route of its own. A request that is routed to another built-in of its
    /// verb comes here instead if it has one of these parameters.
    pub chosen_by: &'static [&'static str],
    /// The largest body that it takes from a proven caller.
    pub body_bytes_max: usize,
    /// Whether a request that names no agent may reach it. It may ask for a certificate instead.
    pub is_open: bool,
    /// Whether this request works even if its caller or its target is out of service.
    pub works_out_of_service: fn(&Request) -> bool,
    /// Whether it is refused under a `Delegation-Chain`.
    pub refuses_delegation: bool,
    /// A check of its caller that comes before its input is read.
    pub authorize: Option<Authorize>,
    /// Whether it only stands in for a handler that the agent lacks.
    pub yields_to_handler: bool,
    /// What a `Session-ID` means for it.
    pub session: SessionRule,
    /// Whether it works while its task is paused. Those that lead to the decision must.
    pub ignores_pause: bool,
    /// Whether a recipe may call it.
    pub step: StepRule,
}

/// Checks a caller's authority. The flag says whether the caller is a peer host's own agent.
pub(crate) type Authorize = fn(&Authority, bool) -> Result<(), Failure>;

/// How the pipeline reads a built-in's input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InputRule {
    /// It is held to the schema.
    Strict,
    /// Fields that the schema lacks are dropped first.
    IgnoreUnknownFields,
    /// The handler checks it.
    Unchecked,
    /// It names another endpoint, and the pipeline goes on to that. This is EXECUTE.
    NamesAnEndpoint,
}

/// What a `Session-ID` means for a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SessionRule {
    /// The session must be open.
    Inside,
    /// It must be open, and if it is with one agent, that must be the request's target.
    InsideWithTarget,
    /// The request is about the session, and does not enter it.
    Outside,
}

/// Whether a built-in can be a step. What a step needs and does must be known before its run begins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StepRule {
    /// No recipe may call it.
    Never,
    /// It changes nothing.
    Reads,
    /// It sends a notification, which nobody may do on a caller's behalf.
    Notifies,
    /// At the host's own path only, where it makes the run wait for a decision.
    WaitsForApproval,
    /// It makes the run wait for a signal.
    WaitsForSignal,
}

impl MethodSpec {
    /// A method for named callers that changes nothing and returns an object.
    pub const fn new(
        verb: &'static str,
        paths: &'static [&'static str],
        description: &'static str,
    ) -> Self {
        Self {
            verb,
            paths,
            description,
            impact: Impact::Informational,
            output_types: &["object"],
            input: InputRule::Strict,
            agent_parameter: None,
            chosen_by: &[],
            body_bytes_max: SMALL_BODY_BYTES,
            is_open: false,
            works_out_of_service: |_| false,
            refuses_delegation: false,
            authorize: None,
            yields_to_handler: false,
            session: SessionRule::Inside,
            ignores_pause: false,
            step: StepRule::Never,
        }
    }
}

/// A built-in method at one of its paths.
pub struct Builtin {
    /// Which method it is, counted in the order in which they were added.
    pub number: usize,
    /// How the pipeline treats it.
    pub spec: MethodSpec,
    /// Its contract, which is like any other endpoint's.
    pub contract: Contract,
}

/// All the built-in methods.
#[derive(Default)]
pub struct Builtins {
    router: Router<Builtin>,
    /// Those with [`MethodSpec::chosen_by`].
    variants: Vec<Builtin>,
    count: usize,
}

impl Builtins {
    /// Adds a method. The manifest lists them in this order.
    pub fn add(&mut self, spec: MethodSpec, input: &Schema) -> Result<(), Invalid> {
        let output = match spec.output_types {
            [only] => json!({"type": only}),
            several => json!({"type": several}),
        };
        // Compiling schemas is most of what a start takes, so none is compiled twice.
        let output = match self.contracts().find(|it| *it.output_schema.document() == output) {
            Some(alike) => alike.output_schema.clone(),
            None => Schema::new(output)?,
        };
        for path in spec.paths {
            let input = if path.contains("{agent}") { with_agent(input)? } else { input.clone() };
            let schemas = (input, output.clone());
            let contract = Contract::new(
                (spec.verb, path),
                spec.description,
                spec.impact,
                schemas,
                Catalog::standard(),
            )?;
            let builtin = Builtin { number: self.count, spec, contract };
            match spec.chosen_by {
                [] => self.router.insert(spec.verb, builtin.contract.path.clone(), builtin)?,
                _ => self.variants.push(builtin),
            }
        }
        self.count += 1;
        Ok(())
    }

    /// Their routes.
    pub fn router(&self) -> &Router<Builtin> {
        &self.router
    }

    /// The contract at each route.
    pub fn contracts(&self) -> impl Iterator<Item = &Contract> {
        self.router.routes().iter().map(|route| &route.to.contract)
    }

    /// The built-in with this verb at `/`.
    pub(crate) fn at_root(&self, verb: &str) -> Option<&Builtin> {
        Some(&self.router.find(verb, &[""; 0])?.to)
    }

    /// The built-in that a request means, once its fields are known.
    pub(crate) fn variant<'a>(
        &'a self,
        routed: &'a Builtin,
        fields: &Map<String, Value>,
    ) -> &'a Builtin {
        let is_chosen = |Builtin { spec, .. }: &&Builtin| {
            spec.verb == routed.spec.verb
                && spec.chosen_by.iter().any(|name| fields.contains_key(*name))
        };
        self.variants.iter().find(is_chosen).unwrap_or(routed)
    }
}

fn with_agent(input: &Schema) -> Result<Schema, Invalid> {
    let mut input = json!(input);
    input["properties"]["agent"] =
        json!({"type": "string", "description": "The agent's name or id, in the path."});
    Schema::new(input)
}

/// The verbs that every AGTP host must answer.
pub fn floor_methods() -> [&'static str; 18] {
    Floor::ALL.map(Floor::as_str)
}
