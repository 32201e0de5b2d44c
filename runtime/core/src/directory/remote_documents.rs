//! Fetches an agent's documents from its host, and decides whether that host may speak for it.

use std::sync::Arc;

use agtp_client::{Call, Error};
use agtp_model::{
    AgentId, AgentName, Genesis, IdentityDocument, Invalid, Profile, Status, Timestamp, canonical,
};
use agtp_wire::{HostPort, log::InclusionProof, signed::KeySet};
use serde::Deserialize;
use serde_json::json;

use super::agent::{Agent, RemoteHome, StrangerHome};
use crate::setup::{PeerHost, Setup, check_log_anchor, is_anchored};

/// Anyone can be a stranger, and thousands are remembered.
const STRANGER_DOCUMENTS_BYTES_MAX: usize = 24 * 1024;

/// Why a host is asked about an agent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lead {
    /// `[peers]` lists it.
    Listed,
    /// The caller or a registry has named it, so the agent's own documents must name it too.
    Named,
    /// It has been found to be this stranger's host.
    Proven,
}

struct Documents {
    profile: Profile,
    status: Status,
    document: IdentityDocument,
    is_host_agent: bool,
    /// Those that sign the host's receipts.
    keys: KeySet,
    signing_key: Option<agtp_model::PublicKey>,
}

impl PeerHost {
    /// `None` if the host has no such agent, or is not believed about it.
    pub(super) async fn fetch_agent(
        &self,
        setup: &Setup,
        id: AgentId,
        lead: Lead,
        now: Timestamp,
    ) -> Result<Option<Agent>, Error> {
        let genesis = self.asker().genesis(&self.uri(&format!("/agents/{id}"))?).await?;
        let issuer = genesis.issuer();
        if lead != Lead::Listed {
            let documents = self.fetch_documents(&genesis).await?;
            if let Err(cause) = self.check_stranger(setup, &genesis, &documents, lead) {
                tracing::warn!(host = self.name, agent = %id, cause, "a stranger is not let in");
                return Ok(None);
            }
            return self.to_stranger(setup, documents, now).await.map(Some);
        }
        let has_peers_issuer = self.declared.issuers.contains(&issuer);
        if !has_peers_issuer && !setup.config.trust.issuers.contains(&issuer) {
            tracing::warn!(peer = self.name, agent = %id, %issuer, "an agent's issuer is not in its peer's issuers, or in [trust] issuers");
            return Ok(None);
        }
        let Documents { profile, status, is_host_agent, keys, .. } =
            self.fetch_documents(&genesis).await?;
        let trust = profile.trust.resolve(check_log_anchor(&setup.config, &profile, &keys).is_ok());
        let home = RemoteHome {
            peer: self.name.clone(),
            is_host_agent,
            has_peers_issuer,
            limit: self.declared.scope.clone(),
            of_stranger: None,
        };
        Ok(Some(Agent::remote(profile, status, trust, home, now)))
    }

    async fn fetch_documents(&self, genesis: &Genesis) -> Result<Documents, Error> {
        #[derive(Deserialize)]
        struct Standing {
            agent_label: AgentName,
            status: Status,
        }

        let id = genesis.id();
        let uri = self.uri(&format!("/agents/{id}"))?;
        let question = Call::new("DISCOVER", self.uri(&format!("/agents/{id}/status"))?);
        let reply = self.asker().send(&question).await?.success()?;
        let Standing { agent_label, status } =
            serde_json::from_value(reply.json()?).map_err(Invalid::new)?;
        let document = match status {
            Status::Active | Status::Deprecated => self.asker().identity(&uri).await?,
            Status::Suspended | Status::Retired => {
                IdentityDocument::verify(json!({"agent_id": id}))?
            }
        };
        let keys = self.asker().keys(&uri).await?;
        Ok(Documents {
            profile: Profile::new(agent_label, genesis, &document)?,
            status,
            document,
            is_host_agent: reply.record().agent_id == id,
            signing_key: reply.signer(&keys),
            keys,
        })
    }

    /// A Genesis is public, so any host could serve it with a key of its own, or as active after its
    /// revocation. Only the host that its registrar has named is believed.
    fn check_stranger(
        &self,
        setup: &Setup,
        genesis: &Genesis,
        Documents { profile, status, document, .. }: &Documents,
        lead: Lead,
    ) -> Result<(), &'static str> {
        let is_here = |domain: &str| is_host_of(self.address(), domain);
        let is_by_issuer = document.signer() == Some(genesis.issuer());
        let stated_domain = document.document().get("org_domain").and_then(|it| it.as_str());
        let is_named = match &profile.org_domain {
            Some(domain) => is_here(domain),
            None => is_by_issuer && stated_domain.is_some_and(is_here),
        };
        let is_in_service = matches!(status, Status::Active | Status::Deprecated);
        let bytes =
            genesis.to_canonical().len() + canonical::to_bytes(&json!(document.document())).len();
        let is_its_peer = |peer: &Arc<PeerHost>| peer.declared.issuers.contains(&genesis.issuer());
        if setup.own_registrars().contains(&genesis.issuer()) {
            Err("this host's own registrar issued it")
        } else if setup.peers.listed.iter().any(is_its_peer) {
            Err("a listed peer's registrar issued it, so only that peer speaks for it")
        } else if bytes > STRANGER_DOCUMENTS_BYTES_MAX {
            Err("its documents are too large")
        } else if is_in_service && document.signer().is_none() {
            Err("its Identity Document is not signed")
        } else if is_named || lead == Lead::Proven {
            Ok(())
        } else {
            Err("its registrar has not signed that it belongs to this domain")
        }
    }

    /// Nobody has listed its registrar, so its tier is what this host can check for itself.
    async fn to_stranger(
        &self,
        setup: &Setup,
        Documents { mut profile, status, document, signing_key, .. }: Documents,
        now: Timestamp,
    ) -> Result<Agent, Error> {
        let config = &setup.config;
        let anchor_holds = match &profile.org_domain {
            Some(domain) if profile.trust.is_dns_anchored() => {
                let registrars =
                    Vec::from_iter(document.signer().into_iter().chain([profile.issuer]));
                let found = is_anchored(&config.reach.dns(), domain, &registrars).await;
                found.map_err(|cause| Error::Unreachable(self.address().clone(), cause))?
            }
            _ if profile.trust.is_log_anchored() => {
                let logs = config.trust.log_keys.iter().copied().collect();
                let proof = InclusionProof::read(profile.inclusion_proof.as_ref());
                proof.and_then(|proof| proof.check(profile.id, &logs)).is_ok()
            }
            _ => false,
        };
        let trust = profile.trust.resolve(anchor_holds);
        // It could claim any zone of this host's.
        profile.governance_zone = None;
        let home = RemoteHome {
            peer: self.name.clone(),
            is_host_agent: false,
            has_peers_issuer: false,
            limit: Some(config.trust.scope_of_strangers(trust.trust_tier)),
            of_stranger: Some(StrangerHome { host: self.address().clone(), signing_key }),
        };
        Ok(Agent::remote(profile, status, trust, home, now))
    }
}

/// Whether a host is the domain itself, or its `agtp.` name.
fn is_host_of(host: &HostPort, domain: &str) -> bool {
    let name = host.host().trim_end_matches('.');
    let domain = domain.trim_end_matches('.').to_lowercase();
    name == domain || name.strip_prefix("agtp.") == Some(&domain)
}
