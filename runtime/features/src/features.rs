//! Builds every feature for one shard, and hands each its timers and messages.

use std::sync::Arc;

use agtp_core::{
    error::StoreError,
    node::Node,
    request::Dispatcher,
    shard::{BackgroundWork, FeatureMessage, Reactions, Shard, Transaction},
};
use agtp_model::{Failure, Timestamp};

use crate::{
    audit::{Audit, Witnesses},
    bodies::Bodies,
    delegation::Delegations,
    discovery::Discovery,
    escalations::Escalations,
    governance::Governance,
    hosting::Hosting,
    idempotency::Idempotency,
    identity::Identity,
    inbox::Inbox,
    lifecycle::Lifecycle,
    negotiation,
    negotiation::Negotiation,
    operate::Operate,
    peers::Peers,
    reminders::Reminders,
    runs::Runs,
    sessions::Sessions,
};

/// All the features of one shard. The pipeline and the server hold this. No feature does.
pub struct Features {
    /// See [`crate::audit`].
    pub(crate) audit: Arc<Audit>,
    /// See [`crate::bodies`].
    pub bodies: Arc<Bodies>,
    /// See [`crate::delegation`].
    pub(crate) delegations: Arc<Delegations>,
    /// See [`crate::discovery`].
    pub discovery: Arc<Discovery>,
    /// See [`crate::escalations`].
    pub escalations: Arc<Escalations>,
    /// See [`crate::governance`].
    pub governance: Arc<Governance>,
    /// See [`crate::hosting`].
    pub hosting: Arc<Hosting>,
    /// See [`crate::idempotency`].
    pub idempotency: Arc<Idempotency>,
    /// See [`crate::identity`].
    pub identity: Arc<Identity>,
    /// See [`crate::inbox`].
    pub(crate) inbox: Arc<Inbox>,
    /// See [`crate::lifecycle`].
    pub lifecycle: Arc<Lifecycle>,
    /// See [`crate::negotiation`].
    pub negotiation: Arc<Negotiation>,
    /// See [`crate::operate`].
    pub(crate) operate: Arc<Operate>,
    /// See [`crate::peers`].
    pub peers: Arc<Peers>,
    /// See [`crate::reminders`].
    pub reminders: Arc<Reminders>,
    /// See [`crate::runs`].
    pub runs: Arc<Runs>,
    /// See [`crate::sessions`].
    pub sessions: Arc<Sessions>,
    /// See [`crate::audit`].
    pub witnesses: Arc<Witnesses>,
}

impl Features {
    /// Builds them, and has the shard send them its timers and messages. Nothing runs until [`start`](Self::start).
    pub fn new(node: &Arc<Node>, shard: &Arc<Shard>, dispatcher: &Arc<Dispatcher>) -> Arc<Self> {
        let budgets = Arc::default();
        let idempotency = Idempotency::new(shard, *node.limits());
        let identity = Identity::new(node, shard);
        let reminders = Reminders::new(node, shard, dispatcher);
        let negotiation = Negotiation::new(node, shard);
        let runs = Runs::new(node, shard, dispatcher, &idempotency, &budgets, &reminders);
        let lifecycle = Lifecycle::new(node, shard, &reminders, &runs);
        let witnesses = Witnesses::new(node, shard);
        let features = Arc::new(Self {
            audit: Audit::new(node, shard, &negotiation, &runs, &witnesses),
            bodies: Bodies::new(node, shard),
            delegations: Delegations::new(node, shard, dispatcher, &idempotency, &budgets),
            discovery: Discovery::new(node, shard, dispatcher, &identity),
            escalations: Escalations::new(node, shard, dispatcher),
            governance: Governance::new(node, shard, &identity),
            hosting: Hosting::new(node, shard, dispatcher, &lifecycle, &reminders),
            inbox: Inbox::new(node, shard, dispatcher),
            operate: Operate::new(node, shard),
            peers: Peers::new(node, shard, &runs),
            sessions: Sessions::new(shard, dispatcher, *node.limits()),
            idempotency,
            identity,
            lifecycle,
            negotiation,
            reminders,
            runs,
            witnesses,
        });
        shard.connect(Arc::downgrade(&features) as _);
        features
    }

    /// Takes up all that was left to do. Runs come first, since others may repeat their requests.
    pub async fn start(&self) -> Result<(), StoreError> {
        self.runs.resume_all().await?;
        self.negotiation.resume_all()?;
        self.reminders.start();
        self.inbox.start();
        self.witnesses.start();
        self.lifecycle.watch_anchors();
        self.offer_waiting_work();
        self.delegations.resume_all()
    }

    /// For a new setup, which may have the endpoints that notifications and reminders wait for.
    pub fn offer_waiting_work(&self) {
        self.inbox.deliver_to_all();
        self.witnesses.ask_soon();
        self.lifecycle.check_anchors_soon();
        // A failure is logged, and the next setup tries again.
        let _ = self.reminders.review_held();
    }

    /// Begins no more reminders, deliveries or steps, and waits for those under way.
    pub async fn drain(&self) {
        tokio::join!(self.reminders.drain(), self.inbox.drain(), self.runs.drain());
    }

    /// Waits until the notifications and reminders that are due by `time` have had their turns.
    pub async fn caught_up(&self, time: Timestamp) {
        self.inbox.idle().await;
        self.reminders.caught_up(time).await;
        self.inbox.idle().await;
    }
}

impl Reactions for Features {
    fn on_timer(&self, tx: &mut Transaction<'_>, row: &[u8]) -> Result<bool, Failure> {
        let handled = self
            .sessions
            .on_timer(tx, row)
            .or_else(|| Inbox::on_timer(tx, row))
            .or_else(|| Idempotency::on_timer(tx, row))
            .or_else(|| Bodies::on_timer(tx, row))
            .or_else(|| self.escalations.on_timer(tx, row))
            .or_else(|| self.runs.on_timer(tx, row));
        Ok(handled.transpose()?.is_some())
    }

    fn on_message(&self, tx: &mut Transaction<'_>, message: FeatureMessage) -> Result<(), Failure> {
        match message {
            FeatureMessage::SessionEnded { holder, session_id } => {
                negotiation::end_with_session(tx, holder, &session_id)?
            }
            FeatureMessage::MailArrived(agent) => {
                let inbox = Arc::clone(&self.inbox);
                tx.after_commit(move || inbox.deliver_to(agent));
            }
            FeatureMessage::WorkMayContinue(BackgroundWork::Run { run_id }) => {
                self.runs.wake(tx, &run_id)?
            }
            FeatureMessage::WorkMayContinue(BackgroundWork::Delegation { delegation_id }) => {
                let delegations = Arc::clone(&self.delegations);
                tx.after_commit(move || delegations.wake(&delegation_id));
            }
            FeatureMessage::WorkMayContinue(BackgroundWork::Reminder {
                agent_id, name, ..
            }) => self.reminders.release(tx, agent_id, &name)?,
            // These are given up with no question to the operator.
            FeatureMessage::WorkMayContinue(
                BackgroundWork::Proposal { .. } | BackgroundWork::Notification { .. },
            ) => {}
        }
        Ok(())
    }

    fn on_clock_set_back(&self) -> Result<(), Failure> {
        self.reminders.on_clock_set_back()?;
        self.inbox.on_clock_set_back()
    }
}
