//! `agtp-host key`.

use std::{path::PathBuf, time::Duration};

use agtp_model::PublicKey;
use agtp_server::{Deployment, Error, deployment};
use clap::Subcommand;
use serde_json::json;

use crate::{connect, output::Output, stop::Stop};

/// In a cluster, a key takes a moment to reach the leader, and the news of its use another to come back.
const TRIES_MAX: u32 = 100;
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Subcommand)]
pub(crate) enum Key {
    /// Replace the host's signing key. The old one signs for the new, and is then removed
    Rotate {
        /// The deployment folder. Its host may be running
        dir: PathBuf,
        /// Replace the registrar's key instead. What the old one issued still holds, but it can do no more
        #[arg(long)]
        registrar: bool,
    },
    /// Print the text of the TXT record `_agtp.DOMAIN`, by which a domain vouches for this registrar
    Anchor {
        /// The deployment folder
        #[arg(long, default_value = ".")]
        dir: PathBuf,
    },
    /// Print a public key's fingerprint, as read_acl_operator_keys takes it
    Fingerprint {
        /// A PEM file with the public or the private key, or a public key in base64url
        #[arg(allow_hyphen_values = true)]
        key: String,
    },
}

impl Key {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        match self {
            Self::Rotate { dir, registrar: true } => {
                rotate_registrar(&Deployment::open(dir)?, output).await
            }
            Self::Rotate { dir, .. } => rotate(&Deployment::open(dir)?, output).await,
            Self::Anchor { dir } => {
                let registrar = Deployment::open(dir)?.registrar_key()?.public_key();
                let text = agtp_server::anchor_text("default", &registrar);
                output.result(&json!({"txt": text}), || vec![text.clone()]);
                Ok(())
            }
            Self::Fingerprint { key } => {
                let public = connect::read_key(&key).or_else(|cause| {
                    connect::read_secret(key.as_ref())
                        .map(|key| key.public_key())
                        .map_err(|_| cause)
                });
                let fingerprint = public?.fingerprint();
                output
                    .result(&json!({"fingerprint": fingerprint}), || vec![fingerprint.to_string()]);
                Ok(())
            }
        }
    }
}

async fn rotate(deployment: &Deployment, output: Output) -> Result<(), Stop> {
    if deployment.is_served() {
        ask_host(deployment, "/signing-key", Deployment::stage_key, Deployment::signing_public_key)
            .await?;
    } else {
        deployment::rotate_key_at_rest(deployment)?;
    }
    let key = deployment.signing_public_key()?;
    output.result(&json!({"key_id": key.key_id(), "public_key": key}), || {
        vec![format!(
            "the host now signs with {}; keys/signing.first.pub still verifies its whole history",
            key.key_id()
        )]
    });
    Ok(())
}

async fn rotate_registrar(deployment: &Deployment, output: Output) -> Result<(), Stop> {
    if deployment.is_served() {
        let present = |it: &Deployment| Ok(it.registrar_key()?.public_key());
        ask_host(deployment, "/hosting/registrar-key", Deployment::stage_registrar, present)
            .await?;
    } else {
        deployment::rotate_registrar_at_rest(deployment)?;
    }
    let key = deployment.registrar_key()?.public_key();
    output.result(&json!({"key_id": key.key_id(), "public_key": key}), || {
        vec![format!("the registrar's key is now {key}; give it to the hosts that list the old one in issuers, and publish any TXT record anew (`agtp-host key anchor`)")]
    });
    Ok(())
}

/// Has a running host hand over to a new key, and waits until this folder has that in service.
async fn ask_host(
    deployment: &Deployment,
    path: &str,
    stage: fn(&Deployment) -> Result<PublicKey, Error>,
    present: fn(&Deployment) -> Result<PublicKey, Error>,
) -> Result<(), Stop> {
    let registrar = connect::local(deployment, "registrar")?;
    let next = stage(deployment)?;
    let folder = deployment.clone();
    let shared = tokio::task::spawn_blocking(move || deployment::share_staged_keys(&folder)).await;
    let tries =
        if shared.map_err(|cause| Stop::Failed(cause.to_string()))?? { TRIES_MAX } else { 1 };
    for left in (0..tries).rev() {
        match connect::ask(&registrar, "ROTATE", path, &json!({"public_key": next})).await {
            Err(agtp_client::Error::Refused(failure)) if failure.status == 409 && left > 0 => {}
            answer => {
                answer?;
                break;
            }
        }
        tokio::time::sleep(PAUSE).await;
    }
    for _ in 0..tries {
        if present(deployment)? == next {
            return Ok(());
        }
        tokio::time::sleep(PAUSE).await;
    }
    Err(Stop::Failed(
        "the host has the new key, but this node has not caught up; see its log".to_owned(),
    ))
}
