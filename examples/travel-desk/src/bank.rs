//! A bank with one key per caller, so that a turn costs the same however many accounts there are.

use agtp_host::{Context, Endpoint, Invalid, Kind, Outcome, declare_errors};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) const DEPOSIT: Endpoint<Amount, u64> =
    Endpoint::new("DEPOSIT", "/funds", "Adds to the caller's balance, and returns it.")
        .scopes(&["payments:deposit"]);
pub(crate) const CHARGE: Endpoint<Amount, u64, ChargeError> =
    Endpoint::new("CHARGE", "/funds", "Takes from the caller's balance, and returns it.")
        .scopes(&["payments:charge"]);

declare_errors! {
    pub(crate) enum ChargeError { InsufficientFunds = "the balance is too low" }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Amount {
    pub(crate) amount: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Bank;

impl Bank {
    async fn deposit(&mut self, Amount { amount }: Amount, cx: &Context) -> Outcome<u64> {
        let account = cx.caller().id().to_string();
        let balance = cx.state().get(&account)?.unwrap_or(0_u64).saturating_add(amount);
        cx.state().put(&account, &balance)?;
        Ok(balance)
    }

    async fn charge(
        &mut self,
        Amount { amount }: Amount,
        cx: &Context,
    ) -> Outcome<u64, ChargeError> {
        let account = cx.caller().id().to_string();
        let balance = cx.state().get(&account)?.unwrap_or(0_u64).checked_sub(amount);
        let balance = balance.ok_or(ChargeError::InsufficientFunds)?;
        cx.state().put(&account, &balance)?;
        Ok(balance)
    }
}

pub(crate) fn kind() -> Result<Kind, Invalid> {
    Kind::named("bank").on(DEPOSIT, Bank::deposit).on(CHARGE, Bank::charge).build()
}
