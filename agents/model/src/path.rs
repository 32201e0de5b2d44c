//! Request paths, and the templates that endpoints declare.

use std::{borrow::Cow, fmt};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::{Catalog, Failure, Invalid, quote};

/// A well-formed path, split and then decoded, so that `%2F` stays inside its segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path<'a>(Vec<Cow<'a, str>>);

impl<'a> Path<'a> {
    /// Checks the grammar of a path without its query. The failure is a 460.
    pub fn parse(text: &'a str) -> Result<Self, Failure> {
        let segments = split(text).map_err(|cause| violation("", cause))?;
        segments
            .map(|segment| decode(segment).map_err(|cause| violation(segment, cause)))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// The agent that a path or a template is below, if any, and the rest of it.
    pub fn split_agent(text: &str) -> (Option<&str>, &str) {
        match text.strip_prefix("/agents/") {
            Some(rest) => {
                rest.find('/').map_or((Some(rest), "/"), |end| (Some(&rest[..end]), &rest[end..]))
            }
            None => (None, text),
        }
    }

    /// Its segments; none for `/`.
    pub fn segments(&self) -> &[Cow<'a, str>] {
        &self.0
    }

    /// Refuses with 460 the first of these segments that spells a verb.
    pub fn refuse_verbs(segments: &[Cow<'_, str>], catalog: &Catalog) -> Result<(), Failure> {
        let leak = segments.iter().find(|segment| catalog.is_spelt_by(segment));
        leak.map_or(Ok(()), |segment| Err(violation(segment, spells_a_verb(segment))))
    }
}

/// An endpoint's path, in which `{name}` stands for any one segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    text: String,
    pub(crate) segments: Vec<Segment>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Segment {
    Literal(String),
    Parameter(String),
}

impl Template {
    /// Checks a template against the grammar and the catalog.
    pub fn parse(text: &str, catalog: &Catalog) -> Result<Self, Invalid> {
        let mut segments = Vec::new();
        for part in split(text)? {
            let segment = Segment::parse(part, catalog)?;
            if matches!(segment, Segment::Parameter(_)) && segments.contains(&segment) {
                return Err(Invalid(format!("{part} appears twice in the path; rename one")));
            }
            segments.push(segment);
        }
        Ok(Self { text: text.to_owned(), segments })
    }

    /// With one more segment, which is someone else's name for a thing and so may spell a verb.
    #[doc(hidden)]
    #[must_use]
    pub fn with_data(&self, segment: &str) -> Self {
        let segments = [&self.segments[..], &[Segment::Literal(segment.to_owned())]].concat();
        Self {
            text: format!("{}/{}", self.text.trim_end_matches('/'), encode_segment(segment)),
            segments,
        }
    }

    /// The names of its parameters, in order.
    pub fn parameters(&self) -> impl Iterator<Item = &str> {
        self.captures(std::iter::repeat(())).map(|(name, ())| name)
    }

    /// Pairs each parameter with the item that stands in its place.
    pub fn captures<T>(
        &self,
        segments: impl IntoIterator<Item = T>,
    ) -> impl Iterator<Item = (&str, T)> {
        self.segments.iter().zip(segments).filter_map(|(segment, value)| match segment {
            Segment::Parameter(name) => Some((name.as_str(), value)),
            Segment::Literal(_) => None,
        })
    }

    /// Whether a path with these segments fits it.
    pub fn matches(&self, segments: &[impl AsRef<str>]) -> bool {
        self.segments.len() == segments.len()
            && self.segments.iter().zip(segments).all(|(own, given)| match own {
                Segment::Literal(text) => text == given.as_ref(),
                Segment::Parameter(_) => !given.as_ref().is_empty(),
            })
    }

    /// The template as it was written.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl Segment {
    fn parse(text: &str, catalog: &Catalog) -> Result<Self, Invalid> {
        let is_name = |name: &&str| {
            !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
        };
        if let Some(name) =
            text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).filter(is_name)
        {
            return Ok(Self::Parameter(name.to_owned()));
        }
        if text.is_empty() || text.contains(['{', '}']) {
            return Err(Invalid(format!(
                "the segment {} is neither text nor a whole {{name}}",
                quote(text)
            )));
        }
        let literal = decode(text)?;
        if catalog.is_spelt_by(&literal) {
            return Err(spells_a_verb(text));
        }
        Ok(Self::Literal(literal.into_owned()))
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Serialize for Template {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

/// Encodes text so that it is one path segment or query value, whatever it holds.
pub fn encode_segment(text: &str) -> String {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'~').remove(b'.');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Moves the input's fields into the `{name}` segments of a path. No value can reach another path.
pub fn fill_path(template: &str, input: &mut Value) -> Result<String, Invalid> {
    let mut fill = |segment: &str| {
        let Some(name) = segment.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) else {
            return Ok(segment.to_owned());
        };
        match input.as_object_mut().and_then(|fields| fields.remove(name)) {
            Some(Value::String(text)) if !text.is_empty() => Ok(encode_segment(&text)),
            Some(plain @ (Value::Number(_) | Value::Bool(_))) => {
                Ok(encode_segment(&plain.to_string()))
            }
            // It stays in the input too, which tells a comma in an item from one between items.
            Some(Value::Array(items)) if !items.is_empty() => {
                let text = encode_segment(&list_in_path(&items)).replace("%2C", ",");
                input[name] = items.into();
                Ok(text)
            }
            _ => Err(Invalid(format!(
                "the path needs {segment}; give the input text or a number of that name"
            ))),
        }
    };
    Ok(template.split('/').map(&mut fill).collect::<Result<Vec<_>, _>>()?.join("/"))
}

/// A list as a path's parameter, before it is encoded.
pub fn list_in_path(items: &[Value]) -> String {
    let text = |item: &Value| item.as_str().map_or_else(|| item.to_string(), String::from);
    Vec::from_iter(items.iter().map(text)).join(",")
}

fn split(path: &str) -> Result<impl Iterator<Item = &str>, Invalid> {
    match path.strip_prefix('/') {
        Some(rest) if rest.starts_with('/') => {
            Err(Invalid::new("the path begins with //; remove one"))
        }
        Some(rest) if rest.ends_with('/') => Err(Invalid::new("the path ends with /; remove it")),
        Some(rest) => Ok(rest.split_terminator('/')),
        None => Err(Invalid::new("the path does not begin with /; add one")),
    }
}

fn decode(segment: &str) -> Result<Cow<'_, str>, Invalid> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:@%".contains(&byte);
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let well_formed = segment.bytes().all(allowed) && segment.split('%').skip(1).all(is_escape);
    percent_decode_str(segment).decode_utf8().ok().filter(|_| well_formed).ok_or_else(|| {
        Invalid(format!(
            "the segment {} cannot stand in a path; percent-encode it as UTF-8",
            quote(segment)
        ))
    })
}

fn spells_a_verb(segment: &str) -> Invalid {
    Invalid(format!(
        "the segment {} spells a method; name a thing in the path, and the action in the method",
        quote(segment)
    ))
}

fn violation(segment: &str, cause: Invalid) -> Failure {
    Failure::new(460, "endpoint-violation", cause).with("segment", segment)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_split_before_they_are_decoded() {
        assert_eq!(Path::parse("/a%2Fb/caf%C3%A9").unwrap().segments(), ["a/b", "café"]);
        assert!(Path::parse("/").unwrap().segments().is_empty());
        for bad in ["", "a", "//", "//a", "/a/", "/%", "/%4g", "/%ff", "/{a}", "/a\\b"] {
            assert_eq!(Path::parse(bad).unwrap_err().status, 460, "{bad}");
        }
    }

    #[test]
    fn templates_take_only_whole_unique_parameters_and_no_verbs() {
        let parse = |text| Template::parse(text, Catalog::standard());
        assert!(parse("/rooms/{book}/x/{id}").unwrap().parameters().eq(["book", "id"]));
        for bad in ["/book", "/a/{x}/{x}", "/a-{x}", "/{+x}", "/{}", "/a//b", "/a/"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
