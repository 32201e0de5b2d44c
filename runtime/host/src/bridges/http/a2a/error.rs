//! A2A's errors in JSON-RPC.

use agtp_model::Failure;
use serde::Serialize;

pub(super) const PARSE_ERROR: i32 = -32700;
pub(super) const INVALID_REQUEST: i32 = -32600;
pub(super) const METHOD_NOT_FOUND: i32 = -32601;
pub(super) const INVALID_PARAMS: i32 = -32602;
const INTERNAL_ERROR: i32 = -32603;
pub(super) const TASK_NOT_FOUND: i32 = -32001;
pub(super) const TASK_NOT_CANCELABLE: i32 = -32002;
pub(super) const PUSH_NOT_SUPPORTED: i32 = -32003;
pub(super) const UNSUPPORTED_OPERATION: i32 = -32004;
pub(super) const VERSION_NOT_SUPPORTED: i32 = -32009;

#[derive(Serialize)]
pub(super) struct RpcError {
    pub(super) code: i32,
    message: String,
}

impl RpcError {
    pub(super) fn new(code: i32, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

impl From<Failure> for RpcError {
    fn from(failure: Failure) -> Self {
        let code = match (failure.status, &*failure.reason) {
            (_, "run-not-found") => TASK_NOT_FOUND,
            (_, "run-ended") => TASK_NOT_CANCELABLE,
            (_, "no-input-wanted") => UNSUPPORTED_OPERATION,
            (400 | 422, _) => INVALID_PARAMS,
            _ => INTERNAL_ERROR,
        };
        Self::new(code, failure.to_string())
    }
}
