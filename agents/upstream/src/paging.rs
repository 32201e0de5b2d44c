//! The headers of an answer that a caller needs to reach the next page, or what the request has made.

use agtp_model::encode_segment;
use http::{HeaderMap, header};

use crate::{declaration::Plan, secrets::Masks};

/// A header with one of these in its name is passed on, whether or not it is declared.
const PAGING_WORDS: [&str; 7] =
    ["cursor", "page", "paginat", "next", "total", "continuation", "location"];
const HEADERS_MAX: usize = 16;
const HEADERS_BYTES_MAX: usize = 8 * 1024;

impl Plan {
    /// `Link` keeps its name. The others get `Upstream-` before theirs, so that none passes for the host's.
    pub(crate) fn headers_to_pass(
        &self,
        path: &str,
        headers: &HeaderMap,
        secrets: &Masks,
    ) -> Vec<(String, String)> {
        let text =
            |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let links = Vec::from_iter(headers.get_all(header::LINK).iter().map(text)).join(", ");
        let link = (!links.is_empty()).then(|| ("Link".to_owned(), self.own_links(path, &links)));
        let is_wanted = |name: &str| {
            PAGING_WORDS.iter().any(|word| name.contains(word))
                || self.declared.response_headers.iter().any(|each| each.eq_ignore_ascii_case(name))
        };
        let others = headers
            .iter()
            .filter(|(name, _)| *name != header::LINK && is_wanted(name.as_str()))
            .map(|(name, value)| (format!("Upstream-{name}"), text(value)));
        let mut room = HEADERS_BYTES_MAX;
        let fits = |(name, value): &(String, String)| {
            room.checked_sub(name.len() + value.len()).map(|left| room = left).is_some()
        };
        let masked =
            link.into_iter().chain(others).map(|(name, value)| (name, secrets.mask(&value)));
        masked.filter(fits).take(HEADERS_MAX).collect()
    }

    /// A link to the path that was asked for, with a query that this endpoint can send, becomes `<?…>`, in the endpoint's own fields.
    fn own_links(&self, path: &str, links: &str) -> String {
        let mut pieces = links.split('<');
        let first = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(first, |done, piece| {
            let own = piece.split_once('>').and_then(|(url, rest)| {
                let (place, query) = url.split('#').next()?.split_once('?')?;
                let is_here = place.is_empty() || place.parse::<http::Uri>().ok()?.path() == path;
                let query = is_here.then_some(query)?;
                Some(format!("?{}>{rest}", self.own_query(query)?))
            });
            format!("{done}<{}", own.as_deref().unwrap_or(piece))
        })
    }

    fn own_query(&self, query: &str) -> Option<String> {
        let mut pairs = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = form_urlencoded::parse(pair.as_bytes()).next()?;
            if self.credentials.query.contains_key(&*name)
                || self.fixed_query().any(|own| own == pair)
            {
                continue;
            }
            let (field, nested) = match self.query_field(&name) {
                Some(field) => (field, ""),
                None => name
                    .find('[')
                    .and_then(|at| Some((self.query_field(&name[..at])?, &name[at..])))?,
            };
            let format = self.declared.format_of(field);
            let items: Vec<String> = match format.separator() {
                _ if format.explodes() => vec![value.into_owned()],
                separator => value.split(separator).map(String::from).collect(),
            };
            let name = encode_segment(&format!("{field}{nested}"));
            pairs.extend(items.iter().map(|item| format!("{name}={}", encode_segment(item))));
        }
        Some(pairs.join("&"))
    }

    /// The input's field that goes by this name in the query.
    fn query_field(&self, name: &str) -> Option<&str> {
        let theirs =
            |field: &&String| self.declared.input_transform.get(*field).unwrap_or(field) == name;
        let listed = self.declared.query_fields.iter();
        listed.chain(&self.input_fields).find(theirs).map(String::as_str)
    }
}
