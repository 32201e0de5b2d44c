//! `agtp-host agent rotate-key` and `agent replace`.

use std::path::PathBuf;

use agtp_client::Client;
use agtp_model::{AgentName, ScopeSet};
use agtp_server::Deployment;
use clap::Args;
use serde_json::{Value, json};

use super::{administered, announce};
use crate::{
    connect::{HostFlags, ask, read_key},
    output::{Output, text},
    profile::NewProfile,
    stop::Stop,
};

#[derive(Args)]
pub(crate) struct RotateKey {
    #[command(flatten)]
    change: Change,
}

#[derive(Args)]
pub(crate) struct Replace {
    /// The most that the successor may ever claim
    #[arg(long, value_name = "A,B")]
    scope: ScopeSet,
    #[command(flatten)]
    change: Change,
}

#[derive(Args)]
struct Change {
    /// The agent
    name: AgentName,
    /// Make a new key, and write a profile with it
    #[arg(long, value_name = "FILE")]
    profile_out: Option<PathBuf>,
    /// Give it this key, whose private half its holder keeps: a file, or base64url
    #[arg(
        long,
        value_name = "PUBLIC_KEY",
        allow_hyphen_values = true,
        conflicts_with = "profile_out"
    )]
    public_key: Option<String>,
    /// Why, for the lifecycle stream
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    host: HostFlags,
}

impl RotateKey {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        let Self { mut change } = self;
        let name = change.name.clone();
        let client = change.host.admin_client()?;
        let mut body = json!({"reason": change.reason});
        let is_open = change.profile_out.is_none() && change.public_key.is_none();
        let rotated = match change.files()?.filter(|_| is_open) {
            Some(deployment) => {
                body["public_key"] = json!(deployment.stage_agent_key(&name)?);
                let rotated = change.send(&client, "ROTATE", body).await?;
                deployment.keep_staged_agent_key(&name)?;
                rotated
            }
            None => {
                if is_open {
                    change.profile_out =
                        change.own_profile()?.or_else(|| Some(format!("{name}.profile").into()));
                }
                change.send(&client, "ROTATE", body).await?
            }
        };
        output.result(&rotated, || {
            let place = rotated.get("profile").map(|path| format!(", in {}", text(path)));
            vec![format!(
                "{name} has a new key{}; the old one no longer works",
                place.unwrap_or_default()
            )]
        });
        Ok(())
    }
}

impl Replace {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        let Self { scope, mut change } = self;
        if change.public_key.is_none() && change.profile_out.is_none() {
            change.profile_out = change.own_profile()?;
        }
        let files = change.files()?;
        let client = change.host.admin_client()?;
        let successor = change
            .send(&client, "REPLACE", json!({"scope": scope, "reason": change.reason}))
            .await?;
        if let Some(deployment) = files {
            deployment.keep_successor(
                &change.name,
                &successor["genesis"],
                &successor["document"],
            )?;
        }
        output.result(&successor, || {
            let mut lines = announce(&successor);
            lines.push(format!(
                "it replaces {}, which is retired",
                text(&successor["predecessor_agent_id"])
            ));
            if successor.get("profile").is_none() && change.files().is_ok_and(|files| files.is_none()) {
                lines.push(format!("put the new id in any profile of {0}, or write one with `agtp-host agent rotate-key {0}`", change.name));
            }
            lines
        });
        Ok(())
    }
}

impl Change {
    /// The deployment, if this is its machine and the agent has files there.
    fn files(&self) -> Result<Option<Deployment>, Stop> {
        Ok(self.host.deployment()?.filter(|deployment| deployment.has_agent_files(&self.name)))
    }

    /// The profile that is in use, if it is this agent's. It would stop working, so it is written anew.
    fn own_profile(&self) -> Result<Option<PathBuf>, Stop> {
        let is_own = self.host.profile()?.is_some_and(|profile| profile.name == self.name);
        Ok(self.host.profile_path().filter(|_| is_own))
    }

    async fn send(&self, client: &Client, method: &str, mut body: Value) -> Result<Value, Stop> {
        let path = format!("/hosting/agents/{}", self.name);
        if let Some(key) = &self.public_key {
            body["public_key"] = json!(read_key(key)?);
        }
        let Some(file) = self.profile_out.clone() else {
            return Ok(ask(client, method, &path, &body).await?);
        };
        let present = administered(client, &json!({"name": self.name}))
            .await?
            .first()
            .map(|agent| agent.agent_id);
        let profile = NewProfile::begin(file, self.host.trust()?, present)?;
        body["public_key"] = json!(profile.public_key());
        profile.finish(ask(client, method, &path, &body).await)
    }
}
