//! The deployment's own certificate authority, and those that it has been told to believe.

use std::{path::Path, time::Duration};

use agtp_agent::hosting::Clock;
use agtp_model::{AgentName, PublicKey, ScopeSet, SecretKey, Tier, Timestamp};
use agtp_wire::certificate::{Authorities, CertificateTerms, Vouched};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::{Config, Deployment, governance_sections::MtlsMode, keys, text};
use crate::error::Error;

/// For a host whose clock is a little behind.
const BACKDATING_SECONDS: i64 = 60;

impl Deployment {
    /// Issues an Agent Certificate as PEM, by default for the agent's own key and whole grant. The
    /// first makes `keys/ca.crt` and `keys/ca.key`.
    pub fn sign_certificate(
        &self,
        name: &AgentName,
        tier: Tier,
        key: Option<PublicKey>,
        scope: Option<ScopeSet>,
        lifetime: Duration,
    ) -> Result<String, Error> {
        let profile = self.agent(name)?.profile;
        let key = key
            .or(profile.public_key)
            .ok_or_else(|| Error::Usage(format!("{name} has no key; give one to certify")))?;
        let now = Clock::default().now();
        let validity = (
            Timestamp::from_unix_seconds(now.unix_seconds() - BACKDATING_SECONDS),
            now.plus(lifetime),
        );
        let mut terms = CertificateTerms::new((&profile, tier), key, validity);
        terms.scope = scope.unwrap_or(terms.scope);
        self.create_authority()?;
        let own = read_chain(&self.key_file("ca.crt"))?;
        let key = keys::read_secret(&self.key_file("ca.key"))?;
        terms.sign(&own[0], &key).map_err(|cause| Error::Usage(cause.to_string()))
    }

    /// Keeps a certificate as the one that commands present for an agent.
    pub fn keep_certificate(
        &self,
        name: &AgentName,
        pem: &str,
    ) -> Result<std::path::PathBuf, Error> {
        let path = self.agent_file(name, "crt");
        text::replace(&path, pem, text::PUBLIC).map(|()| path)
    }

    /// That certificate, if there is one, and either it is wanted or the host requires it.
    pub fn agent_certificate(
        &self,
        name: &AgentName,
        is_wanted: bool,
    ) -> Result<Option<String>, Error> {
        let path = self.agent_file(name, "crt");
        let is_required =
            || self.config().is_ok_and(|config| config.mtls.mode == MtlsMode::Required);
        (path.exists() && (is_wanted || is_required())).then(|| keys::read(&path)).transpose()
    }

    /// An agent's `NAME.crt`, if one of these authorities has signed it.
    pub fn kept_certificate(&self, name: &AgentName, authorities: &Authorities) -> Option<Vouched> {
        let path = Some(self.agent_file(name, "crt")).filter(|path| path.is_file())?;
        authorities.vouch(&read_chain(&path).ok()?).ok()
    }

    /// Checks the certificate in a PEM file against the authorities that the host believes.
    pub fn vouch_for(&self, file: &Path) -> Result<Vouched, Error> {
        let vouched = self.authorities(&self.config()?)?.vouch(&read_chain(file)?);
        vouched.map_err(|cause| Error::Refused(format!("{}: {cause}", file.display())))
    }

    pub(crate) fn authorities(&self, config: &Config) -> Result<Authorities, Error> {
        let mut authorities = Authorities::default();
        let own = Some(self.key_file("ca.crt")).filter(|own| own.exists());
        let bundle = config.mtls.ca_bundle_path.as_ref().map(|path| self.root.join(path));
        for path in own.into_iter().chain(bundle).filter(|_| config.mtls.mode != MtlsMode::Disabled)
        {
            let added =
                read_chain(&path)?.iter().try_for_each(|certificate| authorities.add(certificate));
            added.map_err(|cause| Error::file(&path, format!("{cause}; take that out")))?;
        }
        Ok(authorities)
    }

    /// For HTTPS services: the system's roots, and `[upstreams] extra_roots`.
    pub(crate) fn https_client(&self, config: &Config) -> Result<rustls::ClientConfig, Error> {
        agtp_client::https_config(&self.extra_roots(config)?)
            .map_err(|cause| Error::file(&self.config_file(), format!("extra_roots: {cause}")))
    }

    pub(crate) fn create_authority(&self) -> Result<bool, Error> {
        let [certificate, key_file] = ["ca.crt", "ca.key"].map(|name| self.key_file(name));
        if certificate.exists() || key_file.exists() {
            return Ok(false);
        }
        let key = SecretKey::generate();
        let mut terms = rcgen::CertificateParams::default();
        terms.distinguished_name.push(
            rcgen::DnType::CommonName,
            format!("agtp-host authority {:.12}", key.public_key().fingerprint()),
        );
        terms.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Constrained(0));
        terms.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
        let made =
            rcgen::KeyPair::from_pem(&key.to_pem()).and_then(|pair| terms.self_signed(&pair));
        let made = made.map_err(|cause| {
            Error::Refused(format!("cannot make a certificate authority: {cause}"))
        })?;
        text::create(&key_file, &key.to_pem(), text::PRIVATE)?;
        text::create(&certificate, &made.pem(), text::PUBLIC).map(|()| true)
    }
}

/// One certificate or more.
pub(super) fn read_chain(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    text::read_text(path)?;
    let chain =
        CertificateDer::pem_slice_iter(keys::read(path)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    chain
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| Error::file(path, "it holds no certificate; put one there, as PEM"))
}
