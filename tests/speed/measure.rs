//! What the suites share: load, fleets, interleaved rounds, and readings of a process.

use std::{fs, ops::Range};

use agtp_model::SecretKey;
use serde_json::{Value, json};

use crate::support::Site;

pub(crate) const ROUNDS: usize = 5;
pub(crate) const SECONDS: u64 = 5;
/// Linux counts processor time in hundredths of a second.
const TICKS_PER_SECOND: f64 = 100.0;

/// A 16-byte body.
pub(crate) const ECHO: [&str; 4] = ["QUERY", "/agents/echo/echoes", "-d", r#"{"text":"hello"}"#];
pub(crate) const WRITE: [&str; 4] =
    ["SET", "/agents/memory-0/notes/greeting", "-d", r#"{"value":"hello"}"#];
pub(crate) const WRITE_TO_MANY: [&str; 6] =
    ["SET", "/agents/memory-{n}/notes/greeting", "-d", WRITE[3], "--spread", "1000"];

const TEMPLATES: &str = "
[templates.memory]
kind = 'memory'
quota = 1000000
[templates.echo]
kind = 'echo'
quota = 1000000
[templates.rare]
description = 'Teaches glassblowing.'
quota = 5
";

/// One way of loading something for a round. It returns what `agtp-host bench` would.
pub(crate) type Case<'a> = (&'a str, Box<dyn Fn() -> Value + 'a>);

/// The medians of a case's rounds.
pub(crate) struct Figures {
    pub(crate) rate: f64,
    pub(crate) p50: f64,
    pub(crate) p99: f64,
}

/// Default settings, templates for fleets, and the agents `echo` and `caller`.
pub(crate) fn site() -> Site {
    let site = Site::new(TEMPLATES);
    site.agent("echo", &["--kind", "echo"]);
    site.agent("caller", &["--scope", "knowledge:write"]);
    site
}

/// Gives a running host the agents `TEMPLATE-NUMBER`.
pub(crate) fn register(site: &Site, template: &str, numbers: Range<usize>) {
    let (key, file) =
        (SecretKey::generate().public_key(), site.path(&format!("agents-{}.json", numbers.start)));
    for thousand in Vec::from_iter(numbers).chunks(1000) {
        let agents = thousand
            .iter()
            .map(|number| json!({"name": format!("{template}-{number}"), "public_key": key}));
        fs::write(
            &file,
            json!({"template": template, "agents": Vec::from_iter(agents)}).to_string(),
        )
        .unwrap();
        site.run(&[
            "call",
            "REGISTER",
            "/agents",
            "--dir",
            "DIR",
            "-d",
            &format!("@{}", file.display()),
        ])
        .json();
    }
}

/// Runs `agtp-host bench` as `caller`: for a round, unless the flags give a count.
pub(crate) fn load(site: &Site, request: &[&str], flags: &[&str]) -> Value {
    let seconds = if flags.contains(&"-n") { 3600 } else { SECONDS }.to_string();
    site.run(
        &[&["bench", "--dir", "DIR", "--as", "caller", "-s", &seconds], request, flags].concat(),
    )
    .json()
}

pub(crate) fn case<'a>(
    name: &'a str,
    site: &'a Site,
    request: &'a [&str],
    flags: &'a [&str],
) -> Case<'a> {
    (name, Box::new(move || load(site, request, flags)))
}

/// Runs each case in turn, round after round, so that a slow minute falls on all alike.
pub(crate) fn interleave(cases: &[Case<'_>]) -> Vec<Figures> {
    let rounds =
        Vec::from_iter((0..ROUNDS).map(|_| Vec::from_iter(cases.iter().map(|(_, run)| run()))));
    let figures = |case: usize| {
        let [rate, p50, p99] =
            ["/requests_per_second", "/latency_ms/p50", "/latency_ms/p99"].map(|figure| {
                median(
                    rounds
                        .iter()
                        .map(|round| round[case].pointer(figure).unwrap().as_f64().unwrap()),
                )
            });
        Figures { rate, p50, p99 }
    };
    (0..cases.len()).map(figures).collect()
}

/// Each case beside the first.
pub(crate) fn print(cases: &[Case<'_>], figures: &[Figures]) {
    println!("| Work | Requests/s | Of the first | p50 | p99 |\n|---|---|---|---|---|");
    for ((name, _), Figures { rate, p50, p99 }) in cases.iter().zip(figures) {
        println!(
            "| {name} | {rate:.0} | {:.0}% | {p50:.2} ms | {p99:.2} ms |",
            100.0 * rate / figures[0].rate
        );
    }
    println!();
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Its seconds on a processor, and its peak of resident KiB. `None` once the process has ended.
pub(crate) fn usage(process: u32) -> Option<(f64, u64)> {
    let times = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let ticks: f64 =
        times.split(' ').skip(13).take(2).filter_map(|ticks| ticks.parse::<f64>().ok()).sum();
    Some((ticks / TICKS_PER_SECOND, crate::support::kibibytes(process, "VmHWM")?))
}

/// Of the whole machine. Stolen time falls hardest on threads that sleep and wake, as the host's do.
pub(crate) fn ticks_busy_and_stolen() -> [f64; 2] {
    let all = fs::read_to_string("/proc/stat").unwrap();
    let ticks = Vec::from_iter(
        all.split_whitespace().skip(1).take(8).map(|ticks| ticks.parse::<f64>().unwrap()),
    );
    [[0, 1, 2, 5, 6].iter().map(|kind| ticks[*kind]).sum(), ticks[7]]
}

/// The processor time of the commands that this process has waited for.
pub(crate) fn children_seconds() -> f64 {
    let times = fs::read_to_string("/proc/self/stat").unwrap();
    times.split(' ').skip(15).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>()
        / TICKS_PER_SECOND
}
