//! The folder that an operator keeps: configuration, keys, agent files and the store.

mod access_tokens;
mod addresses;
mod agent_files;
mod certificates;
mod cluster_section;
mod config;
mod config_checks;
mod endpoint_files;
mod findings;
mod governance_sections;
mod http_section;
mod init;
mod keys;
mod limits;
mod method_policy;
mod package;
mod reach_sections;
mod reference;
mod registrars;
mod rotation;
mod sandbox;
mod shared_schemas;
mod source;
mod synthesis_section;
mod text;

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use agtp_model::{AgentName, PublicKey, SecretKey};
use agtp_storage::Store;

pub(crate) use self::shared_schemas::SharedSchemas;
pub(crate) use self::{
    access_tokens::PRINCIPAL_BYTES_MAX,
    addresses::parse_host,
    agent_files::{DOCUMENT_FILE, GENESIS_FILE, HOSTING_FILE, KEY_FILE},
    config::EventFormat,
    endpoint_files::{EndpointFile, HandlerSource, MountPoint},
    governance_sections::{PeerSection, WebhookSection, bare_zone},
    limits::NAME_HOLD_SECONDS,
};
pub use self::{
    access_tokens::{SECRETS_FOLDER, TokenKind, bearer_token, is_own_token},
    addresses::{reachable, web_url, whole_path},
    agent_files::{AgentFiles, Holder, NewAgent},
    cluster_section::ClusterSection,
    config::{AgentTemplate, CallerProof, Config, Disclosure, INVENTORIES, LifecycleAuth, ReadAcl},
    endpoint_files::{endpoint_paths, read_fields},
    findings::Findings,
    governance_sections::{AllowedCaller, MtlsMode},
    http_section::HttpSection,
    keys::read as read_pem,
    limits::{Limit, LimitEntry, Limits},
    method_policy::{MethodPolicy, MethodsSection},
    package::Package,
    reach_sections::ReachSection,
    registrars::FORMER_REGISTRARS_FILE,
    source::{SourceFile, read_document},
    synthesis_section::{GateMode, OnChange},
    text::{create as create_file, read_text, replace as replace_file},
};
use crate::error::Error;

/// The settings file.
pub const CONFIG_FILE: &str = "agtp-server.toml";
/// The recipes file, unless the settings name another.
pub const RECIPES_FILE: &str = "agtp-recipes.toml";
/// Where tenants' code, packages and scratch folders lie. All of it can be made again from the store.
pub const TENANTS_FOLDER: &str = ".tenants";
/// The name of the host's own agent.
pub const HOST: &str = "host";
/// The agent that `init` makes, to which escalations go by default.
pub const OPERATOR: &str = "operator";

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
        self.server_id_with(&self.config()?)
    }

    /// An agent's own key.
    pub fn agent_key(&self, name: &AgentName) -> Result<SecretKey, Error> {
        keys::read_secret(&self.agent_file(name, "key"))
    }

    /// Reads its settings.
    pub fn config(&self) -> Result<Config, Error> {
        let mut findings = Findings::default();
        let (_, config) = Config::read(&self.config_file(), &mut findings);
        findings.warnings.clear();
        findings.settle().map(|()| config)
    }

    /// The path of `agtp-server.toml`.
    pub fn config_file(&self) -> PathBuf {
        self.root.join(CONFIG_FILE)
    }

    /// The folder of its store.
    pub fn data(&self) -> PathBuf {
        self.root.join("data")
    }

    /// The file in which a running host gives its AGTP address.
    pub fn address_file(&self) -> PathBuf {
        self.data().join("address")
    }

    /// The file in which a running host gives its console's address.
    pub fn admin_address_file(&self) -> PathBuf {
        self.data().join("admin-address")
    }

    /// The path of a file in its folder of keys.
    pub fn key_file(&self, name: &str) -> PathBuf {
        self.root.join("keys").join(name)
    }

    /// The path of one of an agent's files.
    pub fn agent_file(&self, name: &AgentName, extension: &str) -> PathBuf {
        self.root.join("agents").join(format!("{name}.{extension}"))
    }
}
