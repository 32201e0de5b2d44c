//! The filters that `find`, `export` and `follow` share.

use agtp_client::{Call, Client};
use agtp_model::{AgentId, Digest, EventType, Invalid, Timestamp};
use agtp_wire::{
    Uri,
    log::{Filter, Kind},
};
use clap::Args;

use crate::{connect::HostFlags, stop::Stop};

#[derive(Args)]
pub(super) struct FilterFlags {
    /// Only this agent's chains
    #[arg(long, value_name = "NAME|ID")]
    agent: Option<String>,
    /// Only the records of this agent's calls
    #[arg(id = "called-by", long = "caller", value_name = "NAME|ID")]
    caller: Option<String>,
    /// Only the records of what was done for this principal
    #[arg(long, value_name = "ID")]
    principal: Option<String>,
    /// Only what this tenant's agents answered or called [default: the profile's tenant]
    #[arg(long, value_name = "NAME|ID")]
    tenant: Option<String>,
    /// Only records of this verb
    #[arg(long, value_name = "VERB")]
    method: Option<String>,
    /// Only records with this status
    #[arg(long, value_name = "CODE")]
    status: Option<u16>,
    /// Only records with this Task-ID
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Only the records of this run: its steps, its calls and the decisions that it waited for
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Only the records that raised or decided this escalation
    #[arg(long, value_name = "ID")]
    escalation: Option<String>,
    /// Only what this setup_digest answered
    #[arg(long, value_name = "DIGEST")]
    setup: Option<Digest>,
    /// Only lifecycle events
    #[arg(long, conflicts_with_all = ["called-by", "principal", "method", "status", "task", "run", "escalation"])]
    events: bool,
    /// Only lifecycle events of this type, such as host-started
    #[arg(long, value_name = "TYPE", value_parser = read_event_type)]
    event_type: Option<EventType>,
    /// Only what was signed at this time or later: 2030-01-31, 2030-01-31T09:00:00Z, or 7d for a week ago
    #[arg(long, value_name = "TIME", value_parser = read_time)]
    since: Option<Timestamp>,
    /// Only what was signed before this time
    #[arg(long, value_name = "TIME", value_parser = read_time)]
    until: Option<Timestamp>,
}

impl FilterFlags {
    pub(super) async fn resolve(
        self,
        client: &Client,
        uri: &Uri,
        host: &HostFlags,
    ) -> Result<Filter, Stop> {
        if self.agent.is_some() && uri.agent().is_some() {
            return Err(Stop::Usage("the URI and --agent both name an agent; give one".to_owned()));
        }
        let mut filter = self.without_agents();
        filter.agent_id = agent_id(client, uri, self.agent.as_deref().or(uri.agent())).await?;
        filter.caller_agent_id = agent_id(client, uri, self.caller.as_deref()).await?;
        let names_no_party = filter.agent_id.is_none() && filter.caller_agent_id.is_none();
        let profile = host.profile()?.filter(|profile| profile.admin && names_no_party);
        let tenant = self.tenant.or(profile.and_then(|own| Some(own.tenant?.to_string())));
        filter.tenant_id = agent_id(client, uri, tenant.as_deref()).await?;
        Ok(filter)
    }

    /// For a file, which has no names.
    pub(super) fn with_ids(&self) -> Result<Filter, Stop> {
        let id = |label: &Option<String>| {
            let id = label.as_deref().map(str::parse).transpose();
            id.map_err(|_| Stop::Usage("an export has no names; give the agent's id".to_owned()))
        };
        let mut filter = self.without_agents();
        filter.agent_id = id(&self.agent)?;
        filter.caller_agent_id = id(&self.caller)?;
        filter.tenant_id = id(&self.tenant)?;
        Ok(filter)
    }

    fn without_agents(&self) -> Filter {
        let mut filter = Filter::default();
        filter.principal_id.clone_from(&self.principal);
        filter.method = self.method.as_ref().map(|method| method.to_uppercase());
        filter.status = self.status;
        filter.task.clone_from(&self.task);
        filter.run_id = self.run.as_ref().map(|id| id.trim_start_matches('…').to_owned());
        filter.escalation_id.clone_from(&self.escalation);
        filter.setup_digest = self.setup;
        filter.kind = (self.events || self.event_type.is_some()).then_some(Kind::Event);
        filter.event_type = self.event_type;
        filter.since = self.since;
        filter.until = self.until;
        filter
    }
}

/// The id of the agent that has a name or an id on a URI's host.
pub(super) async fn agent_id(
    client: &Client,
    host: &Uri,
    label: Option<&str>,
) -> Result<Option<AgentId>, Stop> {
    let Some(label) = label else { return Ok(None) };
    if let Ok(id) = label.parse() {
        return Ok(Some(id));
    }
    // INSPECT stays open where discovery is closed, and its receipt names the agent.
    let target = format!("/agents/{}?target=lifecycle&limit=1", agtp_model::encode_segment(label));
    let reply = client.send(&Call::new("INSPECT", host.with_target(&target)?)).await?.success()?;
    Ok(Some(reply.record().target_agent_id.unwrap_or(reply.record().agent_id)))
}

fn read_time(text: &str) -> Result<Timestamp, Invalid> {
    Timestamp::parse_past(text, Timestamp::now())
}

fn read_event_type(text: &str) -> Result<EventType, serde_json::Error> {
    serde_json::from_value(text.into())
}
