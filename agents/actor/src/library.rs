//! All the Rust code that a program offers to its deployments.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Context, DeclaredError, Kind, Outcome,
    declared_error::reasons,
    hosting::Handler,
    kind::{typed, untyped},
    stock,
};

/// Kinds for agents to be of, and functions for endpoint files to name.
#[derive(Clone)]
#[must_use]
pub struct Library {
    kinds: BTreeMap<String, Arc<Kind>>,
    functions: BTreeMap<String, (Handler, Vec<String>)>,
}

impl Library {
    /// Adds a kind, in place of any other of that name.
    pub fn kind(mut self, kind: Kind) -> Self {
        self.kinds.insert(kind.name().to_owned(), Arc::new(kind));
        self
    }

    /// Registers a function, for endpoint files that say `function = "NAME"`. The file has the
    /// schemas, and its `impact` says whether the function may write.
    pub fn function<I, O, E>(
        mut self,
        name: &str,
        function: impl AsyncFn(I, &Context) -> Outcome<O, E> + Send + Sync + 'static,
    ) -> Self
    where
        I: DeserializeOwned + 'static,
        O: Serialize + 'static,
        E: DeclaredError,
    {
        let function = Arc::new(function);
        let handler: Handler = Arc::new(move |input, cx| {
            let function = Arc::clone(&function);
            Box::pin(async move {
                cx.state().assume_first_version()?;
                untyped(function(typed(input)?, cx).await?)
            })
        });
        self.functions.insert(name.to_owned(), (handler, reasons::<E>()));
        self
    }

    #[doc(hidden)]
    pub fn kinds(&self) -> &BTreeMap<String, Arc<Kind>> {
        &self.kinds
    }

    /// A function, with the errors that it may give.
    #[doc(hidden)]
    pub fn registered(&self, name: &str) -> Option<&(Handler, Vec<String>)> {
        self.functions.get(name)
    }
}

/// The stock kinds, `echo` and `memory`.
impl Default for Library {
    fn default() -> Self {
        stock::kinds()
            .into_iter()
            .fold(Self { kinds: BTreeMap::new(), functions: BTreeMap::new() }, Self::kind)
    }
}

impl fmt::Debug for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.kinds.keys().chain(self.functions.keys())).finish()
    }
}
