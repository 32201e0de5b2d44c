//! `external_service`, before a real HTTPS server.

use std::sync::{Arc, Mutex};

use agtp_upstream::UPSTREAM_ERRORS;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::{harness::*, support::bare_host};

pub(crate) const TRUST: &str = "[upstreams]\nextra_roots = ['keys/tls.crt']\n";
const SECRET: &str = "s3cr3t-t0ken";

/// An HTTPS server with the deployment's certificate. It keeps each request's text.
pub(crate) struct Backend {
    pub(crate) url: String,

    pub(crate) requests: Arc<Mutex<Vec<String>>>,
}

impl Backend {
    /// `answer` gets the request line, and gives a status and a body, or nothing ever.
    pub(crate) async fn start(site: &Site, answer: fn(&str) -> Option<(u16, String)>) -> Self {
        let whole = move |request: &str| {
            let (status, body) = answer(request.lines().next()?)?;
            Some(http_answer(status, "location: /moved\r\n", body))
        };
        Self::answering(site, whole).await
    }

    /// `answer` gets the whole request, and gives the whole response.
    pub(crate) async fn answering(
        site: &Site,
        answer: impl Fn(&str) -> Option<Vec<u8>> + Copy + Send + 'static,
    ) -> Self {
        let (tls, listener) = (
            bare_host::acceptor(site.dir()),
            tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(),
        );
        let backend = Self {
            url: format!("https://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let requests = Arc::clone(&backend.requests);
        tokio::spawn(async move {
            loop {
                let (accepted, requests) =
                    (tls.accept(listener.accept().await.unwrap().0), Arc::clone(&requests));
                tokio::spawn(async move {
                    let mut stream = BufReader::new(accepted.await.ok()?);
                    loop {
                        let mut head = String::new();
                        while !head.ends_with("\r\n\r\n") {
                            stream.read_line(&mut head).await.ok().filter(|read| *read > 0)?;
                        }
                        let length =
                            head.lines().find_map(|line| line.strip_prefix("content-length: "));
                        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
                        stream.read_exact(&mut body).await.ok()?;
                        let request = format!("{head}{}", String::from_utf8_lossy(&body));
                        requests.lock().unwrap().push(request.clone());
                        if let Some(response) = answer(&request) {
                            stream.write_all(&response).await.ok()?;
                        }
                    }
                    #[expect(unreachable_code, reason = "it gives the block its type")]
                    Some(())
                });
            }
        });
        backend
    }

    pub(crate) fn last(&self) -> String {
        self.requests.lock().unwrap().last().unwrap().clone()
    }
}

/// Each of `headers` ends with CRLF.
pub(crate) fn http_answer(status: u16, headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let head =
        format!("HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n", body.as_ref().len());
    [head.as_bytes(), body.as_ref()].concat()
}

fn declare(site: &Site, method: &str, mut handler: Value) {
    handler["type"] = "external_service".into();
    let changes = json!({
        "handler": handler,
        "errors": ([&UPSTREAM_ERRORS[..], &["no_room"]].concat()),
        "input_schema": {"type": "object", "properties": {"id": {"type": "string"}, "guest": {"type": "string"}}},
    });
    mirror(site, method, "/rooms", changes);
}

fn serve_with_secret(site: Site) -> Stage {
    let mut command = site.command(&["serve", "DIR", "--listen", "127.0.0.1:0"]);
    command.env("ROOMS_TOKEN", SECRET);
    Stage { host: site.start(command), site }
}

#[tokio::test]
async fn only_input_goes_upstream_and_it_cannot_change_where() {
    let site = cast(Site::new(TRUST));
    let backend =
        Backend::start(&site, |_| Some((200, r#"{"ref":0.10000000000000001}"#.to_owned()))).await;
    for (verb, method) in [("QUERY", "GET"), ("BOOK", "POST")] {
        let handler = json!({
            "url": format!("{}/v1/{{id}}", backend.url), "method": method, "headers": {"Authorization": "Bearer ${ROOMS_TOKEN}"},
            "input_transform": {"guest": "name"}, "output_transform": {"booking": "ref"},
        });
        declare(&site, verb, handler);
    }
    assert_will_not_serve(&site, &["BOOK-rooms.json:1", "ROOMS_TOKEN"]);
    let stage = serve_with_secret(site);

    let sly = json!({"id": "x/a b?c#d\r\nX: 1", "guest": "Zoë&admin=1"});
    assert_eq!(
        stage.call("writer", "QUERY", "/rooms", sly.clone()).await.ok(),
        json!({"booking": 0.1})
    );
    assert!(
        backend.last().starts_with(
            "GET /v1/x%2Fa%20b%3Fc%23d%0D%0AX%3A%201?name=Zo%C3%AB%26admin%3D1 HTTP/1.1\r\n"
        ),
        "{}",
        backend.last()
    );
    stage.call("writer", "BOOK", "/rooms", sly).await.ok();
    let sent = backend.last();
    assert!(
        sent.ends_with(r#"{"name":"Zoë&admin=1"}"#)
            && sent.contains(&format!("authorization: Bearer {SECRET}")),
        "{sent}"
    );
    assert!(
        !sent.contains(&stage.id("writer").to_string())
            && !sent.to_lowercase().contains("agent-id")
    );
    assert_eq!(
        stage.call("writer", "QUERY", "/rooms", json!({"id": ".."})).await.gist(),
        "422 invalid-input"
    );
    assert_eq!(backend.requests.lock().unwrap().len(), 2);

    let manifest = stage.call("anonymous", "DISCOVER", "/", Value::Null).await.ok();
    let listed = manifest["endpoints"]
        .as_array()
        .unwrap()
        .iter()
        .find(|each| each["method"] == "BOOK")
        .unwrap();
    assert_eq!(
        (&listed["handler"], listed["semantic"]["impact"].as_str()),
        (&json!({"type": "external_service"}), Some("reversible"))
    );
    assert!([SECRET, &backend.url].iter().all(|hidden| !manifest.to_string().contains(hidden)));
}

#[tokio::test]
async fn each_failure_of_an_upstream_has_its_error_and_says_what_may_have_happened() {
    let site = cast(Site::new(&format!("{TRUST}[limits]\nupstream_response_bytes = 100")));
    let backend = Backend::start(&site, |line| match line.split([' ', '/']).nth(2).unwrap() {
        "silent" => None,
        "html" => Some((200, "<p>".to_owned())),
        "large" => Some((200, json!("x".repeat(100)).to_string())),
        status => Some((status.parse().unwrap(), SECRET.to_owned())),
    })
    .await;
    let handler = |url: &str| json!({"url": format!("{url}/{{id}}"), "method": "POST", "timeout_seconds": 3, "error_map": {"404": "no_room"}, "headers": {"X-Key": "${ROOMS_TOKEN}"}});
    declare(&site, "BOOK", handler(&backend.url));
    let untrusted = Backend::start(&Site::new(""), |_| Some((200, "{}".to_owned()))).await;
    declare(&site, "RESERVE", handler(&untrusted.url));
    let stage = serve_with_secret(site);
    for (method, id, reason, side_effects) in [
        ("BOOK", "404", "no_room", "none"),
        ("BOOK", "401", "upstream_authentication_failed", "none"),
        ("BOOK", "500", "upstream_error", "unknown"),
        ("BOOK", "302", "upstream_error", "unknown"),
        ("BOOK", "html", "upstream_malformed_response", "committed"),
        ("BOOK", "large", "upstream_malformed_response", "committed"),
        ("BOOK", "silent", "upstream_timeout", "unknown"),
        ("RESERVE", "any", "upstream_connection_error", "none"),
    ] {
        let failure = stage.call("writer", method, "/rooms", json!({"id": id})).await.body();
        assert_eq!([&failure["reason"], &failure["side_effects"]], [reason, side_effects], "{id}");
        assert!(!failure.to_string().contains(SECRET));
    }
    assert_eq!([&backend, &untrusted].map(|each| each.requests.lock().unwrap().len()), [7, 0]);
    assert!(!stage.site.log().contains(SECRET));
}

#[test]
fn an_unsafe_declaration_is_refused() {
    let site = Site::new("");
    for (handler, words) in [
        (json!({"url": "http://127.0.0.1:1/"}), "plain HTTP"),
        (json!({"url": "https://{id}.localhost/"}), "host"),
        (json!({"url": "https://127.0.0.1:1/", "error_map": {"404": "gone"}}), "add it to errors"),
        (json!({"url": "https://127.0.0.1:1/", "headers": SECRET}), "not a table"),
    ] {
        let mut handler = handler;
        handler["method"] = "GET".into();
        declare(&site, "QUERY", handler);
        assert_will_not_serve(&site, &["QUERY-rooms.json", words]);
        assert!(!site.run(&["check", "DIR"]).stdout.contains(SECRET));
    }
}
