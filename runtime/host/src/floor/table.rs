//! The built-in endpoints, with contracts like any other.

use std::sync::LazyLock;

use agtp_agent::Kind;
use agtp_model::{
    Catalog, Contract, EventType, Floor, Invalid, Notice, Question, Router, Schema, Status,
};
use schemars::JsonSchema;
use serde_json::{Map, Value, json};

use super::{
    Builtin, confirm, contracts, delegate, describe, discover, escalate, identity, inspect,
    page::Limit, plan, propose, register, session, summarize, transition,
};
use crate::pipeline::ExecuteInput;

pub(crate) struct Entry {
    pub(crate) builtin: Builtin,
    pub(crate) contract: Contract,
}

pub(crate) struct Builtins {
    router: Router<Entry>,
    /// The other things that SUSPEND and REVOKE mean, which their parameters choose.
    about_contracts: Router<Entry>,
}

#[derive(JsonSchema)]
struct NoInput {}

/// The paths of DISCOVER that the directory lists, and that an operator may override.
pub(crate) const INVENTORIES: [&str; 7] =
    ["/methods", "/agents", "/genesis", "/tools", "/apis", "/patterns", "/contracts"];
const HOST_AND_AGENT: &[&str] = &["/", "/agents/{agent}"];

impl Builtins {
    pub(crate) fn standard() -> &'static Self {
        static STANDARD: LazyLock<Builtins> = LazyLock::new(|| {
            let mut table =
                Builtins { router: Router::default(), about_contracts: Router::default() };
            table
                .fill()
                .and_then(|()| table.fill_cooperation())
                .and_then(|()| table.fill_negotiation())
                .and_then(|()| table.fill_governance())
                .expect("the built-in endpoints are valid");
            table
        });
        &STANDARD
    }

    pub(crate) fn router(&self) -> &Router<Entry> {
        &self.router
    }

    /// The entry that a request means, once its fields are known.
    pub(crate) fn variant(
        &'static self,
        routed: &'static Entry,
        fields: &Map<String, Value>,
    ) -> &'static Entry {
        let method = routed.contract.method.as_str();
        let is_chosen = fields.contains_key("synthesis_id")
            || (method == "REVOKE" && fields.contains_key("target"));
        self.about_contracts
            .find(method, &[""; 0])
            .filter(|_| is_chosen)
            .map_or(routed, |route| &route.to)
    }

    fn fill(&mut self) -> Result<(), Invalid> {
        use Builtin::{
            Agents, Describe, Genesis, Identity, Inspect, Lifecycle, Methods, Register, Root,
        };
        self.add::<discover::RootInput>(
            Root,
            "DISCOVER",
            &["/"],
            "Returns the manifest, or to a named caller the directory.",
        )?;
        self.add::<discover::MethodsInput>(
            Methods,
            "DISCOVER",
            &["/methods", "/agents/{agent}/methods"],
            "Lists endpoints.",
        )?;
        self.add::<discover::AgentsInput>(
            Agents,
            "DISCOVER",
            &["/agents"],
            "Lists the hosted agents, or returns the Namespace Document.",
        )?;
        self.add::<discover::ToolsInput>(
            Builtin::Tools,
            "DISCOVER",
            &["/tools", "/agents/{agent}/tools"],
            "Lists the agents' endpoints as tools.",
        )?;
        self.add::<NoInput>(Builtin::Apis, "DISCOVER", &["/apis"], "Lists the host's HTTP APIs.")?;
        self.add::<identity::GenesisInput>(
            Genesis,
            "DISCOVER",
            &["/genesis", "/agents/{agent}/genesis"],
            "Returns an agent's Genesis.",
        )?;
        self.add::<identity::Input>(
            Identity,
            "DISCOVER",
            &["/agents/{agent}"],
            "Returns an agent's Identity Document.",
        )?;
        self.add::<NoInput>(
            Builtin::Status,
            "DISCOVER",
            &["/agents/{agent}/status"],
            "Returns an agent's status.",
        )?;
        self.add::<describe::Input>(
            Describe,
            "DESCRIBE",
            HOST_AND_AGENT,
            "Returns an agent's Capability Document.",
        )?;
        self.add::<inspect::Input>(
            Inspect,
            "INSPECT",
            HOST_AND_AGENT,
            "Reads records, lifecycle events and the transparency log.",
        )?;
        for (method, wanted, description) in [
            ("ACTIVATE", Status::Active, "Makes an agent active."),
            ("DEACTIVATE", Status::Suspended, "Suspends an agent."),
            ("REINSTATE", Status::Active, "Returns an agent to service."),
            ("REVOKE", Status::Retired, "Retires an agent for good."),
        ] {
            self.add::<transition::Input>(Lifecycle(wanted), method, HOST_AND_AGENT, description)?;
        }
        self.add::<transition::DeprecateInput>(
            Lifecycle(Status::Deprecated),
            "DEPRECATE",
            HOST_AND_AGENT,
            "Announces the end of an agent's service.",
        )?;
        self.add::<NoInput>(
            Builtin::Reminders,
            "DISCOVER",
            &["/agents/{agent}/reminders"],
            "Lists an agent's reminders, for an operator.",
        )?;
        self.add::<NoInput>(
            Builtin::Restart,
            "RESTART",
            &["/agents/{agent}"],
            "Lets a parked agent run again, for an operator.",
        )?;
        self.add::<super::operate::Rotate>(
            Builtin::Rotate,
            "ROTATE",
            &["/signing-key"],
            "Hands over to the staged signing key, for the registrar.",
        )?;
        self.add::<register::Input>(
            Register,
            "REGISTER",
            &["/agents"],
            "Adds agents from a template, or one that the registrar has issued.",
        )
    }

    fn fill_cooperation(&mut self) -> Result<(), Invalid> {
        use Builtin::*;
        let (both, sessions) = (HOST_AND_AGENT, &["/session", "/agents/{agent}/session"]);
        self.add::<Question>(
            Query,
            "QUERY",
            both,
            "Ranks an agent's endpoints by the words of an intent.",
        )?;
        self.add::<summarize::Input>(
            Summarize,
            "SUMMARIZE",
            both,
            "Picks the most typical sentences of a text.",
        )?;
        self.add::<plan::Input>(
            Plan,
            "PLAN",
            both,
            "Orders endpoints towards a goal, and runs none.",
        )?;
        self.add::<ExecuteInput>(
            Execute,
            "EXECUTE",
            both,
            "Runs an endpoint by its action, or hands it a payload.",
        )?;
        self.add::<delegate::Input>(
            Delegate,
            "DELEGATE",
            both,
            "Runs a task on another agent, with less scope.",
        )?;
        self.add::<escalate::Input>(
            Escalate,
            "ESCALATE",
            both,
            "Pauses a task until someone else has decided.",
        )?;
        self.add::<Limit>(
            Escalations,
            "QUERY",
            &["/escalations"],
            "Lists the escalations that wait for the caller.",
        )?;
        self.add::<escalate::One>(
            Escalation,
            "QUERY",
            &["/escalations/{id}"],
            "Returns an escalation, and any decision.",
        )?;
        self.add::<confirm::Input>(
            Confirm,
            "CONFIRM",
            both,
            "Attests to an escalation, a notification or a record.",
        )?;
        self.add::<Notice>(
            Notify,
            "NOTIFY",
            both,
            "Puts a notification in the inbox of an agent or a group.",
        )?;
        self.add::<Limit>(
            Notifications,
            "QUERY",
            &["/notifications", "/agents/{agent}/notifications"],
            "Lists the caller's inbox.",
        )?;
        self.add::<Limit>(
            FailedDeliveries,
            "QUERY",
            &["/failed-deliveries"],
            "Lists undelivered notifications, for an operator.",
        )?;
        self.add::<session::Establish>(Establish, "ESTABLISH", sessions, "Opens a session.")?;
        self.add::<session::Suspend>(
            Suspend,
            "SUSPEND",
            &[both[0], both[1], sessions[0]],
            "Pauses a session, and keeps a checkpoint.",
        )?;
        self.add::<session::Resume>(Resume, "RESUME", sessions, "Goes on with a session.")?;
        self.add::<session::Terminate>(Terminate, "TERMINATE", sessions, "Ends a session.")
    }

    fn fill_negotiation(&mut self) -> Result<(), Invalid> {
        use Builtin::*;
        self.add::<propose::Input>(
            Propose,
            "PROPOSE",
            HOST_AND_AGENT,
            "Asks for a contract for an endpoint that is not declared.",
        )?;
        self.add::<propose::Poll>(
            Proposal,
            "QUERY",
            &["/proposals/{id}"],
            "Returns the answer to a deferred proposal.",
        )?;
        self.add::<NoInput>(
            Patterns,
            "DISCOVER",
            &["/patterns"],
            "Lists the proposals that recipes answer.",
        )?;
        self.add::<NoInput>(
            Contracts,
            "DISCOVER",
            &["/contracts"],
            "Lists the caller's contracts.",
        )?;
        self.add::<contracts::End>(
            EndContract(EventType::ContractReleased),
            "SUSPEND",
            &["/"],
            "Releases a contract.",
        )?;
        self.add::<contracts::End>(
            EndContract(EventType::ContractRevoked),
            "REVOKE",
            &["/"],
            "Revokes a contract, or sweeps stale ones.",
        )
    }

    fn fill_governance(&mut self) -> Result<(), Invalid> {
        use Builtin::*;
        self.add::<super::quote::Input>(
            Quote,
            "QUOTE",
            HOST_AND_AGENT,
            "Returns the published price of a call.",
        )?;
        self.add::<transition::Input>(
            Erase,
            "PURGE",
            &["/agents/{agent}/state"],
            "Erases a retired agent's state, for its registrar.",
        )?;
        self.add::<super::domain::Input>(
            SuspendDomain,
            "DEACTIVATE",
            &["/domains/{domain}"],
            "Suspends the agents that a registrar issued for a domain.",
        )?;
        self.add::<NoInput>(
            Snapshot,
            "SNAPSHOT",
            &["/store"],
            "Returns the store in chunks, for the registrar's backup.",
        )?;
        self.add::<NoInput>(
            Compact,
            "OPTIMIZE",
            &["/store"],
            "Rewrites the store without what was removed, for the registrar.",
        )
    }

    fn add<I: JsonSchema>(
        &mut self,
        builtin: Builtin,
        method: &str,
        paths: &[&str],
        description: &str,
    ) -> Result<(), Invalid> {
        let output = match builtin {
            Builtin::Methods
            | Builtin::Tools
            | Builtin::Apis
            | Builtin::Reminders
            | Builtin::Contracts => {
                json!({"type": "array"})
            }
            Builtin::Agents => json!({"type": ["array", "object"]}),
            _ => json!({"type": "object"}),
        };
        let typed = json!(Schema::for_input::<I>()?);
        for path in paths {
            let mut input = typed.clone();
            if path.contains("{agent}") {
                input["properties"]["agent"] = json!({"type": "string", "description": "The agent's name or id, in the path."});
            }
            let schemas = (Schema::new(input)?, Schema::new(output.clone())?);
            let contract = Contract::new(
                (method, path),
                description,
                builtin.impact(),
                schemas,
                Catalog::standard(),
            )?;
            let router = if matches!(builtin, Builtin::EndContract(_)) {
                &mut self.about_contracts
            } else {
                &mut self.router
            };
            router.insert(method, contract.path.clone(), Entry { builtin, contract })?;
        }
        Ok(())
    }
}

pub(crate) fn floor_methods() -> [&'static str; 18] {
    Floor::ALL.map(Floor::as_str)
}

pub(super) fn verbs(kind: &Kind) -> impl Iterator<Item = &str> {
    kind.public().map(|binding| binding.contract.method.as_str())
}
