//! Refuses requests from other sites' pages. A browser sends those to any address that its user can
//! reach, including loopback.

use std::net::{IpAddr, SocketAddr};

use agtp_core::files::Config;
use agtp_model::Failure;
use hyper::{
    HeaderMap, Request,
    header::{self, HeaderValue},
    http::uri::Authority,
};

use super::{Response, reply};

/// Checks `Host` and `Origin`. To prevent DNS rebinding, a host name must be `localhost` or one
/// that the configuration lists.
pub(crate) fn check_site<B>(
    config: &Config,
    bound: SocketAddr,
    request: &Request<B>,
) -> Result<(), Failure> {
    let headers = request.headers();
    let http = &config.http;
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let named = text("host")
        .filter(|_| headers.get_all(header::HOST).iter().count() == 1)
        .and_then(|host| host.parse::<Authority>().ok());
    let is_ours = named.as_ref().is_some_and(|named| {
        let name = named.host();
        let is_public = http.is_public(bound);
        let mut listed = http.hosts.iter().chain(config.server.domain.iter().filter(|_| is_public));
        name.eq_ignore_ascii_case("localhost")
            || name
                .trim_matches(['[', ']'])
                .parse::<IpAddr>()
                .is_ok_and(|address| is_public || address.is_loopback())
            || listed.any(|own| {
                own.parse::<Authority>().is_ok_and(|own| own.host().eq_ignore_ascii_case(name))
            })
    });
    if !is_ours {
        return Err(Failure::new(
            403,
            "host-not-allowed",
            "this gateway does not go by that Host; its operator can list it in [http] hosts",
        ));
    }
    let is_allowed = match text("origin") {
        Some(origin) => http.origins.iter().any(|listed| listed.eq_ignore_ascii_case(origin)),
        // An image or a link has no Origin.
        None => text("sec-fetch-site").is_none_or(|site| matches!(site, "none" | "same-origin")),
    };
    is_allowed.then_some(()).ok_or_else(|| {
        Failure::new(403, "origin-not-allowed", "pages of that site may not call this gateway; its operator can list it in [http] origins")
    })
}

pub(crate) fn preflight(asked: &HeaderMap) -> Response {
    let mut response = reply::bare(204);
    let pairs = [
        (header::ACCESS_CONTROL_REQUEST_METHOD, header::ACCESS_CONTROL_ALLOW_METHODS),
        (header::ACCESS_CONTROL_REQUEST_HEADERS, header::ACCESS_CONTROL_ALLOW_HEADERS),
    ];
    response.headers_mut().extend(
        pairs.into_iter().filter_map(|(wish, grant)| Some((grant, asked.get(wish)?.clone()))),
    );
    response
}

/// Adds the CORS headers. Call it only for an origin that [`check_site`] has allowed.
pub(crate) fn share_with(origin: &HeaderValue, response: &mut Response) {
    let headers = response.headers_mut();
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
    headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*"));
    headers.append(header::VARY, HeaderValue::from_static("Origin"));
}
