//! The files in `agents/`, which a host imports into its store when it starts.

use std::{collections::BTreeSet, fs, io::ErrorKind};

use agtp_agent::Library;
use agtp_model::{
    AgentName, Genesis, GenesisTerms, IdentityDocument, Invalid, Profile, ScopeSet, SecretKey,
    Timestamp,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Deployment, source, text};
use crate::{Error, floor, governance::callers::AllowedCaller, rows::Standing, setup::Programs};

const GENESIS: &str = "genesis.json";
const DOCUMENT: &str = "agent.json";
const HOSTING: &str = "host.toml";
const KEY: &str = "key";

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
        }
    }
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
    pub(crate) settings: Map<String, Value>,
    pub(crate) callers: Option<Vec<AllowedCaller>>,
    /// The template that it is made from, in place of files.
    pub(crate) template: Option<String>,
    /// A file that is absent changes nothing of what the store holds.
    pub(crate) has_document: bool,
    pub(crate) has_hosting: bool,
}

impl AgentFiles {
    pub(crate) fn new(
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
            has_document: true,
            has_hosting: true,
        })
    }

    /// Issues a Genesis, and pairs it with the least that an Identity Document must say.
    pub(crate) fn issue(
        terms: &GenesisTerms,
        description: &str,
        kind: Option<String>,
        registrar: &SecretKey,
    ) -> Result<Self, Invalid> {
        let genesis = Genesis::issue(terms, registrar, Timestamp::now())?;
        let stated = json!({"agent_id": genesis.id(), "description": description});
        Self::new(terms.name.clone(), genesis, IdentityDocument::verify(stated)?, kind)
    }

    /// Refuses a reserved name, an unknown kind or unfit settings.
    pub(crate) fn check(&self, programs: &Programs) -> Result<(), Invalid> {
        self.check_name()?;
        programs.check(self.kind.as_deref(), &self.settings)
    }

    pub(crate) fn check_name(&self) -> Result<(), Invalid> {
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
pub(crate) struct Hosting {
    pub(crate) kind: Option<String>,
    callers: Option<Vec<AllowedCaller>>,
    settings: toml::Table,
}

impl Deployment {
    /// Reads and checks one agent's files.
    pub fn agent(&self, name: &AgentName) -> Result<AgentFiles, Error> {
        let [genesis_path, document_path, hosting_path] =
            [GENESIS, DOCUMENT, HOSTING].map(|part| self.agent_file(name, part));
        if !genesis_path.exists() {
            let fault = format!(
                "there is no such file; restore it, or make the agent with `agtp-host agent new {name}` (one that came from a template has no files)"
            );
            return Err(Error::file(&genesis_path, fault));
        }
        let genesis = Genesis::verify(text::read_json(&genesis_path)?)
            .map_err(|cause| Error::file(&genesis_path, cause))?;
        let (has_document, has_hosting) = (document_path.exists(), hosting_path.exists());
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

    pub(crate) fn hosting(&self, name: &AgentName) -> Result<Hosting, Error> {
        let path = self.agent_file(name, HOSTING);
        if path.exists() { text::read_toml(&path) } else { Ok(Hosting::default()) }
    }

    /// The agents that have files and are fit to run, by name.
    pub(crate) fn checked_agents(
        &self,
        programs: &Programs,
        findings: &mut super::Findings,
    ) -> Vec<AgentFiles> {
        let read = |name: &AgentName| {
            let files = self.agent(name)?;
            let blamed = self.agent_file(name, if files.has_hosting { HOSTING } else { GENESIS });
            files.check(programs).map_err(|cause| {
                let key =
                    if programs.kind(files.kind.as_deref()).is_ok() { "settings" } else { "kind" };
                match super::Source::read(&blamed) {
                    Ok((source, _)) if files.has_hosting => source.fault(&[key], cause),
                    _ => Error::file(&blamed, cause),
                }
            })?;
            Ok(files)
        };
        let mut agents = Vec::new();
        for name in findings.keep(self.agent_names()).unwrap_or_default() {
            if [GENESIS, HOSTING, KEY].iter().all(|part| !self.agent_file(&name, part).exists()) {
                let warning = format!(
                    "it has no {name}.genesis.json, so it is not hosted; add that, or remove this and run `agtp-host agent new {name}`"
                );
                findings.warnings.push(Error::file(&self.agent_file(&name, DOCUMENT), warning));
            } else {
                agents.extend(findings.keep(read(&name)));
            }
        }
        let registrar = self.registrar_key().ok().map(|key| key.public_key());
        for files in &agents {
            if Some(files.profile.issuer) != registrar
                && let Err(cause) = crate::directory::check_anchor(&files.profile)
            {
                findings.warnings.push(Error::file(
                    &self.agent_file(&files.profile.name, GENESIS),
                    format!("its log_inclusion_proof does not hold ({cause}), so it is Tier 2 at best; get the Genesis with its proof from its registrar"),
                ));
            }
            if files
                .document
                .document()
                .get("role")
                .is_some_and(|role| role != "agent" && role != "merchant")
            {
                findings.warnings.push(Error::file(
                    &self.agent_file(&files.profile.name, DOCUMENT),
                    "its role is unknown, and counts as agent; write agent or merchant",
                ));
            }
            if files.settings.contains_key("callers") && files.callers.is_none() {
                findings.warnings.push(Error::file(
                    &self.agent_file(&files.profile.name, HOSTING),
                    "under [settings], callers is only a value for its handlers; to say whom it serves, move that line above [settings]",
                ));
            }
            if let Err(cause) = files.document.delegation_hops_max() {
                let file = self.agent_file(&files.profile.name, DOCUMENT);
                findings.warnings.push(Error::file(&file, cause));
            }
        }
        agents
    }

    /// Issues an agent and writes its files. It overwrites nothing.
    pub fn create_agent(&self, new: &NewAgent, library: &Library) -> Result<AgentFiles, Error> {
        let name = &new.name;
        if let Some(path) = [GENESIS, DOCUMENT, HOSTING, KEY]
            .map(|part| self.agent_file(name, part))
            .iter()
            .find(|path| path.exists())
        {
            return Err(Error::Refused(format!(
                "{} already exists; choose another name",
                path.display()
            )));
        }
        let (config, registrar) = (self.config()?, self.registrar_key()?);
        let server_id = config.server_id(&registrar.public_key());
        let owner = new.owner.as_ref().or(config.server.operator.as_ref()).unwrap_or(&server_id);
        let key = (!new.keyless).then(SecretKey::generate);
        let about_kind = |kind| format!("An agent of the kind {kind}.");
        let description = new.description.clone().or(new.kind.as_ref().map(about_kind));
        let description = description.as_deref().unwrap_or("An agent with no kind.");
        let mut terms = GenesisTerms::new(name.clone(), owner, new.scope.clone());
        terms.public_key = key.as_ref().map(SecretKey::public_key);
        terms.is_log_anchored = new.log_anchored;
        terms.org_domain = new.domain.as_ref().map(|domain| domain.trim().to_lowercase());
        if let Some(zone) = &new.zone {
            terms.governance_zone = format!("zone:{}", zone.trim().trim_start_matches("zone:"));
        }
        let programs = crate::setup::Setup::look(self, library)?.programs;
        let issue = || {
            let mut files = AgentFiles::issue(&terms, description, new.kind.clone(), &registrar)?;
            if new.merchant {
                let mut stated = json!(files.document.document());
                stated["role"] = "merchant".into();
                stated["trust_warning"] =
                    (!new.log_anchored).then_some("legal-entity-unverified").into();
                files = AgentFiles::new(
                    name.clone(),
                    files.genesis,
                    IdentityDocument::verify(stated)?,
                    files.kind,
                )?;
            }
            // Its settings are for the operator to add, so only its name and kind are checked yet.
            files.check_name()?;
            let (profile, kind) =
                (&files.profile, programs.kind(files.kind.as_deref())?.map(|kind| &**kind));
            let subject = floor::Subject {
                profile,
                kind,
                standing: &Standing::new(profile.issued_at),
                trust: &profile.trust.resolve(new.log_anchored),
            };
            files.document = subject.identity_document(
                &files.document,
                &config.agents.public_fields,
                &server_id,
                &registrar,
            )?;
            Ok(files)
        };
        let files = issue().map_err(|cause: Invalid| Error::Usage(cause.to_string()))?;
        self.write_agent(&files, key.as_ref())?;
        Ok(files)
    }

    /// Puts the same agent's Genesis, as the host has returned it with its proof, in its file.
    pub fn keep_anchored_genesis(&self, name: &AgentName, genesis: &Genesis) -> Result<(), Error> {
        let path = self.agent_file(name, GENESIS);
        if self.agent(name)?.profile.id != genesis.id() {
            return Err(Error::file(&path, "it is another agent's Genesis, and is left as it is"));
        }
        text::replace(&path, &format!("{:#}\n", json!(genesis.document())), text::PUBLIC)
    }

    /// Removes the files of an agent that no host has accepted.
    pub fn discard_agent(&self, name: &AgentName) -> Result<(), Error> {
        let paths = [GENESIS, DOCUMENT, HOSTING, KEY].map(|part| self.agent_file(name, part));
        let mut paths = paths.iter().filter(|path| path.exists());
        paths.try_for_each(|path| {
            fs::remove_file(path).map_err(|cause| Error::unwritable(path, &cause))
        })
    }

    /// The agents that have any document or hosting file. Other files are not ours.
    pub(crate) fn agent_names(&self) -> Result<BTreeSet<AgentName>, Error> {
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
            if let Some((name, GENESIS | DOCUMENT | HOSTING)) =
                file_name.to_string_lossy().split_once('.')
                && !name.is_empty()
            {
                names.insert(name.parse().map_err(|cause| Error::file(&file.path(), cause))?);
            }
        }
        Ok(names)
    }

    fn write_agent(&self, files: &AgentFiles, key: Option<&SecretKey>) -> Result<(), Error> {
        let create = |part, text: String, mode| {
            text::create(&self.agent_file(&files.profile.name, part), &text, mode)
        };
        if let Some(key) = key {
            create(KEY, key.to_pem(), text::PRIVATE)?;
        }
        create(GENESIS, format!("{:#}\n", json!(files.genesis.document())), text::PUBLIC)?;
        create(DOCUMENT, format!("{:#}\n", json!(files.document.document())), text::PUBLIC)?;
        match &files.kind {
            Some(kind) => create(
                HOSTING,
                format!("kind = {}\n", toml::Value::from(kind.as_str())),
                text::PUBLIC,
            ),
            None => Ok(()),
        }
    }
}
