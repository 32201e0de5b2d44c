//! The socket to which modules in other languages attach.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::Path,
    sync::Arc,
    time::Duration,
};

use agtp_model::Invalid;
use tokio::{
    net::{UnixListener, UnixStream},
    sync::Semaphore,
    task::AbortHandle,
};

use crate::{
    Remote,
    frame::Framed,
    pool::Pool,
    session::{End, Session},
};

const MODULES_MAX: usize = 64;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub(crate) fn listen(
    pool: Arc<Pool>,
    (path, is_ours): (&Path, bool),
    endpoints: Vec<Arc<Remote>>,
    server_id: &str,
) -> Result<AbortHandle, Invalid> {
    let listener = bind(path, is_ours).map_err(|cause| {
        Invalid::new(format!(
            "cannot open the socket {} ({cause}); choose another [gateway] socket",
            path.display()
        ))
    })?;
    let (shared, places) =
        (Arc::new((pool, endpoints, server_id.to_owned())), Arc::new(Semaphore::new(MODULES_MAX)));
    let accepting = tokio::spawn(async move {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                continue;
            };
            // The file's mode is set just after it is made, so the user is checked as well.
            let is_ours = stream
                .peer_cred()
                .is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw());
            if let (true, Ok(place)) = (is_ours, Arc::clone(&places).try_acquire_owned()) {
                let shared = Arc::clone(&shared);
                tokio::spawn(async move {
                    let cause = serve(&shared.0, stream, &shared.1, &shared.2).await;
                    tracing::warn!(?cause, "a module has detached");
                    drop(place);
                });
            }
        }
    });
    Ok(accepting.abort_handle())
}

/// Takes the place of a socket that is our own or that nobody listens on, and of nothing else.
fn bind(path: &Path, is_ours: bool) -> io::Result<UnixListener> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    if is_socket && (is_ours || std::os::unix::net::UnixStream::connect(path).is_err()) {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(listener)
}

/// Returns why the module is gone.
async fn serve(
    pool: &Pool,
    stream: UnixStream,
    endpoints: &[Arc<Remote>],
    server_id: &str,
) -> String {
    let mut session = match Session::open(Framed::new(stream), endpoints, server_id).await {
        Ok((session, _)) => session,
        Err(cause) => return cause.to_string(),
    };
    tracing::info!(endpoints = session.serves.len(), "a module has attached");
    pool.count_attached(&session.serves, 1);
    let end = session.serve(pool, Duration::from_secs(3600), || false).await;
    pool.count_attached(&session.serves, -1);
    match end {
        End::Lost(cause) => cause.to_string(),
        End::Unneeded => "the endpoints were reloaded".to_owned(),
        End::Overran => "it was still at work when its turn ended".to_owned(),
    }
}
