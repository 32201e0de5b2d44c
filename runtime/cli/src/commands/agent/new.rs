//! `agtp-host agent new`. One of the host's own agents is written to the deployment's folder. A tenant's,
//! or one that is made through a profile, is only in the host's store.

use std::path::PathBuf;

use agtp_agent::Library;
use agtp_client::Call;
use agtp_model::{AgentName, ScopeSet};
use agtp_server::{
    AgentFiles, Deployment, NewAgent, Package,
    deployment::{self, AtRest},
};
use clap::Args;
use serde_json::{Value, json};

use super::settings::Settings;
use crate::{
    connect::{self, HostFlags, ask},
    output::{Output, text},
    profile::NewProfile,
    stop::Stop,
};

#[derive(Args)]
pub(crate) struct New {
    /// Lowercase letters, digits, - and _ [default: the package's]
    #[arg(required_unless_present = "package")]
    name: Option<AgentName>,
    /// Take its name, owner, description and capabilities from this .agent package
    #[arg(long, value_name = "FILE")]
    package: Option<PathBuf>,
    /// The tenant that it belongs to [default: the profile's]
    #[arg(long, value_name = "NAME")]
    tenant: Option<AgentName>,
    /// Write a profile with its key, for a program that calls as it
    #[arg(long, value_name = "FILE")]
    profile_out: Option<PathBuf>,
    /// What it serves, such as echo or memory [default: only what endpoint files give it]
    #[arg(long)]
    kind: Option<String>,
    /// The most that it may ever claim as a caller
    #[arg(long, value_name = "A,B")]
    scope: Option<ScopeSet>,
    /// Who answers for it [default: the host's operator]
    #[arg(long, value_name = "TEXT")]
    owner: Option<String>,
    /// What it does
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// Its governance zone, to which its searches are limited [default: default]
    #[arg(long, value_name = "NAME")]
    zone: Option<String>,
    /// Its organization's domain, by which its registrar can suspend it
    #[arg(long, value_name = "DOMAIN")]
    domain: Option<String>,
    /// Give it the role that PURCHASE needs
    #[arg(long)]
    merchant: bool,
    /// Give it no key, so that anyone who knows its id can act as it
    #[arg(long)]
    keyless: bool,
    /// Make it Tier 1, with a Genesis that is anchored in the running host's log
    #[arg(long)]
    log_anchored: bool,
    /// Make it Tier 1, anchored in the TXT record of its domain. If that is missing, this prints it
    #[arg(long, requires = "domain", conflicts_with_all = ["log_anchored", "tier"])]
    dns_anchored: bool,
    /// 3 marks it as an experiment, which is not listed to strangers. For Tier 1, anchor it
    #[arg(long, value_name = "2|3", default_value_t = 2, value_parser = clap::value_parser!(u8).range(2..=3), conflicts_with = "log_anchored")]
    tier: u8,
    /// Its kind of work: assistant, analyst, executor, orchestrator or monitor [default: assistant]
    #[arg(long, value_name = "WORD", value_parser = read_archetype)]
    archetype: Option<agtp_model::Archetype>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    host: HostFlags,
}

impl New {
    pub(super) async fn run(self, library: &Library, output: Output) -> Result<(), Stop> {
        let has_files = self.tenant.is_none() && self.profile_out.is_none();
        let made = match self.host.deployment()?.filter(|_| has_files) {
            Some(deployment) => self.write_files(&deployment, library).await?,
            None => self.ask_host().await?,
        };
        output.result(&made, || announce(&made));
        Ok(())
    }

    async fn write_files(self, deployment: &Deployment, library: &Library) -> Result<Value, Stop> {
        let package = self.package.as_deref().map(Package::open).transpose()?;
        let name = match self.name {
            Some(name) => name,
            None => package.as_ref().map_or("", |package| &package.manifest.name).parse()?,
        };
        if self.settings.are_given() {
            return Err(Stop::Usage(format!(
                "this agent's callers and settings go in agents/{name}.host.toml; make it without them, and add them there"
            )));
        }
        let mut new = NewAgent::named(name);
        new.package = package;
        new.dns_anchored = self.dns_anchored;
        new.kind = self.kind;
        new.scope = self.scope.unwrap_or_default();
        new.keyless = self.keyless;
        new.owner = self.owner;
        new.description = self.description;
        new.zone = self.zone;
        new.log_anchored = self.log_anchored;
        new.experimental = self.tier == 3;
        new.archetype = self.archetype.unwrap_or(new.archetype);
        new.domain = self.domain;
        new.merchant = self.merchant;
        if new.dns_anchored {
            deployment::check_dns_anchor(deployment, &new).await?;
        }
        let files = create(deployment, &new, library).await?;
        Ok(json!({"name": files.profile.name, "agent_id": files.profile.id}))
    }

    async fn ask_host(self) -> Result<Value, Stop> {
        if self.zone.is_some()
            || self.domain.is_some()
            || self.package.is_some()
            || self.merchant
            || self.keyless
            || self.log_anchored
            || self.tier == 3
            || self.archetype.is_some()
        {
            return Err(Stop::Usage(
                "--zone, --domain, --package, --merchant, --keyless, --log-anchored, --tier and --archetype are for agents with files; use --dir, with no --tenant or --profile-out".to_owned(),
            ));
        }
        let mut body = json!({
            "name": self.name,
            "tenant": self.tenant,
            "kind": self.kind,
            "scope": self.scope,
            "owner": self.owner,
            "description": self.description,
        });
        self.settings.add_to(&mut body)?;
        issue(&self.host, body, self.profile_out).await
    }
}

/// Has the host issue an agent, and with `profile_out` writes a profile that has its key.
pub(crate) async fn issue(
    host: &HostFlags,
    mut body: Value,
    profile_out: Option<PathBuf>,
) -> Result<Value, Stop> {
    let client = host.admin_client()?;
    let Some(path) = profile_out else {
        return Ok(ask(&client, "ISSUE", "/hosting/agents", &body).await?);
    };
    let profile = NewProfile::begin(path, host.trust()?, None)?;
    body["public_key"] = json!(profile.public_key());
    profile.finish(ask(&client, "ISSUE", "/hosting/agents", &body).await)
}

/// An agent's name and id, and where its profile is.
pub(crate) fn announce(agent: &Value) -> Vec<String> {
    let profile = agent
        .get("profile")
        .map(|path| format!("its profile is {}; keep that file secret", text(path)));
    [format!("{}  {}", text(&agent["name"]), text(&agent["agent_id"]))]
        .into_iter()
        .chain(profile)
        .collect()
}

/// Writes an agent's files, and registers it with the host if one is running.
pub(crate) async fn create(
    deployment: &Deployment,
    new: &NewAgent,
    library: &Library,
) -> Result<AgentFiles, Stop> {
    // Only a running host can enter it in the log, and `connect::local` says so.
    if !deployment.is_served() && !new.log_anchored {
        AtRest::open(deployment, library)?.check_name_is_free(&new.name)?;
        return Ok(deployment::create_agent(deployment, new, library)?);
    }
    let registrar = connect::local(deployment, "registrar")?;
    let files = deployment::create_agent(deployment, new, library)?;
    let body = json!({"name": new.name, "kind": files.kind, "genesis": files.genesis.document(), "document": files.document.document()});
    match registrar
        .send(&Call::new("REGISTER", "/agents".parse()?).json(&body))
        .await
        .map(|reply| (reply.failure(), reply))
    {
        Ok((None, reply)) if new.log_anchored => {
            let genesis =
                agtp_model::Genesis::verify(reply.json()?["agents"][0]["genesis"].take())?;
            deployment.keep_anchored_genesis(&new.name, &genesis)?;
            Ok(deployment.agent(&new.name)?)
        }
        Ok((None, _)) => Ok(files),
        Ok((Some(refusal), _)) => {
            // They would stop the host's next start.
            deployment.discard_agent(&new.name)?;
            Err(Stop::Failed(refusal.explanation))
        }
        Err(cause) => Err(Stop::Failed(format!(
            "the agent's files are written, and the host will load them at its next start, but {cause}"
        ))),
    }
}

fn read_archetype(word: &str) -> Result<agtp_model::Archetype, serde_json::Error> {
    serde_json::from_value(word.into())
}
