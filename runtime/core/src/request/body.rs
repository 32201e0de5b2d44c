//! Reads and validates what callers send. Memory for anything large is reserved first, and it is
//! handled off the arbiters.

use std::sync::Arc;

use agtp_agent::hosting::Lane;
use agtp_model::{Failure, Invalid, Schema, json};
use agtp_wire::body::Format;
use bytes::Bytes;
use serde_json::Value;

use crate::node::{FREE_BYTES, Node, Reservation};

/// YAML has no quick way to be weighed, so it counts as JSON at its densest.
const YAML_WEIGHT_PER_BYTE: usize = 256;

/// For strangers, and for the proven.
static LARGE_BODIES: [Lane; 2] = [Lane::new(1), Lane::new(2)];
static PATTERNS: Lane = Lane::new(2);

/// A body as a value, with the reservation for the memory that this takes.
pub struct ParsedBody {
    /// The body, or why it cannot be read.
    pub value: Result<Value, Invalid>,
    /// The memory that it takes.
    pub reservation: Reservation,
}

/// The threads on which large bodies are parsed and validated.
pub fn body_lane(is_proven: bool) -> &'static Lane {
    &LARGE_BODIES[usize::from(is_proven)]
}

/// Parsed, a body can take a hundred times its length, and it may then wait in a queue.
pub async fn parse_body(
    node: &Arc<Node>,
    body: Bytes,
    format: Format,
    is_proven: bool,
) -> Result<ParsedBody, Failure> {
    let node = Arc::clone(node);
    let is_large = body.len() > FREE_BYTES;
    let work = move || {
        let pool = node.memory().pool(is_proven);
        let mut reservation = Reservation::default();
        if is_large {
            let most = match format {
                Format::Json => json::weight_of_text(&body),
                _ => (body.len() * YAML_WEIGHT_PER_BYTE).min(json::WEIGHT_MAX),
            };
            reservation = pool.reserve_estimate(most, &body)?;
        }
        let value = format.decode(&body, node.limits().nesting_depth.get());
        let weight = value.as_ref().map_or(0, json::weight);
        reservation.shrink_to(weight);
        pool.grow(&mut reservation, weight)?;
        Ok(ParsedBody { value, reservation })
    };
    body_lane(is_proven).run_if(is_large, work).await
}

/// The refusal of a body that could not be parsed.
pub fn unreadable_body(cause: Invalid) -> Failure {
    let explanation = format!("the body cannot be read: {:.400}", cause.to_string());
    Failure::new(400, "invalid-body", explanation)
}

/// Holds input to a schema, off the arbiters if that may be slow.
pub async fn validate_input(
    schema: &Schema,
    input: Value,
    is_proven: bool,
) -> Result<Value, Failure> {
    if !schema.is_slow_for(&input) {
        return schema.validate(&input).map(|()| input);
    }
    let lane = if schema.is_always_slow() { &PATTERNS } else { body_lane(is_proven) };
    let schema = schema.clone();
    lane.run(move || schema.validate(&input).map(|()| input)).await
}
