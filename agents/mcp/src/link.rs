//! Opens a session with a server, in whichever version of the protocol it speaks.

use std::sync::Arc;

use rmcp::{
    ClientHandler, RoleClient,
    model::{ClientConfig, Implementation, ProgressNotificationParam, ProtocolVersion},
    service::{
        ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext,
        RunningService,
    },
    transport::{
        StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig,
    },
};

use crate::{child::Child, settings::Reach, shared::Shared, streamable_http::HttpClient};

const REPORT_CHARACTERS_MAX: usize = 4096;

pub(crate) struct Session {
    pub(crate) service: RunningService<RoleClient, Listener>,
    pub(crate) child: Option<Child>,
}

/// It offers the server nothing: no sampling, no roots and no questions to a user.
pub(crate) struct Listener(Arc<Shared>);

impl ClientHandler for Listener {
    fn get_info(&self) -> ClientConfig {
        let mut config = ClientConfig::default();
        config.client_info = Implementation::new("agtp-host", env!("CARGO_PKG_VERSION"));
        config.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        config
    }

    async fn on_progress(
        &self,
        mut report: ProgressNotificationParam,
        _: NotificationContext<RoleClient>,
    ) {
        report.meta = None;
        report.message = report.message.map(|text| format!("{text:.REPORT_CHARACTERS_MAX$}"));
        // It fails only if no call is running.
        let _ = self.0.progress.send(report);
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.look_again.notify_one();
    }
}

enum Refused {
    /// It answered, and will not have this handshake.
    Handshake(String),
    Other(String),
}

/// The older handshake comes first, since some older servers do not survive the newer.
pub(crate) async fn open(shared: &Arc<Shared>) -> Result<Session, String> {
    let newer = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
    match open_by(shared, ClientLifecycleMode::Initialize).await {
        Err(Refused::Handshake(cause)) => open_by(shared, newer).await.map_err(|_| cause),
        Err(Refused::Other(cause)) => Err(cause),
        Ok(session) => Ok(session),
    }
}

async fn open_by(shared: &Arc<Shared>, handshake: ClientLifecycleMode) -> Result<Session, Refused> {
    let listener = Listener(Arc::clone(shared));
    match &shared.plan.reach {
        Reach::Unprepared => Err(Refused::Other("it was loaded only to be listed".to_owned())),
        Reach::Command(launcher) => {
            let (child, pipes) = Child::spawn(&shared.name, launcher)
                .await
                .map_err(|cause| Refused::Other(format!("it cannot be run ({cause})")))?;
            let service = listener.serve_with_lifecycle(pipes, handshake).await.map_err(|cause| match cause {
                ClientInitializeError::JsonRpcError(_) => Refused::Handshake(cause.to_string()),
                _ => Refused::Other(format!("it ended or failed before its handshake ({cause}); the log has what it printed. If it lacks a file or a variable, grant that in read, write or env")),
            })?;
            Ok(Session { service, child: Some(child) })
        }
        Reach::Url(url, headers) => {
            let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
            config.custom_headers = headers.clone();
            config.reinit_on_expired_session = true;
            let client =
                reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
            let client = shared
                .tls
                .clone()
                .into_iter()
                .fold(client, reqwest::ClientBuilder::tls_backend_preconfigured);
            let client = client.build().map_err(|cause| Refused::Other(cause.to_string()))?;
            let service = listener
                .serve_with_lifecycle(
                    StreamableHttpClientTransport::with_client(HttpClient::new(client), config),
                    handshake,
                )
                .await;
            Ok(Session {
                service: service.map_err(|cause| Refused::Handshake(shared.without_url(cause)))?,
                child: None,
            })
        }
    }
}
