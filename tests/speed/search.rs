//! A search for a rare term, in a small fleet and in a large one.

use agtp_model::SecretKey;
use serde_json::json;

use crate::support::{Running, Site};

pub(crate) const REQUEST: [&str; 4] = ["DISCOVER", "/", "-d", r#"{"criteria":"glassblowing"}"#];
const CONFIG: &str = "
[templates.common]
kind = 'memory'
quota = 1000000
[templates.rare]
description = 'Teaches glassblowing.'
quota = 5
";

/// A host with this many agents, of which five match.
pub(crate) fn fleet(agents: usize) -> (Running, Site) {
    let site = Site::new(CONFIG);
    site.agent("caller", &[]);
    let (host, key) = (site.serve(), SecretKey::generate().public_key());
    let thousands =
        (0..agents / 1000).map(|thousand| ("common", thousand * 1000..(thousand + 1) * 1000));
    for (template, numbers) in thousands.chain([("rare", 0..5)]) {
        let agents: Vec<_> = numbers
            .map(|number| json!({"name": format!("{template}-{number}"), "public_key": key}))
            .collect();
        std::fs::write(
            site.path("agents.json"),
            json!({"template": template, "agents": agents}).to_string(),
        )
        .unwrap();
        site.run(&[
            "call",
            "REGISTER",
            "/agents",
            "--dir",
            "DIR",
            "-d",
            &format!("@{}", site.path("agents.json").display()),
        ])
        .json();
    }
    let found = site.run(&[&["call"], &REQUEST[..], &["--dir", "DIR"]].concat()).json();
    assert_eq!(found["body"]["result_count"], 5);
    (host, site)
}
