//! One validated object from a request's body, query and path.

use std::sync::Arc;

use agtp_model::{Contract, Failure, Floor, Schema, json};
use agtp_wire::{
    Request,
    body::{Envelope, Format, query_pairs},
    header,
};
use serde_json::{Map, Value};

use super::{Exchange, FREE_BYTES};
use crate::{
    floor::{Builtin, Builtins, Entry, INVENTORIES},
    host::Host,
};

/// Strangers may call the built-ins, and only registering in bulk needs a large body.
pub(super) async fn for_builtin(
    host: &Arc<Host>,
    request: &Request,
    mut entry: &'static Entry,
    exchange: &mut Exchange,
) -> Result<(&'static Entry, Value), Failure> {
    if request.body.len() > FREE_BYTES
        && !(entry.builtin == Builtin::Register && exchange.is_proven)
    {
        let explanation =
            format!("this method takes a body of {FREE_BYTES} bytes at most; send less");
        return Err(Failure::new(400, "body-too-large", explanation));
    }
    let mut fields = gather(host, request, &entry.contract, exchange).await?;
    if entry.contract.method == "DISCOVER"
        && let Some(target) = fields.remove("target")
    {
        entry = by_target(host, entry, &target)?;
        let warning = format!("deprecated; successor=DISCOVER {}", entry.contract.path.as_str());
        exchange.warn(header::ENDPOINT_WARNING, Some(warning));
    }
    Ok((entry, complete(fields, Vec::new(), &entry.contract.input_schema)?))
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
    captures: Vec<(String, String)>,
    exchange: &mut Exchange,
) -> Result<Value, Failure> {
    complete(gather(host, request, contract, exchange).await?, captures, &contract.input_schema)
}

async fn gather(
    host: &Arc<Host>,
    request: &Request,
    contract: &Contract,
    exchange: &mut Exchange,
) -> Result<Map<String, Value>, Failure> {
    let schema = &contract.input_schema;
    let mut fields = read_body(host, request, exchange).await?;
    if !schema.declares("parameters")
        && let Some(envelope) = Envelope::open(&mut fields)
    {
        exchange.note_envelope(host, envelope)?;
    }
    if Floor::named(&contract.method).is_some() && !schema.declares("context") {
        fields.remove("context");
    }
    let query = query_pairs(request.query()).collect::<Result<Vec<_>, _>>()?;
    for (name, text) in query.into_iter().rev() {
        let value = schema.typed(&name, &text);
        fields.entry(name).or_insert(value);
    }
    Ok(fields)
}

/// Adds the path's parameters, and validates the whole.
pub(super) fn complete(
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
    let input = Value::Object(fields);
    schema.validate(&input)?;
    Ok(input)
}

async fn read_body(
    host: &Arc<Host>,
    request: &Request,
    exchange: &mut Exchange,
) -> Result<Map<String, Value>, Failure> {
    if request.body.is_empty() {
        return Ok(Map::new());
    }
    let format = Format::of(request.headers.get(header::CONTENT_TYPE))?;
    let (body, is_proven) = (request.body.clone(), exchange.is_proven);
    let decode = move |host: &Host| Ok(format.decode(&body, host.limits.nesting_depth.get()));
    let decoded = if request.body.len() > FREE_BYTES {
        host.work_slowly(is_proven, decode).await
    } else {
        decode(host)
    }?;
    // Parsed, a body can take a hundred times its length, and it may now wait in a queue.
    host.budget
        .pool(is_proven)
        .grow(&mut exchange.input_charge, decoded.as_ref().map_or(0, json::weight))?;
    match decoded {
        Ok(Value::Object(fields)) => Ok(fields),
        Ok(_) => {
            Err(Failure::new(422, "invalid-input", "the body is not an object; send named fields"))
        }
        Err(cause) => Err(Failure::new(
            400,
            "invalid-body",
            format!("the body cannot be read: {:.400}", cause.to_string()),
        )),
    }
}
