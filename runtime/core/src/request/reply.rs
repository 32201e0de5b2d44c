//! A success, before it is fitted to its request.

use std::borrow::Cow;

use agtp_model::{Failure, SideEffects};
use agtp_wire::{
    HeaderValue,
    body::{Document, Format},
};
use bytes::Bytes;
use serde_json::Value;

use super::Exchange;
use crate::change::Change;

/// What a built-in gives.
pub(crate) enum Answer {
    Ready(Reply),
    AtSeal(Deed),
}

/// Work on shared rows that commits in one batch with its response's record, or not at all.
pub(crate) type Deed =
    Box<dyn FnOnce(&mut Change<'_>, &mut Exchange) -> Result<Reply, Failure> + Send>;

pub(crate) struct Reply {
    pub(super) status: u16,
    pub(super) body: Body,
    pub(super) headers: Vec<(&'static str, HeaderValue)>,
    /// What it did, where that does not follow from its endpoint.
    pub(super) side_effects: Option<SideEffects>,
}

pub(super) enum Body {
    Result(Value),
    Encoded(Bytes, Cow<'static, str>),
}

impl Answer {
    pub(crate) fn at_seal(
        deed: impl FnOnce(&mut Change<'_>, &mut Exchange) -> Result<Reply, Failure> + Send + 'static,
    ) -> Self {
        Self::AtSeal(Box::new(deed))
    }
}

impl From<Reply> for Answer {
    fn from(reply: Reply) -> Self {
        Self::Ready(reply)
    }
}

impl Reply {
    /// A result, which goes in an envelope if the request came in one.
    pub(crate) fn result(value: Value) -> Self {
        Self::of(Body::Result(value))
    }

    /// A document whose shape is fixed.
    pub(crate) fn document(value: &Value, document: Document, format: Format) -> Self {
        Self::encoded(format.encode(value).into(), document, format)
    }

    /// A document that is written out already.
    pub(crate) fn encoded(bytes: Bytes, document: Document, format: Format) -> Self {
        Self::of(Body::Encoded(bytes, format.media_type(document).into()))
    }

    /// Bytes of any type.
    pub(crate) fn kept(bytes: Bytes, media_type: String) -> Self {
        Self::of(Body::Encoded(bytes, media_type.into()))
    }

    pub(crate) fn status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    pub(crate) fn did(self, side_effects: SideEffects) -> Self {
        Self { side_effects: Some(side_effects), ..self }
    }

    /// Adds a header, if there is a value for it.
    pub(crate) fn with(mut self, name: &'static str, value: Option<impl ToString>) -> Self {
        self.headers.extend(value.map(|value| (name, HeaderValue::escaped(value))));
        self
    }

    fn of(body: Body) -> Self {
        Self { status: 200, body, headers: Vec::new(), side_effects: None }
    }
}
