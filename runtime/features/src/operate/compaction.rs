//! `OPTIMIZE /store`: compaction on request.

use std::{fs, path::Path, sync::Arc};

use agtp_core::{
    error::StoreError,
    failures::internal,
    request::{Method, MethodCall, NoInput, Reply},
    setup::MethodSpec,
};
use agtp_model::{Failure, Impact};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Operate;

/// What a compaction has done.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Compacted {
    /// The size of `data/` before it.
    pub bytes_before: u64,
    /// The size of `data/` after it.
    pub bytes_after: u64,
    /// How much of that is current state. Most of the rest is the log.
    pub live_state_bytes: u64,
}

/// OPTIMIZE: rewrites the store without what was removed, for the registrar.
pub(crate) fn optimize_method() -> Method<Arc<Operate>> {
    let spec = MethodSpec::new(
        "OPTIMIZE",
        &["/store"],
        "Rewrites the store without what was removed, for the registrar.",
    );
    Method::new(
        MethodSpec { impact: Impact::Irreversible, is_open: true, ..spec },
        Operate::optimize,
    )
}

impl Operate {
    async fn optimize(
        self: &Arc<Self>,
        _: NoInput,
        mut call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        self.require_registrar(&mut call)?;
        // It may take minutes, so it has a thread of its own, and others wait here without one.
        let _alone = self.compacting.lock().await;
        let this = Arc::clone(self);
        let work =
            move || Compacted::measure(&this.node.deployment().data(), || this.shard.compact());
        match tokio::task::spawn_blocking(work).await.map_err(internal)? {
            Ok(compacted) => Ok(Reply::result(json!(compacted))),
            Err(StoreError(cause @ agtp_storage::Error::NoRoomToCompact(_))) => {
                Err(Failure::new(503, "disk-full", cause))
            }
            Err(cause) => Err(cause.into()),
        }
    }
}

impl Compacted {
    /// Measures the store's folder before and after `compact`, which returns the size of the live state.
    pub fn measure(
        data: &Path,
        compact: impl FnOnce() -> Result<u64, StoreError>,
    ) -> Result<Self, StoreError> {
        let bytes_before = folder_bytes(data);
        let live_state_bytes = compact()?;
        Ok(Self { bytes_before, bytes_after: folder_bytes(data), live_state_bytes })
    }
}

/// A file that goes while it is counted counts as nothing.
fn folder_bytes(folder: &Path) -> u64 {
    let size = |file: fs::DirEntry| match file.metadata() {
        Ok(found) if found.is_dir() => folder_bytes(&file.path()),
        found => found.map_or(0, |found| found.len()),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}
