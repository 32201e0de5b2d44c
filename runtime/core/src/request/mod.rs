//! What a request is, at each stage of the pipeline, and what a feature may do with it.
//!
//! An [`Incoming`] request never changes. Once its caller is believed and authorized, it is
//! [`Granted`], and every decision reads that. Its [`Receipt`] gathers the record and the response,
//! and is only written to. Its [`SealPart`]s are what the seal must check and settle for it.

mod administrator;
mod audience;
mod body;
mod border;
mod budget;
mod caller;
mod chunk_stream;
mod dispatch;
mod granted;
mod handler_log;
mod idempotency_key;
mod inherited;
mod input;
mod internal_call;
mod method;
mod method_call;
mod outgoing;
mod page;
mod receipt;
mod reply;
mod seal_part;
mod source;
mod trace;
mod viewer;
mod zones;

pub use self::{
    administrator::{AdminPower, Administrator},
    audience::Audience,
    body::{ParsedBody, body_lane, parse_body, unreadable_body, validate_input},
    border::Border,
    budget::{Budget, StoredBudgets},
    caller::{Authorizer, Caller, CallerKey},
    chunk_stream::{ChunkSender, ChunkStream},
    dispatch::{CallOutcome, Dispatch, Dispatcher, HoldRequest, InternalResponse, LateAnswer},
    granted::{Granted, Incoming, RequestIds, RequestLine, TimeLimit},
    handler_log::HandlerLog,
    idempotency_key::IdempotencyKey,
    inherited::{Inherited, InheritedRow},
    input::{Captures, InputReader, captures, check_own_call, into_fields},
    internal_call::{ContractNote, InternalCall, StepMaker, StepOf, Trigger},
    method::{Method, NoInput, typed},
    method_call::MethodCall,
    outgoing::Outgoing,
    page::{Cursor, PageLimit, take_page},
    receipt::{EndedCall, Receipt, Sealed, TurnReport},
    reply::{Answer, AtCommit, Reply},
    seal_part::{SealPart, SealParts, SealedRecord},
    source::{Certificate, GatewayClient, Source, TaskMessage},
    trace::{REQUEST_LOG, StepSpan},
    viewer::Viewer,
    zones::{ZoneLimits, check_stated_zone},
};
