//! The declaration of an endpoint, with its types.

use std::{marker::PhantomData, time::Duration};

use agtp_model::{Catalog, Contract, Impact, Invalid, Notification, Schema, Tier};
use schemars::JsonSchema;

use crate::{DeclaredError, NoError, declared_error::reasons};

/// An endpoint that takes `I`, returns `O` and may refuse with `E`.
#[derive(Debug)]
pub struct Endpoint<I, O, E = NoError> {
    pub(crate) method: &'static str,
    pub(crate) path: &'static str,
    description: &'static str,
    outcome: Option<&'static str>,
    scopes: &'static [&'static str],
    action: Option<&'static str>,
    payload_type: Option<&'static str>,
    min_trust_tier: Option<u8>,
    is_governed: bool,
    price: &'static str,
    impact: Impact,
    is_idempotent: bool,
    is_durable: bool,
    is_concurrent: bool,
    keep_bodies_seconds: Option<u64>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) is_private: bool,
    types: PhantomData<fn(I) -> Result<O, E>>,
}

impl<I, O, E> Endpoint<I, O, E> {
    /// Declares a method of the catalog at a path below the agent. A `{name}` segment arrives
    /// as the input's field of that name.
    pub const fn new(method: &'static str, path: &'static str, description: &'static str) -> Self {
        Self {
            method,
            path,
            description,
            outcome: None,
            scopes: &[],
            action: None,
            payload_type: None,
            min_trust_tier: None,
            is_governed: false,
            price: "",
            impact: Impact::Irreversible,
            is_idempotent: false,
            is_durable: false,
            is_concurrent: false,
            keep_bodies_seconds: None,
            timeout: None,
            is_private: false,
            types: PhantomData,
        }
    }

    /// The scopes that a caller must hold and claim.
    #[must_use]
    pub const fn scopes(self, scopes: &'static [&'static str]) -> Self {
        Self { scopes, ..self }
    }

    /// Admits only proven callers of this tier, from 1 to 3, or of a more trusted one.
    #[must_use]
    pub const fn min_trust_tier(self, tier: u8) -> Self {
        Self { min_trust_tier: Some(tier), ..self }
    }

    /// Has each call bring a Governance Token of its own.
    #[must_use]
    pub const fn requires_governance_token(self) -> Self {
        Self { is_governed: true, ..self }
    }

    /// What a success costs its caller's budget, such as `financial=0.05USD`.
    #[must_use]
    pub const fn price(self, price: &'static str) -> Self {
        Self { price, ..self }
    }

    /// What holds after a call has succeeded.
    #[must_use]
    pub const fn outcome(self, outcome: &'static str) -> Self {
        Self { outcome: Some(outcome), ..self }
    }

    /// The name by which EXECUTE runs it, in place of one made from its verb and path.
    #[must_use]
    pub const fn action(self, name: &'static str) -> Self {
        Self { action: Some(name), ..self }
    }

    /// Has EXECUTE hand it the carried payloads of this media type.
    #[must_use]
    pub const fn payload_type(self, media_type: &'static str) -> Self {
        Self { payload_type: Some(media_type), ..self }
    }

    /// Says that another call can undo it. Otherwise a writing endpoint is irreversible.
    #[must_use]
    pub const fn reversible(self) -> Self {
        Self { impact: Impact::Reversible, ..self }
    }

    /// Says that twice is as good as once.
    #[must_use]
    pub const fn idempotent(self) -> Self {
        Self { is_idempotent: true, ..self }
    }

    /// Makes each request a run, which survives crashes and can wait. Its handler can then use
    /// [`Context::step`](crate::Context::step) and the other operations of a run.
    #[must_use]
    pub const fn durable(self) -> Self {
        Self { is_durable: true, ..self }
    }

    /// Like [`durable`](Self::durable), but a run frees its agent during its steps and calls too.
    #[must_use]
    pub const fn concurrent(self) -> Self {
        Self { is_durable: true, is_concurrent: true, ..self }
    }

    /// Has the host keep its requests and responses for so long, for their parties and for auditors.
    #[must_use]
    pub const fn keep_bodies(self, time: Duration) -> Self {
        Self { keep_bodies_seconds: Some(time.as_secs()), ..self }
    }

    /// Keeps it for the agent's own reminders: nobody else can see or call it.
    #[must_use]
    pub const fn private(self) -> Self {
        Self { is_private: true, ..self }
    }

    /// Its deadline, in place of the host's.
    #[must_use]
    pub const fn timeout_seconds(self, seconds: u32) -> Self {
        Self { timeout: Some(Duration::from_secs(seconds as u64)), ..self }
    }
}

/// The endpoint to which an agent's notifications are delivered. It is called as the agent itself.
pub const NOTIFICATIONS: Endpoint<Notification, ()> =
    Endpoint::new("NOTIFY", "/", "Takes a notification.");

impl<I: JsonSchema, O: JsonSchema, E: DeclaredError> Endpoint<I, O, E> {
    pub(crate) fn contract(&self, writes: bool) -> Result<Contract, Invalid> {
        let impact = if writes { self.impact } else { Impact::Informational };
        let schemas = (Schema::for_input::<I>()?, Schema::for_output::<O>()?);
        let mut contract = Contract::new(
            (self.method, self.path),
            self.description,
            impact,
            schemas,
            Catalog::standard(),
        )?;
        contract.semantic.outcome = self.outcome.unwrap_or(self.description).to_owned();
        contract.semantic.is_idempotent |= self.is_idempotent;
        contract.required_scopes =
            self.scopes.iter().map(|scope| scope.parse()).collect::<Result<_, _>>()?;
        contract.action = self.action.map_or(contract.action, String::from);
        contract.payload_type = self.payload_type.map(String::from);
        contract.min_trust_tier = self.min_trust_tier.map(Tier::try_from).transpose()?;
        contract.requires_governance_token = self.is_governed;
        contract.price = self.price.parse()?;
        contract.is_durable = self.is_durable;
        contract.is_concurrent = self.is_concurrent;
        contract.keep_bodies_seconds = self.keep_bodies_seconds;
        contract.errors = reasons::<E>();
        Ok(contract)
    }
}

impl<I, O, E> Clone for Endpoint<I, O, E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<I, O, E> Copy for Endpoint<I, O, E> {}
