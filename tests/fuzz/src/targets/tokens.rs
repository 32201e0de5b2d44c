//! All that a caller signs. The input is tried as a token, and as the payload of one that a known key has signed.

use std::{sync::LazyLock, time::Duration};

use agtp_model::{AgentId, ScopeSet, Timestamp};
use agtp_wire::{
    Request,
    certificate::AgentCertificate,
    header,
    signed::{
        Delegation, GovernanceToken, Jws, Member, SignedEntry, Signer, sign_request, verify_request,
    },
};

const AGENTS: [AgentId; 2] = [AgentId([1; 32]), AgentId([2; 32])];
static SIGNER: LazyLock<Signer> =
    LazyLock::new(|| Signer::named(&super::key(), &AGENTS[0].to_string()));

fn now() -> Timestamp {
    Timestamp::from_unix_seconds(2_000_000_000)
}

fn grant() -> ScopeSet {
    "a:b, c:*".parse().unwrap()
}

fn request() -> Request {
    let mut request = Request::new("SET", "/a").unwrap();
    request.headers.set(header::AGENT_ID, agtp_wire::HeaderValue::escaped(AGENTS[0]));
    request
}

fn origin() -> Delegation {
    Delegation::originate(AGENTS[0], &super::key(), grant(), (now(), Duration::from_secs(60)))
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let mut request = request();
    let allowed = GovernanceToken::allow(("host", AGENTS[0]), &request, &SIGNER, now());
    sign_request(&mut request, AGENTS[0], &SIGNER, now());
    let chain = origin().extend(
        &super::key(),
        (AGENTS[1], "c:d".parse().unwrap()),
        (now(), Duration::from_secs(30)),
    );
    let tokens = [
        &allowed,
        request.headers.get(header::REQUEST_SIGNATURE).unwrap(),
        chain.parent().unwrap().token(),
    ]
    .map(String::from);
    let payloads = tokens
        .iter()
        .map(|token| Jws::parse(token).unwrap().unverified_payload().unwrap().to_string());
    payloads.chain([chain.to_string()]).map(String::into_bytes).collect()
}

pub(super) fn check(input: &[u8]) -> bool {
    let (key, request, text) = (SIGNER.public_key(), request(), String::from_utf8_lossy(input));
    let _ = (
        AgentCertificate::read(input),
        SignedEntry::parse(&text),
        SignedEntry::parse(&format!("cose:{}", agtp_model::base64url::encode(input))),
    );
    let chain_holds = |text: &str| {
        let Ok(chain) = text.parse::<Delegation>() else { return false };
        assert_eq!(chain.to_string().parse().as_ref(), Ok(&chain));
        let delegated = chain.verify(now(), |_| Member::Active(Some(key), grant()));
        if delegated.is_ok() {
            let (signed, signature) = chain.token().rsplit_once('.').unwrap();
            assert!(
                key.verifies(signed.as_bytes(), &agtp_model::base64url::decode(signature).unwrap())
            );
        }
        delegated
            .inspect(|delegated| {
                assert!(grant().lacks(&delegated.scope).is_none() && delegated.expires_at > now())
            })
            .is_ok()
    };
    if !input.starts_with(b"{") {
        return chain_holds(&text);
    }
    let signed = SIGNER.sign(input);
    let allowed = Jws::parse(&signed)
        .and_then(|jws| jws.verify::<GovernanceToken>(&key))
        .and_then(|token| token.check(("host", AGENTS[0]), &request, now()));
    allowed.is_ok()
        | verify_request(&signed, &request, (AGENTS[0], &key), now()).is_ok()
        | chain_holds(&format!("{};{signed}", AGENTS[0]))
}
