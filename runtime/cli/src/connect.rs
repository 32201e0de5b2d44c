//! From command-line flags to a client: where the host is, whom to trust, and whom to call as.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use agtp_client::{Call, Client, ClientBuilder, Credentials, Delegation};
use agtp_model::{Invalid, Period, PublicKey, ScopeSet, SecretKey};
use agtp_resolver::{Dns, Resolver};
use agtp_server::{Deployment, read_text};
use agtp_wire::{HostPort, Uri, body::Format, header};
use clap::{Args, ValueEnum};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    profile::{Profile, Trust, path_from_environment},
    stop::Stop,
};

/// For a host that has its store, and is not ready yet.
pub(crate) const START_TIME_MAX: Duration = Duration::from_secs(60);
/// For one that a script has only just launched.
const LAUNCH_TIME: Duration = Duration::from_millis(500);

#[derive(Args)]
pub(crate) struct HostFlags {
    /// A deployment folder: gives the host's address, certificate and signing key, and the callers' keys
    #[arg(long)]
    dir: Option<PathBuf>,
    /// A profile: gives the same from any machine, with one agent's key [default: $AGTP_PROFILE]
    #[arg(long, value_name = "FILE", conflicts_with = "dir")]
    profile: Option<PathBuf>,
    /// Act as this agent of the deployment, as `registrar`, or as `anonymous` [default: operator]
    #[arg(long = "as", value_name = "NAME", requires = "dir")]
    caller: Option<String>,
    /// The host for a URI that names none [default: the deployment's or the profile's]
    #[arg(long, value_name = "HOST[:PORT]")]
    host: Option<HostPort>,
    /// Trust this PEM certificate: the host's own, or its authority's [default: the system's roots]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// The host's public signing key, as a file or in base64url [default: the deployment's, or else the manifest's]
    #[arg(long, value_name = "PUBLIC_KEY", allow_hyphen_values = true)]
    key: Vec<String>,
    /// Present this private key in a client certificate, as an auditor that the host lists or as a registrar
    #[arg(long, visible_alias = "registrar-key", value_name = "FILE", conflicts_with = "caller")]
    auditor_key: Option<PathBuf>,
    /// Give up on a reply after this long, such as 30s [default: wait for the endpoint's deadline]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Period>,
    /// Call over QUIC, which the host must have on
    #[cfg(feature = "quic")]
    #[arg(long)]
    quic: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum ProofBy {
    /// Sign each request
    Signature,
    /// Present the key in a TLS client certificate: agents/NAME.crt, if there is one
    Certificate,
}

impl HostFlags {
    pub(crate) fn deployment(&self) -> Result<Option<Deployment>, Stop> {
        Ok(self.dir.as_ref().map(Deployment::open).transpose()?)
    }

    /// `--dir` goes before the environment.
    pub(crate) fn profile_path(&self) -> Option<PathBuf> {
        self.profile.clone().or_else(path_from_environment).filter(|_| self.dir.is_none())
    }

    pub(crate) fn profile(&self) -> Result<Option<Profile>, Stop> {
        self.profile_path().as_deref().map(Profile::read).transpose()
    }

    /// What a new profile is to say of the host: the same as these flags do.
    pub(crate) fn trust(&self) -> Result<Trust, Stop> {
        let mut trust = match (self.deployment()?, self.profile()?) {
            (Some(deployment), _) => Trust {
                address: address(&deployment)?.to_string(),
                ca: Some(deployment.tls_certificate()?),
                signing_keys: Vec::new(),
            },
            (None, Some(profile)) => profile.host,
            (None, None) if self.host.is_some() => {
                Trust { address: String::new(), ca: None, signing_keys: Vec::new() }
            }
            (None, None) => return Err(no_host()),
        };
        self.host.iter().for_each(|host| trust.address = host.to_string());
        trust.ca = self.ca.as_deref().map(read_text).transpose()?.or(trust.ca);
        trust.signing_keys = self.signing_keys()?;
        trust.signing_keys.dedup();
        Ok(trust)
    }

    /// The keys that were given, or else the profile's, or the deployment's first and present ones.
    pub(crate) fn signing_keys(&self) -> Result<Vec<PublicKey>, Stop> {
        if let Some(profile) = self.profile()?.filter(|_| self.key.is_empty()) {
            return Ok(profile.host.signing_keys);
        }
        match self.dir.as_ref().filter(|_| self.key.is_empty()).map(Deployment::open).transpose()? {
            Some(deployment) => {
                Ok(vec![deployment.signing_public_key()?, deployment.first_signing_public_key()?])
            }
            None => self.key.iter().map(|key| read_key(key)).collect(),
        }
    }

    /// A client that acts as the profile's administrator, or with `--dir` as the registrar.
    pub(crate) fn admin_client(&self) -> Result<Client, Stop> {
        if self.dir.is_none() && self.profile_path().is_none() && self.host.is_none() {
            return Err(no_host());
        }
        self.client_as(&"/".parse()?, ProofBy::Signature, "registrar")
    }

    pub(crate) fn client(&self, uri: &Uri, proof: ProofBy) -> Result<Client, Stop> {
        self.client_as(uri, proof, "operator")
    }

    /// A client for one call, which may be to another organization's host, and the call as it is to go.
    pub(crate) fn client_for(&self, call: Call, proof: ProofBy) -> Result<(Client, Call), Stop> {
        let uri = call.uri().clone();
        let deployment = self.deployment()?;
        let is_trust_given = self.ca.is_some() || !self.key.is_empty();
        let mut call = call;
        let mut builder = self.builder_as(&uri, proof, "operator")?;
        match (uri.host(), &deployment) {
            (Some(host), Some(deployment)) => {
                let domain = deployment.config().ok().and_then(|config| config.server.domain);
                let is_own = domain.as_deref() == Some(host.host().trim_start_matches("agtp."));
                call =
                    domain.iter().fold(call, |call, own| call.header_unless_set(header::HOME, own));
                if let Some((own, address)) =
                    deployment.client_for(host).filter(|_| !is_own && !is_trust_given)
                {
                    let caller = credentials(
                        deployment,
                        self.caller.as_deref().unwrap_or("operator"),
                        proof,
                    )?;
                    builder = self
                        .timeout
                        .iter()
                        .fold(own, |it, time| it.timeout(time.get()))
                        .credentials(caller);
                    call = call.to(uri.clone().at(address));
                }
            }
            (Some(host), None) if host.is_a_domain() && self.profile_path().is_none() => {
                let roots = Vec::from_iter(self.ca.as_deref().map(read_text).transpose()?);
                let resolver =
                    Resolver::new(Dns::default(), None, agtp_client::https_config(&roots)?, 443)?;
                builder = builder.locator(Arc::new(resolver));
            }
            _ => {}
        }
        Ok((builder.build()?, call))
    }

    fn client_as(&self, uri: &Uri, proof: ProofBy, by_default: &str) -> Result<Client, Stop> {
        Ok(self.builder_as(uri, proof, by_default)?.build()?)
    }

    fn builder_as(
        &self,
        uri: &Uri,
        proof: ProofBy,
        by_default: &str,
    ) -> Result<ClientBuilder, Stop> {
        let mut builder =
            self.signing_keys()?.into_iter().fold(Client::builder(), ClientBuilder::signing_key);
        if let Some(profile) = self.profile()? {
            builder = builder
                .credentials(profile.credentials(proof == ProofBy::Certificate)?)
                .home(profile.host.address.parse()?);
            builder = profile.host.ca.iter().fold(builder, |builder, pem| builder.trust(pem));
        }
        if let Some(deployment) = self.deployment()? {
            builder = builder.trust(&deployment.tls_certificate()?).credentials(credentials(
                &deployment,
                self.caller.as_deref().unwrap_or(by_default),
                proof,
            )?);

            if uri.host().is_none() && self.host.is_none() {
                builder = builder.home(address(&deployment)?);
            }
        }
        if let Some(host) = &self.host {
            builder = builder.home(host.clone());
        }
        if let Some(timeout) = self.timeout {
            builder = builder.timeout(timeout.get());
        }
        #[cfg(feature = "quic")]
        if self.quic {
            builder = builder.quic();
        }
        if let Some(path) = &self.ca {
            builder = builder.trust(&read_text(path)?);
        }
        if let Some(path) = &self.auditor_key {
            builder = builder.credentials(Credentials::registrar(read_secret(path)?));
        }
        Ok(builder)
    }
}

fn no_host() -> Stop {
    Stop::Usage("no host is named; give --profile FILE or set AGTP_PROFILE, or on the host's machine give --dir DIR".to_owned())
}

/// Sends a request with a JSON body, and returns the body of its success.
pub(crate) async fn ask(
    client: &Client,
    method: &str,
    path: &str,
    body: &Value,
) -> Result<Value, agtp_client::Error> {
    client.send(&Call::new(method, path.parse()?).json(body)).await?.success()?.json()
}

/// A host's answer as one of our types.
pub(crate) fn read_answer<T: DeserializeOwned>(answer: Value) -> Result<T, agtp_client::Error> {
    serde_json::from_value(answer)
        .map_err(|cause| agtp_client::Error::Rejected("answer", Invalid::new(cause)))
}

/// A client for a deployment's running host.
pub(crate) fn local(deployment: &Deployment, caller: &str) -> Result<Client, Stop> {
    let builder =
        ClientBuilder::default().home(address(deployment)?).trust(&deployment.tls_certificate()?);
    let builder = builder
        .signing_key(deployment.signing_public_key()?)
        .signing_key(deployment.first_signing_public_key()?);
    Ok(builder.credentials(credentials(deployment, caller, ProofBy::Signature)?).build()?)
}

fn address(deployment: &Deployment) -> Result<HostPort, Stop> {
    let root = deployment.root().display();
    let began = Instant::now();
    while deployment.address().is_none()
        && began.elapsed() < if deployment.is_served() { START_TIME_MAX } else { LAUNCH_TIME }
    {
        std::thread::sleep(Duration::from_millis(20));
    }
    let address = deployment.address().ok_or_else(|| {
        Stop::Failed(format!("no host is serving {root}; start one with `agtp-host serve {root}`"))
    })?;
    Ok(address.to_string().parse()?)
}

pub(crate) fn credentials(
    deployment: &Deployment,
    caller: &str,
    proof: ProofBy,
) -> Result<Credentials, Stop> {
    let name = match caller {
        "anonymous" => return Ok(Credentials::default()),
        "registrar" => return Ok(Credentials::registrar(deployment.registrar_key()?)),
        name => name.parse()?,
    };
    let profile = deployment.agent(&name)?.profile;
    let Some(public_key) = profile.public_key else {
        return Ok(Credentials::keyless(profile.id, profile.grant));
    };
    let key = deployment.agent_key(&name)?;
    if key.public_key() != public_key {
        return Err(Stop::Usage(format!(
            "agents/{name}.key is not the key that {name}'s documents name; restore it from a copy"
        )));
    }
    let credentials = match proof {
        ProofBy::Signature => Credentials::signing(profile.id, profile.grant, &key),
        ProofBy::Certificate => Credentials::certificate(profile.id, profile.grant, key.clone()),
    };
    match deployment.agent_certificate(&name, proof == ProofBy::Certificate)? {
        Some(pem) => credentials
            .presenting(&pem, key)
            .map_err(|cause| Stop::Usage(format!("agents/{name}.crt: {cause}"))),
        None => Ok(credentials),
    }
}

/// A chain as `token mint` prints it, or `@FILE` with one.
pub(crate) fn read_chain(given: &str) -> Result<Delegation, Stop> {
    let text =
        given.strip_prefix('@').map_or(Ok(given.to_owned()), |file| read_text(Path::new(file)))?;
    text.trim().parse().map_err(|_| {
        Stop::Usage(
            "--under is no delegation chain; give what `agtp-host token mint` printed".to_owned(),
        )
    })
}

pub(crate) fn read_secret(path: &Path) -> Result<SecretKey, Stop> {
    SecretKey::from_pem(&read_text(path)?).map_err(|cause| {
        Stop::Usage(format!(
            "{}: it is {cause}; make one with `openssl genpkey -algorithm ed25519`",
            path.display()
        ))
    })
}

pub(crate) fn read_key(given: &str) -> Result<PublicKey, Stop> {
    let path = Path::new(given);
    let text = if path.exists() { read_text(path)? } else { given.to_owned() };
    text.parse().map_err(|cause| Stop::Usage(format!("the key is no such file, or is {cause}")))
}

/// The request that `call` sends once and `bench` sends many times.
#[derive(Args)]
pub(crate) struct RequestFlags {
    /// A verb of the catalog, such as QUERY
    pub(crate) method: String,
    /// agtp://HOST/PATH, agtp://ID@HOST/PATH, or with --dir, --profile or --host agtp://ID/PATH or /PATH
    uri: Uri,
    /// The body: JSON, or @FILE with JSON or (by its extension) YAML
    #[arg(short, long, value_name = "JSON|@FILE")]
    data: Option<String>,
    /// The scope to claim [default: the caller's whole grant]
    #[arg(long, value_name = "A,B")]
    scope: Option<ScopeSet>,
    /// Act under this delegation to the caller, and by default claim its scope
    #[arg(long, value_name = "CHAIN|@FILE")]
    under: Option<String>,
    /// A header to add
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    pub(crate) headers: Vec<String>,
}

impl RequestFlags {
    pub(crate) fn into_call(self) -> Result<Call, Stop> {
        let mut call = Call::new(&self.method, self.uri);
        if let Some(data) = self.data {
            call = match data.strip_prefix('@').map(Path::new) {
                Some(path) => {
                    let is_yaml = path.extension().is_some_and(|ending| {
                        ["yaml", "yml"].iter().any(|yaml| ending.eq_ignore_ascii_case(yaml))
                    });
                    call.body(read_text(path)?, if is_yaml { Format::Yaml } else { Format::Json })
                }
                None => call.body(data, Format::Json),
            };
        }
        if let Some(scope) = self.scope {
            call = call.scope(scope);
        }
        if let Some(chain) = &self.under {
            call = call.under(&read_chain(chain)?);
        }
        self.headers.iter().try_fold(call, |call, header| match header.split_once(':') {
            Some((name, value)) => Ok(call.header(name.trim(), value)),
            None => {
                Err(Stop::Usage("a header has no colon; write it as -H 'Name: value'".to_owned()))
            }
        })
    }
}
