//! Keeps the host's credentials out of what an upstream sends back.

use base64::{Engine, prelude::BASE64_STANDARD};

const MASK: &str = "[secret]";
/// A shorter value would match ordinary words.
const SECRET_BYTES_MIN: usize = 4;
/// A success is data that the caller needs, so only what cannot be there by chance is masked in it.
const KEY_BYTES_MIN: usize = 12;

/// Secret texts, the longest first, since one may hold another.
#[derive(Clone, Default)]
pub(crate) struct Masks(Vec<String>);

/// What to mask in an upstream's answers.
#[derive(Clone, Default)]
pub(crate) struct Secrets {
    /// Also every variable's value, such as an account's id, since any may be a secret.
    pub(crate) in_refusals: Masks,
    pub(crate) in_successes: Masks,
}

impl Secrets {
    pub(crate) fn add_variable(&mut self, value: &str) {
        self.in_refusals.add(value, SECRET_BYTES_MIN);
    }

    /// For what is known to prove the host.
    pub(crate) fn add_key(&mut self, key: &str) {
        self.add_variable(key);
        self.in_successes.add(key, KEY_BYTES_MIN);
    }

    /// An answer's own links repeat the query, so a short key is masked beside its name.
    pub(crate) fn add_query_key(&mut self, name: &str, key: &str) {
        self.add_key(key);
        if (1..KEY_BYTES_MIN).contains(&key.len()) {
            self.in_successes.add(&format!("{name}={key}"), SECRET_BYTES_MIN);
        }
    }
}

impl Masks {
    fn add(&mut self, secret: &str, bytes_min: usize) {
        let secret = secret.trim();
        if secret.len() >= bytes_min && !self.0.iter().any(|known| known == secret) {
            self.0.push(secret.to_owned());
            self.0.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each character of a secret may stand as it is, or be escaped as in a URL, JSON or HTML.
    pub(crate) fn mask(&self, text: &str) -> String {
        let mut masked = String::with_capacity(text.len());
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            match self.0.iter().find_map(|secret| secret.chars().try_fold(rest, skip_spelling)) {
                Some(after) => {
                    masked += MASK;
                    rest = after;
                }
                None => {
                    masked.push(first);
                    rest = &rest[first.len_utf8()..];
                }
            }
        }
        masked
    }
}

/// The rest of a text that begins with this character, in any spelling.
fn skip_spelling(text: &str, wanted: char) -> Option<&str> {
    let code = u32::from(wanted);
    let escapes = match text.as_bytes().first()? {
        b'%' => vec![wanted.to_string().bytes().map(|byte| format!("%{byte:02x}")).collect()],
        b'\\' => vec![format!("\\u{code:04x}"), format!("\\{wanted}")],
        b'&' => {
            let names =
                [('&', "&amp;"), ('"', "&quot;"), ('\'', "&apos;"), ('<', "&lt;"), ('>', "&gt;")];
            let named = names.into_iter().find(|(character, _)| *character == wanted);
            let numbered = [format!("&#x{code:x};"), format!("&#{code};")];
            numbered.into_iter().chain(named.map(|(_, name)| name.to_owned())).collect()
        }
        b'+' if wanted == ' ' => vec!["+".to_owned()],
        _ => Vec::new(),
    };
    // The letter after a backslash is another character, as in `\n`.
    let escapes =
        escapes.iter().filter(|escape| escape.len() != 2 || !wanted.is_ascii_alphanumeric());
    let after_escape = |escape: &String| {
        text.split_at_checked(escape.len()).filter(|(start, _)| start.eq_ignore_ascii_case(escape))
    };
    escapes.filter_map(after_escape).map(|(_, rest)| rest).next().or(text.strip_prefix(wanted))
}

pub(crate) fn basic_authorization(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_masked_in_every_spelling_and_an_id_only_in_a_refusal() {
        let mut secrets = Secrets::default();
        secrets.add_key("abc/de+fg&hij==");
        secrets.add_query_key("app", "12345");
        secrets.add_variable("account-0123456789");
        for spelling in [
            "abc/de+fg&hij==",
            "abc%2fde%2Bfg%26hij%3d%3D",
            "abc/de%2Bfg%26hij==",
            r"abc\/de\u002Bfg\u0026hij\u003d\u003d",
            "abc&#x2F;de&#43;fg&amp;hij==",
        ] {
            assert_eq!(secrets.in_successes.mask(&format!("é{spelling}.")), "é[secret].");
        }
        let text = "order-123456 of account-0123456789, at ?app=12345";
        assert_eq!(
            secrets.in_successes.mask(text),
            "order-123456 of account-0123456789, at ?[secret]"
        );
        assert_eq!(secrets.in_refusals.mask(text), "order-[secret]6 of [secret], at ?app=[secret]");
    }
}
