//! A host on a thread of its own, so that the test may use any runtime.

use std::{
    path::Path,
    sync::mpsc,
    thread::{self, JoinHandle},
};

use actix::System;
use agtp_agent::{Library, hosting::Clock};
use agtp_core::files::Deployment;
use tokio::sync::oneshot;

use crate::server::ServedShard;

/// Dropping it stops the host and frees its store.
pub(super) struct HostThread {
    served: ServedShard,
    stop: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl HostThread {
    #[track_caller]
    pub(super) fn start(folder: &Path, library: &Library, clock: &Clock) -> Self {
        let folder = folder.to_owned();
        let library = library.clone();
        let clock = clock.clone();
        let (started, starting) = mpsc::channel();
        let (stop, stopped) = oneshot::channel::<()>();
        let thread = thread::spawn(move || {
            System::new().block_on(async {
                let opened = async {
                    let served =
                        ServedShard::open_first(&Deployment::open(folder)?, &library, clock, None)
                            .await?;
                    served.start().await.map(|()| served)
                }
                .await;
                // Either fails only when the test has ended.
                let _ = started.send(opened);
                let _ = stopped.await;
            });
        });
        match starting.recv() {
            Ok(Ok(served)) => Self { served, stop: Some((stop, thread)) },
            Ok(Err(fault)) => panic!("the test host did not start: {fault}"),
            Err(_) => panic!("the test host did not start"),
        }
    }

    pub(super) fn served(&self) -> ServedShard {
        self.served.clone()
    }
}

impl Drop for HostThread {
    fn drop(&mut self) {
        // Nothing here can be mended by a test that is ending.
        self.served.node.arbiters().stop().into_iter().for_each(|arbiter| _ = arbiter.join());
        if let Some((stop, thread)) = self.stop.take() {
            drop(stop);
            let _ = thread.join();
        }
        let _ = self.served.shard.close();
    }
}
