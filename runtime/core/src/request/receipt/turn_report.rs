//! What a turn has done that its failure would not undo.

use agtp_model::{Cost, Failure, SideEffects};
use agtp_wire::signed::{PriorAction, StreamHash};
use serde_json::json;

/// A turn's calls, chunks and cost, for its record.
#[derive(Clone, Default)]
pub struct TurnReport {
    /// How many calls it has begun. Some may not have ended.
    pub calls_begun: usize,
    /// The calls that have ended.
    pub calls: Vec<EndedCall>,
    /// What a call beyond the host has done, if there was one.
    pub outside: Option<SideEffects>,
    /// How an upstream's answer breaks the output schema, if it does.
    pub drift: Option<String>,
    /// The headers of that answer that go on to the caller. A link to the same path is `<?…>`.
    pub upstream_headers: Vec<(String, String)>,
    /// The chunks that it has streamed.
    pub chunks: StreamHash,
    /// The cost that its handler has reported.
    pub cost: Cost,
    /// The refusal of a cost that the budget did not cover. The turn ends with it.
    pub overspent: Option<Failure>,
}

/// One of a turn's calls to another agent.
#[derive(Clone)]
pub struct EndedCall {
    /// Its record.
    pub record: PriorAction,
    /// Its status.
    pub status: u16,
    /// What it did.
    pub side_effects: SideEffects,
}

impl TurnReport {
    pub(super) fn side_effects(&self) -> SideEffects {
        let any = |effects| {
            self.outside == Some(effects)
                || self.calls.iter().any(|call| call.side_effects == effects)
        };
        if any(SideEffects::Committed) {
            SideEffects::Committed
        } else if any(SideEffects::Unknown) || self.calls.len() < self.calls_begun {
            SideEffects::Unknown
        } else {
            SideEffects::None
        }
    }

    /// Adds to a failure what stands in spite of it.
    pub(super) fn explain(&self, mut failure: Failure) -> Failure {
        if self.calls_begun == 0 && self.outside.is_none() {
            return failure;
        }
        failure.side_effects = self.side_effects();
        // An upstream that asks for a repeat may have acted all the same. Its caller is told both.
        let is_upstreams_word =
            self.calls_begun == 0 && failure.side_effects == SideEffects::Unknown;
        if failure.side_effects != SideEffects::None && !is_upstreams_word {
            failure.retryable = false;
            failure.details.remove("retry_after");
        }
        if self.calls_begun == 0 {
            return failure;
        }
        let show = |EndedCall { record, status, .. }: &EndedCall| json!({"agent_id": record.agent_id, "audit_id": record.audit_id, "status": status});
        failure.with("calls", Vec::from_iter(self.calls.iter().map(show)))
    }
}
