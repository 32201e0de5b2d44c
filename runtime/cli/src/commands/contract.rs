//! `agtp-host contract`: a negotiated contract becomes an endpoint for every caller.

use std::{
    fs::{self, OpenOptions},
    io::Write,
    path::{Path, PathBuf},
};

use agtp_client::Call;
use agtp_model::AgentName;
use agtp_server::{Deployment, read_document};
use clap::Subcommand;
use serde_json::{Value, json};

use crate::{connect, output::Output, stop::Stop};

#[derive(Subcommand)]
pub(crate) enum Contract {
    /// Put a contract's endpoint in the manifest, for every caller, until it is withdrawn
    Publish(Published),
    /// End a published contract
    Withdraw(Published),
    /// Write a contract out as a recipe and an endpoint file. Nothing is overwritten
    Export {
        /// Its synthesis_id
        id: String,
        /// The deployment folder, whose host must be running
        #[arg(long)]
        dir: PathBuf,
        /// What to call the recipe and the file [default: its verb and path]
        #[arg(long)]
        name: Option<AgentName>,
        /// Write into this folder [default: the deployment's]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
pub(crate) struct Published {
    /// Its synthesis_id
    id: String,
    #[command(flatten)]
    host: connect::HostFlags,
}

impl Published {
    async fn send(self, method: &str, output: Output) -> Result<(), Stop> {
        let path = format!("/hosting/contracts/{}", agtp_model::encode_segment(self.id.trim()));
        let answer = connect::ask(&self.host.admin_client()?, method, &path, &json!({})).await?;
        output.result(&answer, || {
            let [id, verb, path] = [
                &answer["synthesis_id"],
                &answer["endpoint"]["method"],
                &answer["endpoint"]["path"],
            ]
            .map(crate::output::text);
            vec![if method == "PUBLISH" {
                format!("published {verb} {path} as {id}")
            } else {
                format!("withdrew {id}")
            }]
        });
        Ok(())
    }
}

impl Contract {
    pub(super) async fn run(self, output: Output) -> Result<(), Stop> {
        let (id, dir, name, out) = match self {
            Self::Publish(contract) => return contract.send("PUBLISH", output).await,
            Self::Withdraw(contract) => return contract.send("REVOKE", output).await,
            Self::Export { id, dir, name, out } => (id, dir, name, out),
        };
        let deployment = Deployment::open(&dir)?;
        let inspect = Call::new("INSPECT", "/".parse()?)
            .json(&json!({"target": "contract", "synthesis_id": id.trim()}));
        let mut contract =
            connect::local(&deployment, "operator")?.send(&inspect).await?.success()?.json()?;
        let mut endpoint = contract["endpoint"].take();
        let mut recipe = contract["recipe"].take();
        if !endpoint.is_object() || !recipe.is_object() {
            return Err(Stop::Failed("the host does not show this contract's recipe; the agent operator needs inspect:all".to_owned()));
        }
        // A proposer chose the action, and it is about to be a file's name.
        let name = name.map_or_else(
            || endpoint["action"].as_str().unwrap_or_default().parse::<AgentName>(),
            Ok,
        );
        let name = name.map_err(|_| {
            Stop::Usage("its verb and path make no file name; give --name".to_owned())
        })?;
        recipe["name"] = name.as_str().into();
        declare(&mut endpoint, name.as_str());

        let (recipes_file, out) = match out {
            Some(out) => (out.join("agtp-recipes.toml"), out),
            None => (deployment.recipes_file()?, dir),
        };
        let endpoint_file = out.join("endpoints").join(format!("{name}.json"));
        let text = recipes_with(&recipes_file, recipe)?;
        let unwritable = |path: &Path, cause| {
            Stop::Failed(format!(
                "cannot write {} ({cause}); give another --name or --out",
                path.display()
            ))
        };
        let create = || {
            fs::create_dir_all(out.join("endpoints"))?;
            writeln!(
                OpenOptions::new().write(true).create_new(true).open(&endpoint_file)?,
                "{endpoint:#}"
            )
        };
        create().map_err(|cause| unwritable(&endpoint_file, cause))?;
        replace(&recipes_file, &text).map_err(|cause| {
            let _ = fs::remove_file(&endpoint_file);
            unwritable(&recipes_file, cause)
        })?;
        output.result(&json!({"recipe": name, "recipes_file": recipes_file, "endpoint_file": endpoint_file}), || {
            vec![
                format!("wrote {}, and the recipe {name} into {}", endpoint_file.display(), recipes_file.display()),
                "Read them, since the contract's holder wrote the description. Then run `check`, and send the host SIGHUP.".to_owned(),
            ]
        });
        Ok(())
    }
}

/// From a definition as the manifest shows it to one as a file gives it.
fn declare(endpoint: &mut Value, recipe: &str) {
    let whole = endpoint["path"].as_str().unwrap_or_default().to_owned();
    let (agent, below) = agtp_model::Path::split_agent(&whole);
    endpoint["agent"] = json!(agent);
    endpoint["path"] = below.into();
    endpoint["tier"] = Value::Null;
    endpoint["handler"] = json!({"type": "composition", "recipe": recipe});
    endpoint
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|_, value| !value.is_null()));
}

/// The file's own text, comments and all, with one more recipe.
fn recipes_with(file: &Path, recipe: Value) -> Result<String, Stop> {
    let mut text = String::new();
    let name = recipe["name"].clone();
    if file.exists() {
        if read_document(file)?["recipe"]
            .as_array()
            .is_some_and(|recipes| recipes.iter().any(|other| other["name"] == name))
        {
            return Err(Stop::Failed(format!(
                "{} has a recipe {name} already; give another --name",
                file.display()
            )));
        }
        text = agtp_server::read_text(file)? + "\n";
    }
    let unfit = |cause: &dyn std::fmt::Display| {
        Stop::Failed(format!(
            "the recipe cannot be added to {} ({cause}); give --out",
            file.display()
        ))
    };
    text += &toml::to_string(&json!({"recipe": [recipe]})).map_err(|cause| unfit(&cause))?;
    text.parse::<toml::Table>().map_err(|cause| unfit(&cause.message()))?;
    Ok(text)
}

/// A failure leaves the old file as it was.
fn replace(file: &Path, text: &str) -> std::io::Result<()> {
    let file = &fs::canonicalize(file).unwrap_or(file.to_owned());
    let draft = file.with_extension("toml.tmp");
    fs::write(&draft, text)?;
    fs::metadata(file).map_or(Ok(()), |old| fs::set_permissions(&draft, old.permissions()))?;
    fs::rename(draft, file)
}
