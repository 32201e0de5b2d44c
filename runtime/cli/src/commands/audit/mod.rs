//! `agtp-host audit`.

mod archive;
mod bodies;
mod explain;
mod export;
mod filters;
mod find;
mod follow;
mod setup;
mod verify;
mod words;

use agtp_server::deployment;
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
    /// List the records or lifecycle events that pass some filters
    Find(find::Find),
    /// Tell one action's story: who asked, who approved, which code answered, and what it called
    Explain(explain::Explain),
    /// Show the request and the response that are kept beside a record
    Bodies(bodies::Bodies),
    /// Erase the kept bodies of an agent or a principal. The log still verifies
    EraseBodies(bodies::EraseBodies),
    /// Print the setup_digest of a folder, to compare with a record's
    Setup(setup::Setup),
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
        #[arg(default_value = "/")]
        uri: Uri,
        #[command(flatten)]
        host: HostFlags,
    },
    /// Print the log's verifier key, which witnesses and monitors are given
    Vkey {
        /// The host: agtp://HOST, or with --dir /
        #[arg(default_value = "/")]
        uri: Uri,
        #[command(flatten)]
        host: HostFlags,
    },
}

impl Audit {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        match self {
            Self::Find(find) => find.run(output).await,
            Self::Explain(explain) => explain.run(output).await,
            Self::Bodies(bodies) => bodies.run(output).await,
            Self::EraseBodies(erase) => erase.run(output).await,
            Self::Setup(setup) => setup.run(output),
            Self::Export(export) => export.run(output).await,
            Self::Verify(verify) => verify.run(output).await,
            Self::Archive(archive) => archive.run(output),
            Self::Unarchive(unarchive) => unarchive.run(output),
            Self::Follow(follow) => follow.run(output).await,
            Self::Checkpoint { uri, host } => {
                let client = host.client(&uri, ProofBy::Signature)?;
                let (checkpoint, _) = client.cosigned_checkpoint(&uri).await?;
                let all = json!({"size": checkpoint.size(), "root": checkpoint.root(), "checkpoint": checkpoint});
                output.result(&all, || checkpoint.to_string().lines().map(String::from).collect());
                Ok(())
            }
            Self::Vkey { uri, host } => print_vkey(&uri, &host, output).await,
        }
    }
}

async fn print_vkey(uri: &Uri, host: &HostFlags, output: Output) -> Result<(), Stop> {
    let key = match host.deployment()?.filter(|own| !own.is_served() && uri.host().is_none()) {
        Some(deployment) => deployment::log_vkey_at_rest(&deployment)?,
        None => host.client(uri, ProofBy::Signature)?.log_vkey(uri).await?,
    };
    let key = key.ok_or_else(|| {
        Stop::Failed("this host has no keys/log.key; have its operator run `agtp-host init DIR`, and restart it".to_owned())
    })?;
    output.result(&json!({"vkey": key, "origin": key.name()}), || vec![key.to_string()]);
    Ok(())
}
