//! Packages, from the real `uv` and `npm`. Each comes from a server of the test's own.

use std::{fs, process::Command};

use super::*;

/// Serves the files of a folder on loopback, and returns its URL.
fn serve_folder(folder: std::path::PathBuf) -> String {
    use std::io::{BufRead, BufReader, Write};
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let head = Vec::from_iter(
                BufReader::new(&socket)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty()),
            );
            let Some((method, rest)) = head.first().and_then(|line| line.split_once(" /")) else {
                continue;
            };
            let found = fs::read(folder.join(rest.split(' ').next().unwrap()));
            let (status, body) = found.map_or((404, Vec::new()), |body| (200, body));
            let head = format!(
                "HTTP/1.1 {status} -\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            );
            let _ = socket
                .write_all(&[head.as_bytes(), if method == "HEAD" { &[] } else { &body }].concat());
        }
    });
    url
}

const MAKE_WHEEL: &str = r#"
import sys, zipfile
with zipfile.ZipFile(sys.argv[1], "w") as wheel:
    wheel.writestr("greeting.py", "WORD = 'from a wheel'")
    wheel.writestr("greeting-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
    wheel.writestr("greeting-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr("greeting-1.0.dist-info/RECORD", "")
"#;

#[tokio::test]
async fn python_packages_are_installed_once_for_a_list_and_for_that_tenant_alone() {
    let Some(python) = python_with("uv") else { return };
    let site = Site::new("");
    let mut serve = site.command(&["serve", "DIR", "--listen", "127.0.0.1:0"]);
    let uv =
        Ran::of(Command::new(&python).args(["-c", "import uv; print(uv.find_uv_bin())"])).stdout;
    let path = format!("{}:{}", std::env::var("PATH").unwrap(), uv.trim().trim_end_matches("/uv"));
    serve.env("PATH", path);
    let stage = Stage { host: site.start(serve), site };
    let [acme, other] = ["acme", "other"].map(|name| team(&stage, name, &[]));
    let wheel = "greeting-1.0-py3-none-any.whl";
    assert!(
        Command::new(python)
            .args(["-c", MAKE_WHEEL])
            .arg(acme.path(wheel))
            .status()
            .unwrap()
            .success()
    );
    let url = serve_folder(acme.path(""));
    let module = format!("{APP}\nfrom greeting import WORD as VERSION\n");

    acme.write("requirements.txt", format!("greeting @ {url}/greeting-2.0-py3-none-any.whl\n"));
    assert_refused(acme.deploy(&module), "requirements.txt were not installed");
    acme.write("requirements.txt", format!("\u{feff}agtp-host\r\ngreeting @ {url}/{wheel}\r\n"));
    acme.deploy(&module).json();
    fs::remove_file(acme.path(wheel)).unwrap();
    assert_refused(acme.deploy("def broken(:"), "app.py:1");
    acme.deploy(&format!("{module}# changed\n")).json();
    assert_eq!(visit(&acme, "acme-app")["version"], "from a wheel");
    assert_refused(other.deploy(&module), "No module named 'greeting'");
}

const NODE_APP: &str = r#"
import { Kind } from "agtp-host";
import { word } from "greeting";

export const app = new Kind("app").reading("QUERY", "/word", { description: "Says it." }, async () => {
  return `${word as string} ${process.env.TOKEN}`;
});
"#;

#[tokio::test]
async fn node_packages_are_installed_without_their_scripts() {
    if crate::languages::node_modules().is_none() || !has("npm", "--version") {
        return;
    }
    let stage = Stage::on(Site::new(""));
    let acme = Team::of_new_tenant(&stage.site, "acme", &[]);
    let scripts = json!({"postinstall": "echo 'export const word = 1' > index.js"});
    acme.write("package/package.json", json!({"name": "greeting", "version": "1.0.0", "type": "module", "main": "index.js", "scripts": scripts}));
    acme.write("package/index.js", "export const word = 'from npm';");
    assert!(
        Command::new("tar")
            .args(["czf", "greeting.tgz", "package"])
            .current_dir(acme.path(""))
            .status()
            .unwrap()
            .success()
    );
    let url = serve_folder(acme.path(""));
    acme.write("package.json", json!({"type": "module", "dependencies": {"agtp-host": "*", "greeting": format!("{url}/greeting.tgz")}}));
    acme.write("handlers/app.ts", NODE_APP);
    assert!(acme.set_secret("TOKEN", "a-secret"));
    acme.run(&["deploy"]).json();
    acme.run(&["agent", "new", "speaker", "--kind", "app"]).json();
    assert_eq!(
        acme.call("QUERY", "/agents/speaker/word", json!({})),
        (200, json!("from npm a-secret"))
    );
}
