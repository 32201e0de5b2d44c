//! A kind of agent: endpoints bound to typed functions.

use std::{marker::PhantomData, sync::Arc};

use agtp_model::{Failure, Floor, Invalid, Router};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    Context, DeclaredError, Endpoint, Outcome,
    hosting::{Binding, Fault, Handler},
};

/// The code that agents of one kind share. Each agent has its own state.
#[derive(Debug)]
pub struct Kind {
    name: String,
    router: Router<Arc<Binding>>,
}

impl Kind {
    /// Begins a kind whose agents each keep an `S`, starting from its default. A kind that needs
    /// none uses a struct with no fields.
    pub fn named<S>(name: &str) -> KindBuilder<S> {
        KindBuilder {
            kind: Self { name: name.to_owned(), router: Router::default() },
            fault: None,
            state: PhantomData,
        }
    }

    /// The name by which `kind = "…"` chooses it.
    pub fn name(&self) -> &str {
        &self.name
    }

    #[doc(hidden)]
    pub fn router(&self) -> &Router<Arc<Binding>> {
        &self.router
    }
}

/// A [`Kind`] that is still gaining endpoints.
#[derive(Debug)]
#[must_use]
pub struct KindBuilder<S> {
    kind: Kind,
    fault: Option<Invalid>,
    state: PhantomData<fn() -> S>,
}

impl<S: Default + Serialize + DeserializeOwned + 'static> KindBuilder<S> {
    /// Binds a handler that may change state. Such handlers run one at a time per agent.
    pub fn on<I, O, E>(
        self,
        endpoint: Endpoint<I, O, E>,
        handler: impl AsyncFn(&mut S, I, &Context) -> Outcome<O, E> + Send + Sync + 'static,
    ) -> Self
    where
        I: DeserializeOwned + JsonSchema + 'static,
        O: Serialize + JsonSchema + 'static,
        E: DeclaredError,
    {
        let handler = Arc::new(handler);
        self.bind(
            endpoint,
            true,
            Box::new(move |input, cx| {
                let handler = Arc::clone(&handler);
                Box::pin(async move {
                    let mut state = cx.state.load()?;
                    let output = handler(&mut state, typed(input)?, cx).await?;
                    cx.state.save(&state)?;
                    untyped(output)
                })
            }),
        )
    }

    /// Binds a handler that only reads. Such handlers run side by side, on committed state.
    pub fn reading<I, O, E>(
        self,
        endpoint: Endpoint<I, O, E>,
        handler: impl AsyncFn(&S, I, &Context) -> Outcome<O, E> + Send + Sync + 'static,
    ) -> Self
    where
        I: DeserializeOwned + JsonSchema + 'static,
        O: Serialize + JsonSchema + 'static,
        E: DeclaredError,
    {
        let handler = Arc::new(handler);
        self.bind(
            endpoint,
            false,
            Box::new(move |input, cx| {
                let handler = Arc::clone(&handler);
                Box::pin(
                    async move { untyped(handler(&cx.state.load()?, typed(input)?, cx).await?) },
                )
            }),
        )
    }

    /// The kind, or the first fault in its declarations.
    pub fn build(self) -> Result<Kind, Invalid> {
        self.fault.map_or(Ok(self.kind), Err)
    }

    fn bind<I: JsonSchema, O: JsonSchema, E: DeclaredError>(
        mut self,
        endpoint: Endpoint<I, O, E>,
        writes: bool,
        handler: Handler,
    ) -> Self {
        let bound = endpoint.contract(writes).and_then(|contract| {
            check_floor(endpoint.method, endpoint.path, writes)?;
            let template = contract.path.clone();
            let binding = Binding { contract, writes, timeout: endpoint.timeout, handler };
            self.kind.router.insert(endpoint.method, template, Arc::new(binding))
        });
        if let Err(cause) = bound {
            let Endpoint { method, path, .. } = endpoint;
            self.fault.get_or_insert(Invalid::new(format!(
                "kind {}, {method} {path}: {cause}",
                self.kind.name
            )));
        }
        self
    }
}

/// Keeps the promises that the protocol makes for floor methods.
fn check_floor(method: &str, path: &str, writes: bool) -> Result<(), Invalid> {
    const RESERVED: [&str; 8] =
        ["methods", "agents", "genesis", "tools", "apis", "patterns", "contracts", "status"];
    let first = path.trim_start_matches('/');
    match Floor::named(method) {
        Some(floor) if writes && floor.is_safe() => Err(Invalid::new(
            "clients repeat this method freely, so it must not write; bind it with `reading`",
        )),
        Some(Floor::Discover) if RESERVED.iter().any(|name| first.starts_with(name)) => {
            Err(Invalid::new("the host keeps this path for its own DISCOVER; choose another"))
        }
        Some(_) if first.is_empty() => {
            Err(Invalid::new("the host answers floor methods at /; choose another path"))
        }
        _ => Ok(()),
    }
}

/// The schema has passed already, but a type can be stricter than its schema.
fn typed<I: DeserializeOwned>(input: Value) -> Result<I, Fault> {
    serde_json::from_value(input).map_err(|cause| {
        Fault::Refused(Failure::new(422, "invalid-input", format!("{:.200}", cause.to_string())))
    })
}

fn untyped(output: impl Serialize) -> Result<Value, Fault> {
    serde_json::to_value(output)
        .map_err(|cause| Fault::Internal(format!("the output is not JSON: {cause}")))
}
