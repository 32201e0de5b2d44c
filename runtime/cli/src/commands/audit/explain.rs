//! `agtp-host audit explain`.

use std::time::Duration;

use agtp_audit::{Approval, Explained, Signed, Story};
use agtp_model::{AgentId, Digest, Proof};
use agtp_wire::signed::{Event, Record};
use clap::Args;
use serde_json::json;

use super::words::{Names, principal, time};
use crate::{
    connect::{HostFlags, ProofBy},
    output::Output,
    stop::Stop,
};

#[derive(Args)]
pub(crate) struct Explain {
    /// An Audit-ID or its first 8 digits or more, the id of a run, or that of an escalation
    id: String,
    #[command(flatten)]
    host: HostFlags,
}

/// Lines under labels.
#[derive(Default)]
struct Page(Vec<String>);

impl Explain {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        let uri = "/".parse()?;
        let client = self.host.client(&uri, ProofBy::Signature)?;
        let explained = agtp_audit::explain(&client, &uri, &self.id).await?;
        output.result(&json!(explained), || match &explained {
            Explained::Request(story) => tell(story).0,
            Explained::Event { event, names } => tell_event(event, &Names(names)).0,
        });
        Ok(())
    }
}

fn tell(story: &Story) -> Page {
    let names = Names(&story.names);
    let record = &story.record.payload;
    let path = |agents: &[AgentId]| {
        let all = Vec::from_iter(agents.iter().map(|agent| names.of(*agent)));
        (!all.is_empty()).then(|| all.join(" → "))
    };
    let mut whole_line = story.causes.iter().map(|cause| &cause.payload).chain([record]).rev();
    let mut page = Page::default();
    page.add("Request", [names.request(record)]);
    let answer = format!("{} from {}", record.status, names.of(record.agent_id));
    page.add("Answer", [format!("{answer}, at {}", time(record.issued_at))]);
    let ends_its_run = |each: &&Signed<Record>| {
        let other = &each.payload;
        other.run_id.is_some()
            && other.run_id == record.run_id
            && other.status != 202
            && other.parent_response_id.as_ref() == Some(&record.response_id)
            && other.step == record.step
    };
    if record.status == 202 && record.run_id.is_some() {
        let end =
            story.work.iter().find(ends_its_run).map(|Signed { audit_id, payload, .. }| {
                format!("{}, at {}, in {audit_id:.12}", payload.status, time(payload.issued_at))
            });
        page.add(
            "Result",
            end.or(Some("none that you may read: its run may be under way".to_owned())),
        );
    }
    page.add("Audit-ID", [story.record.audit_id.to_string()]);
    page.add("Run", record.run_id.clone().or(record.step.as_ref().map(|step| step.run_id.clone())));
    page.add("Task", record.task_id.clone());
    page.add("Asked by", [format!("{}, {}", names.caller(record), proof(story))]);
    page.add("For", whole_line.clone().find_map(principal));
    page.add("Through", path(&record.via_agent_ids));
    page.add("Delegation", whole_line.find_map(|each| path(&each.delegation_agent_ids)));
    page.add("Scope", record.scope.as_ref().map(ToString::to_string).filter(|it| !it.is_empty()));
    page.add("Caused by", story.causes.iter().map(|cause| line(cause, &names)));
    page.add("Approval", story.approvals.iter().flat_map(|each| tell_approval(each, &names)));
    let caveat = "these were decided earlier in its task, and may have been about something else";
    let earlier = story.task_approvals.iter().flat_map(|each| tell_approval(each, &names));
    let caveat = (!story.task_approvals.is_empty()).then(|| caveat.to_owned());
    page.add("In its task", caveat.into_iter().chain(earlier));
    let is_a_decision = record.decision.is_some();
    page.add(
        if is_a_decision { "Its run" } else { "Work" },
        story.work.iter().map(|each| line(each, &names)),
    );
    page.add("Cost", (!story.cost.is_empty()).then(|| story.cost.to_string()));
    page.add("Code", tell_setups(story, |record| record.setup_digest, &names));
    page.add("Host", tell_setups(story, |record| record.host_setup_digest, &names));
    let all = [&story.record].into_iter().chain(&story.work);
    let kept = all.filter_map(|Signed { audit_id, payload, .. }| {
        let until = payload.issued_at.plus(Duration::from_secs(payload.bodies_kept_seconds?));
        Some(format!(
            "`agtp-host audit bodies {audit_id:.12}` has them until {}, unless they are erased",
            time(until)
        ))
    });
    page.add("Bodies", kept);
    let more = "there is more than fits in one answer; list it with `agtp-host audit find --run`";
    page.add("Left out", story.is_cut_short.then(|| more.to_owned()));
    page
}

fn proof(story: &Story) -> String {
    let record = &story.record.payload;
    if let Some(kept) = record.request_signature.as_ref().filter(|_| story.is_signed_by_caller) {
        return format!("who signed it with the key {}", kept.key);
    }
    let how = match record.caller_proof {
        _ if record.caller_agent_id.is_none() && record.caller_key.is_some() => {
            "by its certificate"
        }
        Some(Proof::Hosted) => "from its own handler",
        Some(Proof::HomeHost) => "on the word of its own host",
        Some(Proof::Gateway) => "over HTTP",
        Some(Proof::Console) => "in the console",
        Some(proof) if !proof.is_proven() => "with no proof",
        _ if record.parent_response_id.is_some() => "as proven for the request that led to it",
        Some(Proof::Certificate) => "by its certificate",
        _ => "by a signature that only the host could check",
    };
    how.to_owned()
}

fn line(Signed { audit_id, payload: record, .. }: &Signed<Record>, names: &Names<'_>) -> String {
    let cost =
        if record.cost.is_empty() { String::new() } else { format!(", cost {}", record.cost) };
    let by = match record.step.as_ref().and_then(|step| step.kind) {
        Some(_) => String::new(),
        None => format!(" by {}", names.caller(record)),
    };
    format!("{audit_id:.12}  {}  {}{by}{cost}", record.status, names.request(record))
}

fn tell_approval(approval: &Approval, names: &Names<'_>) -> Vec<String> {
    let mut lines = Vec::from_iter(approval.decisions.iter().filter_map(|signed| {
        let record = &signed.payload;
        let on_behalf = principal(record).map(|id| format!(" for {id}"));
        let who = names.caller(record) + &on_behalf.unwrap_or_default();
        let at = time(record.issued_at);
        Some(format!("{} by {who}, at {at}, in {:.12}", record.decision?, signed.audit_id))
    }));
    if lines.is_empty() {
        lines.push(
            "no decision that you may read: it may be waiting, have expired, or be in a peer's log"
                .to_owned(),
        );
    }
    let raised =
        approval.raised.as_ref().map(|raised| format!(", raised in {:.12}", raised.audit_id));
    lines.push(format!("  escalation {}{}", approval.escalation_id, raised.unwrap_or_default()));
    lines.push(format!("  context_hash {}", approval.context_hash));
    lines.extend(approval.context.as_ref().map(|context| format!("  context {context}")));
    lines.extend(approval.reason.as_ref().map(|reason| format!("  reason: {reason}")));
    lines
}

/// A run may outlast a deploy, and a call may go to another tenant, so there can be several.
fn tell_setups(story: &Story, of: fn(&Record) -> Option<Digest>, names: &Names<'_>) -> Vec<String> {
    let mut answered = Vec::<(Digest, Vec<String>)>::new();
    for Signed { audit_id, payload, .. } in [&story.record].into_iter().chain(&story.work) {
        let id = format!("{audit_id:.12}");
        match answered.iter_mut().find(|(digest, _)| Some(*digest) == of(payload)) {
            Some((_, ids)) => ids.push(id),
            None => answered.extend(of(payload).map(|digest| (digest, vec![id]))),
        }
    }
    let mut lines = Vec::new();
    for (digest, ids) in &answered {
        lines.push(digest.to_string());
        lines.extend((answered.len() > 1).then(|| format!("  answered {}", ids.join(", "))));
        let mut events = story.setups.iter().map(|signed| &signed.payload);
        let Some(event) = events.find(|event| event.setup_digest == Some(*digest)) else {
            continue;
        };
        let at = time(event.issued_at);
        let by = names.author(event);
        lines.push(format!("  first in service at {at}: {} by {by}", event.event_type));
        lines.extend(parts(event).map(|part| format!("  {part}")));
    }
    lines
}

fn tell_event(Signed { audit_id, payload: event, .. }: &Signed<Event>, names: &Names<'_>) -> Page {
    let mut page = Page::default();
    let what = format!("{} of {}", event.event_type, names.of(event.agent_id));
    page.add("Event", [format!("{what}, at {}", time(event.issued_at))]);
    page.add("Audit-ID", [audit_id.to_string()]);
    page.add("Made by", [event.authorized_by.clone()]);
    page.add("Actor", event.actor.as_ref().map(|actor| format!("{actor}, as the request claimed")));
    page.add("Details", Some(names.details(event)).filter(|details| !details.is_empty()));
    page.add("Made of", parts(event));
    page
}

fn parts(event: &Event) -> impl Iterator<Item = String> {
    event
        .setup_parts
        .iter()
        .flat_map(|parts| &parts.0)
        .map(|(name, hash)| format!("{hash}  {name}"))
}

impl Page {
    /// A label with no lines is left out.
    fn add(&mut self, mut label: &str, lines: impl IntoIterator<Item = String>) {
        self.0.extend(
            lines.into_iter().map(|line| format!("{:12}{line}", std::mem::take(&mut label))),
        );
    }
}
