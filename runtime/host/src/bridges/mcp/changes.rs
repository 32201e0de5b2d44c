//! Notices when the tools that a client may call have changed.

use agtp_model::{Digest, Failure};
use agtp_wire::{header, is_success};
use serde_json::json;
use tokio::sync::mpsc;

use super::{
    sender::{BridgedRequest, RequestSender},
    tool::TOOLS_PER_PAGE,
};

/// What was last seen of a client's list.
#[derive(Default)]
pub(crate) struct ListWatch {
    revision: Option<u64>,
    first_page: Option<Digest>,
}

impl ListWatch {
    /// Waits until the list is another than at the last look. It fails if the host refuses or stops.
    pub(crate) async fn changed(&mut self, sender: &impl RequestSender) -> Result<(), Failure> {
        while !self.look(sender).await? {}
        Ok(())
    }

    /// The first look is at once, and later ones wait for the host's next revision.
    pub(crate) async fn look(&mut self, sender: &impl RequestSender) -> Result<bool, Failure> {
        let asked = json!({"callable": true, "limit": TOOLS_PER_PAGE, "after_revision": self.revision.unwrap_or(u64::MAX)});
        // As a stream, so that the host stops waiting when the client leaves.
        let (chunks, _none_come) = mpsc::channel(1);
        let request = BridgedRequest {
            chunks: Some(chunks),
            ..BridgedRequest::new("DISCOVER", "/tools", asked)
        };
        let response = sender.send(request).await?;
        if !is_success(response.status) || sender.is_stopping() {
            return Err(Failure::new(503, "unanswered", "the host lists no tools now; ask again"));
        }
        let revision = response
            .headers
            .get(header::ETAG)
            .and_then(|tag| tag.trim_matches(['W', '/', '"']).parse().ok());
        let is_a_new_revision = std::mem::replace(&mut self.revision, revision) != revision;
        let page = Digest::of(&response.body);
        let has_more_pages = response.headers.get(header::CONTINUATION_TOKEN).is_some();
        Ok(self
            .first_page
            .replace(page)
            .is_some_and(|last| last != page || (has_more_pages && is_a_new_revision)))
    }
}
