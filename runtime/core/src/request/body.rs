//! Reads and validates what callers send. Anything large is charged for first, and handled off the
//! arbiters.

use std::sync::Arc;

use agtp_agent::hosting::Lane;
use agtp_model::{Failure, Invalid, Schema, json};
use agtp_wire::body::Format;
use bytes::Bytes;
use serde_json::Value;

use super::{Charge, FREE_BYTES};
use crate::host::Host;

/// YAML has no quick way to be weighed, so it counts as JSON at its densest.
const YAML_WEIGHT_PER_BYTE: usize = 256;

/// For strangers, and for the proven.
static LARGE_BODIES: [Lane; 2] = [Lane::new(1), Lane::new(2)];
static PATTERNS: Lane = Lane::new(2);

/// A body as a value, with the charge for the memory that this takes.
pub(crate) struct Parsed {
    pub(crate) value: Result<Value, Invalid>,
    pub(crate) charge: Charge,
}

pub(crate) fn lane(is_proven: bool) -> &'static Lane {
    &LARGE_BODIES[usize::from(is_proven)]
}

/// Parsed, a body can take a hundred times its length, and it may then wait in a queue.
pub(crate) async fn parse(
    host: &Arc<Host>,
    body: Bytes,
    format: Format,
    is_proven: bool,
) -> Result<Parsed, Failure> {
    let (host, is_large) = (Arc::clone(host), body.len() > FREE_BYTES);
    let work = move || {
        let pool = host.budget.pool(is_proven);
        let mut charge = Charge::default();
        if is_large {
            let most = match format {
                Format::Json => json::weight_of_text(&body),
                _ => (body.len() * YAML_WEIGHT_PER_BYTE).min(json::WEIGHT_MAX),
            };
            charge = pool.charge_estimate(most, &body)?;
        }
        let value = format.decode(&body, host.limits.nesting_depth.get());
        let weight = value.as_ref().map_or(0, json::weight);
        charge.shrink_to(weight);
        pool.grow(&mut charge, weight)?;
        Ok(Parsed { value, charge })
    };
    lane(is_proven).run_if(is_large, work).await
}

pub(crate) fn unreadable(cause: Invalid) -> Failure {
    let explanation = format!("the body cannot be read: {:.400}", cause.to_string());
    Failure::new(400, "invalid-body", explanation)
}

pub(super) async fn validate(
    schema: &Schema,
    input: Value,
    is_proven: bool,
) -> Result<Value, Failure> {
    if !schema.is_slow_for(&input) {
        return schema.validate(&input).map(|()| input);
    }
    let lane = if schema.backtracks() { &PATTERNS } else { lane(is_proven) };
    let schema = schema.clone();
    lane.run(move || schema.validate(&input).map(|()| input)).await
}
