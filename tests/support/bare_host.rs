//! The least that can pass for a host: TLS 1.3, and one signed record per response.
//!
//! The benchmark measures against it. Tests make it lie, to see whether the client notices.

use std::{fs, io, path::Path, sync::Arc};

use agtp_model::{AgentId, AuditId, Digest, Proof, SecretKey, Timestamp};
use agtp_wire::{
    Decoder, FrameLimits, HeaderValue, Request, Response, header,
    signed::{Record, Signer},
};
use bytes::BytesMut;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;

pub(crate) fn signer(dir: &Path) -> Signer {
    Signer::new(
        &SecretKey::from_pem(&fs::read_to_string(dir.join("keys/signing.key")).unwrap()).unwrap(),
    )
}

/// Gives a response a true receipt.
pub(crate) fn with_receipt(request: &Request, mut response: Response, signer: &Signer) -> Response {
    let mut record = Record::default();
    record.agent_id = AgentId([1; 32]);
    record.caller_agent_id = request.headers.get(header::AGENT_ID).and_then(|id| id.parse().ok());
    record.caller_proof = Some(Proof::PossessionUnproven);
    record.issued_at = Timestamp::now();
    (record.method, record.path) =
        (Some(request.method().to_owned()), Some(request.path().to_owned()));
    record.request_id = request.headers.get(header::REQUEST_ID).unwrap_or_default().to_owned();
    record.response_id = uuid::Uuid::now_v7().to_string();
    (record.request_hash, record.result_hash) =
        (Some(request.hash()), Some(Digest::of(&response.body)));
    record.status = response.status;
    let jws = record.sign(signer);
    response.headers.set(header::RESPONSE_ID, HeaderValue::escaped(record.response_id));
    response.headers.set(header::AUDIT_ID, HeaderValue::escaped(AuditId::of(&jws)));
    response.headers.set(header::ATTRIBUTION_RECORD, HeaderValue::new(jws).unwrap());
    response
}

/// Serves on loopback with a deployment's certificate, until the runtime ends. Where `answer`
/// gives no response, the connection closes.
pub(crate) async fn start(
    dir: &Path,
    answer: impl Fn(&Request) -> Option<Response> + Send + Sync + 'static,
) -> String {
    let (tls, answer) = (acceptor(dir), Arc::new(answer));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (tls, answer) = (tls.clone(), Arc::clone(&answer));
            tokio::spawn(async move { converse(socket, &tls, &*answer).await });
        }
    });
    address
}

pub(crate) fn acceptor(dir: &Path) -> TlsAcceptor {
    let certificate = CertificateDer::from_pem_file(dir.join("keys/tls.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_file(dir.join("keys/tls.key")).unwrap();
    let builder = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    );
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    TlsAcceptor::from(Arc::new(builder.with_single_cert(vec![certificate], key).unwrap()))
}

async fn converse(
    socket: TcpStream,
    tls: &TlsAcceptor,
    answer: &impl Fn(&Request) -> Option<Response>,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut stream = tls.accept(socket).await?;
    let (mut decoder, mut input, mut output) =
        (Decoder::<Request>::new(FrameLimits::default()), BytesMut::new(), Vec::new());
    loop {
        while let Some(request) = decoder.decode(&mut input).map_err(io::Error::other)? {
            let Some(response) = answer(&request) else { return Ok(()) };
            output.clear();
            response.encode(&mut output);
            stream.write_all(&output).await?;
            stream.flush().await?;
        }
        input.reserve(4096);
        if stream.read_buf(&mut input).await? == 0 {
            return Ok(());
        }
    }
}
