//! An HTTP method and path as an AGTP verb and a path that spells none.

use std::collections::BTreeMap;

use agtp_model::{Catalog, Category, Floor, encode_segment};

/// The first segments of the paths that the host or its gateway answers, whatever the method.
const HOSTS_PLACES: [&str; 4] = ["agents", "mcp", "openapi.json", ".well-known"];

/// By the name of each parameter of a path: its field in the input.
pub(crate) type PathFields = BTreeMap<String, String>;

/// The ways to name an operation, best first.
pub(crate) fn candidates(
    http_method: &str,
    path: &str,
    fields: &PathFields,
) -> Vec<(String, String)> {
    let catalog = Catalog::standard();
    let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    let plain = match http_method {
        "get" if segments.last().is_some_and(|last| last.contains('{')) => "FETCH",
        "get" => "QUERY",
        "post" => "CREATE",
        "put" => "REPLACE",
        "patch" => "MODIFY",
        "delete" => "REMOVE",
        "head" => "CHECK",
        _ => "PROBE",
    };
    let mut candidates = Vec::new();
    // A path that ends in a verb, as in /pulls/7/merge or /pulls/7:merge, has named its method.
    let ending = segments.split_last().map(|(last, before)| match last.rsplit_once(':') {
        Some((thing, verb)) => ([before, &[thing]].concat(), verb),
        None => (before.to_vec(), *last),
    });
    if let Some((thing, verb)) = ending {
        let verb = verb.replace(['-', '_'], "").to_ascii_uppercase();
        let reads = catalog.category(&verb).map(|category| {
            matches!(category, Category::Discovery | Category::Retrieval | Category::Analysis)
        });
        if Floor::named(&verb).is_none()
            && catalog.bars_from_paths(&verb)
            && reads.is_some_and(|reads| http_method == "post" || (http_method == "get" && reads))
        {
            candidates.push((verb, rewrite(&thing, fields)));
        }
    }
    let whole = rewrite(&segments, fields);
    candidates.push((plain.to_owned(), whole.clone()));
    candidates.push((plain.to_owned(), format!("/api{whole}")));
    candidates
        .extend((2..100).map(|number| (plain.to_owned(), format!("/variant-{number}{whole}"))));
    candidates
}

fn rewrite(segments: &[&str], fields: &PathFields) -> String {
    let mut path = String::new();
    for segment in segments {
        if segment.contains('{') {
            // AGTP has no {name}.json, so each parameter gets a segment of its own.
            path.extend(
                placeholders(segment)
                    .filter_map(|name| fields.get(name))
                    .map(|field| format!("/{{{field}}}")),
            );
        } else {
            let nouns = [segment.to_string(), format!("{segment}s"), format!("{segment}-items")];
            let noun = nouns.iter().find(|noun| !Catalog::standard().is_spelt_by(noun));
            path += &format!("/{}", encode_segment(noun.unwrap_or(&nouns[2])));
        }
    }
    match path.split('/').nth(1) {
        Some(first) if !HOSTS_PLACES.contains(&first) && !first.starts_with('{') => path,
        _ => format!("/api{path}"),
    }
}

pub(crate) fn placeholders(text: &str) -> impl Iterator<Item = &str> {
    text.split('{').skip(1).filter_map(|after| Some(after.split_once('}')?.0))
}

/// Letters, digits and underscores.
pub(crate) fn identifier(text: &str) -> String {
    let name: String =
        text.chars().take(100).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    if name.is_empty() { "_".to_owned() } else { name }
}

/// The domain of a scope that no agent has by chance, from a document's title: `Pet Store` gives
/// `pet-store-api`. The ending keeps a title such as `Knowledge` from a scope that means something else.
pub fn scope_domain(document: &serde_json::Value) -> String {
    const WORDS_MAX: usize = 6;
    let title = document["info"]["title"].as_str().unwrap_or_default();
    let lower = format!("{title:.200}").to_lowercase();
    let words = lower
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !["", "api"].contains(word));
    let mut domain = words.take(WORDS_MAX).collect::<Vec<_>>().join("-");
    // Titles in other scripts must not all come to one scope.
    if domain.is_empty() || lower.contains(|c: char| c.is_alphanumeric() && !c.is_ascii()) {
        domain = format!("{domain}-{:.8}", agtp_model::Digest::of(title));
    }
    format!("{}-api", domain.trim_start_matches('-'))
}
