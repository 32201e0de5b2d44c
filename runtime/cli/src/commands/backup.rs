//! `agtp-host backup` and `restore`.

use std::path::PathBuf;

use agtp_server::{
    Deployment,
    deployment::{self, BackupOptions, CaughtUp, RestoreOptions},
};
use clap::Args;
use serde_json::json;

use crate::{connect, output::Output, stop::Stop};

#[derive(Args)]
pub(crate) struct Backup {
    /// The deployment folder. Its host may be running
    dir: PathBuf,
    /// The new file
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Leave the private keys out. Without them the backup can be restored, but not served
    #[arg(long)]
    without_keys: bool,
    /// Write an age file that this public key (age1…) can read. It may be repeated
    #[arg(long, value_name = "RECIPIENT")]
    encrypt_to: Vec<String>,
}

#[derive(Args)]
pub(crate) struct Restore {
    /// What `backup` wrote
    file: PathBuf,
    /// A folder that is new or empty
    dir: PathBuf,
    /// Refuse a backup that this key has not sealed: a file, or base64url. `backup` prints it
    #[arg(long, value_name = "PUBLIC_KEY", allow_hyphen_values = true)]
    sealed_by: Option<String>,
    /// The age private key that reads an encrypted backup
    #[arg(long, value_name = "FILE")]
    identity: Option<PathBuf>,
    /// Verify this later export of the log, and apply its revocations, suspensions and erasures again
    #[arg(long, value_name = "EXPORT")]
    catch_up: Option<PathBuf>,
    /// Restore with no later export. Agents that were revoked since the backup come back
    #[arg(long, conflicts_with = "catch_up")]
    accept_loss: bool,
}

impl Backup {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        let deployment = Deployment::open(self.dir)?;
        let running =
            deployment.is_served().then(|| connect::local(&deployment, "registrar")).transpose()?;
        let encrypt_to = self
            .encrypt_to
            .iter()
            .map(|key| key.parse())
            .collect::<Result<_, agtp_server::Error>>()?;
        let options = BackupOptions { with_keys: !self.without_keys, encrypt_to };
        let done = deployment::back_up(&deployment, &self.out, options, running.as_ref()).await?;
        output.result(&json!(done), || {
            let keys = match done.private_keys {
                0 => "It has no key file; keep a copy of those elsewhere.".to_owned(),
                count if self.encrypt_to.is_empty() => {
                    format!("It has {count} private keys, unencrypted; guard it as you do keys/, or use --encrypt-to.")
                }
                count => format!("It is encrypted, with its {count} private keys; `restore` needs --identity."),
            };
            let left_out = done.left_out.iter().map(|path| format!("left out: {}", path.display()));
            left_out
                .chain([
                    format!(
                        "Wrote {}: the store and {} files, {} bytes.",
                        self.out.display(),
                        done.files,
                        done.bytes
                    ),
                    format!(
                        "Its seal is by {}; note that for `restore --sealed-by`.",
                        done.registrar_key
                    ),
                    keys,
                ])
                .collect()
        });
        Ok(())
    }
}

impl Restore {
    pub(super) fn run(self, output: Output) -> Result<(), Stop> {
        if self.catch_up.is_none() && !self.accept_loss {
            return Err(Stop::Usage(
                "a restore brings back the agents that were revoked, suspended or erased since the backup; \
                 give --catch-up with a later export of the log, or --accept-loss".to_owned(),
            ));
        }
        let sealed_by = self.sealed_by.as_deref().map(connect::read_key).transpose()?;
        let options =
            RestoreOptions { sealed_by, identity: self.identity, catch_up: self.catch_up };
        let done = deployment::restore(&self.file, &self.dir, options)?;
        output.result(&json!(done), || {
            let mut lines = vec![
                format!(
                    "Verified and restored {} as of {}, with a log of {} entries.",
                    self.dir.display(),
                    done.made_at,
                    done.size
                ),
                format!("Its root is {}, and its seal is by {}.", done.root, done.registrar_key),
            ];
            lines.extend(describe_loss(done.caught_up.as_ref()));
            lines.extend(done.missing_keys.iter().map(|key| {
                format!("The backup lacks {}; copy it in before the host serves.", key.display())
            }));
            lines
        });
        Ok(())
    }
}

fn describe_loss(caught_up: Option<&CaughtUp>) -> Vec<String> {
    let Some(CaughtUp {
        log,
        as_of,
        revoked,
        suspended,
        erased,
        contracts_ended,
        escalations_ended,
        key_rotations,
        ..
    }) = caught_up
    else {
        return vec!["Whatever came later is not there, revocations and erasures included; repeat those before you let callers in.".to_owned()];
    };
    let counts = format!(
        "Caught up to {as_of}, at {} entries. Agents revoked: {}, suspended: {}, erased: {}. Contracts ended: {contracts_ended}. Escalations that were decided later, and now expire: {}. All other later work is lost.",
        log.size,
        revoked.len(),
        suspended.len(),
        erased.len(),
        escalations_ended.len()
    );
    let rotated = "The signing key was rotated after the backup, and this host has the earlier one; run `agtp-host key rotate` before it serves.";
    [counts].into_iter().chain((*key_rotations > 0).then(|| rotated.to_owned())).collect()
}
