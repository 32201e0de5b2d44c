//! `agtp-recipes.toml`, and the endpoint files that name its recipes.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use agtp_model::{Catalog, quote};
use agtp_recipes::{Declared, Pattern, Recipe};
use serde_json::Value;

use super::{
    Setup,
    recipe_targets::{KindOf, RecipeTargets},
};
use crate::{
    error::Error,
    files::{Config, Deployment, Findings, HOST, RECIPES_FILE, SourceFile},
};

/// The recipes of a setup.
#[derive(Default)]
pub struct Recipes {
    source: SourceFile,
    by_name: BTreeMap<String, LoadedRecipe>,
    /// Those that are faulty or skipped, of which their endpoints need not complain again.
    pub(crate) left_out: BTreeSet<String>,
    /// Whether the file could not be read at all, which leaves all of them out.
    pub(crate) is_unreadable: bool,
}

pub struct LoadedRecipe {
    pub recipe: Arc<Recipe>,
    pub pattern: Option<Pattern>,
    /// Which `[[recipe]]` of the file it is.
    place: usize,
}

/// An endpoint file whose handler is a recipe.
pub(crate) struct Composition {
    pub(crate) source: SourceFile,
    pub(crate) binding: Arc<agtp_agent::hosting::Binding>,
    pub(crate) recipe: String,
}

impl Recipes {
    /// Reads the recipes file, and checks what needs no endpoint.
    pub fn load(
        root: &std::path::Path,
        config: &Config,
        catalog: &Catalog,
        findings: &mut Findings,
    ) -> Self {
        let named = config.synthesis.recipes_file.as_ref();
        let path = recipes_file(root, config);
        let read = (path.exists() || named.is_some_and(|named| !named.ends_with(RECIPES_FILE)))
            .then(|| findings.keep(SourceFile::read(&path)));
        let is_unreadable = matches!(read, Some(None));
        let Some((source, mut file)) = read.flatten() else {
            return Self { is_unreadable, ..Self::default() };
        };
        let mut recipes = Self { source, ..Self::default() };
        let tables = file
            .as_object_mut()
            .and_then(|fields| fields.remove("recipe"))
            .unwrap_or(Value::Array(Vec::new()));
        match (tables, file.as_object().and_then(|fields| fields.keys().next())) {
            (Value::Array(tables), None) => tables
                .into_iter()
                .enumerate()
                .for_each(|(place, table)| recipes.add(place, table, catalog, findings)),
            (_, stray) => {
                let fault = "this file holds only recipes; begin each with [[recipe]]";
                findings
                    .faults
                    .push(recipes.source.fault(&[stray.map_or("recipe", String::as_str)], fault));
            }
        }
        recipes
    }

    /// The recipe of this name.
    pub fn get(&self, name: &str) -> Option<&Arc<Recipe>> {
        self.by_name.get(name).map(|loaded| &loaded.recipe)
    }

    /// Every recipe.
    pub fn all(&self) -> impl Iterator<Item = &LoadedRecipe> {
        self.by_name.values()
    }

    /// A fault on the line of a recipe, or of one of its steps.
    pub fn fault(
        &self,
        loaded: &LoadedRecipe,
        step: Option<usize>,
        fault: impl std::fmt::Display,
    ) -> Error {
        fault_in(&self.source, loaded.place, &loaded.recipe.name, step, fault)
    }

    fn add(&mut self, place: usize, table: Value, catalog: &Catalog, findings: &mut Findings) {
        let name = table["name"].as_str().unwrap_or_default().to_owned();
        let earlier = findings.faults.len();
        let declared =
            self.source.at_table("recipe", place).typed::<Declared>(&[], table, findings);
        let fault =
            |step, cause: &dyn std::fmt::Display| fault_in(&self.source, place, &name, step, cause);
        let read = declared
            .filter(|_| findings.faults.len() == earlier)
            .map(Declared::read)
            .and_then(|read| {
                read.map_err(|faults| {
                    findings.faults.extend(faults.iter().map(|(step, cause)| fault(*step, cause)))
                })
                .ok()
            });
        let Some((recipe, pattern)) = read else {
            self.left_out.insert(name);
            return;
        };
        let verbs = recipe
            .calls()
            .map(|(step, call)| (Some(step), call.method.clone()))
            .chain(pattern.iter().filter_map(|pattern| Some((None, pattern.verb()?))));
        if let Some((step, verb)) =
            Vec::from_iter(verbs).into_iter().find(|(_, verb)| !catalog.contains(verb))
        {
            let was_removed = Catalog::standard().contains(&verb)
                || catalog.version() != Catalog::standard().version();
            let cause = format!(
                "{} is not in method catalog {}, so the recipe and its endpoints are left out; use one of its verbs",
                quote(&verb),
                catalog.version()
            );
            if was_removed { &mut findings.skipped } else { &mut findings.faults }
                .push(fault(step, &cause));
            self.left_out.insert(name);
        } else if self
            .by_name
            .insert(name.clone(), LoadedRecipe { recipe: Arc::new(recipe), pattern, place })
            .is_some()
        {
            findings.faults.push(fault(None, &"another recipe has this name; keep one"));
        }
    }
}

impl Setup {
    /// Holds each recipe against its steps' endpoints, and each composition against its recipe.
    pub(crate) fn check_recipes(&self, kind_of: KindOf<'_>, findings: &mut Findings) {
        let kind_of = |name: &str| {
            if name == HOST { Some(self.programs.of(HOST, None)) } else { kind_of(name) }
        };
        for loaded in self.recipes.all() {
            let targets = match RecipeTargets::new(self, &loaded.recipe, &kind_of) {
                Ok(targets) => targets,
                Err(faults) => {
                    let all = if self.recipes.left_out.is_empty() && findings.skipped.is_empty() {
                        &mut findings.faults
                    } else {
                        &mut findings.skipped
                    };
                    all.extend(
                        faults
                            .into_iter()
                            .map(|(step, cause)| self.recipes.fault(loaded, Some(step), cause)),
                    );
                    continue;
                }
            };
            let bound = targets.bound(&loaded.recipe);
            let own = bound.faults(None);
            findings.faults.extend(
                own.iter().map(|(step, cause)| self.recipes.fault(loaded, Some(*step), cause)),
            );
            for Composition { source, binding, .. } in
                self.programs.compositions.iter().filter(|each| each.recipe == loaded.recipe.name)
            {
                let contract = &binding.contract;
                let file = source.path.file_name().unwrap_or_default().display();
                let with_input = bound
                    .faults(Some(contract.input_schema.document()))
                    .into_iter()
                    .filter(|fault| !own.contains(fault));
                findings.faults.extend(with_input.map(|(step, cause)| {
                    self.recipes.fault(
                        loaded,
                        Some(step),
                        format!("{cause} (for the input_schema of {file})"),
                    )
                }));
                findings.keep(
                    bound
                        .check_output(contract.output_schema.document())
                        .map_err(|cause| source.fault(&["output_schema"], cause)),
                );
                if bound.acts() && !contract.acts() {
                    findings.faults.push(source.fault(&["impact"], "its recipe has a step that changes something; make impact reversible or irreversible"));
                }
                if let Some(lacking) = contract.required_scopes.lacks(&targets.scopes) {
                    let finding = source.fault(
                        &["required_scopes"],
                        format!("its steps and undos need {lacking}; add that to required_scopes"),
                    );
                    // Callers are held to the steps' scopes in any case. A list that is short misleads them.
                    if contract.required_scopes.is_empty() {
                        &mut findings.warnings
                    } else {
                        &mut findings.faults
                    }
                    .push(finding);
                }
            }
        }
    }
}

impl Deployment {
    /// The file that its recipes are in, or would be.
    pub fn recipes_file(&self) -> Result<PathBuf, Error> {
        Ok(recipes_file(self.root(), &self.config()?))
    }
}

fn recipes_file(root: &std::path::Path, config: &Config) -> PathBuf {
    root.join(config.synthesis.recipes_file.as_deref().unwrap_or(RECIPES_FILE.as_ref()))
}

fn fault_in(
    source: &SourceFile,
    place: usize,
    name: &str,
    step: Option<usize>,
    fault: impl std::fmt::Display,
) -> Error {
    let own = source.at_table("recipe", place);
    match step {
        Some(step) => own
            .at_table("recipe.steps", step)
            .fault(&[], format!("recipe {name}, step {}: {fault}", step + 1)),
        None => own.fault(&[], format!("recipe {name}: {fault}")),
    }
}
