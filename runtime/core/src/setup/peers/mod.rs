//! The other hosts that this one may dial: those that `[peers]` lists, and those that a pattern allows.

mod dialler;
mod host;

use std::sync::Arc;

use agtp_client::{Client, ClientBuilder};
use agtp_model::{AgentId, AgentName};
use agtp_resolver::{DomainPattern, Resolver};
use agtp_wire::HostPort;
use quick_cache::sync::Cache;

pub use self::host::PeerHost;
use self::{dialler::Dialler, host::NAMES_REMEMBERED_MAX};
pub(crate) use self::{dialler::LOOK_UP_TIME_MAX, host::PEER_MAILBOX_PREFIX};
use crate::{
    error::Error,
    files::{Config, Deployment, Findings, PeerSection, SourceFile, parse_host, read_pem},
};

#[derive(Default)]
pub struct Peers {
    pub(crate) listed: Vec<Arc<PeerHost>>,
    /// Those that agents may call.
    callable: Option<Allowed>,
    /// Those that may be asked about a stranger.
    homes_of_strangers: Option<Allowed>,
    registries: Option<(Resolver, Vec<String>)>,
}

/// The hosts that some patterns allow. A guard keeps their names from leading into a private network.
struct Allowed {
    patterns: Vec<DomainPattern>,
    tenants: Vec<AgentName>,
    dialler: Arc<Dialler>,
}

impl Peers {
    pub(crate) fn load(
        deployment: &Deployment,
        source: &SourceFile,
        config: &Config,
        findings: &mut Findings,
    ) -> Self {
        let load = |(name, declared): (&String, &PeerSection)| {
            let fault = |key, cause: &dyn std::fmt::Display| {
                source.fault(&["peers", name, key], format!("[peers.{name}] {key}: {cause}"))
            };
            if config.trust.issuers.is_empty() && declared.issuers.is_empty() {
                return Err(source.fault(&["peers"], "no peer's agent can be accepted; put its registrar's key in its issuers, or in [trust] issuers"));
            }
            let address =
                parse_host(&declared.address).map_err(|cause| fault("address", &cause))?;
            let domain = declared.domain.as_deref().map(parse_host).transpose();
            let domain = domain.map_err(|cause| fault("domain", &cause))?;
            let mut builder = builder(config)
                .home(address.clone())
                .locator(Arc::new(config.reach.dns()))
                .also_trust(if declared.certificate.is_none() {
                    deployment.extra_roots(config)?
                } else {
                    Vec::new()
                });
            if let Some(file) = &declared.certificate {
                let pem = read_pem(&deployment.root().join(file));
                builder = builder.trust(&pem.map_err(|_| {
                    fault("certificate", &"it cannot be read; copy the peer's keys/tls.crt there")
                })?);
            }
            builder = declared.signing_key.into_iter().fold(builder, ClientBuilder::signing_key);
            Ok(Arc::new(PeerHost {
                name: name.clone(),
                address,
                domain,
                ids: Some(Cache::new(NAMES_REMEMBERED_MAX)),
                declared: declared.clone(),
                dialler: Dialler::new(deployment, builder)
                    .map_err(|cause| fault("certificate", &cause))?,
            }))
        };
        let listed = config.peers.iter().map(load).filter_map(|peer| findings.keep(peer)).collect();
        let Config { reach, trust, .. } = config;
        if trust.strangers && trust.stranger_domains.is_empty() {
            let warning = "no host may be asked about a stranger, so none gets in; add stranger_domains = [\"*\"], or the domains that you mean";
            findings.warnings.push(source.fault(&["trust", "strangers"], warning));
        }
        if !trust.strangers && !trust.stranger_domains.is_empty() {
            let warning = "this has no effect, since no stranger is let in; add strangers = true";
            findings.warnings.push(source.fault(&["trust", "stranger_domains"], warning));
        }
        let mut allow = |patterns: &[DomainPattern]| {
            findings
                .keep((!patterns.is_empty()).then(|| Allowed::new(deployment, config, patterns))?)
        };
        let callable = allow(&reach.domains);
        let homes_of_strangers = trust.strangers.then(|| allow(&trust.stranger_domains)).flatten();
        let resolver = || reach.resolver(None, deployment.https_client(config)?);
        let resolver = (!reach.registries.is_empty()).then(|| findings.keep(resolver())).flatten();
        let registries = resolver.map(|resolver| (resolver, reach.registries.clone()));
        Self { listed, callable, homes_of_strangers, registries }
    }

    /// Whether any agent of another host can be known here.
    pub fn may_have_callers(&self) -> bool {
        !self.listed.is_empty() || self.homes_of_strangers.is_some()
    }

    /// The listed peer of this name.
    pub fn named(&self, name: &str) -> Option<&Arc<PeerHost>> {
        self.listed.iter().find(|peer| peer.name == name)
    }

    /// The listed peer that a URI's host names, by its address or its domain.
    pub fn listed_at(&self, named: &HostPort) -> Option<&Arc<PeerHost>> {
        let name = named.host().trim_end_matches('.');
        let is = |own: &HostPort, name: &str| {
            own.host().trim_end_matches('.') == name && own.port() == named.port()
        };
        let has_domain = |peer: &&Arc<PeerHost>| {
            let mut names = [Some(name), name.strip_prefix("agtp.")].into_iter().flatten();
            peer.domain.as_ref().is_some_and(|own| names.any(|name| is(own, name)))
        };
        let mut hosts = self.listed.iter();
        hosts.clone().find(|peer| is(&peer.address, name)).or_else(|| hosts.find(has_domain))
    }

    /// The host that a URI names, if agents may call it.
    pub fn at(&self, named: &HostPort) -> Option<Arc<PeerHost>> {
        self.listed_at(named).cloned().or_else(|| self.callable.as_ref()?.at(named))
    }

    /// The host that a stranger is said to be from, if that may be asked.
    pub(crate) fn home_of_stranger(&self, named: &HostPort) -> Option<Arc<PeerHost>> {
        self.homes_of_strangers.as_ref()?.at(named)
    }

    /// The listed peer that is declared to have an agent of this name or id.
    pub fn declaring(&self, label: &str) -> Option<&Arc<PeerHost>> {
        self.listed.iter().find(|peer| peer.declared.agents.iter().any(|agent| agent == label))
    }

    /// The host that the first registry to know an agent names. An error if one that may know cannot be asked.
    pub(crate) async fn ask_registries(&self, agent: AgentId) -> std::io::Result<Option<HostPort>> {
        let Some((resolver, urls)) = &self.registries else { return Ok(None) };
        let mut otherwise = Ok(None);
        for url in urls {
            match resolver.ask_registry(url, agent).await {
                Ok(None) => {}
                Ok(found) => return Ok(found),
                Err(cause) => {
                    tracing::warn!(registry = url, cause = ?cause.to_string(), "a registry could not be asked");
                    otherwise = Err(cause);
                }
            }
        }
        otherwise
    }
}

impl Allowed {
    fn new(
        deployment: &Deployment,
        config: &Config,
        patterns: &[DomainPattern],
    ) -> Result<Self, Error> {
        let guard = config.reach.guard(patterns.to_vec());
        let resolver = config.reach.resolver(Some(guard), deployment.https_client(config)?)?;
        let builder = builder(config).locator(Arc::new(resolver)).for_many_hosts();
        let builder = builder.also_trust(deployment.extra_roots(config)?);
        Ok(Self {
            patterns: patterns.to_vec(),
            tenants: config.reach.tenants.clone(),
            dialler: Dialler::new(deployment, builder)?,
        })
    }

    fn at(&self, named: &HostPort) -> Option<Arc<PeerHost>> {
        self.patterns.iter().find(|pattern| pattern.matches(named))?;
        let declared = PeerSection {
            agents: vec!["*".to_owned()],
            tenants: self.tenants.clone(),
            ..PeerSection::default()
        };
        Some(Arc::new(PeerHost {
            name: named.to_string(),
            address: named.clone(),
            domain: None,
            declared,
            ids: None,
            dialler: Arc::clone(&self.dialler),
        }))
    }
}

impl Deployment {
    /// For a command: a client that reaches and trusts another host as this deployment's host would. `None`
    /// if the settings neither list nor allow it.
    pub fn client_for(&self, host: &HostPort) -> Option<(ClientBuilder, HostPort)> {
        let mut findings = Findings::default();
        let (source, config) = Config::read(&self.config_file(), &mut findings);
        let peer = Peers::load(self, &source, &config, &mut findings).at(host);
        peer.map(|peer| (peer.dialler.builder.clone(), peer.address.clone()))
    }
}

fn builder(config: &Config) -> ClientBuilder {
    Client::builder().reply_bytes_max(config.limits.upstream_response_bytes.get())
}
