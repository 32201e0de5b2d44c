//! Keeps the host's credentials out of what an upstream sends back.

use agtp_model::encode_segment;
use base64::{Engine, prelude::BASE64_STANDARD};

const MASK: &str = "[secret]";
/// A shorter value would match ordinary words.
const SECRET_BYTES_MIN: usize = 4;

/// Each secret, in every spelling in which an upstream may repeat it.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    pub(crate) fn add(&mut self, secret: &str) {
        let secret = secret.trim();
        if secret.len() < SECRET_BYTES_MIN {
            return;
        }
        let quoted = serde_json::Value::from(secret).to_string();
        let in_json = &quoted[1..quoted.len() - 1];
        let in_url = encode_segment(secret);
        let in_form = in_url.replace("%20", "+");
        self.0.extend([
            secret.to_owned(),
            in_json.replace('/', "\\/"),
            in_json.to_owned(),
            in_form,
            in_url,
        ]);
        // The longest first, since one may hold another.
        self.0.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        self.0.dedup();
    }

    pub(crate) fn mask(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, MASK))
    }
}

pub(crate) fn basic_authorization(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}
