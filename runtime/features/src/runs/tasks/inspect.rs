//! INSPECT with `a2a`: a caller's own tasks with one agent, as A2A asks for them.

use std::sync::Arc;

use agtp_core::{
    failures::invalid,
    request::{CallerKey, Method, MethodCall, Reply, Viewer},
    setup::MethodSpec,
};
use agtp_model::{AgentId, Failure, RunStatus, Timestamp, json};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::view::{Detail, Task, TaskState, TaskStatus};
use crate::runs::{
    Runs,
    inspect::not_found,
    rows::{ListPlace, RunSummary, newest_first},
    task_rows::{LISTS, list_of},
};

const PAGE_SIZE_DEFAULT: usize = 50;
const PAGE_SIZE_MAX: usize = 100;
const PAGE_WEIGHT_MAX: usize = 2 * 1024 * 1024;
/// How many tasks one request looks at, to fill its page and to count.
const LOOKED_AT_MAX: usize = 10_000;

#[derive(Deserialize, JsonSchema)]
struct Input {
    /// The parameters of A2A's GetTask, or with no `id` those of ListTasks.
    a2a: Map<String, Value>,
    /// With an `id`: wait until the task has another status than this one.
    known: Option<Map<String, Value>>,
    /// With `known` and `Accept-Stream`: the number of the last chunk that the caller has.
    after: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Query {
    id: Option<String>,
    history_length: Option<usize>,
    context_id: String,
    status: Option<TaskState>,
    status_timestamp_after: Option<Timestamp>,
    page_size: Option<usize>,
    page_token: String,
    include_artifacts: bool,
}

/// INSPECT: shows the caller's A2A tasks.
pub(crate) fn task_method() -> Method<Arc<Runs>> {
    let spec = MethodSpec::new(
        "INSPECT",
        &["/agents/{agent}"],
        "Shows the caller's A2A tasks with an agent.",
    );
    Method::new(
        MethodSpec { chosen_by: &["a2a"], works_out_of_service: |_| true, ..spec },
        Runs::inspect_tasks,
    )
}

impl Runs {
    async fn inspect_tasks(
        self: &Arc<Self>,
        input: Input,
        mut call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let malformed = |cause: serde_json::Error| invalid(format!("{:.400}", cause.to_string()));
        let query: Query = serde_json::from_value(input.a2a.into()).map_err(malformed)?;
        let known = input.known.map(|known| serde_json::from_value::<TaskStatus>(known.into()));
        let viewer = Viewer::of(&call);
        let owner = viewer.caller.clone().ok_or_else(not_found)?;
        let agent = call.subject(&self.shard.view(), None)?.id();
        if let Some((id, known)) = query.id.as_ref().zip(known.transpose().map_err(malformed)?) {
            self.own_task(id, &owner, agent)?;
            self.follow_until(id, input.after, |run| is_news(run, &known), &viewer, &mut call)
                .await?;
        }
        let read = move |this: &Self| match &query.id {
            Some(id) => {
                let detail = Detail { has_artifacts: true, ..query.detail() };
                Ok(json!(Task::of(&this.shard, this.own_task(id, &owner, agent)?, detail)?))
            }
            None => this.list_tasks(&query, &owner, agent),
        };
        self.node.run_blocking(call.caller.is_proven, self, read).await.map(Reply::result)
    }

    /// Another's task is not found, so that its id says nothing.
    fn own_task(&self, id: &str, owner: &CallerKey, agent: AgentId) -> Result<RunSummary, Failure> {
        let is_own =
            |run: &RunSummary| run.task.is_some() && run.owner == *owner && run.agent() == agent;
        self.summary(id)?.filter(is_own).ok_or_else(not_found)
    }

    /// Those that changed last come first.
    fn list_tasks(
        &self,
        query: &Query,
        owner: &CallerKey,
        agent: AgentId,
    ) -> Result<Value, Failure> {
        let page_size = query.page_size.unwrap_or(PAGE_SIZE_DEFAULT);
        if !(1..=PAGE_SIZE_MAX).contains(&page_size) {
            return Err(invalid(format!(
                "pageSize is out of range; give from 1 to {PAGE_SIZE_MAX}"
            )));
        }
        let after = Some(&query.page_token).filter(|token| !token.is_empty());
        let after = after.map(|token| token.parse::<ListPlace>()).transpose();
        let after = after.map_err(|_| {
            invalid("pageToken is not from this list; send the one that its last page gave")
        })?;
        let list =
            list_of(owner, agent, Some(query.context_id.as_str()).filter(|id| !id.is_empty()));
        let oldest = query.status_timestamp_after.map_or(i64::MAX, newest_first);
        let places = |after: Option<&ListPlace>| {
            let range =
                LISTS.under(list).after(after.map(|place| (list, place.time, place.id.as_str())));
            let places = self
                .shard
                .rows()
                .keys(range)
                .map(|key| key.map(|(_, time, id)| ListPlace { time, id }));
            places.take_while(|place| place.as_ref().map_or(true, |place| place.time <= oldest))
        };
        let wanted = query.status.filter(|state| *state != TaskState::Unspecified);
        let matching = |place: &ListPlace| {
            let passes = |run: &RunSummary| {
                run.owner == *owner && wanted.is_none_or(|state| state == TaskState::of(run))
            };
            Ok::<_, Failure>(self.summary(&place.id)?.filter(passes))
        };

        let mut total = 0;
        for place in places(None).take(LOOKED_AT_MAX) {
            total += usize::from(wanted.is_none() || matching(&place?)?.is_some());
        }
        let (mut tasks, mut weight) = (Vec::new(), 0);
        let (mut last, mut next_page) = (None::<ListPlace>, None);
        for (looked_at, place) in places(after.as_ref()).enumerate() {
            let place = place?;
            let run = matching(&place)?;
            let is_full = tasks.len() == page_size || weight > PAGE_WEIGHT_MAX;
            if looked_at == LOOKED_AT_MAX || (is_full && run.is_some()) {
                next_page = last.map(|last| format!("{}:{}", last.time, last.id));
                break;
            } else if let Some(run) = run {
                let task = json!(Task::of(&self.shard, run, query.detail())?);
                weight += json::weight(&task);
                tasks.push(task);
            }
            last = Some(place);
        }
        Ok(
            json!({"tasks": tasks, "nextPageToken": next_page.unwrap_or_default(), "pageSize": page_size, "totalSize": total}),
        )
    }
}

impl Query {
    fn detail(&self) -> Detail {
        Detail {
            messages: self.history_length.unwrap_or(usize::MAX),
            has_artifacts: self.include_artifacts,
        }
    }
}

/// A task that goes on working has no news, whatever its run does meanwhile.
fn is_news(run: &RunSummary, known: &TaskStatus) -> bool {
    let state = TaskState::of(run);
    let has_changed = run.task.as_ref().map(|task| task.changed_at.to_string())
        != known.timestamp.map(|time| time.to_string());
    state != known.state
        || (has_changed && (state != TaskState::Working || run.status == RunStatus::Blocked))
}
