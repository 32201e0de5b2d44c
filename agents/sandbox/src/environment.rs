//! A child's environment: a few of the host's variables, and those that its settings declare.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{Launcher, Mode, scratch::Scratch};

/// Passed on, as are the locale's `LC_` variables and the proxies.
const INHERITED: [&str; 6] = ["PATH", "LANG", "LANGUAGE", "TZ", "TZDIR", "PYENV_VERSION"];
/// In either case.
const PROXIES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];
/// Passed on, and what they name may be read.
pub(crate) const CERTIFICATE_PATHS: [&str; 5] = [
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
];
/// Shorter values would be found in any text.
const SECRET_BYTES_MIN: usize = 6;

/// The values of a child's environment that must not reach the log.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// What a child has printed, as text that the log may have.
    pub fn mask(&self, printed: &[u8]) -> String {
        let text = String::from_utf8_lossy(printed).into_owned();
        self.0.iter().fold(text, |text, secret| text.replace(secret, "…"))
    }
}

impl Launcher {
    /// What to keep out of the log.
    pub fn secrets(&self) -> Secrets {
        let is_secret =
            |name: &str| self.budget().is_some() || (!name.ends_with("PATH") && name != "HOME");
        let declared = self.env.iter().filter(|(name, _)| is_secret(name));
        let proxies = env::vars_os().filter(|(name, _)| is_a_proxy(&name.to_string_lossy()));
        let with_passwords =
            proxies.filter_map(|(_, url)| url.into_string().ok()).filter(|url| url.contains('@'));
        let all = declared.map(|(_, value)| value.clone()).chain(with_passwords);
        // What a child prints is masked line by line.
        let lines = all.flat_map(|value| Vec::from_iter(value.lines().map(String::from)));
        let mut lines =
            Vec::from_iter(lines.filter(|line| line.len() >= SECRET_BYTES_MIN).flat_map(spellings));
        // One that is part of another must not break that up, and leave its rest to be read.
        lines.sort_by_key(|line| Reverse(line.len()));
        Secrets(lines)
    }

    /// Gives it one more variable, of the host's own making.
    #[must_use]
    pub fn with_variable(mut self, name: &str, value: String) -> Self {
        self.added_env.insert(name.to_owned(), value);
        self
    }

    pub(crate) fn environment(&self, scratch: &Scratch) -> BTreeMap<String, OsString> {
        let is_inherited = |name: &str| {
            INHERITED.contains(&name)
                || CERTIFICATE_PATHS.contains(&name)
                || name.starts_with("LC_")
                || is_a_proxy(name)
        };
        let hosts =
            env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        let mut all = BTreeMap::from_iter(hosts.filter(|(name, _)| is_inherited(name)));
        let user_base = python_user_base().filter(|_| self.budget().is_none());
        all.extend(user_base.map(|base| ("PYTHONUSERBASE".to_owned(), base.into())));
        let stated = self.env.iter().chain(&self.added_env);
        all.extend(stated.map(|(name, value)| (name.clone(), value.into())));
        for (name, own) in [("HOME", &scratch.home), ("TMPDIR", &scratch.temporary)] {
            if !all.get(name).is_some_and(|declared| self.can_use(Path::new(declared))) {
                all.insert(name.to_owned(), own.into());
            }
        }
        all
    }

    /// A home folder of which nothing is granted would only make the child fail.
    fn can_use(&self, folder: &Path) -> bool {
        let mut granted = self.read.iter().chain(&self.write);
        let folder = self.sandbox.folder.join(folder);
        self.sandbox.mode == Mode::Off
            || granted.any(|path| path.starts_with(&folder) || folder.starts_with(path))
    }
}

/// A value as it is, and as JSON and the languages' own quoting write it.
fn spellings(value: String) -> BTreeSet<String> {
    let escaped = value.replace('\\', "\\\\").replace('\t', "\\t");
    let json = escaped.replace('"', "\\\"");
    let in_ascii = json.encode_utf16().map(|unit| match u8::try_from(unit) {
        Ok(byte @ ..0x7f) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    });
    BTreeSet::from([in_ascii.collect(), json, escaped.replace('\'', "\\'"), escaped, value])
}

/// Reads `env`, in which `${NAME}` is a variable of the host's.
pub(crate) fn declared(table: &Value) -> Result<BTreeMap<String, String>, String> {
    let variables = agtp_model::fill_table("env", table, |name| env::var(name).ok())
        .map_err(|cause| cause.to_string())?;
    variables.keys().try_for_each(|name| check_spelling(name)).map(|()| variables)
}

/// The shell that starts a child would drop any other name.
fn check_spelling(name: &str) -> Result<(), String> {
    let is_fit = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    is_fit.then_some(()).ok_or_else(|| {
        format!("{} is not a variable's name; use letters, digits and _", agtp_model::quote(name))
    })
}

/// Refuses a name that a tenant may not give to a variable. Some decide what its workers are granted,
/// and others would run its code in the shell that starts them, before they are under their limits.
pub fn check_variable_name(name: &str) -> Result<(), String> {
    const TAKEN: [&str; 13] = [
        "ENV",
        "HOME",
        "IFS",
        "LANG",
        "LANGUAGE",
        "LOCPATH",
        "NLSPATH",
        "NODE_OPTIONS",
        "NODE_PATH",
        "PATH",
        "PS4",
        "SHELLOPTS",
        "TMPDIR",
    ];
    const TAKEN_PREFIXES: [&str; 8] =
        ["BASH", "GCONV_", "GLIBC_", "LC_", "LD_", "MALLOC_", "PYENV_", "PYTHON"];
    check_spelling(name)?;
    if TAKEN.iter().chain(&CERTIFICATE_PATHS).any(|taken| *taken == name)
        || TAKEN_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    {
        return Err(format!("{name} decides how workers are started; choose another name"));
    }
    Ok(())
}

/// Where `pip install --user` has put packages, if it has. Python would look in the child's new home.
pub(crate) fn python_user_base() -> Option<PathBuf> {
    let stated = env::var_os("PYTHONUSERBASE").map(PathBuf::from);
    let base = stated.or_else(|| Some(env::home_dir()?.join(".local")))?;
    crate::installation::site_packages(&base).next().map(|_| base.clone())
}

fn is_a_proxy(name: &str) -> bool {
    PROXIES.iter().any(|proxy| proxy.eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_secret_is_masked_as_python_and_json_quote_it() {
        let secrets = super::Secrets(Vec::from_iter(super::spellings(r#"p"a'ss\é"#.to_owned())));
        for printed in [r#"p"a'ss\é"#, r#"p"a\'ss\\é"#, r#"p\"a'ss\\é"#, r#"p\"a'ss\\\u00e9"#] {
            assert_eq!(secrets.mask(printed.as_bytes()), "…");
        }
    }
}
