//! What is stored beside a run that is an A2A task: its place in its client's lists, and its messages.

use agtp_core::{
    error::StoreError,
    request::{CallerKey, TaskMessage},
    rows::Table,
    shard::Transaction,
};
use agtp_model::{AgentId, Digest};
use bytes::Bytes;
use serde_json::{Value, json};

use super::rows::{RunKey, RunSummary, TaskNote, newest_first};

/// A task's history has only its latest messages.
const MESSAGES_KEPT_MAX: u32 = 32;

/// By [`list_of`], [`newest_first`] of the last change, and id: nothing.
pub(super) const LISTS: Table<(Digest, i64, String), ()> = Table::shared(b"task-lists/");
/// By task and number.
pub(super) const MESSAGES: Table<(RunKey, u32), Value> = Table::shared(b"task-messages/");
/// By task and the hash of a `messageId`: nothing.
pub(super) const MESSAGE_IDS: Table<(RunKey, Digest), ()> = Table::shared(b"task-message-ids/");
/// By task: the response of its one turn, if that is too large to read while it is sealed.
pub(super) const LARGE_RESPONSES: Table<RunKey, Bytes> = Table::shared(b"task-responses/");

/// Names one client's tasks with one agent: all, or those of one conversation.
pub(super) fn list_of(owner: &CallerKey, agent: AgentId, context_id: Option<&str>) -> Digest {
    Digest::of(json!([owner.agent, owner.principal, agent, context_id]).to_string())
}

/// Makes a new run a task. The caller saves the summary.
pub(super) fn begin(tx: &mut Transaction<'_>, run: &mut RunSummary, message: &TaskMessage) {
    run.task = Some(TaskNote {
        context_id: message.context_id.clone(),
        changed_at: tx.now,
        messages: 0,
        answered_chunk: 0,
    });
    note_change(tx, run);
    add_message(tx, run, &message.message_id, &message.kept);
}

/// Moves a task to the top of its lists. The caller saves the summary.
pub(super) fn note_change(tx: &mut Transaction<'_>, run: &mut RunSummary) {
    places(run).for_each(|(list, time)| tx.delete(&LISTS.key((list, time, &run.id))));
    run.task.iter_mut().for_each(|task| task.changed_at = tx.now);
    places(run).for_each(|(list, time)| tx.put(&LISTS.key((list, time, &run.id)), &()));
}

/// The caller saves the summary.
pub(super) fn add_message(
    tx: &mut Transaction<'_>,
    run: &mut RunSummary,
    id: &str,
    message: &Value,
) {
    let Some(task) = &mut run.task else { return };
    let key = RunKey::of(&run.id);
    tx.put(&MESSAGE_IDS.key((key, Digest::of(id))), &());
    tx.put(&MESSAGES.key((key, task.messages)), message);
    task.messages
        .checked_sub(MESSAGES_KEPT_MAX)
        .inspect(|oldest| tx.delete(&MESSAGES.key((key, *oldest))));
    task.messages += 1;
}

/// Removes up to `most` of a task's rows, and returns how many. Fewer means that none is left.
pub(super) fn forget(
    tx: &mut Transaction<'_>,
    run: &RunSummary,
    most: usize,
) -> Result<usize, StoreError> {
    let Some(task) = &run.task else { return Ok(0) };
    let key = RunKey::of(&run.id);
    places(run).for_each(|(list, time)| tx.delete(&LISTS.key((list, time, &run.id))));
    for number in task.messages.saturating_sub(MESSAGES_KEPT_MAX)..task.messages {
        tx.delete(&MESSAGES.key((key, number)));
    }
    tx.delete(&LARGE_RESPONSES.key(key));
    let ids = tx.keys(MESSAGE_IDS.under(key), most)?;
    ids.iter().for_each(|id| tx.delete(&MESSAGE_IDS.key(*id)));
    Ok(ids.len())
}

fn places(run: &RunSummary) -> impl Iterator<Item = (Digest, i64)> {
    run.task.iter().flat_map(|task| {
        [None, Some(task.context_id.as_str())].map(|context| {
            (list_of(&run.owner, run.agent(), context), newest_first(task.changed_at))
        })
    })
}
