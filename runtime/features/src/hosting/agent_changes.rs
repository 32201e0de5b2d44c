//! `/hosting/agents/{name}`: an agent's settings, its key and its scope change, and the agent stays.

use std::sync::Arc;

use agtp_core::{
    directory::Agent,
    failures::{internal, invalid},
    files::AgentFiles,
    request::{AdminPower, Method, MethodCall, Reply},
    rows::{AGENTS, DOCUMENTS},
};
use agtp_model::{
    EventType, Failure, Genesis, GenesisTerms, IdentityDocument, Impact, Invalid, PublicKey,
    ScopeSet, Status,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    Hosting,
    agents::{check_kind, check_scope, read_callers},
    change::Change,
    spec,
};
use crate::lifecycle::{ChangeKey, Succession};

const PATHS: &[&str] = &["/hosting/agents/{name}"];
/// What an Identity Document says of one agent alone.
const NOT_INHERITED: [&str; 6] = [
    "agent_public_key",
    "issued_at",
    "log_inclusion_proof",
    "status",
    "successor_agent_id",
    "updated_at",
];

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "AgentSettings")]
struct Settings {
    /// The agent's name or id, in the path.
    name: String,
    /// What it serves from now on.
    kind: Option<String>,
    /// All the agents and tenants from outside that it serves, by name or id.
    #[schemars(length(max = 64))]
    callers: Option<Vec<String>>,
    /// All that its handlers are configured with.
    settings: Option<Map<String, Value>>,
}

#[derive(Deserialize, JsonSchema)]
struct NewKey {
    /// The agent's name or id, in the path.
    name: String,
    /// Its next Ed25519 key, in base64url.
    #[schemars(with = "String")]
    public_key: PublicKey,
    /// Why, for the event.
    #[schemars(length(max = 1024))]
    reason: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Successor {
    /// The agent's name or id, in the path.
    name: String,
    /// The most that its successor may ever claim.
    #[schemars(with = "Vec<String>")]
    scope: ScopeSet,
    /// The successor's key; by default the same.
    #[schemars(with = "Option<String>")]
    public_key: Option<PublicKey>,
    /// Why, for both events.
    #[schemars(length(max = 1024))]
    reason: Option<String>,
}

/// CONFIGURE: sets an agent's kind, callers and settings.
pub(crate) fn configure_agent_method() -> Method<Arc<Hosting>> {
    let about = "Sets the kind, the callers and the settings of an agent that has no files.";
    Method::new(spec("CONFIGURE", PATHS, Impact::Reversible, about), Hosting::configure_agent)
}

/// ROTATE: gives an agent a new key.
pub(crate) fn rotate_key_method() -> Method<Arc<Hosting>> {
    Method::new(
        spec("ROTATE", PATHS, Impact::Irreversible, "Gives an agent a new key."),
        Hosting::rotate_key,
    )
}

/// REPLACE: issues an agent's successor.
pub(crate) fn replace_method() -> Method<Arc<Hosting>> {
    let about = "Issues a successor with another scope, which takes over an agent's name, state, reminders and inbox.";
    Method::new(spec("REPLACE", PATHS, Impact::Irreversible, about), Hosting::replace)
}

impl Hosting {
    async fn configure_agent(
        self: &Arc<Self>,
        input: Settings,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let power = call.require_admin()?;
        let agent = self.agent(power, &input.name)?;
        let name = &agent.profile.name;
        if agent.tenant_id.is_none()
            && (agent.sponsor.is_some() || self.node.deployment().has_agent_files(name))
        {
            let explanation = format!(
                "agents/{name}.host.toml or its template says how {name} is set; edit that, and reload"
            );
            return Err(Failure::new(409, "agent-has-files", explanation));
        } else if input.kind.is_some() && (agent.is_admin || agent.is_a_tenant()) {
            return Err(invalid("a tenant or an administrator has no kind; make an agent for it"));
        }
        let change = match &agent.tenant {
            Some(tenant) => Some(self.begin_change(power, tenant.row.name.as_str()).await?),
            None => None,
        };
        self.on_own_thread(move |this| {
            this.commit_agent_settings(power, change.as_deref(), &agent, input)?;
            this.follow_mounts(change.as_deref(), &agent.profile.name)?;
            this.offer_waiting_work_to(agent.id())?;
            Ok(Reply::result(json!(this.summary(agent.id())?)))
        })
        .await
    }

    fn commit_agent_settings(
        &self,
        power: AdminPower,
        change: Option<&Change>,
        agent: &Agent,
        input: Settings,
    ) -> Result<(), Failure> {
        let mut edit = self.shard.edit_directory();
        let tx = &mut edit.tx;
        power.check_still_held(&tx.view)?;
        let mut row = tx.committed().require(&AGENTS.key(agent.id()))?;
        if row.standing.status == Status::Retired {
            return tx.view.known(agent.id())?.may_serve();
        }
        if input.kind.is_some() || input.settings.is_some() {
            row.kind = input.kind.or(row.kind);
            row.settings = input.settings.unwrap_or(row.settings);
            let tenant = change.map(|change| &*change.tenant);
            check_kind(&tx.view.setup(), tenant, row.kind.as_deref(), &row.settings)?;
        }
        if let Some(callers) = input.callers {
            row.callers = Some(read_callers(&tx.view, &callers)?);
        }
        row.standing.updated_at = tx.now;
        tx.append_event(power.authorized_by.note(tx, agent.id(), EventType::Configured)?)?;
        edit.changes.agents.push(row);
        Ok(edit.commit()?)
    }

    async fn rotate_key(
        self: &Arc<Self>,
        NewKey { name, public_key, reason }: NewKey,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let power = call.require_admin()?;
        let agent = self.own_agent(power, &name)?;
        let change = ChangeKey { authorized_by: power.authorized_by, public_key, reason };
        let audit_id = self.lifecycle.ask(agent.id(), change).await?;
        call.receipt.set_acts(audit_id.is_some());
        let mut rotated = json!(self.summary(agent.id())?);
        rotated["public_key"] = json!(public_key);
        rotated["audit_id"] = json!(audit_id);
        Ok(Reply::result(rotated))
    }

    async fn replace(
        self: &Arc<Self>,
        input: Successor,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let power = call.require_admin()?;
        let agent = self.own_agent(power, &input.name)?;
        // A tenant that is being removed must gain no agent.
        let change = match &agent.tenant {
            Some(tenant) => Some(self.begin_change(power, tenant.row.name.as_str()).await?),
            None => None,
        };
        let tenant = change.as_ref().map(|change| &*change.tenant);
        check_scope(&input.scope, tenant, agent.is_admin)?;
        let key = input.public_key.or(agent.profile.public_key);
        let successor = self.successor_of(&agent, input.scope, key)?;
        let AgentFiles { profile, genesis, document, .. } = successor.clone();
        let audit_id = self
            .lifecycle
            .ask(agent.id(), Succession { power, successor, reason: input.reason })
            .await?;
        let genesis = match profile.trust.is_log_anchored() {
            true => {
                self.node
                    .run_blocking(true, &self.lifecycle, move |lifecycle| {
                        lifecycle.anchor(&genesis)
                    })
                    .await?
            }
            false => json!(genesis.document()),
        };
        let mut replaced = json!(self.summary(profile.id)?);
        replaced["predecessor_agent_id"] = json!(agent.id());
        replaced["audit_id"] = json!(audit_id);
        replaced["genesis"] = genesis;
        replaced["document"] = json!(document.document());
        Ok(Reply::result(replaced))
    }

    /// An agent whose documents this host may write.
    fn own_agent(&self, power: AdminPower, label: &str) -> Result<Arc<Agent>, Failure> {
        let agent = self.agent(power, label)?;
        if agent.is_a_tenant() {
            return Err(invalid(format!(
                "{label} stands for a tenant; use `agtp-host tenant set`"
            )));
        } else if agent.profile.issuer != self.node.registrar().public_key() {
            let explanation = "another registrar issued this agent; ask that one, and put its new files in agents/";
            return Err(Failure::new(403, "genesis-issuer-mismatch", explanation));
        }
        Ok(agent)
    }

    fn successor_of(
        &self,
        agent: &Agent,
        scope: ScopeSet,
        key: Option<PublicKey>,
    ) -> Result<AgentFiles, Failure> {
        let old = &agent.profile;
        let mut terms = GenesisTerms::new(old.name.clone(), &old.owner, scope);
        agent.zone().clone_into(&mut terms.governance_zone);
        terms.org_domain.clone_from(&old.org_domain);
        terms.public_key = key;
        terms.is_log_anchored = old.trust.is_log_anchored();
        let stored = self.shard.rows().require(&DOCUMENTS.key(old.id))?;
        let genesis: Value = serde_json::from_str(&stored.genesis).map_err(internal)?;
        terms.is_experimental = genesis["trust_tier"] == 3;
        terms.archetype =
            serde_json::from_value(genesis["archetype"].clone()).unwrap_or(terms.archetype);
        let mut stated: Map<String, Value> =
            serde_json::from_str(&stored.identity).map_err(internal)?;
        stated.retain(|field, _| !NOT_INHERITED.contains(&field.as_str()));
        let issue = || {
            let genesis = Genesis::issue(&terms, &self.node.registrar(), self.node.clock().now())?;
            stated.insert("agent_id".to_owned(), json!(genesis.id()));
            let document =
                IdentityDocument::sign(stated, self.node.server_id(), &self.node.registrar())?;
            AgentFiles::new(old.name.clone(), genesis, document, None)
        };
        issue().map_err(|cause: Invalid| invalid(cause))
    }
}
