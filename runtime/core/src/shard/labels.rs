//! The labels by which the store finds entries of the log. They follow [`Filter::matches`].
//!
//! They are stored. After any change here, give the store's folder of labels a new name.

use std::borrow::Cow;

use agtp_model::{Timestamp, base64url};
use agtp_storage::{Entry, Label, Labels, Search};
use agtp_wire::{
    log::{Filter, Kind, SHORT_RUN_ID_BYTES},
    signed::SignedEntry,
};
use serde::{Deserialize, de::IgnoredAny};

use crate::rows::kind_of;

#[derive(Clone, Copy)]
enum Field {
    Agent,
    Kind,
    Caller,
    Principal,
    Tenant,
    Method,
    Status,
    Task,
    Run,
    Escalation,
    Setup,
    EventType,
    Response,
}

/// Every entry passes through here, so this borrows from the payload and parses little.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Payload<'a> {
    issued_at: Timestamp,
    caller_agent_id: Option<Text<'a>>,
    principal_id: Option<Text<'a>>,
    stated_principal_id: Option<Text<'a>>,
    originating_principal_id: Option<Text<'a>>,
    tenant_id: Option<Text<'a>>,
    caller_tenant_id: Option<Text<'a>>,
    method: Option<Text<'a>>,
    status: Option<u16>,
    task_id: Option<Text<'a>>,
    run_id: Option<Text<'a>>,
    step: Option<Step<'a>>,
    escalation_id: Option<Text<'a>>,
    #[serde(default)]
    further_escalations: Vec<Escalation<'a>>,
    target_id: Option<Text<'a>>,
    setup_digest: Option<Text<'a>>,
    event_type: Option<Text<'a>>,
    response_id: Option<Text<'a>>,
    prior_actions: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
struct Step<'a> {
    #[serde(borrow)]
    run_id: Text<'a>,
}

#[derive(Deserialize)]
struct Escalation<'a> {
    #[serde(borrow)]
    escalation_id: Text<'a>,
}

/// The store's [`Labeller`](agtp_storage::Labeller).
pub fn label_entry(entry: &Entry, labels: &mut Labels) {
    labels.add(Field::Agent.label(entry.stream.owner));
    labels.add(Field::Kind.label([kind_of(entry.stream) as u8]));
    let json = entry.bytes().and_then(|bytes| payload_of(kind_of(entry.stream), bytes));
    match json.as_deref().and_then(|json| serde_json::from_str::<Payload<'_>>(json).ok()) {
        Some(payload) => payload.add_to(labels),
        None => labels.add_unknown(),
    }
}

fn payload_of(kind: Kind, signed: &[u8]) -> Option<String> {
    if kind == Kind::Record {
        let encoded = str::from_utf8(signed).ok()?.split('.').nth(1)?;
        return String::from_utf8(base64url::decode(encoded)?).ok();
    }
    let line = SignedEntry::line_of(signed);
    Some(SignedEntry::parse(&line).ok()?.payload::<serde_json::Value>().ok()?.to_string())
}

impl Payload<'_> {
    fn add_to(self, labels: &mut Labels) {
        labels.add_time(seconds(self.issued_at));
        let may_have_called = self.prior_actions.is_some() || self.run_id.is_some();
        let texts = [
            (Field::Caller, self.caller_agent_id),
            (Field::Principal, self.principal_id),
            (Field::Principal, self.stated_principal_id),
            (Field::Principal, self.originating_principal_id),
            (Field::Tenant, self.tenant_id),
            (Field::Tenant, self.caller_tenant_id),
            (Field::Method, self.method),
            (Field::Task, self.task_id),
            (Field::Escalation, self.escalation_id),
            (Field::Escalation, self.target_id),
            (Field::Setup, self.setup_digest),
            (Field::EventType, self.event_type),
            (Field::Response, self.response_id.filter(|_| may_have_called)),
        ];
        let further = self.further_escalations.into_iter();
        let further = further.map(|each| (Field::Escalation, Some(each.escalation_id)));
        for (field, text) in texts.into_iter().chain(further) {
            text.into_iter().for_each(|Text(text)| labels.add(field.label(text.as_bytes())));
        }
        for Text(id) in self.run_id.into_iter().chain(self.step.map(|step| step.run_id)) {
            labels.add(run_label(&id));
        }
        self.status.iter().for_each(|status| labels.add(Field::Status.label(status.to_be_bytes())));
    }
}

/// What to ask the store for. The labels that few entries have come first.
pub(super) fn search_for(filter: &Filter) -> Search {
    let text = |field: Field, value: Option<String>| value.map(|value| field.label(value));
    let labels = [
        filter.run_id.as_deref().map(run_label),
        text(Field::Escalation, filter.escalation_id.clone()),
        text(Field::Task, filter.task.clone()),
        text(Field::Principal, filter.principal_id.clone()),
        text(Field::EventType, filter.event_type.map(|own| own.to_string())),
        filter.agent_id.map(|id| Field::Agent.label(id)),
        text(Field::Caller, filter.caller_agent_id.map(|id| id.to_string())),
        text(Field::Tenant, filter.tenant_id.map(|id| id.to_string())),
        text(Field::Method, filter.method.clone()),
        filter.status.map(|status| Field::Status.label(status.to_be_bytes())),
        filter.kind.map(|kind| Field::Kind.label([kind as u8])),
        text(Field::Setup, filter.setup_digest.map(|digest| digest.to_string())),
    ];
    Search {
        labels: labels.into_iter().flatten().collect(),
        times: filter.since.map_or(0, seconds)..=filter.until.map_or(u32::MAX, seconds),
        is_newest_first: false,
    }
}

/// Only a record that has made calls, or belongs to a run, has this label.
pub(super) fn response_label(response_id: &str) -> Label {
    Field::Response.label(response_id)
}

/// By its end, so that its short form finds it too.
fn run_label(id: &str) -> Label {
    Field::Run.label(&id.as_bytes()[id.len().saturating_sub(SHORT_RUN_ID_BYTES)..])
}

fn seconds(time: Timestamp) -> u32 {
    time.unix_seconds().clamp(0, u32::MAX.into()) as u32
}

impl Field {
    fn label(self, value: impl AsRef<[u8]>) -> Label {
        Label::new(self as u8, value)
    }
}
