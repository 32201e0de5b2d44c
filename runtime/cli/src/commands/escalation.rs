//! `agtp-host escalation`: a person's side of ESCALATE.

use agtp_client::{Call, Client};
use agtp_model::AgentName;
use agtp_wire::Uri;
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use crate::{
    connect::{HostFlags, ProofBy},
    output::{Output, pretty, table, text},
    stop::Stop,
};

const CONTEXT_CHARS_SHOWN: usize = 60;

const OWN: &str = "/escalations";
const SHARED: &str = "/hosting/escalations";

#[derive(Subcommand)]
pub(crate) enum Escalation {
    /// List the escalations that wait for the caller, the most urgent first
    List {
        /// List those that wait for this tenant's administrators instead
        #[arg(long, value_name = "NAME")]
        tenant: Option<AgentName>,
        #[command(flatten)]
        host: HostFlags,
    },
    /// Show one, with its whole context and any decision
    Show(One),
    /// Accept one, so that its task goes on
    Approve(Decision),
    /// Reject one. Its agent is told, and its task is no longer paused
    Reject(Decision),
}

#[derive(Args)]
pub(crate) struct One {
    /// The escalation's id
    id: String,
    #[command(flatten)]
    host: HostFlags,
}

#[derive(Args)]
pub(crate) struct Decision {
    #[command(flatten)]
    escalation: One,
    /// Why, for the agent and the attestation
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl Escalation {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        match self {
            Self::List { tenant, host } => {
                let is_admin = host.profile()?.is_some_and(|profile| profile.admin);
                let client = match tenant {
                    Some(_) => host.admin_client()?,
                    None => host.client(&"/".parse()?, ProofBy::Signature)?,
                };
                let paths = match tenant {
                    Some(name) => vec![format!("{SHARED}?tenant={name}")],
                    None if is_admin => vec![SHARED.to_owned(), OWN.to_owned()],
                    None => vec![OWN.to_owned()],
                };
                let mut pending = Vec::new();
                let mut add = |page: Value| {
                    pending.extend(page["escalations"].as_array().cloned().unwrap_or_default());
                    Ok(true)
                };
                for path in paths {
                    client.pages(&Call::new("QUERY", path.parse()?), &mut add).await?;
                }
                output.result(&json!(pending), || list(&pending));
            }
            Self::Show(one) => {
                let (_, escalation) = one.fetch().await?;
                output.result(&escalation, || pretty(&escalation));
            }
            Self::Approve(decision) => decision.confirm("accepted", output).await?,
            Self::Reject(decision) => decision.confirm("rejected", output).await?,
        }
        Ok(())
    }
}

impl One {
    async fn fetch(&self) -> Result<(Client, Value), Stop> {
        let uri: Uri =
            format!("/escalations/{}", agtp_model::encode_segment(self.id.trim())).parse()?;
        let client = self.host.client(&uri, ProofBy::Signature)?;
        let escalation = client.send(&Call::new("QUERY", uri)).await?.success()?.json()?;
        Ok((client, escalation))
    }
}

impl Decision {
    /// It is fetched first, so that an id of some other thing is not confirmed by mistake.
    async fn confirm(self, status: &str, output: Output) -> Result<(), Stop> {
        let (client, escalation) = self.escalation.fetch().await?;
        let body = json!({"target_id": escalation["escalation_id"], "status": status, "reason": self.reason});
        let receipt = client
            .send(&Call::new("CONFIRM", "/".parse()?).json(&body))
            .await?
            .success()?
            .json()?;
        output.result(&receipt, || {
            vec![format!("{status}, with the attestation {}", text(&receipt["attestation_id"]))]
        });
        Ok(())
    }
}

fn list(pending: &[Value]) -> Vec<String> {
    if pending.is_empty() {
        return vec!["no escalation is waiting for this caller; --as names another".to_owned()];
    }
    let row = |escalation: &Value| {
        let [id, priority, reason, from, task, deadline, context] = [
            "escalation_id",
            "priority",
            "reason",
            "escalated_by",
            "task_id",
            "deadline",
            "context",
        ]
        .map(|field| text(&escalation[field]));
        let unproven = if escalation["escalator_is_proven"] == true { "" } else { " (unproven)" };
        let cut = if context.chars().count() > CONTEXT_CHARS_SHOWN { "…" } else { "" };
        [
            id,
            priority,
            reason,
            match &escalation["escalator_name"] {
                Value::Null => format!("{from:.12}…{unproven}"),
                name => format!("{}{unproven}", text(name)),
            },
            task,
            format!("{deadline:.19}Z"),
            format!("{context:.CONTEXT_CHARS_SHOWN$}{cut}"),
        ]
    };
    let heading =
        ["ID", "PRIORITY", "REASON", "FROM", "TASK", "DEADLINE", "CONTEXT"].map(String::from);
    table([heading].into_iter().chain(pending.iter().map(row)))
}
