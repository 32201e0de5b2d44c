//! The `external_service` handler: an HTTPS API behind an AGTP endpoint.
//!
//! Nothing of the caller goes upstream but its input, and that cannot change the host, the path's
//! shape or a configured header. What comes back has the host's credentials masked.

mod answer;
mod body;
mod causes;
mod credentials;
mod declaration;
mod headers;
mod oauth;
mod paging;
mod request;
mod secrets;
mod service;
mod style;

use std::{collections::HashMap, sync::Arc, time::Duration};

use agtp_agent::hosting::Handler;
use agtp_model::Contract;
use bytes::Bytes;
pub use declaration::{Declaration, Encoding, Fault, UPSTREAM_ERRORS};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, builderstates::WantsProtocols1};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};

use parking_lot::Mutex;

use crate::{
    oauth::{ClientCredentials, TokenSource},
    service::Service,
};

const USER_AGENT: &str = "agtp-host";
const IDLE_CONNECTIONS_PER_HOST: usize = 64;
/// Under the time after which servers commonly close, so that a request seldom meets a close.
const IDLE_TIME_MAX: Duration = Duration::from_secs(4);

/// One pool of connections for all of a deployment's upstreams. It follows no redirect and uses
/// no proxy.
#[derive(Clone)]
pub struct Upstreams {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    response_bytes_max: usize,
    token_sources: Arc<Mutex<HashMap<ClientCredentials, Arc<TokenSource>>>>,
}

/// An endpoint that is ready to serve.
#[non_exhaustive]
pub struct Bound {
    /// What answers its requests.
    pub handler: Handler,
    /// The variables of its credentials that are not set. Until they are, it refuses every request.
    pub unset_variables: Vec<String>,
}

impl Upstreams {
    /// A pool that trusts what `tls` trusts.
    pub fn new(tls: rustls::ClientConfig, response_bytes_max: usize) -> Self {
        Self::with(
            HttpsConnectorBuilder::new().with_tls_config(tls).https_only(),
            response_bytes_max,
        )
    }

    /// The same, for messages that are signed and hold no secret.
    pub fn allowing_http(tls: rustls::ClientConfig, response_bytes_max: usize) -> Self {
        Self::with(
            HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http(),
            response_bytes_max,
        )
    }

    fn with(connector: HttpsConnectorBuilder<WantsProtocols1>, response_bytes_max: usize) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = connector.enable_http1().wrap_connector(tcp);
        let mut builder = Client::builder(TokioExecutor::new());
        builder
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIME_MAX)
            .pool_max_idle_per_host(IDLE_CONNECTIONS_PER_HOST);
        Self { client: builder.build(connector), response_bytes_max, token_sources: Arc::default() }
    }

    /// The body of a GET that the host makes for itself. The caller bounds its time.
    pub async fn fetch(&self, url: &str) -> Result<Bytes, String> {
        match self.exchange(http::Request::get(url).body(Full::default())).await? {
            (200..300, body) => Ok(body),
            (status, _) => Err(format!("it answered {status}")),
        }
    }

    /// The status and the body that a POST of text gets. The caller bounds its time.
    pub async fn post(
        &self,
        url: &str,
        headers: &[(&str, &str)],
        text: String,
    ) -> Result<(u16, Bytes), String> {
        let request = http::Request::post(url);
        let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
        self.exchange(request.body(text.into())).await
    }

    async fn exchange(
        &self,
        request: http::Result<http::Request<Full<Bytes>>>,
    ) -> Result<(u16, Bytes), String> {
        let request = request.map_err(|cause| cause.to_string())?;
        let response =
            self.client.request(request).await.map_err(|cause| causes::causes(&cause))?;
        let status = response.status().as_u16();
        let body = Limited::new(response.into_body(), self.response_bytes_max).collect().await;
        Ok((status, body.map_err(|cause| cause.to_string())?.to_bytes()))
    }

    /// The handler for an endpoint, or every fault in its declaration. `variable` looks up `${VAR}`.
    pub fn bind(
        &self,
        declaration: Declaration,
        contract: &Contract,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Bound, Vec<Fault>> {
        let plan = declaration.check(contract, variable, Some(self))?;
        let unset_variables = plan.credentials.unset.clone();
        let service = Arc::new(Service::new(self.clone(), plan, contract));
        let handler: Handler =
            Arc::new(move |input, cx| Box::pin(Arc::clone(&service).call(input, cx)));
        Ok(Bound { handler, unset_variables })
    }

    fn token_source(&self, client: ClientCredentials) -> Arc<TokenSource> {
        let mut sources = self.token_sources.lock();
        Arc::clone(sources.entry(client.clone()).or_insert_with(|| TokenSource::new(client).into()))
    }
}
