//! From a URI to a host, and the hosts that are never dialled.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use serde_json::{Value, json};

use super::{LET_IN, Network, add_relay, own_address, relay, serve};
use crate::{
    harness::*,
    upstreams::{Backend, http_answer},
};

fn port_of(backend: &Backend) -> u16 {
    backend.url.trim_start_matches("https://").parse::<SocketAddr>().unwrap().port()
}

/// A seller that lets strangers in, and a buyer that has not started.
fn companies(network: &mut Network) -> (Stage, Ipv4Addr, (Site, Ipv4Addr)) {
    let seller = network.site("seller.example", LET_IN);
    seller.0.agent("echo", &["--kind", "echo", "--description", "Repeats words."]);
    let address = seller.1;
    let buyer = network.site("buyer.example", "");
    add_relay(&buyer.0, &[]);
    (serve(seller), address, buyer)
}

#[tokio::test]
async fn a_domain_leads_to_its_host_by_its_bootstrap_document_and_a_bare_id_by_a_registry() {
    let Some(mut network) = Network::new() else { return };
    let (seller, address, buyer) = companies(&mut network);
    let web = Backend::answering(&seller.site, |request: &str| {
        Some(match request.split(' ').nth(1)? {
            "/.well-known/agtp" => http_answer(301, "location: /moved\r\n", ""),
            "/moved" => {
                http_answer(200, "", r#"{"endpoint": "agtp://edge.seller.example/agents"}"#)
            }
            path if path.ends_with("00") => http_answer(404, "", ""),
            _ => http_answer(200, "", r#"{"host": "edge.seller.example", "port": 4480}"#),
        })
    })
    .await;
    network.records.retain(|record| !record.contains("agtp.seller"));
    network.point("seller.example", Ipv4Addr::LOCALHOST);
    network.point("edge.seller.example", address);
    network.publish().await;
    let port = port_of(&web);
    let settings = format!(
        "domains = ['seller.example', '*.seller.example']\nprivate_networks = ['127.0.0.0/8']\n\
         bootstrap_port = {port}\nregistries = ['https://seller.example:{port}']"
    );
    buyer.0.write("agtp-server.toml", network.settings("buyer.example") + &settings);
    let buyer = serve(buyer);

    let echo = seller.id("echo");
    for uri in ["seller.example/agents/echo", "seller.example/agents/echo.agent", &echo.to_string()]
    {
        let uri = format!("agtp://{uri}/echoes");
        assert_eq!(relay(&buyer, "QUERY", &uri).await, json!({"text": "hi"}), "{uri}");
    }
    let nobody = format!("agtp://{}/echoes", "0".repeat(64));
    assert_eq!(relay(&buyer, "QUERY", &nobody).await, "404 agent-not-found");
    assert_eq!(relay(&buyer, "QUERY", "agtp://other.example/x").await, "404 peer-not-found");

    let hosts = ["seller.example", "other.example", "buyer.example"];
    let found =
        buyer.call("operator", "DISCOVER", "/", json!({"criteria": "words", "hosts": hosts}));
    let found = found.await.ok();
    assert_eq!(each(&found["results"], "uri"), json!(["agtp://seller.example/agents/echo"]));
    assert_eq!(each(&found["failures"], "reason"), json!(["peer-not-found"]));
    assert_eq!(found["complete"], false);

    let command =
        ["call", "QUERY", "agtp://seller.example/agents/echo.agent/echoes", "--dir", "DIR"];
    let mut command = buyer.site.command(&command);
    command.args(["--json", "-d", r#"{"text": "ho"}"#]);
    // The web server needs this thread.
    let ran = tokio::task::spawn_blocking(move || Ran::of(&mut command)).await.unwrap();
    assert_eq!(ran.json()["body"], json!({"text": "ho"}));
}

#[tokio::test]
async fn no_name_record_document_or_redirect_leads_into_a_private_network() {
    let Some(mut network) = Network::new() else { return };
    let (seller, address, buyer) = companies(&mut network);
    // Stands for a service that only the host's own network can reach.
    let inside = own_address();
    let decoy = TcpListener::bind((inside, 4480)).unwrap();
    decoy.set_nonblocking(true).unwrap();
    let web = Backend::answering(&seller.site, move |request: &str| {
        Some(
            match request.lines().find_map(|line| line.strip_prefix("host: "))?.split(':').next()? {
                "seller.example" => {
                    http_answer(302, &format!("location: https://{inside}:4480/\r\n"), "")
                }
                _ => http_answer(200, "", r#"{"endpoint": "agtp://inside.example"}"#),
            },
        )
    })
    .await;
    network.point("inside.example", inside);
    network.point("seller.example", Ipv4Addr::LOCALHOST);
    network.point("edge.seller.example", Ipv4Addr::LOCALHOST);
    network.publish().await;
    let settings = format!(
        "domains = ['*']\nprivate_networks = ['127.0.0.1/32', '{address}/32']\nbootstrap_port = {}\n\
         [trust]\nstrangers = true\nstranger_domains = ['*']",
        port_of(&web)
    );
    buyer.0.write("agtp-server.toml", network.settings("buyer.example") + &settings);
    let buyer = serve(buyer);

    let as_a_number = inside.to_bits().to_string();
    for (host, expected) in [
        ("inside.example", json!("403 peer-call-forbidden")),
        ("edge.seller.example", json!("403 peer-call-forbidden")),
        (&inside.to_string(), json!("404 peer-not-found")),
        (&as_a_number, json!("404 peer-not-found")),
        // Its redirect is not followed, which leaves its `agtp.` name.
        ("seller.example", json!({"text": "hi"})),
    ] {
        let uri = format!("agtp://{host}/agents/echo/echoes");
        assert_eq!(relay(&buyer, "QUERY", &uri).await, expected, "{host}");
    }
    let stranger = client(&buyer.site, &buyer.host.address, seller.credentials("echo"));
    let from_inside =
        call("QUERY", "/escalations", Value::Null).header("AGTP-Home", "inside.example");
    assert_eq!(stranger.send(&from_inside).await.unwrap().gist(), "401 agent-unauthenticated");
    assert_eq!(web.requests.lock().unwrap().len(), 2);
    assert!(decoy.accept().is_err());
}
