//! PURCHASE: the merchant is who the buyer thinks, and the buyer says whom it buys for.

use std::time::Duration;

use agtp_core::{
    directory::Agent,
    failures::{invalid, missing},
    request::{Budget, Granted, Incoming, Receipt},
    shard::Transaction,
};
use agtp_model::{AgentId, Contract, Cost, Digest, Failure, Status, Tier, canonical};
use agtp_wire::header;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Governance,
    rows::cart_key,
    tokens::{CheckedToken, SingleUse},
};

const QUOTE_LIFETIME: Duration = Duration::from_secs(15 * 60);
/// Its `jti` is remembered for as long.
const INTENT_SECONDS_MAX: i64 = 3600;

#[derive(Deserialize)]
struct Intent {
    jti: String,
    sub: String,
    aud: AgentId,
    agent_id: AgentId,
    exp: i64,
    nbf: Option<i64>,
    item_digest: Option<String>,
    amount_ceiling: Option<Money>,
}

#[derive(Deserialize)]
struct Money {
    value: Value,
    currency: String,
}

fn unverified(failure: &str, explanation: &str) -> Failure {
    Failure::new(458, "counterparty-unverified", explanation).with("failure", failure)
}

/// Refuses a merchant that is not active with 458, instead of the usual 503 or 410. A deprecated
/// merchant is refused too.
pub fn check_merchant_status(merchant: &Agent) -> Result<(), Failure> {
    let status = merchant.standing.status;
    if status == Status::Active {
        return Ok(());
    }
    let mut failure = unverified(
        &format!("merchant-{status}"),
        &format!("the merchant is {status}; buy from one that is active"),
    );
    failure.retryable = status == Status::Suspended;
    Err(failure)
}

impl Governance {
    /// A hosted buyer sends no headers. Its host has the merchant's document at first hand.
    pub(super) fn check_merchant(
        &self,
        incoming: &Incoming<'_>,
        merchant: &Agent,
        receipt: &mut Receipt,
    ) -> Result<(), Failure> {
        check_merchant_status(merchant)?;
        if !merchant.profile.is_merchant {
            return Err(unverified(
                "not-a-merchant",
                "this agent's Identity Document lacks the role merchant; buy from one that has it",
            ));
        } else if merchant.trust.trust_tier == Tier::Experimental {
            return Err(unverified(
                "merchant-experimental",
                "a Tier 3 agent may not trade; buy from another",
            ));
        }
        let document = self.identity.document(merchant).map_err(|_| {
            unverified(
                "document-invalid",
                "the merchant's Identity Document does not verify; tell its operator",
            )
        })?;
        let mut own = Digest::of(canonical::to_bytes(&document));
        // The document's score changes at midnight, which must not spoil a purchase that is under way.
        let stated = incoming.header(header::MERCHANT_FINGERPRINT);
        let stated = stated.and_then(|it| it.trim_start_matches("sha256:").parse().ok());
        if let Some(stated) = stated.filter(|stated| *stated != own) {
            let yesterday = self.shard.clock().now().unix_seconds() - 24 * 3600;
            let earlier = self
                .identity
                .document_at(merchant, agtp_model::Timestamp::from_unix_seconds(yesterday))?;
            if stated == Digest::of(canonical::to_bytes(&earlier)) {
                own = stated;
            }
        }
        match incoming
            .header(header::MERCHANT_ID)
            .zip(incoming.header(header::MERCHANT_FINGERPRINT))
        {
            None if incoming.source.internal().is_some() => {}
            None => {
                return Err(unverified(
                    "merchant-unnamed",
                    "send Merchant-ID, and in Merchant-Manifest-Fingerprint the SHA-256 of its canonical Identity Document",
                ));
            }
            Some((id, _)) if id.parse() != Ok(merchant.id()) => {
                return Err(unverified(
                    "merchant-mismatch",
                    "Merchant-ID is not the agent that was addressed; check both",
                ));
            }
            Some((_, stated)) if stated.trim_start_matches("sha256:").parse() != Ok(own) => {
                let mut failure = unverified(
                    "fingerprint-mismatch",
                    "the merchant's Identity Document is not the one that you verified; fetch it again",
                );
                failure.retryable = true;
                return Err(failure);
            }
            Some(_) => {}
        }
        receipt.note_merchant(merchant.id(), own);
        Ok(())
    }

    /// The principal, the cart and any Intent Assertion, whose ceiling narrows the budget.
    pub(super) fn check_purchase_terms(
        &self,
        granted: &mut Granted<'_>,
        merchant: &Agent,
        contract: &Contract,
        input: &Value,
        receipt: &mut Receipt,
    ) -> Result<Option<CheckedToken>, Failure> {
        let buyer = granted.caller_key()?.agent;
        let stated = input["principal_id"].as_str();
        let principal = match (&granted.inherited.principal, stated) {
            (Some(proven), Some(stated)) if proven != stated => {
                return Err(Failure::new(
                    403,
                    "principal-mismatch",
                    "principal_id is not whom the OAuth token is for; leave it out",
                ));
            }
            (Some(proven), _) => proven.clone(),
            (None, None) => return Err(missing("principal_id")),
            (None, Some(stated))
                if (1..=self.node.limits().id_bytes.get()).contains(&stated.len()) =>
            {
                receipt.note_stated_principal(stated);
                stated.to_owned()
            }
            (None, Some(_)) => {
                return Err(invalid(
                    "principal_id is empty or too long; name whom the purchase is for",
                ));
            }
        };
        if let Some(cart) = granted.incoming.header(header::CART_DIGEST) {
            let key = cart_key(merchant.id(), buyer, cart);
            self.shard.transaction(|tx| Ok(tx.get_unexpired(&key)?))?.ok_or_else(|| {
            Failure::new(
                409,
                "quote-not-found",
                "this merchant has not quoted you that cart in the last 15 minutes; QUOTE it again",
            )
        })?;
        }
        let Some(intent) = SingleUse::IntentAssertion.claims::<Intent>(granted)? else {
            return Ok(None);
        };
        let now = self.shard.clock().now().unix_seconds();
        let checks = [
            (intent.aud == merchant.id(), "its aud is not the merchant"),
            (intent.agent_id == buyer, "it is for another agent"),
            (intent.sub == principal, "it is for another principal"),
            (
                now < intent.exp && intent.nbf.is_none_or(|first| first <= now),
                "it has expired, or does not hold yet",
            ),
            (intent.exp <= now + INTENT_SECONDS_MAX, "it lasts over an hour"),
        ];
        if let Some((_, fault)) = checks.iter().find(|(holds, _)| !holds) {
            return Err(SingleUse::IntentAssertion.refuse(fault));
        }
        intent.item_digest.map_or(Ok(()), |consented| {
            check_item(granted.incoming, contract, input, &consented)
        })?;
        if let Some(Money { value, currency }) = intent.amount_ceiling {
            let value = value.as_str().map_or_else(|| value.to_string(), String::from);
            let ceiling: Cost = format!("financial={value}{currency}")
                .parse()
                .map_err(|cause| SingleUse::IntentAssertion.refuse(cause))?;
            let budget = &mut granted.inherited.budget;
            *budget = Some(budget.as_ref().map_or_else(
                || Budget::new(&self.node, ceiling.clone()),
                |budget| budget.within(&ceiling),
            ));
            receipt.note_budget(budget.as_ref());
        }
        Ok(Some(CheckedToken {
            jti: intent.jti,
            kind: SingleUse::IntentAssertion,
            expires_at: intent.exp,
        }))
    }
}

/// The digest is that of the endpoint and its input, or else that of the quoted cart. A cart says what is
/// bought only if the input says nothing more.
fn check_item(
    incoming: &Incoming<'_>,
    contract: &Contract,
    input: &Value,
    consented: &str,
) -> Result<(), Failure> {
    let mut item = input.as_object().cloned().unwrap_or_default();
    item.remove("principal_id");
    let is_the_cart = incoming.header(header::CART_DIGEST) == Some(consented)
        && item.iter().all(|(field, value)| field == "cart_digest" && value == consented);
    let own = Digest::of(canonical::to_bytes(&json!({"path": contract.path, "input": item})));
    if is_the_cart || consented.trim_start_matches("sha256:").parse() == Ok(own) {
        return Ok(());
    }
    Err(SingleUse::IntentAssertion
        .refuse("its item_digest is not that of this purchase")
        .with("item_digest", format!("sha256:{own}")))
}

/// Remembers the `cart_digest` that a merchant's QUOTE handler is giving a buyer.
pub fn note_quote(tx: &mut Transaction<'_>, merchant: AgentId, buyer: AgentId, cart: &str) {
    tx.put_until(&cart_key(merchant, buyer, cart), &(), tx.now.plus(QUOTE_LIFETIME));
}
