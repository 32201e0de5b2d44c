//! The socket to which modules in other languages attach.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs::{self, Permissions},
    io,
    os::unix::{
        fs::{FileTypeExt, PermissionsExt},
        net::SocketAddr,
    },
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use agtp_model::Invalid;
use parking_lot::Mutex;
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
    session::{self, End, Session},
};

const MODULES_MAX: usize = 64;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
/// What a module that lacked some endpoints is not offered when it comes again, and for how long.
const LACKS_REMEMBERED: Duration = Duration::from_secs(60);
/// How long the answer to a turn that has ended is waited for.
const LATE_ANSWER_TIME_MAX: Duration = Duration::from_secs(3600);

/// The attached modules. Each setup hands them on to the next.
#[derive(Default)]
pub(crate) struct Modules {
    pub(crate) pool: Pool,
    offer: Mutex<Arc<Offer>>,
    /// By a module's id: the labels that it has refused, and when.
    lacks: Mutex<HashMap<String, (BTreeSet<String>, Instant)>>,
    listening: Mutex<Option<(PathBuf, AbortHandle)>>,
}

/// What the present setup has for modules.
#[derive(Default)]
pub(crate) struct Offer {
    pub(crate) endpoints: Vec<Arc<Remote>>,
    /// By a module's id: what the names of its functions begin with.
    pub(crate) prefixes: BTreeMap<String, Vec<String>>,
    pub(crate) server_id: String,
}

impl Drop for Modules {
    fn drop(&mut self) {
        self.listening.get_mut().take().inspect(|(_, accepting)| accepting.abort());
    }
}

impl Modules {
    /// Puts a setup's endpoints into service. With no socket, every module is let go.
    pub(crate) fn offer(
        self: &Arc<Self>,
        socket: Option<&Path>,
        offer: Offer,
    ) -> Result<(), Invalid> {
        *self.offer.lock() = Arc::new(offer);
        self.lacks.lock().clear();
        let mut listening = self.listening.lock();
        let is_ours = listening.as_ref().map(|(path, _)| &**path) == socket;
        listening.take().inspect(|(_, accepting)| accepting.abort());
        let opened =
            socket.map(|path| Ok((path.to_owned(), self.listen(path, is_ours)?))).transpose();
        self.pool.wake_idle();
        *listening = opened?;
        Ok(())
    }

    fn listen(self: &Arc<Self>, path: &Path, is_ours: bool) -> Result<AbortHandle, Invalid> {
        check_socket(path, is_ours)?;
        let listener = bind(path).map_err(|cause| cannot_open(path, cause))?;
        let modules = Arc::downgrade(self);
        let places = Arc::new(Semaphore::new(MODULES_MAX));
        let accepting = tokio::spawn(async move {
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                    continue;
                };
                // The file's mode is set just after it is made, so the user is checked as well.
                let is_ours = stream.peer_cred().is_ok_and(|peer| may_attach(&peer));
                let modules = modules.upgrade().filter(|_| is_ours);
                if let Some((modules, place)) =
                    modules.zip(Arc::clone(&places).try_acquire_owned().ok())
                {
                    tokio::spawn(async move {
                        let (Ok(cause) | Err(cause)) =
                            modules.serve(stream).await.map_err(|it| it.to_string());
                        tracing::warn!(?cause, "a module has detached");
                        drop(place);
                    });
                }
            }
        });
        Ok(accepting.abort_handle())
    }

    /// Returns why the module is gone.
    async fn serve(&self, stream: UnixStream) -> io::Result<String> {
        let mut framed = Framed::new(stream);
        let hello = session::hear_hello(&mut framed).await?;
        let id = format!("{:.256}", hello["module"]["id"].as_str().unwrap_or_default());
        // The reference implementation's modules say this, and exit when their connection closes.
        let stays = hello["capabilities"].is_array();
        let offer = Arc::clone(&self.offer.lock());
        let endpoints = self.endpoints_for(&id, &offer);
        let (mut session, reasons) =
            Session::register(framed, &hello, &endpoints, &offer.server_id).await?;
        if session.has_refused {
            let lacked =
                endpoints.iter().map(|it| it.label()).filter(|it| reasons.contains_key(it));
            let lacked = BTreeSet::from_iter(lacked);
            let cause = format!(
                "{id} lacks {lacked:?}, and is offered only the rest if it comes again within a minute; to say which are its own, set [gateway.modules]"
            );
            let mut lacks = self.lacks.lock();
            lacks.retain(|_, (_, since)| since.elapsed() < LACKS_REMEMBERED);
            if lacks.len() < MODULES_MAX {
                lacks.entry(id).or_insert((BTreeSet::new(), Instant::now())).0.extend(lacked);
            }
            return Ok(cause);
        }
        tracing::info!(endpoints = session.serves.len(), "a module has attached");
        let must_leave = || {
            let is_outdated = !stays && !Arc::ptr_eq(&offer, &self.offer.lock());
            is_outdated || self.listening.lock().is_none()
        };
        self.pool.count_attached(&session.serves, 1);
        let cause = loop {
            match session
                .serve(
                    &self.pool,
                    Worker::Module,
                    (Duration::from_secs(3600), must_leave),
                    std::future::pending(),
                )
                .await
            {
                End::Lost(cause) => break cause.to_string(),
                End::Unneeded if must_leave() => break "the endpoints were reloaded".to_owned(),
                End::Unneeded => {}
                End::Overran if stays && session.drop_late_answer(LATE_ANSWER_TIME_MAX).await => {}
                End::Overran => break "it was still at work when its turn ended".to_owned(),
            }
        };
        self.pool.count_attached(&session.serves, -1);
        Ok(cause)
    }

    /// Some modules refuse all the endpoints if they lack one.
    fn endpoints_for(&self, module: &str, offer: &Offer) -> Vec<Arc<Remote>> {
        let lacks = self.lacks.lock();
        let lacked = lacks.get(module).filter(|(_, since)| since.elapsed() < LACKS_REMEMBERED);
        let is_its_own = |remote: &&Arc<Remote>| {
            let is_named =
                |prefixes: &Vec<String>| prefixes.iter().any(|it| remote.function.starts_with(it));
            offer.prefixes.get(module).is_none_or(is_named)
                && lacked.is_none_or(|(labels, _)| !labels.contains(&remote.label()))
        };
        offer.endpoints.iter().filter(is_its_own).cloned().collect()
    }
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
