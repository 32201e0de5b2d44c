//! Gives text from a path or a query the type that its field declares. Text that does not fit stays
//! text, for validation to refuse.

use serde_json::{Map, Value};

use super::Schema;
use crate::json;

const ALTERNATIVES_MAX: usize = 64;
/// Of the keys in a name such as `filter[state]`.
const DEPTH_MAX: usize = 8;

/// What a value may be: a schema, with all that it refers to or offers as alternatives.
struct Shape<'s> {
    document: &'s Value,
    schemas: Vec<&'s Value>,
}

impl Schema {
    /// The keyword of a list whose items a query may also give with commas between them.
    pub const COMMA_SEPARATED: &str = "x-comma-separated";

    /// A query as it was sent, with each such list as repeats of its name. An encoded comma stays in its item.
    pub fn repeat_listed_names(&self, query: &str) -> String {
        let is_a_list = |name: &str| {
            self.document["properties"][name][Self::COMMA_SEPARATED] == true
                && Shape::of(&self.document, [&*self.document]).field(name).allows("array")
        };
        let repeat = |pair: &str| match pair.split_once('=').filter(|(name, _)| is_a_list(name)) {
            Some((name, _)) => pair.replace(',', &format!("&{name}=")),
            None => pair.to_owned(),
        };
        Vec::from_iter(query.split('&').map(repeat)).join("&")
    }

    /// The value of a path's parameter. A list has commas between its items.
    pub fn typed(&self, field: &str, text: &str) -> Value {
        Shape::of(&self.document, [&*self.document]).field(field).read(&[text], true)
    }

    /// The fields of a query. A list repeats its name, and an object's are like `filter[state]`.
    pub fn typed_query(&self, pairs: &[(String, String)]) -> Map<String, Value> {
        let split =
            |name| keys_of(name).filter(|keys| !self.declares(name) && self.declares(keys[0]));
        let entries =
            pairs.iter().map(|(name, text)| (split(name).unwrap_or(vec![name]), text.as_str()));
        Shape::of(&self.document, [&*self.document]).fields(entries.collect())
    }
}

/// A text, and the keys that lead to it.
type Entry<'q> = (Vec<&'q str>, &'q str);

impl<'s> Shape<'s> {
    fn of(document: &'s Value, roots: impl IntoIterator<Item = &'s Value>) -> Self {
        let mut schemas = Vec::from_iter(roots);
        let mut seen = 0;
        while let Some(schema) = schemas.get(seen).copied().filter(|_| seen < ALTERNATIVES_MAX) {
            let referred =
                schema["$ref"].as_str().and_then(|to| document.pointer(to.strip_prefix('#')?));
            let lists =
                ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array());
            schemas.extend(referred.into_iter().chain(lists.flatten()));
            seen += 1;
        }
        Self { document, schemas }
    }

    fn field(&self, name: &str) -> Self {
        let within = |schema: &&'s Value| {
            schema["properties"].get(name).or(schema.get("additionalProperties"))
        };
        Self::of(self.document, self.schemas.iter().filter_map(within))
    }

    fn item(&self) -> Self {
        Self::of(self.document, self.schemas.iter().filter_map(|schema| schema.get("items")))
    }

    fn allows(&self, name: &str) -> bool {
        self.schemas.iter().any(|schema| match &schema["type"] {
            Value::Array(types) => types.iter().any(|each| each == name),
            only => only == name,
        })
    }

    fn fields(&self, entries: Vec<Entry<'_>>) -> Map<String, Value> {
        let each = |(key, entries): (&str, _)| (key.to_owned(), self.field(key).nested(entries));
        by_first_key(entries).map(each).collect()
    }

    fn nested(&self, entries: Vec<Entry<'_>>) -> Value {
        if entries.iter().all(|(keys, _)| keys.iter().all(|key| key.is_empty())) {
            return self.read(&Vec::from_iter(entries.iter().map(|(_, text)| *text)), false);
        }
        let place = |(keys, _): &Entry<'_>| keys.first()?.parse::<usize>().ok();
        if !self.allows("array") || !entries.iter().all(|entry| place(entry).is_some()) {
            return self.fields(entries).into();
        }
        let mut items = Vec::from_iter(by_first_key(entries));
        items.sort_by_key(|(key, _)| key.parse::<usize>().ok());
        let item = self.item();
        items.into_iter().map(|(_, entries)| item.nested(entries)).collect()
    }

    /// Of several texts for what is no list, the last counts.
    fn read(&self, texts: &[&str], is_in_path: bool) -> Value {
        let text = texts.last().copied().unwrap_or_default();
        let is_list = self.allows("array");
        if !is_list || texts.len() == 1 {
            if self.allows("string") {
                return text.into();
            }
            match json::parse(text.as_bytes(), DEPTH_MAX) {
                Ok(number @ Value::Number(_))
                    if self.allows("integer") || self.allows("number") =>
                {
                    return number;
                }
                Ok(flag @ Value::Bool(_)) if self.allows("boolean") => return flag,
                Ok(object @ Value::Object(_)) if self.allows("object") => return object,
                Ok(list @ Value::Array(_)) if is_list => return list,
                _ if !is_list => return text.into(),
                _ => {}
            }
        }
        let item = self.item();
        // In a query, a comma may belong to a text.
        let splits = is_in_path
            || (!item.allows("string") && (item.allows("integer") || item.allows("number")));
        let items = texts.iter().flat_map(|text| text.split(move |c| splits && c == ','));
        items
            .map(|text| if item.allows("array") { text.into() } else { item.read(&[text], false) })
            .collect()
    }
}

fn by_first_key(entries: Vec<Entry<'_>>) -> impl Iterator<Item = (&str, Vec<Entry<'_>>)> {
    let mut groups = std::collections::BTreeMap::<_, Vec<_>>::new();
    for (keys, text) in entries {
        let (first, rest) = keys.split_first().unwrap_or((&"", &[]));
        groups.entry(*first).or_default().push((rest.to_vec(), text));
    }
    groups.into_iter()
}

/// `a[b][c]` is a, b and c.
fn keys_of(name: &str) -> Option<Vec<&str>> {
    let (first, rest) = name.strip_suffix(']')?.split_once('[')?;
    Some(Vec::from_iter([first].into_iter().chain(rest.split("]["))))
        .filter(|keys| keys.len() <= DEPTH_MAX)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_query_gives_lists_and_objects() {
        let list = |item| json!({"type": "array", "items": {"type": item}});
        let schema = Schema::new(json!({
            "$defs": {"range": {"type": "object", "properties": {"from": {"type": "integer"}, "ids": list("integer")}}},
            "properties": {"tags": list("string"), "ids": list("integer"), "range": {"anyOf": [{"$ref": "#/$defs/range"}, {"type": "null"}]}, "name": {"type": "string"}},
        }))
        .unwrap();
        for (query, fields) in [
            ("tags=a&tags=b,c", json!({"tags": ["a", "b,c"]})),
            ("tags[]=7", json!({"tags": ["7"]})),
            ("ids=3,4&ids=x", json!({"ids": [3, 4, "x"]})),
            (
                "range[from]=1&range[ids][10]=5&range[ids][2]=4",
                json!({"range": {"from": 1, "ids": [4, 5]}}),
            ),
            ("name=1&name=2&other[a]=3", json!({"name": "2", "other[a]": "3"})),
        ] {
            let pairs = query.split('&').map(|pair| pair.split_once('=').unwrap());
            let pairs =
                Vec::from_iter(pairs.map(|(name, text)| (name.to_owned(), text.to_owned())));
            assert_eq!(Value::from(schema.typed_query(&pairs)), fields, "{query}");
        }
        let listing = Schema::new(
            json!({"properties": {"show": {"type": "array", Schema::COMMA_SEPARATED: true}}}),
        );
        assert_eq!(
            listing.unwrap().repeat_listed_names("show=a,b%2Cc&tags=d,e"),
            "show=a&show=b%2Cc&tags=d,e"
        );
        assert_eq!(schema.typed("tags", "a,b"), json!(["a", "b"]));
    }
}
