//! Handlers that notify, escalate and are called back.

use std::time::Duration;

use agtp_host::{
    Context, Endpoint, Escalation, EscalationReason, Kind, NOTIFICATIONS, Notice, Notification,
    Outcome, TestHost, Topic, declare_errors,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Nothing, gist};

#[derive(Serialize, Deserialize, JsonSchema)]
struct Claim {
    amount: u32,
}
declare_errors! { enum ClaimError { Nothing = "there is nothing to pay" } }

const CLAIM: Endpoint<Claim, String, ClaimError> =
    Endpoint::new("SUBMIT", "/expenses", "Asks for a refund.");
const OUTCOMES: Endpoint<Nothing, Vec<Value>> =
    Endpoint::new("QUERY", "/expenses", "Lists the decisions.");

#[derive(Default, Serialize, Deserialize)]
struct Office {
    outcomes: Vec<Value>,
}

impl Office {
    async fn claim(
        &mut self,
        Claim { amount }: Claim,
        cx: &Context,
    ) -> Outcome<String, ClaimError> {
        cx.notify(Notice::new("auditor", json!(amount)))?;
        let id = cx.escalate(
            Escalation::new(EscalationReason::ScopeLimit, json!(amount))
                .deadline(Duration::from_secs(600)),
        )?;
        if amount == 0 { Err(ClaimError::Nothing.into()) } else { Ok(id) }
    }

    async fn hear(
        &mut self,
        Notification { topic, content, .. }: Notification,
        cx: &Context,
    ) -> Outcome<()> {
        assert_eq!(cx.caller().id(), cx.agent_id());
        self.outcomes.extend(
            (topic == Topic::EscalationOutcome)
                .then(|| json!([content["context"], content["status"]])),
        );
        Ok(())
    }
}

#[tokio::test]
async fn messages_commit_with_their_turn_and_the_outcome_comes_back() {
    let office = Kind::named("office").on(CLAIM, Office::claim).on(NOTIFICATIONS, Office::hear);
    let office = office
        .reading(OUTCOMES, async |office: &Office, _, _: &Context| Ok(office.outcomes.clone()));
    let host = TestHost::builder()
        .with(office.build())
        .agent("echo", "echo")
        .grant("auditor", "")
        .grant("staff", "")
        .start();
    let (staff, operator) =
        (host.caller("staff").header("Task-ID", "trip"), host.caller("operator"));
    assert_eq!(
        staff.call("office", CLAIM, Claim { amount: 0 }).await,
        Ok(Err(ClaimError::Nothing))
    );
    let id = staff.call("office", CLAIM, Claim { amount: 900 }).await.unwrap().unwrap();
    assert_eq!(gist(staff.call("office", CLAIM, Claim { amount: 1 }).await), "409 task-paused");
    staff.send("QUERY", "/agents/echo/echoes", json!({"text": "elsewhere"})).await.unwrap();
    host.caller("auditor")
        .header("Task-ID", "trip")
        .call("office", CLAIM, Claim { amount: 5 })
        .await
        .unwrap()
        .unwrap();
    let inbox = host.caller("auditor").send("QUERY", "/notifications", Value::Null).await.unwrap();
    assert_eq!(crate::harness::each(&inbox["notifications"], "content"), json!([900, 5]));

    let forged = json!({"recipient": "office", "content": {"status": "accepted"}});
    host.caller("staff").send("NOTIFY", "/agents/office", forged).await.unwrap();
    operator.send("CONFIRM", "/", json!({"target_id": id, "status": "rejected"})).await.unwrap();
    host.restart_after(Duration::from_secs(601)).await;
    assert_eq!(gist(staff.call("office", OUTCOMES, Nothing {}).await), "409 task-rejected");
    assert_eq!(
        host.caller("staff").call("office", OUTCOMES, Nothing {}).await,
        Ok(Ok(vec![json!([900, "rejected"]), json!([5, "expired"])]))
    );

    host.advance(Duration::from_secs(8 * 24 * 3600)).await;
    assert_eq!(
        gist(operator.send("QUERY", &format!("/escalations/{id}"), Value::Null).await),
        "404 escalation-not-found"
    );
}
