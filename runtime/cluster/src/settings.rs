//! A libpq connection string. The driver reads most of it, and the keys for TLS are read here.

use std::{path::Path, sync::Arc, time::Duration};

use percent_encoding::percent_decode_str;
use regex::{Captures, Regex};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{
        WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature,
    },
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{
    ClusterKey,
    error::{Result, unfit},
};

const TLS_KEYS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

/// One cluster's tables in a database, and how to reach them.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) config: Arc<tokio_postgres::Config>,
    pub(crate) tls: MakeRustlsConnect,
    /// Its schema, which needs no quoting.
    pub(crate) name: String,
    pub(crate) key: ClusterKey,
    pub(crate) lease: Duration,
}

impl Cluster {
    /// It does not connect yet. Files that `database` names are relative to `folder`.
    pub fn new(
        database: &str,
        folder: &Path,
        name: &str,
        key: ClusterKey,
        lease: Duration,
    ) -> Result<Self> {
        let is_plain =
            |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || letter == '_';
        if !name.starts_with(|first: char| first.is_ascii_lowercase())
            || name.len() > 40
            || !name.chars().all(is_plain)
        {
            return Err(unfit(
                "name is the cluster's schema; give up to 40 lowercase letters, digits and _",
            ));
        }
        let (rest, [mode, root, certificate, private_key]) = take_tls_keys(database.trim());
        // The driver's own error can quote a password.
        let mut config: tokio_postgres::Config = rest.parse().map_err(|_| {
            unfit("database is no connection string, or has an unknown option; write it like postgresql://USER:PASSWORD@HOST/NAME?sslmode=verify-full")
        })?;
        let mode = mode.as_deref().unwrap_or("prefer");
        config.ssl_mode(match mode {
            "disable" => SslMode::Disable,
            "allow" | "prefer" => SslMode::Prefer,
            "require" | "verify-ca" | "verify-full" => SslMode::Require,
            _ => {
                return Err(unfit(
                    "sslmode is unknown; give disable, prefer, require, verify-ca or verify-full",
                ));
            }
        });
        let provider = Arc::new(aws_lc_rs::default_provider());
        let verifier = Verifier {
            roots: (root.is_some() || mode.starts_with("verify"))
                .then(|| roots(folder, root.as_deref()))
                .transpose()?,
            checks_name: mode == "verify-full" || root.as_deref() == Some("system"),
            algorithms: provider.signature_verification_algorithms,
        };
        let tls =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let tls = tls
            .map_err(|cause| unfit(cause.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let tls = match (certificate, private_key) {
            (None, None) => tls.with_no_client_auth(),
            (Some(certificate), Some(key)) => {
                let key = PrivateKeyDer::from_pem_file(folder.join(key))
                    .map_err(|_| unreadable("sslkey"))?;
                let chain = certificates(&folder.join(certificate), "sslcert")?;
                tls.with_client_auth_cert(chain, key).map_err(|_| unreadable("sslkey"))?
            }
            _ => return Err(unfit("database has only one of sslcert and sslkey; give both")),
        };
        Ok(Self {
            config: Arc::new(config),
            tls: MakeRustlsConnect::new(tls),
            name: name.to_owned(),
            key,
            lease,
        })
    }

    /// The key that its nodes share.
    pub fn key(&self) -> &ClusterKey {
        &self.key
    }
}

/// The string without [`TLS_KEYS`], and the value of each.
fn take_tls_keys(database: &str) -> (String, [Option<String>; 4]) {
    let mut values = [const { None }; 4];
    let mut take = |key: &str, value: String| {
        TLS_KEYS
            .iter()
            .position(|known| *known == key)
            .map(|place| values[place] = Some(value))
            .is_some()
    };
    let is_a_url = database.starts_with("postgres://") || database.starts_with("postgresql://");
    let rest = match database.split_once('?') {
        Some((place, query)) if is_a_url => {
            let others = query.split('&').filter(|pair| {
                let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
                !take(key, percent_decode_str(value).decode_utf8_lossy().into_owned())
            });
            format!("{place}?{}", Vec::from_iter(others).join("&")).trim_end_matches('?').to_owned()
        }
        _ if is_a_url => database.to_owned(),
        _ => {
            let pair = Regex::new(r"(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s\\]|\\.)*))")
                .expect("a valid pattern");
            let keep = |found: &Captures<'_>| {
                let value = found.get(2).or(found.get(3)).map_or("", |value| value.as_str());
                if take(&found[1], value.replace('\\', "")) {
                    String::new()
                } else {
                    found[0].to_owned()
                }
            };
            pair.replace_all(database, keep).into_owned()
        }
    };
    (rest, values)
}

fn roots(folder: &Path, file: Option<&str>) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match file {
        None | Some("system") => rustls_native_certs::load_native_certs().certs,
        Some(file) => certificates(&folder.join(file), "sslrootcert")?,
    });
    Ok(roots)
}

fn certificates(path: &Path, key: &str) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| unreadable(key))
}

fn unreadable(key: &str) -> crate::Error {
    unfit(format!("the {key} of database cannot be read; give a PEM file"))
}

/// As in libpq: with no roots, a connection is encrypted, but the server is not checked.
#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)
                .map_err(|_| CertificateError::BadEncoding)?;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keys_for_tls_are_taken_out_of_either_form_and_never_out_of_a_password() {
        let taken = |text| {
            let (rest, [mode, root, ..]) = take_tls_keys(text);
            format!("{}|{}|{}", rest.trim(), mode.unwrap_or_default(), root.unwrap_or_default())
        };
        assert_eq!(
            taken("postgres://u@h/d?sslmode=verify-ca&port=1&sslrootcert=a%20b"),
            "postgres://u@h/d?port=1|verify-ca|a b"
        );
        assert_eq!(taken("postgres://u@h/d?sslmode=disable"), "postgres://u@h/d|disable|");
        assert_eq!(
            taken("password='x sslmode=disable' sslrootcert = 'a b'"),
            "password='x sslmode=disable'||a b"
        );
    }
}
