//! An issuer's keys, read again when they grow old or a token names one that is not among them.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use agtp_agent::hosting::Clock;
use agtp_model::Failure;
use agtp_upstream::Upstreams;
use jsonwebtoken::{
    DecodingKey, Header,
    jwk::{AlgorithmParameters, Jwk, PublicKeyUse},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    error::Error,
    files::{Config, Deployment, SourceFile, read_text},
};

const KEYS_MAX: usize = 32;
const BYTES_MAX: usize = 1024 * 1024;
const FETCH_TIME_MAX: Duration = Duration::from_secs(5);
/// So that made-up key ids cannot have the issuer flooded.
const PAUSE_BETWEEN_READS: Duration = Duration::from_secs(2);
/// For so long past their time, keys outlast an issuer that cannot be reached.
const GRACE: Duration = Duration::from_secs(3600);

pub(crate) struct Jwks {
    location: Location,
    refresh: Duration,
    held: Mutex<Option<(Instant, Vec<Key>)>>,
    /// When it was last tried. Whoever holds this is the one reader.
    reading: tokio::sync::Mutex<Option<Instant>>,
}

enum Location {
    File(PathBuf),
    Url(String, Box<Upstreams>),
}

type Key = (Jwk, DecodingKey);

impl Jwks {
    /// A file must be sound now. A URL is first asked when a token comes.
    pub(crate) fn open(
        deployment: &Deployment,
        source: &SourceFile,
        config: &Config,
        location: &str,
        refresh: Duration,
    ) -> Result<Self, Error> {
        let location = if location.starts_with("https://") {
            Location::Url(
                location.to_owned(),
                Box::new(Upstreams::new(deployment.https_client(config)?, BYTES_MAX)),
            )
        } else if location.contains("://") {
            return Err(source.fault(
                &["oauth", "jwks"],
                "anyone on the way could replace these keys; give an https URL, or a file",
            ));
        } else {
            let path = deployment.root().join(location);
            parse(read_text(&path)?.as_bytes()).map_err(|fault| Error::file(&path, fault))?;
            Location::File(path)
        };
        Ok(Self::at(location, refresh))
    }

    pub(crate) fn at_url(url: &str, http: Upstreams, refresh: Duration) -> Self {
        Self::at(Location::Url(url.to_owned(), Box::new(http)), refresh)
    }

    fn at(location: Location, refresh: Duration) -> Self {
        Self { location, refresh, held: Mutex::default(), reading: Default::default() }
    }

    /// The keys that may have signed a token with this header.
    pub(crate) async fn for_token(
        &self,
        header: &Header,
        clock: &Clock,
    ) -> Result<Vec<DecodingKey>, Failure> {
        let has_fit = |age| self.fitting(header, age, clock).is_some_and(|keys| !keys.is_empty());
        if !has_fit(self.refresh) {
            // Only a token that the keys in hand cannot check waits for another's read.
            let tried = match has_fit(self.refresh + GRACE) {
                true => self.reading.try_lock().ok(),
                false => Some(self.reading.lock().await),
            };
            if let Some(mut tried) = tried.filter(|tried| {
                tried.is_none_or(|time| clock.instant() - time >= PAUSE_BETWEEN_READS)
            }) {
                match self.read(clock).await {
                    Ok(keys) => *self.held.lock() = Some((clock.instant(), keys)),
                    Err(cause) => {
                        tracing::warn!(?cause, "the OAuth issuer's keys could not be read")
                    }
                }
                *tried = Some(clock.instant());
            }
        }
        self.fitting(header, self.refresh + GRACE, clock).ok_or_else(|| {
            Failure::new(
                503,
                "oauth-unavailable",
                "the token's issuer could not be asked for its keys; try again shortly",
            )
            .retry_after(PAUSE_BETWEEN_READS.as_secs())
        })
    }

    fn fitting(
        &self,
        header: &Header,
        age_max: Duration,
        clock: &Clock,
    ) -> Option<Vec<DecodingKey>> {
        let held = self.held.lock();
        let (_, keys) = held.as_ref().filter(|(time, _)| clock.instant() - *time < age_max)?;
        let fits = |(Jwk { common, .. }, key): &&Key| {
            (header.kid.is_none() || header.kid == common.key_id)
                && key.family().algorithms().contains(&header.alg)
                && common.key_algorithm.as_ref().is_none_or(|own| json!(own) == json!(header.alg))
        };
        Some(keys.iter().filter(fits).map(|(_, key)| key.clone()).collect())
    }

    async fn read(&self, clock: &Clock) -> Result<Vec<Key>, String> {
        match &self.location {
            Location::File(path) => {
                parse(read_text(path).map_err(|cause| cause.to_string())?.as_bytes())
            }
            Location::Url(url, pool) => parse(
                &clock
                    .timeout(FETCH_TIME_MAX, pool.fetch(url))
                    .await
                    .ok_or("it did not answer in time")??,
            ),
        }
    }
}

/// Keys for encryption, shared secrets and kinds that are not known here are passed over.
fn parse(text: &[u8]) -> Result<Vec<Key>, String> {
    let document: Value = serde_json::from_slice(text).unwrap_or_default();
    let listed =
        document["keys"].as_array().ok_or("it is no JWK set; give JSON with a list of keys")?;
    let usable = |listed: &Value| {
        let jwk: Jwk = serde_json::from_value(listed.clone()).ok()?;
        let signs = jwk
            .common
            .public_key_use
            .as_ref()
            .is_none_or(|purpose| *purpose == PublicKeyUse::Signature);
        let key = DecodingKey::from_jwk(&jwk).ok()?;
        (signs && !matches!(jwk.algorithm, AlgorithmParameters::OctetKey(_))).then_some((jwk, key))
    };
    Ok(listed.iter().filter_map(usable).take(KEYS_MAX).collect())
}
