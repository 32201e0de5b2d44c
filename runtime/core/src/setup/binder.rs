//! Joins an endpoint file to what runs it: a Rust function, a worker or an upstream.

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeMap, HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use agtp_agent::{
    Kind, Library,
    hosting::{Binding, Handler, Work},
};
use agtp_upstream::{Declaration, Upstreams};
use agtp_workers::Workers;

use super::{
    builtins::Builtins,
    recipes::{Composition, Recipes},
};
use crate::{
    error::Error,
    files::{
        Config, Deployment, EndpointFile, Findings, HandlerSource, MountPoint, RECIPES_FILE,
        whole_path,
    },
};

/// So that an upstream's own timeout comes before its turn's deadline.
const UPSTREAM_MARGIN: Duration = Duration::from_secs(5);

/// What `${NAME}` stands for in the declaration of an upstream.
#[derive(Clone, Copy)]
pub(crate) enum Variables<'a> {
    /// A variable of the host's environment.
    Environment,
    /// Nothing that matters, since no request will be served.
    Unread,
    /// One of a tenant's secrets.
    Secrets(&'a BTreeMap<String, String>),
}

pub(crate) struct Binder<'a> {
    deployment: &'a Deployment,
    library: &'a Library,
    builtins: &'a Builtins,
    config: &'a Config,
    recipes: &'a Recipes,
    variables: Variables<'a>,
    workers: Arc<Workers>,
    pub(crate) compositions: RefCell<Vec<Composition>>,
    /// Made when first needed, since it reads the system's roots.
    upstreams: OnceCell<Option<Upstreams>>,
    /// Those that a warning has named, since a whole API may need one.
    unset_variables: RefCell<HashSet<String>>,
    /// The file of each endpoint so far, by owner, method and path.
    files: RefCell<HashMap<[String; 3], PathBuf>>,
}

impl<'a> Binder<'a> {
    pub(crate) fn new(
        deployment: &'a Deployment,
        library: &'a Library,
        builtins: &'a Builtins,
        config: &'a Config,
        recipes: &'a Recipes,
        variables: Variables<'a>,
        workers: Arc<Workers>,
    ) -> Self {
        Self {
            recipes,
            compositions: RefCell::default(),
            deployment,
            library,
            builtins,
            config,
            variables,
            workers,
            upstreams: OnceCell::new(),
            unset_variables: RefCell::default(),
            files: RefCell::default(),
        }
    }

    /// `owners` are the labels of its agent or kind, and of the kind that this extends.
    pub(crate) fn mount(
        &self,
        kind: &mut Kind,
        file: EndpointFile,
        owners: &[String],
        findings: &mut Findings,
    ) {
        let path = file.contract.path.as_str();
        let is_hosts = file.owner == MountPoint::Host;
        let overrides = is_hosts && self.config.policies.builtins.has(&file.contract.method, path);
        if is_hosts
            && !overrides
            && path
                .split('/')
                .nth(1)
                .is_some_and(|first| first == "agents" || first.starts_with('{'))
        {
            let fault = "the host's own endpoints cannot be under /agents, or begin with a parameter; set agent = \"NAME\"";
            return findings.faults.push(file.source.fault(&["path"], fault));
        }
        let builtins = self.builtins.router();
        let taken = builtins
            .rival(&file.contract.method, &file.contract.path)
            .filter(|_| is_hosts && file.contract.method == "QUERY" && path != "/");
        if let Some(builtin) = taken {
            return findings.faults.push(file.source.fault(
                &["path"],
                format!("the host answers QUERY {} itself; choose another path", builtin.template),
            ));
        }
        let key = |owner: &String, path: &str| {
            [owner.clone(), file.contract.method.clone(), path.to_owned()]
        };
        let rival = kind.router().rival(&file.contract.method, &file.contract.path);
        let rivals_file = rival.and_then(|rival| {
            owners.iter().find_map(|owner| {
                self.files.borrow().get(&key(owner, rival.template.as_str())).cloned()
            })
        });
        let also_see = rivals_file
            .map(|other| format!(". The other is in {}", other.display()))
            .unwrap_or_default();
        self.files.borrow_mut().entry(key(&owners[0], path)).or_insert(file.source.path.clone());
        // An upstream call touches no state, so such calls run side by side.
        let (work, writes, timeout) = match &file.handler_source {
            HandlerSource::Function(name) => (
                findings.keep(self.function(&file, name, owners)).map(Work::Handler),
                file.contract.acts(),
                file.timeout,
            ),
            HandlerSource::Recipe(name) => {
                (self.recipe(&file, name, findings), false, file.timeout)
            }
            HandlerSource::Upstream(declared) => (
                self.upstream(&file, declared, findings).map(Work::Handler),
                false,
                file.timeout.or(Some(declared.timeout().saturating_add(UPSTREAM_MARGIN))),
            ),
        };
        let Some(work) = work else { return };
        let method = file.contract.method.clone();
        let template = file.contract.path.clone();
        let EndpointFile { source, contract, is_private, .. } = file;
        let mounted =
            kind.mount(Binding { contract, writes, timeout, is_private, work }, overrides);
        if let (Ok(()), Some(route)) = (&mounted, kind.router().rival(&method, &template))
            && let Work::Recipe(recipe) = &route.to.work
        {
            self.compositions.borrow_mut().push(Composition {
                source: source.clone(),
                binding: Arc::clone(&route.to),
                recipe: recipe.clone(),
            });
        }
        findings
            .keep(mounted.map_err(|cause| source.fault(&["path"], format!("{cause}{also_see}"))));
    }

    fn recipe(&self, file: &EndpointFile, name: &str, findings: &mut Findings) -> Option<Work> {
        let whole_name = self.recipes.whole_name(name);
        if self.recipes.get(&whole_name).is_none()
            && !self.recipes.left_out.contains(&whole_name)
            && !self.recipes.is_unreadable
        {
            let fault =
                format!("there is no recipe {}; add it to {RECIPES_FILE}", agtp_model::quote(name));
            findings.faults.push(file.source.fault(&["handler", "recipe"], fault));
        }
        self.recipes.get(&whole_name).map(|recipe| Work::Recipe(recipe.name.clone()))
    }

    fn function(
        &self,
        file: &EndpointFile,
        name: &str,
        owners: &[String],
    ) -> Result<Handler, Error> {
        let Some((handler, errors)) = self.library.registered(name) else {
            let path = whole_path(&owners[0], file.contract.path.as_str());
            return Ok(self.workers.bind(
                (&file.source.path, name, file.declared_in),
                (path, owners),
                &file.contract,
            ));
        };
        match errors.iter().find(|error| !file.contract.errors.contains(error)) {
            Some(error) => Err(file
                .source
                .fault(&["errors"], format!("{name} may refuse with {error}; add that to errors"))),
            None => Ok(Arc::clone(handler)),
        }
    }

    fn upstream(
        &self,
        file: &EndpointFile,
        declared: &Declaration,
        findings: &mut Findings,
    ) -> Option<Handler> {
        let upstreams = self.upstreams.get_or_init(|| findings.keep(self.pool())).as_ref()?;
        let variable = |name: &str| match self.variables {
            Variables::Environment => std::env::var(name).ok(),
            Variables::Unread => Some("unread".to_owned()),
            Variables::Secrets(secrets) => secrets.get(name).cloned(),
        };
        let place = match self.variables {
            Variables::Secrets(_) => "with `agtp-host secret set`",
            _ => "in the host's environment",
        };
        let report = |faults: Vec<(&str, String)>| {
            findings.faults.extend(
                faults.into_iter().map(|(key, fault)| file.source.fault(&["handler", key], fault)),
            )
        };
        let bound =
            upstreams.bind(declared.clone(), &file.contract, variable).map_err(report).ok()?;
        let mut warned = self.unset_variables.borrow_mut();
        for name in bound.unset_variables.into_iter().filter(|name| warned.insert(name.clone())) {
            let warning =
                format!("the endpoints that need {name} refuse every call; set it {place}");
            findings.warnings.push(file.source.fault(&["handler", "credentials"], warning));
        }
        Some(bound.handler)
    }

    fn pool(&self) -> Result<Upstreams, Error> {
        let unread = Config::default();
        let tls = self.deployment.https_client(match self.variables {
            Variables::Unread => &unread,
            _ => self.config,
        })?;
        Ok(Upstreams::new(tls, self.config.limits.upstream_response_bytes.get()))
    }
}
