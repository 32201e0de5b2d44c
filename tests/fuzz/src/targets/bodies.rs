//! JSON and YAML: what is accepted is written back as the same value.

use agtp_wire::body::Format;

const DEPTH: usize = 64;

pub(super) fn seeds() -> Vec<Vec<u8>> {
    super::texts(&[
        r#"{"a": [1, -2.5e3, "é\u00e9\n", null, true], "b": {"c": 18446744073709551615}}"#,
        "a: &x [1, 'two']\nb: *x\nc: |\n  text\n",
    ])
}

pub(super) fn check(input: &[u8]) -> bool {
    let check = |format: Format| {
        let Ok(value) = format.decode(input, DEPTH) else { return false };
        for again in [Format::Json, Format::Yaml] {
            assert_eq!(
                again.decode(&again.encode(&value), DEPTH).as_ref(),
                Ok(&value),
                "{again:?}"
            );
        }
        value.is_object()
    };
    check(Format::Json) | check(Format::Yaml)
}
