//! Calls that fetch an agent's documents, and the pages of a list.

use agtp_model::{Genesis, IdentityDocument, Invalid};
use agtp_wire::{Uri, header};
use serde_json::Value;

use crate::{Call, Client, Error};

const PAGES_MAX: usize = 100_000;

impl Client {
    /// The Genesis of the agent that a URI addresses, hashed and verified again.
    pub async fn genesis(&self, agent: &Uri) -> Result<Genesis, Error> {
        Genesis::verify(self.discover_below(agent, "/genesis").await?)
            .map_err(|cause| Error::Rejected("Genesis", cause))
    }

    /// The Identity Document of the agent that a URI addresses.
    pub async fn identity(&self, agent: &Uri) -> Result<IdentityDocument, Error> {
        IdentityDocument::verify(self.discover_below(agent, "?format=json").await?)
            .map_err(|cause| Error::Rejected("Identity Document", cause))
    }

    /// The signed status document of the agent that a URI addresses.
    pub async fn status(&self, agent: &Uri) -> Result<Value, Error> {
        self.discover_below(agent, "/status").await
    }

    /// Makes a call for each page of a list, until `each` returns false or the pages end.
    pub async fn pages(
        &self,
        call: &Call,
        mut each: impl FnMut(Value) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let mut next = call.clone();
        for _ in 0..PAGES_MAX {
            let reply = self.send(&next).await?.success()?;
            match (each(reply.json()?)?, reply.response().headers.get(header::CONTINUATION_TOKEN)) {
                (true, Some(token)) => {
                    next = call.clone().header(header::CONTINUATION_TOKEN, token)
                }
                _ => return Ok(()),
            }
        }
        Err(Error::Rejected("list", Invalid::new(format!("it has over {PAGES_MAX} pages"))))
    }

    async fn discover_below(&self, uri: &Uri, below: &str) -> Result<Value, Error> {
        let agent = uri
            .agent()
            .ok_or_else(|| Invalid::new("the URI addresses no agent; end it with /agents/NAME"))?;
        let call = Call::new("DISCOVER", uri.with_target(&format!("/agents/{agent}{below}"))?);
        self.send(&call).await?.success()?.json()
    }
}
