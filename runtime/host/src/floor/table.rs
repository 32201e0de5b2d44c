//! The built-in endpoints, with contracts like any other.

use std::sync::LazyLock;

use agtp_agent::Kind;
use agtp_model::{Catalog, Contract, Floor, Impact, Invalid, Router, Schema, Status};
use schemars::JsonSchema;
use serde_json::json;

use super::{describe, discover, identity, inspect, register, transition};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Builtin {
    Root,
    Methods,
    Agents,
    Genesis,
    Tools,
    Apis,
    Identity,
    Status,
    Describe,
    Inspect,
    Lifecycle(Status),
    Register,
    Reminders,
    Restart,
}

impl Builtin {
    /// Whether it works for an agent that is out of service. An auditor needs the Genesis too.
    pub(crate) fn is_about_standing(self, asks_status: impl FnOnce() -> bool) -> bool {
        match self {
            Self::Status
            | Self::Genesis
            | Self::Inspect
            | Self::Lifecycle(_)
            | Self::Reminders
            | Self::Restart => true,
            Self::Identity => asks_status(),
            _ => false,
        }
    }
}

pub(crate) struct Entry {
    pub(crate) builtin: Builtin,
    pub(crate) contract: Contract,
}

pub(crate) struct Builtins {
    router: Router<Entry>,
}

#[derive(JsonSchema)]
struct NoInput {}

/// The paths of DISCOVER that the directory lists, and that an operator may override.
pub(crate) const INVENTORIES: [&str; 5] = ["/methods", "/agents", "/genesis", "/tools", "/apis"];
const HOST_AND_AGENT: &[&str] = &["/", "/agents/{agent}"];

impl Builtins {
    pub(crate) fn standard() -> &'static Self {
        static STANDARD: LazyLock<Builtins> = LazyLock::new(|| {
            let mut table = Builtins { router: Router::default() };
            table.fill().expect("the built-in endpoints are valid");
            table
        });
        &STANDARD
    }

    pub(crate) fn router(&self) -> &Router<Entry> {
        &self.router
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
        self.add::<discover::MethodsInput>(
            Builtin::Tools,
            "DISCOVER",
            &["/tools"],
            "Lists the agents' endpoints as tools.",
        )?;
        self.add::<NoInput>(
            Builtin::Apis,
            "DISCOVER",
            &["/apis"],
            "Lists the HTTP APIs that the operator has named.",
        )?;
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
            "Reads records, chains and lifecycle events.",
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
        self.add::<register::Input>(
            Register,
            "REGISTER",
            &["/agents"],
            "Adds agents from a template, or one that the registrar has issued.",
        )
    }

    fn add<I: JsonSchema>(
        &mut self,
        builtin: Builtin,
        method: &str,
        paths: &[&str],
        description: &str,
    ) -> Result<(), Invalid> {
        let impact = match builtin {
            Builtin::Lifecycle(Status::Retired) | Builtin::Register => Impact::Irreversible,
            Builtin::Lifecycle(_) | Builtin::Restart => Impact::Reversible,
            _ => Impact::Informational,
        };
        let output = match builtin {
            Builtin::Methods | Builtin::Tools | Builtin::Apis | Builtin::Reminders => {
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
            let contract =
                Contract::new((method, path), description, impact, schemas, Catalog::standard())?;
            self.router.insert(method, contract.path.clone(), Entry { builtin, contract })?;
        }
        Ok(())
    }
}

/// The floor methods that this version implements.
pub(crate) fn floor_methods() -> [&'static str; 8] {
    use Floor::{Activate, Deactivate, Deprecate, Describe, Discover, Inspect, Reinstate, Revoke};
    [Discover, Describe, Inspect, Activate, Deactivate, Reinstate, Revoke, Deprecate]
        .map(Floor::as_str)
}

pub(super) fn verbs(kind: &Kind) -> impl Iterator<Item = &str> {
    kind.public().map(|binding| binding.contract.method.as_str())
}
