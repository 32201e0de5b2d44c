//! An Identity Document as an A2A Agent Card.

use agtp_core::directory::Agent;
use agtp_model::Failure;
use serde_json::{Value, json};

use super::{A2A_TYPE, Identity};

impl Identity {
    /// It informs, and is no credential. Only an agent that takes tasks has interfaces and skills.
    pub(super) fn agent_card(&self, agent: &Agent) -> Result<Value, Failure> {
        let document = self.document(agent)?;
        let setup = self.shard.setup();
        let handler =
            agent.kind.iter().flat_map(|kind| kind.public()).map(|binding| &binding.contract);
        let handler = Vec::from_iter(
            handler.filter(|contract| contract.payload_type.as_deref() == Some(A2A_TYPE)),
        );
        let interface = |url: String, binding| json!({"url": url, "protocolBinding": binding, "protocolVersion": "1.0"});
        let over_http = setup
            .config
            .http_url(self.node.listeners().http.get().copied())
            .filter(|_| setup.config.http.serves_a2a());
        let over_http = over_http
            .map(|url| interface(format!("{url}/agents/{}/a2a", agent.profile.name), "JSONRPC"));
        let interfaces =
            over_http.into_iter().chain([interface(format!("agtp://{}", agent.id()), "AGTP")]);
        let skills = handler.iter().map(|contract| {
        json!({"id": contract.action, "name": contract.semantic.intent, "description": contract.description, "tags": agent.profile.capabilities})
    });
        let stated = document.get("version");
        let version = stated
            .map(|version| version.as_str().map_or_else(|| version.to_string(), String::from));
        let mut card = json!({
            "name": document["name"],
            "description": document["description"],
            "version": version.as_deref().unwrap_or("1.0"),
            "provider": {"organization": agent.profile.owner_id, "url": document["issuer"]},
            "supportedInterfaces": Vec::from_iter(interfaces.filter(|_| !handler.is_empty())),
            "capabilities": {"streaming": true, "pushNotifications": false},
            "defaultInputModes": ["text/plain", "application/json"],
            "defaultOutputModes": ["text/plain", "application/json"],
            "skills": Vec::from_iter(skills),
        });
        let http = &setup.config.http;
        let needs_token = http.listen.is_some() && http.needs_token(None);
        if needs_token || setup.oauth.is_some() {
            card["securitySchemes"] = json!({"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer", "bearerFormat": "JWT"}}});
        }
        if needs_token || setup.oauth.as_ref().is_some_and(|oauth| oauth.is_required_for("EXECUTE"))
        {
            card["securityRequirements"] = json!([{"schemes": {"bearer": {"list": []}}}]);
        }
        Ok(card)
    }
}
