//! The host as a client that we did not write sees it.

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::{Command, Stdio},
};

use agtp_wire::{Decoder, FrameLimits, Response};
use bytes::BytesMut;
use serde_json::json;

use crate::harness::*;

/// Sends a request through `openssl s_client`, and returns the response if one comes.
fn s_client(stage: &Stage, flags: &[&str], request: &str) -> Option<Response> {
    let mut command = Command::new("openssl");
    command.args([
        "s_client",
        "-quiet",
        "-verify_return_error",
        "-verify_ip",
        "127.0.0.1",
        "-CAfile",
        "keys/tls.crt",
    ]);
    command.args(["-connect", &stage.host.address]).args(flags).current_dir(stage.site.dir());
    let process =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut openssl = Running { process, address: String::new(), others: Vec::new() };
    // It has gone already if the handshake failed.
    let _ = openssl.process.stdin.as_mut().unwrap().write_all(request.as_bytes());
    let (mut decoder, mut buffer, mut chunk) =
        (Decoder::<Response>::new(FrameLimits::default()), BytesMut::new(), [0; 4096]);
    loop {
        match (decoder.decode(&mut buffer).unwrap(), openssl.process.stdout.as_mut().unwrap()) {
            (Some(response), _) => return Some(response),
            (None, stdout) => {
                let length = stdout.read(&mut chunk).ok().filter(|&length| length > 0)?;
                buffer.extend_from_slice(&chunk[..length]);
            }
        }
    }
}

#[test]
fn openssl_gets_the_manifest_and_calls_as_a_keyless_agent() {
    if !has("openssl", "version") {
        return;
    }
    let stage = Stage::new("");
    let discover = "AGTP/1.0 DISCOVER /\r\nContent-Length: 0\r\n\r\n";
    for flags in [&[][..], &["-alpn", "agtp"]] {
        assert_eq!(s_client(&stage, flags, discover).unwrap().ok()["catalog_version"], "1.0.0");
    }
    let echo = format!(
        "AGTP/1.0 QUERY {ECHOES}\r\nAgent-ID: {}\r\nAuthority-Scope: knowledge:query\r\n\
         Content-Type: application/vnd.agtp+json\r\nContent-Length: 13\r\n\r\n{{\"text\":\"hi\"}}",
        stage.id("guest")
    );
    assert_eq!(s_client(&stage, &[], &echo).unwrap().ok(), json!({"text": "hi"}));
    assert_eq!(s_client(&stage, &["-tls1_2"], discover), None);
}

#[test]
fn openssl_reads_our_keys_and_its_certificates_prove_them() {
    if !has("openssl", "version") {
        return;
    }
    let stage = Stage::new("");
    // A critical extension with a 128-bit arc, as Agent Certificates have.
    let extension = "2.25.270589222713521482848242912882674957013=critical,DER:00";
    let make = [
        "req",
        "-new",
        "-x509",
        "-subj",
        "/CN=x",
        "-key",
        "keys/registrar.key",
        "-out",
        "own.crt",
        "-addext",
        extension,
    ];
    assert_eq!(
        Ran::of(Command::new("openssl").args(make).current_dir(stage.site.dir())).code,
        Some(0)
    );
    let suspend = "AGTP/1.0 DEACTIVATE /agents/echo\r\n\r\n";
    let with =
        |certificate, key| s_client(&stage, &["-cert", certificate, "-key", key], suspend).unwrap();
    assert_eq!(with("keys/tls.crt", "keys/tls.key").gist(), "403 genesis-issuer-mismatch");
    assert_eq!(with("own.crt", "keys/registrar.key").ok()["status"], "suspended");
}

#[test]
fn plaintext_gets_nothing() {
    let stage = Stage::new("");
    let mut socket = TcpStream::connect(&stage.host.address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(b"AGTP/1.0 DISCOVER /\r\n\r\n").unwrap();
    let mut answer = Vec::new();
    socket.read_to_end(&mut answer).unwrap();
    const TLS_ALERT: u8 = 21;
    assert!(matches!(answer[..], [] | [TLS_ALERT, _, _, _, _, _, _]), "{answer:?}");
}
