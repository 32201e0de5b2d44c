//! `agtp-host secret`.

use std::io::{self, IsTerminal, Read};

use agtp_model::{base64url, encode_segment};
use clap::{Args, Subcommand};
use serde_json::json;

use super::flags::TenantFlags;
use crate::{
    output::{Output, table, text},
    stop::Stop,
};

/// More than the host takes, so that the host's refusal names the limit.
const READ_BYTES_MAX: u64 = 17 * 1024;

#[derive(Subcommand)]
pub(crate) enum Secret {
    /// Give a secret the value that is on standard input. Workers get it as an environment variable
    Set(One),
    /// List the names. No value is ever shown
    List(All),
    /// Remove one
    Remove(One),
}

#[derive(Args)]
pub(crate) struct One {
    /// The variable's name
    #[arg(value_name = "KEY")]
    name: String,
    #[command(flatten)]
    tenant: TenantFlags,
}

#[derive(Args)]
pub(crate) struct All {
    #[command(flatten)]
    tenant: TenantFlags,
}

impl Secret {
    pub(crate) async fn run(self, output: Output) -> Result<(), Stop> {
        let (One { name, tenant }, method, deed) = match self {
            Self::List(All { tenant }) => {
                let secrets = tenant.ask("INSPECT", "", &json!({})).await?["secrets"].take();
                let rows = secrets
                    .as_object()
                    .into_iter()
                    .flatten()
                    .map(|(name, time)| [name.clone(), format!("{:.19}Z", text(time))]);
                output.result(&secrets, || {
                    table([["NAME", "SET"].map(String::from)].into_iter().chain(rows))
                });
                return Ok(());
            }
            Self::Set(one) => (one, "SET", "set"),
            Self::Remove(one) => (one, "REMOVE", "removed"),
        };
        // The name is in the request's path, and so in its record.
        if name.contains('=') {
            return Err(Stop::Usage(
                "give only the name here, and the value on standard input".to_owned(),
            ));
        }
        let body = match method {
            "SET" => {
                json!({"value": read_value(output)?, "salt": base64url::encode(rand::random::<[u8; 24]>())})
            }
            _ => json!({}),
        };
        let changed =
            tenant.ask(method, &format!("/secrets/{}", encode_segment(&name)), &body).await?;
        output.result(&changed, || vec![format!("{name} is {deed}; new workers take over")]);
        Ok(())
    }
}

/// Without the mark and the last line ending that an editor or `echo` adds.
fn read_value(output: Output) -> Result<String, Stop> {
    if io::stdin().is_terminal() {
        output.note("Type the value, and then Enter and Ctrl-D.");
    }
    let value = io::read_to_string(io::stdin().take(READ_BYTES_MAX)).map_err(|_| {
        Stop::Usage("the value is not UTF-8 text of up to 16 KiB; encode it in base64".to_owned())
    })?;
    let value = value.strip_prefix('\u{feff}').unwrap_or(&value);
    let value = value.strip_suffix("\r\n").or(value.strip_suffix('\n')).unwrap_or(value);
    if value.len() < 6 {
        output.note("A value of under six bytes is not masked if a handler prints it.");
    }
    Ok(value.to_owned())
}
