//! `agtp-host run`: runs of recipes and of durable handlers.

use agtp_client::{Call, Client, Run, RunStatus};
use agtp_model::{Timestamp, json as strict_json};
use agtp_wire::Uri;
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use crate::{
    connect::{HostFlags, ProofBy},
    output::{Output, pretty, table, text},
    stop::Stop,
};

const PAGE: usize = 1000;

#[derive(Subcommand)]
pub(crate) enum RunCommand {
    /// List runs. An operator sees everybody's, the newest first
    List(List),
    /// Show one: its status, its steps, what it waits for, and its outcome
    Show(One),
    /// Print its chunks as they come, and then its outcome
    Follow {
        #[command(flatten)]
        run: One,
        /// Begin after the chunk with this number
        #[arg(long, value_name = "NUMBER", default_value_t = 0)]
        after: u32,
    },
    /// Cancel one, and the runs that it has called
    Cancel(One),
    /// Send one a signal
    Signal {
        #[command(flatten)]
        run: One,
        /// The signal's name
        name: String,
        /// Its content as JSON, or @FILE
        #[arg(short, long, value_name = "JSON")]
        data: Option<String>,
    },
    /// Let a blocked run go on, once its cause is mended
    Resume(One),
}

#[derive(Args)]
pub(crate) struct One {
    /// The run's id
    id: String,
    #[command(flatten)]
    host: HostFlags,
}

#[derive(Args)]
pub(crate) struct List {
    /// Only queued, running, waiting_for_approval, waiting, blocked, completed, failed or cancelled ones
    #[arg(long)]
    status: Option<RunStatus>,
    /// Only those that this agent answers
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// The most to list
    #[arg(long, default_value_t = 1000)]
    limit: usize,
    #[command(flatten)]
    host: HostFlags,
}

impl RunCommand {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        let root: Uri = "/".parse()?;
        let client = |one: &One| one.host.client(&root, ProofBy::Signature);
        let (changed, deed) = match self {
            Self::List(list) => return list.run(output).await,
            Self::Show(one) => {
                let asked = json!({"target": "run", "run_id": one.id.trim(), "steps": true});
                let run = client(&one)?
                    .send(&Call::new("INSPECT", root.clone()).json(&asked))
                    .await?
                    .success()?
                    .json()?;
                output.result(&run, || describe(&run));
                return Ok(());
            }
            Self::Follow { run, after } => {
                let ended =
                    follow(&client(&run)?, &root, run.id.trim(), after.into(), output).await?;
                output.result(&json!(ended), || outcome(&ended));
                return report(&ended, output);
            }
            Self::Cancel(one) => (
                client(&one)?.cancel_run(&root, one.id.trim()).await?,
                "cancelled; it ends once it has cleaned up",
            ),
            Self::Signal { run, name, data } => {
                let content = data.as_deref().map_or(Ok(Value::Null), read_content)?;
                (
                    client(&run)?.signal_run(&root, run.id.trim(), &name, content).await?,
                    "the signal is stored",
                )
            }
            Self::Resume(one) => (client(&one)?.resume_run(&root, one.id.trim()).await?, "resumed"),
        };
        output.result(&json!({"run_id": changed.run_id, "status": changed.status}), || {
            vec![deed.to_owned()]
        });
        Ok(())
    }
}

impl List {
    async fn run(self, output: Output) -> Result<(), Stop> {
        let path = self.agent.map_or("/".to_owned(), |agent| {
            format!("/agents/{}", agtp_model::encode_segment(agent.trim()))
        });
        let uri: Uri = path.parse()?;
        let mut asked = json!({"target": "run", "all": true, "limit": self.limit.clamp(1, PAGE)});
        self.status.inspect(|status| asked["status"] = json!(status));
        let mut runs = Vec::new();
        let add = |page: Value| {
            runs.extend(page["runs"].as_array().cloned().unwrap_or_default());
            Ok(runs.len() <= self.limit)
        };
        self.host
            .client(&uri, ProofBy::Signature)?
            .pages(&Call::new("INSPECT", uri.clone()).json(&asked), add)
            .await?;
        if runs.len() > self.limit {
            output
                .note(format!("there are more than {}; filter them, or raise --limit", self.limit));
            runs.truncate(self.limit);
        }
        output.result(&json!(runs), || {
            if runs.is_empty() {
                return vec!["no runs".to_owned()];
            }
            let row = |run: &Value| {
                [
                    text(&run["run_id"]),
                    text(&run["status"]),
                    program(run),
                    format!("{:.19}Z", text(&run["started_at"])),
                ]
            };
            table(
                [["ID", "STATUS", "WHAT", "STARTED"].map(String::from)]
                    .into_iter()
                    .chain(runs.iter().map(row)),
            )
        });
        Ok(())
    }
}

/// Prints a run's chunks until it has ended or is blocked.
pub(super) async fn follow(
    client: &Client,
    uri: &Uri,
    id: &str,
    after: u64,
    output: Output,
) -> Result<Run, Stop> {
    Ok(client
        .follow_run(uri, id, after, |number, chunk| show_chunk(number, &chunk, output))
        .await?)
}

pub(super) fn show_chunk(number: u64, chunk: &Value, output: Output) {
    output.result(&json!({"chunk": chunk, "number": number}), || vec![chunk.to_string()]);
}

/// What goes to standard output for a run that has been waited for.
pub(super) fn outcome(run: &Run) -> Vec<String> {
    match (&run.failure, run.status) {
        (Some(failure), _) => pretty(&json!(failure)),
        (None, RunStatus::Completed) => pretty(&run.result),
        (None, _) => Vec::new(),
    }
}

/// Says how a run has ended, and fails unless it has completed.
pub(super) fn report(run: &Run, output: Output) -> Result<(), Stop> {
    if !output.is_json() {
        let reason = run.details.get("blocked_reason").map(|reason| format!(": {}", text(reason)));
        output.note(format!("run {} is {}{}", run.run_id, run.status, reason.unwrap_or_default()));
    }
    if run.status == RunStatus::Completed { Ok(()) } else { Err(Stop::Reported) }
}

fn read_content(data: &str) -> Result<Value, Stop> {
    let text = match data.strip_prefix('@') {
        Some(file) => agtp_server::read_text(file.as_ref())?,
        None => data.to_owned(),
    };
    strict_json::parse(text.as_bytes(), strict_json::DEPTH_DEFAULT).map_err(|cause| {
        Stop::Usage(format!(
            "the signal's content is not JSON: {cause}; a text needs quotes, as in -d '\"yes\"'"
        ))
    })
}

fn describe(run: &Value) -> Vec<String> {
    let waits = run["waiting_for"].as_array().into_iter().flatten().map(|wait| {
        let parts =
            [("name", ""), ("escalation_id", ""), ("until", "until "), ("run_id", "in the run ")];
        let given = parts.into_iter().filter(|(field, _)| !wait[field].is_null());
        (
            "waits for",
            given.fold(text(&wait["kind"]), |line, (field, words)| {
                format!("{line} {words}{}", text(&wait[field]))
            }),
        )
    });
    let fields = [
        ("status", "status"),
        ("agent", "agent_id"),
        ("caller", "caller_agent_id"),
        ("called by", "parent_run_id"),
        ("started", "started_at"),
        ("ended", "ended_at"),
        ("cancelled by", "cancelled_by"),
        ("blocked", "blocked_reason"),
        ("result", "result"),
        ("failure", "failure"),
        ("cause", "cause"),
        ("last record", "audit_id"),
    ];
    let given = fields
        .into_iter()
        .filter(|(_, field)| !run[field].is_null())
        .map(|(label, field)| (label, text(&run[field])));
    let facts = [("run", text(&run["run_id"])), ("what", program(run))]
        .into_iter()
        .chain(given)
        .chain(waits);
    let mut lines = table(facts.map(|(label, value)| [label.to_owned(), value]));
    if let Some(steps) = run["steps"].as_array().filter(|steps| !steps.is_empty()) {
        let row = |step: &Value| {
            let [started, ended] = ["started_at", "ended_at"]
                .map(|field| step[field].as_str()?.parse::<Timestamp>().ok());
            let took = started.zip(ended).map_or("-".to_owned(), |(started, ended)| {
                format!("{:.3} s", ended.since(started).as_secs_f64())
            });
            let [number, kind, name, status, error] =
                ["number", "kind", "name", "status", "error"].map(|field| text(&step[field]));
            [number, kind, name, status, took, error]
        };
        lines.push(String::new());
        lines.extend(table(
            [["NO.", "KIND", "NAME", "STATUS", "TOOK", "ERROR"].map(String::from)]
                .into_iter()
                .chain(steps.iter().map(row)),
        ));
    }
    lines
}

fn program(run: &Value) -> String {
    run["recipe"]
        .as_str()
        .map_or_else(|| text(&run["endpoint"]), |recipe| format!("recipe {recipe}"))
}
