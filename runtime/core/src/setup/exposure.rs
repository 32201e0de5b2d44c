//! What is fine on loopback, and not on an address that others can reach.

use std::{net::SocketAddr, os::unix::fs::PermissionsExt};

use agtp_storage::Durability;

use super::Setup;
use crate::{
    error::Error,
    files::{AgentFiles, CallerProof, Deployment, LifecycleAuth, NAME_HOLD_SECONDS, ReadAcl},
};

impl Setup {
    /// Warnings about settings that are unsafe on an address that others can reach.
    pub fn warn_of_exposure(
        &self,
        deployment: &Deployment,
        agents: &[AgentFiles],
        listen: SocketAddr,
    ) -> Vec<Error> {
        let config = &self.config;
        let limits = &self.config.limits;
        let is_public = |address: SocketAddr| !address.ip().is_loopback();
        if !is_public(listen) && !config.admin.listen.is_some_and(is_public) {
            return Vec::new();
        }
        let settings = [
            (
                config.policies.caller_proof == CallerProof::Optional,
                "caller_proof",
                "anyone who knows an agent's id can act as it; set caller_proof = \"required\"",
            ),
            (
                config.audit.lifecycle_auth == LifecycleAuth::Open,
                "lifecycle_auth",
                "anyone can revoke any agent; set lifecycle_auth = \"genesis_issuer\"",
            ),
            (
                config.audit.read_acl == ReadAcl::Public,
                "read_acl",
                "anyone can read who called what; remove [audit] read_acl, unless the log is meant to be public",
            ),
            (
                config.storage.durability != Durability::Synced,
                "durability",
                "a loss of power can take back receipts; set durability = \"synced\"",
            ),
            (
                limits.agent_requests_per_second.or(limits.owner_requests_per_second).is_none(),
                "limits",
                "one agent can fill the disk; set [limits] agent_requests_per_second",
            ),
            (
                limits.connections_per_agent.is_none(),
                "limits",
                "one agent can take every connection; set [limits] connections_per_agent",
            ),
            (
                limits.name_hold_seconds.0.get() < NAME_HOLD_SECONDS,
                "name_hold_seconds",
                "a name can pass to another agent in under 90 days; remove name_hold_seconds",
            ),
            (
                config.admin.listen.is_some_and(is_public),
                "admin",
                "/metrics needs no token; keep [admin] listen on loopback or a private network",
            ),
            (
                config.sandbox.mode == agtp_sandbox::Mode::Off,
                "sandbox",
                "Python and Node handlers and MCP servers of the host's user can read keys/; remove [sandbox] mode",
            ),
        ];
        let found = settings.into_iter().filter(|(applies, ..)| *applies);
        let mut warnings: Vec<_> = found
            .map(|(_, key, risk)| self.source.fault(&[key], format!("on a public address, {risk}")))
            .collect();
        let mut warn = |path: std::path::PathBuf, risk: &str| {
            warnings.push(Error::file(&path, format!("on a public address, {risk}")))
        };
        if deployment.tls_identity().is_ok_and(|(chain, _)| is_only_for_loopback(&chain[0])) {
            warn(
                deployment.key_file("tls.crt"),
                "callers cannot check a certificate that is only for localhost; put one for the host's name there",
            );
        }
        for key in ["signing.key", "registrar.key", "tls.key", "ca.key"]
            .map(|name| deployment.key_file(name))
        {
            if key.metadata().is_ok_and(|file| file.permissions().mode() & 0o077 != 0) {
                warn(key, "a key that other users can read is not the host's alone; chmod 600 it");
            }
        }
        for AgentFiles { profile, .. } in agents
            .iter()
            .filter(|files| files.profile.public_key.is_none() && !files.profile.grant.is_empty())
        {
            warn(
                deployment.agent_file(&profile.name, "genesis.json"),
                "anyone can use the scope of a keyless agent; issue one with a key, and REVOKE this",
            );
        }
        warnings
    }
}

fn is_only_for_loopback(certificate: &[u8]) -> bool {
    use x509_parser::extensions::GeneralName::{DNSName, IPAddress};
    let Ok((_, certificate)) = x509_parser::parse_x509_certificate(certificate) else {
        return false;
    };
    let names = certificate.subject_alternative_name().ok().flatten();
    names
        .iter()
        .flat_map(|names| &names.value.general_names)
        .all(|name| matches!(name, DNSName("localhost") | IPAddress([127, _, _, _] | [0, .., 1])))
}
