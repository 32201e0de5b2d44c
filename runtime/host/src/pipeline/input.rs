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
    floor::{Builtin, Entry},
    host::Host,
};

/// Strangers may call the built-ins, and only registering in bulk needs a large body.
pub(super) async fn for_builtin(
    host: &Arc<Host>,
    request: &Request,
    entry: &Entry,
    exchange: &mut Exchange,
) -> Result<Value, Failure> {
    if request.body.len() > FREE_BYTES
        && !(entry.builtin == Builtin::Register && exchange.is_proven)
    {
        let explanation =
            format!("this method takes a body of {FREE_BYTES} bytes at most; send less");
        return Err(Failure::new(400, "body-too-large", explanation));
    }
    for_handler(host, request, &entry.contract, Vec::new(), exchange).await
}

/// The body wins over the query. Neither may contradict the path, which is what the record shows.
pub(super) async fn for_handler(
    host: &Arc<Host>,
    request: &Request,
    contract: &Contract,
    captures: Vec<(String, String)>,
    exchange: &mut Exchange,
) -> Result<Value, Failure> {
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
    complete(fields, captures, schema)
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
    let decode =
        move |host: &Host| Ok(format.decode(&body, host.config.limits.nesting_depth.get()));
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
