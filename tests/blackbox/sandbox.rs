//! What the host's child processes can reach.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    process::Command,
};

use serde_json::{Value, json};

use crate::harness::*;

const GRANTS: &str =
    "env = { GIVEN = '${SECRET}', TRACE = '1' }\nread = ['library']\nwrite = ['outbox']\n";
const ALLOWED: [&str; 6] = [
    "read granted",
    "run a program",
    "use the network",
    "write granted",
    "write home",
    "write temporary",
];

fn site(python: &str, more: &str) -> Site {
    let site = cast(Site::new(&format!("[gateway]\nsocket = 'm'\n[python]\n{python}{more}")));
    site.write("handlers/confined.py", include_str!("handlers/confined.py"));
    site.write("endpoints/e.json", endpoint("QUERY", "/limits", "confined.handle", json!({})));
    for file in ["library/book", "outbox/old", "notes.txt"] {
        site.write(file, "text");
    }
    site
}

/// From inside the folder, since a socket's path may have only 108 bytes.
fn serve(site: Site, mut command: Command) -> Stage {
    command.args(["serve", ".", "--listen", "127.0.0.1:0"]).current_dir(site.dir());
    command.env("SECRET", "hunter2");
    Stage { host: site.start(command), site }
}

fn start(site: Site) -> Stage {
    let command = site.command(&[]);
    serve(site, command)
}

async fn report(stage: &Stage) -> Value {
    stage.call("reader", "QUERY", "/limits", Value::Null).await.ok()
}

fn confined() -> Value {
    json!({"allowed": ALLOWED, "has_capabilities": false, "no_new_privs": true, "given": 7,
        "has_the_hosts_secret": false, "uid": rustix::process::geteuid().as_raw()})
}

#[tokio::test]
async fn a_python_handler_reaches_only_what_is_granted() {
    if !has("python3", "-V") {
        return;
    }
    let stage = start(site(GRANTS, ""));
    assert_eq!(report(&stage).await, confined());
    for (deed, remedy) in [
        ("variable", "[python] env"),
        ("file", "[python] read or write"),
        ("quote", "cause=\"ValueError: a bad key"),
    ] {
        assert_eq!(
            stage.call("reader", "QUERY", "/limits", json!({"value": deed})).await.raw().status,
            500
        );
        until(async || stage.site.log().contains(remedy)).await;
    }
    until(async || stage.site.log().contains("it was given …")).await;
    assert!(!stage.site.log().contains("hunter2"));

    let count =
        |folder| fs::read_dir(stage.site.path(".scratch/python").join(folder)).unwrap().count();
    assert_eq!(["home", "tmp"].map(count), [1, 1]);
    drop(stage.host);
    let stage = start(stage.site);
    let count =
        |folder| fs::read_dir(stage.site.path(".scratch/python").join(folder)).unwrap().count();
    assert_eq!(["home", "tmp"].map(count), [1, 0]);
}

/// It also shows that each of the tries can succeed.
#[tokio::test]
async fn with_the_sandbox_off_only_the_environment_and_the_capabilities_are_withheld() {
    if !has("python3", "-V") {
        return;
    }
    let stage = start(site(&GRANTS.replace(", TRACE = '1'", ""), "[sandbox]\nmode = 'off'"));
    let mut seen = report(&stage).await;
    let allowed = seen["allowed"].take();
    assert_eq!(with(seen, json!({})), with(confined(), json!({"allowed": null})));
    // Without its capabilities, root cannot read the environment of a process that has them.
    assert!(allowed.as_array().unwrap().len() >= 20, "{allowed}");
}

#[tokio::test]
#[cfg(feature = "mcp")]
async fn an_mcp_server_reaches_what_is_granted_and_the_files_in_its_arguments() {
    if !has("python3", "-V") {
        return;
    }
    let site = site(GRANTS, "");
    site.agent("box", &["--kind", "mcp"]);
    site.write("named.txt", "named");
    let args =
        "['handlers/confined.py', 'named.txt', 'keys/signing.key', '--store=data', '.', '/']";
    site.write(
        "agents/box.host.toml",
        format!("kind = 'mcp'\n[settings]\ncommand = 'python3'\nargs = {args}\n{GRANTS}"),
    );
    let stage = start(site);
    // Its first start comes before the socket is there.
    let file = stage.site.path("outbox/report");
    fs::remove_file(&file).unwrap();
    until(async || file.exists()).await;
    let seen: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    assert_eq!(seen, with(confined(), json!({"arg": "named"})));
}

#[test]
fn no_grant_may_hold_a_key_even_by_a_link() {
    let site = site("", "");
    let vault = tempfile::tempdir().unwrap();
    fs::copy(site.path("keys/signing.key"), vault.path().join("key")).unwrap();
    fs::remove_file(site.path("keys/signing.key")).unwrap();
    symlink(vault.path().join("key"), site.path("keys/signing.key")).unwrap();
    symlink("keys", site.path("shortcut")).unwrap();
    let vault = vault.path().to_str().unwrap();
    for (list, path, words) in [
        ("read", "/", "keeps keys"),
        ("read", ".", "keeps keys"),
        ("write", "data", "keeps keys"),
        ("read", "agents/writer.key", "keeps keys"),
        ("read", "shortcut", "keeps keys"),
        ("read", vault, "keeps keys"),
        ("write", "nowhere", "make it first"),
    ] {
        site.write(
            "agtp-server.toml",
            format!("[python]\ninterpreter = 'sh'\n{list} = ['{path}']"),
        );
        assert_will_not_serve(&site, &["agtp-server.toml:3", words]);
    }
}

#[test]
fn where_the_kernel_cannot_confine_no_child_starts() {
    if !has("python3", "-V") || !has("strace", "-V") {
        return;
    }
    let site = site("", "");
    let check = |answer: &str| {
        let mut command = Command::new("strace");
        command.args(["-f", "-o", "/dev/null", "-e", "trace=landlock_create_ruleset", "-e"]);
        command.arg(format!("inject=landlock_create_ruleset:{answer}")).arg(&site.program);
        Ran::of(command.args(["check", "."]).current_dir(site.dir()))
    };
    // No Landlock, and a Landlock that cannot hold back signals.
    for answer in ["error=ENOSYS", "retval=5"] {
        let ran = check(answer);
        let said = ran.stdout + &ran.stderr;
        assert!(ran.code != Some(0) && said.contains("[sandbox] mode = \"off\""), "{said}");
    }
    site.write("agtp-server.toml", "[sandbox]\nmode = 'off'");
    assert_eq!(check("error=ENOSYS").code, Some(0));
}

/// The host runs as the production unit would have it.
#[tokio::test]
async fn a_worker_of_another_user_has_none_of_the_hosts_ambient_capabilities() {
    if !rustix::process::geteuid().is_root() {
        return skip("root");
    } else if !has("/usr/bin/python3", "-V") || !has("setpriv", "-V") {
        return;
    }
    let site = site(GRANTS, "interpreter = '/usr/bin/python3'\nuid = 4482\ngid = 4482\n");
    // In a folder that other users can get to.
    let open = tempfile::tempdir().unwrap();
    let script = r#"cp -a "$1"/. "$2" && cp "$3" "$2/program" && chown -R 4481:4481 "$2" && chmod 711 "$2" && chmod 777 "$2/outbox""#;
    let mut copy = Command::new("sh");
    copy.args(["-c", script, "sh"]).args([site.dir(), open.path(), &site.program]);
    assert_eq!(Ran::of(&mut copy).code, Some(0));
    let mut command = Command::new("setpriv");
    let capabilities = "+setuid,+setgid,+kill";
    command.args(["--reuid=4481", "--regid=4481", "--clear-groups", "--inh-caps", capabilities]);
    command.args([
        "--ambient-caps",
        capabilities,
        "./program",
        "serve",
        ".",
        "--listen",
        "127.0.0.1:0",
    ]);
    command.current_dir(open.path()).env("SECRET", "hunter2").env("PATH", "/usr/bin:/bin");
    let stage = Stage { host: site.start(command), site };
    assert_eq!(report(&stage).await, with(confined(), json!({"uid": 4482})));
}

#[tokio::test]
async fn shims_editable_packages_and_user_packages_need_no_setting() {
    let Some(python) = python_with("venv") else { return };
    let (site, elsewhere) = (Site::new("[python]\ninterpreter = 'shimmed'"), Site::new(""));
    let mut venv = Command::new(python);
    venv.args(["-m", "venv", "--without-pip", "--system-site-packages"])
        .arg(elsewhere.path("pyenv/versions/one"));
    assert_eq!(Ran::of(&mut venv).code, Some(0));
    let version = fs::read_dir(elsewhere.path("pyenv/versions/one/lib"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .file_name();
    let packages = format!("lib/{}/site-packages", version.display());
    elsewhere.write(
        &format!("pyenv/versions/one/{packages}/editable.pth"),
        elsewhere.path("source").display(),
    );
    elsewhere.write("source/edited.py", "");
    elsewhere.write(&format!("home/.local/{packages}/personal.py"), "");
    let real = elsewhere.path("pyenv/versions/one/bin/python");
    elsewhere.write("pyenv/shims/shimmed", format!("#!/bin/sh\nexec {} \"$@\"\n", real.display()));
    fs::set_permissions(elsewhere.path("pyenv/shims/shimmed"), fs::Permissions::from_mode(0o755))
        .unwrap();

    site.write("handlers/uses.py", "import edited, personal\ndef them(cx):\n    return 1\n");
    site.write("endpoints/e.json", endpoint("QUERY", "/one", "uses.them", json!({})));
    let mut command = site.command(&[]);
    let path =
        format!("{}:{}", elsewhere.path("pyenv/shims").display(), std::env::var("PATH").unwrap());
    command.env("PATH", path).env("HOME", elsewhere.path("home"));
    assert_eq!(serve(site, command).call("operator", "QUERY", "/one", Value::Null).await.ok(), 1);
}

/// Each installs a local package into its cache, and runs the program in it.
#[tokio::test]
#[cfg(feature = "mcp")]
async fn uvx_and_npx_need_no_setting() {
    let Some(python) = python_with("uv").filter(|_| has("npx", "--version")) else { return };
    let site = Site::new("");
    site.write(
        "node-tool/package.json",
        json!({"name": "node-tool", "version": "1.0.0", "bin": "main.js"}),
    );
    site.write("node-tool/main.js", "#!/usr/bin/env node\nconsole.error('npx ran it')");
    let info = "python_tool-1.0.dist-info";
    for (file, text) in [
        ("METADATA", "Metadata-Version: 2.1\nName: python-tool\nVersion: 1.0\n"),
        ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        ("RECORD", ""),
        ("entry_points.txt", "[console_scripts]\npython-tool = python_tool:main\n"),
    ] {
        site.write(&format!("{info}/{file}"), text);
    }
    site.write("python_tool.py", "def main():\n    return 'uvx ran it'\n");
    let wheel = "python_tool-1.0-py3-none-any.whl";
    let mut zip = Command::new(&python);
    zip.args(["-m", "zipfile", "-c", wheel, info, "python_tool.py"]).current_dir(site.dir());
    let mut pack = Command::new("tar");
    pack.args(["-czf", "node-tool.tgz", "node-tool"]).current_dir(site.dir());
    assert_eq!([Ran::of(&mut zip).code, Ran::of(&mut pack).code], [Some(0); 2]);

    let uvx = std::path::Path::new(&python).with_file_name("uvx");
    for (name, settings) in [
        (
            "uvx",
            json!({"command": uvx, "args": ["--offline", "--from", format!("./{wheel}"), "python-tool"]}),
        ),
        // With the `env` that earlier versions needed.
        (
            "npx",
            json!({"command": "npx", "args": ["--offline", "--yes", "--package", "./node-tool.tgz", "node-tool"],
            "env": {"PATH": "${PATH}", "HOME": "${HOME}"}}),
        ),
    ] {
        site.agent(name, &["--kind", "mcp"]);
        let hosting = toml::to_string(&json!({"kind": "mcp", "settings": settings})).unwrap();
        site.write(&format!("agents/{name}.host.toml"), hosting);
    }
    let stage = Stage::on(site);
    until(async || ["uvx ran it", "npx ran it"].iter().all(|said| stage.site.log().contains(said)))
        .await;
}
