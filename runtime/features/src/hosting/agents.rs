//! `/hosting/agents`: administrators issue agents, and list those that they are over.

use std::sync::Arc;

use agtp_core::{
    directory::{Agent, AgentSummary, Mark, View},
    failures::invalid,
    files::{AgentFiles, AllowedCaller},
    request::{AdminPower, Cursor, Method, MethodCall, Reply, take_page},
    rows::AGENTS,
    setup::{Programs, Setup, tenants::Tenant},
    shard::Resource,
};
use agtp_model::{
    AgentId, AgentName, AuditId, Failure, GenesisTerms, Impact, PublicKey, ScopeSet, SecretKey,
    Status, quote,
};
use agtp_wire::header;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Hosting, change::Change, spec};
use crate::discovery::operators_summary;

const PAGE_MAX: usize = 1000;
const HOST_ADMIN_SCOPE: &str = "*:*, inspect:all";

#[derive(Deserialize, JsonSchema)]
struct NewAgent {
    /// Its name, which no other agent of the host may have.
    #[schemars(with = "String")]
    name: AgentName,
    /// Its tenant; by default the administrator's own.
    tenant: Option<String>,
    /// What it serves.
    kind: Option<String>,
    /// The most that it may ever claim.
    #[schemars(with = "Option<Vec<String>>")]
    scope: Option<ScopeSet>,
    /// What it does.
    #[schemars(length(max = 4096))]
    description: Option<String>,
    /// Its Ed25519 key, in base64url. Without one, only its own handlers call as it.
    #[schemars(with = "Option<String>")]
    public_key: Option<PublicKey>,
    /// Makes it an administrator, by default with all the scope that it may have.
    #[serde(default)]
    admin: bool,
    /// The agents and tenants from outside that it serves, by name or id.
    #[schemars(length(max = 64))]
    callers: Option<Vec<String>>,
    /// What its handlers are configured with.
    #[serde(default)]
    settings: Map<String, Value>,
    /// For one of the host's own: who answers for it.
    owner: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Listing {
    /// Only this tenant's; by default the administrator's own.
    tenant: Option<String>,
    /// Only the one with this name or id.
    name: Option<String>,
    /// Only the administrators of that tenant, or with none, of the host.
    #[serde(default)]
    admins: bool,
}

/// ISSUE: makes an agent.
pub(crate) fn issue_method() -> Method<Arc<Hosting>> {
    let about = "Makes an agent, for an administrator.";
    Method::new(spec("ISSUE", &["/hosting/agents"], Impact::Irreversible, about), Hosting::issue)
}

/// INSPECT: lists the agents that an administrator is over.
pub(crate) fn list_agents_method() -> Method<Arc<Hosting>> {
    let about = "Lists the agents that an administrator is over.";
    Method::new(
        spec("INSPECT", &["/hosting/agents"], Impact::Informational, about),
        Hosting::list_agents,
    )
}

impl Hosting {
    /// An agent that is another tenant's looks like one that is not there.
    pub(super) fn agent(&self, power: AdminPower, label: &str) -> Result<Arc<Agent>, Failure> {
        let found = self.shard.view().labelled(label)?;
        found
            .filter(|agent| power.covers(agent.tenant_id) && agent.id() != self.shard.host_id())
            .ok_or_else(|| {
                let explanation = format!(
                    "you have no agent {}; `agtp-host agent list` shows yours",
                    quote(label)
                );
                Failure::new(404, "agent-not-found", explanation)
            })
    }

    /// Refuses a name that means something to the host, or for a tenant, to its settings.
    pub(super) fn check_name(&self, files: &AgentFiles) -> Result<(), Failure> {
        let name = &files.profile.name;
        files.check_name().map_err(invalid)?;
        if files.tenant.is_some() && self.shard.setup().reserves(name) {
            return Err(invalid(format!(
                "this host's settings reserve the name {name}; choose another"
            )));
        }
        Ok(())
    }

    fn tenant_meant(
        &self,
        power: AdminPower,
        named: Option<&str>,
    ) -> Result<Option<Arc<Tenant>>, Failure> {
        match named {
            Some(name) => self.tenant(power, name).map(Some),
            None => power
                .tenant
                .map(|own| self.shard.setup().tenants.get(own).ok_or_else(Failure::internal))
                .transpose(),
        }
    }

    async fn issue(
        self: &Arc<Self>,
        input: NewAgent,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let power = call.require_admin()?;
        let change = match self.tenant_meant(power, input.tenant.as_deref())? {
            Some(tenant) => Some(self.begin_change(power, tenant.row.name.as_str()).await?),
            None => None,
        };
        self.on_own_thread(move |this| {
            let files = this.documents_for(input, change.as_ref().map(|change| &*change.tenant))?;
            let (id, audit_id) = this.add_agent(power, &files)?;
            this.follow_mounts(change.as_deref(), &files.profile.name)?;
            let mut issued = json!(this.summary(id)?);
            issued["audit_id"] = json!(audit_id);
            Ok(Reply::result(issued))
        })
        .await
    }

    fn documents_for(
        &self,
        input: NewAgent,
        tenant: Option<&Tenant>,
    ) -> Result<AgentFiles, Failure> {
        let setup = self.shard.setup();
        let scope = match (input.scope, tenant) {
            (Some(scope), _) => scope,
            (None, _) if !input.admin => ScopeSet::default(),
            (None, Some(tenant)) => tenant.row.scope.clone(),
            (None, None) => HOST_ADMIN_SCOPE.parse().map_err(invalid)?,
        };
        check_scope(&scope, tenant, input.admin)?;
        if input.admin && (input.kind.is_some() || input.public_key.is_none()) {
            return Err(invalid("an administrator has a public_key and no kind; give it so"));
        }
        let owner = match (tenant, input.owner) {
            (Some(_), Some(_)) => return Err(invalid("a tenant owns its agents; leave owner out")),
            (Some(tenant), None) => tenant.row.name.to_string(),
            (None, owner) => owner
                .or(setup.config.server.operator.clone())
                .unwrap_or(self.node.server_id().to_owned()),
        };
        let mut terms = GenesisTerms::new(input.name, owner, scope);
        terms.public_key =
            Some(input.public_key.unwrap_or_else(|| SecretKey::generate().public_key()));
        tenant.inspect(|tenant| terms.governance_zone = Tenant::zone(&tenant.row.name));
        let description = input.description.unwrap_or_else(|| match &input.kind {
            Some(kind) => format!("An agent of the kind {kind}."),
            None if input.admin => "An administrator.".to_owned(),
            None => "An agent with no kind.".to_owned(),
        });
        check_kind(&setup, tenant, input.kind.as_deref(), &input.settings)?;
        let now = self.node.clock().now();
        let mut files =
            AgentFiles::issue(&terms, &description, input.kind, &self.node.registrar(), now)
                .map_err(invalid)?;
        files.tenant = tenant.map(|tenant| tenant.row.id);
        files.is_admin = input.admin;
        files.settings = input.settings;
        files.callers =
            input.callers.map(|callers| read_callers(&self.shard.view(), &callers)).transpose()?;
        self.check_name(&files).map(|()| files)
    }

    /// An agent that has been made with this key before is simply named again, so the call can be repeated.
    fn add_agent(
        &self,
        power: AdminPower,
        files: &AgentFiles,
    ) -> Result<(AgentId, Option<AuditId>), Failure> {
        let profile = &files.profile;
        let mut enrolments = self.lifecycle.enrol(power.authorized_by);
        power.check_still_held(&enrolments.edit.tx.view)?;
        let same = enrolments.stored_as(&profile.name)?.filter(|row| {
            row.standing.status != Status::Retired
                && (row.tenant, row.is_admin, &row.kind)
                    == (files.tenant, files.is_admin, &files.kind)
                && (row.profile.public_key, &row.profile.grant)
                    == (profile.public_key, &profile.grant)
        });
        let id = same.as_ref().map_or(profile.id, |row| row.profile.id);
        let mut audit_id = None;
        if same.is_none() {
            audit_id = Some(enrolments.add(files, None)?);
            enrolments.edit.tx.count_usage(files.tenant, Resource::Agents, 1)?;
            enrolments.edit.tx.count_usage(files.tenant, Resource::IssuedAgents, 1)?;
            enrolments.edit.commit()?;
        }
        Ok((id, audit_id))
    }

    /// Endpoint files that name an agent are mounted on its kind, so they are loaded again once that is known.
    pub(super) fn follow_mounts(
        &self,
        change: Option<&Change>,
        name: &AgentName,
    ) -> Result<(), Failure> {
        let names_it = |change: &&Change| {
            change
                .tenant
                .release
                .iter()
                .any(|release| release.programs.mounts().any(|(own, ..)| own == *name))
        };
        change.filter(names_it).map_or(Ok(()), |change| self.load_again(&change.tenant))
    }

    async fn list_agents(
        self: &Arc<Self>,
        input: Listing,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let power = call.require_admin()?;
        let tenant = self.tenant_meant(power, input.tenant.as_deref())?.map(|tenant| tenant.row.id);
        let after = Cursor::of(&call).parse::<String>()?;
        let list = move |this: &Self| {
            let (ids, next) = match &input.name {
                Some(label) => (vec![this.agent(power, label)?.id()], None),
                None => {
                    let mark = if input.admins {
                        Some(Mark::AdminOf(tenant))
                    } else {
                        tenant.map(Mark::InTenant)
                    };
                    let (page, more) = take_page(
                        this.shard.directory().names(mark, after.as_deref()),
                        Some(PAGE_MAX),
                    )?;
                    let next = more.and(page.last()).map(|(name, _)| name.clone());
                    (page.into_iter().map(|(_, id)| id).collect(), next)
                }
            };
            let agents =
                ids.into_iter().map(|id| this.summary(id)).collect::<Result<Vec<_>, _>>()?;
            Ok(Reply::result(json!({"agents": agents}))
                .with_header(header::CONTINUATION_TOKEN, next))
        };
        self.node.run_blocking(true, self, list).await
    }

    pub(super) fn summary(&self, id: AgentId) -> Result<AgentSummary, Failure> {
        let agent = self.shard.directory().uncached(id)?;
        let mut summary =
            operators_summary(self.shard.rows(), &agent, self.dispatcher.is_awake(id))?;
        let names = agent
            .callers
            .map(|callers| callers.into_iter().map(|caller| self.name_of(caller)).collect());
        summary.callers = names.transpose()?;
        Ok(summary)
    }

    fn name_of(&self, caller: AllowedCaller) -> Result<String, Failure> {
        let AllowedCaller::Id(mut id) = caller else { return Ok(caller.into()) };
        while let Some(row) = self.shard.rows().get(&AGENTS.key(id))? {
            match row.replaced_by() {
                Some(successor) => id = successor,
                None => return Ok(row.profile.name.to_string()),
            }
        }
        Ok(id.to_string())
    }
}

/// Refuses a scope that is beyond its tenant's, or too small for an administrator of the host.
pub(super) fn check_scope(
    scope: &ScopeSet,
    tenant: Option<&Tenant>,
    is_admin: bool,
) -> Result<(), Failure> {
    let Some(Tenant { row, .. }) = tenant else {
        return match is_admin && !scope.holds_inspect_all() {
            true => {
                Err(invalid("an administrator of the host needs inspect:all; add it to its scope"))
            }
            false => Ok(()),
        };
    };
    let Some(excess) = row.scope.lacks(scope) else { return Ok(()) };
    let explanation = format!(
        "the tenant {} has {}, and so cannot grant {excess}; grant less, or ask an administrator of the host for more",
        row.name, row.scope
    );
    Err(Failure::new(455, "scope-exceeds-parent", explanation).with("missing_scopes", excess))
}

pub(super) fn check_kind(
    setup: &Setup,
    tenant: Option<&Tenant>,
    kind: Option<&str>,
    settings: &Map<String, Value>,
) -> Result<(), Failure> {
    let programs: &Programs = match tenant.map(|tenant| &tenant.release) {
        None => &setup.programs,
        Some(Ok(release)) => &release.programs,
        Some(Err(_)) if kind.is_none() => return Ok(()),
        Some(Err(fault)) => {
            return Err(invalid(format!("the tenant's code cannot be loaded: {fault}")));
        }
    };
    if let Some(kind) = kind.filter(|_| programs.kind(kind).is_err()) {
        let known = Vec::from_iter(programs.kind_names()).join(", ");
        return Err(invalid(format!(
            "there is no kind {}; deploy the code that has it, or use one of {known}",
            quote(kind)
        )));
    }
    programs.check(kind, settings).map_err(invalid)
}

/// Names become ids, so that whoever is given a name later is not let in with it.
pub(super) fn read_callers(
    view: &View<'_>,
    callers: &[String],
) -> Result<Vec<AllowedCaller>, Failure> {
    let read = |text: &String| {
        let known = view.labelled(text.trim())?.map(|agent| agent.state_id.0);
        known.or_else(|| text.trim().parse().ok()).map(AllowedCaller::Id).ok_or_else(|| {
            invalid(format!(
                "{} is no agent or tenant of this host; check its name, or give an Agent-ID",
                quote(text)
            ))
        })
    };
    callers.iter().map(read).collect()
}
