//! The agents of the kind `mcp`, whose endpoints are whatever their servers say that they have.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use agtp_agent::{Kind, hosting::Clock};
use agtp_mcp::{KIND, Offer, Settings, ToolServer};
use agtp_model::{AgentName, Digest};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;

use super::{Purpose, Setup, programs::Programs};
use crate::{
    error::Error,
    files::{Config, Deployment, Findings, SourceFile, read_text, replace_file},
};

/// How long a server may hold up a reload, or a start at which its tools are known.
const START_TIME_MAX: Duration = Duration::from_secs(5);
/// The field of a kept list of tools that has the hash of the rest.
const CHECKSUM: &str = "sha256";

pub(crate) type ToolServers = BTreeMap<AgentName, ToolServerAgent>;

pub(crate) struct ToolServerAgent {
    server: Mutex<Arc<ToolServer>>,
    /// What endpoint files give the agent.
    beside: Arc<Kind>,
    source: SourceFile,
}

impl Programs {
    /// Until a server has started, it is taken to have the tools that it last had.
    pub(crate) fn load_tool_servers(
        &mut self,
        deployment: &Deployment,
        config: &Config,
        purpose: Purpose,
        findings: &mut Findings,
    ) {
        for name in deployment.agent_names().unwrap_or_default() {
            if !deployment.kind_in_files(&name).is_ok_and(|kind| kind.as_deref() == Some(KIND)) {
                continue;
            }
            let Some((source, mut file)) =
                findings.keep(SourceFile::read(&deployment.agent_file(&name, "host.toml")))
            else {
                continue;
            };
            let settings =
                file.get_mut("settings").map_or(serde_json::json!({}), serde_json::Value::take);
            let Some(settings) = source.typed::<Settings>(&["settings"], settings, findings) else {
                continue;
            };
            let server = || {
                let sandbox = (purpose == Purpose::Serving)
                    .then(|| deployment.sandbox(config))
                    .transpose()?;
                let plan = settings
                    .check(&name, sandbox.as_ref())
                    .map_err(|(key, fault)| source.fault(&[key], fault))?;
                let tls = (purpose == Purpose::Serving && plan.has_url())
                    .then(|| deployment.https_client(config))
                    .transpose()?;
                let known = read_offer(&offer_file(deployment, &name));
                Ok(ToolServer::new(name.as_str(), plan, tls, known.unwrap_or_default()))
            };
            if let (Some(server), Some(beside)) =
                (findings.keep(server()), self.of(name.as_str(), Some(KIND)))
            {
                self.agents.insert(name.to_string(), (Arc::clone(&beside).into(), source.clone()));
                self.tool_servers
                    .insert(name, ToolServerAgent { server: Mutex::new(server), beside, source });
            }
        }
        self.mount_tools();
    }

    /// Returns the warnings.
    pub fn mount_tools(&self) -> Vec<Error> {
        let mut warnings = Vec::new();
        for (name, ToolServerAgent { server, beside, source }) in &self.tool_servers {
            let mut kind = Kind::extending(KIND, Some(beside), |_| true);
            warnings.extend(
                server
                    .lock()
                    .mount(&mut kind)
                    .into_iter()
                    .map(|warning| source.fault(&["settings"], warning)),
            );
            self.agents.get(name.as_str()).inspect(|(own, _)| *own.write() = Arc::new(kind));
        }
        warnings
    }
}

impl Setup {
    /// A server that is run as before goes on running. One that is down does not stop the host.
    pub async fn start_tool_servers(
        &self,
        replaced: Option<&Self>,
        changed: &Arc<Notify>,
        clock: &Clock,
        findings: &mut Findings,
    ) {
        let start = async |(name, ToolServerAgent { server, source, .. }): (
            &AgentName,
            &ToolServerAgent,
        )| {
            let running = replaced
                .and_then(|old| old.programs.tool_servers.get(name))
                .map(|old| Arc::clone(&old.server.lock()));
            let own = Arc::clone(&server.lock());
            let chosen = running.and_then(|running| own.taking_over(&running)).unwrap_or(own);
            *server.lock() = Arc::clone(&chosen);
            let must_wait = replaced.is_none() && chosen.offer() == Default::default();
            let cause = match must_wait {
                true => chosen.start(changed).await.err()?,
                false => clock.timeout(START_TIME_MAX, chosen.start(changed)).await?.err()?,
            };
            Some(source.fault(
                &["settings"],
                format!("the MCP server is down: {cause}. A host goes on trying it"),
            ))
        };
        findings.skipped.extend(
            futures_util::future::join_all(self.programs.tool_servers.iter().map(start))
                .await
                .into_iter()
                .flatten(),
        );
        findings.skipped.extend(self.programs.mount_tools());
        changed.notify_one();
    }

    /// Saves each list of tools that has changed, for the next start, and logs `warnings` if one has.
    pub fn save_tool_lists(
        &self,
        deployment: &Deployment,
        mut warnings: Vec<Error>,
    ) -> Result<(), Error> {
        for (name, bridged) in &self.programs.tool_servers {
            let file = offer_file(deployment, name);
            let offer = bridged.server.lock().offer();
            if read_offer(&file).is_some_and(|kept| kept == offer) {
                continue;
            }
            for warning in warnings.drain(..) {
                tracing::warn!(warning = ?warning.to_string(), "an MCP server's tools have changed");
            }
            let mut kept = serde_json::json!(offer);
            kept[CHECKSUM] = Digest::of(kept.to_string()).to_string().into();
            replace_file(&file, &kept.to_string(), 0o600)?;
        }
        Ok(())
    }

    /// Whether any agent is an MCP server.
    pub fn hosts_tool_servers(&self) -> bool {
        !self.programs.tool_servers.is_empty()
    }
}

/// A damaged file counts as none, so the server is asked before its tools are served.
fn read_offer(file: &Path) -> Option<Offer> {
    let mut kept: Value = serde_json::from_str(&read_text(file).ok()?).ok()?;
    let checksum = kept.as_object_mut()?.remove(CHECKSUM);
    let is_sound = checksum.is_none_or(|sum| sum == Digest::of(kept.to_string()).to_string());
    serde_json::from_value(kept).ok().filter(|_| is_sound)
}

fn offer_file(deployment: &Deployment, name: &AgentName) -> PathBuf {
    deployment.data().join(format!("mcp/{name}.json"))
}
