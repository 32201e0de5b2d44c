//! What proves the host to an upstream. Unlike `headers`, these may wait for their variables.

use std::{collections::BTreeMap, sync::Arc};

use agtp_model::{encode_segment, fill_variables};
use http::{HeaderMap, header::AUTHORIZATION};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Upstreams,
    headers::{header_name, secret_header},
    oauth::{ClientCredentials, TokenSource},
    secrets::basic_authorization,
};

/// The `credentials` table.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Declared {
    headers: BTreeMap<String, String>,
    query: BTreeMap<String, String>,
    basic: Option<Basic>,
    oauth: Option<ClientCredentials>,
    /// Whether a request goes without them while a variable is not set.
    optional: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Basic {
    user: String,
    password: String,
}

#[derive(Default)]
pub(crate) struct Credentials {
    pub(crate) headers: HeaderMap,
    /// By name: the encoded pair.
    pub(crate) query: BTreeMap<String, String>,
    pub(crate) oauth: Option<Arc<TokenSource>>,
    /// The variables that are needed and not set. While there is one, no request is sent.
    pub(crate) unset: Vec<String>,
}

impl Credentials {
    /// No error quotes a value.
    pub(crate) fn read(
        table: Option<&Value>,
        variable: impl Fn(&str) -> Option<String>,
        upstreams: Option<&Upstreams>,
    ) -> Result<Self, String> {
        let Some(table) = table else { return Ok(Self::default()) };
        let declared = Declared::deserialize(table).map_err(|_| {
            "credentials is malformed; it takes headers and query (tables of texts), basic (user and password), \
             oauth (token_url, client_id, client_secret, scopes and client_auth) and optional"
        })?;
        let unset = std::cell::RefCell::new(Vec::new());
        let fill = |template: &str| {
            let noting = |name: &str| {
                variable(name).or_else(|| {
                    unset.borrow_mut().push(name.to_owned());
                    Some(String::new())
                })
            };
            fill_variables(template, noting).map_err(|cause| format!("credentials {cause}"))
        };
        let mut credentials = Self::default();
        for (name, template) in &declared.headers {
            credentials.headers.insert(header_name(name)?, secret_header(name, &fill(template)?)?);
        }
        for (name, template) in &declared.query {
            let pair = format!("{}={}", encode_segment(name), encode_segment(&fill(template)?));
            credentials.query.insert(name.clone(), pair);
        }
        if let Some(Basic { user, password }) = &declared.basic {
            let value = basic_authorization(&fill(user)?, &fill(password)?);
            credentials.headers.insert(AUTHORIZATION, secret_header("basic", &value)?);
        }
        if let Some(client) = declared.oauth {
            let client = client.filled(fill)?;
            credentials.oauth = upstreams.map(|upstreams| upstreams.token_source(client));
        }
        Ok(match unset.into_inner() {
            unset if unset.is_empty() => credentials,
            _ if declared.optional => Self::default(),
            unset => Self { unset, ..Self::default() },
        })
    }
}
