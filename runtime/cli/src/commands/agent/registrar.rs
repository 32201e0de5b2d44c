//! What a registrar or an administrator does to its agents on a running host.

use agtp_client::{Call, Client};
use agtp_model::encode_segment;
use agtp_wire::Uri;
use clap::Args;
use serde_json::{Value, json};

use crate::{
    connect::HostFlags,
    output::{Output, text},
    stop::Stop,
};

#[derive(Args)]
pub(crate) struct SuspendDomain {
    /// The org_domain of their Geneses
    domain: String,
    #[command(flatten)]
    order: Order,
}

#[derive(Args)]
pub(crate) struct Erase {
    /// The retired agent
    #[arg(value_name = "NAME|ID")]
    agent: String,
    #[command(flatten)]
    order: Order,
}

#[derive(Args)]
pub(crate) struct StatusChange {
    /// The agent
    #[arg(value_name = "NAME|ID")]
    agent: String,
    #[command(flatten)]
    order: Order,
}

#[derive(Args)]
struct Order {
    /// Why, for the lifecycle stream
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    host: HostFlags,
}

impl Order {
    fn prepare(self, method: &str, path: &str) -> Result<(Client, Call), Stop> {
        let uri: Uri = path.parse()?;
        let client = self.host.admin_client()?;
        Ok((client, Call::new(method, uri).json(&json!({"reason": self.reason}))))
    }
}

impl SuspendDomain {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        let (client, call) = self
            .order
            .prepare("DEACTIVATE", &format!("/domains/{}", encode_segment(&self.domain)))?;
        let mut suspended = Vec::new();
        let mut has_more = true;
        while has_more {
            let page = client.send(&call).await?.success()?.json()?;
            let more = page["suspended"].as_array().cloned().unwrap_or_default();
            has_more = page["has_more"] == true && !more.is_empty();
            suspended.extend(more);
        }
        output.result(&json!({"domain": self.domain, "suspended": suspended}), || {
            let ids = suspended.iter().filter_map(Value::as_str).map(String::from);
            ids.chain([format!(
                "suspended {} of this registrar's agents in {}",
                suspended.len(),
                self.domain
            )])
            .collect()
        });
        Ok(())
    }
}

impl StatusChange {
    pub(crate) async fn run(mut self, method: &str, output: Output) -> Result<(), Stop> {
        if method == "REVOKE" {
            self.order.reason.get_or_insert_with(|| "no reason was given".to_owned());
        }
        let (client, call) =
            self.order.prepare(method, &format!("/agents/{}", encode_segment(&self.agent)))?;
        let changed = client.send(&call).await?.success()?.json()?;
        output.result(&changed, || vec![format!("{} is {}", self.agent, text(&changed["status"]))]);
        Ok(())
    }
}

impl Erase {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        let (client, call) = self
            .order
            .prepare("PURGE", &format!("/agents/{}/state", encode_segment(&self.agent)))?;
        let erased = client.send(&call).await?.success()?.json()?;
        output.result(&erased, || {
            vec![format!(
                "erased {} keys of {}; the event is {}",
                erased["erased_keys"],
                self.agent,
                erased["audit_id"].as_str().unwrap_or_default()
            )]
        });
        Ok(())
    }
}
