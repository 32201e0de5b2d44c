//! Puts the files that a document refers to inside it, so that every `$ref` is a pointer into one value.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

/// Where the other files are kept, by their paths from the document's folder.
const FILES: &str = "x-agtp-files";
/// Where those are kept that could not be read, each with the reason.
const FAULTS: &str = "x-agtp-file-faults";
const FILES_MAX: usize = 10_000;
const HOPS_MAX: usize = 32;

/// Reads a file by its path from the document's folder. The path has no `..`.
pub type ReadFile<'a> = &'a dyn Fn(&str) -> Result<Value, String>;

/// `own_name` is the document's file name, by which the others may refer back to it.
pub(super) fn gather(document: &mut Value, own_name: &str, read: ReadFile<'_>) {
    let mut wanted = BTreeSet::new();
    point_inside(document, own_name, own_name, &mut wanted);
    let (mut files, mut faults) = (Map::new(), Map::new());
    while let Some(path) = wanted.pop_first() {
        if files.contains_key(&path) || faults.contains_key(&path) {
            continue;
        }
        let read = match path.split('/').next() {
            _ if path.contains(':') => {
                Err("the import fetches nothing; save it beside the document".to_owned())
            }
            Some("" | "..") => Err("it is outside the document's folder; move it there".to_owned()),
            _ if files.len() == FILES_MAX => {
                Err(format!("the document has over {FILES_MAX} files"))
            }
            _ => read(&path),
        };
        match read {
            Ok(mut file) => {
                point_inside(&mut file, &path, own_name, &mut wanted);
                files.insert(path, file);
            }
            Err(why) => drop(faults.insert(path, why.into())),
        }
    }
    if let Some(document) = document.as_object_mut() {
        document.extend([(FILES.to_owned(), files.into()), (FAULTS.to_owned(), faults.into())]);
    }
}

fn point_inside(value: &mut Value, file: &str, root: &str, wanted: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) => {
            items.iter_mut().for_each(|item| point_inside(item, file, root, wanted))
        }
        Value::Object(fields) => {
            if let Some(Value::String(reference)) = fields.get_mut("$ref") {
                let decoded = percent_decode_str(reference).decode_utf8_lossy().into_owned();
                let (named, pointer) = decoded.split_once('#').unwrap_or((&decoded, ""));
                let path = if named.is_empty() { file.to_owned() } else { join(file, named) };
                *reference = match path == root {
                    true => format!("#{pointer}"),
                    false => {
                        format!("#/{FILES}/{}{pointer}", path.replace('~', "~0").replace('/', "~1"))
                    }
                };
                wanted.extend((path != root).then_some(path));
            }
            fields.values_mut().for_each(|field| point_inside(field, file, root, wanted));
        }
        _ => {}
    }
}

/// The path of what `file` calls `named`.
fn join(file: &str, named: &str) -> String {
    if named.contains(':') || named.starts_with('/') {
        return named.to_owned();
    }
    let mut parts = Vec::from_iter(file.split('/'));
    parts.pop();
    for part in named.split('/').filter(|part| !["", "."].contains(part)) {
        match parts.last() {
            Some(last) if part == ".." && *last != ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

/// Follows `$ref` to the thing itself.
pub(super) fn resolve<'d>(document: &'d Value, mut value: &'d Value) -> Result<&'d Value, String> {
    for _ in 0..HOPS_MAX {
        let Some(reference) = value["$ref"].as_str() else { return Ok(value) };
        value = target(document, reference)?;
    }
    Err("its $ref leads round in a circle".to_owned())
}

pub(super) fn target<'d>(document: &'d Value, reference: &str) -> Result<&'d Value, String> {
    document.pointer(reference.trim_start_matches('#')).ok_or_else(|| {
        let Some(below) = reference.strip_prefix(&format!("#/{FILES}/")) else {
            return format!("{reference:.200} is not in the document");
        };
        let (file, pointer) = below.split_once('/').unwrap_or((below, ""));
        let file = file.replace("~1", "/").replace("~0", "~");
        match document[FAULTS][&file].as_str() {
            Some(why) => format!("it refers to {file:.200}, which is not read: {why}"),
            None => format!("{file:.200} has no /{pointer:.200}"),
        }
    })
}
