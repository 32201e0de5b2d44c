//! The socket to which modules in other languages attach.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::{
        fs::{FileTypeExt, PermissionsExt},
        net::SocketAddr,
    },
    path::Path,
    sync::Arc,
    time::Duration,
};

use agtp_model::Invalid;
use rustix::fs::{Access, access};
use tokio::{
    net::{UnixListener, UnixStream, unix::UCred},
    sync::Semaphore,
    task::AbortHandle,
};

use crate::{
    Remote,
    frame::Framed,
    pool::{Pool, Worker},
    session::{End, Session},
};

const MODULES_MAX: usize = 64;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub(crate) fn listen(
    pool: Arc<Pool>,
    path: &Path,
    is_ours: bool,
    endpoints: Vec<Arc<Remote>>,
    server_id: &str,
) -> Result<AbortHandle, Invalid> {
    check_socket(path, is_ours)?;
    let listener = bind(path).map_err(|cause| cannot_open(path, cause))?;
    let shared = Arc::new((pool, endpoints, server_id.to_owned()));
    let places = Arc::new(Semaphore::new(MODULES_MAX));
    let accepting = tokio::spawn(async move {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                continue;
            };
            // The file's mode is set just after it is made, so the user is checked as well.
            let is_ours = stream.peer_cred().is_ok_and(|peer| may_attach(&peer));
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

/// A process of the host's user, but none of the host's own children.
fn may_attach(peer: &UCred) -> bool {
    peer.uid() == rustix::process::geteuid().as_raw()
        && !peer.pid().is_some_and(agtp_sandbox::is_confined)
}

/// Refuses a path at which the modules' socket could not be opened. The socket takes the place of one
/// that is our own or that nobody listens on, and of nothing else.
pub fn check_socket(path: &Path, is_ours: bool) -> Result<(), Invalid> {
    SocketAddr::from_pathname(path).map_err(|cause| cannot_open(path, cause))?;
    let fault = match fs::symlink_metadata(path) {
        Ok(file) if !file.file_type().is_socket() => "a file or a folder is there",
        Ok(_) if !is_ours && std::os::unix::net::UnixStream::connect(path).is_ok() => {
            "another program listens there"
        }
        Err(_) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => "it names a folder",
        _ if path
            .parent()
            .is_none_or(|folder| access(folder.join("."), Access::WRITE_OK).is_err()) =>
        {
            "its folder is missing, or cannot be written to"
        }
        _ => return Ok(()),
    };
    Err(cannot_open(path, fault))
}

fn cannot_open(path: &Path, cause: impl std::fmt::Display) -> Invalid {
    Invalid::new(format!(
        "cannot open the socket {} ({cause}); choose another [gateway] socket",
        path.display()
    ))
}

fn bind(path: &Path) -> io::Result<UnixListener> {
    if fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket()) {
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
    let end = session.serve(pool, Worker::Module, Duration::from_secs(3600), || false).await;
    pool.count_attached(&session.serves, -1);
    match end {
        End::Lost(cause) => cause.to_string(),
        End::Unneeded => "the endpoints were reloaded".to_owned(),
        End::Overran => "it was still at work when its turn ended".to_owned(),
    }
}
