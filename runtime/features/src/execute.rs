//! EXECUTE is another way to name an endpoint: by its action, or by the type of a payload. From
//! here on the request is that endpoint's, with its scopes, schema and policy.

use std::sync::Arc;

use agtp_agent::hosting::Binding;
use agtp_core::{
    directory::Agent,
    failures::invalid,
    request::{Captures, InputReader, Receipt, captures, into_fields, typed, validate_input},
    setup::{HOST_OR_AGENT, InputRule, MethodSpec},
};
use agtp_model::{Contract, Deprecation, Failure, Impact, Path, quote};
use agtp_wire::{body::Format, header};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

const ACTIONS_LISTED_MAX: usize = 64;
/// The base draft's name, and its companion's.
const MCP_TYPES: [&str; 2] = ["application/vnd.mcp.tools+json", "application/vnd.mcp+json"];

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Input {
    /// An endpoint's action, its verb if no other has that, or its verb and path.
    action: String,
    /// The endpoint's input.
    #[expect(dead_code, reason = "it is here for the schema")]
    parameters: Option<Map<String, Value>>,
    /// Another protocol's message, for the handler of its type.
    #[expect(dead_code, reason = "it is here for the schema")]
    payload: Option<Value>,
    /// Its media type; by default the request's Content-Type.
    payload_type: Option<String>,
}

/// EXECUTE. It has no handler: the pipeline calls [`resolve`], and goes on to the endpoint.
pub(crate) const SPEC: MethodSpec = MethodSpec {
    impact: Impact::Irreversible,
    input: InputRule::NamesAnEndpoint,
    ..MethodSpec::new(
        "EXECUTE",
        HOST_OR_AGENT,
        "Runs an endpoint by its action, or hands it a payload.",
    )
};

/// The endpoint that an EXECUTE names.
pub struct Executed {
    /// The endpoint.
    pub binding: Arc<Binding>,
    /// The values in the path that named it, if one did.
    pub captures: Captures,
    /// Its input, as far as the body gives it.
    pub fields: Map<String, Value>,
}

/// Reads an EXECUTE, whose own contract this is.
pub async fn resolve(
    mut reader: InputReader<'_, '_>,
    contract: &Contract,
    target: &Agent,
) -> Result<Executed, Failure> {
    reader.granted.ids.is_enveloped = true;
    reader.receipt.note_ids(&reader.granted.ids);
    let setup = Arc::clone(&reader.granted.setup);
    let incoming = reader.granted.incoming;
    let offered: Vec<_> =
        target.kind.iter().flat_map(|kind| kind.router().routes()).map(|route| &route.to).collect();
    let offered = || {
        offered
            .iter()
            .copied()
            .filter(|binding| !binding.is_private && setup.offers(&binding.contract.method))
    };
    let taking = |media_type: Option<&str>| {
        let essence = media_type?.split(';').next()?.trim().to_ascii_lowercase();
        offered().find(|binding| binding.contract.payload_type.as_ref() == Some(&essence))
    };
    let content_type = incoming.header(header::CONTENT_TYPE);
    let by_header = taking(content_type);
    let body = &incoming.request.body;
    let mut body = if by_header.is_some() && !body.is_empty() && Format::of(content_type).is_err() {
        str::from_utf8(body)
            .map_err(|_| invalid("the payload is neither JSON nor UTF-8; encode it as text"))?
            .into()
    } else {
        reader.body().await?
    };
    let is_ours = ["/action", "/parameters/action"]
        .iter()
        .any(|place| body.pointer(place).is_some_and(Value::is_string));
    if let Some(binding) = by_header.filter(|_| !is_ours) {
        return Executed::new(reader.receipt, binding, carried(binding, body, Map::new()));
    }
    let mut fields = into_fields(body.take())?;
    reader.open_envelope(&mut fields)?;
    reader.add_query(contract, &mut fields)?;
    let mut fields =
        validate_input(&contract.input_schema, fields.into(), reader.granted.caller.is_proven)
            .await?;
    // These may be large, and would be built anew if they were read with the rest.
    let [parameters, payload] =
        ["parameters", "payload"].map(|name| fields.get_mut(name).map(Value::take));
    let parameters = parameters.and_then(|parameters| into_fields(parameters).ok());
    let payload = payload.filter(|payload| !payload.is_null());
    let Input { action, payload_type, .. } = typed(fields)?;
    if let Some(binding) =
        payload.as_ref().and_then(|payload| tool_named(payload, payload_type.as_deref(), offered()))
    {
        if action.contains('/') && action != "tools/call" {
            return Err(Failure::new(
                422,
                "unknown-action",
                "of MCP's methods only tools/call is an action; QUERY for resources",
            ));
        }
        let call = payload.as_ref().map(|payload| payload.get("params").unwrap_or(payload));
        let arguments =
            into_fields(call.map(|call| call["arguments"].clone()).unwrap_or_default())?;
        return Executed::new(reader.receipt, binding?, Ok(arguments));
    }
    if let Some(payload) = payload {
        let binding = taking(payload_type.as_deref()).or(by_header).ok_or_else(|| {
            let known: Vec<_> =
                offered().filter_map(|binding| binding.contract.payload_type.as_ref()).collect();
            Failure::new(
                422,
                "unsupported-payload-type",
                "no handler of this agent takes this payload_type; use one of payload_types",
            )
            .with("payload_types", known)
        })?;
        let beside = [
            ("action", Some(action.into())),
            ("payload_type", payload_type.map(Value::from)),
            ("parameters", parameters.map(Value::from)),
        ];
        let beside = beside.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        return Executed::new(reader.receipt, binding, carried(binding, payload, beside.collect()));
    }
    let (binding, captures) = named(action.trim(), target, offered)?;
    Ok(Executed {
        captures,
        ..Executed::new(reader.receipt, binding, Ok(parameters.unwrap_or_default()))?
    })
}

impl Executed {
    /// The record names the endpoint even if the payload does not fit it.
    fn new(
        receipt: &mut Receipt,
        binding: &Arc<Binding>,
        fields: Result<Map<String, Value>, Failure>,
    ) -> Result<Self, Failure> {
        receipt.note_action(binding);
        receipt.set_header(
            header::ENDPOINT_WARNING,
            binding.contract.deprecated.as_ref().map(Deprecation::warning),
        );
        Ok(Self { binding: Arc::clone(binding), captures: Vec::new(), fields: fields? })
    }
}

/// The tool that an MCP payload calls, if the agent is an MCP server.
fn tool_named<'a>(
    payload: &Value,
    media_type: Option<&str>,
    offered: impl Iterator<Item = &'a Arc<Binding>>,
) -> Option<Result<&'a Arc<Binding>, Failure>> {
    let tools = Vec::from_iter(offered.filter(|binding| binding.contract.is_an_mcp_tool()));
    if tools.is_empty() || !MCP_TYPES.contains(&media_type?) {
        return None;
    }
    let call = payload.get("params").unwrap_or(payload);
    let name = call["name"].as_str().or(call["tool"].as_str()).unwrap_or_default();
    Some(tools.iter().copied().find(|tool| tool.contract.action == name).ok_or_else(|| {
        let names = tools.iter().take(ACTIONS_LISTED_MAX).map(|tool| &tool.contract.action);
        Failure::new(
            422,
            "unknown-action",
            format!("this agent has no tool {}; name one of tools", quote(name)),
        )
        .with("tools", Vec::from_iter(names))
    }))
}

/// A handler that declares `payload` gets it whole, and any other gets its fields. Nothing in a
/// payload is ever read as the request's identity, scope or ids.
fn carried(
    binding: &Binding,
    payload: Value,
    mut beside: Map<String, Value>,
) -> Result<Map<String, Value>, Failure> {
    let schema = &binding.contract.input_schema;
    match payload {
        Value::Object(fields) if !schema.declares("payload") => Ok(fields),
        _ if !schema.declares("payload") => {
            Err(invalid("payload is not an object; send named fields"))
        }
        payload => {
            beside.retain(|name, _| schema.declares(name));
            beside.insert("payload".to_owned(), payload);
            Ok(beside)
        }
    }
}

type Found<'a> = (&'a Arc<Binding>, Captures);

fn named<'a, I: Iterator<Item = &'a Arc<Binding>>>(
    action: &str,
    target: &Agent,
    offered: impl Fn() -> I,
) -> Result<Found<'a>, Failure> {
    let list = |bindings: &mut dyn Iterator<Item = &Arc<Binding>>| {
        Vec::from_iter(bindings.take(ACTIONS_LISTED_MAX).map(|binding| binding.route_name()))
    };
    let ways: [&dyn Fn(&Binding) -> bool; 3] = [
        &|binding| binding.contract.action.eq_ignore_ascii_case(action),
        &|binding| binding.route_name() == action,
        &|binding| binding.contract.method.eq_ignore_ascii_case(action),
    ];
    for is_named in ways {
        match Vec::from_iter(offered().filter(|binding| is_named(binding)))[..] {
            [] => {}
            [only] => return Ok((only, Vec::new())),
            ref several => {
                let explanation =
                    format!("action {} fits several endpoints; use one of actions", quote(action));
                return Err(Failure::new(422, "ambiguous-action", explanation)
                    .with("actions", list(&mut several.iter().copied())));
            }
        }
    }
    let by_path = || {
        let (method, path) = action.split_once(' ')?;
        let path = Path::parse(path).ok()?;
        let route = target.kind.as_ref()?.router().find(method, path.segments())?;
        let binding = offered().find(|binding| Arc::ptr_eq(binding, &route.to))?;
        Some((binding, captures(&route.template, path.segments())))
    };
    by_path().ok_or_else(|| {
        let explanation =
            format!("action {} is none of this agent's; use one of actions", quote(action));
        Failure::new(422, "unknown-action", explanation).with("actions", list(&mut offered()))
    })
}
