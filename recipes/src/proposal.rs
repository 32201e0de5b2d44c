//! The endpoint that an agent asks for, in any of the forms that the drafts give.

use agtp_model::{
    Catalog, Contract, Failure, HandlerType, Path, Schema, Semantic, Template, quote,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// A definition as it was sent, not yet checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sketch {
    fields: Map<String, Value>,
    /// Whether it came in the form that has no room for a whole definition.
    is_informal: bool,
}

/// A definition whose verb, path, semantic block and schemas are sound.
pub struct Proposal {
    /// The agent that its path is below.
    pub agent: Option<String>,
    /// The endpoint, with its path below that agent.
    pub contract: Contract,
    /// Whether its input schema said nothing of any field, and so leaves them to a recipe.
    pub leaves_input_open: bool,
}

impl Sketch {
    /// Takes the definition out of a PROPOSE's parameters.
    pub fn read(parameters: &Map<String, Value>) -> Result<Self, Failure> {
        let forms = ["endpoint", "proposal", "name", "proposed_method"]
            .map(|key| parameters.get(key).filter(|value| !value.is_null()));
        let (fields, is_informal) = match forms {
            [Some(Value::Object(fields)), None, None, None]
            | [None, Some(Value::Object(fields)), None, None] => (fields.clone(), false),
            [None, None, Some(name), None] => {
                let mut fields = parameters.clone();
                fields.entry("method").or_insert(name.clone());
                (fields, false)
            }
            [None, None, None, Some(method)] => {
                let given = |name| {
                    parameters.get(name).filter(|value| !value.is_null()).ok_or_else(|| {
                        bad("missing-parameter", format!("{name} is missing; add it"))
                    })
                };
                let signature = given("signature")?;
                let intent = given("intent")?;
                let mut fields = parameters.clone();
                fields.extend(signature.as_object().cloned().unwrap_or_default());
                fields.extend([
                    ("method".to_owned(), method.clone()),
                    ("description".to_owned(), intent.clone()),
                ]);
                (fields, true)
            }
            [None, None, None, None] => {
                return Err(bad(
                    "missing-parameter",
                    "endpoint is missing; give the definition there",
                ));
            }
            _ => {
                return Err(bad(
                    "ambiguous-body",
                    "give the definition once: as an object in endpoint, or beside name",
                ));
            }
        };
        Ok(Self { fields, is_informal })
    }

    /// A definition that the host has written itself.
    pub fn of(definition: &Value) -> Self {
        Self { fields: definition.as_object().cloned().unwrap_or_default(), is_informal: false }
    }

    /// The same at another path.
    #[must_use]
    pub fn at(mut self, path: String) -> Self {
        self.fields.insert("path".to_owned(), path.into());
        self
    }

    /// One of its texts.
    pub fn text(&self, field: &str) -> Option<&str> {
        self.fields.get(field)?.as_str()
    }

    /// Whether it deserves a counter-proposal, rather than a 400, for what it lacks.
    pub fn is_incomplete(&self) -> bool {
        self.is_informal
            && !["path", "semantic", "input_schema", "output_schema"]
                .iter()
                .all(|field| self.fields.contains_key(*field))
    }

    /// The first of the seven checks.
    pub fn verb(&self, catalog: &Catalog) -> Result<&str, Failure> {
        let method = self
            .text("method")
            .ok_or_else(|| bad("missing-parameter", "the definition has no method; add one"))?;
        catalog.require(method).map(|()| method)
    }

    /// The first four of the seven checks, in their order.
    pub fn check(&self, catalog: &Catalog) -> Result<Proposal, Failure> {
        let method = self.verb(catalog)?;
        let path = self
            .text("path")
            .ok_or_else(|| bad("missing-parameter", "the definition has no path; add one"))?;
        let (agent, below) = Path::split_agent(path);
        let violation = |cause| Failure::new(460, "endpoint-violation", cause);
        Path::refuse_verbs(&Vec::from_iter(below.split('/').map(Into::into)), catalog)?;
        Template::parse(below, catalog).map_err(violation)?;
        if path.len() > 512 || path.ends_with('/') && path != "/" {
            return Err(violation(agtp_model::Invalid::new(
                "the path ends with /, or is over 512 bytes; shorten it",
            )));
        }
        let part =
            |name: &str| self.fields.get(name).ok_or_else(|| format!("{name} is missing; add it"));
        let semantic = part("semantic").and_then(|block| {
            Semantic::deserialize(block)
                .map_err(|cause| format!("semantic: {:.300}", cause.to_string()))
        });
        let semantic = semantic.map_err(|cause| bad("invalid-semantic", cause))?;
        if !(0.0..=1.0).contains(&semantic.confidence)
            || [&semantic.intent, &semantic.actor, &semantic.outcome]
                .iter()
                .any(|text| text.trim().is_empty())
        {
            return Err(bad(
                "invalid-semantic",
                "semantic needs an intent, an actor, an outcome and a confidence from 0 to 1",
            ));
        }
        let compile = |name: &str, document: Value| {
            Schema::from_a_stranger(document).map_err(|cause| format!("{name}: {cause}"))
        };
        let schemas = || {
            let mut input = part("input_schema")?
                .as_object()
                .cloned()
                .filter(|schema| schema.get("type").is_some_and(|kind| kind == "object"));
            input
                .as_mut()
                .map(|schema| schema.insert("additionalProperties".to_owned(), false.into()));
            let input = input
                .ok_or("input_schema is not that of an object; give it \"type\": \"object\"")?;
            Ok::<_, String>((
                compile("input_schema", input.into())?,
                compile("output_schema", part("output_schema")?.clone())?,
            ))
        };
        let schemas = schemas().map_err(|cause| bad("invalid-schema", cause))?;
        let description = self.text("description").unwrap_or(&semantic.intent);
        let mut contract =
            Contract::new((method, below), description, semantic.impact, schemas, catalog)
                .map_err(|cause| bad("invalid-schema", cause))?;
        let scopes = self.fields.get("required_scopes").map(Deserialize::deserialize).transpose();
        contract.required_scopes = scopes
            .map_err(|cause| bad("invalid-scope", format!("required_scopes: {cause:.200}")))?
            .unwrap_or_default();
        contract.semantic = semantic;
        contract.handler = HandlerType::Composition;
        contract.errors = vec![crate::run::FAILED.to_owned()];
        if agent.is_some_and(|agent| agent.starts_with('{')) {
            return Err(violation(agtp_model::Invalid::new(format!(
                "{} does not name one agent; name it",
                quote(path)
            ))));
        }
        let stated = &self.fields["input_schema"];
        let leaves_input_open =
            stated.get("properties").is_none() && stated["additionalProperties"] != false;
        Ok(Proposal { agent: agent.map(String::from), contract, leaves_input_open })
    }
}

impl Proposal {
    /// Its path from the host's root.
    pub fn whole_path(&self) -> String {
        let below = self.contract.path.as_str();
        self.agent.as_ref().map_or(below.to_owned(), |agent| {
            format!("/agents/{agent}{}", below.trim_end_matches('/'))
        })
    }

    /// Its definition, as the manifest would show it.
    pub fn definition(&self) -> Value {
        let mut definition = json!(self.contract);
        definition["path"] = self.whole_path().into();
        definition["tier"] = "C".into();
        definition
    }
}

fn bad(reason: &'static str, explanation: impl ToString) -> Failure {
    Failure::new(400, reason, explanation)
}
