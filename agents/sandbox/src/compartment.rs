//! One tenant's part of the machine. Its children reach nothing of the host's own code, or of
//! another compartment.

use std::{collections::BTreeMap, fmt, path::PathBuf, sync::Arc};

use crate::{Mode, Sandbox, monitor::ProcessBudget};

/// What a tenant's children have, beside the system's files and their program's installation.
#[derive(Clone)]
pub struct Compartment {
    /// The folder in which they run. They may read it.
    pub folder: PathBuf,
    /// More folders that they may read.
    pub read: Vec<PathBuf>,
    /// Whether they install packages into `folder`, and so may write it and change the modes of files.
    pub is_installer: bool,
    /// Their variables, which are kept out of the log. See [`crate::check_variable_name`].
    pub secrets: BTreeMap<String, String>,
    /// What they may use between them, and where their scratch folders are.
    pub budget: Arc<ProcessBudget>,
}

impl Sandbox {
    /// The sandbox of a tenant. It is always confined, whatever the mode of this one.
    #[must_use]
    pub fn for_compartment(&self, compartment: Compartment) -> Self {
        Self { mode: Mode::Landlock, compartment: Some(Arc::new(compartment)), ..self.clone() }
    }

    /// Present in the sandbox of a tenant.
    pub fn compartment(&self) -> Option<&Compartment> {
        self.compartment.as_deref()
    }
}

impl PartialEq for Compartment {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// Leaves out the secrets.
impl fmt::Debug for Compartment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Compartment").field(&self.folder).finish()
    }
}
