//! Everything that the host keeps in the store, and under which key.
//!
//! Values are MessagePack with field names. What a release has written here, every later one
//! must read: add fields with defaults, and rename none.

mod cooperation;
mod governance;
mod restore;
mod synthesis;

use agtp_model::{AgentId, AgentName, Digest, Profile, PublicKey, Status, Timestamp};
use agtp_storage::{Batch, Error, Reader, Store, Stream};
use bytes::Bytes;
pub(crate) use cooperation::*;
pub(crate) use governance::*;
pub(crate) use restore::*;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
pub(crate) use synthesis::*;

/// A [`HostRow`].
pub(crate) const HOST: &[u8] = b"host";
/// The version of the rows, as a number. The first release wrote none.
pub(crate) const VERSION: &[u8] = b"rows-version";
/// A [`Revision`].
pub(crate) const REVISION: &[u8] = b"revision";
/// The seconds that accepted signatures were dated, but for those under [`NONCES`].
pub(crate) const SIGNED_SECONDS: &[u8] = b"signed-seconds";
/// About the latest time at which anything was changed.
pub(crate) const LATEST_TIME: &[u8] = b"latest-time";
/// Before a piece of work: in how many lives of the host it has been begun, and has not ended.
pub(crate) const UNDER_WAY: &[u8] = b"under-way/";
/// Before an agent and a name: a [`ReminderRow`].
pub(crate) const REMINDERS: &[u8] = b"reminder/";
/// Before an agent and a name: nothing. That reminder is held, and is not under [`DUE`].
pub(crate) const HELD: &[u8] = b"held/";
/// Before a name: the agent's id.
pub(crate) const NAMES: &[u8] = b"name/";
/// Before an expiry and a hash: a [`NonceRow`].
pub(crate) const NONCES: &[u8] = b"nonce/";

/// Before an agent: its [`AgentRow`].
pub(crate) const AGENTS: &[u8] = b"agent/";
/// The start of every [`quota`].
pub(crate) const QUOTAS: &[u8] = b"quota/";
/// Before an agent: its [`Documents`].
pub(crate) const DOCUMENTS: &[u8] = b"documents/";
/// Before an agent and a key: one value of its own state.
pub(crate) const STATE: &[u8] = b"state/";
/// The start of every [`term`].
pub(crate) const TERMS: &[u8] = b"term/";

/// Before a time, an agent and a name: nothing. It orders reminders by when to look at them.
pub(crate) const DUE: &[u8] = b"due/";

pub(crate) fn due(time: Timestamp, id: AgentId, name: &str) -> Vec<u8> {
    [DUE, &time.unix_micros().max(0).to_be_bytes(), &id.0, name.as_bytes()].concat()
}

pub(crate) fn read_due(key: &[u8]) -> Option<(Timestamp, AgentId, &str)> {
    let (time, rest) = key.strip_prefix(DUE)?.split_first_chunk()?;
    let (id, name) = agent_and_name(rest)?;
    Some((Timestamp::from_unix_micros(i64::from_be_bytes(*time)), id, name))
}

/// Reads the end of a key.
pub(crate) fn agent_and_name(end: &[u8]) -> Option<(AgentId, &str)> {
    let (id, name) = end.split_first_chunk()?;
    Some((AgentId(*id), str::from_utf8(name).ok()?))
}

pub(crate) fn reminder(id: AgentId, name: &str) -> Vec<u8> {
    [REMINDERS, &id.0[..], name.as_bytes()].concat()
}

pub(crate) fn held(id: AgentId, name: &str) -> Vec<u8> {
    [HELD, &id.0[..], name.as_bytes()].concat()
}

pub(crate) fn under_way(work: &[u8]) -> Vec<u8> {
    [UNDER_WAY, work].concat()
}

/// The id of the escalation that asks the operator about this work.
pub(crate) fn set_aside(work: &[u8]) -> Vec<u8> {
    [b"set-aside/", work].concat()
}

/// How many reminders an agent has.
pub(crate) fn reminder_count(id: AgentId) -> Vec<u8> {
    [b"reminders/", &id.0[..]].concat()
}

/// How many agents a sponsor has registered from a template.
pub(crate) fn quota(sponsor: AgentId, template: &str) -> Vec<u8> {
    [QUOTAS, &sponsor.0[..], template.as_bytes()].concat()
}

/// An [`AgentRow`].
pub(crate) fn agent(id: AgentId) -> Vec<u8> {
    [AGENTS, &id.0[..]].concat()
}

pub(crate) fn documents(id: AgentId) -> Vec<u8> {
    [DOCUMENTS, &id.0[..]].concat()
}

pub(crate) fn name(name: &str) -> Vec<u8> {
    [NAMES, name.as_bytes()].concat()
}

/// The first byte of an agent's keys in a session. The hash of the session's id follows.
pub(crate) const IN_SESSION: u8 = b's';

/// One value of an agent's state. Those of a session lie together, so that they can go with it.
pub(crate) fn state(id: AgentId, key: &[u8]) -> Vec<u8> {
    match key.strip_prefix(&[IN_SESSION]).and_then(<[_]>::first_chunk::<32>) {
        Some(session) => [&session_state(session), &id.0[..], key].concat(),
        None => [STATE, &id.0[..], key].concat(),
    }
}

pub(crate) fn agent_in_state(key: &[u8]) -> Option<AgentId> {
    key.strip_prefix(STATE)?.first_chunk().copied().map(AgentId)
}

pub(crate) fn agent_in_session_state(key: &[u8]) -> Option<AgentId> {
    let (_session, rest) = key.strip_prefix(SESSION_STATE)?.split_first_chunk::<32>()?;
    rest.first_chunk().copied().map(AgentId)
}

/// How many bytes an agent's own state takes.
pub(crate) fn state_bytes(id: AgentId) -> Vec<u8> {
    [b"state-bytes/", &id.0[..]].concat()
}

/// How many bytes its state in sessions takes.
pub(crate) fn session_state_bytes(id: AgentId) -> Vec<u8> {
    [b"session-state-bytes/", &id.0[..]].concat()
}

/// Before an agent's name or a group: nothing. It says who in a zone has a word.
pub(crate) fn term(zone: &str, term: &str) -> Vec<u8> {
    [TERMS, &Digest::of(zone).0[..8], term.as_bytes(), b"\0"].concat()
}

/// Before a name: nothing. It lists agents that are described alike.
pub(crate) fn group(group: &[u8]) -> Vec<u8> {
    [b"group/", group].concat()
}

/// An agent's Attribution-Records, each a compact JWS.
pub(crate) fn records(id: AgentId) -> Stream {
    Stream { owner: id.0, kind: 0 }
}

/// The rotations of the host's key, under its own agent, each a compact JWS.
pub(crate) fn rotations(id: AgentId) -> Stream {
    Stream { owner: id.0, kind: 2 }
}

/// An agent's lifecycle events, each a compact JWS or a COSE_Sign1.
pub(crate) fn events(id: AgentId) -> Stream {
    Stream { owner: id.0, kind: 1 }
}

/// Ties a store to its host's agent and keys.
#[derive(Serialize, Deserialize)]
pub(crate) struct HostRow {
    pub(crate) agent_id: AgentId,
    pub(crate) signing_key: PublicKey,
    pub(crate) registrar_key: PublicKey,
}

/// The manifest's version. It only rises.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Revision {
    pub(crate) number: u64,
    pub(crate) updated: Timestamp,
    /// The hash of what the manifest takes from configuration and code.
    pub(crate) setup: Digest,
}

/// What a request needs to know of an agent. Its documents were checked before this was written.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct AgentRow {
    pub(crate) profile: Profile,
    pub(crate) kind: Option<String>,
    pub(crate) settings: Map<String, Value>,
    /// Whom it serves beside its own owner's agents, if its operator has said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) callers: Option<Vec<crate::governance::callers::AllowedCaller>>,
    /// The agent that registered it from a template.
    pub(crate) sponsor: Option<AgentId>,
    /// That template. The first release did not say, so its agents have each that their sponsor used.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) templates: Vec<String>,
    pub(crate) standing: Standing,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReminderRow {
    /// Tells it from an earlier reminder of the same name.
    pub(crate) token: u64,
    pub(crate) method: String,
    pub(crate) path: String,
    pub(crate) input: String,
    pub(crate) due: Timestamp,
    pub(crate) every_micros: Option<u64>,
    /// Its time under [`DUE`]: `due`, or later after a failure.
    pub(crate) next_try: Timestamp,
    pub(crate) failures: u32,
    /// The span of the turn that set it. Only its first firing goes on with that trace.
    pub(crate) traceparent: Option<String>,
    /// What the clock said when `due` was worked out from it. `None` if its agent named the time.
    #[serde(default)]
    pub(crate) counted_from: Option<Timestamp>,
    /// Whether it waits for its endpoint, or for the operator.
    #[serde(default)]
    pub(crate) is_held: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub(crate) status: Status,
    /// When it took this status.
    pub(crate) since: Timestamp,
    pub(crate) activated_at: Timestamp,
    /// When its status or its documents last changed.
    pub(crate) updated_at: Timestamp,
    pub(crate) successor: Option<AgentId>,
    /// Whether it has crashed too often. This is the host's own doing, and no lifecycle status.
    pub(crate) is_parked: bool,
    /// While the host has suspended another registrar's agent: the status that it had before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) barred_from: Option<Status>,
}

impl Standing {
    pub(crate) fn new(now: Timestamp) -> Self {
        Self {
            status: Status::Active,
            since: now,
            activated_at: now,
            updated_at: now,
            successor: None,
            is_parked: false,
            barred_from: None,
        }
    }
}

/// JSON texts, apart from the row because few requests need them.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Documents {
    pub(crate) genesis: String,
    pub(crate) identity: String,
}

/// A signature that was dated ahead of the host's clock.
#[derive(Serialize, Deserialize)]
pub(crate) struct NonceRow {
    pub(crate) caller: AgentId,
    pub(crate) nonce: Digest,
    pub(crate) issued_at: i64,
}

/// Rows that can be read: an open store's, or those of a store that is only looked at.
pub(crate) trait Stored: Sync {
    fn bytes(&self, key: &[u8]) -> Result<Option<Bytes>, Error>;
}

impl Stored for Store {
    fn bytes(&self, key: &[u8]) -> Result<Option<Bytes>, Error> {
        self.get(key)
    }
}

/// `None` for a deployment that has no store yet.
impl Stored for Option<Reader> {
    fn bytes(&self, key: &[u8]) -> Result<Option<Bytes>, Error> {
        self.as_ref().map_or(Ok(None), |reader| reader.get(key))
    }
}

impl dyn Stored + '_ {
    pub(crate) fn row<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>, Error> {
        self.bytes(key)?.map(|bytes| decode(&bytes)).transpose()
    }

    pub(crate) fn agent_named(&self, agent_name: &AgentName) -> Result<Option<AgentRow>, Error> {
        self.row(&name(agent_name.as_str()))?.map_or(Ok(None), |id| self.row(&agent(id)))
    }
}

pub(crate) fn get<T: DeserializeOwned>(store: &Store, key: &[u8]) -> Result<Option<T>, Error> {
    store.get(key)?.map(|bytes| decode(&bytes)).transpose()
}

/// For a row that another row promises.
pub(crate) fn expect<T: DeserializeOwned>(store: &Store, key: &[u8]) -> Result<T, Error> {
    get(store, key)?.ok_or_else(|| Error::Damaged("a row is missing".to_owned()))
}

pub(crate) fn put(batch: &mut Batch, key: &[u8], row: &impl Serialize) {
    batch.put(key, encode(row));
}

pub(crate) fn encode(row: &impl Serialize) -> Bytes {
    rmp_serde::to_vec_named(row).expect("rows are plain data").into()
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    rmp_serde::from_slice(bytes)
        .map_err(|cause| Error::Damaged(format!("a row is unreadable: {cause}")))
}
