//! An agent's `trust_score`. It follows only from what its registrar has done, so no request can move it.

use agtp_core::rows::Standing;
use agtp_model::{IdentityDocument, Profile, Status, Tier, Timestamp};
use serde::Serialize;

const DAY_SECONDS: i64 = 24 * 3600;
const DAYS_COUNTED_MAX: i64 = 100;
const NEUTRAL: f64 = 0.5;

/// The fields of an Identity Document that give its score.
#[derive(Serialize)]
pub(super) struct TrustScore {
    trust_score: f64,
    trust_score_computed_at: Timestamp,
    trust_score_dimensions: Dimensions,
}

#[derive(Serialize)]
struct Dimensions {
    provenance: f64,
    behavioral_history: f64,
}

impl TrustScore {
    /// It changes once a day, since buyers name a merchant's document by its hash.
    pub(super) fn of(profile: &Profile, tier: Tier, standing: &Standing, now: Timestamp) -> Self {
        let midnight = now.unix_seconds() / DAY_SECONDS * DAY_SECONDS;
        let days =
            ((midnight - standing.since.unix_seconds()) / DAY_SECONDS).clamp(0, DAYS_COUNTED_MAX);
        // In thousandths.
        let (provenance, history) = match (standing.status, tier, profile.public_key) {
            (Status::Suspended | Status::Retired, ..) => (0, 0),
            (_, Tier::Experimental, _) | (.., None) => (300, 500 + 4 * days),
            (_, Tier::Asserted, _) => (500, 500 + 4 * days),
            (_, Tier::Verified, _) => (700, 500 + 4 * days),
        };
        let share = |thousandths: i64| thousandths as f64 / 1000.0;
        Self {
            trust_score: share((provenance + history) / 2),
            trust_score_computed_at: Timestamp::from_unix_seconds(midnight)
                .max(standing.updated_at),
            trust_score_dimensions: Dimensions {
                provenance: share(provenance),
                behavioral_history: share(history),
            },
        }
    }

    /// Whether an operator has written a score of their own into a document, where a host had put one.
    pub(super) fn is_overruled_in(stated: &IdentityDocument) -> bool {
        let Some(score) = stated.document().get("trust_score").and_then(|it| it.as_f64()) else {
            return false;
        };
        let dimensions = stated.document().get("trust_score_dimensions");
        let of = |name: &str| dimensions?.get(name)?.as_f64();
        let computed = of("provenance").zip(of("behavioral_history")).map(|(a, b)| (a + b) / 2.0);
        // Version 0.1 signed a 0 into every document that it made. That was no judgement.
        let is_a_placeholder = score == 0.0 && stated.signer().is_some();
        !is_a_placeholder && (score - computed.unwrap_or(NEUTRAL)).abs() > 1e-9
    }
}

#[cfg(test)]
mod tests {
    use agtp_model::{Genesis, GenesisTerms, SecretKey};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_score_grows_by_the_day_up_to_a_limit_and_is_known_again_in_a_file() {
        let key = SecretKey::generate();
        let mut terms = GenesisTerms::new("a".parse().unwrap(), "o", Default::default());
        terms.public_key = Some(key.public_key());
        let born = Timestamp::from_unix_seconds(1000 * DAY_SECONDS + 1);
        let genesis = Genesis::issue(&terms, &key, born).unwrap();
        let bare = IdentityDocument::verify(json!({"agent_id": genesis.id()})).unwrap();
        let profile = Profile::new(terms.name, &genesis, &bare).unwrap();
        for (days, expected) in [(0, 0.5), (1, 0.5), (2, 0.502), (51, 0.6), (5000, 0.7)] {
            let now = Timestamp::from_unix_seconds((1000 + days) * DAY_SECONDS + 2);
            let mut stated =
                json!(TrustScore::of(&profile, Tier::Asserted, &Standing::new(born), now));
            assert_eq!(stated["trust_score"], expected);
            stated["agent_id"] = json!(genesis.id());
            assert!(!TrustScore::is_overruled_in(
                &IdentityDocument::verify(stated.clone()).unwrap()
            ));
            stated["trust_score"] = json!(0.1);
            assert!(TrustScore::is_overruled_in(&IdentityDocument::verify(stated).unwrap()));
        }
    }
}
