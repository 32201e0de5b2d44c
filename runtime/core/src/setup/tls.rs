//! TLS 1.3, with client certificates that prove a key, and may be Agent Certificates.

use std::sync::Arc;

use agtp_model::PublicKey;
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, UnixTime},
    server::danger::{ClientCertVerified, ClientCertVerifier},
};
use tokio_rustls::TlsAcceptor;

use crate::{error::Error, files::Deployment};

/// One certificate, for each kind of listener.
pub struct TlsAcceptors {
    pub agtp: TlsAcceptor,
    /// It asks for no certificate, or a browser would ask its user for one.
    pub web: TlsAcceptor,
}

impl TlsAcceptors {
    pub(crate) fn load(deployment: &Deployment) -> Result<Self, Error> {
        let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms;
        Ok(Self {
            agtp: acceptor(deployment, Arc::new(AnyIssuer(algorithms)), agtp_wire::ALPN)?,
            web: acceptor(deployment, Arc::new(rustls::server::NoClientAuth), b"http/1.1")?,
        })
    }
}

fn acceptor(
    deployment: &Deployment,
    clients: Arc<dyn ClientCertVerifier>,
    protocol: &[u8],
) -> Result<TlsAcceptor, Error> {
    let (chain, key) = deployment.tls_identity()?;
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_protocol_versions(&[&rustls::version::TLS13])
        .and_then(|builder| {
            builder.with_client_cert_verifier(clients).with_single_cert(chain, key)
        });
    let mut config = config.map_err(|cause| {
        Error::file(
            &deployment.key_file("tls.key"),
            format!("it does not go with tls.crt ({cause}); put a matching pair there"),
        )
    })?;
    config.alpn_protocols = vec![protocol.to_vec()];
    // With no resumption there is no early data, and every connection proves its key afresh.
    config.send_tls13_tickets = 0;
    Ok(TlsAcceptor::from(Arc::new(config)))
}

/// A certificate's key, if that is an Ed25519 key.
pub fn certificate_key(certificate: &CertificateDer<'_>) -> Option<PublicKey> {
    key_info(certificate).ok().and_then(PublicKey::from_spki)
}

/// Read with x509-parser, since rustls refuses the critical extensions of Agent Certificates.
fn key_info<'a>(certificate: &'a CertificateDer<'_>) -> Result<&'a [u8], rustls::Error> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate)
        .map_err(|_| CertificateError::BadEncoding)?;
    Ok(parsed.tbs_certificate.subject_pki.raw)
}

/// Accepts a certificate whoever signed it, once the client has signed the handshake with its
/// key. The pipeline then compares that key with an agent's or a registrar's.
#[derive(Debug)]
struct AnyIssuer(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for AnyIssuer {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature_with_raw_key(
            message,
            &key_info(certificate)?.into(),
            signature,
            &self.0,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
