//! The manual against the code: its generated pages, its reasons, and its links.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;

use crate::harness::*;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The project's own files that have this ending.
fn files(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let is_own = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_string_lossy();
        !name.starts_with('.') && !["target", "node_modules"].contains(&&*name)
    };
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(is_own);
    let below =
        paths.flat_map(|path| if path.is_dir() { files(&path, ending) } else { vec![path] });
    below.filter(|path| path.extension().is_some_and(|own| own == ending)).collect()
}

#[test]
fn the_generated_pages_are_up_to_date() {
    let site = Site::new("");
    assert_eq!(site.run(&["reference", "DIR"]).code, Some(0));
    for page in ["commands.md", "limits.md", "reasons.md"] {
        let [made, kept] =
            [site.path(page), root().join("docs/reference").join(page)].map(fs::read);
        assert!(made.unwrap() == kept.unwrap(), "run `cargo run -- reference docs/reference`");
    }
}

#[test]
fn every_reason_is_explained_and_no_other() {
    let site = Site::new("");
    let catalog = site.run(&["explain"]).json();
    let sources =
        ["agents", "recipes", "runtime"].map(|own| files(&root().join(own), "rs")).concat();
    let sources = sources.iter().filter(|path| !path.ends_with("tests.rs"));
    let code = String::from_iter(sources.map(|path| {
        fs::read_to_string(path)
            .unwrap()
            .split("#[cfg(test)]\nmod tests {")
            .next()
            .unwrap()
            .to_owned()
    }));
    let given = Regex::new(r#"Failure::new\(\s*(\d+),\s*"([^"]+)""#).unwrap();
    let given = Vec::from_iter(given.captures_iter(&code).map(|found| found.extract().1));
    let unexplained = BTreeSet::from_iter(
        given
            .iter()
            .filter(|[status, reason]| !catalog[reason]["statuses"].to_string().contains(status)),
    );
    assert!(given.len() > 200 && unexplained.is_empty(), "add to reasons.toml: {unexplained:?}");
    // A stock kind's error is a variant, such as `NoteNotFound`.
    let words = code.to_lowercase();
    let is_given = |reason: &&String| {
        code.contains(&format!("\"{reason}\""))
            || words.contains(&format!("{} =", reason.replace('_', "")))
    };
    let stale = Vec::from_iter(catalog.as_object().unwrap().keys().filter(|it| !is_given(it)));
    assert!(stale.is_empty(), "remove from reasons.toml: {stale:?}");

    let parked = site.run(&["explain", "AGENT_PARKED"]).json();
    assert!(parked["remedy"].as_str().unwrap().contains("agent restart"), "{parked}");
    assert!(site.run(&["explain", "agent-parkd"]).stderr.contains("did you mean agent-parked?"));
    assert!(site.run(&["explain", "5232efb0864c"]).stderr.contains("audit explain"));
    assert!(site.run(&["explain", "503"]).json().get("agent-parked").is_some());
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let prose = |path: &Path| {
        String::from_iter(fs::read_to_string(path).unwrap().split("\n```").step_by(2))
    };
    let anchor = |heading: &str| {
        let kept = heading.trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        String::from_iter(kept).to_lowercase().replace(' ', "-")
    };
    let link = Regex::new(r"\]\(([^)#:\s]*)(?:#([^)]+))?\)").unwrap();
    let (mut count, mut broken) = (0, Vec::new());
    for page in files(&root(), "md") {
        for found in link.captures_iter(&prose(&page)) {
            let target =
                if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has_heading = |wanted: regex::Match<'_>| {
                let text = prose(&target);
                let mut headings = text.lines().filter(|line| line.starts_with('#'));
                headings.any(|line| anchor(line.trim_start_matches('#')) == wanted.as_str())
            };
            count += 1;
            if !target.exists() || !found.get(2).is_none_or(has_heading) {
                broken.push(format!(
                    "{}: {}",
                    page.strip_prefix(root()).unwrap().display(),
                    &found[0]
                ));
            }
        }
    }
    assert!(count > 100 && broken.is_empty(), "{broken:#?}");
}
