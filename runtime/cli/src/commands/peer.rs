//! `agtp-host peer add`: finds another host, and writes its entry.

use std::{fs, io::Write, path::PathBuf, sync::Arc, time::Duration};

use agtp_client::Client;
use agtp_model::{AgentName, PublicKey, ScopeSet};
use agtp_resolver::Resolver;
use agtp_server::{Deployment, read_text};
use agtp_wire::{HostPort, Uri};
use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::json;

use crate::{
    output::{Output, text},
    stop::Stop,
};

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Subcommand)]
pub(crate) enum Peer {
    /// Find a host by its domain or address, show its keys, and add it to agtp-server.toml
    Add(Add),
}

#[derive(Args)]
pub(crate) struct Add {
    /// A domain, such as seller.example; or https://HOST, which has /.well-known/agtp; or agtp://HOST
    url: String,
    /// The deployment folder
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// What to call it here [default: the first word of its domain]
    #[arg(long)]
    name: Option<AgentName>,
    /// The domain by which URIs name it [default: the one in URL]
    #[arg(long)]
    domain: Option<HostPort>,
    /// Its agents that ours may call. `host` is its own, and `*` is all [default: none]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    agents: Vec<String>,
    /// The most that its agents may do here [default: nothing]
    #[arg(long, value_name = "A,B")]
    scope: Option<ScopeSet>,
    /// Trust this PEM certificate: its own, or its authority's [default: the system's roots]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Only show what would be written
    #[arg(long)]
    dry_run: bool,
}

/// `[peers.NAME]`
#[derive(Serialize)]
struct Entry {
    address: String,
    domain: Option<String>,
    certificate: Option<String>,
    signing_key: Option<PublicKey>,
    issuers: [PublicKey; 1],
    agents: Vec<String>,
    scope: ScopeSet,
}

impl Peer {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        let Self::Add(add) = self;
        add.run(output).await
    }
}

impl Add {
    async fn run(self, output: Output) -> Result<(), Stop> {
        let deployment = Deployment::open(&self.dir)?;
        let ca = self.ca.as_deref().map(read_text).transpose()?;
        let own = deployment.config()?;
        let roots = deployment.extra_roots(&own)?;
        let tls = agtp_client::https_config(&[&roots[..], ca.as_slice()].concat())?;
        let (named, addresses) = self.addresses(&own.reach.resolver(None, tls)?).await?;
        let is_a_domain = named.host().parse::<std::net::IpAddr>().is_err();
        let domain = self.domain.as_ref().or(is_a_domain.then_some(&named)).map(HostPort::host);
        let first_word = || domain?.trim_start_matches("agtp.").split('.').next()?.parse().ok();
        let name = self.name.clone().or_else(first_word).ok_or_else(|| {
            Stop::Usage("its address gives it no name; give one with --name".to_owned())
        })?;
        let config = read_text(&deployment.config_file())?;
        let settings: toml::Table = config.parse().map_err(|_| {
            Stop::Usage(
                "agtp-server.toml has a fault; run `agtp-host check`, and mend it".to_owned(),
            )
        })?;
        if settings.get("peers").and_then(|peers| peers.get(name.as_str())).is_some() {
            return Err(Stop::Usage(format!(
                "[peers.{name}] is there already; edit or remove that, or give another --name"
            )));
        }

        let builder = ca.iter().fold(Client::builder().timeout(PATIENCE), |it, pem| it.trust(pem));
        let client = builder.also_trust(roots).locator(Arc::new(own.reach.dns())).build()?;
        let uri = first_to_answer(&client, &addresses).await?;
        let manifest = client.manifest(&uri).await?;
        let own_agent =
            uri.with_target(&format!("/agents/{}", text(&manifest["server"]["agent_id"])))?;
        let entry = Entry {
            address: uri.host().map(ToString::to_string).unwrap_or_default(),
            domain: domain.map(String::from),
            certificate: ca.as_ref().map(|_| format!("peers/{name}.crt")),
            signing_key: client.keys(&uri).await?.iter().next(),
            issuers: [client.genesis(&own_agent).await?.issuer()],
            agents: self.agents,
            scope: self.scope.unwrap_or_default(),
        };
        let fields = toml::to_string(&entry).map_err(|cause| Stop::Failed(cause.to_string()))?;
        let section = format!("[peers.{name}]\n{fields}");
        if !self.dry_run {
            if let Some((file, pem)) = entry.certificate.as_ref().zip(ca) {
                fs::create_dir_all(deployment.root().join("peers"))?;
                fs::write(deployment.root().join(file), pem)?;
            }
            replace(&deployment, &format!("{}\n\n{section}", config.trim_end()))?;
        }

        let hosted = manifest["hosted_agents"].as_array().into_iter().flatten();
        let hosted = Vec::from_iter(hosted.map(|agent| text(&agent["name"])));
        let all = json!({"name": name, "server": manifest["server"], "hosted_agents": hosted, "entry": entry});
        output.result(&all, || {
            let found = format!("found {}", text(&manifest["server"]["server_id"]));
            let listed = format!("its agents: {:.400}", hosted.join(", "));
            let next = match self.dry_run {
                true => "Nothing was written.",
                false => {
                    "Have its operator confirm these keys, and add this host in turn. Then reload."
                }
            };
            let lines = [&*found, &listed, ""].into_iter().chain(section.lines()).chain(["", next]);
            lines.map(String::from).collect()
        });
        Ok(())
    }

    /// The host that the URL names, and where its AGTP may be.
    async fn addresses(&self, resolver: &Resolver) -> Result<(HostPort, Vec<Uri>), Stop> {
        let url = self.url.trim().trim_end_matches("/.well-known/agtp").trim_end_matches('/');
        if url.starts_with("agtp://") {
            let uri: Uri = url.parse()?;
            let host = uri.host().ok_or_else(|| Stop::Usage("the URL names no host".to_owned()))?;
            return Ok((host.clone(), vec![uri.with_target("/")?]));
        }
        let authority = url.trim_start_matches("https://");
        let named: HostPort = authority.parse()?;
        let name = named.host();
        let addresses =
            match resolver.bootstrap(name, authority.contains(':').then_some(named.port())).await {
                Ok(Some(endpoint)) => vec![format!("agtp://{endpoint}")],
                Ok(None) => {
                    let cause =
                        "says that it has no AGTP host; if it has one, give its agtp:// address";
                    return Err(Stop::Failed(format!("{name} {cause}")));
                }
                // The document is only advice.
                Err(_) if !url.starts_with("https://") => {
                    vec![format!("agtp://agtp.{name}"), format!("agtp://{name}")]
                }
                Err(cause) => return Err(Stop::Failed(format!("{url} cannot be asked: {cause}"))),
            };
        let uris = addresses.iter().map(|address| address.parse::<Uri>()?.with_target("/"));
        Ok((named, uris.collect::<Result<_, _>>()?))
    }
}

async fn first_to_answer(client: &Client, addresses: &[Uri]) -> Result<Uri, Stop> {
    let mut causes = Vec::new();
    for uri in addresses {
        match client.manifest(uri).await {
            Ok(_) => return Ok(uri.clone()),
            Err(cause) => causes.push(cause.to_string()),
        }
    }
    Err(Stop::Failed(causes.join(". ")))
}

/// In one step, so that a reload never reads half of it.
fn replace(deployment: &Deployment, config: &str) -> Result<(), Stop> {
    let path = fs::canonicalize(deployment.config_file())?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(deployment.root()))?;
    file.write_all(config.as_bytes())?;
    file.as_file().set_permissions(path.metadata()?.permissions())?;
    file.as_file().sync_all()?;
    file.persist(path).map_err(std::io::Error::from)?;
    Ok(())
}
