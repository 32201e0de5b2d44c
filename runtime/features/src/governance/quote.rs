//! QUOTE: what a call would cost, without making it.

use std::sync::Arc;

use agtp_core::{
    failures::invalid,
    files::whole_path,
    request::{Border, Method, MethodCall, Reply},
    setup::{HOST_OR_AGENT, MethodSpec},
};
use agtp_model::Failure;
use agtp_wire::header;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Governance;

#[derive(Deserialize, JsonSchema)]
struct Input {
    /// The verb of the call.
    #[schemars(length(max = 64))]
    method: String,
    /// Its whole path, or one below the agent that is asked.
    #[schemars(length(max = 2048))]
    path: String,
    /// Its input. A published price does not depend on it.
    #[serde(rename = "input")]
    _input: Option<Value>,
}

/// QUOTE: returns the published price of a call.
pub(crate) fn quote_method() -> Method<Arc<Governance>> {
    let spec = MethodSpec::new("QUOTE", HOST_OR_AGENT, "Returns the published price of a call.");
    Method::new(MethodSpec { yields_to_handler: true, ..spec }, Governance::quote)
}

impl Governance {
    async fn quote(
        self: &Arc<Self>,
        Input { method, path, .. }: Input,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let path = match call.target.as_ref().filter(|_| !path.starts_with("/agents/")) {
            Some(agent) => whole_path(agent.profile.name.as_str(), &path),
            None => path,
        };
        let method = method.to_ascii_uppercase();
        let view = self.shard.view();
        let border = Border::of(&view, &call.caller, call.incoming.source)?;
        let price = call
            .setup
            .price_of(&method, &path, &|label| border.kind_of(&view, label))
            .map_err(invalid)?;
        let quote = json!({"method": method, "path": path, "cost_estimate": price});
        Ok(Reply::result(quote).with_header(header::COST_ESTIMATE, Some(price)))
    }
}
