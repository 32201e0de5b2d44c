//! Recipes and their references: a caller's data is never read as a reference.

use agtp_recipes::{Declared, escape, fill};
use serde_json::Value;

pub(super) fn seeds() -> Vec<Vec<u8>> {
    super::texts(&[
        r#"{"name": "trip", "pattern": {"name_exact": "BOOK", "path_exact": "/trips"}, "aggregation": {"mode": "last"}, "steps": [
        {"method": "RESERVE", "path": "/agents/hotel/rooms/{id}", "input": {"id": "$input.steps.0.method", "a": ["$$5", "$input"]}, "capture_as": "room", "group": "g",
         "undo": {"method": "CANCEL", "path": "/agents/hotel/rooms", "input": {"id": "$room.name"}}},
        {"method": "CHARGE", "path": "/funds", "parameters": {"amount": {"kind": "constant", "value": 1}}}]}"#,
    ])
}

pub(super) fn check(input: &[u8]) -> bool {
    let Ok(value) = agtp_model::json::parse(input, 32) else { return false };
    assert_eq!(fill(&escape(value.clone()), &|_| Some(&Value::Null)).as_ref(), Some(&value));
    let Ok(Ok((recipe, _))) = serde_json::from_value::<Declared>(value.clone()).map(Declared::read)
    else {
        return false;
    };
    for (_, call) in recipe.calls() {
        let mut input = fill(&call.input, &|_| Some(&value)).unwrap_or_default();
        if let Ok(path) = agtp_model::fill_path(&call.path, &mut input) {
            assert_eq!(path.matches('/').count(), call.path.matches('/').count());
        }
    }
    true
}
