//! A value as text in a path, a header, a query or a form, in OpenAPI's styles.

use agtp_model::encode_segment;
use serde::Deserialize;
use serde_json::Value;

/// What `allow_reserved` leaves as it is. `&`, `#` and `+` would change the query's other values.
const RESERVED: &str = ":/?@!$'()*,;=[]";

/// How one field is written.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FieldFormat {
    pub(crate) style: Option<Style>,
    pub(crate) explode: Option<bool>,
    #[serde(default)]
    pub(crate) allow_reserved: bool,
    /// Whether a part of a multipart body is a file.
    #[serde(default)]
    pub(crate) file: bool,
    /// The media type of a part of a multipart body.
    pub(crate) content_type: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Style {
    Simple,
    Label,
    Matrix,
    Form,
    SpaceDelimited,
    PipeDelimited,
    TabDelimited,
    DeepObject,
    /// The whole value as JSON text.
    Json,
}

impl FieldFormat {
    /// The encoded `name=value` pairs of a query or a form. With no style, an object is JSON text.
    pub(crate) fn pairs(&self, name: &str, value: &Value) -> Vec<String> {
        let encode = |text: &str| self.encode(text);
        let name = encode_name(name);
        let pair = |text: String| format!("{name}={text}");
        match (self.style, value) {
            (_, Value::Null) => Vec::new(),
            (Some(Style::Json), _) => vec![pair(encode(&value.to_string()))],
            (Some(Style::DeepObject), _) => {
                let mut pairs = Vec::new();
                add_nested(&name, value, &mut pairs);
                pairs
            }
            (_, Value::Array(_) | Value::Object(_)) if !self.explodes() => {
                vec![pair(items(value, encode, None).join(&self.separator_in_url()))]
            }
            (Some(_), Value::Object(_)) => items(value, encode, Some('=')),
            (None, Value::Object(_)) => vec![pair(encode(&value.to_string()))],
            _ => items(value, encode, None).into_iter().map(pair).collect(),
        }
    }

    /// The text for a path or a header.
    pub(crate) fn text(&self, name: &str, value: &Value, encode: fn(&str) -> String) -> String {
        let explodes = self.explode.unwrap_or(false);
        let items = items(value, encode, explodes.then_some('='));
        match self.style {
            Some(Style::Json) => encode(&value.to_string()),
            Some(Style::Label) => format!(".{}", items.join(if explodes { "." } else { "," })),
            Some(Style::Matrix) if explodes && value.is_object() => format!(";{}", items.join(";")),
            Some(Style::Matrix) => {
                let name = format!(";{}=", encode(name));
                format!("{name}{}", items.join(if explodes { &name } else { "," }))
            }
            _ if self.separator() == ',' => items.join(","),
            _ => items.join(&encode(&self.separator().to_string())),
        }
    }

    /// Whether a list in a query repeats its name.
    pub(crate) fn explodes(&self) -> bool {
        self.explode.unwrap_or(matches!(self.style, None | Some(Style::Form | Style::DeepObject)))
    }

    /// What stands between the items of a list that is one value.
    pub(crate) fn separator(&self) -> char {
        match self.style {
            Some(Style::SpaceDelimited) => ' ',
            Some(Style::PipeDelimited) => '|',
            Some(Style::TabDelimited) => '\t',
            _ => ',',
        }
    }

    /// A comma is not encoded, so that it differs from one inside an item.
    fn separator_in_url(&self) -> String {
        match self.separator() {
            ',' => ",".to_owned(),
            other => encode_segment(&other.to_string()),
        }
    }

    fn encode(&self, text: &str) -> String {
        let encoded = encode_segment(text);
        let kept = RESERVED.chars().filter(|_| self.allow_reserved);
        kept.fold(encoded, |text, c| text.replace(&format!("%{:02X}", c as u8), &c.to_string()))
    }
}

/// A value that is not a list, as plain text.
pub(crate) fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        // JSON Schema takes 2.0 for an integer, and an API's parser does not.
        Value::Number(number) => number.to_string().trim_end_matches(".0").to_owned(),
        other => other.to_string(),
    }
}

/// A list's items, or an object's keys and values. With `joiner`, each key is joined to its value.
fn items(value: &Value, encode: impl Fn(&str) -> String, joiner: Option<char>) -> Vec<String> {
    let text = |value| encode(&plain(value));
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items.iter().filter(|item| !item.is_null()).map(text).collect(),
        Value::Object(fields) => {
            let given = fields.iter().filter(|(_, value)| !value.is_null());
            let entry = |(key, value): (&String, _)| match joiner {
                Some(joiner) => vec![format!("{}{joiner}{}", encode(key), text(value))],
                None => vec![encode(key), text(value)],
            };
            given.flat_map(entry).collect()
        }
        plain => vec![text(plain)],
    }
}

fn add_nested(name: &str, value: &Value, pairs: &mut Vec<String>) {
    match value {
        Value::Null => {}
        Value::Object(fields) => fields.iter().for_each(|(key, value)| {
            add_nested(&format!("{name}[{}]", encode_segment(key)), value, pairs);
        }),
        Value::Array(items) => items.iter().enumerate().for_each(|(place, item)| {
            add_nested(&format!("{name}[{place}]"), item, pairs);
        }),
        value => pairs.push(format!("{name}={}", encode_segment(&plain(value)))),
    }
}

/// A declared name such as `ids[]` keeps its brackets, as a nested one does.
fn encode_name(name: &str) -> String {
    encode_segment(name).replace("%5B", "[").replace("%5D", "]")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn format(style: &str, explode: bool) -> FieldFormat {
        serde_json::from_value(json!({"style": style, "explode": explode})).unwrap()
    }

    #[test]
    fn every_style_writes_a_list_and_an_object() {
        let (list, object) = (json!(["a", "b,c"]), json!({"x": 1, "y": "z"}));
        for (style, explode, as_list, as_object) in [
            ("form", true, "n=a&n=b%2Cc", "x=1&y=z"),
            ("form", false, "n=a,b%2Cc", "n=x,1,y,z"),
            ("spaceDelimited", false, "n=a%20b%2Cc", "n=x%201%20y%20z"),
            ("pipeDelimited", false, "n=a%7Cb%2Cc", "n=x%7C1%7Cy%7Cz"),
            ("deepObject", true, "n[0]=a&n[1]=b%2Cc", "n[x]=1&n[y]=z"),
        ] {
            let written = [&list, &object].map(|value| format(style, explode).pairs("n", value));
            assert_eq!(written.map(|pairs| pairs.join("&")), [as_list, as_object], "{style}");
        }
        for (style, explode, as_list, as_object) in [
            ("simple", false, "a,b%2Cc", "x,1,y,z"),
            ("simple", true, "a,b%2Cc", "x=1,y=z"),
            ("label", false, ".a,b%2Cc", ".x,1,y,z"),
            ("label", true, ".a.b%2Cc", ".x=1.y=z"),
            ("matrix", false, ";n=a,b%2Cc", ";n=x,1,y,z"),
            ("matrix", true, ";n=a;n=b%2Cc", ";x=1;y=z"),
        ] {
            let text = |value| format(style, explode).text("n", value, encode_segment);
            assert_eq!([text(&list), text(&object)], [as_list, as_object], "{style}");
        }
    }
}
