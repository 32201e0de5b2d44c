//! `agtp-host audit`.

use agtp_client::{Call, ChainReport, Client, Verdict};
use agtp_model::AgentId;
use agtp_wire::Uri;
use clap::Subcommand;
use serde_json::json;

use super::agent;
use crate::{
    connect::{HostFlags, ProofBy},
    output::{Output, table},
    stop::Stop,
};

#[derive(Subcommand)]
pub(crate) enum Audit {
    /// Check every signature and link of an agent's chains, or of all that a host lists
    Verify {
        /// An agent, or a host
        uri: Uri,
        #[command(flatten)]
        host: HostFlags,
    },
}

impl Audit {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        let Self::Verify { uri, host } = self;
        if !host.has_key() {
            return Err(Stop::Usage("an audit cannot take the host's word for its key; give --key, from its keys/signing.pub".to_owned()));
        }
        let (client, mut reports) = (host.client(&uri, ProofBy::Signature)?, Vec::new());
        for (name, id) in subjects(&client, &uri).await? {
            reports.push((name, client.verify_chains(&uri, id, |_, _| {}).await?));
        }
        let fault = |report: &ChainReport| match &report.verdict {
            Verdict::Broken(fault) => Some(fault.to_string()),
            _ => None,
        };
        let is_intact = reports.iter().all(|(_, report)| report.verdict == Verdict::Intact);
        let verdict = |is_intact| if is_intact { "intact" } else { "broken" };
        let agents = reports.iter().map(|(name, report)| {
            json!({
                "name": name,
                "agent_id": report.agent_id,
                "records": report.records,
                "head": report.head,
                "events": report.events,
                "verdict": verdict(fault(report).is_none()),
                "fault": fault(report),
            })
        });
        output.result(&json!({"verdict": verdict(is_intact), "agents": agents.collect::<Vec<_>>()}), || {
            let rows = reports.iter().map(|(name, report)| {
                let verdict = fault(report).map_or("intact".to_owned(), |fault| format!("broken: {fault}"));
                [name.clone(), report.records.to_string(), report.events.to_string(), verdict]
            });
            let mut lines = table([["AGENT", "RECORDS", "EVENTS", "VERDICT"].map(String::from)].into_iter().chain(rows));
            lines.push(match is_intact {
                true => "intact, for the agents and up to the heads that the host names; a receipt that you kept shows whether it has cut any off".to_owned(),
                false => "broken".to_owned(),
            });
            lines
        });
        if is_intact { Ok(()) } else { Err(Stop::Reported) }
    }
}

/// The agent that a URI addresses, or else the host's own agent and all that it lists.
pub(super) async fn subjects(client: &Client, uri: &Uri) -> Result<Vec<(String, AgentId)>, Stop> {
    if let Some(label) = uri.agent() {
        let id = match label.parse() {
            Ok(id) => id,
            // INSPECT stays open where discovery is closed, and its receipt names the agent.
            Err(_) => {
                let ask = Call::new(
                    "INSPECT",
                    uri.with_target(&format!("/agents/{label}?target=lifecycle&limit=1"))?,
                );
                let reply = client.send(&ask).await?.success()?;
                reply.record().target_agent_id.unwrap_or(reply.record().agent_id)
            }
        };
        return Ok(vec![(label.to_owned(), id)]);
    }
    // Whatever the host answers itself, its receipt names the host's own agent.
    let own = client.send(&Call::new("DESCRIBE", uri.with_target("/")?)).await?.record().agent_id;
    let hosted = agent::listed(client, uri, None)
        .await?
        .into_iter()
        .map(|agent| (agent.name.to_string(), agent.agent_id));
    Ok([("host".to_owned(), own)].into_iter().chain(hosted).collect())
}
