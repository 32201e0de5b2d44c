//! TLS 1.3: which hosts to believe, and the certificate that proves the caller's key.

use std::sync::Arc;

use agtp_model::Invalid;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{
        CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature,
        verify_tls13_signature,
    },
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio_rustls::TlsConnector;

use crate::{Credentials, pem::certificates};

/// Trusts the certificates in `trusted`, or the system's roots if there is none, and those in `extra_roots`.
pub(crate) fn connector(
    trusted: Option<&str>,
    extra_roots: &[String],
    own: &Credentials,
) -> Result<TlsConnector, Invalid> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let given = trusted.into_iter().chain(extra_roots.iter().map(String::as_str));
    let verifier = PinnedOrRooted::new(
        given.map(certificates).collect::<Result<Vec<_>, _>>()?.concat(),
        trusted.is_none(),
        &provider,
    );
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13]);
    let builder = builder
        .map_err(Invalid::new)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match &own.certificate_key {
        Some(key) => {
            let pair = rcgen::KeyPair::from_pem(&key.to_pem()).map_err(Invalid::new)?;
            let chain = match own.certificates.is_empty() {
                true => vec![
                    rcgen::CertificateParams::default()
                        .self_signed(&pair)
                        .map_err(Invalid::new)?
                        .into(),
                ],
                false => own.certificates.clone(),
            };
            let key =
                aws_lc_rs::sign::any_eddsa_type(&PrivatePkcs8KeyDer::from(pair.serialize_der()));
            // Not `with_client_auth_cert`, which refuses an Agent Certificate's extensions.
            let certified = CertifiedKey::new(chain, key.map_err(Invalid::new)?);
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certified)))
        }
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![agtp_wire::ALPN.to_vec()];
    Ok(TlsConnector::from(Arc::new(config)))
}

/// For HTTPS upstreams: the system's roots, and those in these PEM texts.
pub fn https_config(extra_roots: &[String]) -> Result<ClientConfig, Invalid> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let extra =
        extra_roots.iter().map(|pem| certificates(pem)).collect::<Result<Vec<_>, _>>()?.concat();
    let verifier = Arc::new(PinnedOrRooted::new(extra, true, &provider));
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(Invalid::new)?;
    Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

/// Believes a host that has the very certificate that we were given, at whatever address, or
/// one that a root has issued for the name that we dialled.
#[derive(Debug)]
struct PinnedOrRooted {
    pinned: Vec<CertificateDer<'static>>,
    rooted: Option<Arc<WebPkiServerVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl PinnedOrRooted {
    fn new(
        pinned: Vec<CertificateDer<'static>>,
        with_system_roots: bool,
        provider: &Arc<CryptoProvider>,
    ) -> Self {
        let system = if with_system_roots {
            rustls_native_certs::load_native_certs().certs
        } else {
            Vec::new()
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(pinned.iter().cloned().chain(system));
        let rooted =
            WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::clone(provider))
                .build()
                .ok();
        Self { pinned, rooted, algorithms: provider.signature_verification_algorithms }
    }
}

impl ServerCertVerifier for PinnedOrRooted {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.pinned.iter().any(|pinned| pinned == certificate) {
            return Ok(ServerCertVerified::assertion());
        }
        self.rooted.as_ref().ok_or(CertificateError::UnknownIssuer)?.verify_server_cert(
            certificate,
            intermediates,
            name,
            ocsp,
            now,
        )
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
