//! A kind of agent: endpoints bound to typed functions.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use agtp_model::{Failure, Floor, Invalid, Router, Terms};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    Context, DeclaredError, Endpoint, OldState, Outcome, State, StateError,
    fault::Fault,
    hosting::{Binding, Handler, Work},
    state::encode,
};

type SettingsCheck = fn(&Value) -> Result<(), serde_json::Error>;

type Upgrade = Arc<dyn Fn(&State) -> Result<(), StateError> + Send + Sync>;

/// The code that agents of one kind share. Each agent has its own state.
pub struct Kind {
    name: String,
    router: Router<Arc<Binding>>,
    /// The words of its public endpoints, made when first searched.
    terms: OnceLock<Terms>,
    settings: Option<SettingsCheck>,
    /// Its migration, for the handlers that endpoint files add.
    upgrade: Option<Upgrade>,
}

impl fmt::Debug for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kind")
            .field("name", &self.name)
            .field("router", &self.router)
            .finish_non_exhaustive()
    }
}

impl Kind {
    /// Begins a kind whose agents each keep an `S`, starting from its default. A kind that needs
    /// none uses a struct with no fields.
    pub fn named<S>(name: &str) -> KindBuilder<S> {
        KindBuilder {
            kind: Self::extending(name, None, |_| true),
            fault: None,
            migration: Arc::default(),
        }
    }

    /// The name by which `kind = "…"` chooses it.
    pub fn name(&self) -> &str {
        &self.name
    }
}

/// What a host needs, to add the endpoints of files and to route.
#[doc(hidden)]
impl Kind {
    /// A kind that has, so far, the endpoints of `base` whose verbs pass `keep`.
    pub fn extending(name: &str, base: Option<&Self>, keep: impl Fn(&str) -> bool) -> Self {
        let mut router = Router::default();
        for route in
            base.iter().flat_map(|base| base.router.routes()).filter(|route| keep(&route.method))
        {
            router
                .insert(&route.method, route.template.clone(), Arc::clone(&route.to))
                .expect("they did not clash before");
        }
        let (settings, upgrade) =
            base.map(|base| (base.settings, base.upgrade.clone())).unwrap_or_default();
        Self { name: name.to_owned(), router, terms: OnceLock::new(), settings, upgrade }
    }

    /// Adds an endpoint, unless it clashes with another or with the protocol.
    pub fn mount(&mut self, mut binding: Binding, overrides_builtin: bool) -> Result<(), Invalid> {
        if let (Some(upgrade), Work::Handler(bound)) = (self.upgrade.clone(), &mut binding.work) {
            let handler = Arc::clone(bound);
            *bound = Arc::new(move |input, cx| match upgrade(&cx.state) {
                Ok(()) => handler(input, cx),
                Err(cause) => Box::pin(async { Err(cause.into()) }),
            });
        }
        self.insert(binding, overrides_builtin)
    }

    fn insert(&mut self, mut binding: Binding, overrides_builtin: bool) -> Result<(), Invalid> {
        let method = binding.contract.method.clone();
        let template = binding.contract.path.clone();
        if !overrides_builtin {
            check_floor(&method, template.as_str(), binding.contract.acts())?;
        }
        let required = serde_json::json!(binding.contract.input_schema)["required"].take();
        if method == "RUN"
            && !required.as_array().is_some_and(|names| names.contains(&"procedure_id".into()))
        {
            return Err(Invalid::new(
                "RUN names a procedure, and takes no code; require procedure_id in its input",
            ));
        }
        binding.contract.required_scopes = binding.contract.all_scopes();
        // Callers reach it through the inbox, which tells it who they are.
        binding.is_private |= method == "NOTIFY" && template.as_str() == "/";
        if let Some(media_type) = &mut binding.contract.payload_type {
            *media_type = media_type.trim().to_ascii_lowercase();
            if self
                .router
                .routes()
                .iter()
                .any(|route| route.to.contract.payload_type.as_ref() == Some(media_type))
            {
                return Err(Invalid::new(format!(
                    "another endpoint takes payloads of {media_type}; keep one"
                )));
            }
        }
        self.router.insert(&method, template, Arc::new(binding))
    }

    /// All of its endpoints.
    pub fn router(&self) -> &Router<Arc<Binding>> {
        &self.router
    }

    /// The endpoints that others may see.
    pub fn public(&self) -> impl Iterator<Item = &Binding> {
        self.router.routes().iter().map(|route| &*route.to).filter(|binding| !binding.is_private)
    }

    /// The words by which a search finds its agents.
    pub fn terms(&self) -> &Terms {
        self.terms
            .get_or_init(|| self.public().flat_map(|binding| binding.contract.terms()).collect())
    }

    /// Checks an agent's settings against the type that the kind named, if it named one.
    pub fn check_settings(&self, settings: &Value) -> Result<(), Invalid> {
        self.settings.map_or(Ok(()), |check| check(settings)).map_err(|cause| {
            Invalid::new(format!(
                "[settings] does not fit the kind {}: {cause}; correct it",
                self.name
            ))
        })
    }
}

/// A [`Kind`] that is still gaining endpoints.
#[must_use]
pub struct KindBuilder<S> {
    kind: Kind,
    fault: Option<Invalid>,
    /// Shared with the handlers, so that it may be set before or after them.
    migration: Arc<OnceLock<Migration<S>>>,
}

struct Migration<S> {
    version: u32,
    migrate: fn(OldState<'_>) -> Result<S, StateError>,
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
        self.bind(endpoint, true, handler)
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
        self.bind(endpoint, false, async move |state: &mut S, input, cx: &Context| {
            handler(state, input, cx).await
        })
    }

    /// Gives the state a version above the default of 1. Before a handler sees older state,
    /// `migrate` brings it up to date; the result commits with the agent's next write.
    pub fn version(
        mut self,
        version: u32,
        migrate: fn(OldState<'_>) -> Result<S, StateError>,
    ) -> Self {
        self.kind.upgrade = Some(Arc::new(move |state| {
            if let Some(version) = state.begin_migration(version)? {
                state.save(&migrate(OldState { version, state })?)?;
                state.end_migration();
            }
            Ok(())
        }));
        if self.migration.set(Migration { version, migrate }).is_err() {
            self.fault.get_or_insert(Invalid::new(format!(
                "kind {} has two versions; keep the newer",
                self.kind.name
            )));
        }
        self
    }

    /// Has the host refuse, when it starts, an agent whose `[settings]` are not a `T`.
    pub fn settings<T: DeserializeOwned>(mut self) -> Self {
        self.kind.settings = Some(|settings| T::deserialize(settings).map(drop));
        self
    }

    /// The kind, or the first fault in its declarations.
    pub fn build(self) -> Result<Kind, Invalid> {
        self.fault.map_or(Ok(self.kind), Err)
    }

    fn bind<I, O, E>(
        mut self,
        endpoint: Endpoint<I, O, E>,
        writes: bool,
        handler: impl AsyncFn(&mut S, I, &Context) -> Outcome<O, E> + Send + Sync + 'static,
    ) -> Self
    where
        I: DeserializeOwned + JsonSchema + 'static,
        O: Serialize + JsonSchema + 'static,
        E: DeclaredError,
    {
        let parts = Arc::new((handler, Arc::clone(&self.migration)));
        let handler: Handler = Arc::new(move |input, cx| {
            let parts = Arc::clone(&parts);
            Box::pin(async move {
                let is_durable = cx.run_id().is_some();
                let mut state = load(&cx.state, parts.1.get(), writes && is_durable)?;
                // A run that leaves its typed state alone must not conflict with those that change it.
                let loaded = (writes && is_durable).then(|| encode(&state)).transpose()?;
                let output = parts.0(&mut state, typed(input)?, cx).await?;
                if writes && (loaded.is_none() || loaded != Some(encode(&state)?)) {
                    cx.state.save(&state)?;
                }
                untyped(output)
            })
        });
        let Endpoint { method, path, timeout, is_private, .. } = endpoint;
        let bound = endpoint.contract(writes).and_then(|contract| {
            self.kind.insert(
                Binding { contract, writes, timeout, is_private, work: Work::Handler(handler) },
                false,
            )
        });
        if let Err(cause) = bound {
            self.fault.get_or_insert(Invalid::new(format!(
                "kind {}, {method} {path}: {cause}",
                self.kind.name
            )));
        }
        self
    }
}

/// A run commits the new version with its first stretch, so it must save the migrated state then too.
fn load<S: Default + Serialize + DeserializeOwned>(
    state: &State,
    migration: Option<&Migration<S>>,
    saves_at_once: bool,
) -> Result<S, StateError> {
    match (state.begin_migration(migration.map_or(1, |migration| migration.version))?, migration) {
        (Some(version), Some(migration)) => {
            let migrated = (migration.migrate)(OldState { version, state })?;
            if saves_at_once {
                state.save(&migrated)?;
            }
            state.end_migration();
            Ok(migrated)
        }
        _ => state.load(),
    }
}

/// Keeps the promises that the protocol makes for floor methods.
fn check_floor(method: &str, path: &str, writes: bool) -> Result<(), Invalid> {
    const RESERVED: [&str; 9] = [
        "methods",
        "agents",
        "genesis",
        "tools",
        "apis",
        "patterns",
        "contracts",
        "status",
        "reminders",
    ];
    let first = path.trim_start_matches('/');
    match Floor::named(method) {
        Some(floor) if writes && floor.is_safe() => Err(Invalid::new(
            "clients repeat this method freely, so it must only read; choose another verb",
        )),
        Some(Floor::Discover) if RESERVED.iter().any(|name| first.starts_with(name)) => {
            Err(Invalid::new("the host keeps this path for its own DISCOVER; choose another"))
        }
        Some(Floor::Query) if first == "notifications" => {
            Err(Invalid::new("the host keeps this path for the agent's inbox; choose another"))
        }
        None if first == "session" && ["ESTABLISH", "RESUME", "TERMINATE"].contains(&method) => {
            Err(Invalid::new("the host keeps this path for AGTP sessions; choose another"))
        }
        None if first == "state" && method == "PURGE" => Err(Invalid::new(
            "the host keeps this path for erasing a retired agent; choose another",
        )),
        Some(Floor::Query | Floor::Summarize | Floor::Plan | Floor::Notify) => Ok(()),
        floor if first.is_empty() && (floor.is_some() || method == "RESTART") => {
            Err(Invalid::new("the host answers this method at /; choose another path"))
        }
        _ => Ok(()),
    }
}

/// The schema has passed already, but a type can be stricter than its schema.
pub(crate) fn typed<I: DeserializeOwned>(input: Value) -> Result<I, Fault> {
    serde_json::from_value(input).map_err(|cause| {
        Fault::Refused(Failure::new(422, "invalid-input", format!("{:.200}", cause.to_string())))
    })
}

pub(crate) fn untyped(output: impl Serialize) -> Result<Value, Fault> {
    serde_json::to_value(output)
        .map_err(|cause| Fault::Internal(format!("the output is not JSON: {cause}")))
}
