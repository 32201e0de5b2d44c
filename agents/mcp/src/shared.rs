//! What is known of one server. Its supervisor, its session and its calls share this.

use std::sync::atomic::AtomicU64;

use rmcp::{Peer, RoleClient, model::ProgressNotificationParam};
use tokio::sync::{Notify, broadcast, watch};

use crate::{Offer, Plan, settings::Reach};

pub(crate) struct Shared {
    pub(crate) name: String,
    pub(crate) plan: Plan,
    pub(crate) tls: Option<rustls::ClientConfig>,
    pub(crate) link: watch::Sender<Link>,
    pub(crate) offer: watch::Sender<Offer>,
    /// Its tools may have changed, or it may hang.
    pub(crate) look_again: Notify,
    /// Its reports on the calls that are running. Each call picks out its own.
    pub(crate) progress: broadcast::Sender<ProgressNotificationParam>,
    /// How many calls it has answered.
    pub(crate) answers: AtomicU64,
}

pub(crate) enum Link {
    Starting,
    Up(Peer<RoleClient>),
    Down(String),
}

impl Shared {
    /// A URL's path or query may be a secret.
    pub(crate) fn without_url(&self, cause: impl ToString) -> String {
        match &self.plan.reach {
            Reach::Url(url, _) => format!(
                "{:.500}",
                cause.to_string().replace(
                    url.splitn(4, '/').nth(3).filter(|rest| !rest.is_empty()).unwrap_or(url),
                    "…"
                )
            ),
            Reach::Command(_) | Reach::Unprepared => format!("{:.500}", cause.to_string()),
        }
    }

    pub(crate) fn publish(&self, offer: Offer, changed: &Notify) {
        if self.offer.send_replace(offer.clone()) != offer {
            changed.notify_one();
        }
    }
}
