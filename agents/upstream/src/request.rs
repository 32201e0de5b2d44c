//! From an endpoint's input to an HTTP request.

use agtp_model::{Failure, encode_segment};
use bytes::Bytes;
use http::{HeaderValue, Method, Request, header};
use http_body_util::Full;
use serde_json::{Map, Value};

use crate::{
    Encoding,
    declaration::{Piece, Plan},
};

impl Plan {
    /// A field goes to the URL, a header or the query if the declaration says so. The rest are
    /// the body, or the query if the method has no body.
    pub(crate) fn request(&self, input: Value) -> Result<Request<Full<Bytes>>, Failure> {
        let Value::Object(mut fields) = input else { return Err(Failure::internal()) };
        for field in &self.declared.comma_fields {
            if let Some(list) = fields.get_mut(field).filter(|value| value.is_array()) {
                *list = texts(list).join(",").into();
            }
        }
        let mut url = self.fill_url(&mut fields)?;
        let mut headers = self.headers.clone();
        for (field, name) in &self.header_fields {
            if let Some(value) = fields.remove(field).filter(|value| !value.is_null()) {
                let value = HeaderValue::try_from(texts(&value).join(","));
                headers
                    .insert(name, value.map_err(|_| refuse(field, "holds a control character"))?);
            }
        }
        let whole_body = self.declared.body_field.as_ref().map(|field| fields.remove(field));
        let has_field_body = whole_body.is_none()
            && [Method::POST, Method::PUT, Method::PATCH].contains(&self.method);
        let (query, body): (Map<_, _>, Map<_, _>) = fields
            .into_iter()
            .partition(|(field, _)| !has_field_body || self.declared.query_fields.contains(field));
        let query = form(&self.rename(query));
        if !query.is_empty() {
            url = format!("{url}{}{query}", if url.contains('?') { '&' } else { '?' });
        }
        let body =
            whole_body.flatten().or_else(|| has_field_body.then(|| self.rename(body).into()));
        let (content_type, body) = match (body, self.declared.encoding) {
            (None, _) => (None, String::new()),
            (Some(Value::Object(fields)), Encoding::Form) => {
                (Some("application/x-www-form-urlencoded"), form(&fields))
            }
            (Some(body), _) => (Some("application/json"), body.to_string()),
        };
        let defaults = [
            (header::CONTENT_TYPE, content_type),
            (header::ACCEPT, Some("application/json")),
            (header::USER_AGENT, Some("agtp-host")),
        ];
        for (name, value) in defaults.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            headers.entry(name).or_insert(HeaderValue::from_static(value));
        }
        let request =
            Request::builder().method(self.method.clone()).uri(url).body(Full::from(body));
        let mut request = request.map_err(|_| refuse("the input", "is too long for a URL"))?;
        *request.headers_mut() = headers;
        Ok(request)
    }

    fn fill_url(&self, fields: &mut Map<String, Value>) -> Result<String, Failure> {
        let mut url = self.origin.clone();
        for piece in &self.target {
            match piece {
                Piece::Text(text) => url += text,
                Piece::Field(field) => {
                    let text = fields.get(field).map(texts).unwrap_or_default().join(",");
                    // Servers resolve these even when they are percent-encoded, some after decoding a slash.
                    let climbs = text
                        .split(['/', '\\'])
                        .any(|part| matches!(part.split(';').next(), Some("." | "..")));
                    if !url.contains('?') && (text.is_empty() || climbs) {
                        return Err(refuse(
                            field,
                            "is empty, or has . or .. as a part, and so cannot stand in a path",
                        ));
                    }
                    url += &encode_segment(&text);
                }
            }
        }
        fields.retain(|name, _| {
            !self.target.iter().any(|piece| matches!(piece, Piece::Field(field) if field == name))
        });
        Ok(url)
    }

    fn rename(&self, fields: Map<String, Value>) -> Map<String, Value> {
        fields
            .into_iter()
            .map(|(name, value)| {
                (self.declared.input_transform.get(&name).cloned().unwrap_or(name), value)
            })
            .collect()
    }
}

/// An array repeats its name.
fn form(fields: &Map<String, Value>) -> String {
    let pairs = fields.iter().flat_map(|(name, value)| {
        texts(value)
            .into_iter()
            .map(|text| format!("{}={}", encode_segment(name), encode_segment(&text)))
    });
    pairs.collect::<Vec<_>>().join("&")
}

fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        other => vec![other.to_string()],
    }
}

fn refuse(field: &str, fault: &str) -> Failure {
    Failure::new(422, "invalid-input", format!("{field} {fault}; change it"))
}
