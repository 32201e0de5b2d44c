//! `[synthesis]` and `[policies.rcns]`.

use std::{num::NonZeroU32, path::PathBuf, time::Duration};

use agtp_model::{Period, Tier};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::deployment::Limit;

const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SynthesisSection {
    pub(crate) recipes_file: Option<PathBuf>,
    pub(crate) session_duration: Period,
    pub(crate) persistent_default_duration: Period,
    pub(crate) persistent_max_duration: Period,
    pub(crate) async_evaluation_enabled: bool,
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
pub(crate) struct RcnsSection {
    pub(crate) enabled: bool,
    pub(crate) mode: Delivery,
    pub(crate) min_trust_tier: Tier,
    #[serde(alias = "max_negotiations_per_minute")]
    pub(crate) rate_limit_per_minute: Limit,
    pub(crate) contract_ttl_seconds: Option<Limit>,
    pub(crate) on_policy_change: OnChange,
}

impl Default for RcnsSection {
    fn default() -> Self {
        Self {
            enabled: false,
            mode: Delivery::ConfirmFirst,
            min_trust_tier: Tier::Verified,
            rate_limit_per_minute: Limit(NonZeroU32::MIN.saturating_add(9)),
            contract_ttl_seconds: None,
            on_policy_change: OnChange::Grandfather,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Delivery {
    #[serde(alias = "confirm_first")]
    ConfirmFirst,
    Optimistic,
}

/// What a sweep does with a contract whose recipe has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OnChange {
    Grandfather,
    Invalidate,
}
