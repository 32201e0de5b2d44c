//! `agtp-host logs`.

use clap::Args;
use serde_json::{Value, json};

use super::flags::TenantFlags;
use crate::{
    connect::ask,
    output::{Output, text},
    stop::Stop,
};

#[derive(Args)]
pub(crate) struct Logs {
    /// Only the lines of this agent's handlers
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Go on, and print new lines as they come
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    tenant: TenantFlags,
}

impl Logs {
    pub(crate) async fn run(self, output: Output) -> Result<(), Stop> {
        let client = self.tenant.host.admin_client()?;
        let path = self.tenant.path("/logs")?;
        let mut asked = json!({"agent": self.agent});
        loop {
            let mut page = ask(&client, "INSPECT", &path, &asked).await?;
            page["lines"]
                .as_array()
                .into_iter()
                .flatten()
                .for_each(|line| output.result(line, || show(line)));
            if !self.follow {
                return Ok(());
            }
            asked["after"] = page["next"].take();
            asked["wait"] = true.into();
        }
    }
}

/// Later lines of a traceback are indented, so that no text can pass for a line of its own.
fn show(line: &Value) -> Vec<String> {
    let [time, level, agent, whole] =
        ["time", "level", "agent", "text"].map(|field| text(&line[field]));
    let record = line["audit_id"].as_str().map(|id| format!("  [{id}]")).unwrap_or_default();
    let mut lines = whole.lines();
    let first =
        format!("{time:.19}Z {level:5} {agent}  {}{record}", lines.next().unwrap_or_default());
    [first].into_iter().chain(lines.map(|line| format!("    {line}"))).collect()
}
