//! `[synthesis]` and `[policies.rcns]`.

use std::{num::NonZeroU32, path::PathBuf, time::Duration};

use agtp_model::{Period, Tier};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::limits::Limit;

const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SynthesisSection {
    pub(crate) recipes_file: Option<PathBuf>,
    pub session_duration: Period,
    pub persistent_default_duration: Period,
    pub persistent_max_duration: Period,
    pub async_evaluation_enabled: bool,
}

impl Default for SynthesisSection {
    fn default() -> Self {
        Self {
            recipes_file: None,
            session_duration: DAY.into(),
            persistent_default_duration: (7 * DAY).into(),
            persistent_max_duration: (30 * DAY).into(),
            async_evaluation_enabled: false,
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RcnsSection {
    pub enabled: bool,
    pub mode: GateMode,
    pub min_trust_tier: Tier,
    #[serde(alias = "max_negotiations_per_minute")]
    pub rate_limit_per_minute: Limit,
    pub contract_ttl_seconds: Option<Limit>,
    pub on_policy_change: OnChange,
}

impl Default for RcnsSection {
    fn default() -> Self {
        Self {
            enabled: false,
            mode: GateMode::ConfirmFirst,
            min_trust_tier: Tier::Verified,
            rate_limit_per_minute: Limit(NonZeroU32::MIN.saturating_add(9)),
            contract_ttl_seconds: None,
            on_policy_change: OnChange::Grandfather,
        }
    }
}

/// What the gate does with a request for which it has found a recipe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GateMode {
    /// It offers a contract, which the caller must then use.
    #[serde(alias = "confirm_first")]
    ConfirmFirst,
    /// It runs the recipe at once.
    Optimistic,
}

/// What a sweep does with a contract whose recipe has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "a comment here would be published in the schema")]
pub enum OnChange {
    Grandfather,
    Invalidate,
}
