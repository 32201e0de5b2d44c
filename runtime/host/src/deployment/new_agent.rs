//! `agent new`: a Genesis, an Identity Document and a key, as files.

use std::collections::{BTreeMap, BTreeSet};

use agtp_agent::{Library, hosting::Clock};
use agtp_core::{
    error::Error,
    files::{AgentFiles, Deployment, NewAgent},
    rows::Standing,
    setup::{Setup, anchor_name, anchor_text, is_anchored},
};
use agtp_features::identity::DocumentSubject;
use agtp_model::{AgentName, GenesisTerms, IdentityDocument, Invalid, SecretKey};
use agtp_wire::HostPort;
use serde_json::json;

/// Issues an agent and writes its files. It overwrites nothing.
pub fn create_agent(
    deployment: &Deployment,
    new: &NewAgent,
    library: &Library,
) -> Result<AgentFiles, Error> {
    deployment.check_no_agent_files(&new.name)?;
    issue_agent(deployment, new, &Setup::look(deployment, library, agtp_features::builtins())?)
}

/// Refuses an agent that is to be anchored in a domain whose TXT record does not name this registrar.
pub async fn check_dns_anchor(deployment: &Deployment, new: &NewAgent) -> Result<(), Error> {
    let domain = domain_of(new)
        .filter(|it| it.parse().is_ok_and(|it: HostPort| it.is_a_domain()) && !it.contains(':'));
    let domain = domain.ok_or_else(|| {
        Error::Usage("--domain is no domain; write it like example.org".to_owned())
    })?;
    let registrar = deployment.registrar_key()?.public_key();
    let name = anchor_name(&domain);
    match is_anchored(&deployment.config()?.reach.dns(), &domain, &[registrar]).await {
        Ok(true) => Ok(()),
        Ok(false) => Err(Error::Refused(format!(
            "{domain} does not name this host's registrar; publish this record, and try again: {name}. IN TXT {:?}",
            anchor_text(new.zone.as_deref().unwrap_or("default").trim(), &registrar)
        ))),
        Err(cause) => Err(Error::Refused(format!(
            "DNS has not answered about {name} ({cause}); try again, or set [reach] dns_servers"
        ))),
    }
}

fn domain_of(new: &NewAgent) -> Option<String> {
    Some(new.domain.as_ref()?.trim().trim_end_matches('.').to_lowercase())
}

/// Makes the agents that a project plainly lacks, and returns their names: one for each kind of its
/// own that nothing uses, and each that only a `NAME.host.toml` or an endpoint file names.
pub fn create_missing_agents(
    deployment: &Deployment,
    library: &Library,
) -> Result<Vec<AgentName>, Error> {
    let setup = Setup::look(deployment, library, agtp_features::builtins())?;
    let mut kinds = BTreeMap::new();
    for name in deployment.agent_names()? {
        kinds.insert(name.clone(), deployment.kind_in_files(&name)?);
    }
    setup.programs.mounts().for_each(|(name, ..)| _ = kinds.entry(name).or_default());
    let stock = Library::default();
    let templates = setup.config.templates.values().filter(|template| template.create_on_call);
    let used = BTreeSet::from_iter(
        kinds.values().chain(templates.map(|template| &template.kind)).flatten().cloned(),
    );
    for kind in setup.programs.kind_names() {
        if let Ok(name) = kind.parse()
            && kind != "mcp"
            && !stock.kinds().contains_key(kind)
            && !used.contains(kind)
        {
            kinds.entry(name).or_insert(Some(kind.to_owned()));
        }
    }
    kinds.retain(|name, kind| {
        !deployment.agent_file(name, "genesis.json").exists()
            && setup.programs.kind(kind.as_deref()).is_ok()
    });
    for (name, kind) in &kinds {
        let mut new = NewAgent::named(name.clone());
        new.kind.clone_from(kind);
        issue_agent(deployment, &new, &setup)?;
    }
    Ok(kinds.into_keys().collect())
}

fn issue_agent(
    deployment: &Deployment,
    new: &NewAgent,
    setup: &Setup,
) -> Result<AgentFiles, Error> {
    let name = &new.name;
    let config = &setup.config;
    let registrar = deployment.registrar_key()?;
    let server_id = deployment.server_id_with(config)?;
    let manifest = new.package.as_ref().map(|package| &package.manifest);
    let owner = new.owner.as_ref().or(manifest.and_then(|manifest| manifest.owner()));
    let owner = owner.or(config.server.operator.as_ref()).unwrap_or(&server_id);
    let key = (!new.keyless).then(SecretKey::generate);
    let about_kind = |kind| format!("An agent of the kind {kind}.");
    let description =
        new.description.clone().or(manifest.map(|manifest| manifest.description.trim().to_owned()));
    let description = description.or(new.kind.as_ref().map(about_kind));
    let description = description.as_deref().unwrap_or("An agent with no kind.");
    let mut terms = GenesisTerms::new(name.clone(), owner, new.scope.clone());
    terms.public_key = key.as_ref().map(SecretKey::public_key);
    terms.is_log_anchored = new.log_anchored;
    terms.is_experimental = new.experimental;
    terms.archetype = new.archetype;
    terms.org_domain = domain_of(new);
    terms.is_dns_anchored = new.dns_anchored;
    terms.package = new.package.as_ref().map(|package| package.hash);
    let is_anchored = new.log_anchored || new.dns_anchored;
    if let Some(zone) = &new.zone {
        terms.governance_zone = format!("zone:{}", zone.trim().trim_start_matches("zone:"));
    }
    let issue = || {
        let mut files = AgentFiles::issue(
            &terms,
            description,
            new.kind.clone(),
            &registrar,
            Clock::default().now(),
        )?;
        let mut stated = json!(files.document.document());
        if new.merchant {
            stated["role"] = "merchant".into();
            stated["trust_warning"] = (!is_anchored).then_some("legal-entity-unverified").into();
        }
        if let Some(package) = &new.package {
            stated["version"] = json!(package.manifest.version);
            stated["capabilities"] = json!(package.manifest.capabilities());
            stated["package_format"] = "agent".into();
            stated["package_integrity_hash"] = format!("sha256:{}", package.hash).into();
        }
        let stated = IdentityDocument::verify(stated)?;
        files = AgentFiles::new(name.clone(), files.genesis, stated, files.kind)?;
        // Its settings are for the operator to add, so only its name and kind are checked yet.
        files.check_name()?;
        let profile = &files.profile;
        let kind = setup.programs.kind(files.kind.as_deref())?.map(|kind| &**kind);
        let subject = DocumentSubject {
            profile,
            kind,
            standing: &Standing::new(profile.issued_at),
            trust: &profile.trust.resolve(is_anchored),
            now: profile.issued_at,
            anchors: Default::default(),
        };
        files.document =
            subject.identity_document(&files.document, setup, &server_id, &registrar)?;
        Ok(files)
    };
    let files = issue().map_err(|cause: Invalid| Error::Usage(cause.to_string()))?;
    new.package.iter().try_for_each(|package| deployment.keep_package(name, package))?;
    deployment.write_agent(&files, key.as_ref())?;
    Ok(files)
}
