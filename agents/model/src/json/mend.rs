//! Turns what programs really write into JSON that keeps its meaning.

use std::borrow::Cow;

/// Half a surrogate pair becomes U+FFFD, `NaN` and `Infinity` become null, and a number that 64 bits
/// cannot hold becomes a string of its digits. Anything else stays, whether or not it is JSON.
pub fn mend(text: &str) -> Cow<'_, str> {
    let bytes = text.as_bytes();
    let (mut mended, mut copied) = (String::new(), 0);
    let (mut at, mut in_string) = (0, false);
    while let Some(rest @ [first, ..]) = bytes.get(at..) {
        let (length, replacement) = match first {
            b'"' => {
                in_string = !in_string;
                (1, None)
            }
            b'\\' if in_string => mend_escape(rest),
            b'-' | b'0'..=b'9' | b'N' | b'I' if !in_string => {
                let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
                let length = rest.iter().take_while(is_part).count();
                (length, mend_number(&text[at..at + length]))
            }
            _ => (1, None),
        };
        if let Some(replacement) = replacement {
            mended.extend([&text[copied..at], &replacement]);
            copied = at + length;
        }
        at += length;
    }
    if copied == 0 { text.into() } else { (mended + &text[copied..]).into() }
}

fn mend_escape(escape: &[u8]) -> (usize, Option<String>) {
    let unit = |at: usize| {
        let digits = escape.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    match (unit(0), unit(6)) {
        (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => (12, None),
        (Some(0xD800..0xE000), _) => (6, Some("\\ufffd".to_owned())),
        _ => (2, None),
    }
}

fn mend_number(number: &str) -> Option<String> {
    let digits = number.trim_start_matches('-');
    let is_too_wide = match !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        true => number.parse::<i64>().is_err() && number.parse::<u64>().is_err(),
        false => number.parse().is_ok_and(f64::is_infinite),
    };
    match digits {
        "NaN" | "Infinity" => Some("null".to_owned()),
        _ => is_too_wide.then(|| format!("\"{number}\"")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_cannot_be_read_is_changed() {
        for (written, mended) in [
            (
                r#"["a\ud83d", "\ude00é", "\ud83d\ude00", "\\ud83d"]"#,
                r#"["a\ufffd", "\ufffdé", "\ud83d\ude00", "\\ud83d"]"#,
            ),
            (r#"[NaN, -Infinity, "NaN", 1.5e3]"#, r#"[null, null, "NaN", 1.5e3]"#),
            (
                "[18446744073709551617,18446744073709551615,-1e999]",
                r#"["18446744073709551617",18446744073709551615,"-1e999"]"#,
            ),
            ("\"\\é", "\"\\é"),
        ] {
            assert_eq!(mend(written), mended);
        }
    }
}
