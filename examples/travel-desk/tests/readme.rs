//! Runs the README's commands against the built program.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
};

struct Serving(Child);

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn shell(arguments: &str, folder: &Path) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("exec \"$0\" {arguments}"), env!("CARGO_BIN_EXE_travel-desk")]);
    command.current_dir(folder);
    command
}

#[test]
fn the_readme_books_a_trip() {
    let folder = tempfile::tempdir().unwrap();
    let (mut host, mut printed) = (None, String::new());
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("site");
    assert!(Command::new("cp").arg("-r").arg(files).arg(folder.path()).status().unwrap().success());
    for arguments in
        include_str!("../README.md").lines().filter_map(|line| line.strip_prefix("travel-desk "))
    {
        if arguments.starts_with("serve") {
            std::fs::write(
                folder.path().join("site/agents/hotel.host.toml"),
                "kind = 'hotel'\n[settings]\nrooms = 2",
            )
            .unwrap();
            let serve = shell(&format!("{arguments} --listen 127.0.0.1:0"), folder.path())
                .stdout(Stdio::piped())
                .spawn();
            let Serving(process) = host.insert(Serving(serve.unwrap()));
            BufReader::new(process.stdout.take().unwrap()).read_line(&mut printed).unwrap();
        } else {
            let output = shell(arguments, folder.path()).output().unwrap();
            assert_eq!(
                output.status.success(),
                !arguments.ends_with("# too dear"),
                "{arguments}: {output:?}"
            );
            printed += &String::from_utf8_lossy(&output.stdout);
        }
    }
    // The recipe's second room is the hotel's last, which it has only if the first was given back.
    for expected in
        [r#""balance": 320"#, "\"undone\": [\n    1\n  ]", r#""balance": 230"#, "\nintact"]
    {
        assert!(printed.contains(expected), "{expected}: {printed}");
    }
}
