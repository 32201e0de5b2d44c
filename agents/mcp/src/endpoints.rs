//! A tool is `EXECUTE /tools/NAME`, and resources and prompts are behind QUERY.

use std::{sync::Arc, time::Duration};

use agtp_agent::{
    Kind,
    hosting::{Binding, Handler, Work},
};
use agtp_model::{Catalog, Contract, HandlerType, Impact, Invalid, Schema, quote};
use serde_json::{Value, json};

use crate::{
    KIND, PROMPTS_PATH, ToolServer, call,
    dialect::{as_input, modernize},
    offer::Tool,
};

/// So that the server's own timeout comes before its turn's deadline.
const MARGIN: Duration = Duration::from_secs(10);
const NAME_BYTES_MAX: usize = 128;

impl ToolServer {
    /// Adds its endpoints to a kind, and returns what an operator should know of them.
    pub fn mount(self: &Arc<Self>, kind: &mut Kind) -> Vec<String> {
        let offer = self.offer();
        let mut warnings = Vec::new();
        // The tool that was meant may be among the others, and must not fall to the default scope.
        let is_offered = |name: &&String| {
            offer.tools.is_empty() || offer.tools.iter().any(|tool| tool.name == **name)
        };
        let unknown = self.plan.tool_scopes.keys().filter(|name| !is_offered(name));
        warnings.extend(unknown.map(|name| format!("tools names {}, which the server lacks, so no tool with the default scope is served; correct it or take it out", quote(name))));
        let is_sound = warnings.is_empty();
        // Nor may it go without its approval.
        if let Some(name) = self.plan.approvals.keys().find(|name| !is_offered(name)) {
            warnings.push(format!("approval names {}, which the server lacks, so none of its tools is served; correct it or take it out", quote(name)));
            return warnings;
        }
        for tool in offer
            .tools
            .iter()
            .filter(|tool| is_sound || self.plan.tool_scopes.contains_key(&tool.name))
        {
            if let Err(cause) = self.bind_tool(tool).and_then(|binding| kind.mount(binding, false))
            {
                warnings.push(format!("the tool {} is left out: {cause}", quote(&tool.name)));
            }
        }
        for path in ["/resources", "/"].into_iter().filter(|_| offer.has_resources) {
            if let Err(cause) =
                self.bind_resources(path).and_then(|binding| kind.mount(binding, false))
            {
                warnings.push(format!("its resources are not at {path}: {cause}"));
            }
        }
        if offer.has_prompts
            && let Err(cause) = self.bind_prompts().and_then(|binding| kind.mount(binding, false))
        {
            warnings.push(format!("its prompts are left out: {cause}"));
        }
        warnings
    }

    fn bind_tool(self: &Arc<Self>, tool: &Tool) -> Result<Binding, Invalid> {
        if !(1..=NAME_BYTES_MAX).contains(&tool.name.len()) {
            return Err(Invalid::new("its name is empty or too long"));
        }
        let hint = |name: &str| tool.annotations[name].as_bool();
        let impact = match (hint("readOnlyHint"), hint("destructiveHint")) {
            (Some(true), _) => Impact::Informational,
            (_, Some(false)) => Impact::Reversible,
            _ => Impact::Irreversible,
        };
        let output = json!({"type": "object", "required": ["content"], "properties": {"content": {"type": "array"}, "structuredContent": true}});
        let schemas = (Schema::new(as_input(modernize(&tool.input_schema)))?, Schema::new(output)?);
        let description = tool.description.as_str().filter(|text| !text.trim().is_empty());
        let description = description.unwrap_or(&tool.name);
        let mut contract = Contract::new(
            ("EXECUTE", "/tools"),
            description,
            impact,
            schemas,
            Catalog::standard(),
        )?;
        contract.path = contract.path.with_data(&tool.name);
        contract.action = tool.name.clone();
        contract.approval = self.plan.approvals.get(&tool.name).cloned();
        contract
            .approval
            .iter()
            .try_for_each(|approval| approval.check_against(&contract.input_schema))?;
        contract.semantic.is_idempotent |= hint("idempotentHint") == Some(true);
        contract.required_scopes =
            self.plan.tool_scopes.get(&tool.name).unwrap_or(&self.plan.scope).clone();
        // It only decides on a warning, so the tool works without it.
        let structure =
            tool.output_schema.as_ref().and_then(|schema| Schema::new(modernize(schema)).ok());
        let called = Arc::new(call::Tool {
            server: Arc::clone(self),
            name: tool.name.clone(),
            acts: contract.acts(),
            structure,
        });
        Ok(self.bind(
            contract,
            Arc::new(move |input, cx| Box::pin(Arc::clone(&called).call(input, cx))),
        ))
    }

    /// At `/` it takes the parameters of the base draft's example.
    fn bind_resources(self: &Arc<Self>, path: &str) -> Result<Binding, Invalid> {
        let text = |description| json!({"type": "string", "description": description});
        let mut fields = json!({"cursor": text("The nextCursor of an earlier list.")});
        fields[if path == "/" { "mcp_resource_uri" } else { "uri" }] =
            text("The resource to read. Without it, they are listed.");
        if path == "/" {
            fields["modality"] = json!({"type": "string"});
        }
        let description = "Lists this MCP server's resources, or reads one.";
        let contract = self.query_contract(path, description, fields)?;
        let server = Arc::clone(self);
        Ok(self.bind(
            contract,
            Arc::new(move |input, cx| Box::pin(call::resources(Arc::clone(&server), input, cx))),
        ))
    }

    fn bind_prompts(self: &Arc<Self>) -> Result<Binding, Invalid> {
        let fields = json!({
            "name": {"type": "string", "description": "The prompt to get. Without it, they are listed."},
            "arguments": {"type": "object", "additionalProperties": {"type": "string"}},
            "cursor": {"type": "string", "description": "The nextCursor of an earlier list."},
        });
        let description = "Lists this MCP server's prompts, or gets one.";
        let contract = self.query_contract(PROMPTS_PATH, description, fields)?;
        let server = Arc::clone(self);
        Ok(self.bind(
            contract,
            Arc::new(move |input, cx| Box::pin(call::prompts(Arc::clone(&server), input, cx))),
        ))
    }

    fn query_contract(
        &self,
        path: &str,
        description: &str,
        fields: Value,
    ) -> Result<Contract, Invalid> {
        let input = json!({"type": "object", "properties": fields, "additionalProperties": false});
        let schemas = (Schema::new(input)?, Schema::new(json!({"type": "object"}))?);
        let mut contract = Contract::new(
            ("QUERY", path),
            description,
            Impact::Informational,
            schemas,
            Catalog::standard(),
        )?;
        contract.required_scopes = self.plan.resource_scope.clone();
        Ok(contract)
    }

    /// A call touches no state of the agent's, so calls run side by side.
    fn bind(&self, mut contract: Contract, handler: Handler) -> Binding {
        contract.handler = HandlerType::ExternalService;
        contract.namespace = Some(KIND.to_owned());
        contract.errors = call::ERRORS.map(String::from).into();
        Binding {
            contract,
            writes: false,
            timeout: Some(self.plan.timeout + MARGIN),
            is_private: false,
            work: Work::Handler(handler),
        }
    }
}
