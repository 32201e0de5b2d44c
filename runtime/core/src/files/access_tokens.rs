//! The host's own bearer tokens, for the console and for the HTTP gateway. Each kind is signed with
//! a secret of its own in `keys/tokens`, so removing that secret ends every token of the kind.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use agtp_agent::hosting::Clock;
use agtp_model::Timestamp;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};

use super::Deployment;
use crate::error::Error;

/// In a deployment. No backup has it, so that no restore brings a withdrawn token back.
pub const SECRETS_FOLDER: &str = "keys/tokens";
pub(crate) const PRINCIPAL_BYTES_MAX: usize = 256;
const SECRET_BYTES: usize = 32;
const ALGORITHM: Algorithm = Algorithm::HS256;

/// What a token lets its bearer into.
#[derive(Clone, Copy, Debug)]
pub enum TokenKind {
    /// The web console.
    Console,
    /// The HTTP gateway.
    Gateway,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TokenClaims {
    exp: i64,
    #[serde(rename = "sub", skip_serializing_if = "Option::is_none")]
    pub principal: Option<String>,
}

impl Deployment {
    /// A token that works for so long, or until its kind is revoked. No host need be running.
    pub fn issue_token(
        &self,
        kind: TokenKind,
        principal: Option<String>,
        lifetime: Duration,
    ) -> Result<String, Error> {
        if principal.as_ref().is_some_and(|name| !(1..=PRINCIPAL_BYTES_MAX).contains(&name.len())) {
            return Err(Error::Usage(format!(
                "a principal has 1 to {PRINCIPAL_BYTES_MAX} bytes; give another name"
            )));
        }
        let file = self.token_secret_file(kind);
        let secret = match read_secret(&file) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                make_secret(&file).and_then(|()| read_secret(&file))
            }
            read => read,
        };
        let secret = secret.map_err(|cause| {
            Error::file(&file, format!("it cannot be used ({cause}); check its permissions, or make another with --revoke"))
        })?;
        let claims =
            TokenClaims { exp: Clock::default().now().plus(lifetime).unix_seconds(), principal };
        EncodingKey::from_secret(&secret)
            .and_then(|key| jsonwebtoken::encode(&Header::new(ALGORITHM), &claims, &key))
            .map_err(|cause| Error::Refused(format!("the token cannot be signed: {cause}")))
    }

    /// Ends every token of a kind, at once and for good, whether or not a host is running.
    pub fn revoke_tokens(&self, kind: TokenKind) -> Result<(), Error> {
        let file = self.token_secret_file(kind);
        match fs::remove_file(&file) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.and_then(|()| File::open(file.with_file_name("."))?.sync_all()),
        }
        .map_err(|cause| Error::unwritable(&file, &cause))
    }

    /// Puts a secret from another node of a cluster in the place of this folder's.
    pub fn put_token_secret(&self, kind: TokenKind, secret: &[u8]) -> Result<(), Error> {
        let file = self.token_secret_file(kind);
        if read_secret(&file).is_ok_and(|own| own == secret) {
            return Ok(());
        }
        let write = || {
            let folder = self.root().join(SECRETS_FOLDER);
            fs::create_dir_all(&folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all(secret)?;
            draft.as_file().sync_all()?;
            draft.persist(&file).map(drop).map_err(io::Error::from)
        };
        write().map_err(|cause| Error::unwritable(&file, &cause))
    }

    /// The secret is read each time, so that a revocation needs no reload.
    pub fn check_token(&self, kind: TokenKind, token: &str, now: Timestamp) -> Option<TokenClaims> {
        let key =
            DecodingKey::from_secret(&read_secret(&self.token_secret_file(kind)).ok()?).ok()?;
        let mut rules = Validation::new(ALGORITHM);
        rules.validate_exp = false;
        let claims: TokenClaims = jsonwebtoken::decode(token, &key, &rules).ok()?.claims;
        (claims.exp >= now.unix_seconds()).then_some(claims)
    }

    fn token_secret_file(&self, kind: TokenKind) -> PathBuf {
        self.root().join(SECRETS_FOLDER).join(match kind {
            TokenKind::Console => "console.key",
            TokenKind::Gateway => "gateway.key",
        })
    }
}

/// The token in an `Authorization` value, or nothing.
pub fn bearer_token(authorization: &str) -> &str {
    let parts =
        authorization.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    parts.map_or("", |(_, token)| token.trim())
}

/// Whether it has the form of the host's own. No OAuth token may have this algorithm.
pub fn is_own_token(token: &str) -> bool {
    jsonwebtoken::decode_header(token).is_ok_and(|header| header.alg == ALGORITHM)
}

fn read_secret(file: &Path) -> io::Result<[u8; SECRET_BYTES]> {
    fs::read(file)?.try_into().map_err(|_| io::Error::other("it is damaged"))
}

/// If two commands make one at once, both use the first.
fn make_secret(file: &Path) -> io::Result<()> {
    let folder = file.with_file_name("");
    fs::create_dir_all(&folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
    draft.write_all(&rand::random::<[u8; SECRET_BYTES]>())?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(file) {
        Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error),
        _ => File::open(folder)?.sync_all(),
    }
}
