//! Watches the TXT records in which agents are anchored. When one is gone the operator is told, and
//! after a grace period its agents are suspended. Only an answer from DNS counts, never its silence.

use std::{collections::BTreeMap, sync::Arc};

use agtp_core::{
    directory::Mark,
    ids::new_id,
    request::Authorizer,
    rows::Table,
    setup::{Setup, anchor_name, anchor_text, is_anchored},
    shard::Shard,
};
use agtp_model::{AgentId, Digest, Failure, PublicKey, Status, Timestamp};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Lifecycle, step::StatusChange};
use crate::escalations::{self, EscalationOrigin};

/// By the hash of a registrar and a domain: the record has been seen, and any lapse since.
const ANCHORS: Table<Digest, Option<Lapse>> = Table::shared(b"anchor/");

const ASKED_AT_ONCE_MAX: usize = 8;
const NAMED_IN_NOTICE_MAX: usize = 100;

#[derive(Serialize, Deserialize)]
struct Lapse {
    since: Timestamp,
    /// The escalation that has told of it.
    notice: String,
}

/// The agents in service that rest on each domain and registrar.
type Anchored = BTreeMap<(String, [u8; 32]), Anchor>;

struct Anchor {
    domain: String,
    issuer: PublicKey,
    zone: String,
    /// Each with its name and its owner.
    agents: Vec<(AgentId, String, String)>,
}

impl Lifecycle {
    pub(crate) fn watch_anchors(self: &Arc<Self>) {
        let this = Arc::clone(self);
        self.shard.spawn_here(async move {
            loop {
                // A failure is logged where it is met, and the next round tries again.
                let _ = this.check_anchors().await;
                let pause = this.shard.setup().config.trust.anchor_pause();
                this.node.clock().timeout(pause, this.setup_changed.notified()).await;
            }
        });
    }

    pub(crate) fn check_anchors_soon(&self) {
        self.setup_changed.notify_one();
    }

    async fn check_anchors(&self) -> Result<(), Failure> {
        let anchored = self.node.run_blocking(true, &self.shard, anchored_agents).await?;
        let setup = self.shard.setup();
        let checks =
            stream::iter(anchored.values()).map(|anchor| self.check_anchor(&setup, anchor));
        checks.buffer_unordered(ASKED_AT_ONCE_MAX).collect::<Vec<_>>().await.into_iter().collect()
    }

    async fn check_anchor(&self, setup: &Setup, anchor: &Anchor) -> Result<(), Failure> {
        let Anchor { domain, issuer, .. } = anchor;
        let is_own = setup.registrar() == Some(*issuer);
        let keys = if is_own { setup.own_registrars() } else { vec![*issuer] };
        let holds = match is_anchored(&setup.config.reach.dns(), domain, &keys).await {
            Ok(holds) => holds,
            Err(cause) => {
                tracing::warn!(?domain, cause = ?cause.to_string(), "DNS has not answered about an anchor");
                return Ok(());
            }
        };
        let key = ANCHORS.key(Digest::of_parts(&[keys[0].as_bytes(), domain.as_bytes()]));
        let grace = setup.config.trust.anchor_grace();
        let is_due = self.shard.transaction(|tx| {
            match (holds, tx.get(&key)?) {
                (true, Some(None)) => {}
                (true, earlier) => {
                    tx.put(&key, &None);
                    if let Some(lapse) = earlier.flatten() {
                        escalations::expire(tx, &lapse.notice, "the record is back")?;
                    }
                }
                // Another registrar may write its record in a form that this host has never recognized.
                (false, None) if !is_own => {}
                (false, _) if anchor.agents.is_empty() => {}
                (false, None | Some(None)) => {
                    let lapse = Lapse { since: tx.now, notice: new_id() };
                    let context = anchor.notice(tx.now.plus(grace));
                    let told = escalations::alert_operator(
                        tx,
                        lapse.notice.clone(),
                        EscalationOrigin::Host,
                        context,
                    );
                    tracing::error!(
                        ?domain,
                        escalation_failure = told.err().map(tracing::field::display),
                        "a domain's anchor has lapsed"
                    );
                    tx.put(&key, &Some(lapse));
                }
                (false, Some(Some(lapse))) => return Ok(lapse.since.plus(grace) <= tx.now),
            }
            Ok(false)
        })?;
        for (agent, ..) in anchor.agents.iter().filter(|_| is_due) {
            let change = StatusChange {
                wanted: Status::Suspended,
                authorized_by: Authorizer::Host,
                is_by_host: !is_own,
                reason: Some(format!("the TXT record {} has lapsed", anchor_name(domain))),
                ..StatusChange::default()
            };
            self.ask(*agent, change).await?;
        }
        Ok(())
    }
}

impl Anchor {
    fn notice(&self, suspension: Timestamp) -> serde_json::Value {
        let name = anchor_name(&self.domain);
        let agents = self.agents.iter().take(NAMED_IN_NOTICE_MAX);
        json!({
            "problem": format!("the TXT record {name} is gone, or names another registrar"),
            "remedy": format!("publish {:?} there again; this notice needs no decision", anchor_text(&self.zone, &self.issuer)),
            "domain": self.domain,
            "agents": Vec::from_iter(agents.map(|(_, name, owner)| json!({"name": name, "owner": owner}))),
            "suspended_after": suspension,
        })
    }
}

fn anchored_agents(shard: &Shard) -> Result<Anchored, Failure> {
    let mut all = Anchored::new();
    for found in shard.directory().names(Some(Mark::OtherTier), None) {
        let agent = shard.directory().uncached(found?.1)?;
        let profile = &agent.profile;
        let is_watched =
            profile.trust.is_dns_anchored() && agent.standing.status != Status::Retired;
        let Some(domain) = profile.org_domain.clone().filter(|_| is_watched) else { continue };
        let anchor =
            all.entry((domain.clone(), *profile.issuer.as_bytes())).or_insert_with(|| Anchor {
                domain,
                issuer: profile.issuer,
                zone: agent.zone().to_owned(),
                agents: Vec::new(),
            });
        if agent.may_serve().is_ok() {
            anchor.agents.push((agent.id(), profile.name.to_string(), profile.owner.clone()));
        }
    }
    Ok(all)
}
