//! The files in `agents/`, which a host imports into its store when it starts.

use std::{collections::BTreeSet, fs, io::ErrorKind};

use agtp_model::{
    AgentId, AgentName, Genesis, GenesisTerms, IdentityDocument, Invalid, Profile, PublicKey,
    ScopeSet, SecretKey, Timestamp,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Deployment, governance_sections::AllowedCaller, keys, source, text};
use crate::error::Error;

pub(crate) const GENESIS_FILE: &str = "genesis.json";
pub(crate) const DOCUMENT_FILE: &str = "agent.json";
pub(crate) const HOSTING_FILE: &str = "host.toml";
pub(crate) const KEY_FILE: &str = "key";
const PACKAGE_FILE: &str = "agent";
const STAGED_KEY_FILE: &str = "next.key";

/// The host's own agent, and what `--as` calls those who are not agents.
const RESERVED_NAMES: [&str; 3] = ["host", "registrar", "anonymous"];

/// What to make a new agent of.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NewAgent {
    /// Its name.
    pub name: AgentName,
    /// Its kind. Without one it calls others, and serves no endpoint of its own.
    pub kind: Option<String>,
    /// The most that it may ever claim.
    pub scope: ScopeSet,
    /// Who answers for it. The default is the host's operator, or else its server id.
    pub owner: Option<String>,
    /// What it does.
    pub description: Option<String>,
    /// Its governance zone, to which its calls and searches are limited. The default is `zone:default`.
    pub zone: Option<String>,
    /// Its organization's domain.
    pub domain: Option<String>,
    /// Gives it the role that PURCHASE needs.
    pub merchant: bool,
    /// Gives it no key, so that anyone who knows its id can act as it.
    pub keyless: bool,
    /// Makes it Tier 1, anchored in the host's log. The host adds the proof when it is registered.
    pub log_anchored: bool,
    /// Makes it Tier 1, anchored in its domain. Call `check_dns_anchor` first.
    pub dns_anchored: bool,
    /// The package that it is made from, which is kept beside its files.
    pub package: Option<super::Package>,
    /// Makes it Tier 3.
    pub experimental: bool,
    /// Its kind of work.
    pub archetype: agtp_model::Archetype,
}

impl NewAgent {
    /// An agent with a key, and no kind or scope.
    pub fn named(name: AgentName) -> Self {
        Self {
            name,
            kind: None,
            scope: ScopeSet::default(),
            owner: None,
            description: None,
            zone: None,
            domain: None,
            merchant: false,
            keyless: false,
            log_anchored: false,
            dns_anchored: false,
            package: None,
            experimental: false,
            archetype: agtp_model::Archetype::Assistant,
        }
    }
}

/// A caller, and whom it acts for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    /// The calling agent.
    pub agent: AgentId,
    /// Its principal.
    pub principal: Option<String>,
}

/// An agent's checked documents.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AgentFiles {
    /// What they say of it.
    pub profile: Profile,
    /// Its Genesis.
    pub genesis: Genesis,
    /// Its Identity Document.
    pub document: IdentityDocument,
    /// Its kind.
    pub kind: Option<String>,
    /// What its handlers are configured with.
    pub settings: Map<String, Value>,
    /// Whom it serves beside its own owner's agents.
    pub callers: Option<Vec<AllowedCaller>>,
    /// The template that it is made from, in place of files.
    pub template: Option<String>,
    /// The caller for whom a call makes it.
    pub holder: Option<Holder>,
    /// The tenant that it is made for.
    pub tenant: Option<AgentId>,
    /// Whether it is made as an administrator.
    pub is_admin: bool,
    /// A file that is absent changes nothing of what the store holds.
    pub has_document: bool,
    pub(crate) has_hosting: bool,
}

impl AgentFiles {
    /// Checks that the documents describe one agent.
    pub fn new(
        name: AgentName,
        genesis: Genesis,
        document: IdentityDocument,
        kind: Option<String>,
    ) -> Result<Self, Invalid> {
        let profile = Profile::new(name, &genesis, &document)?;
        Ok(Self {
            profile,
            genesis,
            document,
            kind,
            settings: Map::new(),
            callers: None,
            template: None,
            holder: None,
            tenant: None,
            is_admin: false,
            has_document: true,
            has_hosting: true,
        })
    }

    /// Issues a Genesis, and pairs it with the least that an Identity Document must say.
    pub fn issue(
        terms: &GenesisTerms,
        description: &str,
        kind: Option<String>,
        registrar: &SecretKey,
        now: Timestamp,
    ) -> Result<Self, Invalid> {
        let genesis = Genesis::issue(terms, registrar, now)?;
        let stated = json!({"agent_id": genesis.id(), "description": description});
        Self::new(terms.name.clone(), genesis, IdentityDocument::verify(stated)?, kind)
    }

    /// Refuses a reserved name.
    pub fn check_name(&self) -> Result<(), Invalid> {
        let name = self.profile.name.as_str();
        if RESERVED_NAMES.contains(&name) {
            return Err(Invalid::new(format!("the name {name} is reserved; choose another")));
        }
        Ok(())
    }
}

/// `NAME.host.toml`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HostingFile {
    kind: Option<String>,
    callers: Option<Vec<AllowedCaller>>,
    settings: toml::Table,
}

impl Deployment {
    /// Reads and checks one agent's files.
    pub fn agent(&self, name: &AgentName) -> Result<AgentFiles, Error> {
        let [genesis_path, document_path, hosting_path] =
            [GENESIS_FILE, DOCUMENT_FILE, HOSTING_FILE].map(|part| self.agent_file(name, part));
        if !genesis_path.exists() {
            let fault = format!(
                "there is no such file; restore it, or make the agent with `agtp-host agent new {name}` (one that came from a template has no files)"
            );
            return Err(Error::file(&genesis_path, fault));
        }
        let genesis = Genesis::verify(text::read_json(&genesis_path)?)
            .map_err(|cause| Error::file(&genesis_path, cause))?;
        let has_document = document_path.exists();
        let has_hosting = hosting_path.exists();
        let (document, blamed) = match has_document {
            true => (text::read_json(&document_path)?, document_path),
            false => (json!({"agent_id": genesis.id()}), genesis_path),
        };
        let hosting = self.hosting(name)?;
        IdentityDocument::verify(document)
            .and_then(|document| AgentFiles::new(name.clone(), genesis, document, hosting.kind))
            .map(|files| AgentFiles {
                settings: source::from_toml_table(hosting.settings),
                callers: hosting.callers,
                has_document,
                has_hosting,
                ..files
            })
            .map_err(|cause| Error::file(&blamed, cause))
    }

    /// The kind that an agent's `NAME.host.toml` names.
    pub fn kind_in_files(&self, name: &AgentName) -> Result<Option<String>, Error> {
        Ok(self.hosting(name)?.kind)
    }

    fn hosting(&self, name: &AgentName) -> Result<HostingFile, Error> {
        let path = self.agent_file(name, HOSTING_FILE);
        if path.exists() { text::read_toml(&path) } else { Ok(HostingFile::default()) }
    }

    /// Puts the same agent's Genesis, as the host has returned it with its proof, in its file.
    pub fn keep_anchored_genesis(&self, name: &AgentName, genesis: &Genesis) -> Result<(), Error> {
        let path = self.agent_file(name, GENESIS_FILE);
        if self.agent(name)?.profile.id != genesis.id() {
            return Err(Error::file(&path, "it is another agent's Genesis, and is left as it is"));
        }
        text::replace(&path, &format!("{:#}\n", json!(genesis.document())), text::PUBLIC)
    }

    /// Writes the key that an agent is about to be given, so that no failure can lose it. One that an
    /// earlier try has left is used again, since the host may have taken it.
    pub fn stage_agent_key(&self, name: &AgentName) -> Result<PublicKey, Error> {
        let path = self.agent_file(name, STAGED_KEY_FILE);
        if !path.exists() {
            text::create(&path, &SecretKey::generate().to_pem(), text::PRIVATE)?;
        }
        Ok(keys::read_secret(&path)?.public_key())
    }

    /// Once the host has taken the staged key: makes it the one of the agent's files.
    pub fn keep_staged_agent_key(&self, name: &AgentName) -> Result<(), Error> {
        let staged = self.agent_file(name, STAGED_KEY_FILE);
        let key = keys::read_secret(&staged)?.public_key();
        let files = self.agent(name)?;
        let mut document = files.document.document().clone();
        document.insert("agent_public_key".to_owned(), json!(key));
        let path = self.agent_file(name, DOCUMENT_FILE);
        if files.document.signer().is_some() {
            let signed =
                IdentityDocument::sign(document, &self.server_id()?, &self.registrar_key()?);
            document = signed.map_err(|cause| Error::file(&path, cause))?.document().clone();
        }
        text::replace(&path, &format!("{:#}\n", json!(document)), text::PUBLIC)?;
        let path = self.agent_file(name, KEY_FILE);
        fs::rename(staged, &path).map_err(|cause| Error::unwritable(&path, &cause))
    }

    /// Puts a successor's documents in the place of those of the agent that it has replaced.
    pub fn keep_successor(
        &self,
        name: &AgentName,
        genesis: &Value,
        document: &Value,
    ) -> Result<(), Error> {
        // An Identity Document may be missing, but must never stand beside another agent's Genesis.
        let stale = self.agent_file(name, DOCUMENT_FILE);
        if stale.exists() {
            fs::remove_file(&stale).map_err(|cause| Error::unwritable(&stale, &cause))?;
        }
        [(GENESIS_FILE, genesis), (DOCUMENT_FILE, document)].iter().try_for_each(
            |(part, content)| {
                text::replace(&self.agent_file(name, part), &format!("{content:#}\n"), text::PUBLIC)
            },
        )
    }

    /// Whether `agents/` has this agent's Genesis.
    pub fn has_agent_files(&self, name: &AgentName) -> bool {
        self.agent_file(name, GENESIS_FILE).exists()
    }

    /// Removes the files of an agent that no host has accepted.
    pub fn discard_agent(&self, name: &AgentName) -> Result<(), Error> {
        let paths = [GENESIS_FILE, DOCUMENT_FILE, HOSTING_FILE, KEY_FILE]
            .map(|part| self.agent_file(name, part));
        let mut paths = paths.iter().filter(|path| path.exists());
        paths.try_for_each(|path| {
            fs::remove_file(path).map_err(|cause| Error::unwritable(path, &cause))
        })
    }

    /// The agents that have any document or hosting file. Other files are not ours.
    pub fn agent_names(&self) -> Result<BTreeSet<AgentName>, Error> {
        let folder = self.root.join("agents");
        let unreadable = |cause| {
            Error::file(&folder, format!("it cannot be listed ({cause}); check its permissions"))
        };
        let files = match fs::read_dir(&folder) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(BTreeSet::new()),
            files => files.map_err(unreadable)?,
        };
        let mut names = BTreeSet::new();
        for file in files {
            let file = file.map_err(unreadable)?;
            let file_name = file.file_name();
            if let Some((name, GENESIS_FILE | DOCUMENT_FILE | HOSTING_FILE)) =
                file_name.to_string_lossy().split_once('.')
                && !name.is_empty()
            {
                names.insert(name.parse().map_err(|cause| Error::file(&file.path(), cause))?);
            }
        }
        Ok(names)
    }

    /// Refuses a name that some file in `agents/` has already.
    pub fn check_no_agent_files(&self, name: &AgentName) -> Result<(), Error> {
        if let Some(path) = [GENESIS_FILE, DOCUMENT_FILE, HOSTING_FILE, KEY_FILE]
            .map(|part| self.agent_file(name, part))
            .iter()
            .find(|path| path.exists())
        {
            return Err(Error::Refused(format!(
                "{} already exists; choose another name",
                path.display()
            )));
        }
        Ok(())
    }

    /// Keeps the package of a new agent, unless that very file is there already.
    pub fn keep_package(&self, name: &AgentName, package: &super::Package) -> Result<(), Error> {
        let path = self.agent_file(name, PACKAGE_FILE);
        if fs::read(&path).is_ok_and(|bytes| bytes == package.bytes) {
            return Ok(());
        }
        text::create(&path, &package.bytes, text::PUBLIC)
    }

    /// Writes a new agent's files. It overwrites nothing.
    pub fn write_agent(&self, files: &AgentFiles, key: Option<&SecretKey>) -> Result<(), Error> {
        let create = |part, text: String, mode| {
            text::create(&self.agent_file(&files.profile.name, part), &text, mode)
        };
        if let Some(key) = key {
            create(KEY_FILE, key.to_pem(), text::PRIVATE)?;
        }
        create(GENESIS_FILE, format!("{:#}\n", json!(files.genesis.document())), text::PUBLIC)?;
        create(DOCUMENT_FILE, format!("{:#}\n", json!(files.document.document())), text::PUBLIC)?;
        // One that is there already has the operator's settings, and names this kind.
        match files
            .kind
            .as_ref()
            .filter(|_| !self.agent_file(&files.profile.name, HOSTING_FILE).exists())
        {
            Some(kind) => create(
                HOSTING_FILE,
                format!("kind = {}\n", toml::Value::from(kind.as_str())),
                text::PUBLIC,
            ),
            None => Ok(()),
        }
    }
}
