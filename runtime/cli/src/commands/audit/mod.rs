//! `agtp-host audit`.

mod archive;
mod export;
mod follow;
mod verify;

use agtp_client::{Call, Client};
use agtp_model::AgentId;
use agtp_wire::Uri;
use clap::Subcommand;
use serde_json::json;

use crate::{
    connect::{HostFlags, ProofBy},
    output::Output,
    stop::Stop,
};

#[derive(Subcommand)]
pub(crate) enum Audit {
    /// Copy a host's log to a file, or bring such a file up to date
    Export(export::Export),
    /// Check an export, a receipt or a running host: intact, broken or indeterminate
    Verify(verify::Verify),
    /// Print lifecycle events or records as they are made
    Follow(follow::Follow),
    /// Move old records out of the store. Lifecycle events stay, and all proofs still hold
    Archive(archive::Archive),
    /// Bring archived records back
    Unarchive(archive::Unarchive),
    /// Print a host's signed checkpoint, to keep for a later `verify`
    Checkpoint {
        /// The host: agtp://HOST, or with --dir /
        uri: Uri,
        #[command(flatten)]
        host: HostFlags,
    },
}

impl Audit {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        match self {
            Self::Export(export) => export.run(output).await,
            Self::Verify(verify) => verify.run(output).await,
            Self::Archive(archive) => archive.run(output),
            Self::Unarchive(unarchive) => unarchive.run(output),
            Self::Follow(follow) => follow.run(output).await,
            Self::Checkpoint { uri, host } => {
                let (checkpoint, _) =
                    host.client(&uri, ProofBy::Signature)?.checkpoint(&uri).await?;
                let all = json!({"size": checkpoint.size(), "root": checkpoint.root(), "checkpoint": checkpoint});
                output.result(&all, || checkpoint.to_string().lines().map(String::from).collect());
                Ok(())
            }
        }
    }
}

/// The id of the agent that has a name or an id on a URI's host.
async fn agent_id(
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
