//! References such as `$room.id`. Only a recipe's own text is read for them, never a caller's data.

use serde_json::Value;

pub(crate) struct Reference<'a> {
    pub(crate) text: &'a str,
    /// `input`, or a capture.
    pub(crate) root: &'a str,
    /// Fields, or places in arrays.
    pub(crate) below: Vec<&'a str>,
}

impl<'a> Reference<'a> {
    pub(crate) fn in_value(value: &'a Value) -> Option<Self> {
        let text = value.as_str()?;
        let mut parts = text.strip_prefix('$').filter(|rest| !rest.starts_with('$'))?.split('.');
        Some(Self { text, root: parts.next()?, below: parts.collect() })
    }
}

pub(crate) fn is_a_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-')
}

pub(crate) fn references(template: &Value) -> Vec<Reference<'_>> {
    match template {
        Value::Array(items) => items.iter().flat_map(references).collect(),
        Value::Object(fields) => fields.values().flat_map(references).collect(),
        other => Vec::from_iter(Reference::in_value(other)),
    }
}

/// A field whose reference leads to nothing is left out. In an array it is null.
pub fn fill<'v>(template: &Value, root: &impl Fn(&str) -> Option<&'v Value>) -> Option<Value> {
    if let Some(reference) = Reference::in_value(template) {
        let step = |value: &'v Value, part: &&str| {
            value.get(part).or_else(|| value.get(part.parse::<usize>().ok()?))
        };
        return reference.below.iter().try_fold(root(reference.root)?, step).cloned();
    }
    Some(match template {
        Value::String(text) => text.replace("$$", "$").into(),
        Value::Array(items) => {
            items.iter().map(|item| fill(item, root).unwrap_or_default()).collect()
        }
        Value::Object(fields) => Value::Object(
            fields
                .iter()
                .filter_map(|(name, value)| Some((name.clone(), fill(value, root)?)))
                .collect(),
        ),
        other => other.clone(),
    })
}

/// The template that gives exactly this value.
pub fn escape(value: Value) -> Value {
    match value {
        Value::String(text) => text.replace('$', "$$").into(),
        Value::Array(items) => items.into_iter().map(escape).collect(),
        Value::Object(fields) => {
            Value::Object(fields.into_iter().map(|(name, value)| (name, escape(value))).collect())
        }
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reference_keeps_its_type_and_data_is_never_read_as_one() {
        let input = json!({"n": 2, "tags": ["$input.n", "b"]});
        let template = json!({"n": "$input.n", "first": "$input.tags.0", "none": "$input.x", "all": ["$input.x"], "price": "$$5 or 4$$"});
        let filled = json!({"n": 2, "first": "$input.n", "all": [null], "price": "$5 or 4$"});
        assert_eq!(fill(&template, &|_| Some(&input)), Some(filled));
        assert_eq!(fill(&escape(template.clone()), &|_| None), Some(template));
    }
}
