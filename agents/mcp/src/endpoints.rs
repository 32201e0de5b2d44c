//! A tool is `EXECUTE /tools/NAME`, and resources are behind QUERY.

use std::{sync::Arc, time::Duration};

use agtp_agent::{
    Kind,
    hosting::{Binding, Handler, Work},
};
use agtp_model::{Catalog, Contract, HandlerType, Impact, Invalid, Schema, quote};
use serde_json::{Value, json};

use crate::{KIND, ToolServer, call, offer::Tool};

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
        let schemas = (Schema::new(closed(plain(&tool.input_schema)))?, Schema::new(output)?);
        let description = tool.description.as_deref().unwrap_or(&tool.name);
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
        let structure =
            tool.output_schema.as_ref().map(|schema| Schema::new(plain(schema))).transpose()?;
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
        let input = json!({"type": "object", "properties": fields, "additionalProperties": false});
        let schemas = (Schema::new(input)?, Schema::new(json!({"type": "object"}))?);
        let mut contract = Contract::new(
            ("QUERY", path),
            "Lists this MCP server's resources, or reads one.",
            Impact::Informational,
            schemas,
            Catalog::standard(),
        )?;
        contract.required_scopes = self.plan.resource_scope.clone();
        let server = Arc::clone(self);
        Ok(self.bind(
            contract,
            Arc::new(move |input, cx| Box::pin(call::resources(Arc::clone(&server), input, cx))),
        ))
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

/// Read as Draft 2020-12, whichever draft it names.
fn plain(schema: &Value) -> Value {
    let mut schema = schema.clone();
    schema.as_object_mut().map(|fields| fields.remove("$schema"));
    rename_tuples(&mut schema);
    schema
}

/// Earlier drafts give `items` a list, which no later one does.
fn rename_tuples(schema: &mut Value) {
    match schema {
        Value::Array(schemas) => schemas.iter_mut().for_each(rename_tuples),
        Value::Object(fields) => {
            if fields.get("items").is_some_and(Value::is_array) {
                for (old, new) in [("items", "prefixItems"), ("additionalItems", "items")] {
                    fields.remove(old).map(|value| fields.insert(new.to_owned(), value));
                }
            }
            let is_data = |key: &str| matches!(key, "const" | "default" | "enum" | "examples");
            fields
                .iter_mut()
                .filter(|(key, _)| !is_data(key))
                .for_each(|(_, schema)| rename_tuples(schema));
        }
        _ => {}
    }
}

/// Like any endpoint's, it refuses unknown fields, where it lists its fields in one place.
fn closed(mut schema: Value) -> Value {
    let is_spread = ["$ref", "allOf", "anyOf", "oneOf", "if", "dependentSchemas"]
        .iter()
        .any(|key| schema.get(key).is_some());
    if let Some(fields) =
        schema.as_object_mut().filter(|fields| !is_spread && fields.contains_key("properties"))
    {
        fields.entry("additionalProperties").or_insert(false.into());
    }
    schema
}
