//! Brings a node's store up to the end of the journal.

use std::{
    fs,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use agtp_storage::{Options, Progress, Store};

use crate::{
    Cluster,
    database::{BULK_TIME_MAX, Database},
    error::{Result, unfit},
    snapshot,
};

/// While this file is there, the folder holds only a part of a store.
const LOADING: &str = "loading";
/// For the last tasks of a leader to let go of its store. One may be a snapshot whose database hangs.
const REOPEN_TIME_MAX: Duration = BULK_TIME_MAX.saturating_mul(2);

/// Where a node keeps its store, and how it opens that.
#[derive(Clone)]
pub struct StoreFolder {
    /// The folder.
    pub path: PathBuf,
    /// The store's options.
    pub options: Options,
}

/// What the database says of the cluster, at one moment.
pub(crate) struct Outlook {
    pub(crate) term: i64,
    pub(crate) next_serial: u64,
    /// Present while its lease holds.
    pub(crate) leader: Option<String>,
    pub(crate) is_served: bool,
    pub(crate) has_left: bool,
}

impl StoreFolder {
    /// The store that is there, or else one from the database's snapshot.
    pub(crate) fn open_or_load(&self, cluster: &Cluster) -> Result<Arc<Store>> {
        if !self.has_whole_store() {
            return self.load(cluster);
        }
        let store = Store::open(&self.path, self.options)?;
        store.progress()?.map(|_| Arc::new(store)).ok_or_else(|| {
            unfit(format!(
                "{} holds a store that is not this cluster's; move it away, and this node fetches the cluster's",
                self.path.display()
            ))
        })
    }

    pub(crate) fn has_whole_store(&self) -> bool {
        Store::exists(&self.path) && !self.path.join(LOADING).exists()
    }

    /// After this process has closed it.
    pub(crate) fn reopen(&self, cluster: &Cluster) -> Result<Arc<Store>> {
        let give_up_at = Instant::now() + REOPEN_TIME_MAX;
        while Store::is_in_use(&self.path) && Instant::now() < give_up_at {
            std::thread::sleep(Duration::from_millis(10));
        }
        self.open_or_load(cluster)
    }

    /// Has the next opening start again from the snapshot.
    pub(crate) fn discard(&self) -> Result<()> {
        fs::File::create(self.path.join(LOADING))?.sync_all()?;
        Ok(fs::File::open(&self.path)?.sync_all()?)
    }

    fn load(&self, cluster: &Cluster) -> Result<Arc<Store>> {
        if Store::is_in_use(&self.path) {
            return Err(agtp_storage::Error::InUse(self.path.clone()).into());
        }
        std::os::unix::fs::DirBuilderExt::mode(fs::DirBuilder::new().recursive(true), 0o700)
            .create(&self.path)?;
        self.discard()?;
        Store::remove(&self.path)?;
        tracing::info!("fetching the store from the database");
        snapshot::load(&mut Database::new(cluster, "load", BULK_TIME_MAX)?, &self.path)?;
        fs::remove_file(self.path.join(LOADING))?;
        Ok(Arc::new(Store::open(&self.path, self.options)?))
    }
}

/// Refuses a store that has groups which the database lacks.
pub(crate) fn look(database: &mut Database, own: Progress) -> Result<Outlook> {
    const LOOK: &str = "
        SELECT term, next_serial, CASE WHEN lease_until > clock_timestamp() THEN leader END, has_left,
            (SELECT coalesce((SELECT first_serial FROM terms later WHERE later.term > own.term ORDER BY term LIMIT 1), c.next_serial)
             FROM terms own WHERE stamp = $1),
            is_serving AND lease_until > clock_timestamp()
        FROM cluster c";
    let row = database.one(LOOK, &[&own.stamp])?;
    let end_of_own_term = row.try_get::<_, Option<i64>>(4)?.map(i64::cast_unsigned);
    if end_of_own_term.is_none_or(|end| end < own.next_serial) {
        return Err(unfit(
            "this node's store has commits that the database lacks, so the database has lost them or was made anew; \
             keep data/, and see \"The database has lost commits\" in docs/cluster.md",
        ));
    }
    Ok(Outlook {
        term: row.try_get(0)?,
        next_serial: row.try_get::<_, i64>(1)?.cast_unsigned(),
        leader: row.try_get(2)?,
        is_served: row.try_get(5)?,
        has_left: row.try_get(3)?,
    })
}

/// Applies some of the groups that a store lacks. Returns false if the journal has been trimmed past it.
pub(crate) fn apply_next(database: &mut Database, store: &Store, own: Progress) -> Result<bool> {
    const GROUPS: &str = "
        SELECT serial, content FROM (
            SELECT serial, content, sum(octet_length(content)) OVER (ORDER BY serial) - octet_length(content) AS before
            FROM journal WHERE serial >= $1 AND serial < $1 + 512) sized
        WHERE before < 8388608 ORDER BY serial";
    let mut last = None;
    for (serial, row) in (own.next_serial.cast_signed()..)
        .zip(database.query(GROUPS, &[&own.next_serial.cast_signed()])?)
    {
        if row.try_get::<_, i64>(0)? != serial {
            break;
        }
        last = Some(store.apply(row.try_get(1)?)?);
    }
    Ok(last.map(|commit| commit.wait()).transpose()?.is_some())
}

pub(crate) fn progress_of(store: &Store) -> Result<Progress> {
    store.progress()?.ok_or_else(|| unfit("the store is in no cluster"))
}
