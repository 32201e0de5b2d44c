//! A leader's commits. One statement checks its term and adds its group, so a deposed leader adds nothing.

use std::time::{Duration, Instant};

use agtp_storage::Journal;

use crate::{Error, database::Database, error::Result};

const APPEND: &str = "
    WITH fence AS (
        UPDATE cluster SET next_serial = next_serial + 1, erased_at = CASE WHEN $4 THEN $2 ELSE erased_at END
        WHERE term = $1 AND next_serial = $2 RETURNING 1)
    INSERT INTO journal SELECT $2, $3 FROM fence RETURNING 1";
const NEXT_SERIAL: &str = "SELECT next_serial FROM cluster WHERE term = $1";
const PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct TermJournal {
    pub(crate) database: Database,
    pub(crate) term: i64,
    pub(crate) next_serial: i64,
}

impl TermJournal {
    /// Whether the term is still this one, and the journal as long as this leader believes.
    fn is_at(database: &mut Database, term: i64, next_serial: i64) -> Result<bool> {
        let found = database.first(NEXT_SERIAL, &[&term])?;
        Ok(found.map(|row| row.try_get(0)).transpose()? == Some(next_serial))
    }

    /// Tries for as long as a lease lasts. After that, another node may lead.
    fn persist(
        &mut self,
        mut holds: impl FnMut(&mut Database) -> Result<bool>,
    ) -> Result<(), String> {
        let give_up_at = Instant::now() + self.database.cluster.lease;
        loop {
            match holds(&mut self.database) {
                Ok(true) => return Ok(()),
                Ok(false) => {
                    return Err("the database has another leader, or another history".to_owned());
                }
                Err(Error::Unavailable(_)) if Instant::now() < give_up_at => {
                    std::thread::sleep(PAUSE)
                }
                Err(cause) => return Err(cause.to_string()),
            }
        }
    }
}

impl Journal for TermJournal {
    /// If the connection breaks, the statement is simply sent again. Its serial lets only one of the two
    /// count, and then says that one has.
    fn append(&mut self, serial: u64, group: &[u8], has_erasure: bool) -> Result<(), String> {
        let term = self.term;
        let serial = serial.cast_signed();
        self.persist(|database| {
            let is_added =
                database.first(APPEND, &[&term, &serial, &group, &has_erasure])?.is_some();
            Ok(is_added || Self::is_at(database, term, serial + 1)?)
        })?;
        self.next_serial = serial + 1;
        Ok(())
    }

    fn confirm(&mut self) -> Result<(), String> {
        let Self { term, next_serial, .. } = *self;
        self.persist(|database| Self::is_at(database, term, next_serial))
    }
}
