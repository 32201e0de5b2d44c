//! A desk that deals with the hotel as itself, and with the bank as its caller.

use agtp_host::{Context, Endpoint, HandlerError, Invalid, Kind, Outcome, declare_errors};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    bank::{Amount, CHARGE},
    hotel::{Booking, CANCEL, CONFIRM, Hold, RESERVE, Stay},
};

pub(crate) const BOOK: Endpoint<Stay, Trip, BookError> =
    Endpoint::new("BOOK", "/trips", "Books a room and pays for it.").scopes(&["trips:book"]);

declare_errors! {
    pub(crate) enum BookError { SoldOut = "the hotel is full", Declined = "the bank refused the payment" }
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Trip {
    pub(crate) booking: u64,
    pub(crate) price: u64,
    pub(crate) balance: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Desk;

impl Desk {
    async fn book(&mut self, stay: Stay, cx: &Context) -> Outcome<Trip, BookError> {
        let Hold { id, price } =
            cx.call("hotel", RESERVE, stay).await?.map_err(|_| BookError::SoldOut)?;
        let charged = cx.on_behalf().call("bank", CHARGE, Amount { amount: price }).await;
        // Calls do not roll back, so the room is kept or given back by one more.
        if matches!(charged, Ok(Ok(_))) {
            let kept = cx.call("hotel", CONFIRM, Booking { id }).await?;
            kept.map_err(|_| HandlerError::internal("a room was paid for after its hold ran out"))?;
        } else {
            let Ok(()) = cx.call("hotel", CANCEL, Booking { id }).await?;
        }
        Ok(Trip { booking: id, price, balance: charged?.map_err(|_| BookError::Declined)? })
    }
}

pub(crate) fn kind() -> Result<Kind, Invalid> {
    Kind::named("desk").on(BOOK, Desk::book).build()
}
