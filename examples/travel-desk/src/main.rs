//! `agtp-host`, with three more kinds of agent.

mod bank;
mod desk;
mod hotel;

use std::process::ExitCode;

use agtp_host::{Cli, Invalid};

fn main() -> Result<ExitCode, Invalid> {
    Ok(Cli::new().kind(hotel::kind()?).kind(bank::kind()?).kind(desk::kind()?).run())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use agtp_host::TestHost;
    use serde_json::json;

    use crate::{
        bank::{self, Amount, DEPOSIT},
        desk::{self, BOOK, BookError, Trip},
        hotel::{self, HoldError, RESERVE, Stay},
    };

    fn with_one_room() -> TestHost {
        let agents = TestHost::builder().with(hotel::kind()).with(bank::kind()).with(desk::kind());
        let agents = agents.settings("hotel", json!({"rooms": 1})).grant("desk", "booking:write");
        agents.grant("traveller", "trips:book, payments:*").start()
    }

    #[tokio::test]
    async fn a_declined_trip_frees_its_room_and_a_paid_one_keeps_it() {
        let host = with_one_room();
        let traveller = host.caller("traveller");
        let book = || traveller.call("desk", BOOK, Stay { nights: 2 });
        assert_eq!(book().await, Ok(Err(BookError::Declined)));
        assert_eq!(traveller.call("bank", DEPOSIT, Amount { amount: 200 }).await, Ok(Ok(200)));
        assert_eq!(book().await, Ok(Ok(Trip { booking: 2, price: 180, balance: 20 })));
        host.restart_after(Duration::from_secs(3600)).await;
        assert_eq!(book().await, Ok(Err(BookError::SoldOut)));
        assert_eq!(host.audit("desk")[1].prior_actions.len(), 3);
    }

    #[tokio::test]
    async fn the_desk_cannot_spend_what_its_caller_did_not_offer() {
        let host = with_one_room();
        let thrifty = host.caller("traveller").claiming("trips:book");
        assert_eq!(thrifty.call("desk", BOOK, Stay { nights: 1 }).await.unwrap_err().status(), 455);
    }

    #[tokio::test]
    async fn a_hold_that_nobody_confirms_runs_out() {
        let host = with_one_room();
        let desk = host.caller("desk");
        let hold = async || {
            desk.call("hotel", RESERVE, Stay { nights: 1 }).await.unwrap().map(|hold| hold.id)
        };
        assert_eq!([hold().await, hold().await], [Ok(1), Err(HoldError::SoldOut)]);
        host.advance(Duration::from_secs(15 * 60)).await;
        assert_eq!(hold().await, Ok(2));
    }
}
