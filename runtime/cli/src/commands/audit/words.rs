//! How `find` and `explain` put entries into words.

use std::collections::BTreeMap;

use agtp_model::{AgentId, Proof, Timestamp};
use agtp_wire::signed::{Event, Record};

/// What a host calls its agents.
pub(super) struct Names<'a>(pub(super) &'a BTreeMap<AgentId, String>);

impl Names<'_> {
    pub(super) fn of(&self, agent: AgentId) -> String {
        self.0.get(&agent).cloned().unwrap_or_else(|| format!("{agent:.12}"))
    }

    pub(super) fn caller(&self, record: &Record) -> String {
        match (record.caller_agent_id, record.caller_key) {
            (Some(id), _) if record.caller_proof.is_some_and(Proof::is_proven) => self.of(id),
            (Some(id), _) => format!("{} (unproven)", self.of(id)),
            (None, Some(key)) => format!("key:{key:.12}"),
            (None, None) => "anonymous".to_owned(),
        }
    }

    /// A step record tells its step, and any other its request. One run has several records of the
    /// same request, so each says which it is.
    pub(super) fn request(&self, record: &Record) -> String {
        if let Some((step, kind)) = record.step.as_ref().and_then(|step| Some((step, step.kind?))) {
            let name = self.in_path(step.name.as_deref().unwrap_or_default());
            return format!("step {}: {kind} {name}", step.number).trim_end().to_owned();
        }
        let Some(method) = &record.method else { return "an unreadable request".to_owned() };
        let remark = match (record.decision, &record.step) {
            (Some(decision), _) => format!(" ({decision})"),
            (_, Some(step)) if step.undo => format!(" (undoes step {})", step.number),
            (_, Some(step)) => format!(" (sent by step {})", step.number),
            _ if record.run_records.is_some() => " (the run's result)".to_owned(),
            _ if record.repeat_of.is_some() => " (a repeat, which did not run)".to_owned(),
            _ => String::new(),
        };
        let peer = record.peer.as_ref().map(|peer| format!("agtp://{peer}")).unwrap_or_default();
        format!(
            "{method} {peer}{}{remark}",
            self.in_path(record.path.as_deref().unwrap_or_default())
        )
    }

    fn in_path(&self, path: &str) -> String {
        let named = |segment: &str| segment.parse().ok().and_then(|id| self.0.get(&id).cloned());
        let segments = path.split('/').map(|own| named(own).unwrap_or_else(|| own.to_owned()));
        Vec::from_iter(segments).join("/")
    }

    /// Who is proven to have made an event.
    pub(super) fn author(&self, event: &Event) -> String {
        match event.authorized_by.split_once(':') {
            Some(("admin", name_and_id)) => {
                format!("admin:{}", name_and_id.split('/').next().unwrap_or_default())
            }
            Some(("agent", id)) if let Ok(id) = id.parse() => self.of(id),
            Some(("key", fingerprint)) => format!("key:{fingerprint:.12}"),
            _ => event.authorized_by.clone(),
        }
    }

    /// What an event says beyond its type.
    pub(super) fn details(&self, event: &Event) -> String {
        let tenant = event.tenant_id.filter(|_| event.setup_digest.is_some());
        let parts = [
            event.subject_agent_id.or(tenant).map(|agent| self.of(agent)),
            event.setup_digest.or(event.version).map(|digest| format!("setup {digest}")),
            event
                .principal_hash
                .map(|hash| format!("the principal with the keyed hash {hash:.12}")),
            event.erased_records.map(|count| format!("the bodies of {count} records")),
            event.previous_log_origin.as_ref().map(|origin| format!("continues {origin}")),
            event.restore.map(|it| {
                format!("from {} entries with the root {}", it.backup.size, it.backup.root)
            }),
            event.reason.clone(),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join(", ")
    }
}

/// To the second.
pub(super) fn time(moment: Timestamp) -> String {
    format!("{:.19}Z", moment.to_string())
}

/// Whom it was for. A PURCHASE may only state that.
pub(super) fn principal(record: &Record) -> Option<String> {
    let stated = || record.stated_principal_id.as_ref().map(|id| format!("{id} (stated)"));
    record.principal_id.clone().or_else(stated).or(record.originating_principal_id.clone())
}
