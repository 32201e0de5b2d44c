//! One tenant misbehaves in every way, and the other notices nothing.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;
use crate::support::children;

const SECRET: &str = "acme-0123456789-secret";

#[tokio::test]
async fn a_tenant_works_on_and_gives_up_nothing_while_its_neighbour_misbehaves() {
    let Some(stage) = empty_stage("") else { return };
    let acme = team(&stage, "acme", &[]);
    let rogue = team(&stage, "rogue", &["--memory-mib", "200", "--requests-per-second", "50"]);
    assert!(
        acme.set_secret("A_PART", &SECRET[..6])
            && acme.set_secret("TOKEN", &format!("{SECRET}\n"))
            && rogue.set_secret("TOKEN", "the-rogues-own")
    );
    let (_, traces) = acme.call("CREATE", "/agents/acme-app/traces", json!({}));
    let is_over = AtomicBool::new(false);

    let visits = std::thread::scope(|threads| {
        let steady = threads.spawn(|| {
            let mut visits = 0;
            while visits == 0 || !is_over.load(Relaxed) {
                visits += 1;
                assert_eq!(visit(&acme, "acme-app")["visits"], visits);
            }
            visits
        });
        let mischief = threads.spawn(|| {
            snoop(&stage, &rogue, &traces);
            misbehave(&rogue);
        });
        let outcome = mischief.join();
        is_over.store(true, Relaxed);
        outcome.unwrap();
        steady.join().unwrap()
    });

    acme.deploy(&app("v2")).json();
    assert_eq!(
        visit(&acme, "acme-app"),
        json!({"version": "v2", "visits": visits + 1, "token_length": SECRET.len()})
    );
    acme.run(&["rollback"]).json();
    assert_eq!(visit(&acme, "acme-app")["version"], "v1");
    let usage = acme.run(&["usage"]).json()["usage"].take();
    assert_eq!([&usage["failures"], &usage["throttled"]], [0, 0]);
    assert_eq!(usage["costs"], format!("tokens={}", 5 * (visits + 2)));

    let (own, others) = (logs(&acme), logs(&rogue));
    assert!(own.contains(&format!("visit {visits} with ")) && !own.contains("rogue"), "{own}");
    assert!(
        others.contains("a bug of v1") && others.contains("app.py") && !others.contains("acme"),
        "{others}"
    );
    let stored = files_below(&stage.site.path("data"))
        .into_values()
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    for text in stored.chain([own, stage.site.log(), acme.run(&["secret", "list"]).stdout]) {
        assert!(!text.contains(&SECRET[6..]));
    }
    assert_eq!(stage.verify(&[])["verdict"], "intact");
}

fn snoop(stage: &Stage, rogue: &Team, traces: &Value) {
    let processes = [traces["process"].as_u64().unwrap(), stage.host.process.id().into()];
    let mut paths = traces["paths"].as_array().unwrap().clone();
    assert!(paths.iter().all(|path| std::path::Path::new(path.as_str().unwrap()).exists()));
    assert!(children(stage.host.process.id()).contains(&(processes[0] as u32)));
    paths.extend(processes.map(|process| json!(format!("/proc/{process}/environ"))));
    paths.extend(
        ["keys/secrets.key", "keys/registrar.key", "data/format"]
            .map(|file| json!(stage.site.path(file))),
    );
    let search = |paths: &[Value], processes: &[u64]| {
        rogue
            .call(
                "SEARCH",
                "/agents/rogue-app/loot",
                json!({"paths": paths, "processes": processes}),
            )
            .1
            .to_string()
    };
    let found = search(&paths, &processes);
    assert!(found.contains("the-rogues-own"), "{found}");
    assert!(["READ", "SIGNALLED", SECRET].iter().all(|sign| !found.contains(sign)), "{found}");
    // The same search does find what is the tenant's own.
    let (_, own) = rogue.call("CREATE", "/agents/rogue-app/traces", json!({}));
    let found = search(own["paths"].as_array().unwrap(), &[own["process"].as_u64().unwrap()]);
    assert!(found.contains("READ the-rogues-own") && found.contains("SIGNALLED"), "{found}");
}

fn misbehave(rogue: &Team) {
    assert_refused(rogue.deploy("import os\n\ndef broken(:\n"), "handlers/app.py:3: ");
    assert_eq!(gist(rogue, "CREATE", "/agents/rogue-app/faults", json!({})), "500 internal-error");
    assert_eq!(
        gist(rogue, "CALCULATE", "/agents/rogue-app/forever", json!({})),
        "408 deadline-exceeded"
    );
    assert_eq!(
        gist(rogue, "RESERVE", "/agents/rogue-app/memory", json!({"kib": 600 << 10})),
        "500 internal-error"
    );
    assert!(logs(rogue).contains("200 MiB"), "{}", logs(rogue));
    let flood = rogue.run(&["bench", "COUNT", "/agents/rogue-app/visits", "-c", "32", "-n", "400"]);
    assert!(flood.stdout.contains("\"429\""), "{flood:?}");
}
