//! Why a command did not succeed, and the exit status that says so.

use std::process::ExitCode;

use serde_json::json;

use crate::output::Output;

#[derive(Debug)]
pub(crate) enum Stop {
    /// Wrong usage or unreadable input: status 2.
    Usage(String),
    /// Several faults of unreadable input: status 2.
    Faults(Vec<String>),
    /// A refusal or a failure: status 1.
    Failed(String),
    /// A refusal or a failed check that the command has printed already: status 1.
    Reported,
}

impl Stop {
    pub(crate) fn report(self, output: Output) -> ExitCode {
        if let Self::Usage(message) | Self::Failed(message) = &self {
            output.note(format!("error: {message}"));
            output.result(&json!({"error": message}), Vec::new);
        }
        if let Self::Faults(faults) = &self {
            faults.iter().for_each(|fault| output.note(format!("error: {fault}")));
            output.result(&json!({"error": faults.join("\n")}), Vec::new);
        }
        ExitCode::from(if matches!(self, Self::Usage(_) | Self::Faults(_)) { 2 } else { 1 })
    }
}

impl std::fmt::Display for Stop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Usage(message) | Self::Failed(message) => f.write_str(message),
            Self::Faults(faults) => f.write_str(&faults.join("\n")),
            Self::Reported => Ok(()),
        }
    }
}

impl From<agtp_model::Invalid> for Stop {
    fn from(error: agtp_model::Invalid) -> Self {
        Self::Usage(error.to_string())
    }
}

impl From<agtp_server::Error> for Stop {
    fn from(error: agtp_server::Error) -> Self {
        match error {
            agtp_server::Error::Refused(message) => Self::Failed(message),
            agtp_server::Error::Several(faults) => {
                Self::Faults(faults.iter().map(ToString::to_string).collect())
            }
            other => Self::Usage(other.to_string()),
        }
    }
}

impl From<agtp_client::Error> for Stop {
    fn from(error: agtp_client::Error) -> Self {
        match error {
            agtp_client::Error::Usage(invalid) => invalid.into(),
            other => Self::Failed(other.to_string()),
        }
    }
}

impl From<agtp_audit::Error> for Stop {
    fn from(error: agtp_audit::Error) -> Self {
        match error {
            agtp_audit::Error::Host(cause) => cause.into(),
            other => Self::Usage(other.to_string()),
        }
    }
}

impl From<std::io::Error> for Stop {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}
