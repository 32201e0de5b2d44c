//! ESTABLISH, SUSPEND, RESUME and TERMINATE.

use std::{sync::Arc, time::Duration};

use agtp_core::{
    failures::{check_length, invalid, missing},
    ids::new_id,
    request::{Answer, CallerKey, Method, MethodCall, Reply},
    setup::{InputRule, MethodSpec, SMALL_BODY_BYTES, SessionRule},
    shard::Transaction,
};
use agtp_model::{
    AgentId, Authority, Deadline, Digest, Failure, Impact, ScopeSet, base64url, canonical,
};
use agtp_wire::{
    header,
    signed::{Jws, SessionRoot},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Sessions,
    rows::{CHECKPOINTS, EndReason, RESUMPTIONS, SESSIONS, SessionRow},
    session::{end, find, not_a_participant, open, save, session_ended},
};

const SESSION_PATHS: &[&str] = &["/session", "/agents/{agent}/session"];
const NONCE_BYTES_MIN: usize = 12;
const SUSPENSION_DEFAULT: Duration = Duration::from_secs(24 * 3600);

#[derive(Deserialize, JsonSchema)]
struct Establish {
    model: Model,
    /// For `bounded`: how many seconds it lasts at most.
    #[schemars(range(min = 1))]
    session_ttl: Option<u64>,
    /// The most that its requests may do.
    #[schemars(with = "Option<Vec<String>>", length(max = 128))]
    scopes: Option<ScopeSet>,
    /// For how many seconds after its last exchange RESUME works with its token.
    resume_window: Option<u64>,
    /// 96 bits or more in base64url, which the token repeats.
    #[schemars(length(max = 256))]
    initiator_nonce: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Model {
    Bounded,
    Persistent,
}

#[derive(Deserialize, JsonSchema)]
struct Suspend {
    /// By default the request's own.
    session_id: Option<String>,
    /// Such as awaiting_input, resource_limit, scheduled_pause or external_dependency.
    #[schemars(length(max = 1024))]
    reason: Option<String>,
    /// When it expires unless it is resumed; by default after a day.
    resume_by: Option<Deadline>,
    /// Any JSON, which RESUME gives back.
    checkpoint: Option<Value>,
}

#[derive(Deserialize, JsonSchema)]
struct Resume {
    /// After SUSPEND: the nonce that it gave.
    resumption_nonce: Option<String>,
    /// After a lost connection: the token that ESTABLISH gave.
    session_token: Option<String>,
    /// By default the request's own.
    session_id: Option<String>,
    /// The last response that the caller saw.
    last_response_id: Option<String>,
    /// The caller's own root.
    #[schemars(with = "Option<Digest>")]
    session_root: Option<SessionRoot>,
}

#[derive(Deserialize, JsonSchema)]
struct Terminate {
    /// By default the request's own.
    session_id: Option<String>,
    /// By default `initiator-request`.
    #[schemars(extend("enum" = ["completed", "ttl-expired", "scope-violation", "revoked", "operator", "initiator-request", null]))]
    #[schemars(with = "Option<String>")]
    reason: Option<EndReason>,
    /// The caller's own root.
    #[schemars(with = "Option<Digest>")]
    session_root: Option<SessionRoot>,
}

/// What a session token says. The host's own agent signs it.
#[derive(Serialize)]
struct TokenClaims<'a> {
    sid: &'a str,
    initiator: AgentId,
    responder: AgentId,
    model: Model,
    iat: i64,
    exp: i64,
    resume: u64,
    scopes: &'a Option<ScopeSet>,
    nonce: &'a str,
}

/// ESTABLISH: opens a session.
pub(crate) fn establish_method() -> Method<Arc<Sessions>> {
    let spec = MethodSpec::new("ESTABLISH", SESSION_PATHS, "Opens a session.");
    // The sessions draft says that unknown keys are ignored.
    let input = InputRule::IgnoreUnknownFields;
    Method::new(
        MethodSpec { impact: Impact::Reversible, input, session: SessionRule::Outside, ..spec },
        Sessions::establish,
    )
}

/// SUSPEND: pauses a session, and keeps a checkpoint.
pub(crate) fn suspend_method() -> Method<Arc<Sessions>> {
    let spec = MethodSpec::new(
        "SUSPEND",
        &["/", "/agents/{agent}", "/session"],
        "Pauses a session, and keeps a checkpoint.",
    );
    Method::new(
        MethodSpec { impact: Impact::Reversible, body_bytes_max: 4 * SMALL_BODY_BYTES, ..spec },
        Sessions::suspend,
    )
}

/// RESUME: goes on with a session.
pub(crate) fn resume_method() -> Method<Arc<Sessions>> {
    let spec = MethodSpec::new("RESUME", SESSION_PATHS, "Goes on with a session.");
    Method::new(
        MethodSpec { impact: Impact::Reversible, session: SessionRule::Outside, ..spec },
        Sessions::resume,
    )
}

/// TERMINATE: ends a session.
pub(crate) fn terminate_method() -> Method<Arc<Sessions>> {
    let spec = MethodSpec::new("TERMINATE", SESSION_PATHS, "Ends a session.");
    Method::new(
        MethodSpec { impact: Impact::Irreversible, session: SessionRule::Outside, ..spec },
        Sessions::terminate,
    )
}

impl Sessions {
    async fn establish(
        self: &Arc<Self>,
        input: Establish,
        call: MethodCall<'_>,
    ) -> Result<Answer, Failure> {
        let caller = call.proven()?;
        let owner = call.caller_key()?.clone();
        let Establish { model, session_ttl, scopes, resume_window, initiator_nonce } = input;
        if call.ids.session_id.is_some() {
            return Err(Failure::new(
                400,
                "unexpected-session-id",
                "ESTABLISH issues the Session-ID; send none",
            ));
        } else if base64url::decode(initiator_nonce.trim_end_matches('='))
            .is_none_or(|nonce| nonce.len() < NONCE_BYTES_MIN)
        {
            return Err(invalid(
                "initiator_nonce is too short or malformed; give 96 bits or more in base64url",
            ));
        } else if model == Model::Bounded && session_ttl.is_none() {
            return Err(missing("session_ttl"));
        } else if let Some(excess) = scopes.as_ref().and_then(|scopes| caller.scope().lacks(scopes))
        {
            let explanation =
                format!("scopes has {excess}, which the request does not claim; ask for less");
            return Err(Failure::new(455, "scope-exceeds-parent", explanation)
                .with("missing_scopes", excess));
        }
        let scopes = scopes.unwrap_or_else(|| caller.scope().clone());
        let responder = call.target.as_ref().map(|agent| agent.id());
        Ok(Answer::at_commit(move |tx, receipt| {
            let mut row = SessionRow::new(tx, Digest(rand::random()).to_string(), owner);
            row.ends_by = session_ttl
                .map_or(row.ends_by, |ttl| tx.now.plus(Duration::from_secs(ttl)).min(row.ends_by));
            row.resume_window_seconds =
                resume_window.unwrap_or(u64::MAX).min(row.resume_window_seconds);
            row.responder = responder;
            row.scopes = Some(scopes);
            open(tx, &mut row)?;
            let claims = TokenClaims {
                sid: &row.id,
                initiator: row.owner.agent,
                responder: responder.unwrap_or(tx.view.host_id()),
                model,
                iat: tx.now.unix_seconds(),
                exp: row.ends_by.unix_seconds(),
                resume: row.resume_window_seconds,
                scopes: &row.scopes,
                nonce: &initiator_nonce,
            };
            let token = tx.keyring().agent_signer.sign(&canonical::to_bytes(&json!(claims)));
            receipt.note_new_session(&row.id);
            let result = json!({"session_id": row.id, "model": model, "expires_at": row.ends_by,
            "resume_window": row.resume_window_seconds, "scopes": row.scopes, "session_token": token});
            Ok(Reply::result(result).with_header(header::SESSION_ID, Some(row.id)))
        }))
    }

    async fn suspend(
        self: &Arc<Self>,
        input: Suspend,
        mut call: MethodCall<'_>,
    ) -> Result<Answer, Failure> {
        let id = self.name_session(&mut call, input.session_id)?;
        let owner = call.caller_key()?.clone();
        let is_inside = call.session.is_some();
        Ok(Answer::at_commit(move |tx, _| {
            let unknown = || {
                Failure::new(
                    404,
                    "session-not-found",
                    "there is no session with this session_id; send a request in it first",
                )
            };
            let mut row = find(tx, &id)?.ok_or_else(unknown)?;
            row.check_open(tx, &owner, is_inside)?;
            row.check_not_suspended()?;
            let resume_by = input
                .resume_by
                .unwrap_or(SUSPENSION_DEFAULT.into())
                .moment(tx.now)
                .min(row.ends_by);
            if resume_by <= tx.now {
                return Err(invalid("resume_by has passed; give a later time"));
            }
            let nonce = base64url::encode(rand::random::<[u8; 16]>());
            row.suspension = Some((Digest::of(&nonce), resume_by));
            tx.put(&RESUMPTIONS.key(Digest::of(&nonce)), &row.hash());
            tx.put(&CHECKPOINTS.key(row.hash()), &input.checkpoint.unwrap_or_default());
            save(tx, &mut row);
            Ok(Reply::result(
                json!({"suspension_id": new_id(), "session_id": id, "resumption_nonce": nonce,
            "resume_by": resume_by, "reason": input.reason, "status": "suspended"}),
            ))
        }))
    }

    async fn resume(
        self: &Arc<Self>,
        input: Resume,
        mut call: MethodCall<'_>,
    ) -> Result<Answer, Failure> {
        let owner = call.caller_key()?.clone();
        let named = match input.session_id.is_some() || input.resumption_nonce.is_none() {
            true => Some(self.name_session(&mut call, input.session_id)?),
            false => call.ids.session_id.clone(),
        };
        Ok(Answer::at_commit(move |tx, receipt| {
            let named = named.as_deref();
            let (mut row, checkpoint) = match (input.resumption_nonce, input.session_token) {
                (Some(nonce), _) => by_nonce(tx, named, &owner, Digest::of(nonce))?,
                (None, Some(token)) => {
                    (by_token(tx, named.unwrap_or_default(), &owner, &token)?, None)
                }
                (None, None) => return Err(missing("resumption_nonce or session_token")),
            };
            row.last_used = tx.now;
            save(tx, &mut row);
            let mut result = json!({"session_id": row.id, "status": "active", "last_response_id": row.last_response_id, "session_root": row.root});
            if let Some(checkpoint) = checkpoint {
                result["checkpoint"] = checkpoint;
            }
            let has_missed_one =
                input.last_response_id.is_some_and(|last| Some(last) != row.last_response_id);
            if input.session_root.map_or(has_missed_one, |root| root != row.root) {
                result["divergence"] = true.into();
            }
            receipt.note_session(&row.id);
            Ok(Reply::result(result).with_header(header::SESSION_ID, Some(row.id)))
        }))
    }

    async fn terminate(
        self: &Arc<Self>,
        input: Terminate,
        mut call: MethodCall<'_>,
    ) -> Result<Answer, Failure> {
        let id = self.name_session(&mut call, input.session_id)?;
        let owner = call.caller_key()?.clone();
        let is_operator = call.authority.as_ref().is_some_and(Authority::is_operator);
        Ok(Answer::at_commit(move |tx, receipt| {
            let mut row = find(tx, &id)?.ok_or_else(session_unknown)?;
            let is_responder = owner.is_proven
                && owner.via.is_empty()
                && [Some(tx.view.host_id()), row.responder].contains(&Some(owner.agent));
            if row.owner != owner && !is_responder && !is_operator {
                return Err(not_a_participant());
            }
            // A session that has lapsed is ended by its actor, which calls as the host.
            let lapse = row.end_reason(tx, false)?;
            if let Some(reason) =
                lapse.filter(|_| row.ended.is_some() || owner.agent != tx.view.host_id())
            {
                return Err(session_ended(reason));
            }
            let reason = input.reason.unwrap_or(if row.owner == owner {
                EndReason::InitiatorRequest
            } else {
                EndReason::Operator
            });
            receipt.note_session_end(end(tx, &mut row, reason)?);
            let mut result = json!({"session_id": id, "status": "terminated", "reason": reason, "session_root": row.root});
            if input.session_root.is_some_and(|root| root != row.root) {
                result["divergence"] = true.into();
            }
            Ok(Reply::result(result))
        }))
    }

    /// The session that a request is about: the one that it is in, or the one in a parameter.
    fn name_session(
        &self,
        call: &mut MethodCall<'_>,
        given: Option<String>,
    ) -> Result<String, Failure> {
        check_length("session_id", given.as_deref(), self.limits.id_bytes.get())?;
        let own = call.ids.session_id.clone();
        if given.is_some() && own.is_some() && given != own {
            return Err(Failure::new(
                400,
                "conflicting-session",
                "session_id is not the request's Session-ID; name one session",
            ));
        }
        let id = own.or(given).ok_or_else(|| missing("session_id"))?;
        call.receipt.note_session(&id);
        Ok(id)
    }
}

fn by_nonce(
    tx: &mut Transaction<'_>,
    named: Option<&str>,
    owner: &CallerKey,
    nonce: Digest,
) -> Result<(SessionRow, Option<Value>), Failure> {
    let row =
        tx.get(&RESUMPTIONS.key(nonce))?.map(|hash| tx.get(&SESSIONS.key(hash))).transpose()?;
    let Some(mut row) = row.flatten().filter(|row| named.is_none_or(|id| id == row.id)) else {
        return Err(Failure::new(
            404,
            "resumption-nonce-unknown",
            "this resumption_nonce is spent, or is not this session's; each works once",
        ));
    };
    if row.owner == *owner && row.end_reason(tx, false)? == Some(EndReason::TtlExpired) {
        let explanation = "resume_by has passed, and the session has expired; begin another";
        return Err(Failure::new(408, "session-expired", explanation));
    }
    row.check_open(tx, owner, false)?;
    let checkpoint = tx.get(&CHECKPOINTS.key(row.hash()))?;
    tx.delete(&CHECKPOINTS.key(row.hash()));
    tx.delete(&RESUMPTIONS.key(nonce));
    row.suspension = None;
    Ok((row, checkpoint))
}

fn by_token(
    tx: &mut Transaction<'_>,
    id: &str,
    owner: &CallerKey,
    token: &str,
) -> Result<SessionRow, Failure> {
    #[derive(Deserialize)]
    struct Claims {
        sid: String,
        initiator: AgentId,
    }

    // A session outlasts a rotation of the host's key.
    let claims = Jws::parse(token)
        .ok()
        .and_then(|jws| tx.keyring().all.iter().find_map(|key| jws.verify::<Claims>(&key).ok()));
    let Some(claims) = claims.filter(|claims| claims.sid == id) else {
        return Err(Failure::new(
            401,
            "session-token-invalid",
            "session_token is not this session's; send the one that ESTABLISH gave",
        ));
    };
    if claims.initiator != owner.agent {
        return Err(not_a_participant());
    }
    let row = find(tx, id)?.ok_or_else(session_unknown)?;
    row.check_open(tx, owner, false)?;
    row.check_not_suspended()?;
    match row.last_used.plus(Duration::from_secs(row.resume_window_seconds)) < tx.now {
        true => Err(Failure::new(
            410,
            "session-expired",
            "the session's resume_window has passed; begin another",
        )),
        false => Ok(row),
    }
}

fn session_unknown() -> Failure {
    Failure::new(410, "session-unknown", "this host has no such session; begin another")
}
