//! `agtp-host audit verify`.

use std::{
    collections::HashSet,
    fmt::Display,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use agtp_audit::{Evidence, Report, Verdict};
use agtp_model::{AgentId, Genesis, Invalid, PublicKey};
use agtp_server::read_text;
use agtp_wire::{
    Uri,
    log::{Filter, VerifierKey},
    signed::{Record, SignedEntry, Unverified},
};
use clap::Args;
use serde_json::json;

use super::{export::progress, filters::agent_id, words::time};
use crate::{
    connect::{HostFlags, ProofBy},
    output::Output,
    stop::Stop,
};

#[derive(Args)]
pub(crate) struct Verify {
    /// An export, a file with one signed entry on each line, or the URI of a host or an agent
    #[arg(value_name = "FILE|URI")]
    subject: String,
    /// An export of a host that this one calls or is called by. It is verified too, so give its --key
    #[arg(long = "peer", value_name = "FILE", conflicts_with_all = ["request", "response"])]
    peers: Vec<PathBuf>,
    /// A checkpoint that was saved earlier, which the log must begin with
    #[arg(long = "checkpoint", value_name = "FILE")]
    checkpoints: Vec<PathBuf>,
    /// Receipts that were saved earlier, one on each line, which the log must have
    #[arg(long = "receipt", value_name = "FILE")]
    receipts: Vec<PathBuf>,
    /// An agent's Genesis. Its signed calls must be by the key in that, or one that the log gives it later
    #[arg(long = "genesis", value_name = "FILE")]
    geneses: Vec<PathBuf>,
    /// A witness's verifier key, or a file that has it. The log's last checkpoint must have its cosignature
    #[arg(long = "witness", value_name = "VKEY", value_parser = read_vkey, conflicts_with_all = ["request", "response"])]
    witnesses: Vec<VerifierKey>,
    /// How many of the witnesses are enough [default: all]
    #[arg(long, value_name = "N", requires = "witnesses")]
    quorum: Option<NonZeroUsize>,
    /// The log's own verifier key, which `audit vkey` prints. It ties the cosignatures to one origin
    #[arg(long, value_name = "VKEY", value_parser = read_vkey, conflicts_with_all = ["request", "response"])]
    vkey: Option<VerifierKey>,
    /// Find nothing intact but a whole export
    #[arg(long, conflicts_with_all = ["request", "response"])]
    whole: bool,
    /// For a file that holds one receipt: the body of its request
    #[arg(long, value_name = "FILE", conflicts_with_all = ["checkpoints", "receipts"])]
    request: Option<PathBuf>,
    /// What followed the ? in that request's path
    #[arg(long, value_name = "TEXT", requires = "request")]
    query: Option<String>,
    /// For a file that holds one receipt: the body of its response
    #[arg(long, value_name = "FILE", conflicts_with_all = ["checkpoints", "receipts"])]
    response: Option<PathBuf>,
    #[command(flatten)]
    host: HostFlags,
}

impl Verify {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        let evidence = self.evidence()?;
        let path = Path::new(&self.subject);
        if self.request.is_some() || self.response.is_some() {
            return self.check_receipt(&evidence, output);
        }
        let is_a_uri = self.subject.starts_with("agtp://")
            || self.subject == "/"
            || self.subject.starts_with("/agents/");
        if !self.peers.is_empty() && !path.is_file() {
            return Err(Stop::Usage("--peer compares files; export this host too".to_owned()));
        }
        let report = match is_a_uri && !path.is_file() {
            true => self.export_and_verify(&self.subject.parse()?, &evidence).await?,
            false => agtp_audit::verify(path, &evidence)?,
        };
        if self.peers.is_empty() {
            output.result(&json!(report), || describe(&report));
            return conclude(report.verdict);
        }
        let mut reports = vec![(self.subject.clone(), report)];
        for peer in &self.peers {
            let mut theirs = Evidence::default();
            theirs.keys = evidence.keys.clone();
            theirs.expects_whole = self.whole;
            let others = self.peers.iter().filter(|other| *other != peer).map(PathBuf::as_path);
            theirs.peers_exports = others.chain([path]).map(Path::to_owned).collect();
            reports.push((peer.display().to_string(), agtp_audit::verify(peer, &theirs)?));
        }
        let has = |verdict: &Verdict| reports.iter().any(|(_, report)| report.verdict == *verdict);
        let verdict = [Verdict::Broken, Verdict::Indeterminate].into_iter().find(has);
        let verdict = verdict.unwrap_or(Verdict::Intact);
        let each = Vec::from_iter(reports.iter().map(|(_, report)| report));
        output.result(&json!({"verdict": verdict, "reports": each}), || {
            let lines = reports.iter().flat_map(|(name, report)| {
                let lines = describe(report).into_iter().map(|line| format!("  {line}"));
                [format!("{name}:")].into_iter().chain(lines)
            });
            lines.collect()
        });
        conclude(verdict)
    }

    fn evidence(&self) -> Result<Evidence, Stop> {
        let mut evidence = Evidence::default();
        evidence.expects_whole = self.whole;
        evidence.keys = self.host.signing_keys()?.into_iter().collect();
        if evidence.keys.iter().next().is_none() {
            return Err(Stop::Usage("an audit cannot take the host's word for its key; give --key, from its keys/signing.pub, or keys/signing.first.pub if it has that".to_owned()));
        }
        for path in &self.checkpoints {
            let text = read_text(path)?;
            // As `--json` prints it, or as an export begins.
            let within = text
                .lines()
                .next()
                .and_then(|line| serde_json::from_str::<serde_json::Value>(line).ok());
            let text =
                within.as_ref().and_then(|fields| fields["checkpoint"].as_str()).unwrap_or(&text);
            evidence.checkpoints.push(
                text.parse()
                    .map_err(|cause| Stop::Usage(format!("{}: {cause}", path.display())))?,
            );
        }
        for path in &self.receipts {
            evidence.receipts.extend(read_receipts(path)?);
        }
        evidence.peers_exports.clone_from(&self.peers);
        evidence.log_key.clone_from(&self.vkey);
        let mut seen = HashSet::new();
        evidence
            .witnesses
            .extend(self.witnesses.iter().filter(|it| seen.insert(it.key())).cloned());
        evidence.quorum = self.quorum.map_or(seen.len(), NonZeroUsize::get);
        if evidence.quorum > seen.len() {
            return Err(Stop::Usage(format!(
                "--quorum is more than the {} different witnesses that are given; give more, or lower it",
                seen.len()
            )));
        }
        for path in &self.geneses {
            evidence.caller_keys.extend([read_first_key(path)?]);
        }
        Ok(evidence)
    }

    async fn export_and_verify(&self, uri: &Uri, evidence: &Evidence) -> Result<Report, Stop> {
        let client = self.host.client(uri, ProofBy::Signature)?;
        let file = tempfile::NamedTempFile::new()?;
        let mut filter = Filter::default();
        filter.agent_id = agent_id(&client, uri, uri.agent()).await?;
        agtp_audit::Export::new(&client, uri, filter)
            .to_lines(file.path(), &mut progress())
            .await?;
        Ok(agtp_audit::verify(file.path(), evidence)?)
    }

    fn check_receipt(&self, evidence: &Evidence, output: Output) -> Result<(), Stop> {
        let [receipt] = &read_receipts(Path::new(&self.subject))?[..] else {
            return Err(Stop::Usage(
                "--request and --response need a file with just one receipt".to_owned(),
            ));
        };
        let read = |path: &Option<PathBuf>| {
            let read = |path: &PathBuf| {
                std::fs::read(path).map_err(|cause| {
                    Stop::Usage(format!("{}: {cause}; check the path", path.display()))
                })
            };
            path.as_ref().map(read).transpose()
        };
        let request = read(&self.request)?;
        let response = read(&self.response)?;
        let entry = SignedEntry::parse(receipt)?;
        let bodies = || {
            agtp_audit::check_bodies(
                &entry.payload::<Record>()?,
                (self.query.as_deref(), request.as_deref()),
                response.as_deref(),
            )
        };
        let (verdict, cause) = match (entry.check(&evidence.keys), bodies()) {
            (Err(forged @ Unverified::Forged(_)), _) => (Verdict::Broken, forged.to_string()),
            (_, Err(cause)) => (Verdict::Broken, cause.to_string()),
            (Err(unknown), _) => (Verdict::Indeterminate, unknown.to_string()),
            _ => (
                Verdict::Intact,
                "the host signed for what was given; only the log shows that it kept the receipt"
                    .to_owned(),
            ),
        };
        output.result(
            &json!({"verdict": verdict, "audit_id": entry.audit_id(), "cause": cause}),
            || vec![format!("{verdict}: {cause}")],
        );
        conclude(verdict)
    }
}

fn read_vkey(given: &str) -> Result<VerifierKey, String> {
    let path = Path::new(given);
    let text = if path.is_file() { read_text(path) } else { Ok(given.to_owned()) };
    text.map_err(|cause| cause.to_string())?.parse().map_err(|cause: Invalid| cause.to_string())
}

/// An agent's id is the hash of its Genesis, so the file needs no trust.
fn read_first_key(path: &Path) -> Result<(AgentId, PublicKey), Stop> {
    let unfit = |cause: &dyn Display| Stop::Usage(format!("{}: {cause}", path.display()));
    let document = serde_json::from_str(&read_text(path)?).map_err(|cause| unfit(&cause))?;
    let genesis = Genesis::verify(document).map_err(|cause| unfit(&cause))?;
    let key = genesis.agent_key().ok_or_else(|| unfit(&"it names no key; leave it out"))?;
    Ok((genesis.id(), key))
}

/// Each may still have the header's name before it.
fn read_receipts(path: &Path) -> Result<Vec<String>, Stop> {
    let text = read_text(path)?;
    let receipts: Vec<_> = text
        .lines()
        .filter_map(|line| line.split_whitespace().next_back())
        .map(String::from)
        .collect();
    if receipts.is_empty() || receipts.iter().any(|receipt| SignedEntry::parse(receipt).is_err()) {
        return Err(Stop::Usage(format!(
            "{}: it is not a list of receipts; put one Attribution-Record on each line",
            path.display()
        )));
    }
    Ok(receipts)
}

fn describe(report: &Report) -> Vec<String> {
    let Report { records, events, rotations, .. } = report;
    let mut lines = vec![format!(
        "records: {records}, lifecycle events: {events}, key rotations: {rotations}, agents: {}",
        report.agents.len()
    )];
    if report.signed_calls > 0 {
        lines.push(format!("calls that their callers signed: {}", report.signed_calls));
    }
    for (agent, count) in &report.unsigned_calls {
        lines.push(format!(
            "records that name {agent} as their caller, and that it has not signed: {count}"
        ));
    }
    if report.runs > 0 {
        lines.push(format!("runs: {}, linked to {} step records", report.runs, report.run_steps));
    }
    if report.verdict != Verdict::Broken {
        lines.extend(
            report.cosigners.iter().map(|it| format!("cosigned by {} at {}", it.name, time(it.at))),
        );
        lines.extend(report.not_proven.iter().map(|limit| format!("not proven: {limit}")));
    }
    if report.doubt.as_ref().is_some_and(|doubt| doubt.cause.contains("not a key that was given")) {
        lines.push(
            "if the host has rotated its key, give the first: keys/signing.first.pub".to_owned(),
        );
    }
    lines.extend(report.doubt.iter().map(|doubt| format!("indeterminate: {doubt}")));
    lines.extend(report.fault.iter().map(|fault| format!("broken: {fault}")));
    if report.verdict == Verdict::Intact {
        lines.push(match (&report.checkpoint, &report.filter) {
            (Some(_), Some(filter)) => {
                format!("intact, for the entries that it has under the filter {}", json!(filter))
            }
            (Some(checkpoint), None) if report.archived > 0 => {
                format!(
                    "intact but for {} archived records, by the log's checkpoint of size {}",
                    report.archived,
                    checkpoint.size()
                )
            }
            (Some(checkpoint), None) => {
                format!("intact, by the log's checkpoint of size {}", checkpoint.size())
            }
            (None, _) => "intact, as far as the file goes".to_owned(),
        });
    }
    lines
}

fn conclude(verdict: Verdict) -> Result<(), Stop> {
    if verdict == Verdict::Intact { Ok(()) } else { Err(Stop::Reported) }
}
