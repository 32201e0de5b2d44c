//! One validated object from a request's body, query and path.

use std::sync::Arc;

use agtp_agent::Kind;
use agtp_model::{Contract, Failure, Floor, Invalid, Path, Schema, ScopeSet, json};
use agtp_wire::{
    Request,
    body::{Envelope, Format, query_pairs},
    header,
};
use serde_json::{Map, Value};

use super::{Exchange, body, exchange::check_length};
use crate::{
    error::invalid,
    floor::{Builtin, Builtins, Entry, INVENTORIES},
    host::Host,
};

/// The host copies and stores a built-in's input on an arbiter, so it takes fewer parts than a handler's.
const BUILTIN_PARTS_WEIGHT_MAX: usize = 32 * 1024 * 1024;

/// Strangers may call the built-ins, and only registering in bulk needs a large body.
pub(super) async fn for_builtin(
    host: &Arc<Host>,
    request: &Request,
    (mut entry, captures): (&'static Entry, Vec<(String, String)>),
    exchange: &mut Exchange,
) -> Result<(&'static Entry, Value), Failure> {
    let most = entry.builtin.body_bytes_max(exchange.is_proven);
    if request.body.len() > most {
        let explanation = format!("this method takes a body of {most} bytes at most; send less");
        return Err(Failure::new(400, "body-too-large", explanation));
    }
    let mut fields = match entry.builtin {
        // Its older forms have the definition beside its own parameters, and one named `parameters`.
        Builtin::Propose => return Ok((entry, fields_of(host, request, exchange).await?.into())),
        _ => gather(host, request, &entry.contract, exchange).await?,
    };
    entry = Builtins::standard().variant(entry, &fields);
    if entry.contract.method == "DISCOVER"
        && let Some(target) = fields.remove("target")
    {
        entry = by_target(host, entry, &target)?;
        let warning = format!("deprecated; successor=DISCOVER {}", entry.contract.path.as_str());
        exchange.warn(header::ENDPOINT_WARNING, Some(warning));
    }
    let schema = &entry.contract.input_schema;
    let (agent, captures): (Vec<_>, _) =
        captures.into_iter().partition(|(name, _)| name == "agent");
    match (entry.builtin, agent.into_iter().next()) {
        (Builtin::Notify, Some((_, agent))) => {
            _ = fields.entry("recipient").or_insert(agent.into())
        }
        (Builtin::Delegate, Some((_, agent))) => {
            _ = fields.entry("target_agent_id").or_insert(agent.into())
        }
        // Its draft says that unknown keys are ignored.
        (Builtin::Establish, _) => fields.retain(|name, _| schema.declares(name)),
        _ => {}
    }
    let input = with_captures(fields, captures, schema)?;
    if json::is_heavier_than(&input, request.body.len() + BUILTIN_PARTS_WEIGHT_MAX) {
        let explanation =
            "this method takes about 50,000 objects or 1,000,000 values at most; send less";
        return Err(Failure::new(400, "body-too-large", explanation));
    }
    Ok((entry, body::validate(schema, input, exchange.is_proven).await?))
}

/// The deprecated way to choose an inventory: `target` in the body, in place of the path.
fn by_target(host: &Host, asked: &Entry, target: &Value) -> Result<&'static Entry, Failure> {
    let (name, at) = (target.as_str().unwrap_or_default(), asked.contract.path.as_str());
    let path = format!("/{name}");
    if at != "/" && at != path {
        return Err(Failure::new(
            400,
            "conflicting-target",
            format!("the path asks for {at} and target for something else; leave target out"),
        )
        .with("path", at));
    }
    let is_built_in =
        INVENTORIES.contains(&path.as_str()) && !host.setup().overrides("DISCOVER", &path);
    let found = Builtins::standard().router().find("DISCOVER", &[name]).filter(|_| is_built_in);
    found.map(|route| &route.to).ok_or_else(|| {
        Failure::new(
            400,
            "unknown-target",
            "target names no built-in inventory; ask by path, as DISCOVER / lists them",
        )
    })
}

/// The body wins over the query. Neither may contradict the path, which is what the record shows.
pub(super) async fn for_handler(
    host: &Arc<Host>,
    request: &Request,
    contract: &Contract,
    executed: Option<Map<String, Value>>,
    captures: Vec<(String, String)>,
    exchange: &mut Exchange,
) -> Result<Value, Failure> {
    let schema = &contract.input_schema;
    let mut fields = match executed {
        Some(fields) => fields,
        None => gather(host, request, contract, exchange).await?,
    };
    // A caller may send any parameter of a floor method, whichever of them its handler wants.
    if contract.path.as_str() == "/"
        && let Some(floor) = Builtins::standard().router().find(&contract.method, &[""; 0])
    {
        fields.retain(|name, _| {
            schema.declares(name) || !floor.to.contract.input_schema.declares(name)
        });
    }
    body::validate(schema, with_captures(fields, captures, schema)?, exchange.is_proven).await
}

/// A request's fields, where there is no schema to give them types.
pub(crate) async fn fields_of(
    host: &Arc<Host>,
    request: &Request,
    exchange: &mut Exchange,
) -> Result<Map<String, Value>, Failure> {
    let Some(untyped) = Builtins::standard().router().find("PROPOSE", &[""; 0]) else {
        return Err(Failure::internal());
    };
    gather(host, request, &untyped.to.contract, exchange).await
}

async fn gather(
    host: &Arc<Host>,
    request: &Request,
    contract: &Contract,
    exchange: &mut Exchange,
) -> Result<Map<String, Value>, Failure> {
    let schema = &contract.input_schema;
    let mut fields = object(read_value(host, request, exchange).await?)?;
    take_key(host, schema, &mut fields, exchange)?;
    if !schema.declares("parameters")
        && !contract.is_an_mcp_tool()
        && let Some(envelope) = Envelope::open(&mut fields)
    {
        exchange.note_envelope(host, envelope)?;
    }
    with_query(host, request, contract, fields, exchange)
}

/// Adds the query's fields, and takes out those that any request may have.
pub(super) fn with_query(
    host: &Host,
    request: &Request,
    contract: &Contract,
    mut fields: Map<String, Value>,
    exchange: &mut Exchange,
) -> Result<Map<String, Value>, Failure> {
    let schema = &contract.input_schema;
    if Floor::named(&contract.method).is_some()
        && !schema.declares("context")
        && !contract.is_an_mcp_tool()
    {
        fields.remove("context");
    }
    let query = query_pairs(request.query()).collect::<Result<Vec<_>, _>>()?;
    for (name, text) in query.into_iter().rev() {
        let value = schema.typed(&name, &text);
        fields.entry(name).or_insert(value);
    }
    take_key(host, schema, &mut fields, exchange)?;
    Ok(fields)
}

/// The header wins. An endpoint that declares the field gets it too.
fn take_key(
    host: &Host,
    schema: &Schema,
    fields: &mut Map<String, Value>,
    exchange: &mut Exchange,
) -> Result<(), Failure> {
    const FIELD: &str = "idempotency_key";
    let key = match if schema.declares(FIELD) {
        fields.get(FIELD).filter(|key| key.is_string()).cloned()
    } else {
        fields.remove(FIELD)
    } {
        None | Some(Value::Null) => return Ok(()),
        Some(Value::String(key)) if !key.is_empty() => key,
        Some(_) => return Err(invalid("idempotency_key is empty or is not text; give a string")),
    };
    check_length(FIELD, Some(&key), host.limits.id_bytes.get())?;
    exchange.ties.stated_key.get_or_insert(key);
    Ok(())
}

/// Adds the path's parameters.
pub(super) fn with_captures(
    mut fields: Map<String, Value>,
    captures: Vec<(String, String)>,
    schema: &Schema,
) -> Result<Value, Failure> {
    for (name, text) in captures {
        let value = schema.typed(&name, &text);
        if *fields.entry(&name).or_insert_with(|| value.clone()) != value {
            return Err(Failure::new(
                422,
                "invalid-input",
                format!("{name} differs from its value in the path; give it in the path only"),
            ));
        }
    }
    Ok(fields.into())
}

/// Refuses a call that an agent of this kind and grant could not make to a path below itself.
pub(crate) fn check_own_call(
    kind: Option<&Kind>,
    grant: &ScopeSet,
    (method, path): (&str, &str),
    given: Value,
) -> Result<(), Invalid> {
    let unserved =
        || Invalid::new(format!("this agent has no endpoint {method} {path}; name one of its own"));
    let parsed = Path::parse(path).map_err(|_| unserved())?;
    let route = kind.and_then(|kind| kind.router().find(method, parsed.segments()));
    let contract = &route.ok_or_else(unserved)?.to.contract;
    let captures = contract.path.captures(parsed.segments());
    let captures = captures.map(|(name, text)| (name.to_owned(), text.to_string())).collect();
    if let Some(missing) = grant.lacks(&contract.required_scopes) {
        return Err(Invalid::new(format!(
            "{method} {path} needs {missing}, which this agent lacks; grant that, or make the endpoint private and ask no scope"
        )));
    }
    let fields = match given {
        Value::Object(fields) => fields,
        Value::Null => Map::new(),
        _ => return Err(Invalid::new("its input is not an object; give named fields")),
    };
    let schema = &contract.input_schema;
    let checked =
        with_captures(fields, captures, schema).and_then(|input| schema.validate_briefly(&input));
    checked.map_err(|failure| Invalid::new(failure.explanation))
}

pub(super) fn object(body: Value) -> Result<Map<String, Value>, Failure> {
    match body {
        Value::Object(fields) => Ok(fields),
        _ => Err(invalid("the body is not an object; send named fields")),
    }
}

pub(super) async fn read_value(
    host: &Arc<Host>,
    request: &Request,
    exchange: &mut Exchange,
) -> Result<Value, Failure> {
    if request.body.is_empty() {
        return Ok(Map::new().into());
    }
    let format = Format::of(request.headers.get(header::CONTENT_TYPE))?;
    let parsed = body::parse(host, request.body.clone(), format, exchange.is_proven).await?;
    exchange.input_charge = parsed.charge;
    parsed.value.map_err(body::unreadable)
}
