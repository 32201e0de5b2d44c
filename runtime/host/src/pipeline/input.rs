//! One validated object from a request's body, query and path.

use agtp_model::{Contract, Failure, Floor};
use agtp_wire::{
    Request,
    body::{Envelope, Format, query_pairs},
    header,
};
use serde_json::{Map, Value};

use super::Exchange;
use crate::host::Host;

/// Strangers may call the built-ins, and none of them needs more.
const BUILTIN_BODY_BYTES_MAX: usize = 64 * 1024;

pub(super) fn for_builtin(
    host: &Host,
    request: &Request,
    contract: &Contract,
    exchange: &mut Exchange,
) -> Result<Value, Failure> {
    if request.body.len() > BUILTIN_BODY_BYTES_MAX {
        let explanation = format!(
            "this method takes a body of {BUILTIN_BODY_BYTES_MAX} bytes at most; send less"
        );
        return Err(Failure::new(400, "body-too-large", explanation));
    }
    for_handler(host, request, contract, Vec::new(), exchange)
}

/// The body wins over the query. Neither may contradict the path, which is what the record shows.
pub(super) fn for_handler(
    host: &Host,
    request: &Request,
    contract: &Contract,
    captures: Vec<(String, String)>,
    exchange: &mut Exchange,
) -> Result<Value, Failure> {
    let schema = &contract.input_schema;
    let mut fields = read_body(host, request)?;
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

fn read_body(host: &Host, request: &Request) -> Result<Map<String, Value>, Failure> {
    if request.body.is_empty() {
        return Ok(Map::new());
    }
    let format = Format::of(request.headers.get(header::CONTENT_TYPE))?;
    match format.decode(&request.body, host.config.limits.nesting_depth.get()) {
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
