//! What a deployment would serve, and what would stop it, found without serving it.

use std::sync::Arc;

use agtp_agent::{Library, hosting::Clock};
use agtp_core::{
    error::Error,
    files::{Deployment, Findings, HOST, whole_path},
    rows::StoredRows,
    setup::{Purpose, Setup},
};
use agtp_features::{discovery::manifest_endpoint, identity::Packages, reminders};
use agtp_storage::{Reader, Store};
use serde_json::Value;

use super::{
    cluster::cluster_status,
    preflight::{Candidate, Running},
};

/// Finds every fault, and warns of settings that are unsafe on the configured address or on
/// `listen`. It imports the handlers, so it needs a tokio runtime.
pub async fn check(
    deployment: &Deployment,
    library: &Library,
    listen: Option<std::net::SocketAddr>,
) -> Findings {
    let mut findings = Findings::default();
    let candidate = Candidate::read(deployment, library, None, &mut findings);
    let Candidate { setup, agents } = &candidate;
    findings.warnings.extend(setup.warn_of_exposure(
        deployment,
        agents,
        listen.unwrap_or(setup.config.listen()),
    ));
    let packages = Packages::default();
    findings.skipped.extend(agents.iter().filter_map(|files| {
        packages.check(deployment, &files.profile.name, &files.document).err()
    }));
    let stored = Store::exists(&deployment.data()).then(|| Reader::open(&deployment.data()));
    let stored = findings.keep(stored.transpose().map_err(Error::from)).flatten();
    let running = if deployment.is_served() { Running::Elsewhere } else { Running::Nothing };
    let rows = stored.as_ref().map_or(StoredRows::None, StoredRows::ReadOnly);
    candidate
        .try_out(deployment, rows, running, &Arc::default(), &Clock::default(), &mut findings)
        .await;
    let stranded =
        stored.map(|stored| reminders::stranded(&stored, setup, agents).map_err(Error::from));
    let stranded = stranded.and_then(|lines| findings.keep(lines));
    findings.warnings.extend(stranded.into_iter().flatten().map(Error::Refused));
    if setup.config.cluster.is_some() {
        findings.warnings.extend(try_database(deployment).await);
    }
    findings
}

/// Only a warning, since a folder may be checked where its database cannot be reached.
async fn try_database(deployment: &Deployment) -> Option<Error> {
    let deployment = deployment.clone();
    let fault =
        tokio::task::spawn_blocking(move || cluster_status(&deployment)).await.ok()?.err()?;
    Some(Error::Refused(format!("a node would not start here: {fault}")))
}

/// The host's id, and the public endpoints of the agents that have files, as a manifest
/// lists them.
pub fn endpoints(
    deployment: &Deployment,
    library: &Library,
) -> Result<(String, Vec<Value>), Error> {
    let mut findings = Findings::default();
    let setup = Setup::load(
        deployment,
        library,
        agtp_features::builtins(),
        Purpose::Looking,
        &mut findings,
    );
    let agents = deployment.checked_agents(&setup.programs, &mut findings);
    findings.settle()?;
    let named = agents.iter().map(|files| (files.profile.name.as_str(), files.kind.as_deref()));
    let mut endpoints = Vec::new();
    for (name, kind) in [(HOST, None)].into_iter().chain(named) {
        let kind = setup.programs.of(name, kind);
        let contracts = kind.iter().flat_map(|kind| kind.public()).map(|binding| &binding.contract);
        let offered = contracts.filter(|contract| setup.offers(&contract.method));
        endpoints.extend(offered.map(|contract| {
            manifest_endpoint(&whole_path(name, contract.path.as_str()), contract, "B")
        }));
    }
    Ok((deployment.server_id_with(&setup.config)?, endpoints))
}

/// The method and path of each endpoint that the host answers itself.
pub fn builtin_routes() -> Vec<(String, agtp_model::Template)> {
    let route = |contract: &agtp_model::Contract| (contract.method.clone(), contract.path.clone());
    agtp_features::builtins().contracts().map(route).collect()
}
