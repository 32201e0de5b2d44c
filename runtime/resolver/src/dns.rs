//! Questions to DNS.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use hickory_resolver::{
    TokioResolver,
    config::{LookupIpStrategy, NameServerConfig, ResolverConfig},
    net::runtime::TokioRuntimeProvider,
    proto::rr::RData,
};

const ANSWER_TIME_MAX: Duration = Duration::from_secs(2);

/// The DNS servers to ask. With none, the system's.
#[derive(Clone, Debug, Default)]
pub struct Dns(pub Vec<SocketAddr>);

impl Dns {
    /// The addresses of a name, or the address that it spells.
    pub async fn addresses(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        if self.0.is_empty() {
            return Ok(tokio::net::lookup_host((name, 0)).await?.map(|found| found.ip()).collect());
        }
        Ok(self.resolver()?.lookup_ip(name).await.map_err(io::Error::other)?.iter().collect())
    }

    /// A name's TXT records. None means that a server has said so. An outage is an error.
    pub async fn texts(&self, name: &str) -> io::Result<Vec<String>> {
        // The last dot keeps the system's search domains out of it.
        let name = format!("{}.", name.trim_end_matches('.'));
        let found = match self.resolver()?.txt_lookup(name).await {
            Err(cause) if cause.is_no_records_found() => return Ok(Vec::new()),
            found => found.map_err(io::Error::other)?,
        };
        let texts = found.answers().iter().filter_map(|record| match &record.data {
            RData::TXT(text) => Some(String::from_utf8_lossy(&text.txt_data.concat()).into_owned()),
            _ => None,
        });
        Ok(texts.collect())
    }

    /// A new one for each question, so that no answer is older than the server's own.
    fn resolver(&self) -> io::Result<TokioResolver> {
        let server = |address: &SocketAddr| {
            let mut server = NameServerConfig::udp_and_tcp(address.ip());
            server.connections.iter_mut().for_each(|connection| connection.port = address.port());
            server
        };
        let mut builder = match self.0.is_empty() {
            true => TokioResolver::builder_tokio().map_err(io::Error::other)?,
            false => TokioResolver::builder_with_config(
                ResolverConfig::from_name_servers(self.0.iter().map(server).collect()),
                TokioRuntimeProvider::default(),
            ),
        };
        builder.options_mut().timeout = ANSWER_TIME_MAX;
        builder.options_mut().attempts = 1;
        builder.options_mut().ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
        builder.build().map_err(io::Error::other)
    }
}
