//! Bounds on the schemas of a tenant, which the host compiles and checks in its own process.
//!
//! A few references can stand for millions of rules, or for a chain that overflows the stack. So a
//! schema is measured as if each reference were written out, up to where it leads back to itself.

use serde_json::Value;

use crate::{Invalid, json, quote};

const PARTS_MAX: usize = 20_000;
const DEPTH_MAX: usize = 96;
/// References and alternatives that apply to one value, one inside the other.
const IN_PLACE_DEPTH_MAX: usize = 8;
/// The rules that may apply to any one part of a value.
const WIDTH_MAX: usize = 1024;
/// For all of one version's schemas.
const TOTAL_WEIGHT_MAX: usize = 64 * 1024 * 1024;
/// The most that a compiled pattern may take, and what each is counted as.
pub(super) const PATTERN_BYTES_MAX: usize = 256 * 1024;
const PATTERN_WEIGHT: usize = PATTERN_BYTES_MAX / 4;

const IN_PLACE: [&str; 9] =
    ["allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies"];
const BY_NAME: [&str; 4] = ["properties", "patternProperties", "dependentSchemas", "dependencies"];
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];
const DATA: [&str; 4] = ["const", "default", "enum", "examples"];
/// These change what a reference means, or check the same value again and again.
const UNMEASURABLE: [&str; 7] = [
    "$anchor",
    "$dynamicAnchor",
    "$dynamicRef",
    "$id",
    "$recursiveRef",
    "unevaluatedItems",
    "unevaluatedProperties",
];

/// What the schemas of one version of a tenant's code may still take.
pub struct SchemaAllowance {
    weight: usize,
}

impl Default for SchemaAllowance {
    fn default() -> Self {
        Self { weight: TOTAL_WEIGHT_MAX }
    }
}

impl SchemaAllowance {
    /// Takes a schema's share, and returns how many rules may apply to one part of a value.
    pub(super) fn admit(&mut self, document: &Value) -> Result<usize, Invalid> {
        let mut walk = Walk { document, parts: 0, followed: Vec::new() };
        let width = walk.width(document, 0, 0)?;
        // Those that nothing refers to are compiled too, once a large value fails.
        let named = DEFINITIONS.iter().filter_map(|keyword| document[keyword].as_object());
        named.flatten().try_for_each(|(_, each)| walk.width(each, 0, 0).map(drop))?;
        let weight = json::weight(document) + patterns(document) * PATTERN_WEIGHT;
        self.weight = self.weight.checked_sub(weight).ok_or_else(|| {
            Invalid::new("this deploy's schemas are too large together, or have over 1000 patterns; remove some endpoints or patterns")
        })?;
        Ok(width)
    }
}

fn patterns(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(patterns).sum(),
        Value::Object(fields) => {
            let in_names = value["patternProperties"].as_object().map_or(0, |named| named.len());
            let inside: usize = fields.values().map(patterns).sum();
            usize::from(value["pattern"].is_string()) + in_names + inside
        }
        _ => 0,
    }
}

struct Walk<'a> {
    document: &'a Value,
    parts: usize,
    /// The references on the way to this part, each with its depth.
    followed: Vec<(&'a str, usize)>,
}

impl<'a> Walk<'a> {
    fn width(&mut self, part: &'a Value, depth: usize, in_place: usize) -> Result<usize, Invalid> {
        self.parts += 1;
        if self.parts > PARTS_MAX || depth > DEPTH_MAX || in_place > IN_PLACE_DEPTH_MAX {
            return Err(too_complex());
        }
        let is_root = std::ptr::eq(part, self.document);
        let mut width = 1;
        for (keyword, value) in part.as_object().into_iter().flatten() {
            let keyword = keyword.as_str();
            let is_in_place = keyword == "$ref" || IN_PLACE.contains(&keyword);
            let (depth, in_place) = (depth + 1, if is_in_place { in_place + 1 } else { 0 });
            let inner = match value {
                _ if DATA.contains(&keyword) || (is_root && DEFINITIONS.contains(&keyword)) => {
                    continue;
                }
                _ if UNMEASURABLE.contains(&keyword)
                    || (!is_root && (keyword == "$schema" || DEFINITIONS.contains(&keyword))) =>
                {
                    return Err(Invalid(format!(
                        "a tenant's schema cannot have {keyword} there; use only $ref, to the $defs at its top"
                    )));
                }
                Value::String(reference) if keyword == "$ref" => {
                    width += self.follow(reference, depth, in_place)?;
                    continue;
                }
                Value::Object(named) if BY_NAME.contains(&keyword) => named.values().collect(),
                Value::Object(_) => vec![value],
                Value::Array(items) => items.iter().filter(|item| item.is_object()).collect(),
                _ => continue,
            };
            let widths = inner.into_iter().map(|each| self.width(each, depth, in_place));
            let widths = widths.collect::<Result<Vec<_>, _>>()?.into_iter();
            // Each field of a value meets only one of these.
            width += if keyword == "properties" { widths.max().unwrap_or(0) } else { widths.sum() };
        }
        (width <= WIDTH_MAX).then_some(width).ok_or_else(too_complex)
    }

    fn follow(
        &mut self,
        reference: &'a str,
        depth: usize,
        in_place: usize,
    ) -> Result<usize, Invalid> {
        let definition = DEFINITIONS.iter().find_map(|keyword| {
            let name = reference.strip_prefix("#/")?.strip_prefix(keyword)?.strip_prefix('/')?;
            self.document[keyword].get(name).filter(|_| !name.contains(['/', '~', '%']))
        });
        let target =
            definition.or((reference == "#").then_some(self.document)).ok_or_else(|| {
                Invalid(format!(
                    "the $ref {} names no definition; use # or #/$defs/NAME",
                    quote(reference)
                ))
            })?;
        // The validator remembers its answers for a definition that leads back to itself, but only
        // if that is for a part of the value.
        if let Some((_, since)) = self.followed.iter().find(|(earlier, _)| *earlier == reference) {
            return (in_place < depth - since).then_some(1).ok_or_else(too_complex);
        }
        self.followed.push((reference, depth));
        let width = self.width(target, depth, in_place);
        self.followed.pop();
        width
    }
}

pub(super) fn too_complex() -> Invalid {
    Invalid::new(
        "with its references written out, the schema is too large or too deep for a tenant; simplify it, or check its inner parts in the handler",
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Schema, SharedFiles};

    fn compile(document: Value) -> Result<Schema, Invalid> {
        Schema::from_a_tenant(document, &SharedFiles::new(), false, &mut SchemaAllowance::default())
    }

    /// Definitions that each refer to the next, and the last of which is `end`.
    fn chain(length: usize, link: impl Fn(Value) -> Value, end: Value) -> Value {
        let to = |n| json!({"$ref": format!("#/$defs/d{n}")});
        let mut all = Value::from_iter((0..length).map(|n| (format!("d{n}"), link(to(n + 1)))));
        all[format!("d{length}")] = end;
        json!({"$ref": "#/$defs/d0", "$defs": all})
    }

    #[test]
    fn references_that_stand_for_too_much_are_refused() {
        let text = || json!({"type": "string"});
        let field = |inner| json!({"properties": {"a": inner}});
        for document in [
            chain(20_000, |next| json!({"allOf": [next]}), text()),
            chain(20_000, field, text()),
            chain(17, |next| json!({"anyOf": [next, next]}), text()),
            chain(17, |next| json!({"anyOf": [field(next.clone()), field(next)]}), text()),
            json!({"anyOf": vec![text(); 2000]}),
            json!({"anyOf": [{"$ref": "#"}, text()]}),
            json!({"items": {"$dynamicRef": "#a"}}),
            json!({"$ref": "#/default", "default": text()}),
            json!({"pattern": "(.{1000}){100}"}),
            json!({"pattern": "(?=a)(.{1000}){100}"}),
        ] {
            assert!(compile(document.clone()).is_err(), "{:.200}", document.to_string());
        }
    }

    #[test]
    fn the_deepest_value_is_checked_against_the_most_tangled_schema_that_is_allowed() {
        let again = json!({"type": "array", "items": {"$ref": "#/$defs/d0"}});
        let schema = compile(chain(3, |next| json!({"anyOf": [next, next]}), again)).unwrap();
        let nested = |end| (0..127).fold(end, |inner, _| json!([inner]));
        assert_eq!(schema.validate(&nested(json!([]))), Ok(()));
        assert!(schema.validate(&nested(json!(7))).is_err());
    }

    #[test]
    fn fields_may_have_the_names_of_keywords_and_patterns_may_look_ahead() {
        let fields = json!({"$id": {"pattern": "^(?!a)"}, "default": {"default": {"$ref": "x"}}});
        let schema = compile(json!({"$id": "urn:a", "properties": fields})).unwrap();
        assert!(schema.validate(&json!({"$id": "a"})).is_err());
    }

    #[test]
    fn all_the_schemas_of_a_version_share_one_allowance() {
        let mut allowance = SchemaAllowance::default();
        let admitted = (0..2000).take_while(|_| allowance.admit(&json!({"pattern": "a"})).is_ok());
        assert!((1000..1024).contains(&admitted.count()));
    }
}
