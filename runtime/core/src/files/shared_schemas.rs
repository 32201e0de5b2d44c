//! The files in `endpoints/schemas/`, whose definitions any endpoint's schemas may refer to.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use agtp_model::{Schema, SchemaAllowance, SharedFiles, quote};
use serde_json::Value;

use super::source::SourceFile;

/// Its name below `endpoints/`.
pub(super) const SCHEMAS_FOLDER: &str = "schemas";

/// Reads each file once, when it is first named.
pub(crate) struct SharedSchemas {
    endpoints: PathBuf,
    read: RefCell<BTreeMap<String, Result<Arc<Value>, String>>>,
    /// Only a tenant's schemas are held to one.
    allowance: Option<RefCell<SchemaAllowance>>,
}

impl SharedSchemas {
    pub(crate) fn of(root: &Path) -> Self {
        Self { endpoints: root.join("endpoints"), read: RefCell::default(), allowance: None }
    }

    pub(crate) fn of_a_tenant(root: &Path) -> Self {
        Self { allowance: Some(RefCell::default()), ..Self::of(root) }
    }

    /// Refuses a schema that is compiled elsewhere, if it is a tenant's and past its bounds.
    pub(super) fn admit(&self, schema: &Value) -> Result<(), String> {
        self.allowance.iter().try_for_each(|_| self.compile(schema.clone(), false).map(drop))
    }

    pub(super) fn compile(&self, mut schema: Value, is_advisory: bool) -> Result<Schema, String> {
        let mut read = self.read.borrow_mut();
        let load = |name: String| {
            let file = read.entry(name.clone()).or_insert_with(|| self.read_file(&name)).clone();
            file.map(|file| (name, file))
        };
        let files: SharedFiles =
            Schema::files_named_by(&mut schema).into_iter().map(load).collect::<Result<_, _>>()?;
        let compiled = match &self.allowance {
            Some(left) => {
                Schema::from_a_tenant(schema, &files, is_advisory, &mut left.borrow_mut())
            }
            None => Schema::with_shared(schema, &files, is_advisory),
        };
        compiled.map_err(|cause| cause.to_string())
    }

    fn read_file(&self, name: &str) -> Result<Arc<Value>, String> {
        let parts = Vec::from_iter(Path::new(name).components());
        if !matches!(parts[..], [Component::Normal(folder), Component::Normal(_)] if folder == SCHEMAS_FOLDER)
        {
            return Err(format!(
                "a $ref names {}; refer to this schema, or to {SCHEMAS_FOLDER}/FILE#/$defs/NAME",
                quote(name)
            ));
        }
        let (_, file) =
            SourceFile::read(&self.endpoints.join(name)).map_err(|cause| cause.to_string())?;
        Ok(file.into())
    }
}
