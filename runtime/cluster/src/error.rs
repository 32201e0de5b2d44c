//! What can go wrong, each with its remedy. None quotes the connection string.

/// A failure in a cluster.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It may work later.
    #[error("the database cannot be used ({0}); check that it is running, and [cluster] database")]
    Unavailable(String),
    /// It will not work until somebody has changed something.
    #[error("{0}")]
    Unfit(String),
    /// The node's own store has failed.
    #[error(transparent)]
    Store(#[from] agtp_storage::Error),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) fn unfit(cause: impl Into<String>) -> Error {
    Error::Unfit(cause.into())
}

impl From<std::io::Error> for Error {
    fn from(cause: std::io::Error) -> Self {
        Self::Store(cause.into())
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        use tokio_postgres::error::SqlState;
        match error.as_db_error() {
            Some(cause)
                if [SqlState::UNDEFINED_TABLE, SqlState::INVALID_SCHEMA_NAME]
                    .contains(cause.code()) =>
            {
                unfit(
                    "the database has no tables for this cluster; run `agtp-host cluster init`, or take [cluster] out of the settings",
                )
            }
            Some(cause) if *cause.code() == SqlState::INSUFFICIENT_PRIVILEGE => unfit(format!(
                "{}; grant the user CREATE on the database, or give it the schema of [cluster] name",
                cause.message()
            )),
            // Not its detail, which can quote a row.
            Some(cause) => Self::Unavailable(cause.message().to_owned()),
            None => {
                let first: &dyn std::error::Error = &error;
                let causes = std::iter::successors(Some(first), |cause| cause.source());
                Self::Unavailable(Vec::from_iter(causes.map(ToString::to_string)).join(": "))
            }
        }
    }
}
