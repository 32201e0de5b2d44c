//! What imported endpoints send, and what their callers get back.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use super::import;
use crate::{
    harness::*,
    upstreams::{Backend, TRUST, http_answer},
};

const JSON: &str = "content-type: application/json\r\n";
const VARIABLES: [(&str, &str); 5] = [
    ("MACHINE_CLIENT_ID", "desk"),
    ("MACHINE_CLIENT_SECRET", "client-s3cret"),
    ("LOGIN_USER", "clerk"),
    ("LOGIN_PASSWORD", "pass/word"),
    ("KEY", "key+s3cret"),
];

async fn library(answer: fn(&str) -> Vec<u8>) -> (Stage, Backend) {
    let site = cast(Site::new(&format!("{TRUST}[limits]\nupstream_response_bytes = 20000\n")));
    let backend = Backend::answering(&site, move |request| Some(answer(request))).await;
    site.write("library.yaml", include_str!("library.yaml"));
    assert_eq!(
        import(&site, &site.path("library.yaml"), &backend.url).json()["left_out"],
        json!([])
    );
    let mut serve = site.command(&["serve", "DIR", "--listen", "127.0.0.1:0"]);
    serve.envs(VARIABLES.map(|(name, value)| (format!("LIBRARY_API_{name}"), value)));
    (Stage { host: site.start(serve), site }, backend)
}

fn gzip(text: &str) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::default());
    packer.write_all(text.as_bytes()).unwrap();
    packer.finish().unwrap()
}

#[tokio::test]
async fn requests_go_out_as_the_document_says() {
    let (stage, backend) = library(|_| http_answer(200, JSON, "{}")).await;
    let none = || Value::Null;
    let page = json!({"base64": "AAE=", "filename": "a\"b.png", "content_type": "image/png"});
    for (method, path, input, parts) in [
        ("QUERY", "/loans", json!({"where": {"days": 3}}), &["GET /loans?where[days]=3 "][..]),
        (
            "QUERY",
            "/loans?where%5Bdays%5D=3&genre=a&genre=b",
            none(),
            &["?genre=a&genre=b&where[days]=3 "],
        ),
        (
            "QUERY",
            "/loans",
            json!({"shelves": ["A", "B"], "show": ["id", "a,b"]}),
            &["?shelves=A%7CB&show=id,a%2Cb "],
        ),
        ("CREATE", "/loans", none(), &["content-length: 0\r\n"]),
        (
            "MODIFY",
            "/loans/3,4",
            json!({"reader": {"phone": null}}),
            &["PATCH /loans/3,4 ", "application/merge-patch+json", r#"{"reader":{"phone":null}}"#],
        ),
        (
            "REPLACE",
            "/loans/3",
            json!({"body": [{"op": "test"}]}),
            &["application/json-patch+json", r#"[{"op":"test"}]"#],
        ),
        (
            "CREATE",
            "/fines",
            json!({"items": [{"book": {"id": "a b"}}]}),
            &["\r\n\r\nitems[0][book][id]=a%20b"],
        ),
        (
            "CREATE",
            "/scans",
            json!({"page": page, "about": {"n": 1}}),
            &[
                "multipart/form-data; boundary=",
                "name=\"about\"\r\nContent-Type: application/json\r\n\r\n{\"n\":1}\r\n--",
                "name=\"page\"; filename=\"a%22b.png\"\r\nContent-Type: image/png\r\n\r\n\0\x01\r\n--",
            ],
        ),
        (
            "REPLACE",
            "/scans",
            json!({"body": {"base64": "AAE="}}),
            &["content-type: image/png", "\r\n\r\n\0\x01"],
        ),
    ] {
        stage.call("writer", method, path, input).await.ok();
        let sent = backend.last();
        assert!(parts.iter().all(|part| sent.contains(part)), "{sent}");
    }
    for bad in
        [json!({"due": "2031-01-02"}), json!({"book": "a", "reader": {}}), json!({"book": null})]
    {
        assert_eq!(stage.call("writer", "CREATE", "/loans", bad).await.gist(), "422 invalid-input");
    }
}

#[tokio::test]
async fn answers_come_back_whole() {
    let (stage, _backend) = library(|request| match request.split(' ').nth(1).unwrap() {
        "/loans" => http_answer(201, JSON, r#"{"book": null, "due": "soon"}"#),
        "/answers/empty" => http_answer(204, "", ""),
        "/answers/packed" => http_answer(200, "content-encoding: gzip\r\n", gzip(r#"{"a": 1}"#)),
        "/answers/bomb" => {
            http_answer(200, "content-encoding: gzip\r\n", gzip(&" ".repeat(20_001)))
        }
        "/answers/odd" => {
            http_answer(200, JSON, r#"{"a": 18446744073709551617, "b": NaN, "b": "\ud83d"}"#)
        }
        "/answers/page" => http_answer(200, "content-type: text/html\r\n", "<p>"),
        "/labels/text" => {
            http_answer(200, "content-type: text/plain; charset=latin1\r\n", b"4\xe9")
        }
        _ => http_answer(200, "content-type: image/png\r\n", "AB"),
    })
    .await;
    let drifted = stage.call("writer", "CREATE", "/loans", json!({"book": "a"})).await;
    assert_eq!(drifted.ok(), json!({"book": null, "due": "soon"}));
    assert!(
        drifted
            .response()
            .headers
            .get("AGTP-Output-Warning")
            .unwrap()
            .starts_with("schema-drift; book ")
    );
    for (path, output) in [
        ("/answers/empty", json!({})),
        ("/answers/packed", json!({"a": 1})),
        ("/answers/odd", json!({"a": "18446744073709551617", "b": "\u{fffd}"})),
        ("/answers/page", json!({"content_type": "text/html", "text": "<p>"})),
        ("/labels/text", json!({"content_type": "text/plain; charset=latin1", "text": "4é"})),
        ("/labels/image", json!({"content_type": "image/png", "base64": "QUI="})),
    ] {
        let answer = stage.call("writer", "FETCH", path, Value::Null).await;
        assert_eq!(
            (answer.ok(), answer.response().headers.get("AGTP-Output-Warning")),
            (output, None)
        );
    }
    let bomb = stage.call("writer", "FETCH", "/answers/bomb", Value::Null).await;
    assert_eq!(bomb.gist(), "422 upstream_malformed_response");
}

#[tokio::test]
async fn a_link_leads_to_the_next_page() {
    let (stage, backend) = library(|_| {
        let link = "<https://library.example/loans?start-after=7&show=a,b>; rel=\"next\", </help?show=a>; rel=\"help\"";
        http_answer(200, &format!("link: {link}\r\nlocation: /loans/8\r\nx-next-cursor: 7\r\nset-cookie: a=b\r\n"), "{}")
    })
    .await;
    let first = stage.call("writer", "QUERY", "/loans", Value::Null).await;
    let header = |name| first.response().headers.get(name);
    assert_eq!(header("Upstream-Location"), Some("/loans/8"));
    let next = "/loans?start_after=7&show=a&show=b";
    assert_eq!(
        header("Link"),
        Some(&*format!("<{next}>; rel=\"next\", </help?show=a>; rel=\"help\""))
    );
    assert_eq!(
        [header("Upstream-X-Next-Cursor"), header("Upstream-Set-Cookie")],
        [Some("7"), None]
    );
    stage.call("writer", "QUERY", next, Value::Null).await.ok();
    assert!(backend.last().starts_with("GET /loans?show=a,b&start-after=7 "));
}

#[tokio::test]
async fn a_refusal_says_why_and_when_to_try_again_but_shows_no_secret() {
    let (stage, _backend) = library(|request| match request.split([' ', '?']).nth(1).unwrap() {
        "/answers/busy" => http_answer(429, "retry-after: 17\r\n", ""),
        "/loans" => http_answer(503, "", "a stack trace"),
        _ => http_answer(
            400,
            JSON,
            format!("name a branch; key+s3cret pass\\/word {request}{}", "é".repeat(5000)),
        ),
    })
    .await;
    let busy = stage.call("writer", "FETCH", "/answers/busy", Value::Null).await;
    assert_eq!(
        (&busy.body()["retryable"], busy.response().headers.get("Retry-After")),
        (&json!(true), Some("17"))
    );
    let down = stage.call("writer", "CREATE", "/loans", Value::Null).await.body();
    assert_eq!(
        json!([down["retryable"], down["side_effects"], down["upstream_body"]]),
        json!([true, "unknown", null])
    );

    let refusal = stage.call("writer", "QUERY", "/staff", Value::Null).await.body();
    let text = refusal["upstream_body"].as_str().unwrap();
    assert!(
        text.starts_with("name a branch; [secret] [secret] GET /staff?key=[secret] "),
        "{text}"
    );
    assert!(text.contains("authorization: Basic [secret]\r\n") && text.len() <= 4096, "{text}");
}

#[tokio::test]
async fn a_token_is_fetched_once_and_again_when_it_is_refused() {
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
    static TOKENS: AtomicU32 = AtomicU32::new(0);
    let (stage, backend) = library(|request| match request {
        _ if request.starts_with("POST /token ") => {
            let token = format!("token-{}", TOKENS.fetch_add(1, SeqCst));
            http_answer(200, JSON, json!({"access_token": token, "expires_in": 600}).to_string())
        }
        _ if request.contains("authorization: Bearer token-1\r\n") => http_answer(200, JSON, "{}"),
        _ => http_answer(401, "", ""),
    })
    .await;
    for _ in 0..3 {
        stage.call("writer", "QUERY", "/members", Value::Null).await.ok();
    }
    let requests = backend.requests.lock().unwrap().clone();
    assert_eq!((TOKENS.load(SeqCst), requests.len()), (2, 6));
    assert!(
        requests[0].contains("Basic ZGVzazpjbGllbnQtczNjcmV0\r\n")
            && requests[0].ends_with("grant_type=client_credentials&scope=read")
    );

    // Its variable is not set, which stops only this endpoint.
    let unset = stage.call("writer", "QUERY", "/donors", Value::Null).await;
    assert_eq!(
        (unset.gist().as_str(), backend.requests.lock().unwrap().len()),
        ("422 upstream_authentication_failed", 6)
    );
}
