//! `agtp-host token`.

use std::path::PathBuf;

use agtp_client::Credentials;
use agtp_model::{AgentId, AgentName, Period, ScopeSet, Timestamp};
use agtp_server::{Deployment, TokenKind};
use agtp_wire::signed::{GovernanceToken, Signer};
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
    /// Sign a Governance Token that allows one request, once, within 30 seconds
    Allow {
        #[command(flatten)]
        request: connect::RequestFlags,
        /// The deployment folder of the host that will get the request
        #[arg(long)]
        dir: PathBuf,
        /// The caller: an agent of the folder, or any Agent-ID
        #[arg(long = "for", value_name = "NAME|ID")]
        caller: String,
        /// Sign with this private key of [policies.governance] [default: the registrar's]
        #[arg(long, value_name = "FILE")]
        signing_key: Option<PathBuf>,
    },
    /// Print a bearer token with which an HTTP client acts as the gateway's agent. No host need be running
    Gateway {
        /// The deployment folder
        #[arg(long)]
        dir: PathBuf,
        /// Whom its calls are recorded for. Each principal has its own sessions, inbox and escalations
        #[arg(long, value_name = "NAME")]
        principal: Option<String>,
        /// How long it lasts
        #[arg(long, value_name = "TIME", default_value = "90d")]
        ttl: Period,
        /// End every earlier gateway token first, whatever its principal
        #[arg(long, conflicts_with = "principal")]
        revoke: bool,
    },
}

impl Token {
    pub(super) fn run(self, output: Output) -> Result<(), Stop> {
        match self {
            Self::Mint { dir, signer, to, scope, ttl, under } => {
                let deployment = Deployment::open(dir)?;
                let delegate = id_of(&deployment, &to)?;
                let under = under.as_deref().map(connect::read_chain).transpose()?;
                let credentials = connect::credentials(
                    &deployment,
                    signer.as_str(),
                    connect::ProofBy::Signature,
                )?;
                let chain = credentials.delegate(delegate, scope, ttl.get(), under.as_ref())?;
                let all = json!({"chain": chain, "token": chain.token(), "parent_chain": chain.parent(), "delegate": delegate});
                output.result(&all, || vec![chain.to_string()]);
            }
            Self::Allow { request, dir, caller, signing_key } => {
                let deployment = Deployment::open(dir)?;
                let key = signing_key
                    .as_deref()
                    .map_or_else(|| Ok(deployment.registrar_key()?), connect::read_secret)?;
                let request = request.into_call()?.to_request(&Credentials::default())?;
                let parties = (&*deployment.server_id()?, id_of(&deployment, &caller)?);
                let token =
                    GovernanceToken::allow(parties, &request, &Signer::new(&key), Timestamp::now());
                output.result(&json!({"token": token}), || vec![token.clone()]);
            }
            Self::Gateway { dir, principal, ttl, revoke } => {
                let deployment = Deployment::open(dir)?;
                if revoke {
                    agtp_server::deployment::revoke_tokens(&deployment, TokenKind::Gateway)?;
                    output.note("Every earlier gateway token has ended.");
                }
                let token = deployment.issue_token(TokenKind::Gateway, principal, ttl.get())?;
                output.result(&json!({"token": token}), || vec![token.clone()]);
            }
        }
        Ok(())
    }
}

fn id_of(deployment: &Deployment, agent: &str) -> Result<AgentId, Stop> {
    if let Ok(id) = agent.parse() {
        return Ok(id);
    }
    let files = deployment.agent(&agent.parse()?);
    Ok(files
        .map_err(|cause| {
            Stop::Usage(format!("{cause}. For an agent of another host, give its Agent-ID"))
        })?
        .profile
        .id)
}
