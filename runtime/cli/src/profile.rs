//! A profile: one file with a host's address, what to trust there, and an agent's key.

use std::{
    fs,
    path::{Path, PathBuf},
};

use agtp_client::Credentials;
use agtp_model::{AgentId, AgentName, PublicKey, ScopeSet, SecretKey};
use agtp_server::{read_text, replace_file};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::stop::Stop;

const OWNER_ONLY: u32 = 0o600;

/// Where a host is, and how to know it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Trust {
    pub(crate) address: String,
    /// The host's certificate, or its authority's, in PEM. Without it, the system's roots are trusted.
    pub(crate) ca: Option<String>,
    #[serde(default)]
    pub(crate) signing_keys: Vec<PublicKey>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Profile {
    #[serde(flatten)]
    pub(crate) host: Trust,
    pub(crate) name: AgentName,
    pub(crate) agent_id: AgentId,
    pub(crate) scope: ScopeSet,
    pub(crate) tenant: Option<AgentName>,
    #[serde(default)]
    pub(crate) admin: bool,
    private_key: String,
}

/// The key of a tenant's remote workers. It is no agent's.
#[derive(Deserialize)]
pub(crate) struct WorkerProfile {
    #[serde(flatten)]
    pub(crate) host: Trust,
    pub(crate) tenant: AgentName,
    private_key: String,
}

/// A key that is about to be given to an agent. It is on disk before the host hears of it, so that no
/// failure can lose it, and the next try uses it again.
pub(crate) struct NewProfile {
    path: PathBuf,
    host: Trust,
    key: SecretKey,
}

impl Profile {
    pub(crate) fn read(path: &Path) -> Result<Self, Stop> {
        read(path).map_err(|fault| match WorkerProfile::read(path) {
            Ok(_) => Stop::Usage(format!(
                "{} is a remote worker's profile, which only `agtp-host worker` takes; give an agent's or an administrator's",
                path.display()
            )),
            Err(_) => fault,
        })
    }

    pub(crate) fn credentials(&self, by_certificate: bool) -> Result<Credentials, Stop> {
        let key = read_key(&self.private_key)?;
        Ok(match by_certificate {
            true => Credentials::certificate(self.agent_id, self.scope.clone(), key),
            false => Credentials::signing(self.agent_id, self.scope.clone(), &key),
        })
    }
}

impl WorkerProfile {
    pub(crate) fn read(path: &Path) -> Result<Self, Stop> {
        match read::<Profile>(path) {
            Ok(_) => Err(Stop::Usage(format!(
                "{} is an agent's profile; make a worker's with `agtp-host worker add`",
                path.display()
            ))),
            Err(_) => read(path),
        }
    }

    pub(crate) fn key(&self) -> Result<SecretKey, Stop> {
        read_key(&self.private_key)
    }
}

impl NewProfile {
    /// It overwrites no file but the profile that has `replaces` as its agent's id.
    pub(crate) fn begin(
        path: PathBuf,
        host: Trust,
        replaces: Option<AgentId>,
    ) -> Result<Self, Stop> {
        if path.exists()
            && Profile::read(&path).ok().is_none_or(|old| Some(old.agent_id) != replaces)
        {
            return Err(Stop::Usage(format!(
                "{} exists; give --profile-out another name",
                path.display()
            )));
        }
        let draft = draft_of(&path);
        if !draft.exists() {
            replace_file(&draft, &SecretKey::generate().to_pem(), OWNER_ONLY)?;
        }
        let key = SecretKey::from_pem(&read_text(&draft)?)
            .map_err(|cause| Stop::Usage(format!("{} is {cause}; remove it", draft.display())))?;
        Ok(Self { path, host, key })
    }

    pub(crate) fn public_key(&self) -> PublicKey {
        self.key.public_key()
    }

    /// Writes the profile of the agent in the host's answer, and returns that answer with its path.
    pub(crate) fn finish(self, answer: Result<Value, agtp_client::Error>) -> Result<Value, Stop> {
        let draft = draft_of(&self.path);
        let mut agent = match answer {
            Ok(agent) => agent,
            Err(agtp_client::Error::Refused(failure))
                if failure.status < 500 && failure.status != 401 =>
            {
                fs::remove_file(draft)?;
                return Err(agtp_client::Error::Refused(failure).into());
            }
            Err(cause) => {
                let draft = draft.display();
                return Err(Stop::Failed(format!(
                    "{cause}. The new key is kept in {draft}, and the same command uses it again"
                )));
            }
        };
        let mut fields = serde_json::json!(self.host);
        for field in ["name", "agent_id", "scope", "tenant", "admin"] {
            agent.get(field).inspect(|value| fields[field] = (*value).clone());
        }
        fields["private_key"] = self.key.to_pem().to_string().into();
        replace_file(&self.path, &format!("{fields:#}\n"), OWNER_ONLY)?;
        fs::remove_file(draft)?;
        agent["profile"] = self.path.display().to_string().into();
        Ok(agent)
    }
}

pub(crate) fn path_from_environment() -> Option<PathBuf> {
    std::env::var_os("AGTP_PROFILE").filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<T, Stop> {
    // Only the place is told, since serde's own words may quote the key.
    serde_json::from_str(&read_text(path)?).map_err(|cause| {
        Stop::Usage(format!(
            "{}:{}: this is no whole profile; get it again from whoever gave it to you, or make one with --profile-out",
            path.display(),
            cause.line()
        ))
    })
}

fn read_key(pem: &str) -> Result<SecretKey, Stop> {
    SecretKey::from_pem(pem).map_err(|cause| {
        Stop::Usage(format!("the profile's private_key is {cause}; get the profile again"))
    })
}

fn draft_of(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(".next.key");
    name.into()
}
