//! Schemas that refer to definitions in a file which many endpoints share.
//!
//! In a large API nearly every definition leads to all the others. So each schema gets a copy of
//! only the nearest, and a validator for the whole is made only if it is needed.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, LazyLock},
};

use serde_json::{Map, Value};

use super::{Schema, visit_schemas};
use crate::{Invalid, json, quote};

const DEFS: &str = "#/$defs/";
/// How much memory the copied definitions may take, when they are checked and when they only describe.
const CHECKED_WEIGHT_MAX: usize = 512 * 1024;
const ADVISORY_WEIGHT_MAX: usize = 48 * 1024;

/// The shared files by the names that references give them. Each has its definitions in `$defs`.
pub type SharedFiles = BTreeMap<String, Arc<Value>>;

/// A file and a definition in it.
type Reference = (String, String);

impl Schema {
    /// The files that a schema refers to, as in `FILE#/$defs/NAME`.
    pub fn files_named_by(document: &mut Value) -> Vec<String> {
        let mut files = Vec::new();
        visit_schemas(document, &mut |part| files.extend(reference_in(part, None).map(|to| to.0)));
        files.sort();
        files.dedup();
        files
    }

    /// Compiles a schema that may refer to `files`. If it `is_advisory`, nothing is refused by it, and
    /// only the nearest definitions are checked.
    pub fn with_shared(
        document: Value,
        files: &SharedFiles,
        is_advisory: bool,
    ) -> Result<Self, Invalid> {
        if files.is_empty() {
            return Self::new(document);
        }
        let (near, is_whole) = nearest(document.clone(), files, is_advisory)?;
        let mut schema = Self::new(near)?;
        if !is_whole && !is_advisory {
            let files = files.clone();
            let compile = move || Self::new(bundle(document, &files, usize::MAX)?.0);
            schema.whole = Some(Arc::new(LazyLock::new(Box::new(compile))));
        }
        Ok(schema)
    }
}

/// Copies in the nearest definitions. Says whether that was all of them.
pub(super) fn nearest(
    document: Value,
    files: &SharedFiles,
    is_advisory: bool,
) -> Result<(Value, bool), Invalid> {
    bundle(document, files, if is_advisory { ADVISORY_WEIGHT_MAX } else { CHECKED_WEIGHT_MAX })
}

fn bundle(mut root: Value, files: &SharedFiles, mut room: usize) -> Result<(Value, bool), Invalid> {
    let find = |(file, name): &Reference| {
        files.get(file).and_then(|shared| shared["$defs"].get(name)).ok_or_else(|| {
            Invalid(format!("{file} has no definition {}; correct the $ref", quote(name)))
        })
    };
    // So that its type and its fields stand where readers look for them.
    let alone =
        reference_in(&root, None).filter(|_| root.as_object().is_some_and(|all| all.len() == 1));
    if let Some(to) = &alone {
        root = find(to)?.clone();
        room = room.saturating_sub(json::weight(&root));
    }
    let mut taken =
        Vec::from_iter(root["$defs"].as_object().into_iter().flat_map(Map::keys).cloned());
    let mut names = BTreeMap::<Reference, Option<String>>::new();
    let mut waiting = VecDeque::from([(None, alone.map(|to| to.0), root)]);
    let (mut bundled, mut fault) = (Value::Null, None);
    while let Some((name, file, mut schema)) = waiting.pop_front() {
        visit_schemas(&mut schema, &mut |part| {
            let Some(to) = reference_in(part, file.as_deref()) else { return };
            let own_name = names.entry(to.clone()).or_insert_with(|| {
                let definition = find(&to).map_err(|cause| fault = Some(cause)).ok()?;
                room = room.checked_sub(json::weight(definition))?;
                let mut name = to.1.clone();
                while taken.contains(&name) {
                    name.push('_');
                }
                taken.push(name.clone());
                waiting.push_back((Some(name.clone()), Some(to.0.clone()), definition.clone()));
                Some(name)
            });
            match own_name {
                Some(name) => part["$ref"] = format!("{DEFS}{name}").into(),
                None => drop(part.as_object_mut().map(|fields| fields.remove("$ref"))),
            }
        });
        match name {
            Some(name) => bundled["$defs"][name] = schema,
            None => bundled = schema,
        }
    }
    let is_whole = names.values().all(Option::is_some);
    if !is_whole {
        visit_schemas(&mut bundled, &mut loosen);
    }
    fault.map_or(Ok((bundled, is_whole)), Err)
}

/// `file` is the shared file that `schema` is in, if any.
fn reference_in(schema: &Value, file: Option<&str>) -> Option<Reference> {
    let (named, name) = schema["$ref"].as_str()?.split_once(DEFS)?;
    let file = Some(named).filter(|named| !named.is_empty()).or(file)?;
    Some((file.to_owned(), name.to_owned()))
}

/// A part that has been left out accepts anything. Under these keywords that would refuse a valid value.
fn loosen(schema: &mut Value) {
    let Some(fields) = schema.as_object_mut() else { return };
    for keyword in ["not", "if", "maxContains", "unevaluatedItems", "unevaluatedProperties"] {
        fields.remove(keyword);
    }
    if let Some(alternatives) = fields.remove("oneOf") {
        fields.entry("anyOf").or_insert(alternatives);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_definition_that_is_too_far_to_show_is_still_checked() {
        let next = |n| json!({"$ref": format!("{DEFS}n{}", (n + 1) % 20)});
        let link = |n| json!({"type": "object", "description": "x".repeat(50_000), "properties": {"next": {"oneOf": [next(n), {"type": "null"}]}}});
        let chain = Value::from_iter((0..20).map(|n| (format!("n{n}"), link(n))));
        let files = SharedFiles::from([("all.json".to_owned(), Arc::new(json!({"$defs": chain})))]);
        let schema = |is_advisory| {
            Schema::with_shared(json!({"$ref": "all.json#/$defs/n0"}), &files, is_advisory).unwrap()
        };
        let nested = |end| (0..18).fold(end, |inner, _| json!({"next": inner}));

        assert!(json::weight(schema(false).document()) < CHECKED_WEIGHT_MAX + 4096);
        assert_eq!(schema(false).validate(&nested(Value::Null)), Ok(()));
        assert!(schema(false).validate(&nested(7.into())).is_err());
        assert_eq!(schema(true).validate(&json!({"next": null})), Ok(()));
        assert!(schema(true).validate(&json!([])).is_err());
        assert!(
            Schema::with_shared(json!({"items": {"$ref": "all.json#/$defs/x"}}), &files, true)
                .is_err()
        );
    }
}
