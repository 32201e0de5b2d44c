//! The faults in `agtp-server.toml` that its types alone do not rule out.

use agtp_workers::Language;

use super::{AgentTemplate, Config, INVENTORIES};

/// A look-up may take five seconds more, and a revocation must hold within a minute.
const PEER_RECHECK_SECONDS_MAX: usize = 55;
/// Each member's copy is written under one lock.
const GROUP_MEMBERS_MAX: usize = 1000;

/// Beyond this, reading a body would take more stack than is safe.
const NESTING_DEPTH_MAX: usize = 120;
/// The store must be able to grow a few times more, for the work that is under way.
const FREE_BYTES_LEAST: u64 = 16 * 1024 * 1024;
/// An epoch's index is held in memory until it is full.
const EPOCH_ENTRIES_MAX: usize = 1024 * 1024;

impl Config {
    pub(super) fn check(&self, mut refuse: impl FnMut(&[&str], &str)) {
        self.check_bridges(&mut refuse);
        self.check_reach(&mut refuse);
        let is_printable =
            |id: &String| (1..=256).contains(&id.len()) && id.bytes().all(|b| b.is_ascii_graphic());
        if !self.server.server_id.iter().all(is_printable) {
            refuse(
                &["server_id"],
                "server_id goes into a header; give 1 to 256 ASCII characters with no space",
            );
        }
        if self.server.operator.as_ref().is_some_and(|name| !(1..=256).contains(&name.len())) {
            refuse(
                &["operator"],
                "[server] operator is the default owner of agents; give 1 to 256 bytes",
            );
        }
        for language in Language::ALL
            .into_iter()
            .filter(|language| self.workers(*language).has_half_an_identity())
        {
            refuse(
                &[language.key()],
                &format!("[{}] has only one of uid and gid; give both", language.key()),
            );
        }
        for (name, template) in &self.templates {
            if template.create_on_call
                && (template.name_prefix.is_empty()
                    || template.kind.is_none()
                    || template.callers.is_some())
            {
                let fault = "an agent that a call creates serves only that caller; give the template a kind and a name_prefix, and no callers";
                refuse(&["templates", name, "create_on_call"], fault);
            }
            if name.len() > 128 || template.scope.covers(&AgentTemplate::register_scope()) {
                let fault = format!(
                    "[templates.{name:.128}] has too long a name, or grants agents:register, which would defeat its quota; change that"
                );
                refuse(&["templates", name], &fault);
            }
        }
        if !self
            .policies
            .builtins
            .overridden
            .iter()
            .all(|path| INVENTORIES.contains(&path.as_str()))
        {
            refuse(
                &["builtins", "override"],
                &format!("override names no built-in; choose from {}", INVENTORIES.join(", ")),
            );
        }
        for (name, _) in self
            .groups
            .iter()
            .filter(|(_, members)| !(1..=GROUP_MEMBERS_MAX).contains(&members.len()))
        {
            refuse(
                &["groups", name],
                &format!("a group has 1 to {GROUP_MEMBERS_MAX} members; change {name:.128}"),
            );
        }
        if self.limits.peer_recheck_seconds.get() > PEER_RECHECK_SECONDS_MAX {
            refuse(
                &["peer_recheck_seconds"],
                &format!(
                    "a revocation must hold within a minute; give {PEER_RECHECK_SECONDS_MAX} or less"
                ),
            );
        }
        if self.storage.free_bytes_min < FREE_BYTES_LEAST {
            refuse(
                &["free_bytes_min"],
                &format!(
                    "free_bytes_min leaves no room for work under way; give {FREE_BYTES_LEAST} or more"
                ),
            );
        }
        if self.storage.epoch_entries.get() > EPOCH_ENTRIES_MAX {
            refuse(
                &["epoch_entries"],
                &format!("epoch_entries is too high; give {EPOCH_ENTRIES_MAX} or less"),
            );
        }
        if self.policies.max_synthesis_depth.get() > 32 {
            refuse(&["max_synthesis_depth"], "max_synthesis_depth is too high; give 32 or less");
        }
        if self.limits.nesting_depth.get() > NESTING_DEPTH_MAX {
            refuse(
                &["nesting_depth"],
                &format!("nesting_depth is too high; give {NESTING_DEPTH_MAX} or less"),
            );
        }
        if self.limits.buffered_bytes.get() / 2 < self.limits.body_bytes.get() {
            refuse(
                &["limits"],
                "buffered_bytes cannot hold a request and its reply; make it at least twice body_bytes",
            );
        }
    }
}
