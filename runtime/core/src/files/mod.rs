//! The folder that an operator keeps: configuration, keys, agent files and the store.

mod agent_files;
mod certificates;
mod config;
mod endpoint_files;
mod findings;
mod init;
mod keys;
mod limits;
mod reference;
mod rotation;
mod sandbox;
mod source;
mod text;

use std::{
    fs,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::{Path, PathBuf},
};

pub use agent_files::{AgentFiles, NewAgent};
use agtp_model::{AgentName, PublicKey, SecretKey};
use agtp_storage::Store;
pub(crate) use config::{
    CallerProof, Config, Disclosure, EventFormat, LifecycleAuth, ReadAcl, Template,
};
pub(crate) use endpoint_files::{EndpointFile, Owner, Realizer, endpoint_paths, read_fields};
pub use findings::Findings;
pub(crate) use keys::read as read_pem;
pub(crate) use limits::{Limit, Limits, NAME_HOLD_SECONDS};
pub(crate) use source::Source;
pub use source::read_document;
pub(crate) use text::create as create_file;
pub use text::read_text;
#[cfg(feature = "mcp")]
pub(crate) use text::replace as replace_file;

use crate::Error;

pub(crate) const CONFIG_FILE: &str = "agtp-server.toml";

/// A deployment folder.
#[derive(Clone, Debug)]
pub struct Deployment {
    root: PathBuf,
}

impl Deployment {
    /// An existing deployment.
    pub fn open(root: impl Into<PathBuf>) -> Result<Self, Error> {
        let root = root.into();
        if !root.join(CONFIG_FILE).exists() {
            let fault = format!(
                "there is no {CONFIG_FILE} here; check the path, or make a deployment with `agtp-host init`"
            );
            return Err(Error::file(&root, fault));
        }
        Ok(Self { root })
    }

    /// Its folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where its host can be reached from this machine, if one is running.
    pub fn address(&self) -> Option<SocketAddr> {
        let text = fs::read_to_string(self.address_file()).ok().filter(|_| self.is_served())?;
        text.trim().parse().ok().map(reachable)
    }

    /// Whether a host has its store open. It may still be starting.
    pub fn is_served(&self) -> bool {
        Store::is_in_use(&self.data())
    }

    /// The host's TLS certificate, as PEM.
    pub fn tls_certificate(&self) -> Result<String, Error> {
        keys::read(&self.key_file("tls.crt"))
    }

    /// The key that checks the host's records.
    pub fn signing_public_key(&self) -> Result<PublicKey, Error> {
        keys::read_public(&self.key_file("signing.pub"))
    }

    /// The key that issues agents and authorizes their lifecycle.
    pub fn registrar_key(&self) -> Result<SecretKey, Error> {
        keys::read_secret(&self.key_file("registrar.key"))
    }

    /// How its host names itself in records.
    pub fn server_id(&self) -> Result<String, Error> {
        Ok(self.config()?.server_id(&self.registrar_key()?.public_key()))
    }

    /// An agent's own key.
    pub fn agent_key(&self, name: &AgentName) -> Result<SecretKey, Error> {
        keys::read_secret(&self.agent_file(name, "key"))
    }

    pub(crate) fn config(&self) -> Result<Config, Error> {
        let mut findings = Findings::default();
        let (_, config) = Config::read(&self.config_file(), &mut findings);
        findings.warnings.clear();
        findings.settle().map(|()| config)
    }

    pub(crate) fn config_file(&self) -> PathBuf {
        self.root.join(CONFIG_FILE)
    }

    pub(crate) fn data(&self) -> PathBuf {
        self.root.join("data")
    }

    pub(crate) fn address_file(&self) -> PathBuf {
        self.data().join("address")
    }

    pub(crate) fn admin_address_file(&self) -> PathBuf {
        self.data().join("admin-address")
    }

    pub(crate) fn key_file(&self, name: &str) -> PathBuf {
        self.root.join("keys").join(name)
    }

    pub(crate) fn agent_file(&self, name: &AgentName, extension: &str) -> PathBuf {
        self.root.join("agents").join(format!("{name}.{extension}"))
    }
}

/// Where a listener can be reached from this machine.
pub(crate) fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}
