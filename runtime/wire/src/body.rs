//! Bodies in JSON and YAML, query strings, and the envelope.

use agtp_model::{
    Failure, Invalid,
    json::{self, Rules},
    quote,
};
use percent_encoding::percent_decode_str;

use serde_json::{Map, Value};
use serde_saphyr::{
    DuplicateKeyPolicy,
    granit_parser::{Event, Parser, ScalarStyle},
};

/// A larger reply is written in the JSON subset of YAML, which is much quicker.
const YAML_BYTES_MAX: usize = 1024 * 1024;

/// The kinds of document that have their own media types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Document {
    /// Any method's body.
    #[default]
    Plain,
    /// An Identity Document.
    Identity,
    /// A server manifest.
    Manifest,
}

/// How a body is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// JSON.
    #[default]
    Json,
    /// YAML 1.2, as far as JSON could say the same.
    Yaml,
}

impl Format {
    /// The format that a `Content-Type` names. A body without one is JSON.
    pub fn of(content_type: Option<&str>) -> Result<Self, Failure> {
        let Some(content_type) = content_type else { return Ok(Self::Json) };
        Self::named(content_type).ok_or_else(|| {
            let explanation = format!(
                "{} is neither JSON nor YAML; send application/vnd.agtp+json",
                quote(content_type)
            );
            Failure::new(400, "unsupported-media-type", explanation)
        })
    }

    /// The format that an `Accept` prefers: the best weight, then the first named, then JSON.
    pub fn accepted(accept: Option<&str>) -> Self {
        let offers = accept.unwrap_or_default().rsplit(',').filter_map(|offer| {
            let weight =
                offer.split(';').find_map(|part| part.trim().strip_prefix("q=")?.parse().ok());
            Some((weight.unwrap_or(1.0_f32), Self::named(offer)?))
                .filter(|(weight, _)| *weight > 0.0)
        });
        offers.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(Self::Json, |(_, format)| format)
    }

    /// The `Content-Type` of a document in this format.
    pub fn media_type(self, document: Document) -> &'static str {
        match (document, self) {
            (Document::Plain, Self::Json) => "application/vnd.agtp+json",
            (Document::Identity, Self::Json) => "application/vnd.agtp.identity+json",
            (Document::Manifest, Self::Json) => "application/vnd.agtp.manifest+json",
            (Document::Identity, Self::Yaml) => "application/vnd.agtp.identity+yaml",
            (_, Self::Yaml) => "application/vnd.agtp+yaml",
        }
    }

    /// Reads a body, refusing repeated keys, deep nesting and numbers that would be rounded.
    pub fn decode(self, body: &[u8], depth_max: usize) -> Result<Value, Invalid> {
        match self {
            Self::Json => json::parse(body, depth_max),
            Self::Yaml => decode_yaml(str::from_utf8(body).map_err(Invalid::new)?, depth_max),
        }
    }

    /// Reads an API's description as it was published: a wide number is rounded, and a key may be repeated.
    pub fn decode_published(self, text: &str) -> Result<Value, Invalid> {
        match self {
            Self::Json => json::parse_by(text.as_bytes(), Rules::PUBLISHED),
            Self::Yaml => read_yaml(text, Rules::PUBLISHED, DuplicateKeyPolicy::LastWins),
        }
    }

    /// Writes a body.
    pub fn encode(self, value: &Value) -> Vec<u8> {
        let json = serde_json::to_vec(value).expect("a JSON value has text keys");
        if self == Self::Json || json.len() > YAML_BYTES_MAX {
            return json;
        }
        // JSON is YAML too, so it stands in where indentation would multiply a body.
        let mut yaml = std::io::Cursor::new(vec![0; 1024 + json.len() * 4].into_boxed_slice());
        match serde_saphyr::to_io_writer(&mut yaml, value) {
            Ok(()) => yaml.get_ref()[..yaml.position() as usize].to_vec(),
            Err(_) => json,
        }
    }

    fn named(media_type: &str) -> Option<Self> {
        let essence = media_type.split(';').next()?.trim();
        match essence.rsplit_once(['/', '+'])?.1 {
            syntax if syntax.eq_ignore_ascii_case("json") => Some(Self::Json),
            syntax if ["yaml", "x-yaml"].iter().any(|name| syntax.eq_ignore_ascii_case(name)) => {
                Some(Self::Yaml)
            }
            _ => None,
        }
    }
}

fn read_yaml(text: &str, rules: Rules, repeats: DuplicateKeyPolicy) -> Result<Value, Invalid> {
    let options = serde_saphyr::options! {
        duplicate_keys: repeats,
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        allow_numeric_underscores: false,
        with_snippet: false,
        // Aliases may repeat a body's parts, but not multiply it.
        budget: serde_saphyr::budget! {
            max_depth: rules.depth_max() + 1,
            max_nodes: 1024 + text.len() * 4,
            max_events: 2048 + text.len() * 8,
            max_total_scalar_bytes: 64 * 1024 + text.len() * 4,
        },
    };
    serde_saphyr::with_deserializer_from_str_with_options(text, options, |reader| {
        rules.read(reader)
    })
    .map_err(Invalid::new)
}

fn decode_yaml(text: &str, depth_max: usize) -> Result<Value, Invalid> {
    let text = text.trim_start_matches('\u{feff}');
    let value = read_yaml(text, Rules::strict(depth_max), DuplicateKeyPolicy::Error)?;
    for (event, _) in Parser::new_from_str(text).map_while(Result::ok) {
        if let Event::Scalar { value, style, tag, .. } = event
            && tag.map_or(matches!(style, ScalarStyle::Plain { .. }), |tag| {
                ["int", "float"].iter().any(|name| tag.to_string().ends_with(name))
            })
            && value.contains(|c: char| c.is_ascii_digit())
            && value.parse::<f64>().is_ok()
        {
            json::check_exact(&value)?;
        }
    }
    Ok(value)
}

/// The decoded pairs of a query string. A `+` is a plus sign, as RFC 3986 has it.
pub fn query_pairs(query: &str) -> impl Iterator<Item = Result<(String, String), Failure>> {
    let decode = |text| {
        percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| {
            Failure::new(400, "invalid-query", "the query is not UTF-8; percent-encode it as UTF-8")
        })
    };
    query.split('&').filter(|pair| !pair.is_empty()).map(move |pair| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        Ok((decode(name)?, decode(value)?))
    })
}

/// What stood round the parameters of an enveloped request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// The method that it names.
    pub method: Option<String>,
    /// Its task. The header wins over it.
    pub task_id: Option<String>,
    /// Its session. The header wins over it.
    pub session_id: Option<String>,
}

impl Envelope {
    /// If the body is an envelope, leaves only its parameters and returns the rest.
    pub fn open(body: &mut Map<String, Value>) -> Option<Self> {
        let belongs = |(key, value): (&String, &Value)| match key.as_str() {
            "parameters" | "context" => true,
            "method" | "task_id" | "session_id" => value.is_string() || value.is_null(),
            _ => false,
        };
        if !body.contains_key("parameters") || !body.iter().all(belongs) {
            return None;
        }
        let parameters = std::mem::take(body.get_mut("parameters")?.as_object_mut()?);
        let rest = std::mem::replace(body, parameters);
        let text = |key| rest.get(key).and_then(Value::as_str).map(String::from);
        Some(Self {
            method: text("method"),
            task_id: text("task_id"),
            session_id: text("session_id"),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn yaml_gives_back_what_went_in() {
        let texts = [
            "no",
            "null",
            "~",
            "",
            "007",
            "1e3",
            "0x1F",
            "1_000",
            " a",
            "a: b",
            "#",
            "x\n\n y\n",
            "é\u{0}\u{85}",
            ".inf",
        ];
        let numbers = json!([
            9_007_199_254_740_993_u64,
            u64::MAX,
            i64::MIN,
            117.633_311_394_000_17,
            1e300,
            5e-324,
            2.0
        ]);
        let keys: Map<_, _> = texts
            .iter()
            .chain(&["<<", "1", "true"])
            .map(|key| (key.to_string(), json!({})))
            .collect();
        let value = json!({"texts": texts, "numbers": numbers, "keys": keys, "rest": [null, true, [], [[]]]});
        assert_eq!(Format::Yaml.decode(&Format::Yaml.encode(&value), 64), Ok(value));
        let plain = Format::Yaml
            .decode("\u{feff}a: no\r\nb: 007\r\nc: &x [1]\r\nd: *x\r\n404: e\r\n".as_bytes(), 64);
        assert_eq!(plain, Ok(json!({"a": "no", "b": "007", "c": [1], "d": [1], "404": "e"})));
    }

    #[test]
    fn yaml_that_would_lose_data_or_explode_is_refused() {
        let levels = (1..9)
            .map(|n| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(",")));
        let bomb = format!("a0: &a0 x\n{}", levels.collect::<String>());
        let flow = "[".repeat(100_000);
        let block = "- ".repeat(100_000);
        for bad in [
            "a: 1\na: 2",
            "a: 18446744073709551617",
            "a: !!float '1e-400'",
            "a: .nan",
            "a: 1\n---\nb: 2",
            &bomb,
            &flow,
            &block,
        ] {
            assert!(Format::Yaml.decode(bad.as_bytes(), 64).is_err(), "{:.40}", bad);
        }
    }

    #[test]
    fn accept_is_weighed() {
        for (accept, format) in [
            ("*/*", Format::Json),
            ("application/vnd.agtp+yaml, application/json", Format::Yaml),
            ("application/yaml;q=0.5, application/json", Format::Json),
            ("application/yaml;q=0", Format::Json),
        ] {
            assert_eq!(Format::accepted(Some(accept)), format, "{accept}");
        }
    }
}
