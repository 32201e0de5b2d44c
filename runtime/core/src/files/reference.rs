//! What the reference implementation's files say in other words, or about things that are not here.

use agtp_model::Invalid;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Findings, source::SourceFile};

/// Settings that this host has no use for, each with what holds instead.
const WITHOUT_EFFECT: [(&[&str], &str); 5] = [
    (&["server.issued"], "the manifest gives the time of the first start"),
    (
        &["signing"],
        "records are always signed, with keys/signing.key; copy your key there to keep it",
    ),
    (&["mtls.require_agent_id_match"], "an Agent Certificate's id is always checked"),
    (
        &[
            "audit.path",
            "audit.attribution_records_enabled",
            "audit.chain_head_root",
            "audit.records_root",
            "audit.lifecycle_root",
        ],
        "every record is kept, in data/",
    ),
    (
        &[
            "policies.negotiable",
            "synthesis.policies",
            "synthesis.max_evaluation_duration",
            "policies.rcns.idempotency_window_seconds",
        ],
        "see synthesis_enabled, and planner_tries and idempotency_seconds in [limits]",
    ),
];

/// Takes those settings out, and moves others to where they are here.
pub(crate) fn adapt_config(source: &SourceFile, config: &mut Value, findings: &mut Findings) {
    if let Some(table) = config.as_object_mut().filter(|table| !table.contains_key("policies"))
        && let Some(policies) = table.remove("policy")
    {
        table.insert("policies".to_owned(), policies);
    }
    if config.get("synthesis").is_none()
        && let Some(synthesis) = config
            .get_mut("policies")
            .and_then(|policies| policies.as_object_mut()?.remove("synthesis"))
    {
        config["synthesis"] = synthesis;
    }
    if let Some(oauth) = config.pointer_mut("/policies/oauth").and_then(Value::as_object_mut)
        && let Some(Value::Object(validator)) = oauth.remove("validator_config")
    {
        oauth.extend(validator);
    }
    for (setting, instead) in WITHOUT_EFFECT
        .iter()
        .flat_map(|(names, instead)| names.iter().map(move |name| (*name, instead)))
    {
        let keys: Vec<_> = setting.split('.').collect();
        let Some((last, parents)) = keys.split_last() else { continue };
        let parent = parents.iter().try_fold(&mut *config, |value, key| value.get_mut(key));
        if parent.and_then(|parent| parent.as_object_mut()?.remove(*last)).is_some() {
            findings
                .warnings
                .push(source.fault(&keys, format!("{setting} has no effect here: {instead}")));
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct InputFields {
    required: Vec<Field>,
    optional: Vec<Field>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Field {
    name: String,
    #[serde(rename = "type")]
    kind: Option<Value>,
    description: Option<String>,
    #[serde(rename = "enum")]
    choices: Option<Vec<Value>>,
    format: Option<String>,
    schema: Option<Map<String, Value>>,
}

impl InputFields {
    pub(crate) fn schema(self) -> Result<Value, Invalid> {
        object_of(self.required, self.optional)
    }
}

pub(crate) fn object_of(required: Vec<Field>, optional: Vec<Field>) -> Result<Value, Invalid> {
    let names: Vec<_> = required.iter().map(|field| field.name.clone()).collect();
    let mut properties = Map::new();
    for Field { name, kind, description, choices, format, schema } in
        required.into_iter().chain(optional)
    {
        let kind = kind.filter(|_| schema.is_none());
        let stated = [
            ("type", json!(kind)),
            ("description", json!(description)),
            ("enum", json!(choices)),
            ("format", json!(format)),
        ];
        let mut schema = schema.unwrap_or_default();
        schema.extend(
            stated
                .into_iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(key, value)| (key.to_owned(), value)),
        );
        if properties.insert(name.clone(), schema.into()).is_some() {
            return Err(Invalid::new(format!(
                "the field {} is listed twice; keep one",
                agtp_model::quote(&name)
            )));
        }
    }
    Ok(json!({"type": "object", "properties": properties, "required": names}))
}
