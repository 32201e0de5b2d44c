//! A host on a thread of its own, so that the test may use any runtime.

use std::{
    path::Path,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
};

use actix::System;
use agtp_agent::{Library, hosting::Clock};
use tokio::sync::oneshot;

use crate::{Deployment, host::Host};

/// Dropping it stops the host and frees its store.
pub(super) struct HostThread {
    host: Arc<Host>,
    stop: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl HostThread {
    #[track_caller]
    pub(super) fn start(folder: &Path, library: &Library, clock: &Clock) -> Self {
        let (folder, library, clock) = (folder.to_owned(), library.clone(), clock.clone());
        let ((started, starting), (stop, stopped)) = (mpsc::channel(), oneshot::channel::<()>());
        let thread = thread::spawn(move || {
            System::new().block_on(async {
                let opened =
                    async { Host::open(&Deployment::open(folder)?, &library, clock).await }.await;
                let opened = opened.and_then(|host| host.start_background().map(|()| host));
                // Either fails only when the test has ended.
                let _ = started.send(opened);
                let _ = stopped.await;
            });
        });
        match starting.recv() {
            Ok(Ok(host)) => Self { host, stop: Some((stop, thread)) },
            Ok(Err(fault)) => panic!("the test host did not start: {fault}"),
            Err(_) => panic!("the test host did not start"),
        }
    }

    pub(super) fn host(&self) -> Arc<Host> {
        Arc::clone(&self.host)
    }
}

impl Drop for HostThread {
    fn drop(&mut self) {
        // Nothing here can be mended by a test that is ending.
        self.host.registry.stop().into_iter().for_each(|arbiter| _ = arbiter.join());
        if let Some((stop, thread)) = self.stop.take() {
            drop(stop);
            let _ = thread.join();
        }
        let _ = self.host.close_store();
    }
}
