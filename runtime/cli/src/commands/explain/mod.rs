//! `agtp-host explain`: what a failure's reason means. `reasons.toml` has every reason.

use std::collections::BTreeMap;

use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    output::{Output, table},
    stop::Stop,
};

const SIMILARITY_MIN: f64 = 0.85;

#[derive(Args)]
pub(crate) struct Explain {
    /// The `reason` of a failure, such as agent-overloaded, or a status, such as 455 [default: list them all]
    reason: Option<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Reason {
    pub(super) statuses: Vec<u16>,
    pub(super) cause: String,
    pub(super) remedy: String,
    /// A page of docs/.
    pub(super) see: Option<String>,
}

impl Explain {
    pub(super) fn run(self, output: Output) -> Result<(), Stop> {
        let all = reasons();
        let wanted = self.reason.as_deref().map(str::trim);
        let status = wanted.and_then(|wanted| wanted.parse().ok());
        let Some(name) = wanted.filter(|_| status.is_none()) else {
            return list(all, status, output);
        };
        let spelling = |name: &str| name.to_lowercase().replace('_', "-");
        let found = all.get_key_value(name);
        let found = found.or_else(|| all.iter().find(|(own, _)| spelling(own) == spelling(name)));
        let (name, reason) = found.ok_or_else(|| unknown(name, all.keys()))?;
        let mut about = json!(reason);
        about["reason"] = json!(name);
        output.result(&about, || {
            let mut lines = vec![
                format!("{} {name}", reason.statuses()),
                format!("Cause: {}", reason.cause),
                format!("Remedy: {}", reason.remedy),
            ];
            lines.extend(reason.see.iter().map(|page| format!("See docs/{page}.")));
            lines
        });
        Ok(())
    }
}

impl Reason {
    pub(super) fn statuses(&self) -> String {
        match &self.statuses[..] {
            [] => "any".to_owned(),
            all => Vec::from_iter(all.iter().map(u16::to_string)).join(" or "),
        }
    }
}

pub(super) fn reasons() -> BTreeMap<String, Reason> {
    toml::from_str(include_str!("reasons.toml")).expect("the catalog of reasons is valid")
}

fn list(
    mut all: BTreeMap<String, Reason>,
    status: Option<u16>,
    output: Output,
) -> Result<(), Stop> {
    all.retain(|_, reason| status.is_none_or(|status| reason.statuses.contains(&status)));
    if all.is_empty() {
        let cause = "no failure has this status; give the `reason` in the response's body";
        return Err(Stop::Failed(cause.to_owned()));
    }
    let row = |(name, reason): (&String, &Reason)| {
        [reason.statuses(), name.clone(), reason.cause.clone()]
    };
    output.result(&json!(all), || table(all.iter().map(row)));
    Ok(())
}

fn unknown<'a>(name: &str, known: impl Iterator<Item = &'a String>) -> Stop {
    let scored = known.map(|own| (strsim::jaro_winkler(name, own), own));
    let nearest =
        scored.filter(|(score, _)| *score >= SIMILARITY_MIN).max_by(|a, b| a.0.total_cmp(&b.0));
    let advice = match nearest {
        Some((_, nearest)) => format!("did you mean {nearest}?"),
        None if name.len() >= 8
            && name.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-') =>
        {
            "for a record or a run, use `agtp-host audit explain`".to_owned()
        }
        None => "an endpoint declares its own errors, so ask its author".to_owned(),
    };
    Stop::Failed(format!("the host has no reason {}; {advice}", agtp_model::quote(name)))
}
