//! A success, before it is fitted to its request.

use std::{borrow::Cow, sync::Arc};

use agtp_model::{Failure, SideEffects};
use agtp_wire::{
    HeaderValue,
    body::{Document, Format},
};
use bytes::Bytes;
use serde_json::Value;

use super::receipt::Receipt;
use crate::shard::Transaction;

/// What a built-in method returns.
pub enum Answer {
    /// The reply is known.
    Ready(Reply),
    /// The reply is worked out in the seal.
    AtCommit(AtCommit),
}

/// Work on shared rows that commits in one batch with its response's record, or not at all.
pub type AtCommit =
    Box<dyn FnOnce(&mut Transaction<'_>, &mut Receipt) -> Result<Reply, Failure> + Send>;

/// A successful response, before it is sealed.
pub struct Reply {
    pub(super) status: u16,
    pub(super) body: Body,
    pub(super) headers: Vec<(&'static str, HeaderValue)>,
    /// What it did, where that does not follow from its endpoint.
    pub(super) side_effects: Option<SideEffects>,
}

pub(super) enum Body {
    Result(Value),
    Shared(Arc<Value>),
    Encoded(Bytes, Cow<'static, str>),
}

impl Answer {
    /// An answer that `work` gives in the seal, in one transaction with the record.
    pub fn at_commit(
        work: impl FnOnce(&mut Transaction<'_>, &mut Receipt) -> Result<Reply, Failure> + Send + 'static,
    ) -> Self {
        Self::AtCommit(Box::new(work))
    }
}

impl From<Reply> for Answer {
    fn from(reply: Reply) -> Self {
        Self::Ready(reply)
    }
}

impl Reply {
    /// A result, which goes in an envelope if the request came in one.
    pub fn result(value: Value) -> Self {
        Self::of(Body::Result(value))
    }

    /// A result that a cache holds too.
    pub fn shared(value: Arc<Value>) -> Self {
        Self::of(Body::Shared(value))
    }

    /// A document whose shape is fixed.
    pub fn document(value: &Value, document: Document, format: Format) -> Self {
        Self::encoded(format.encode(value).into(), document, format)
    }

    /// A document that is written out already.
    pub fn encoded(bytes: Bytes, document: Document, format: Format) -> Self {
        Self::of(Body::Encoded(bytes, format.media_type(document).into()))
    }

    /// Bytes of any type.
    pub fn bytes(bytes: Bytes, media_type: String) -> Self {
        Self::of(Body::Encoded(bytes, media_type.into()))
    }

    /// With a status other than 200.
    pub fn status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    /// Says what the request did, where that does not follow from its endpoint.
    pub fn with_side_effects(self, side_effects: SideEffects) -> Self {
        Self { side_effects: Some(side_effects), ..self }
    }

    /// Adds a header, if there is a value for it.
    pub fn with_header(mut self, name: &'static str, value: Option<impl ToString>) -> Self {
        self.headers.extend(value.map(|value| (name, HeaderValue::escaped(value))));
        self
    }

    fn of(body: Body) -> Self {
        Self { status: 200, body, headers: Vec::new(), side_effects: None }
    }
}
