use agtp_host::{Cli, Context, Endpoint, Invalid, Kind, Outcome, declare_errors};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const TICKETS: u32 = 100;

#[derive(Serialize, Deserialize, JsonSchema)]
struct Order {
    count: u32,
}

declare_errors! { enum BuyError { SoldOut = "too few are left" } }

const BUY: Endpoint<Order, u32, BuyError> =
    Endpoint::new("BUY", "/tickets", "Buys tickets, and returns how many are left.")
        .scopes(&["shop:buy"]);

#[derive(Default, Serialize, Deserialize)]
struct Shop {
    sold: u32,
}

impl Shop {
    async fn buy(&mut self, order: Order, _: &Context) -> Outcome<u32, BuyError> {
        self.sold = self.sold.saturating_add(order.count);
        Ok(TICKETS.checked_sub(self.sold).ok_or(BuyError::SoldOut)?)
    }
}

fn shop() -> Result<Kind, Invalid> {
    Kind::named("shop").on(BUY, Shop::buy).build()
}

fn main() -> Result<std::process::ExitCode, Invalid> {
    Ok(Cli::new().kind(shop()?).run())
}

#[tokio::test]
async fn a_sale_survives_a_restart() {
    let host = agtp_host::TestHost::builder().with(shop()).grant("buyer", "shop:buy").start();
    let buyer = host.caller("buyer");
    assert_eq!(buyer.ask("shop", BUY, Order { count: 60 }).await, Ok(40));
    host.restart().await;
    let refused = buyer.ask("shop", BUY, Order { count: 60 }).await.unwrap_err();
    assert_eq!(refused.declared(), Some(BuyError::SoldOut));
}
