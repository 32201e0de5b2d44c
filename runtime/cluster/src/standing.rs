//! What a node knows of its place in the cluster.

use serde::Serialize;

/// What a node does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// It commits.
    Leader,
    /// It copies, and passes connections on.
    #[default]
    Follower,
    /// It opens its store, or fetches one.
    Loading,
    /// It has not reported for five seconds.
    Silent,
}

/// The cluster as one node sees it.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Standing {
    /// This node's.
    pub role: Role,
    /// The last that it has seen.
    pub term: i64,
    /// The other node that leads, if one does.
    pub leader: Option<String>,
    /// How many groups it lacks.
    pub lag: u64,
    /// Whether the database answered when it was last asked.
    pub has_database: bool,
    /// Present while no node is known to serve.
    pub unserved_since: Option<std::time::Instant>,
    /// Whether this leader has been asked to pass on.
    pub must_hand_over: bool,
    /// The keys of the latest rotations, each with its purpose, the oldest first.
    pub rotated_keys: Vec<(String, Vec<u8>)>,
}
