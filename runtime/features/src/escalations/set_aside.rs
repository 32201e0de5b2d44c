//! Work that keeps crashing the host is set aside, and an escalation asks the operator whether to
//! try it again or to give it up.

use agtp_core::{
    ids::new_id,
    request::CallerKey,
    shard::{BackgroundWork, CRASHES_MAX, Shard, Transaction, UnderWay},
};
use agtp_model::{Escalation, EscalationReason, Failure, Priority, Timestamp};
use serde_json::{Value, json};

use super::{
    escalation::{EscalationOrigin, find, raise},
    rows::{EscalationRow, Verdict},
};

/// What is to become of a piece of background work.
#[derive(PartialEq, Eq)]
pub(crate) enum NextAction {
    Run,
    /// The operator has been asked, and has not answered.
    Wait,
    GiveUp,
}

/// Sets work aside if it has crashed too often, or follows the operator's answer. `details` helps the
/// operator to decide.
pub(crate) fn next_action(
    shard: &Shard,
    under_way: &UnderWay,
    details: Value,
) -> Result<NextAction, Failure> {
    let work = under_way.work();
    let asked = work.escalation_key();
    let crashes = work.crashes(shard.rows())?;
    if crashes < CRASHES_MAX && shard.rows().value_bytes(&asked)?.is_none() {
        return Ok(NextAction::Run);
    }
    shard.transaction(|tx| match escalation_about(tx, work)?.map(|row| row.verdict()) {
        Some(None) => Ok(NextAction::Wait),
        Some(Some(Verdict::Accepted)) => {
            tx.delete(&asked);
            tx.delete(&work.crashes_key());
            Ok(NextAction::Run)
        }
        // The answer stands until the work has ended, unless ending it crashes too.
        Some(Some(Verdict::Rejected)) if crashes < 2 * CRASHES_MAX => {
            under_way.set_given_up(true);
            Ok(NextAction::GiveUp)
        }
        _ => {
            tx.put(&work.crashes_key(), &CRASHES_MAX);
            ask_operator(tx, work, details);
            Ok(NextAction::Wait)
        }
    })
}

/// Whether the operator has been asked about this work, and has answered.
pub(crate) fn is_decided(tx: &mut Transaction<'_>, work: &BackgroundWork) -> Result<bool, Failure> {
    Ok(escalation_about(tx, work)?.is_some_and(|row| row.decision.is_some()))
}

/// Asks the operator. If that fails, it is tried again whenever the work is next taken up.
pub(crate) fn ask_operator(tx: &mut Transaction<'_>, work: &BackgroundWork, details: Value) {
    let context = json!({
        "problem": "this work keeps crashing, or was under way in three crashes of the host, so it is set aside",
        "remedy": "approve to try it again, or reject to give it up",
        "work": work,
        "details": details,
    });
    let id = new_id();
    tx.put(&work.escalation_key(), &id);
    let raised = alert_operator(tx, id.clone(), EscalationOrigin::SetAside(work.clone()), context);
    tracing::error!(
        work = %json!(work),
        escalation = id,
        escalation_failure = raised.err().map(tracing::field::display),
        "work is set aside for the operator"
    );
}

/// Raises an urgent escalation from the host itself, which waits for as long as any can.
pub(crate) fn alert_operator(
    tx: &mut Transaction<'_>,
    id: String,
    origin: EscalationOrigin,
    context: Value,
) -> Result<(), Failure> {
    let escalation = Escalation::new(EscalationReason::ResourceUnavailable, context)
        .priority(Priority::Urgent)
        .deadline(Timestamp::NEVER);
    let host = CallerKey::in_person(tx.view.host_id());
    raise(tx, id, &host, origin, escalation, None).map(drop)
}

fn escalation_about(
    tx: &mut Transaction<'_>,
    work: &BackgroundWork,
) -> Result<Option<EscalationRow>, Failure> {
    tx.get(&work.escalation_key())?.map_or(Ok(None), |id| find(tx, &id))
}
