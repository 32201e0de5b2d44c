//! What an endpoint promises, as the manifest publishes it.

use serde::{Deserialize, Serialize};

use crate::{
    Approval, Catalog, Category, Cost, Deprecation, Invalid, Schema, ScopeSet, Template, Terms,
    Tier, quote,
};

/// Whether an endpoint's effect can be taken back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Impact {
    /// It changes nothing.
    Informational,
    /// Another call can undo it.
    Reversible,
    /// Nothing can undo it.
    Irreversible,
}

/// What an agent reads to decide whether an endpoint fits its goal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Semantic {
    /// What it sets out to do.
    pub intent: String,
    /// Who should call it.
    pub actor: String,
    /// What holds afterwards.
    pub outcome: String,
    /// Its class of effect.
    pub capability: Category,
    /// How surely valid input gives the outcome, from 0 to 1.
    #[serde(alias = "confidence_guidance")]
    pub confidence: f64,
    /// Whether it can be taken back.
    #[serde(alias = "impact_tier")]
    pub impact: Impact,
    /// Whether twice is as good as once.
    pub is_idempotent: bool,
}

impl Semantic {
    /// What can be said of an endpoint whose author gives only a description and an impact.
    pub fn implied(description: &str, capability: Category, impact: Impact) -> Self {
        Self {
            intent: description.to_owned(),
            actor: "agent".to_owned(),
            outcome: description.to_owned(),
            capability,
            confidence: 1.0,
            impact,
            is_idempotent: impact == Impact::Informational,
        }
    }
}

/// How an endpoint is realized.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum HandlerType {
    /// By code.
    RegisteredFunction,
    /// By a call to an HTTPS API.
    ExternalService,
    /// By a recipe of calls to other endpoints.
    Composition,
}

/// The recipe that a contract was made from, as it was then.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Lineage {
    /// Its name.
    pub recipe_name: String,
    /// Its version.
    pub recipe_version: String,
}

impl Lineage {
    /// Names a recipe.
    pub fn new(recipe_name: String, recipe_version: String) -> Self {
        Self { recipe_name, recipe_version }
    }
}

/// An endpoint without its handler.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Contract {
    /// Its verb.
    pub method: String,
    /// Its path below its agent.
    pub path: Template,
    /// What it does, for people.
    pub description: String,
    /// What it does, for agents.
    pub semantic: Semantic,
    /// What it takes, from path, query and body together.
    pub input_schema: Schema,
    /// What it returns.
    pub output_schema: Schema,
    /// Whether that schema is another party's word, so an output that breaks it is passed on with a warning.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub output_may_drift: bool,
    /// The reasons with which it may answer 422.
    pub errors: Vec<String>,
    /// What a caller must claim.
    pub required_scopes: ScopeSet,
    /// The least trusted tier that a caller may have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_trust_tier: Option<Tier>,
    /// Whether each call needs a Governance Token.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub requires_governance_token: bool,
    /// What a success costs its caller's budget.
    #[serde(skip_serializing_if = "Cost::is_empty")]
    pub price: Cost,
    /// The name by which EXECUTE runs it.
    pub action: String,
    /// The media type of the carried payloads that EXECUTE hands to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_type: Option<String>,
    /// A label that groups it with others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The notice that it is on its way out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deprecated: Option<Deprecation>,
    /// Whether each request becomes a run, which outlasts crashes and can wait.
    #[serde(rename = "durable", skip_serializing_if = "std::ops::Not::not")]
    pub is_durable: bool,
    /// Whether such a run frees its agent during its steps and calls.
    #[serde(skip)]
    pub is_concurrent: bool,
    /// The approval that a request may have to wait for. Others learn only that there is one.
    #[serde(
        rename = "requires_approval",
        serialize_with = "as_true",
        skip_serializing_if = "Option::is_none"
    )]
    pub approval: Option<Approval>,
    /// For how long its requests and responses are kept for auditors.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_bodies_seconds: Option<u64>,
    /// All that others are told of its handler.
    pub handler: HandlerType,
}

impl Contract {
    /// Whether it stands for a tool of an MCP server.
    #[doc(hidden)]
    pub fn is_an_mcp_tool(&self) -> bool {
        self.namespace.as_deref() == Some("mcp") && self.method == "EXECUTE"
    }
    /// Whether a success changes anything, in the host or beyond it.
    pub fn acts(&self) -> bool {
        self.semantic.impact != Impact::Informational
    }

    /// Whether a request can become a run, and so be answered with 202 in place of its output.
    pub fn may_start_a_run(&self) -> bool {
        self.is_durable || self.approval.is_some() || self.handler == HandlerType::Composition
    }

    /// Whether the rules for merchants apply to it.
    pub fn is_a_purchase(&self) -> bool {
        self.method == "PURCHASE"
    }

    /// The scopes that it declares, and any that its verb needs.
    pub fn all_scopes(&self) -> ScopeSet {
        let purchase = self.is_a_purchase().then(|| "payments:purchase".parse().ok()).flatten();
        self.required_scopes.iter().cloned().chain(purchase).collect()
    }

    /// The words by which a search finds it.
    pub fn terms(&self) -> Terms {
        let Semantic { intent, outcome, .. } = &self.semantic;
        Terms::of(&format!(
            "{} {} {} {intent} {outcome}",
            self.method, self.action, self.description
        ))
    }

    /// A contract that needs no scope and declares no error. Its semantic block follows from
    /// the description, the verb and the impact.
    pub fn new(
        (method, path): (&str, &str),
        description: &str,
        impact: Impact,
        (mut input_schema, output_schema): (Schema, Schema),
        catalog: &Catalog,
    ) -> Result<Self, Invalid> {
        let Some(capability) = catalog.category(method) else {
            let remedy = catalog.suggest(method).unwrap_or("one of its verbs");
            return Err(Invalid(format!(
                "{} is not in the method catalog; use {remedy}",
                quote(method)
            )));
        };
        let path = Template::parse(path, catalog)?;
        if let Some(name) = path.parameters().find(|name| !input_schema.declares(name)) {
            return Err(Invalid(format!(
                "the input has no field for {{{name}}}; add one of that name"
            )));
        }
        if method == "PURCHASE" && !input_schema.declares("principal_id") {
            input_schema = with_principal(&input_schema)?;
        }
        let semantic = Semantic::implied(description, capability, impact);
        Ok(Self {
            method: method.to_owned(),
            action: default_action(method, &path),
            payload_type: None,
            path,
            description: description.to_owned(),
            semantic,
            input_schema,
            output_schema,
            output_may_drift: false,
            errors: Vec::new(),
            required_scopes: ScopeSet::default(),
            min_trust_tier: None,
            requires_governance_token: false,
            price: Cost::default(),
            namespace: None,
            deprecated: None,
            is_durable: false,
            is_concurrent: false,
            keep_bodies_seconds: None,
            approval: None,
            handler: HandlerType::RegisteredFunction,
        })
    }
}

fn as_true<S: serde::Serializer>(_: &Option<Approval>, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_bool(true)
}

fn with_principal(schema: &Schema) -> Result<Schema, Invalid> {
    let mut document = schema.document().clone();
    if document.is_object() {
        document["properties"]["principal_id"] =
            serde_json::json!({"type": "string", "description": "Whom the purchase is for."});
    }
    Schema::new(document)
}

/// `SET /notes/{key}` is `set_notes`.
fn default_action(method: &str, path: &Template) -> String {
    let literals =
        path.as_str().split('/').filter(|part| !part.is_empty() && !part.starts_with('{'));
    Vec::from_iter([method].into_iter().chain(literals))
        .join("_")
        .replace('-', "_")
        .to_ascii_lowercase()
}
