//! What commands do to a cluster.

use std::{sync::Arc, time::Duration};

use agtp_storage::{Progress, Store};
use serde::Serialize;

use crate::{
    Cluster, Role, StoreFolder,
    database::{BULK_TIME_MAX, Database},
    error::{Result, unfit},
    replica, snapshot,
};

/// The version of the tables.
const FORMAT: i32 = 1;
const QUESTION_TIME_MAX: Duration = Duration::from_secs(10);

/// A cluster as its database sees it.
#[derive(Serialize)]
pub struct Status {
    /// The node that serves.
    pub leader: Option<String>,
    /// One more for each takeover.
    pub term: i64,
    /// Those that have been heard from in the last day.
    pub nodes: Vec<NodeStatus>,
}

/// One node.
#[derive(Serialize)]
pub struct NodeStatus {
    /// Where the others reach it.
    pub address: String,
    /// What it does.
    pub role: Role,
    /// How many groups of commits it lacked when it last reported.
    pub lag: i64,
    /// That of its program.
    pub version: String,
    /// The hash of its program, settings, endpoints and handlers.
    pub files: String,
}

impl Cluster {
    /// Makes the tables, and moves a store in. If it fails, the database has nothing of it.
    pub fn create(&self, store: &Store) -> Result<()> {
        let mut database = Database::new(self, "init", BULK_TIME_MAX)?;
        if database
            .first("SELECT FROM pg_tables WHERE schemaname = $1 LIMIT 1", &[&self.name])?
            .is_some()
        {
            self.check(&mut database)?;
            return Err(unfit(
                "the database has this cluster already; start its nodes with `agtp-host serve`, or give another [cluster] name",
            ));
        }
        let earlier = store.progress()?;
        let stamp = rand::random();
        database.script("BEGIN")?;
        if database.first("SELECT FROM pg_namespace WHERE nspname = $1", &[&self.name])?.is_none() {
            database.script(&format!("CREATE SCHEMA \"{}\"", self.name))?;
        }
        database.script(include_str!("tables.sql"))?;
        database.query(
            "INSERT INTO cluster (format, key_id) VALUES ($1, $2)",
            &[&FORMAT, &self.key.id()],
        )?;
        database.query("INSERT INTO terms VALUES (0, $1, 0)", &[&stamp])?;
        database.script("INSERT INTO snapshot VALUES (0, 0, 0, 0)")?;
        store.set_progress(Some(Progress { next_serial: 0, stamp }))?;
        snapshot::write(&mut database, store, 0)
            .inspect_err(|_| _ = store.set_progress(earlier))?;
        database.script("COMMIT")
    }

    /// Who leads, and how far each node is.
    pub fn status(&self) -> Result<Status> {
        const NODES: &str = "
            SELECT address, version, files, greatest(c.next_serial - greatest(n.next_serial, 0), 0), seen_at > clock_timestamp() - interval '5 s',
                n.next_serial < 0
            FROM nodes n, cluster c WHERE seen_at > clock_timestamp() - interval '1 day' ORDER BY address";
        let mut database = self.connect()?;
        let row = database.one(
            "SELECT term, CASE WHEN is_serving AND lease_until > clock_timestamp() THEN leader END FROM cluster",
            &[],
        )?;
        let leader: Option<String> = row.try_get(1)?;
        let node = |row: tokio_postgres::Row| {
            let address: String = row.try_get(0)?;
            let (role, lag) = match row.try_get(4)? {
                _ if leader.as_ref() == Some(&address) => (Role::Leader, 0),
                true if row.try_get(5)? => (Role::Loading, row.try_get(3)?),
                true => (Role::Follower, row.try_get(3)?),
                false => (Role::Silent, row.try_get(3)?),
            };
            Ok(NodeStatus { address, role, lag, version: row.try_get(1)?, files: row.try_get(2)? })
        };
        let nodes = database.query(NODES, &[])?.into_iter().map(node).collect::<Result<_>>()?;
        Ok(Status { leader, term: row.try_get(0)?, nodes })
    }

    /// Asks the leader of a term to drain and pass on.
    pub fn ask_for_handover(&self, term: i64) -> Result<()> {
        self.connect()?
            .query("UPDATE cluster SET must_hand_over = true WHERE term = $1", &[&term])
            .map(drop)
    }

    /// Brings a folder's store up to date, makes it one that stands alone, and drops the tables. It can be
    /// repeated if it is cut short. `adopt_keys` gets the keys of the latest rotations before those go.
    pub fn leave(
        &self,
        folder: &StoreFolder,
        adopt_keys: impl Fn(&Arc<Store>, &[(String, Vec<u8>)]) -> Result<(), String>,
    ) -> Result<()> {
        const FENCE: &str = "
            UPDATE cluster SET has_left = true, term = term + 1 WHERE lease_until < clock_timestamp()
                AND NOT EXISTS (SELECT FROM nodes WHERE seen_at > clock_timestamp() - interval '5 s') RETURNING 1";
        let mut database = Database::new(self, "leave", BULK_TIME_MAX)?;
        self.check(&mut database)?;
        let has_left: bool = database.one("SELECT has_left FROM cluster", &[])?.try_get(0)?;
        let is_out = || {
            Ok::<_, crate::Error>(Store::open(&folder.path, folder.options)?.progress()?.is_none())
        };
        if !(has_left && folder.has_whole_store() && is_out()?) {
            // Whatever is wrong with this folder must show before the cluster is fenced.
            let store = self.catch_up(&mut database, folder, folder.open_or_load(self)?)?;
            adopt_keys(&store, &self.shared_keys(&mut database)?).map_err(unfit)?;
            if database.first(FENCE, &[])?.is_none() {
                return Err(unfit(
                    "a node is running, or was five seconds ago; stop them all first",
                ));
            }
            let store = self.catch_up(&mut database, folder, store)?;
            adopt_keys(&store, &self.shared_keys(&mut database)?).map_err(unfit)?;
            // As a cache it was never synced, and a compaction writes it all again.
            store.compact()?;
            store.set_progress(None)?;
            store.close()?;
        }
        database.script("DROP TABLE cluster, terms, journal, snapshot, state_chunks, log_chunks, nodes, rotated_keys")
    }

    /// Offers the other nodes a key that a rotation is about to put into service.
    pub fn share_key(&self, purpose: &str, secret: &[u8]) -> Result<()> {
        // The one before stays, for a node that has missed it while this rotation never ends.
        const SHARE: &str = "
            WITH old AS (DELETE FROM rotated_keys WHERE purpose = $1 AND number < (SELECT max(number) FROM rotated_keys WHERE purpose = $1))
            INSERT INTO rotated_keys (purpose, sealed) VALUES ($1, $2)";
        let mut database = self.connect()?;
        if self.shared_keys(&mut database)?.iter().any(|(_, known)| known == secret) {
            return Ok(());
        }
        let sealed =
            self.key.seal(purpose, secret).ok_or_else(|| unfit("the key cannot be sealed"))?;
        database.query(SHARE, &[&purpose, &sealed]).map(drop)
    }

    /// Each with its purpose, the oldest first.
    pub(crate) fn shared_keys(&self, database: &mut Database) -> Result<Vec<(String, Vec<u8>)>> {
        let mut keys = Vec::new();
        for row in
            database.query("SELECT purpose, sealed FROM rotated_keys ORDER BY number", &[])?
        {
            let purpose: String = row.try_get(0)?;
            keys.extend(self.key.open(&purpose, row.try_get(1)?).map(|secret| (purpose, secret)));
        }
        Ok(keys)
    }

    /// Refuses tables that are not this cluster's, or that this version cannot read.
    pub(crate) fn check(&self, database: &mut Database) -> Result<()> {
        let row = database.one("SELECT format, key_id FROM cluster", &[])?;
        if row.try_get::<_, i32>(0)? > FORMAT {
            return Err(unfit("the cluster's tables are from a later version; upgrade agtp-host"));
        } else if row.try_get::<_, &[u8]>(1)? != self.key.id() {
            return Err(unfit(format!(
                "the tables in {} belong to another deployment; give this one another [cluster] name, or copy that one's keys/ here",
                self.name
            )));
        }
        Ok(())
    }

    fn connect(&self) -> Result<Database> {
        let mut database = Database::new(self, "command", QUESTION_TIME_MAX)?;
        self.check(&mut database).map(|()| database)
    }

    fn catch_up(
        &self,
        database: &mut Database,
        folder: &StoreFolder,
        mut store: Arc<Store>,
    ) -> Result<Arc<Store>> {
        loop {
            let own = replica::progress_of(&store)?;
            if replica::look(database, own)?.next_serial == own.next_serial {
                return Ok(store);
            } else if !replica::apply_next(database, &store, own)? {
                drop(store);
                folder.discard()?;
                store = folder.open_or_load(self)?;
            }
        }
    }
}
