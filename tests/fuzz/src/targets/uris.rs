//! URIs, paths and queries: each reads back as itself, and no text gets out of its segment.

use agtp_model::{Catalog, Path, Template, encode_segment};
use agtp_wire::{Request, Uri, body::query_pairs};

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let id = "ab".repeat(32);
    super::texts(&[
        &format!("agtp://{id}@[::1]:4480/notes/a%2Fb?c=d&e"),
        &format!("AGTP://{id}"),
        "agtp://example.com/agents/a",
        "/rooms/{id}/é",
    ])
}

pub(super) fn check(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    let _ =
        (Path::parse(text), Template::parse(text, Catalog::standard()), query_pairs(text).count());
    if !text.is_empty() {
        assert_eq!(
            Path::parse(&format!("/a/{}/b", encode_segment(text))).unwrap().segments(),
            ["a", text, "b"]
        );
    }
    let Ok(uri) = text.parse::<Uri>() else { return false };
    assert_eq!(uri.to_string().parse().as_ref(), Ok(&uri));
    Request::new("QUERY", uri.target()).unwrap();
    true
}
