//! One connection, which is made when it is needed and dropped at any error. So a transaction is rolled
//! back by the first statement that fails.

use std::{collections::HashMap, time::Duration};

use tokio::runtime::Runtime;
use tokio_postgres::{Client, Row, Statement, types::ToSql};

use crate::{
    Cluster, Error,
    error::{Result, unfit},
};

/// For work that reads or writes whole chunks of the store.
pub(crate) const BULK_TIME_MAX: Duration = Duration::from_secs(120);
const CONNECT_TIME_MAX: Duration = Duration::from_secs(5);

pub(crate) struct Database {
    pub(crate) cluster: Cluster,
    /// What the database calls this connection, after `agtp-host` and the cluster's name.
    purpose: &'static str,
    patience: Duration,
    session: Option<Session>,
    /// It runs only within a call, so a statement changes no thread. `None` only while this is dropped.
    runtime: Option<Runtime>,
}

struct Session {
    client: Client,
    statements: HashMap<&'static str, Statement>,
    connection: tokio::task::AbortHandle,
}

impl Database {
    /// No statement takes longer than `patience`.
    pub(crate) fn new(
        cluster: &Cluster,
        purpose: &'static str,
        patience: Duration,
    ) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self {
            cluster: cluster.clone(),
            purpose,
            patience,
            session: None,
            runtime: Some(runtime),
        })
    }

    pub(crate) fn query(
        &mut self,
        sql: &'static str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>> {
        self.with_session(async |Session { client, statements, .. }| {
            let statement = match statements.get(sql) {
                Some(statement) => statement.clone(),
                None => {
                    statements.entry(sql).insert_entry(client.prepare(sql).await?).get().clone()
                }
            };
            Ok(client.query(&statement, values).await?)
        })
    }

    /// The first row, if there is one.
    pub(crate) fn first(
        &mut self,
        sql: &'static str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<Option<Row>> {
        Ok(self.query(sql, values)?.into_iter().next())
    }

    /// For a table that always has one row.
    pub(crate) fn one(&mut self, sql: &'static str, values: &[&(dyn ToSql + Sync)]) -> Result<Row> {
        self.first(sql, values)?.ok_or_else(|| {
            unfit("a row is missing from the cluster's tables; restore the database")
        })
    }

    /// Runs statements that take no values.
    pub(crate) fn script(&mut self, sql: &str) -> Result<()> {
        self.with_session(async |session| Ok(session.client.batch_execute(sql).await?))
    }

    fn with_session<T>(&mut self, work: impl AsyncFnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let late = |_| Error::Unavailable("it did not answer in time".to_owned());
        let Self { cluster, purpose, patience, session, runtime } = self;
        let runtime = runtime.as_ref().ok_or(agtp_storage::Error::Closed)?;
        runtime.block_on(async {
            let mut open = match session.take() {
                Some(open) => open,
                None => {
                    tokio::time::timeout(CONNECT_TIME_MAX.min(*patience), connect(cluster, purpose))
                        .await
                        .map_err(late)??
                }
            };
            let outcome =
                tokio::time::timeout(*patience, work(&mut open)).await.map_err(late).flatten();
            if outcome.is_ok() {
                *session = Some(open);
            } else {
                drop(open);
                // So that its socket closes now, and the database lets go of any lock.
                tokio::task::yield_now().await;
            }
            outcome
        })
    }
}

async fn connect(cluster: &Cluster, purpose: &str) -> Result<Session> {
    let mut config = tokio_postgres::Config::clone(&cluster.config);
    config.application_name(format!("agtp-host {} {purpose}", cluster.name));
    let (client, connection) = config.connect(cluster.tls.clone()).await?;
    let session = Session {
        client,
        statements: HashMap::new(),
        connection: tokio::spawn(connection).abort_handle(),
    };
    // A node that is frozen in a transaction must not hold its locks for ever.
    let settings = format!(
        "SET search_path = \"{}\"; SET idle_in_transaction_session_timeout = '60s'",
        cluster.name
    );
    session.client.batch_execute(&settings).await?;
    let promises = "SELECT current_setting('fsync') <> 'off' AND current_setting('synchronous_commit') <> 'off', pg_is_in_recovery()";
    let promises = session.client.query_one(promises, &[]).await?;
    if !promises.try_get::<_, bool>(0)? {
        return Err(unfit(
            "the database could lose what it has acknowledged; turn fsync and synchronous_commit on",
        ));
    } else if promises.try_get(1)? {
        return Err(Error::Unavailable("it is a standby".to_owned()));
    }
    Ok(session)
}

impl Drop for Session {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

/// A store may be dropped on an async thread, where a runtime must not wait for its own end.
impl Drop for Database {
    fn drop(&mut self) {
        self.session = None;
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
