//! What a change of catalog would do.

use std::{collections::BTreeSet, path::Path};

use agtp_core::{
    error::Error,
    files::{
        CONFIG_FILE, Config, Findings, MethodPolicy, MethodsSection, endpoint_paths, read_fields,
    },
    setup::{Recipes, read_catalog},
};
use agtp_model::{Catalog, Template};
use serde::Serialize;
use serde_json::Value;

/// How two catalogs differ, and what that breaks in a deployment.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct CatalogDiff {
    /// Verbs that only the new one has.
    pub added: BTreeSet<String>,
    /// Verbs that only the old one has.
    pub removed: BTreeSet<String>,
    /// Verbs that only the new one deprecates.
    pub newly_deprecated: BTreeSet<String>,
    /// Endpoint files whose verb is removed.
    pub endpoint_conflicts: Vec<String>,
    /// Endpoint files whose path spells an added verb.
    pub path_conflicts: Vec<String>,
    /// Entries of the method policy that name a removed verb.
    pub policy_conflicts: Vec<String>,
    /// Recipes whose steps, undos or patterns name a removed verb.
    pub recipe_conflicts: Vec<String>,
}

impl CatalogDiff {
    /// Compares two catalog files, and looks through a deployment's folder if one is given.
    pub fn between(old: &Path, new: &Path, deployment: Option<&Path>) -> Result<Self, Error> {
        let old = read_catalog(old)?;
        let new = read_catalog(new)?;
        let verbs = |catalog: &Catalog, is_wanted: &dyn Fn(&str) -> bool| {
            catalog.verbs().filter(|verb| is_wanted(verb)).map(String::from).collect()
        };
        let mut diff = Self {
            added: verbs(&new, &|verb| !old.contains(verb)),
            removed: verbs(&old, &|verb| !new.contains(verb)),
            newly_deprecated: verbs(&new, &|verb| {
                new.deprecation(verb).is_some() && old.deprecation(verb).is_none()
            }),
            ..Self::default()
        };
        if let Some(root) = deployment {
            if !root.join(CONFIG_FILE).exists() && !root.join("endpoints").exists() {
                return Err(Error::file(root, "this is no deployment; check the path"));
            }
            diff.scan_endpoints(root, &old, &new)?;
            diff.scan_policy(&root.join(CONFIG_FILE))?;
            diff.scan_recipes(root, &old);
        }
        Ok(diff)
    }

    /// All that would break.
    pub fn conflicts(&self) -> impl Iterator<Item = &String> {
        self.endpoint_conflicts
            .iter()
            .chain(&self.path_conflicts)
            .chain(&self.policy_conflicts)
            .chain(&self.recipe_conflicts)
    }

    fn scan_endpoints(&mut self, root: &Path, old: &Catalog, new: &Catalog) -> Result<(), Error> {
        for file in endpoint_paths(root, &mut Findings::default())? {
            let (source, fields) = read_fields(&file)?;
            let [method, path] = ["method", "path"]
                .map(|key| fields.get(key).and_then(Value::as_str).unwrap_or_default().trim());
            let method = method.to_ascii_uppercase();
            if self.removed.contains(&method) {
                self.endpoint_conflicts.push(
                    source
                        .fault(&["method"], format!("{method} is removed; choose another verb"))
                        .to_string(),
                );
            }
            if let (Ok(_), Err(cause)) = (Template::parse(path, old), Template::parse(path, new)) {
                self.path_conflicts.push(source.fault(&["path"], cause).to_string());
            }
        }
        Ok(())
    }

    /// Reports only removed verbs. Faults that the recipes already have are left to `check`.
    fn scan_recipes(&mut self, root: &Path, old: &Catalog) {
        let (_, config) = Config::read(&root.join(CONFIG_FILE), &mut Findings::default());
        let (_, old) = MethodPolicy::new(
            config.policies.methods.clone(),
            old.clone(),
            &Default::default(),
            &mut Findings::default(),
        );
        let recipes = Recipes::load(root, &config, &old, &mut Findings::default());
        for loaded in recipes.all() {
            let steps = loaded.recipe.calls().map(|(step, call)| (Some(step), call.method.clone()));
            let named = steps
                .chain(loaded.pattern.iter().filter_map(|pattern| Some((None, pattern.verb()?))));
            let fault = |(step, verb)| {
                recipes
                    .fault(loaded, step, format!("{verb} is removed; choose another verb"))
                    .to_string()
            };
            self.recipe_conflicts
                .extend(named.filter(|(_, verb)| self.removed.contains(verb)).map(fault));
        }
    }

    fn scan_policy(&mut self, file: &Path) -> Result<(), Error> {
        if !file.exists() {
            return Ok(());
        }
        let mut findings = Findings::default();
        let (source, config) = Config::read(file, &mut findings);
        findings.settle()?;
        for (key, verb) in MethodsSection::named_verbs(&config.policies.methods)
            .filter(|(_, verb)| self.removed.contains(*verb))
        {
            self.policy_conflicts.push(
                source
                    .fault(
                        &["methods", key],
                        format!("{key} names {verb}, which is removed; take it out"),
                    )
                    .to_string(),
            );
        }
        Ok(())
    }
}
