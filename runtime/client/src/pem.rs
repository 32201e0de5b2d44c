//! Reads certificates from PEM text.

use agtp_model::Invalid;
use rustls::pki_types::{CertificateDer, pem::PemObject};

/// Returns at least one.
pub(crate) fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, Invalid> {
    let found = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>().ok();
    found
        .filter(|found| !found.is_empty())
        .ok_or_else(|| Invalid::new("there is no certificate; give one as PEM"))
}
