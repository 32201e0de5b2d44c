//! `agtp-host cert`.

use std::{path::PathBuf, time::Duration};

use agtp_agent::Library;
use agtp_model::{AgentName, Period, ScopeSet, Timestamp};
use agtp_server::{Deployment, deployment};
use clap::Subcommand;
use serde_json::json;

use super::agent::Roster;
use crate::{
    connect,
    output::{Output, pretty},
    stop::Stop,
};

const LIFETIME_MAX: Duration = Duration::from_secs(90 * 24 * 3600);

#[derive(Subcommand)]
pub(crate) enum Cert {
    /// Issue an Agent Certificate from the deployment's own authority, into agents/NAME.crt
    Issue {
        /// An active agent that has files
        name: AgentName,
        /// The deployment folder
        #[arg(long)]
        dir: PathBuf,
        /// The most that its holder may claim [default: the agent's whole grant]
        #[arg(long, value_name = "A,B")]
        scope: Option<ScopeSet>,
        /// How long it lasts, up to 90d
        #[arg(long, value_name = "TIME", default_value = "90d")]
        ttl: Period,
        /// Certify this Ed25519 key in place of the agent's own, and print the certificate
        #[arg(long, value_name = "PUBLIC_KEY", allow_hyphen_values = true)]
        key: Option<String>,
    },
    /// Print what an Agent Certificate says, if the deployment's authorities vouch for it now
    Show {
        /// PEM: the certificate, and any that lead to its authority
        file: PathBuf,
        /// The deployment folder
        #[arg(long)]
        dir: PathBuf,
    },
}

impl Cert {
    pub(super) async fn run(self, library: &Library, output: Output) -> Result<(), Stop> {
        match self {
            Self::Issue { ttl, .. } if ttl.get() > LIFETIME_MAX => {
                return Err(Stop::Usage(
                    "a certificate lasts 90 days at most; give a shorter --ttl".to_owned(),
                ));
            }
            Self::Issue { name, dir, scope, ttl, key } => {
                let deployment = Deployment::open(&dir)?;
                let key = key.as_deref().map(connect::read_key).transpose()?;
                let had_authority = dir.join("keys/ca.crt").exists();
                let agent = Roster::of_folder(&Deployment::open(dir)?, library)?.one(&name).await?;
                let pem =
                    deployment::issue_certificate(&deployment, &agent, key, scope, ttl.get())?;
                let file =
                    key.is_none().then(|| deployment.keep_certificate(&name, &pem)).transpose()?;
                if !had_authority {
                    output.note("made keys/ca.crt; a running host believes it after a SIGHUP");
                }
                output.result(&json!({"certificate": pem, "file": file}), || match &file {
                    Some(file) => vec![format!("wrote {}", file.display())],
                    None => pem.lines().map(String::from).collect(),
                });
            }
            Self::Show { file, dir } => {
                let vouched = Deployment::open(dir)?.vouch_for(&file)?;
                output.result(&json!(vouched.certificate), || pretty(&json!(vouched.certificate)));
                if !vouched.holds_at(Timestamp::now()) {
                    output.note("error: it has expired, or does not hold yet");
                    return Err(Stop::Reported);
                }
            }
        }
        Ok(())
    }
}
