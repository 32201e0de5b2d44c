//! From an endpoint's input to an HTTP request.

use agtp_model::{Failure, encode_segment};
use bytes::Bytes;
use http::{HeaderValue, Method, Request, header};
use http_body_util::Full;
use serde_json::{Map, Value};

use crate::{
    USER_AGENT,
    declaration::{Piece, Plan},
};

impl Plan {
    /// A field goes to the URL, a header or the query if the declaration says so. The rest are
    /// the body, or the query if the method has no body.
    pub(crate) fn request(&self, input: Value) -> Result<Request<Full<Bytes>>, Failure> {
        let Value::Object(mut fields) = input else { return Err(Failure::internal()) };
        let declared = &self.declared;
        let mut url = self.fill_url(&mut fields)?;
        let mut headers = self.headers.clone();
        for (field, name) in &self.header_fields {
            if let Some(value) = fields.remove(field).filter(|value| !value.is_null()) {
                let text = declared.format_of(field).text(field, &value, str::to_owned);
                let value = HeaderValue::try_from(text);
                headers
                    .insert(name, value.map_err(|_| refuse(field, "holds a control character"))?);
            }
        }
        headers.extend(self.credentials.headers.clone());

        let whole_body = declared.body_field.as_ref().map(|field| fields.remove(field));
        let expects_body = [Method::POST, Method::PUT, Method::PATCH].contains(&self.method);
        let has_field_body = whole_body.is_none() && expects_body;
        let (query, body): (Map<_, _>, Map<_, _>) = fields
            .into_iter()
            .partition(|(field, _)| !has_field_body || declared.query_fields.contains(field));
        let query = self.query(&query)?;
        if !query.is_empty() {
            url = format!("{url}{}{query}", if url.contains('?') { '&' } else { '?' });
        }
        let sends_fields = has_field_body && !(body.is_empty() && declared.optional_body);
        let body = whole_body.flatten().or_else(|| sends_fields.then(|| self.body_of(body)));
        let (content_type, body) = body.map(|body| declared.write_body(&body)).transpose()?.unzip();
        // Some servers answer 411 to a POST with no length.
        let no_length = (expects_body && body.as_ref().is_none_or(Vec::is_empty)).then(|| 0.into());
        let defaults = [
            (header::CONTENT_TYPE, content_type),
            (header::CONTENT_LENGTH, no_length),
            (header::ACCEPT, Some(HeaderValue::from_static("application/json"))),
            (header::ACCEPT_ENCODING, Some(HeaderValue::from_static("gzip"))),
            (header::USER_AGENT, Some(HeaderValue::from_static(USER_AGENT))),
        ];
        for (name, value) in defaults.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            headers.entry(name).or_insert(value);
        }
        let body = Full::from(body.unwrap_or_default());
        let request = Request::builder().method(self.method.clone()).uri(url).body(body);
        let mut request = request.map_err(|_| refuse("the input", "is too long for a URL"))?;
        *request.headers_mut() = headers;
        Ok(request)
    }

    /// The pairs that the `url` itself has.
    pub(crate) fn fixed_query(&self) -> impl Iterator<Item = &str> {
        self.declared.url.split_once('?').into_iter().flat_map(|(_, query)| query.split('&'))
    }

    fn fill_url(&self, fields: &mut Map<String, Value>) -> Result<String, Failure> {
        let mut url = self.origin.clone();
        for piece in &self.target {
            match piece {
                Piece::Text(text) => url += text,
                Piece::Field(field) => {
                    let value = fields.get(field).unwrap_or(&Value::Null);
                    let (format, name) = (self.declared.format_of(field), self.their_name(field));
                    let text = format.text(name, value, str::to_owned);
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
                    url += &format.text(name, value, encode_segment);
                }
            }
        }
        fields.retain(|name, _| {
            !self.target.iter().any(|piece| matches!(piece, Piece::Field(field) if field == name))
        });
        Ok(url)
    }

    fn query(&self, fields: &Map<String, Value>) -> Result<String, Failure> {
        let name_of = |pair: &str| pair.split('=').next().unwrap_or_default().to_owned();
        let secret = self.credentials.query.values().map(String::as_str);
        let own: Vec<_> = self.fixed_query().chain(secret.clone()).map(name_of).collect();
        let mut all = Vec::new();
        for (field, value) in fields {
            let pairs = self.declared.format_of(field).pairs(self.their_name(field), value);
            // An object's keys become names, which the caller chooses.
            if value.is_object() && pairs.iter().any(|pair| own.contains(&name_of(pair))) {
                return Err(refuse(field, "has a key that the host sets itself"));
            }
            all.extend(pairs);
        }
        all.extend(secret.map(String::from));
        Ok(all.join("&"))
    }

    fn body_of(&self, fields: Map<String, Value>) -> Value {
        let each = |(field, value): (String, Value)| {
            let value = match self.declared.comma_fields.contains(&field) && value.is_array() {
                true => self.declared.format_of(&field).text(&field, &value, str::to_owned).into(),
                false => value,
            };
            (self.their_name(&field).to_owned(), value)
        };
        fields.into_iter().map(each).collect()
    }

    fn their_name<'a>(&'a self, field: &'a str) -> &'a str {
        self.declared.input_transform.get(field).map_or(field, String::as_str)
    }
}

pub(crate) fn refuse(field: &str, fault: &str) -> Failure {
    Failure::new(422, "invalid-input", format!("{field} {fault}; change it"))
}
