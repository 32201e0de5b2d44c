//! One validated object from a request's body, query and path.

use std::{borrow::Cow, sync::Arc};

use agtp_agent::Kind;
use agtp_model::{
    Contract, Failure, Floor, Invalid, Path, Schema, ScopeSet, Template, json, list_in_path,
};
use agtp_wire::{
    body::{Envelope, Format, query_pairs},
    header,
};
use serde_json::{Map, Value};

use super::{
    body::{parse_body, unreadable_body, validate_input},
    granted::Granted,
    receipt::Receipt,
    source::Source,
};
use crate::{
    failures::{check_length, invalid},
    files::INVENTORIES,
    node::Node,
    setup::{Builtin, InputRule, SMALL_BODY_BYTES, Setup},
};

/// The host copies and stores a built-in's input on an arbiter, so it takes fewer parts than a handler's.
const BUILTIN_PARTS_WEIGHT_MAX: usize = 32 * 1024 * 1024;

/// The values of a path's parameters, by name.
pub type Captures = Vec<(String, String)>;

/// The values that a path gives to a template's parameters.
pub fn captures(template: &Template, segments: &[Cow<'_, str>]) -> Captures {
    template.captures(segments).map(|(name, text)| (name.to_owned(), text.to_string())).collect()
}

/// Reads a request's input. A body can also give the request its session, task and idempotency key.
pub struct InputReader<'r, 'g> {
    /// For the limits, and for memory.
    pub node: &'r Arc<Node>,
    /// The request.
    pub granted: &'r mut Granted<'g>,
    /// Its receipt.
    pub receipt: &'r mut Receipt,
}

impl InputReader<'_, '_> {
    /// A built-in's input, and the built-in that it turns out to be for.
    pub async fn for_builtin(
        &mut self,
        routed: &'static Builtin,
        mut captures: Captures,
    ) -> Result<(&'static Builtin, Value), Failure> {
        let body_bytes = self.granted.incoming.request.body.len();
        let is_proven = self.granted.caller.is_proven;
        let most = if is_proven { routed.spec.body_bytes_max } else { SMALL_BODY_BYTES };
        if body_bytes > most {
            let explanation =
                format!("this method takes a body of {most} bytes at most; send less");
            return Err(Failure::new(400, "body-too-large", explanation));
        }
        let mut fields = self.gather(&routed.contract).await?;
        if routed.spec.input == InputRule::Unchecked {
            return Ok((routed, fields.into()));
        }
        let mut builtin = self.granted.setup.builtins.variant(routed, &fields);
        if builtin.spec.verb == "DISCOVER"
            && let Some(target) = fields.remove("target")
        {
            builtin = by_target(&self.granted.setup, builtin, &target)?;
            let warning =
                format!("deprecated; successor=DISCOVER {}", builtin.contract.path.as_str());
            self.receipt.set_header(header::ENDPOINT_WARNING, Some(warning));
        }
        let schema = &builtin.contract.input_schema;
        let agent = captures.extract_if(.., |(name, _)| name == "agent").last();
        if let Some((parameter, (_, agent))) = builtin.spec.agent_parameter.zip(agent) {
            fields.entry(parameter).or_insert(agent.into());
        }
        if builtin.spec.input == InputRule::IgnoreUnknownFields {
            fields.retain(|name, _| schema.declares(name));
        }
        let input = with_captures(fields, captures, schema)?;
        if json::is_heavier_than(&input, body_bytes + BUILTIN_PARTS_WEIGHT_MAX) {
            let explanation =
                "this method takes about 50,000 objects or 1,000,000 values at most; send less";
            return Err(Failure::new(400, "body-too-large", explanation));
        }
        Ok((builtin, validate_input(schema, input, is_proven).await?))
    }

    /// A handler's input. `fields` are those that EXECUTE has taken from the body already. The body
    /// wins over the query, and neither may contradict the path, which is what the record shows.
    pub async fn for_handler(
        &mut self,
        contract: &Contract,
        fields: Option<Map<String, Value>>,
        captures: Captures,
    ) -> Result<Value, Failure> {
        let schema = &contract.input_schema;
        let mut fields = match fields {
            Some(fields) => fields,
            None => self.gather(contract).await?,
        };
        // A caller may send any parameter of a floor method, whichever of them its handler wants.
        if contract.path.as_str() == "/"
            && let Some(floor) = self.granted.setup.builtins.at_root(&contract.method)
        {
            fields.retain(|name, _| {
                schema.takes(name) || !floor.contract.input_schema.declares(name)
            });
        }
        validate_input(
            schema,
            with_captures(fields, captures, schema)?,
            self.granted.caller.is_proven,
        )
        .await
    }

    /// The fields of a request that has no endpoint, read as those of a proposal are.
    pub async fn untyped_fields(&mut self) -> Result<Map<String, Value>, Failure> {
        let propose =
            self.granted.setup.builtins.at_root("PROPOSE").ok_or_else(Failure::internal)?;
        self.gather(&propose.contract).await
    }

    /// The body, parsed. No body is an empty object.
    pub async fn body(&mut self) -> Result<Value, Failure> {
        let incoming = self.granted.incoming;
        if incoming.request.body.is_empty() {
            return Ok(Map::new().into());
        }
        let format = Format::of(incoming.header(header::CONTENT_TYPE))?;
        let parsed = parse_body(
            self.node,
            incoming.request.body.clone(),
            format,
            self.granted.caller.is_proven,
        )
        .await?;
        self.receipt.hold_input(parsed.reservation);
        parsed.value.map_err(unreadable_body)
    }

    /// If the fields are an envelope, replaces them with its parameters and takes its ids. Headers win.
    pub fn open_envelope(&mut self, fields: &mut Map<String, Value>) -> Result<(), Failure> {
        let Some(envelope) = Envelope::open(fields) else { return Ok(()) };
        let Granted { incoming, line, ids, .. } = &mut *self.granted;
        let sent = match incoming.source {
            Source::Gateway(client) => &client.http_method,
            _ => incoming.request.method(),
        };
        if envelope.method.is_some_and(|method| method != line.verb && method != sent) {
            return Err(Failure::new(
                400,
                "invalid-body",
                "the envelope's method is not the request's; make them the same",
            ));
        }
        let id_bytes = self.node.limits().id_bytes.get();
        check_length("task_id", envelope.task_id.as_deref(), id_bytes)?;
        check_length("session_id", envelope.session_id.as_deref(), id_bytes)?;
        ids.task_id = ids.task_id.take().or(envelope.task_id);
        ids.session_id = ids.session_id.take().or(envelope.session_id);
        ids.is_enveloped = true;
        self.receipt.note_ids(ids);
        Ok(())
    }

    /// Adds the query's fields, and takes out those that any request may have.
    pub fn add_query(
        &mut self,
        contract: &Contract,
        fields: &mut Map<String, Value>,
    ) -> Result<(), Failure> {
        let schema = &contract.input_schema;
        if Floor::named(&contract.method).is_some()
            && !schema.declares("context")
            && !contract.is_an_mcp_tool()
        {
            fields.remove("context");
        }
        let query = schema.repeat_listed_names(self.granted.incoming.request.query());
        let query = query_pairs(&query).collect::<Result<Vec<_>, _>>()?;
        if !query.is_empty() {
            for (name, value) in schema.typed_query(&query) {
                fields.entry(name).or_insert(value);
            }
        }
        self.take_idempotency_key(schema, fields)
    }

    async fn gather(&mut self, contract: &Contract) -> Result<Map<String, Value>, Failure> {
        let schema = &contract.input_schema;
        let mut fields = into_fields(self.body().await?)?;
        let media_type = self.granted.incoming.header(header::CONTENT_TYPE).unwrap_or_default();
        let essence = media_type.split(';').next().unwrap_or_default().trim();
        // With this type, the body is the proposed endpoint itself.
        if contract.method == "PROPOSE"
            && essence.eq_ignore_ascii_case("application/vnd.agtp.endpoint+json")
            && !fields.contains_key("endpoint")
        {
            fields = Map::from_iter([("endpoint".to_owned(), fields.into())]);
        }
        self.take_idempotency_key(schema, &mut fields)?;
        if !schema.declares("parameters") && !contract.is_an_mcp_tool() {
            self.open_envelope(&mut fields)?;
        }
        self.add_query(contract, &mut fields)?;
        Ok(fields)
    }

    /// The header wins. An endpoint that declares the field gets it too.
    fn take_idempotency_key(
        &mut self,
        schema: &Schema,
        fields: &mut Map<String, Value>,
    ) -> Result<(), Failure> {
        const FIELD: &str = "idempotency_key";
        let given = match schema.declares(FIELD) {
            true => fields.get(FIELD).filter(|key| key.is_string()).cloned(),
            false => fields.remove(FIELD),
        };
        let key = match given {
            None | Some(Value::Null) => return Ok(()),
            Some(Value::String(key)) if !key.is_empty() => key,
            Some(_) => {
                return Err(invalid("idempotency_key is empty or is not text; give a string"));
            }
        };
        check_length(FIELD, Some(&key), self.node.limits().id_bytes.get())?;
        self.granted.ids.idempotency_key.get_or_insert(key);
        Ok(())
    }
}

/// The deprecated way to choose an inventory: `target` in the body, in place of the path.
fn by_target(setup: &Setup, asked: &Builtin, target: &Value) -> Result<&'static Builtin, Failure> {
    let name = target.as_str().unwrap_or_default();
    let at = asked.contract.path.as_str();
    let path = format!("/{name}");
    if at != "/" && at != path {
        return Err(Failure::new(
            400,
            "conflicting-target",
            format!("the path asks for {at} and target for something else; leave target out"),
        )
        .with("path", at));
    }
    let is_built_in = INVENTORIES.contains(&path.as_str()) && !setup.overrides("DISCOVER", &path);
    let found = setup.builtins.router().find("DISCOVER", &[name]).filter(|_| is_built_in);
    found.map(|route| &route.to).ok_or_else(|| {
        Failure::new(
            400,
            "unknown-target",
            "target names no built-in inventory; ask by path, as DISCOVER / lists them",
        )
    })
}

/// Adds the path's parameters.
fn with_captures(
    mut fields: Map<String, Value>,
    captures: Captures,
    schema: &Schema,
) -> Result<Value, Failure> {
    for (name, text) in captures {
        let value = schema.typed(&name, &text);
        let given = fields.entry(&name).or_insert_with(|| value.clone());
        if *given != value && given.as_array().is_none_or(|items| list_in_path(items) != text) {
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
pub fn check_own_call(
    kind: Option<&Kind>,
    grant: &ScopeSet,
    method: &str,
    path: &str,
    given: Value,
) -> Result<(), Invalid> {
    let unserved =
        || Invalid::new(format!("this agent has no endpoint {method} {path}; name one of its own"));
    let parsed = Path::parse(path).map_err(|_| unserved())?;
    let route = kind.and_then(|kind| kind.router().find(method, parsed.segments()));
    let contract = &route.ok_or_else(unserved)?.to.contract;
    let captures = captures(&contract.path, parsed.segments());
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

/// The fields of a body.
pub fn into_fields(body: Value) -> Result<Map<String, Value>, Failure> {
    match body {
        Value::Object(fields) => Ok(fields),
        _ => Err(invalid("the body is not an object; send named fields")),
    }
}
