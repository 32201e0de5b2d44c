//! Holds the files in `agents/` against the kinds that the program has.

use agtp_model::{AgentName, Invalid};

use super::{check_log_anchor, programs::Programs};
use crate::{
    error::Error,
    files::{
        AgentFiles, DOCUMENT_FILE, Deployment, Findings, GENESIS_FILE, HOSTING_FILE, KEY_FILE,
        SourceFile,
    },
};

impl AgentFiles {
    /// Refuses a reserved name, an unknown kind or unfit settings.
    pub fn check(&self, programs: &Programs) -> Result<(), Invalid> {
        self.check_name()?;
        programs.check(self.kind.as_deref(), &self.settings)
    }
}

impl Deployment {
    /// The agents that have files and are fit to run, by name.
    pub fn checked_agents(&self, programs: &Programs, findings: &mut Findings) -> Vec<AgentFiles> {
        let read = |name: &AgentName| {
            let files = self.agent(name)?;
            if programs.may_have_lost(files.kind.as_deref()) {
                return Ok(files);
            }
            let blamed =
                self.agent_file(name, if files.has_hosting { HOSTING_FILE } else { GENESIS_FILE });
            files.check(programs).map_err(|cause| {
                let key =
                    if programs.kind(files.kind.as_deref()).is_ok() { "settings" } else { "kind" };
                match SourceFile::read(&blamed) {
                    Ok((source, _)) if files.has_hosting => source.fault(&[key], cause),
                    _ => Error::file(&blamed, cause),
                }
            })?;
            Ok(files)
        };
        let mut agents = Vec::new();
        for name in findings.keep(self.agent_names()).unwrap_or_default() {
            if [GENESIS_FILE, HOSTING_FILE, KEY_FILE]
                .iter()
                .all(|part| !self.agent_file(&name, part).exists())
            {
                let warning = format!(
                    "it has no {name}.genesis.json, so it is not hosted; add that, or remove this and run `agtp-host agent new {name}`"
                );
                findings
                    .warnings
                    .push(Error::file(&self.agent_file(&name, DOCUMENT_FILE), warning));
            } else {
                agents.extend(findings.keep(read(&name)));
            }
        }
        let config = self.config().unwrap_or_default();
        let mut ours = self.former_registrars().unwrap_or_default();
        ours.extend(self.registrar_key().map(|key| key.public_key()));
        for files in &agents {
            if !ours.contains(&files.profile.issuer)
                && let Err(cause) = check_log_anchor(&config, &files.profile, &Default::default())
            {
                findings.warnings.push(Error::file(
                    &self.agent_file(&files.profile.name, GENESIS_FILE),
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
                    &self.agent_file(&files.profile.name, DOCUMENT_FILE),
                    "its role is unknown, and counts as agent; write agent or merchant",
                ));
            }
            if files.settings.contains_key("callers") && files.callers.is_none() {
                findings.warnings.push(Error::file(
                    &self.agent_file(&files.profile.name, HOSTING_FILE),
                    "under [settings], callers is only a value for its handlers; to say whom it serves, move that line above [settings]",
                ));
            }
            if let Err(cause) = files.document.delegation_hops_max() {
                let file = self.agent_file(&files.profile.name, DOCUMENT_FILE);
                findings.warnings.push(Error::file(&file, cause));
            }
        }
        agents
    }
}
