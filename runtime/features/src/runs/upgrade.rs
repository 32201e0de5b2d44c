//! Gives the runs of an earlier release their statuses, indexes and counts.

use std::{collections::HashMap, sync::Arc};

use agtp_core::{
    error::StoreError,
    rows::{Expiring, Rows},
};
use agtp_storage::{Batch, Store};

use super::rows::{
    AGENT_COUNTS, BY_AGENT, BY_STATUS, CALLER_COUNTS, CHILDREN, RUNNING, RunKey, RunStatus,
    SUMMARIES, TOTAL_COUNT, newest_first,
};

/// An open run is queued, and finds out what it waits for when it is next driven. This can be repeated.
pub fn index_stored_runs(store: &Arc<Store>) -> Result<(), StoreError> {
    let rows = Rows::of(store);
    let mut by_agent = HashMap::<_, usize>::new();
    let mut by_caller = HashMap::<_, usize>::new();
    for row in rows.values(SUMMARIES.all()) {
        let Expiring { until, value: mut summary } = row?;
        let mut batch = Batch::default();
        let id = summary.id.clone();
        summary.status = match &summary.end {
            Some((Ok(_), _)) => RunStatus::Completed,
            Some((Err(_), _)) => RunStatus::Failed,
            None => {
                let run = rows.require(&RUNNING.key(&id))?;
                summary.answered_by = Some(run.agent());
                summary.parent = run.parent().cloned();
                run.parent().inspect(|parent| {
                    CHILDREN.key((RunKey::of(parent), &id)).put_in(&mut batch, &())
                });
                *by_agent.entry(run.agent()).or_default() += 1;
                *by_caller.entry((run.owner.agent, run.owner.is_proven)).or_default() += 1;
                RunStatus::Queued
            }
        };
        let time = newest_first(summary.started_at);
        BY_STATUS.key((summary.status as u8, time, &id)).put_in(&mut batch, &());
        BY_AGENT.key((summary.agent(), time, &id)).put_in(&mut batch, &());
        SUMMARIES.key(&id).put_in(&mut batch, &Expiring { until, value: summary });
        store.commit(batch)?;
    }
    let total = (!by_agent.is_empty()).then(|| (TOTAL_COUNT.key(()), by_agent.values().sum()));
    let of_agents = by_agent.into_iter().map(|(agent, count)| (AGENT_COUNTS.key(agent), count));
    let of_callers =
        by_caller.into_iter().map(|(caller, count)| (CALLER_COUNTS.key(caller), count));
    for (key, count) in of_agents.chain(of_callers).chain(total) {
        let mut batch = Batch::default();
        key.put_in(&mut batch, &count);
        store.commit(batch)?;
    }
    Ok(())
}
