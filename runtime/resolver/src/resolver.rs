//! The steps from a domain, or from an agent's id, to a host.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use agtp_client::{Locator, Place};
use agtp_model::AgentId;
use agtp_wire::{HostPort, PORT_DEFAULT, Uri};
use futures_util::future::{BoxFuture, join_all};
use quick_cache::sync::Cache;
use reqwest::{
    Url,
    dns::{Addrs, Name, Resolve, Resolving},
    redirect::Policy,
};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{Dns, Guard};

const FETCH_TIME_MAX: Duration = Duration::from_secs(2);
const DOCUMENT_BYTES_MAX: usize = 64 * 1024;
const REDIRECTS_MAX: usize = 3;
const ADDRESSES_MAX: usize = 8;
const DOMAINS_REMEMBERED_MAX: usize = 1024;
const BOOTSTRAP_REMEMBERED: Duration = Duration::from_secs(60);

/// Finds hosts.
#[derive(Debug)]
pub struct Resolver {
    addresses: Arc<Addresses>,
    http: reqwest::Client,
    bootstrap_port: u16,
    /// What each domain's bootstrap document named, and until when that holds.
    endpoints: Cache<String, (Option<HostPort>, Instant)>,
}

/// DNS, less the addresses that a guard refuses.
#[derive(Debug)]
struct Addresses {
    dns: Dns,
    guard: Option<Guard>,
}

impl Resolver {
    /// Without a guard it goes wherever a name leads, which is only for names that an operator has typed.
    pub fn new(
        dns: Dns,
        guard: Option<Guard>,
        tls: rustls::ClientConfig,
        bootstrap_port: u16,
    ) -> io::Result<Self> {
        let addresses = Arc::new(Addresses { dns, guard });
        let checker = Arc::clone(&addresses);
        let redirects = Policy::custom(move |attempt| {
            let first = attempt.previous().first();
            let is_allowed = first.is_some_and(|first| checker.may_follow(first, attempt.url()));
            if is_allowed && attempt.previous().len() <= REDIRECTS_MAX {
                attempt.follow()
            } else {
                attempt.error("it redirects too often, or to a host that may not be dialled")
            }
        });
        let mut http = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .https_only(true)
            .timeout(FETCH_TIME_MAX)
            .pool_max_idle_per_host(0)
            .redirect(redirects)
            .dns_resolver(HttpNames(Arc::clone(&addresses)));
        // A proxy would look the name up itself, past the guard.
        if addresses.guard.is_some() {
            http = http.no_proxy();
        }
        Ok(Self {
            addresses,
            http: http.build().map_err(io::Error::other)?,
            bootstrap_port,
            endpoints: Cache::new(DOMAINS_REMEMBERED_MAX),
        })
    }

    /// The host that a domain's `/.well-known/agtp` names. `None` for a 404.
    pub async fn bootstrap(&self, domain: &str, port: Option<u16>) -> io::Result<Option<HostPort>> {
        #[derive(Deserialize)]
        struct Document {
            endpoint: String,
        }

        let url =
            format!("https://{domain}:{}/.well-known/agtp", port.unwrap_or(self.bootstrap_port));
        let Some(Document { endpoint }) = self.fetch(&url).await? else { return Ok(None) };
        let host = endpoint.parse::<Uri>().ok().and_then(|uri| uri.host().cloned());
        let guard = self.addresses.guard.as_ref();
        let host = host.filter(|host| guard.is_none_or(|it| it.allows_referral(domain, host)));
        host.map(Some)
            .ok_or_else(|| io::Error::other("its endpoint is no host that may be dialled"))
    }

    /// The host that a registry has for an agent, by `GET /registry/ID`.
    pub async fn ask_registry(&self, url: &str, agent: AgentId) -> io::Result<Option<HostPort>> {
        #[derive(Deserialize)]
        struct Entry {
            host: String,
            port: Option<u16>,
        }

        let entry = self.fetch(&format!("{}/registry/{agent}", url.trim_end_matches('/'))).await?;
        let host =
            |Entry { host, port }| format!("{host}:{}", port.unwrap_or(PORT_DEFAULT)).parse();
        entry.map(host).transpose().map_err(io::Error::other)
    }

    /// Where to try, in turn. A host with a port of its own, or an `agtp.` name, is meant as it is.
    pub async fn candidates(&self, named: &HostPort) -> Vec<HostPort> {
        let domain = named.host();
        if !named.is_a_domain() || named.port() != PORT_DEFAULT || domain.starts_with("agtp.") {
            return vec![named.clone()];
        }
        let remembered = self.endpoints.get(domain).filter(|(_, until)| Instant::now() < *until);
        let endpoint = match remembered {
            Some((endpoint, _)) => endpoint,
            None => {
                // The document is only advice, so any failure leaves the two names.
                let endpoint = self.bootstrap(domain, None).await.ok().flatten();
                let until = Instant::now() + BOOTSTRAP_REMEMBERED;
                self.endpoints.insert(domain.to_owned(), (endpoint.clone(), until));
                endpoint
            }
        };
        let by_name = format!("agtp.{domain}").parse().into_iter().chain([named.clone()]);
        endpoint.map_or_else(|| by_name.collect(), |endpoint| vec![endpoint])
    }

    async fn fetch<T: DeserializeOwned>(&self, url: &str) -> io::Result<Option<T>> {
        let mut response = self.http.get(url).send().await.map_err(with_causes)?;
        match response.status().as_u16() {
            200 => {}
            404 => return Ok(None),
            status => return Err(io::Error::other(format!("it answered {status}"))),
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(with_causes)? {
            body.extend(chunk);
            if body.len() > DOCUMENT_BYTES_MAX {
                return Err(io::Error::other("its answer is too long"));
            }
        }
        Ok(Some(serde_json::from_slice(&body)?))
    }
}

impl Locator for Resolver {
    fn locate<'a>(&'a self, named: &'a HostPort) -> BoxFuture<'a, Vec<io::Result<Place>>> {
        Box::pin(async move {
            let hosts = self.candidates(named).await;
            join_all(hosts.iter().map(|host| self.addresses.place(host))).await
        })
    }
}

impl Locator for Dns {
    fn locate<'a>(&'a self, host: &'a HostPort) -> BoxFuture<'a, Vec<io::Result<Place>>> {
        Box::pin(
            async move { vec![Addresses { dns: self.clone(), guard: None }.place(host).await] },
        )
    }
}

impl Addresses {
    async fn of(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        let mut addresses = self.dns.addresses(name).await?;
        addresses.retain(|it| self.guard.as_ref().is_none_or(|guard| guard.allows_address(*it)));
        addresses.truncate(ADDRESSES_MAX);
        match addresses.is_empty() {
            true => Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                format!(
                    "{name} has no public address; to allow its network, see [reach] private_networks"
                ),
            )),
            false => Ok(addresses),
        }
    }

    async fn place(&self, host: &HostPort) -> io::Result<Place> {
        let addresses = self.of(host.host()).await?.into_iter();
        let addresses = addresses.map(|address| SocketAddr::new(address, host.port())).collect();
        Ok(Place { name: host.host().to_owned(), addresses })
    }

    /// A URL that spells an address is never looked up, so a guard would not see it.
    fn may_follow(&self, first: &Url, next: &Url) -> bool {
        self.guard.as_ref().is_none_or(|guard| {
            let host = next.domain().and_then(|name| name.parse().ok());
            let referral = first.domain().zip(host);
            referral.is_some_and(|(domain, host)| guard.allows_referral(domain, &host))
        })
    }
}

struct HttpNames(Arc<Addresses>);

impl Resolve for HttpNames {
    fn resolve(&self, name: Name) -> Resolving {
        let addresses = Arc::clone(&self.0);
        Box::pin(async move {
            let found = addresses.of(name.as_str()).await?.into_iter();
            Ok(Box::new(found.map(|address| SocketAddr::new(address, 0))) as Addrs)
        })
    }
}

fn with_causes(error: reqwest::Error) -> io::Error {
    let error: &dyn std::error::Error = &error.without_url();
    let causes = std::iter::successors(Some(error), |error| error.source());
    io::Error::other(Vec::from_iter(causes.map(ToString::to_string)).join(": "))
}
