//! `agtp-host console`.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use agtp_server::{Deployment, TokenKind, deployment};
use clap::Args;
use serde_json::json;

use crate::{
    connect::{HostFlags, ask, read_answer},
    output::{Output, text},
    stop::Stop,
};

/// For the links that `dev` and `demo` print.
pub(super) const LINK_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Args)]
pub(crate) struct Console {
    /// The deployment folder
    #[arg(id = "folder", value_name = "DIR", conflicts_with = "profile")]
    dir: Option<PathBuf>,
    /// How long the link works, up to a week. Anyone who has it can read all that the console shows
    #[arg(long, default_value_t = 480, value_parser = clap::value_parser!(u64).range(1..=7 * 24 * 60))]
    minutes: u64,
    /// Let its holder decide escalations, as the profile's administrator or else as operator
    #[arg(long, conflicts_with_all = ["revoke", "caller"])]
    decide: bool,
    /// End every earlier link first
    #[arg(long)]
    revoke: bool,
    #[command(flatten)]
    host: HostFlags,
}

impl Console {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        let Some(deployment) =
            self.dir.as_ref().map(Deployment::open).transpose()?.or(self.host.deployment()?)
        else {
            return self.ask_host(output).await;
        };
        if self.revoke {
            deployment::revoke_tokens(&deployment, TokenKind::Console)?;
            output.note("Every earlier link has ended.");
        }
        let make_link =
            if self.decide { deployment::deciding_link } else { deployment::console_link };
        let link = match make_link(&deployment, Duration::from_secs(self.minutes * 60)) {
            // What was asked for is done, though there is no console to link to.
            Err(_) if self.revoke => {
                output.result(&json!({"url": null}), Vec::new);
                return Ok(());
            }
            link => link?,
        };
        output.result(&json!({"url": link}), || vec![link.clone()]);
        Ok(())
    }

    /// The link shows what the profile's administrator may see.
    async fn ask_host(self, output: Output) -> Result<(), Stop> {
        if self.revoke {
            return Err(Stop::Usage("--revoke needs the deployment folder; to end your own links, run `agtp-host agent rotate-key` on yourself".to_owned()));
        }
        let asked = json!({"minutes": self.minutes, "may_decide": self.decide});
        let answer =
            ask(&self.host.admin_client()?, "ISSUE", "/hosting/console-links", &asked).await?;
        let listens_on: SocketAddr = read_answer(answer["listens_on"].clone())?;
        let mut url = text(&answer["url"]);
        if !listens_on.ip().is_loopback() {
            let address = self.host.trust()?.address;
            let name = address
                .rsplit_once(':')
                .filter(|_| !address.ends_with(']'))
                .map_or(&*address, |(name, _)| name);
            url = format!("https://{name}:{}", listens_on.port());
        }
        let link = format!("{url}/#token={}", text(&answer["token"]));
        output.result(&json!({"url": link}), || vec![link.clone()]);
        Ok(())
    }
}
