//! One agent, and what its status allows.

use std::sync::Arc;

use agtp_agent::{Kind, hosting::Binding};
use agtp_model::{AgentId, Failure, Profile, ScopeSet, Status, Timestamp, Trust};
use serde_json::Value;

use crate::{
    files::{AllowedCaller, Config, Holder},
    rows::{AgentRow, Standing, StateId},
    setup::{Setup, SetupDigests, tenants::Tenant},
};

/// An agent as it stood when it was looked up.
pub struct Agent {
    /// What its documents say.
    pub profile: Profile,
    /// Its status.
    pub standing: Standing,
    /// Its trust tier, as this host has verified it.
    pub trust: Trust,
    /// One that is in the store stays there when its issuer leaves `[trust] issuers`.
    has_trusted_issuer: bool,
    /// What its handlers are configured with.
    pub settings: Arc<Value>,
    /// Who may call it. `None` is anyone with the scope.
    pub callers: Option<Vec<AllowedCaller>>,
    /// The agent that registered it from a template.
    pub sponsor: Option<AgentId>,
    /// If a call has created it: the one caller that it serves.
    pub holder: Option<Holder>,
    /// The name of its kind, even if this host has no such kind.
    pub kind_name: Option<String>,
    /// What it serves. `None` also if this program lacks the kind that it names.
    pub kind: Option<Arc<Kind>>,
    /// The code and configuration that `kind` comes from.
    pub setup: SetupDigests,
    /// The id of its tenant. A tenant's own agent has its own id here.
    pub tenant_id: Option<AgentId>,
    /// That tenant, unless it has been removed.
    pub tenant: Option<Arc<Tenant>>,
    /// Whether it is an administrator: of its tenant, or with none, of the host.
    pub is_admin: bool,
    /// Where its state is.
    pub state_id: StateId,
    /// Whether its status is only that of its tenant.
    pub(super) shares_tenants_status: bool,
    /// Present if another host has it.
    pub home: Option<RemoteHome>,
}

impl Agent {
    /// The agent in a row, as this setup serves it.
    pub fn new(row: AgentRow, setup: &Setup) -> Self {
        let callers = allowed_callers(&row, &setup.config);
        let state_id = row.state_id();
        let AgentRow { mut profile, kind: kind_name, settings, sponsor, holder, standing, .. } =
            row;
        profile.issuer = setup.heir_of(profile.issuer);
        let tenant = row.tenant.and_then(|id| setup.tenants.get(id));
        let name = profile.name.as_str();
        let kind = match row.tenant {
            Some(_) => tenant.as_ref().and_then(|own| own.kind_of(name, kind_name.as_deref())),
            None => setup.programs.of(name, kind_name.as_deref()),
        };
        let trust = profile.trust.resolve(setup.vouches_for(&profile));
        Self {
            has_trusted_issuer: setup.trusts(&profile.issuer),
            profile,
            standing,
            trust,
            settings: Arc::new(settings.into()),
            callers,
            sponsor,
            holder,
            kind_name,
            kind,
            setup: SetupDigests {
                host: setup.digest,
                version: tenant.as_ref().and_then(|own| own.row.version),
            },
            tenant_id: row.tenant,
            tenant,
            is_admin: row.is_admin,
            state_id,
            shares_tenants_status: false,
            home: None,
        }
    }

    /// An agent of another host. The caller has checked that this host may speak for it.
    pub(crate) fn remote(
        profile: Profile,
        status: Status,
        trust: Trust,
        home: RemoteHome,
        now: Timestamp,
    ) -> Self {
        let standing = Standing { status, ..Standing::new(now) };
        Self {
            state_id: StateId(profile.id),
            setup: SetupDigests::default(),
            tenant_id: None,
            tenant: None,
            is_admin: false,
            shares_tenants_status: false,
            profile,
            standing,
            trust,
            has_trusted_issuer: true,
            settings: Arc::default(),
            callers: None,
            sponsor: None,
            holder: None,
            kind_name: None,
            kind: None,
            home: Some(home),
        }
    }

    /// The endpoint to which its notifications are delivered.
    pub fn inbox_handler(&self) -> Option<&Binding> {
        Some(&self.kind.as_ref()?.router().find("NOTIFY", &[""; 0])?.to)
    }

    /// If a call has created it, refuses all but that caller and itself. `None` has proven nothing.
    pub fn check_holder(&self, caller: Option<&Holder>) -> Result<(), Failure> {
        let is_itself = caller.is_some_and(|caller| caller.agent == self.id());
        if self.holder.is_none() || self.holder.as_ref() == caller || is_itself {
            return Ok(());
        }
        let explanation = format!(
            "{} belongs to the caller and principal that first called it; choose another name",
            self.profile.name
        );
        Err(Failure::new(403, "caller-not-allowed", explanation))
    }

    /// Refuses a turn of an agent that is parked.
    pub fn may_run(&self) -> Result<(), Failure> {
        if self.standing.is_parked {
            let explanation = "this agent crashed too often and is parked; its operator can clear that with `agtp-host agent restart`";
            return Err(Failure::new(503, "agent-parked", explanation));
        }
        Ok(())
    }

    /// Whether it is granted an operator's power here, whatever one request claims.
    pub fn is_operator(&self) -> bool {
        let grant = &self.profile.grant;
        self.home
            .as_ref()
            .map_or(grant.holds_inspect_all(), |home| home.reach(grant).holds_inspect_all())
    }

    /// Whether it stands for a tenant, whose name, id and status it has.
    pub fn is_a_tenant(&self) -> bool {
        self.tenant_id == Some(self.id())
    }

    /// Whether people decide what is escalated to it, so that it may be the recipient of its own work.
    pub fn is_an_overseer(&self) -> bool {
        self.is_operator() || self.is_a_tenant() || self.is_admin
    }

    /// Whether its `callers` has this agent.
    pub fn lists(&self, caller: &Self, setup: &Setup) -> bool {
        let theirs = &caller.profile;
        let is_listed = |allowed: &AllowedCaller| match allowed {
            // A tenant chooses its agents' names, so only its own name counts.
            AllowedCaller::Name(name) if caller.tenant_id.is_some() => {
                caller.tenant.as_ref().is_some_and(|tenant| tenant.row.name == *name)
            }
            AllowedCaller::Name(name) => *name == theirs.name && caller.home.is_none(),
            AllowedCaller::Id(id) => caller.answers_to(*id),
            // Any registrar can write any owner, so an owner is one registrar's.
            AllowedCaller::Owner(owner) => {
                *owner == theirs.owner
                    && [Some(self.profile.issuer), setup.registrar()].contains(&Some(theirs.issuer))
            }
        };
        self.callers.iter().flatten().any(is_listed)
    }

    /// Whether an id in a list of callers means this agent: its own, its tenant's, or that of the
    /// first agent in the line that it has replaced.
    pub(crate) fn answers_to(&self, id: AgentId) -> bool {
        [Some(self.id()), Some(self.state_id.0), self.tenant_id].contains(&Some(id))
    }

    /// Its host, if it is from one that nobody has listed.
    pub fn home_of_stranger(&self) -> Option<&StrangerHome> {
        self.home.as_ref()?.of_stranger.as_ref()
    }

    /// Its name for people to read. Another host chooses its agents' names, so that host is added.
    pub fn shown_name(&self) -> String {
        let name = &self.profile.name;
        self.home.as_ref().map_or_else(|| name.to_string(), |home| format!("{name}@{}", home.peer))
    }

    /// Whether it is a peer host's own agent, which only passes requests on.
    pub fn is_peer_host(&self) -> bool {
        self.home.as_ref().is_some_and(|home| home.is_host_agent)
    }

    /// Whether it is the own agent of `other`'s host, and so may call for that one. Any host can serve
    /// an agent's documents, so `other` must also come from that host's registrar.
    pub fn is_home_host_of(&self, other: &Self) -> bool {
        let (Some(own), Some(theirs)) = (&self.home, &other.home) else { return false };
        own.is_host_agent
            && own.peer == theirs.peer
            && (theirs.has_peers_issuer || self.profile.issuer == other.profile.issuer)
    }

    /// Its canonical id.
    pub fn id(&self) -> AgentId {
        self.profile.id
    }

    /// Refuses a request to an agent that is suspended or retired.
    pub fn may_serve(&self) -> Result<(), Failure> {
        self.in_service(503, 410).map_err(|failure| failure.with("agent_id", self.id()))
    }

    /// Refuses a request from an agent that is out of service, or whose issuer is not trusted.
    pub fn may_call(&self) -> Result<(), Failure> {
        self.in_service(401, 401)?;
        if !self.has_trusted_issuer {
            let Profile { name, issuer, .. } = &self.profile;
            let explanation = format!(
                "this host does not trust the issuer of {name}; its operator can add \"{issuer}\" to [trust] issuers"
            );
            return Err(Failure::new(401, "issuer-not-trusted", explanation));
        }
        Ok(())
    }

    fn in_service(&self, if_suspended: u16, if_retired: u16) -> Result<(), Failure> {
        let name = &self.profile.name;
        let Standing { status, since, .. } = &self.standing;
        let failure = match status {
            Status::Active | Status::Deprecated => return Ok(()),
            Status::Suspended if self.shares_tenants_status || self.is_a_tenant() => Failure::new(
                if_suspended,
                "agent-suspended",
                format!(
                    "the tenant of {name} is suspended; an administrator of the host can resume it"
                ),
            ),
            Status::Suspended => Failure::new(
                if_suspended,
                "agent-suspended",
                format!("{name} is suspended; its registrar can REINSTATE it"),
            ),
            Status::Retired => Failure::new(
                if_retired,
                "agent-retired",
                format!("{name} is retired for good; use another agent"),
            )
            .with("revoked_at", since),
        };
        Err(failure.with("lifecycle_state", status.label()))
    }
}

/// How an agent of another host is known here.
pub struct RemoteHome {
    pub peer: String,
    /// Whether it is that host's own agent, which may pass on its agents' delegations.
    pub(crate) is_host_agent: bool,
    /// Whether the settings list its issuer as one of that host's own.
    pub(crate) has_peers_issuer: bool,
    pub(crate) limit: Option<ScopeSet>,
    pub(crate) of_stranger: Option<StrangerHome>,
}

/// The host of an agent that nobody has listed.
pub struct StrangerHome {
    pub host: agtp_wire::HostPort,
    /// The key of its receipts, with which it may call for the agent.
    pub signing_key: Option<agtp_model::PublicKey>,
}

impl RemoteHome {
    /// What its authority comes to here. Another host's operator is not this one's.
    pub fn reach(&self, scope: &ScopeSet) -> ScopeSet {
        self.limit.as_ref().map_or_else(|| scope.without_inspect_all(), |limit| scope.within(limit))
    }
}

/// Its own list, or its template's as that stands now. If it may be from any of several templates, only
/// those whom they all list.
fn allowed_callers(row: &AgentRow, config: &Config) -> Option<Vec<AllowedCaller>> {
    let templates = row.templates.iter().map(|name| config.templates.get(name));
    let mut lists = templates.map(|template| template?.callers.as_ref());
    let Some(first) = lists.next() else { return row.callers.clone() };
    let is_in_all = |caller: &&AllowedCaller| {
        lists.clone().all(|list| list.is_some_and(|list| list.contains(caller)))
    };
    Some(first?.iter().filter(is_in_all).cloned().collect())
}
