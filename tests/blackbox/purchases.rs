//! PURCHASE: its scope, its principal and its counterparty.

use agtp_client::Call;
use agtp_model::Timestamp;
use agtp_wire::signed::Signer;
use serde_json::{Value, json};

use crate::{harness::*, trust::edit_document};

const GOODS: &str = "/agents/shop/goods";

fn stage() -> Stage {
    let site = probe_site("");
    site.agent("shop", &["--merchant"]);
    site.agent("buyer", &["--scope", "payments:purchase"]);
    site.agent("probe", &["--kind", "probe"]);
    for (file, agent) in [("shop", "shop"), ("stall", "echo")] {
        site.write(
            &format!("endpoints/{file}.json"),
            endpoint(
                "PURCHASE",
                "/goods",
                "mirror",
                json!({"agent": agent, "price": "financial=20USD"}),
            ),
        );
    }
    let cart = json!({"agent": "shop", "input_schema": {"type": "object", "properties": {"cart_digest": true}}});
    mirror(&site, "QUOTE", "/carts", cart);
    Stage::on(site)
}

async fn verified(stage: &Stage, path: &str, body: Value) -> Call {
    stage.client("buyer").name_merchant(call("PURCHASE", path, body)).await.unwrap()
}

#[tokio::test]
async fn a_purchase_needs_its_scope_a_principal_and_the_very_merchant_that_was_verified() {
    let (stage, pat) = (stage(), json!({"principal_id": "pat"}));
    let purchase = verified(&stage, GOODS, pat.clone()).await;
    let record = stage
        .site
        .run(&["call", "PURCHASE", GOODS, "-d", &pat.to_string(), "--dir", "DIR", "--as", "buyer"])
        .json()["record"]
        .take();
    assert_eq!(
        [&record["merchant_id"], &record["stated_principal_id"], &record["cost"]],
        [&json!(stage.id("shop")), &json!("pat"), &json!("financial=20.00USD")]
    );
    assert!(record["merchant_fingerprint"].as_str().unwrap().starts_with("sha256:"));

    assert_eq!(stage.send("writer", &purchase).await.gist(), "455 scope-exceeded");
    stage
        .send("buyer", &verified(&stage, GOODS, json!({})).await)
        .await
        .assert_names("principal_id");
    assert_eq!(
        stage
            .send("buyer", &purchase.clone().header("Budget-Limit", "financial=19.99USD"))
            .await
            .gist(),
        "462 insufficient-budget"
    );
    let errand = json!({"method": "PURCHASE", "path": GOODS, "input": pat, "on_behalf": true});
    assert_eq!(stage.call("buyer", "SUBMIT", "/agents/probe/errands", errand).await.ok(), pat);

    let refusal = async |call: &Call| {
        let refused = stage.send("buyer", call).await;
        assert_eq!(
            (refused.gist(), refused.record().merchant_id),
            ("458 counterparty-unverified".to_owned(), None)
        );
        json!([refused.body()["failure"], refused.body()["retryable"]])
    };
    assert_eq!(
        refusal(&call("PURCHASE", GOODS, pat.clone())).await,
        json!(["merchant-unnamed", false])
    );
    assert_eq!(
        refusal(&call(
            "EXECUTE",
            "/agents/shop",
            json!({"action": "purchase_goods", "parameters": pat})
        ))
        .await,
        json!(["merchant-unnamed", false])
    );
    let elsewhere = verified(&stage, "/agents/echo/goods", pat.clone()).await;
    assert_eq!(refusal(&elsewhere).await, json!(["not-a-merchant", false]));
    assert_eq!(refusal(&elsewhere.to(uri(GOODS))).await, json!(["merchant-mismatch", false]));
    edit_document(&stage.site, "shop", json!({"description": "Under new management."}));
    stage.reload().await;
    assert_eq!(refusal(&purchase).await, json!(["fingerprint-mismatch", true]));
    for (method, failure) in [
        ("DEACTIVATE", json!(["merchant-suspended", true])),
        ("REINSTATE", json!(["fingerprint-mismatch", true])),
        ("DEPRECATE", json!(["merchant-deprecated", false])),
        ("REVOKE", json!(["merchant-retired", false])),
    ] {
        stage.call("registrar", method, "/agents/shop", json!({"reason": "a test"})).await.ok();
        assert_eq!(refusal(&purchase).await, failure);
    }
}

#[tokio::test]
async fn a_cart_must_have_been_quoted_and_an_intent_assertion_works_once() {
    let stage = stage();
    let purchase = verified(&stage, GOODS, json!({"principal_id": "pat"})).await;
    let of_cart = purchase.clone().header("Cart-Digest", "sha256:abc");
    stage
        .call("reader", "QUOTE", "/agents/shop/carts", json!({"cart_digest": "sha256:abc"}))
        .await
        .ok();
    assert_eq!(stage.send("buyer", &of_cart).await.gist(), "409 quote-not-found");
    stage
        .call("buyer", "QUOTE", "/agents/shop/carts", json!({"cart_digest": "sha256:abc"}))
        .await
        .ok();
    stage.send("buyer", &of_cart).await.ok();

    let (now, signer) = (
        Timestamp::now().unix_seconds(),
        Signer::new(&stage.deployment().registrar_key().unwrap()),
    );
    let claims = json!({"jti": "one", "sub": "pat", "aud": stage.id("shop"), "agent_id": stage.id("buyer"), "exp": now + 300, "amount_ceiling": {"value": 20, "currency": "USD"}});
    let assert = async |changes| {
        let assertion = signer.sign(with(claims.clone(), changes).to_string().as_bytes());
        stage.send("buyer", &purchase.clone().header("Intent-Assertion", &assertion)).await
    };
    for changes in [
        json!({"sub": "sam"}),
        json!({"aud": stage.id("echo")}),
        json!({"agent_id": stage.id("writer")}),
        json!({"exp": now - 1}),
    ] {
        assert_eq!(assert(changes).await.gist(), "403 intent-assertion-invalid");
    }
    assert_eq!(
        assert(json!({"amount_ceiling": {"value": 19.5, "currency": "USD"}})).await.gist(),
        "462 insufficient-budget"
    );
    let bought = assert(json!({})).await;
    let (record, ceiling) = (bought.record(), "financial=20USD".parse().ok());
    assert_eq!(record.intent_assertion_jti.as_deref(), Some("one"));
    assert_eq!((&record.budget_limit, &record.budget_spent), (&ceiling, &ceiling));
    assert_eq!(assert(json!({})).await.gist(), "403 intent-assertion-invalid");
}

#[tokio::test]
async fn consent_to_one_thing_buys_no_other() {
    let stage = stage();
    stage
        .call("buyer", "QUOTE", "/agents/shop/carts", json!({"cart_digest": "sha256:abc"}))
        .await
        .ok();
    let signer = Signer::new(&stage.deployment().registrar_key().unwrap());
    let tea = format!(
        "sha256:{}",
        agtp_model::Digest::of(r#"{"input":{"value":"tea"},"path":"/goods"}"#)
    );
    let cases = [
        (&*tea, json!({"value": "a yacht"}), false, "403 intent-assertion-invalid"),
        (&tea, json!({}), true, "403 intent-assertion-invalid"),
        (&tea, json!({"value": "tea"}), false, "200"),
        ("sha256:abc", json!({}), false, "403 intent-assertion-invalid"),
        ("sha256:abc", json!({"value": "a yacht"}), true, "403 intent-assertion-invalid"),
        ("sha256:abc", json!({}), true, "200"),
    ];
    for (number, (item_digest, input, has_cart, gist)) in cases.into_iter().enumerate() {
        let claims = json!({"jti": number.to_string(), "sub": "pat", "aud": stage.id("shop"), "agent_id": stage.id("buyer"),
            "exp": Timestamp::now().unix_seconds() + 300, "item_digest": item_digest});
        let mut purchase =
            verified(&stage, GOODS, with(input, json!({"principal_id": "pat"}))).await;
        if has_cart {
            purchase = purchase.header("Cart-Digest", "sha256:abc");
        }
        let assertion = signer.sign(claims.to_string().as_bytes());
        assert_eq!(
            stage.send("buyer", &purchase.header("Intent-Assertion", &assertion)).await.gist(),
            gist,
            "{number}"
        );
    }
}
