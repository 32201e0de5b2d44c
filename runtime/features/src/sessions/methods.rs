//! ESTABLISH, SUSPEND, RESUME and TERMINATE.

use std::time::Duration;

use agtp_model::{AgentId, Authority, Deadline, Digest, Failure, ScopeSet, base64url, canonical};
use agtp_wire::{
    header,
    signed::{Jws, SessionRoot},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Ask, missing};
use crate::{
    change::Change,
    error::invalid,
    host::{Host, new_id},
    pipeline::{Answer, Exchange, Reply},
    rows::{self, Owner, SessionRow},
    sessions,
};

const NONCE_BYTES_MIN: usize = 12;
const SUSPENSION_DEFAULT: Duration = Duration::from_secs(24 * 3600);

#[derive(Deserialize, JsonSchema)]
pub(super) struct Establish {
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
pub(super) struct Suspend {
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
pub(super) struct Resume {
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
pub(super) struct Terminate {
    /// By default the request's own.
    session_id: Option<String>,
    /// By default `initiator-request`.
    #[schemars(extend("enum" = ["completed", "ttl-expired", "scope-violation", "revoked", "operator", "initiator-request", null]))]
    reason: Option<String>,
    /// The caller's own root.
    #[schemars(with = "Option<Digest>")]
    session_root: Option<SessionRoot>,
}

pub(super) fn establish(
    input: Establish,
    ask: &Ask<'_>,
    exchange: &Exchange,
) -> Result<Answer, Failure> {
    let (caller, owner) = (ask.proven()?, exchange.owner()?);
    let Establish { model, session_ttl, scopes, resume_window, initiator_nonce } = input;
    if exchange.record.session_id.is_some() {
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
    } else if let Some(excess) = scopes.as_ref().and_then(|scopes| caller.scope().lacks(scopes)) {
        let explanation =
            format!("scopes has {excess}, which the request does not claim; ask for less");
        return Err(
            Failure::new(455, "scope-exceeds-parent", explanation).with("missing_scopes", excess)
        );
    }
    let scopes = scopes.unwrap_or_else(|| caller.scope().clone());
    let responder = ask.target.as_ref().map(|agent| agent.id());
    Ok(Answer::at_seal(move |change, exchange| {
        let mut row = SessionRow::new(change, Digest(rand::random()).to_string(), owner);
        row.ends_by = session_ttl
            .map_or(row.ends_by, |ttl| change.now.plus(Duration::from_secs(ttl)).min(row.ends_by));
        row.resume_window_seconds =
            resume_window.unwrap_or(u64::MAX).min(row.resume_window_seconds);
        (row.responder, row.scopes) = (responder, Some(scopes));
        sessions::open(change, &mut row)?;
        let claims = json!({
            "sid": row.id, "initiator": row.owner.agent, "responder": responder.unwrap_or(change.host.agent_id), "model": model,
            "iat": change.now.unix_seconds(), "exp": row.ends_by.unix_seconds(), "resume": row.resume_window_seconds,
            "scopes": row.scopes, "nonce": initiator_nonce,
        });
        let token = change.host.keys().agent_signer.sign(&canonical::to_bytes(&claims));
        // Its record names the session, but it was not a request in it.
        (exchange.record.session_id, exchange.ties.owner) = (Some(row.id.clone()), None);
        let result = json!({"session_id": row.id, "model": model, "expires_at": row.ends_by,
            "resume_window": row.resume_window_seconds, "scopes": row.scopes, "session_token": token});
        Ok(Reply::result(result).with(header::SESSION_ID, Some(row.id)))
    }))
}

pub(super) fn suspend(
    host: &Host,
    input: Suspend,
    exchange: &mut Exchange,
) -> Result<Answer, Failure> {
    let (id, owner) = (exchange.name_session(host, input.session_id)?, exchange.owner()?);
    Ok(Answer::at_seal(move |change, exchange| {
        let unknown = || {
            Failure::new(
                404,
                "session-not-found",
                "there is no session with this session_id; send a request in it first",
            )
        };
        let mut row = sessions::find(change, &id)?.ok_or_else(unknown)?;
        row.check_open(change, &owner, exchange.ties.session.is_some())?;
        row.check_not_suspended()?;
        let resume_by = input
            .resume_by
            .unwrap_or(SUSPENSION_DEFAULT.into())
            .moment(change.now)
            .min(row.ends_by);
        if resume_by <= change.now {
            return Err(invalid("resume_by has passed; give a later time"));
        }
        let nonce = base64url::encode(rand::random::<[u8; 16]>());
        row.suspension = Some((Digest::of(&nonce), resume_by));
        change.put(&rows::resumption(Digest::of(&nonce)), &row.hash());
        change.put(&rows::checkpoint(row.hash()), &input.checkpoint);
        sessions::save(change, &mut row);
        Ok(Reply::result(
            json!({"suspension_id": new_id(), "session_id": id, "resumption_nonce": nonce,
            "resume_by": resume_by, "reason": input.reason, "status": "suspended"}),
        ))
    }))
}

pub(super) fn resume(
    host: &Host,
    input: Resume,
    exchange: &mut Exchange,
) -> Result<Answer, Failure> {
    let owner = exchange.owner()?;
    if input.session_id.is_some() || input.resumption_nonce.is_none() {
        exchange.name_session(host, input.session_id)?;
    }
    Ok(Answer::at_seal(move |change, exchange| {
        let named = exchange.record.session_id.as_deref();
        let (mut row, checkpoint) = match (input.resumption_nonce, input.session_token) {
            (Some(nonce), _) => by_nonce(change, (named, &owner), Digest::of(nonce))?,
            (None, Some(token)) => {
                (by_token(change, (named.unwrap_or_default(), &owner), &token)?, None)
            }
            (None, None) => return Err(missing("resumption_nonce or session_token")),
        };
        row.last_used = change.now;
        sessions::save(change, &mut row);
        let mut result = json!({"session_id": row.id, "status": "active", "last_response_id": row.last_response_id, "session_root": row.root});
        if let Some(checkpoint) = checkpoint {
            result["checkpoint"] = checkpoint;
        }
        let has_missed_one =
            input.last_response_id.is_some_and(|last| Some(last) != row.last_response_id);
        if input.session_root.map_or(has_missed_one, |root| root != row.root) {
            result["divergence"] = true.into();
        }
        exchange.record.session_id = Some(row.id.clone());
        Ok(Reply::result(result).with(header::SESSION_ID, Some(row.id)))
    }))
}

fn by_nonce(
    change: &mut Change<'_>,
    (named, owner): (Option<&str>, &Owner),
    nonce: Digest,
) -> Result<(SessionRow, Option<Value>), Failure> {
    let row = change
        .get(&rows::resumption(nonce))?
        .map(|hash| change.get::<SessionRow>(&rows::session(hash)))
        .transpose()?;
    let Some(mut row) = row.flatten().filter(|row| named.is_none_or(|id| id == row.id)) else {
        return Err(Failure::new(
            404,
            "resumption-nonce-unknown",
            "this resumption_nonce is spent, or is not this session's; each works once",
        ));
    };
    row.check_open(change, owner, false).map_err(|failure| match &*failure.reason {
        "session-expired" => Failure::new(
            408,
            "session-expired",
            "resume_by has passed, and the session has expired; begin another",
        ),
        _ => failure,
    })?;
    let checkpoint = change.get(&rows::checkpoint(row.hash()))?;
    change.delete(&rows::checkpoint(row.hash()));
    change.delete(&rows::resumption(nonce));
    row.suspension = None;
    Ok((row, checkpoint))
}

fn by_token(
    change: &mut Change<'_>,
    (id, owner): (&str, &Owner),
    token: &str,
) -> Result<SessionRow, Failure> {
    #[derive(Deserialize)]
    struct Claims {
        sid: String,
        initiator: AgentId,
    }

    // A session outlasts a rotation of the host's key.
    let claims = Jws::parse(token).ok().and_then(|jws| {
        change.host.keys().all.iter().find_map(|key| jws.verify::<Claims>(&key).ok())
    });
    let Some(claims) = claims.filter(|claims| claims.sid == id) else {
        return Err(Failure::new(
            401,
            "session-token-invalid",
            "session_token is not this session's; send the one that ESTABLISH gave",
        ));
    };
    if claims.initiator != owner.agent {
        return Err(sessions::mismatch());
    }
    let row = sessions::find(change, id)?.ok_or_else(long_gone)?;
    row.check_open(change, owner, false)?;
    row.check_not_suspended()?;
    match row.last_used.plus(Duration::from_secs(row.resume_window_seconds)) < change.now {
        true => Err(Failure::new(
            410,
            "session-expired",
            "the session's resume_window has passed; begin another",
        )),
        false => Ok(row),
    }
}

pub(super) fn terminate(
    host: &Host,
    input: Terminate,
    ask: &Ask<'_>,
    exchange: &mut Exchange,
) -> Result<Answer, Failure> {
    let (id, owner) = (exchange.name_session(host, input.session_id)?, exchange.owner()?);
    let is_operator = ask.caller.as_ref().is_some_and(Authority::is_operator);
    Ok(Answer::at_seal(move |change, exchange| {
        let mut row = sessions::find(change, &id)?.ok_or_else(long_gone)?;
        let is_responder = owner.is_proven
            && owner.via.is_empty()
            && [Some(change.host.agent_id), row.responder].contains(&Some(owner.agent));
        if row.owner != owner && !is_responder && !is_operator {
            return Err(sessions::mismatch());
        }
        // A session that has lapsed is ended by its actor, which calls as the host.
        let lapse = row.ending(change.host, change.view, false)?;
        if let Some(reason) =
            lapse.filter(|_| row.ended.is_some() || owner.agent != change.host.agent_id)
        {
            return Err(sessions::gone(reason));
        }
        let reason = input.reason.as_deref().unwrap_or(if row.owner == owner {
            "initiator-request"
        } else {
            "operator"
        });
        exchange.record.session_end = Some(sessions::end(change, &mut row, reason)?);
        let mut result = json!({"session_id": id, "status": "terminated", "reason": reason, "session_root": row.root});
        if input.session_root.is_some_and(|root| root != row.root) {
            result["divergence"] = true.into();
        }
        Ok(Reply::result(result))
    }))
}

fn long_gone() -> Failure {
    Failure::new(410, "session-unknown", "this host has no such session; begin another")
}
