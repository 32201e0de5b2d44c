//! Databases and folders that a node must refuse.

use serde_json::json;

use super::{LONG_LEASE, copy_of, postgres, set_database};
use crate::{harness::*, support::postgres::PASSWORD};

#[tokio::test]
async fn a_bad_setting_is_named_and_no_password_is_shown() {
    let Some(mut database) = postgres() else { return };
    let site = cast(Site::new(""));
    let refusal = |site: &Site, url: &str, words: &str| {
        set_database(site, url, LONG_LEASE);
        let said = super::refusal(site);
        assert!(said.contains(words) && !said.contains("for-two"), "{url}: {said}");
    };
    let url = database.url();
    refusal(&site, &url, "cluster init");
    site.run(&["cluster", "init", "DIR"]).json();
    assert!(site.run(&["cluster", "init", "DIR"]).stderr.contains("has this cluster already"));
    refusal(&site, &url.replace(PASSWORD, "not-for-two"), "password authentication failed");
    refusal(&site, &format!("{url}?nonsense"), "no connection string");
    refusal(&site, "${NO_SUCH_VARIABLE}", "NO_SUCH_VARIABLE");
    refusal(&site, &format!("{url}?sslmode=require"), "does not support TLS");

    let other = Site::new("");
    set_database(&other, &url, LONG_LEASE);
    assert!(other.run(&["cluster", "init", "DIR"]).stderr.contains("another deployment"));
    refusal(&other, &url, "another deployment");
    database.start(&["fsync=off"]);
    refusal(&site, &url, "turn fsync and synchronous_commit on");
    assert!(site.run(&["check", "DIR"]).json()["warnings"].to_string().contains("turn fsync"));
    database.crash();
    refusal(&site, &url, "check that it is running");

    let key = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    database.write("data/server.crt", Some(&key.cert.pem()));
    database.write("data/server.key", Some(&key.signing_key.serialize_pem()));
    database.start(&["ssl=on"]);
    site.write("database.crt", key.cert.pem());
    let verified = format!("{url}?sslmode=verify-full&sslrootcert=database.crt");
    refusal(&site, &verified, "not valid for name");
    let verified = verified.replace("127.0.0.1", "localhost");
    refusal(&site, &verified.replace("database.crt", "keys/tls.crt"), "certificate");
    set_database(&site, &verified, LONG_LEASE);
    let stage = Stage::on(site);
    stage.call("writer", "SET", NOTE, json!({"value": 1})).await.ok();
    let plain = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name LIKE 'agtp-host%'";
    assert_eq!(database.ask(plain), "t");

    let twin = copy_of(&stage.site);
    assert!(twin.run(&["dev", "DIR"]).stderr.contains("a cluster's node"));
    let settings = std::fs::read_to_string(twin.path("agtp-server.toml")).unwrap();
    twin.write("agtp-server.toml", format!("{settings}advertise = '{}'", stage.host.address));
    let mut second = twin.serve();
    until(async || second.process.try_wait().unwrap().is_some()).await;
    assert!(twin.log().contains("another node advertises"));

    let stranger = copy_of(&stage.site);
    for file in ["keys/signing.key", "keys/signing.pub"] {
        std::fs::copy(other.path(file), stranger.path(file)).unwrap();
    }
    refusal(&stranger, &verified, "signing");
    let Stage { host, site } = stage;
    drop(host);
    site.write("agtp-server.toml", "");
    assert!(super::refusal(&site).contains("cluster leave"));
}

#[test]
fn the_manifests_fit_the_schemas_of_kubernetes() {
    let Some(python) = python_with("kubernetes_validate") else { return };
    let file = format!("{}/../../examples/cluster/kubernetes.yaml", env!("CARGO_MANIFEST_DIR"));
    let validate = "import sys, yaml, kubernetes_validate as k\n\
        print(len([k.validate(it, '1.33', strict=True) for it in yaml.safe_load_all(open(sys.argv[1]))]))";
    assert_eq!(Ran::of(std::process::Command::new(python).args(["-c", validate, &file])).json(), 4);
}
