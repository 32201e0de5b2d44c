//! A built-in method: its spec, the schema of its input, and its handler, declared together.

use std::sync::Arc;

use agtp_model::{AgentId, Failure, Invalid, Schema};
use futures_util::future::LocalBoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{method_call::MethodCall, reply::Answer};
use crate::{failures::invalid, setup::MethodSpec};

// The input of a method that takes none.
#[derive(Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "a comment here would be published in the schema")]
pub struct NoInput {}

type Answering<'a> = LocalBoxFuture<'a, Result<Answer, Failure>>;
type BoxedHandler<F> =
    Box<dyn for<'a> Fn(&'a F, Value, MethodCall<'a>) -> Answering<'a> + Send + Sync>;

/// A method of the feature `F`.
pub struct Method<F> {
    /// Its route, and how the pipeline treats it.
    pub spec: MethodSpec,
    /// The schema of its input.
    pub input_schema: fn() -> Result<Schema, Invalid>,
    handler: BoxedHandler<F>,
}

impl<F: 'static> Method<Arc<F>> {
    /// A method whose schema is that of its handler's input.
    pub fn new<I: JsonSchema + DeserializeOwned, A: Into<Answer>>(
        spec: MethodSpec,
        handler: impl AsyncFn(&Arc<F>, I, MethodCall<'_>) -> Result<A, Failure>
        + Copy
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self {
            spec,
            input_schema: Schema::for_input::<I>,
            handler: Box::new(move |feature, input, call| {
                Box::pin(async move { handler(feature, typed(input)?, call).await.map(A::into) })
            }),
        }
    }

    /// Publishes and checks the schema of `I` instead, for a handler that reads its input more loosely.
    #[must_use]
    pub fn with_schema_of<I: JsonSchema>(self) -> Self {
        Self { input_schema: Schema::for_input::<I>, ..self }
    }

    /// A method whose handler calls [`typed`] itself, since it must refuse some callers first.
    pub fn untyped<A: Into<Answer>>(
        spec: MethodSpec,
        handler: impl AsyncFn(&Arc<F>, Value, MethodCall<'_>) -> Result<A, Failure>
        + Copy
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self {
            spec,
            input_schema: Schema::for_input::<NoInput>,
            handler: Box::new(move |feature, input, call| {
                Box::pin(async move { handler(feature, input, call).await.map(A::into) })
            }),
        }
    }

    /// The same method, on whatever holds its feature.
    pub fn within<All: 'static>(self, feature: fn(&All) -> &Arc<F>) -> Method<All> {
        let Self { spec, input_schema, handler } = self;
        Method {
            spec,
            input_schema,
            handler: Box::new(move |all, input, call| handler(feature(all), input, call)),
        }
    }
}

impl<F> Method<F> {
    /// Runs its handler, on input that has passed its schema.
    pub fn answer<'a>(&self, feature: &'a F, input: Value, call: MethodCall<'a>) -> Answering<'a> {
        (self.handler)(feature, input, call)
    }
}

/// Reads input that has passed its schema.
///
/// Ids pass the schema as text, so that a malformed one gets the reason that the drafts give it.
pub fn typed<T: DeserializeOwned>(input: Value) -> Result<T, Failure> {
    for field in ["agent_id", "audit_id", "successor_agent_id"] {
        if let Some(Err(_)) = input[field].as_str().map(str::parse::<AgentId>) {
            return Err(Failure::new(
                400,
                "invalid-canonical-id",
                format!("{field} is malformed; give 64 lowercase hex digits"),
            ));
        }
    }
    // Flattening hides a field's name from the reader, so times are tried on their own.
    for field in
        ["deadline", "expiry", "resume_by"].into_iter().filter(|field| !input[field].is_null())
    {
        agtp_model::Deadline::try_from(input[field].clone())
            .map_err(|cause| invalid(format!("{field}: {cause}")))?;
    }
    serde_path_to_error::deserialize(input)
        .map_err(|cause| invalid(format!("{:.400}", cause.to_string())))
}
