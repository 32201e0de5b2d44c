//! `agtp-host token`.

use std::path::PathBuf;

use agtp_model::{AgentId, AgentName, Period, ScopeSet};
use agtp_server::Deployment;
use clap::Subcommand;
use serde_json::json;

use crate::{connect, output::Output, stop::Stop};

#[derive(Subcommand)]
pub(crate) enum Token {
    /// Sign a delegation, and print its chain. No host need be running
    Mint {
        /// The deployment folder that has the signer's key
        #[arg(long)]
        dir: PathBuf,
        /// The agent that delegates
        #[arg(long = "as", value_name = "NAME", default_value = "operator")]
        signer: AgentName,
        /// The delegate: an agent of the folder, or any Agent-ID
        #[arg(long, value_name = "NAME|ID")]
        to: String,
        /// What it may do: less than the signer may
        #[arg(long, value_name = "A,B")]
        scope: ScopeSet,
        /// How long it lasts, up to 24h
        #[arg(long, value_name = "TIME", default_value = "1h")]
        ttl: Period,
        /// The chain that the signer was given, to pass on part of that
        #[arg(long, value_name = "CHAIN|@FILE")]
        under: Option<String>,
    },
}

impl Token {
    pub(super) fn run(self, output: Output) -> Result<(), Stop> {
        let Self::Mint { dir, signer, to, scope, ttl, under } = self;
        let deployment = Deployment::open(dir)?;
        let delegate = match to.parse::<AgentId>() {
            Ok(id) => id,
            Err(_) => {
                deployment
                    .agent(&to.parse()?)
                    .map_err(|cause| {
                        Stop::Usage(format!(
                            "{cause}. For an agent of another host, give its Agent-ID"
                        ))
                    })?
                    .profile
                    .id
            }
        };
        let under = under.as_deref().map(connect::read_chain).transpose()?;
        let credentials =
            connect::credentials(&deployment, signer.as_str(), connect::ProofBy::Signature)?;
        let chain = credentials.delegate(delegate, scope, ttl.get(), under.as_ref())?;
        let all = json!({"chain": chain, "token": chain.token(), "parent_chain": chain.parent(), "delegate": delegate});
        output.result(&all, || vec![chain.to_string()]);
        Ok(())
    }
}
