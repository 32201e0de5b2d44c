//! A hotel that holds a room for a quarter of an hour, unless the hold is confirmed.

use std::{collections::BTreeSet, time::Duration};

use agtp_host::{Context, Endpoint, Invalid, Kind, Outcome, Schedule, declare_errors};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const SCOPES: &[&str] = &["booking:write"];
const HOLD_TIME: Duration = Duration::from_secs(15 * 60);

pub(crate) const RESERVE: Endpoint<Stay, Hold, HoldError> =
    Endpoint::new("RESERVE", "/rooms", "Holds a room for 15 minutes.").scopes(SCOPES).reversible();
pub(crate) const CONFIRM: Endpoint<Booking, (), NotHeld> =
    Endpoint::new("CONFIRM", "/rooms/{id}", "Keeps a held room.").scopes(SCOPES).idempotent();
pub(crate) const CANCEL: Endpoint<Booking, ()> =
    Endpoint::new("CANCEL", "/rooms/{id}", "Frees a room.").scopes(SCOPES).idempotent();
const EXPIRE: Endpoint<Booking, ()> =
    Endpoint::new("EXPIRE", "/rooms/{id}", "Frees a room that was never confirmed.").private();

declare_errors! {
    pub(crate) enum HoldError { SoldOut = "every room is taken" }
}

declare_errors! {
    pub(crate) enum NotHeld { NotHeld = "no room is held under that id" }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Stay {
    #[schemars(range(min = 1, max = 30))]
    pub(crate) nights: u32,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Hold {
    pub(crate) id: u64,
    pub(crate) price: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Booking {
    pub(crate) id: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    rooms: Option<usize>,
    rate: Option<u32>,
}

#[derive(Default, Serialize, Deserialize)]
struct Hotel {
    last_id: u64,
    taken: BTreeSet<u64>,
}

impl Hotel {
    async fn reserve(&mut self, stay: Stay, cx: &Context) -> Outcome<Hold, HoldError> {
        let Settings { rooms, rate } = cx.settings()?;
        if self.taken.len() >= rooms.unwrap_or(10) {
            return Err(HoldError::SoldOut.into());
        }
        self.last_id += 1;
        let id = self.last_id;
        self.taken.insert(id);
        cx.remind(&format!("hold {id}"), Schedule::after(HOLD_TIME), EXPIRE, Booking { id })?;
        Ok(Hold { id, price: u64::from(stay.nights) * u64::from(rate.unwrap_or(90)) })
    }

    async fn confirm(&mut self, Booking { id }: Booking, cx: &Context) -> Outcome<(), NotHeld> {
        if !self.taken.contains(&id) {
            return Err(NotHeld::NotHeld.into());
        }
        Ok(cx.cancel_reminder(&format!("hold {id}"))?)
    }

    async fn free(&mut self, Booking { id }: Booking, cx: &Context) -> Outcome<()> {
        self.taken.remove(&id);
        Ok(cx.cancel_reminder(&format!("hold {id}"))?)
    }
}

pub(crate) fn kind() -> Result<Kind, Invalid> {
    let hotel = Kind::named("hotel")
        .settings::<Settings>()
        .on(RESERVE, Hotel::reserve)
        .on(CONFIRM, Hotel::confirm);
    hotel.on(CANCEL, Hotel::free).on(EXPIRE, Hotel::free).build()
}
