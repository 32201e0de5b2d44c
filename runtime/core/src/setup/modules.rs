//! The modules of `handlers/`: the endpoints that they declare, and their first workers.

use agtp_model::Catalog;
use agtp_workers::{Blame, Language, ModuleFault, StartError, Workers};

use super::Purpose;
use crate::{
    error::Error,
    files::{Config, Deployment, EndpointFile, Findings, SharedSchemas, SourceFile},
};

/// It blocks while workers import the modules.
pub(super) fn declared_endpoints(
    deployment: &Deployment,
    (settings, config, catalog): (&SourceFile, &Config, &Catalog),
    workers: &Workers,
    purpose: Purpose,
    findings: &mut Findings,
) -> Vec<EndpointFile> {
    let root = deployment.root();
    let mut endpoints = Vec::new();
    for language in Language::ALL {
        let Some(mut interpreter) = findings.keep(deployment.interpreter(config, language)) else {
            break;
        };
        if purpose == Purpose::Looking {
            interpreter.settings.stand_in_for_missing_variables();
        }
        let declared = workers.declarations(&interpreter, purpose == Purpose::Looking);
        let declared =
            findings.keep(declared.map_err(|error| locate(error, settings))).unwrap_or_default();
        findings.faults.extend(declared.errors.into_iter().map(|fault| place(root, fault)));
        endpoints.extend(declared.endpoints.into_iter().filter_map(|declaration| {
            EndpointFile::declared(
                root,
                language,
                declaration,
                catalog,
                &SharedSchemas::of(root),
                findings,
            )
        }));
    }
    endpoints
}

/// Starts each language's first worker, if some endpoint needs it.
pub(super) async fn start_workers(
    deployment: &Deployment,
    (settings, config): (&SourceFile, &Config),
    workers: &Workers,
    server_id: &str,
    findings: &mut Findings,
) {
    for language in Language::ALL {
        let Some(interpreter) = findings.keep(deployment.interpreter(config, language)) else {
            return;
        };
        for error in workers.start(&interpreter, config.gateway.socket.is_some(), server_id).await {
            let list = if error.is_warning { &mut findings.warnings } else { &mut findings.faults };
            list.push(locate(error, settings));
        }
    }
}

pub(super) fn place(
    root: &std::path::Path,
    ModuleFault { file, line, detail }: ModuleFault,
) -> Error {
    Error::File { path: root.join(file.unwrap_or("handlers".into())), line, fault: detail }
}

pub(super) fn locate(StartError { blame, fault, .. }: StartError, settings: &SourceFile) -> Error {
    match blame {
        Some(Blame::Setting(language, key)) => settings.fault(&[language.key(), key], fault),
        Some(Blame::Endpoint(file)) if let Ok((source, _)) = SourceFile::read(&file) => {
            source.fault(&["handler", "function"], fault)
        }
        _ => Error::Usage(fault.to_string()),
    }
}
