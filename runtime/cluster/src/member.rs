//! A running node. Its own thread follows the journal and claims the lead. One more keeps its lease, and
//! one takes snapshots, so that neither waits for the other.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant, SystemTime},
};

use agtp_storage::Store;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    Cluster, Error, Role, Standing, StoreFolder,
    database::{BULK_TIME_MAX, Database},
    error::{Result, unfit},
    journal::TermJournal,
    replica::{self, Outlook},
    snapshot,
};

const LOOK_PAUSE: Duration = Duration::from_millis(40);
const BEAT_PAUSE: Duration = Duration::from_millis(250);
const UPKEEP_PAUSE: Duration = Duration::from_secs(2);
/// After a snapshot or a scrub, a node rests for this many times as long as that took.
const REST_RATIO: u32 = 4;
/// The process that this one follows at its address may have left a report or two.
const CLASHES_MAX: u32 = 4;

/// What a node says of itself.
pub struct About {
    /// Where the others reach it.
    pub address: String,
    /// That of its program.
    pub version: &'static str,
    /// Hashes its files.
    pub files: Box<dyn Fn() -> String + Send + Sync>,
}

/// This process, in a cluster.
pub struct Member {
    shared: Arc<Shared>,
    database: Database,
    folder: StoreFolder,
    /// `None` between a term and the next step.
    store: Option<Arc<Store>>,
    claims_after: Instant,
}

struct Shared {
    cluster: Cluster,
    about: About,
    files: Mutex<String>,
    joined_at: SystemTime,
    /// How often an earlier process has reported under this one's address.
    clashes: AtomicU32,
    standing: watch::Sender<Standing>,
    store: Mutex<Weak<Store>>,
    /// The term that it holds, and when that was last renewed.
    lease: Mutex<Option<(i64, Instant)>>,
    /// Until then, an erasure starts no snapshot. A long journal still does, or each rest would
    /// make the next snapshot longer, and the journal would grow without bound.
    rests_until: Mutex<Instant>,
}

impl Member {
    /// Checks the database and the store, or fetches the store if the folder has none.
    pub fn join(cluster: &Cluster, about: About, folder: StoreFolder) -> Result<Self> {
        let mut database =
            Database::new(cluster, "follower", cluster.lease.max(Duration::from_secs(5)))?;
        cluster.check(&mut database)?;
        let rotated_keys = cluster.shared_keys(&mut database)?;
        let shared = Arc::new(Shared {
            cluster: cluster.clone(),
            files: Mutex::new((about.files)()),
            joined_at: database.one("SELECT clock_timestamp()", &[])?.try_get(0)?,
            clashes: AtomicU32::new(0),
            about,
            standing: watch::Sender::new(Standing { rotated_keys, ..Standing::default() }),
            store: Mutex::default(),
            lease: Mutex::default(),
            rests_until: Mutex::new(Instant::now()),
        });
        let mut this = Self { shared, database, folder, store: None, claims_after: Instant::now() };
        // It reports from the start, so that the journal is kept for it however long it loads.
        this.spawn("cluster-lease", "lease", cluster.lease, BEAT_PAUSE, Shared::beat)?;
        this.store = Some(this.folder.open_or_load(cluster)?);
        while this.follow()?.is_none() {}
        this.spawn("cluster-upkeep", "snapshot", BULK_TIME_MAX, UPKEEP_PAUSE, Shared::keep_up)?;
        Ok(this)
    }

    /// Follows what it knows of the cluster.
    pub fn standing(&self) -> watch::Receiver<Standing> {
        self.shared.standing.subscribe()
    }

    /// Its store, unless that is being opened again.
    pub fn store(&self) -> Option<&Arc<Store>> {
        self.store.as_ref()
    }

    /// Applies what is new, or waits a moment. If nobody leads, it tries to. Returns whether it now does, and
    /// then its store takes commits until [`step_down`](Self::step_down).
    pub fn step(&mut self) -> Result<bool> {
        if self.shared.clashes.load(Relaxed) > CLASHES_MAX {
            let address = &self.shared.about.address;
            return Err(unfit(format!(
                "another node advertises {address}; give each its own [cluster] advertise"
            )));
        }
        let outcome = self.follow().and_then(|outlook| match outlook {
            Some(Outlook { leader: None, term, .. }) if Instant::now() >= self.claims_after => {
                self.claim(term)
            }
            Some(_) => {
                thread::sleep(LOOK_PAUSE);
                Ok(false)
            }
            None => Ok(false),
        });
        let Err(cause @ Error::Unavailable(_)) = outcome else { return outcome };
        self.give_up_lease();
        self.shared.standing.send_modify(|standing| {
            if std::mem::take(&mut standing.has_database) {
                tracing::error!(%cause, "this node waits for the database");
            }
            standing.leader = None;
        });
        thread::sleep(BEAT_PAUSE);
        Ok(false)
    }

    /// For a leader whose host has started.
    pub fn begin_to_serve(&self) {
        self.shared.standing.send_modify(|standing| standing.unserved_since = None);
    }

    /// While another node leads: if that one goes, this one lets the others try first for so long.
    pub fn hold_back(&mut self, pause: Duration) {
        if self.shared.standing.borrow().leader.is_some() {
            self.claims_after = Instant::now() + pause;
        }
    }

    /// Closes the store, and lets any other node lead at once. This one waits for `pause` before it tries again.
    pub fn step_down(&mut self, pause: Duration) {
        // A store that has failed is opened again all the same.
        self.store.take().inspect(|store| _ = store.close());
        self.give_up_lease();
        self.claims_after = Instant::now() + pause;
    }

    /// Returns the outlook if the store has all that the journal does.
    fn follow(&mut self) -> Result<Option<Outlook>> {
        let store = match &self.store {
            Some(store) => Arc::clone(store),
            None => Arc::clone(self.store.insert(self.folder.reopen(&self.shared.cluster)?)),
        };
        *self.shared.store.lock() = Arc::downgrade(&store);
        let own = replica::progress_of(&store)?;
        let outlook = replica::look(&mut self.database, own)?;
        if outlook.has_left {
            return Err(unfit(
                "`cluster leave` has begun; run it again to its end, and take [cluster] out of the settings",
            ));
        }
        let lag = outlook.next_serial.saturating_sub(own.next_serial);
        self.shared.standing.send_if_modified(|standing| {
            let leader =
                outlook.leader.clone().filter(|leader| *leader != self.shared.about.address);
            let is_news = (standing.term, &standing.leader) != (outlook.term, &leader);
            (standing.term, standing.leader, standing.lag) = (outlook.term, leader, lag);
            standing.has_database = true;
            let since = standing.unserved_since.unwrap_or_else(Instant::now);
            standing.unserved_since = (!outlook.is_served).then_some(since);
            is_news
        });
        if lag > 0 && !replica::apply_next(&mut self.database, &store, own)? {
            tracing::warn!("the journal has been trimmed past this node's store");
            self.folder.discard()?;
            self.store.take().inspect(|store| _ = store.close());
            return Ok(None);
        }
        Ok((replica::progress_of(&store)?.next_serial >= outlook.next_serial).then_some(outlook))
    }

    fn claim(&mut self, seen: i64) -> Result<bool> {
        // A leader that was frozen in the middle of a statement would hold its row for ever.
        const END_STUCK: &str = "
            SELECT pg_terminate_backend(pid) FROM pg_stat_activity, cluster
            WHERE application_name IN ($1 || ' journal', $1 || ' lease') AND datname = current_database() AND usename = current_user
                AND backend_xid IS NOT NULL AND wait_event = 'ClientRead' AND lease_until <= clock_timestamp()";
        const CLAIM: &str = "
            WITH won AS (
                UPDATE cluster SET term = term + 1, leader = $2, lease_until = clock_timestamp() + make_interval(secs => $3), must_hand_over = false,
                    is_serving = false
                WHERE term = $1 AND lease_until <= clock_timestamp() AND NOT has_left RETURNING term, next_serial)
            INSERT INTO terms SELECT term, $4, next_serial FROM won RETURNING term, first_serial";
        let shared = Arc::clone(&self.shared);
        let cluster = &shared.cluster;
        let stamp: i64 = rand::random();
        self.database.query(END_STUCK, &[&format!("agtp-host {}", cluster.name)])?;
        let asked = Instant::now();
        let won = self
            .database
            .first(CLAIM, &[&seen, &shared.about.address, &cluster.lease.as_secs_f64(), &stamp])?;
        let Some(won) = won else { return Ok(false) };
        let term = won.try_get(0)?;
        let next_serial = won.try_get(1)?;
        *shared.lease.lock() = Some((term, asked));
        // The last leader may have committed more since the last look.
        while self.follow()?.is_none() {}
        let rotated_keys = cluster.shared_keys(&mut self.database)?;
        let is_held = shared.lease.lock().is_some();
        let Some(store) = self.store.as_ref().filter(|_| is_held) else { return Ok(false) };
        let database = Database::new(cluster, "journal", cluster.lease)?;
        store.lead(Box::new(TermJournal { database, term, next_serial }), stamp)?;
        shared.standing.send_modify(|standing| {
            *standing = Standing {
                role: Role::Leader,
                term,
                has_database: true,
                rotated_keys,
                unserved_since: standing.unserved_since.or(Some(asked)),
                ..Standing::default()
            };
        });
        Ok(true)
    }

    fn give_up_lease(&mut self) {
        let Some((term, _)) = self.shared.lease.lock().take().or_else(|| self.shared.lost_lease())
        else {
            return;
        };
        self.shared.standing.send_modify(|standing| {
            (standing.role, standing.must_hand_over) = (Role::Follower, false)
        });
        // If this fails, the lease runs out.
        let _ = self.database.query(
            "UPDATE cluster SET leader = NULL, lease_until = '-infinity' WHERE term = $1",
            &[&term],
        );
    }

    /// Repeats some work until the member is dropped.
    fn spawn(
        &self,
        name: &str,
        purpose: &'static str,
        patience: Duration,
        pause: Duration,
        work: fn(&Shared, &mut Database) -> Result<()>,
    ) -> Result<()> {
        let shared = Arc::downgrade(&self.shared);
        let mut database = Database::new(&self.shared.cluster, purpose, patience)?;
        let mut last_fault = None;
        thread::Builder::new().name(name.to_owned()).spawn(move || {
            while let Some(outcome) = shared.upgrade().map(|shared| work(&shared, &mut database)) {
                let fault = outcome.err().map(|cause| cause.to_string());
                if fault.is_some() && fault != last_fault {
                    tracing::warn!(
                        work = purpose,
                        cause = fault,
                        "the cluster's upkeep has failed, and is tried again"
                    );
                }
                last_fault = fault;
                thread::sleep(pause);
            }
        })?;
        Ok(())
    }
}

/// So that `status` and `leave` need not wait to see that it has gone.
impl Drop for Member {
    fn drop(&mut self) {
        self.step_down(Duration::ZERO);
        let mut files = self.shared.files.lock();
        files.clear();
        let _ = self
            .database
            .query("DELETE FROM nodes WHERE address = $1", &[&self.shared.about.address]);
    }
}

impl Shared {
    fn beat(&self, database: &mut Database) -> Result<()> {
        self.renew(database).and_then(|()| self.report(database))
    }

    /// A leader that cannot renew its lease in time stops, whether or not another has taken over.
    fn renew(&self, database: &mut Database) -> Result<()> {
        const RENEW: &str = "
            UPDATE cluster SET lease_until = clock_timestamp() + make_interval(secs => $2), is_serving = $3
            WHERE term = $1 AND leader IS NOT NULL RETURNING must_hand_over";
        let Some((term, renewed)) = *self.lease.lock() else { return Ok(()) };
        let asked = Instant::now();
        let is_serving = self.standing.borrow().unserved_since.is_none();
        let answer =
            database.first(RENEW, &[&term, &self.cluster.lease.as_secs_f64(), &is_serving]);
        let mut lease = self.lease.lock();
        if lease.is_none_or(|(held, _)| held != term) {
            return Ok(());
        }
        let cause = match answer {
            Ok(Some(row)) => {
                *lease = Some((term, asked));
                let is_asked: bool = row.try_get(0)?;
                self.standing.send_if_modified(|it| {
                    std::mem::replace(&mut it.must_hand_over, is_asked) != is_asked
                });
                return Ok(());
            }
            Ok(None) => "another node has taken over".to_owned(),
            Err(cause) if renewed.elapsed() < self.cluster.lease => return Err(cause),
            Err(cause) => cause.to_string(),
        };
        *lease = None;
        self.store.lock().upgrade().inspect(|store| store.depose(cause));
        Ok(())
    }

    /// The term of a leader whose lease [`renew`](Self::renew) has ended.
    fn lost_lease(&self) -> Option<(i64, Instant)> {
        let standing = self.standing.borrow();
        (standing.role == Role::Leader).then(|| (standing.term, Instant::now()))
    }

    fn report(&self, database: &mut Database) -> Result<()> {
        const REPORT: &str = "
            INSERT INTO nodes VALUES ($1, $2, $3, $4, clock_timestamp(), $5)
            ON CONFLICT (address) DO UPDATE SET version = $2, files = $3, next_serial = $4, seen_at = clock_timestamp(), joined_at = $5
            RETURNING EXISTS (SELECT FROM nodes earlier WHERE address = $1 AND joined_at < $5)";
        let progress = self.store.lock().upgrade().and_then(|store| store.progress().ok()?);
        let next_serial = progress.map_or(-1, |progress| progress.next_serial.cast_signed());
        // Held, so that no report follows the member's end, which empties it.
        let files = self.files.lock();
        if !files.is_empty() {
            let About { address, version, .. } = &self.about;
            let report = database
                .one(REPORT, &[address, version, &*files, &next_serial, &self.joined_at])?;
            self.clashes.fetch_add(report.try_get::<_, bool>(0)?.into(), Relaxed);
        }
        drop(files);
        let keys = self.cluster.shared_keys(database)?;
        self.standing
            .send_if_modified(|it| std::mem::replace(&mut it.rotated_keys, keys.clone()) != keys);
        Ok(())
    }

    /// A leader leaves this to the followers, if there are any.
    fn keep_up(&self, database: &mut Database) -> Result<()> {
        const OTHERS: &str = "SELECT FROM nodes WHERE address <> $1 AND next_serial >= 0 AND seen_at > clock_timestamp() - interval '5 s' LIMIT 1";
        let files = (self.about.files)();
        Some(self.files.lock())
            .filter(|own| !own.is_empty())
            .into_iter()
            .for_each(|mut own| own.clone_from(&files));
        let is_leader = self.standing.borrow().role == Role::Leader;
        if is_leader && database.first(OTHERS, &[&self.about.address])?.is_some() {
            return Ok(());
        }
        let began = Instant::now();
        let store = self.store.lock().upgrade();
        let has_rested = began >= *self.rests_until.lock();
        let has_taken =
            store.map_or(Ok(false), |store| snapshot::take_if_due(database, &store, has_rested))?;
        snapshot::trim(database)?;
        if has_taken {
            *self.rests_until.lock() = Instant::now() + began.elapsed() * REST_RATIO;
        }
        let began = Instant::now();
        if snapshot::scrub(database)? {
            // It has held up commits.
            thread::sleep(began.elapsed() * REST_RATIO);
        }
        Ok(())
    }
}
