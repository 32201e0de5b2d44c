//! `agtp-recipes.toml`, and the endpoint files that name its recipes.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use agtp_model::{AgentName, Catalog, quote};
use agtp_recipes::{Declared, Pattern, Recipe};
use serde_json::Value;

use super::{
    Setup,
    programs::Programs,
    recipe_targets::{KindOf, NestedRecipes, RecipeTargets},
};
use crate::{
    error::Error,
    files::{Config, Deployment, Findings, RECIPES_FILE, SourceFile},
};

/// The recipes of a setup.
#[derive(Default)]
pub struct Recipes {
    source: SourceFile,
    /// The tenant whose recipes they are. Each is then known as `TENANT/NAME`.
    tenant: Option<AgentName>,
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
        let must_exist = named.is_some_and(|named| !named.ends_with(RECIPES_FILE));
        Self::read(&recipes_file(root, config), must_exist, None, catalog, findings)
    }

    pub(super) fn read(
        path: &std::path::Path,
        must_exist: bool,
        tenant: Option<AgentName>,
        catalog: &Catalog,
        findings: &mut Findings,
    ) -> Self {
        let read = (must_exist || path.exists()).then(|| findings.keep(SourceFile::read(path)));
        let is_unreadable = matches!(read, Some(None));
        let Some((source, mut file)) = read.flatten() else {
            return Self { tenant, is_unreadable, ..Self::default() };
        };
        let mut recipes = Self { source, tenant, ..Self::default() };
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

    /// The name by which the host knows the recipe that its file calls `name`.
    pub(super) fn whole_name(&self, name: &str) -> String {
        self.tenant.as_ref().map_or_else(|| name.to_owned(), |tenant| format!("{tenant}/{name}"))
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
        let name = self.whole_name(table["name"].as_str().unwrap_or_default());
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
        let Some((mut recipe, pattern)) = read else {
            self.left_out.insert(name);
            return;
        };
        recipe.name.clone_from(&name);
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
    pub(crate) fn check_recipes(
        &self,
        recipes: &Recipes,
        programs: &Programs,
        kind_of: KindOf<'_>,
        findings: &mut Findings,
    ) {
        let all = NestedRecipes::from_iter(
            recipes.by_name.iter().map(|(name, loaded)| (name.clone(), Arc::clone(&loaded.recipe))),
        );
        for loaded in recipes.all() {
            let lacks_an_agent = Cell::new(false);
            let kind_of = |name: &str| {
                let found = kind_of(name);
                lacks_an_agent.set(lacks_an_agent.get() || found.is_none());
                found
            };
            let targets = match RecipeTargets::within(self, &loaded.recipe, Some(&all), &kind_of) {
                Ok(targets) => targets,
                Err(faults) => {
                    // A tenant makes its agents after the deploy that brings their kinds.
                    let all = if recipes.tenant.is_some() && lacks_an_agent.get() {
                        &mut findings.warnings
                    } else if recipes.left_out.is_empty() && findings.skipped.is_empty() {
                        &mut findings.faults
                    } else {
                        &mut findings.skipped
                    };
                    all.extend(
                        faults
                            .into_iter()
                            .map(|(step, cause)| recipes.fault(loaded, Some(step), cause)),
                    );
                    continue;
                }
            };
            let bound = targets.bound(&loaded.recipe);
            let own = bound.faults(None);
            findings
                .faults
                .extend(own.iter().map(|(step, cause)| recipes.fault(loaded, Some(*step), cause)));
            for Composition { source, binding, .. } in
                programs.compositions.iter().filter(|each| each.recipe == loaded.recipe.name)
            {
                let contract = &binding.contract;
                let file = source.path.file_name().unwrap_or_default().display();
                let with_input = bound
                    .faults(Some(contract.input_schema.document()))
                    .into_iter()
                    .filter(|fault| !own.contains(fault));
                findings.faults.extend(with_input.map(|(step, cause)| {
                    recipes.fault(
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

pub(super) fn recipes_file(root: &std::path::Path, config: &Config) -> PathBuf {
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
