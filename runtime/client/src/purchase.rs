//! What a buyer checks before it sends PURCHASE.

use agtp_model::{Digest, Invalid, canonical, encode_segment};
use agtp_wire::header;

use crate::{Call, Client, Error};

impl Client {
    /// Fetches and verifies the Identity Document of the agent that a call is for, and names that
    /// document in the call. A call that names its merchant already is left as it is.
    pub async fn name_merchant(&self, call: Call) -> Result<Call, Error> {
        if call.has_header(header::MERCHANT_ID) {
            return Ok(call);
        }
        let agent = call
            .uri
            .agent()
            .ok_or_else(|| Invalid::new("a merchant is an agent; name it in the URI"))?;
        let place = call.uri.with_target(&format!("/agents/{}", encode_segment(agent)))?;
        // A stranger's host is known to the merchant only by this.
        let question = Call::new("DISCOVER", place).with_header_of(&call, header::HOME);
        let document = self.send(&question).await?.success()?.json()?;
        let fingerprint = format!("sha256:{}", Digest::of(canonical::to_bytes(&document)));
        Ok(call
            .header(header::MERCHANT_ID, document["agent_id"].as_str().unwrap_or_default())
            .header(header::MERCHANT_FINGERPRINT, &fingerprint))
    }
}
