//! DISCOVER with criteria.

use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn a_search_is_ranked_filtered_paged_zoned_and_wakes_nobody() {
    let site = cast(Site::new(""));
    site.agent("rome", &["--description", "Books hotel rooms in Rome.", "--kind", "echo"]);
    site.agent("oslo", &["--description", "Books hotel rooms in Oslo.", "--owner", "Nordic AS"]);
    site.agent("lab", &["--description", "Books hotel rooms on the moon.", "--zone", "lab"]);
    let stage = Stage::on(site);
    stage.site.agent("hotel-guide", &[]);
    let stage = stage.restart();
    let search = async |caller, body| stage.call(caller, "DISCOVER", "/", body).await;
    let names = async |caller, body| each(&search(caller, body).await.ok()["results"], "name");
    let hotels = json!({"criteria": "book a hotel in Rome"});
    let found = search("reader", hotels.clone()).await.ok()["results"].take();
    assert_eq!(
        (each(&found, "name"), each(&found, "relevance")),
        (json!(["rome", "oslo", "hotel-guide"]), json!([1.0, 0.667, 0.334]))
    );
    assert_eq!(
        (&found[1]["agent_id"], &found[1]["principal"]),
        (&json!(stage.id("oslo")), &json!("Nordic AS"))
    );
    assert_eq!(names("lab", hotels.clone()).await, json!(["lab"]));
    assert_eq!(names("anonymous", json!({"criteria": "moon"})).await, json!([]));
    assert_eq!(
        names("reader", json!({"criteria": {"skill": "forgetting"}})).await,
        json!(["notes"])
    );
    for (filter, expected) in [
        (json!({"principal": "Nordic AS"}), json!(["oslo"])),
        (json!({"methods": ["QUERY"]}), json!(["rome"])),
        (json!({"tier": 1}), json!([])),
        (json!({"capabilities": ["x"]}), json!([])),
        (json!({"scopes": ["knowledge:*"]}), json!([])),
    ] {
        assert_eq!(
            names("reader", with(hotels.clone(), json!({"filter": filter}))).await,
            expected
        );
    }
    let mut pages = Vec::new();
    let paged = call("DISCOVER", "/agents?criteria=book%20hotel%20rome&max_results=2", Value::Null);
    stage
        .client("reader")
        .pages(&paged, |page| {
            pages.push(each(&page["results"], "name"));
            Ok(true)
        })
        .await
        .unwrap();
    assert_eq!(pages, [json!(["rome", "oslo"]), json!(["hotel-guide"])]);
    search("reader", json!({"criteria": "the"})).await.assert_names("criteria");
    search("reader", json!({"filter": {}})).await.assert_names("criteria");
    search("reader", with(hotels.clone(), json!({"filter": {"geography": "EU"}})))
        .await
        .assert_names("filter");
    assert!(
        !each(&stage.site.run(&["agent", "list", "--dir", "DIR"]).json(), "awake")
            .as_array()
            .unwrap()
            .contains(&json!(true))
    );

    stage.call("registrar", "DEACTIVATE", "/agents/rome", Value::Null).await.ok();
    stage.site.write(
        "agents/oslo.agent.json",
        json!({"agent_id": stage.id("oslo"), "capabilities": ["skiing"]}),
    );
    stage.reload().await;
    assert_eq!(
        (names("reader", hotels).await, names("reader", json!({"criteria": "skiing"})).await),
        (json!(["hotel-guide"]), json!(["oslo"]))
    );
}
