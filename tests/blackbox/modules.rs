//! A module in another language, written from docs/reference/worker-protocol.md.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
};

use crate::harness::*;

struct Module(UnixStream);

impl Module {
    async fn say(&mut self, frame: Value) {
        let bytes = frame.to_string();
        self.0
            .write_all(&[&(bytes.len() as u32).to_be_bytes(), bytes.as_bytes()].concat())
            .await
            .unwrap();
    }

    async fn hear(&mut self) -> Option<Value> {
        let mut bytes = vec![0; soon(self.0.read_u32()).await.ok()? as usize];
        self.0.read_exact(&mut bytes).await.ok()?;
        Some(serde_json::from_slice(&bytes).unwrap())
    }

    async fn ask(&mut self, frame: Value) -> Value {
        self.say(frame).await;
        self.hear().await.unwrap()
    }

    async fn connect(stage: &Stage) -> Self {
        // By way of an open folder, since a socket's path may have only 108 bytes.
        let folder = std::fs::File::open(stage.site.dir()).unwrap();
        let socket = format!("/proc/self/fd/{}/m", std::os::fd::AsRawFd::as_raw_fd(&folder));
        Self(UnixStream::connect(socket).await.unwrap())
    }

    /// Returns it with what it was told to register.
    async fn attach(stage: &Stage, cached_hash: &Value) -> (Self, Value) {
        let mut module = Self::connect(stage).await;
        let hello = json!({"type": "hello", "gateway_versions": ["1.0"], "module": {"id": "test"}, "cached_manifest_hash": cached_hash});
        assert_eq!(module.ask(hello).await["gateway_version"], "1.0");
        let register = module.hear().await.unwrap();
        module.say(json!({"type": "register_ack", "ok": true, "resolved": ["SET /agents/echo/tallies"]})).await;
        assert_eq!(
            module.ask(json!({"type": "ping", "nonce": 7})).await,
            json!({"type": "pong", "nonce": 7})
        );
        (module, register)
    }
}

/// Before Linux 7.1, only this keeps a confined child from the socket.
#[tokio::test]
async fn a_process_that_is_marked_as_a_confined_child_cannot_attach() {
    if !has("python3", "-V") || !has("prlimit", "--version") {
        return;
    }
    let site = Site::new("[gateway]\nsocket = 'm'");
    site.write("confined.py", include_str!("handlers/confined.py"));
    let mut serve = site.command(&["serve", ".", "--listen", "127.0.0.1:0"]);
    serve.current_dir(site.dir());
    let _host = site.start(serve);
    let attach = |limit: &str| {
        let mut command = std::process::Command::new("prlimit");
        command.args([limit, "python3", "-Bc", "import confined; confined.attach()"]);
        Ran::of(command.current_dir(site.dir())).code
    };
    assert_eq!([attach("--locks=1"), attach("--locks=0")], [Some(0), Some(1)]);
}

#[tokio::test]
async fn a_module_serves_under_the_turns_identity_and_no_other() {
    let site = cast(Site::new("[gateway]\nsocket = 'm'"));
    site.write(
        "endpoints/e.json",
        endpoint("SET", "/tallies", "Tally.add", json!({"agent": "echo", "errors": ["full"]})),
    );
    let mut serve = site.command(&["serve", ".", "--listen", "127.0.0.1:0"]);
    serve.current_dir(site.dir());
    let stage = Stage { host: site.start(serve), site };
    assert_eq!(
        std::fs::metadata(stage.site.path("m")).unwrap().permissions().mode() & 0o777,
        0o600
    );
    let request = call("SET", "/agents/echo/tallies", json!({"value": 5}))
        .header("Authorization", "Bearer hunter2");
    let send = async || {
        stage
            .connect("writer")
            .await
            .exchange(&request.to_request(&stage.credentials("writer")).unwrap())
            .await
            .unwrap()
    };
    assert_eq!(send().await.gist(), "503 worker-unavailable");

    let (mut module, register) = Module::attach(&stage, &Value::Null).await;
    let (declared, schemas) = (&register["endpoints"][0], &register["schemas"]);
    assert_eq!(declared["handler_reference"], "Tally.add");
    assert_eq!(
        schemas[declared["input_schema_ref"].as_str().unwrap().trim_start_matches("#/schemas/")]["type"],
        "object"
    );

    let (reply, old_turn) = tokio::join!(send(), async {
        let request = module.hear().await.unwrap();
        assert_eq!(
            [&request["envelope"]["agent_id"], &request["envelope"]["input"]],
            [&json!(stage.id("writer")), &json!({"value": 5})]
        );
        assert!(!request.to_string().contains("hunter2"));
        let id = request["request_id"].clone();
        let put = json!({"type": "operation", "request_id": id, "operation_id": 1, "op": "state_put", "key": "k", "value": 5});
        assert_eq!(
            module.ask(put).await,
            json!({"type": "operation_result", "request_id": id, "operation_id": 1, "value": null})
        );
        module.say(json!({"type": "response", "request_id": id, "envelope": {"status": 200, "body": {"total": 5}}})).await;
        id
    });
    assert_eq!(reply.ok(), json!({"total": 5}));

    let (reply, ()) = tokio::join!(send(), async {
        let id = module.hear().await.unwrap()["request_id"].take();
        module.say(json!({"type": "response", "request_id": id, "envelope": {"endpoint_error": {"code": "full", "message": "no room"}}})).await;
    });
    assert_eq!(reply.gist(), "422 full");

    for overreach in [
        json!({"type": "operation", "request_id": old_turn, "operation_id": 1, "op": "state_get", "key": "k"}),
        json!({"type": "sign_request", "operation_id": "1", "data_b64": "AA"}),
    ] {
        let (reply, heard) = tokio::join!(send(), async {
            module.hear().await.unwrap();
            module.say(overreach).await;
            module.hear().await
        });
        assert_eq!((reply.gist().as_str(), heard), ("500 internal-error", None));
        let resumed;
        (module, resumed) = Module::attach(&stage, &register["manifest_hash"]).await;
        assert_eq!(resumed["type"], "register_resume");
    }
}

/// The reference implementation's modules refuse all endpoints if they lack one, and never connect again.
#[tokio::test]
async fn a_reference_module_gets_only_its_endpoints_and_stays_through_a_reload_and_a_late_answer() {
    const SOCKET: &str = "[gateway]\nsocket = 'm'\n";
    let site = cast(Site::new(&format!("{SOCKET}modules = {{ mod_go = ['Go.'] }}")));
    site.write("endpoints/a.json", endpoint("SET", "/a", "Py.a", json!({})));
    site.write("endpoints/b.json", endpoint("SET", "/b", "Go.b", json!({})));
    let mut serve = site.command(&["serve", ".", "--listen", "127.0.0.1:0"]);
    serve.current_dir(site.dir());
    let stage = Stage { host: site.start(serve), site };
    let greet = async |id: &str| {
        let mut module = Module::connect(&stage).await;
        let hello = json!({"type": "hello", "gateway_versions": ["1.0"], "module": {"id": id}, "capabilities": ["registered_function"]});
        module.ask(hello).await;
        let paths = each(&module.hear().await.unwrap()["endpoints"], "path");
        (module, paths)
    };
    assert_eq!(greet("mod_go").await.1, json!(["/b"]));
    let (mut module, paths) = greet("mod_python").await;
    assert_eq!(paths, json!(["/a", "/b"]));
    module
        .say(json!({"type": "register_ack", "ok": false, "errors": [{"endpoint": "SET /b"}]}))
        .await;
    assert_eq!(module.hear().await, None);
    let (mut module, paths) = greet("mod_python").await;
    assert_eq!(paths, json!(["/a"]));
    module.say(json!({"type": "register_ack", "ok": true, "resolved": ["SET /a"]})).await;
    module.ask(json!({"type": "ping"})).await;

    stage.configure(SOCKET).await;
    let answer = |request: &Value| json!({"type": "response", "request_id": request["request_id"], "envelope": {"body": {}}});
    let hurried = stage.call_with("writer", ("TTL", "1000"), ("SET", "/a"), json!({}));
    let (reply, late) = tokio::join!(hurried, module.hear());
    assert_eq!(reply.response().status, 408);
    module.say(answer(&late.unwrap())).await;
    let (reply, ()) = tokio::join!(stage.call("writer", "SET", "/a", json!({})), async {
        let request = module.hear().await.unwrap();
        module.say(answer(&request)).await;
    });
    reply.ok();
    std::fs::remove_dir_all(stage.site.path("endpoints")).unwrap();
    stage.configure("").await;
    assert_eq!(module.hear().await, None);
}
