//! What a worker sends: as it is, and with a true length before it. A frame reads the same
//! whatever follows it, and leaves nothing behind.

use agtp_workers::count_operations;

pub(super) fn seeds() -> Vec<Vec<u8>> {
    super::texts(&[
        r#"{"type": "operation", "request_id": "1", "op": "call", "method": "QUERY", "path": "/a", "scope": ["a:b"]}"#,
        r#"{"type": "operation", "op": "notify", "recipient": "a", "content": {}, "expiry": "2030-01-01T00:00:00Z"}"#,
        r#"{"type": "operation", "op": "escalate", "reason": "scope_limit", "context": {}, "deadline": "1.5h"}"#,
        r#"{"type": "operation", "op": "remind", "name": "a", "method": "SET", "path": "/a", "after": 1.5, "every": 60}"#,
        r#"{"type": "operation", "request_id": "1", "operation_id": 2, "op": "state_put", "key": "a", "value": 1e400}"#,
    ])
}

pub(super) fn check(input: &[u8]) -> bool {
    let framed = [&u32::try_from(input.len()).unwrap().to_be_bytes(), input].concat();
    let operations = count_operations(&framed);
    assert_eq!(count_operations(&framed.repeat(2)), 2 * operations);
    count_operations(input) + operations > 0
}
