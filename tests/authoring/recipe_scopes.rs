//! Over random recipes, grants and claims: no step runs with a scope that its caller lacked.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use agtp_host::{Context, HandlerError, Library, Outcome, TestHost};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::harness::endpoint;

const SCOPES: usize = 5;
const RECIPES: usize = 24;
const CALLERS: usize = 12;

type Scopes = BTreeSet<usize>;

fn text(scopes: &Scopes) -> String {
    Vec::from_iter(scopes.iter().map(|scope| format!("area:s{scope}"))).join(", ")
}

fn some_of(scopes: impl Iterator<Item = usize>, random: &mut StdRng) -> Scopes {
    scopes.filter(|_| random.random_bool(0.85)).collect()
}

/// A call to the endpoint of one scope, or to an earlier recipe, and the scopes that it needs.
fn random_call(earlier: &[Scopes], random: &mut StdRng) -> (Value, Scopes) {
    if !earlier.is_empty() && random.random_bool(0.2) {
        let recipe = random.random_range(0..earlier.len().min(8));
        return (
            json!({"method": "SUBMIT", "path": format!("/r{recipe}")}),
            earlier[recipe].clone(),
        );
    }
    let scope = random.random_range(0..SCOPES);
    let value = json!({"needs": scope, "fails": random.random_bool(0.12)});
    (
        json!({"method": "INSERT", "path": format!("/s{scope}"), "input": {"value": value}}),
        [scope].into(),
    )
}

/// Writes the files, and returns what each recipe needs. No composition declares any scope itself.
fn lay_out(folder: &std::path::Path, random: &mut StdRng) -> Vec<Scopes> {
    let write = |file: String, text: String| std::fs::write(folder.join(file), text).unwrap();
    std::fs::create_dir(folder.join("endpoints")).unwrap();
    for scope in 0..SCOPES {
        let changes = json!({"required_scopes": [format!("area:s{scope}")], "errors": ["told_to"]});
        write(
            format!("endpoints/s{scope}.json"),
            endpoint("INSERT", &format!("/s{scope}"), "witness", changes).to_string(),
        );
    }
    let (mut needs, mut recipes) = (Vec::new(), Vec::new());
    for number in 0..RECIPES {
        let (mut own, mut steps) = (Scopes::new(), Vec::new());
        for _ in 0..random.random_range(1..4) {
            let ((mut step, needed), (undo, undo_needed)) =
                (random_call(&needs, random), random_call(&needs, random));
            own.extend(needed);
            if random.random_bool(0.4) {
                step["undo"] = undo;
                own.extend(undo_needed);
            }
            step["group"] = random.random_range(0..2).into();
            steps.push(step);
        }
        let changes = json!({"handler": {"type": "composition", "recipe": format!("r{number}")}, "errors": ["composition_failed"]});
        write(
            format!("endpoints/r{number}.json"),
            endpoint("SUBMIT", &format!("/r{number}"), "", changes).to_string(),
        );
        recipes.push(json!({"name": format!("r{number}"), "steps": steps}));
        needs.push(own);
    }
    write("agtp-recipes.toml".to_owned(), toml::to_string(&json!({"recipe": recipes})).unwrap());
    needs
}

agtp_host::declare_errors! { enum Refusal { ToldTo = "it was told to fail" } }

#[tokio::test]
async fn no_step_runs_with_a_scope_that_its_caller_lacked() {
    let seeds =
        std::env::var("AGTP_SEED").map_or(vec![1, 2, 3], |seed| vec![seed.parse().unwrap()]);
    for seed in seeds {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(seed));
        let needs = lay_out(folder.path(), &mut random);
        let seen = Arc::new(Mutex::new(Vec::new()));
        let witnessed = Arc::clone(&seen);
        let library = Library::default().function(
            "witness",
            async move |input: Value, cx: &Context| -> Outcome<(), Refusal> {
                witnessed.lock().unwrap().push((
                    cx.caller().id(),
                    cx.caller().scope().to_string(),
                    input["value"]["needs"].as_u64().unwrap() as usize,
                ));
                if input["value"]["fails"] == true {
                    Err(HandlerError::Declared(Refusal::ToldTo))
                } else {
                    Ok(())
                }
            },
        );
        let grants: Vec<_> = (0..CALLERS).map(|_| some_of(0..SCOPES, &mut random)).collect();
        let builder = TestHost::builder().library(library).files(folder.path());
        let host = grants
            .iter()
            .enumerate()
            .fold(builder, |builder, (number, grant)| {
                builder.grant(&format!("c{number}"), &text(grant))
            })
            .start();
        let mut endings = BTreeSet::new();
        for ((number, grant), (recipe, needed)) in grants
            .iter()
            .enumerate()
            .flat_map(|caller| needs.iter().enumerate().map(move |recipe| (caller, recipe)))
        {
            let (name, claim) = (format!("c{number}"), some_of(grant.iter().copied(), &mut random));
            let outcome = host
                .caller(&name)
                .claiming(&text(&claim))
                .send("SUBMIT", &format!("/r{recipe}"), Value::Null)
                .await;
            let (status, ran) = (
                outcome.map_or_else(|error| error.status(), |_| 200),
                std::mem::take(&mut *seen.lock().unwrap()),
            );
            let case = format!("AGTP_SEED={seed}: {name} with {claim:?} on r{recipe}");
            match (needed.is_subset(grant), needed.is_subset(&claim)) {
                (false, _) => assert_eq!((status, ran.len()), (455, 0), "{case}"),
                (_, false) => assert_eq!((status, ran.len()), (262, 0), "{case}"),
                _ => assert!(matches!(status, 200 | 422) && !ran.is_empty(), "{case}"),
            }
            assert!(
                ran.iter().all(|(caller, scope, needs)| *caller == host.id(&name)
                    && *scope == text(&claim)
                    && claim.contains(needs)),
                "{case}"
            );
            endings.insert(status);
        }
        assert_eq!(endings, [200, 262, 422, 455].into(), "AGTP_SEED={seed}");
    }
}
