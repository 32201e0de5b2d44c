//! The span exporter, as the standard `OTEL_` variables describe it.

use std::{env, path::Path, time::Duration};

use agtp_server::read_text;
use opentelemetry_otlp::{OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, SpanExporter, WithHttpConfig};
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use reqwest::{Certificate, Identity, blocking::Client};

use crate::stop::Stop;

/// One of the exporter's variables.
struct Setting {
    name: String,
    value: String,
}

impl Setting {
    fn read_file(&self) -> Result<String, Stop> {
        read_text(Path::new(&self.value)).map_err(|cause| self.fault(cause))
    }

    fn fault(&self, cause: impl std::fmt::Display) -> Stop {
        Stop::Usage(format!("{}: {cause}", self.name))
    }
}

/// The variable for traces wins over the one for all signals.
fn setting(ending: &str) -> Option<Setting> {
    ["OTEL_EXPORTER_OTLP_TRACES_", "OTEL_EXPORTER_OTLP_"].into_iter().find_map(|prefix| {
        let name = format!("{prefix}{ending}");
        let value = env::var(&name).ok()?.trim().to_owned();
        (!value.is_empty()).then_some(Setting { name, value })
    })
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_lowercase()).filter(|value| !value.is_empty())
}

pub(super) fn is_exporting() -> bool {
    let has_endpoint = setting("ENDPOINT").is_some();
    let is_chosen = variable("OTEL_TRACES_EXPORTER")
        .map_or(has_endpoint, |names| names.split(',').any(|name| name.trim() == "otlp"));
    is_chosen && variable("OTEL_SDK_DISABLED").is_none_or(|disabled| disabled != "true")
}

/// The SDK reads the other `OTEL_` variables itself. It sends from a thread of its own, and drops
/// spans when its queue is full.
pub(super) fn exporter() -> Result<SdkTracerProvider, Stop> {
    let protocol = setting("PROTOCOL");
    if protocol.is_some_and(|protocol| !protocol.value.eq_ignore_ascii_case("http/protobuf")) {
        return Err(Stop::Usage("spans are sent only as http/protobuf; set OTEL_EXPORTER_OTLP_PROTOCOL to that, with the collector's port 4318".to_owned()));
    }
    let exporter = SpanExporter::builder().with_http().with_http_client(http_client()?).build();
    let exporter = exporter.map_err(|cause| {
        Stop::Usage(format!("spans cannot be exported ({cause}); check the OTEL_ variables"))
    })?;
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name="));
    let resource = if is_named {
        Resource::builder()
    } else {
        Resource::builder().with_service_name("agtp-host")
    };
    Ok(SdkTracerProvider::builder()
        .with_resource(resource.build())
        .with_batch_exporter(exporter)
        .build())
}

/// The SDK's own client ignores the certificate variables.
fn http_client() -> Result<Client, Stop> {
    let timeout = setting("TIMEOUT").and_then(|millis| millis.value.parse().ok());
    let mut client = Client::builder()
        .timeout(timeout.map_or(OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Duration::from_millis));
    if let Some(file) = setting("CERTIFICATE") {
        let roots = Certificate::from_pem_bundle(file.read_file()?.as_bytes())
            .ok()
            .filter(|roots| !roots.is_empty())
            .ok_or_else(|| file.fault("it has no PEM certificate; name the collector's CA file"))?;
        client = client.tls_certs_only(roots);
    }
    if let Some(identity) = client_identity()? {
        client = client.identity(identity);
    }
    client.build().map_err(|cause| {
        let cause = std::error::Error::source(&cause).unwrap_or(&cause);
        Stop::Usage(format!(
            "spans cannot be exported ({cause}); check the files that the OTEL_ variables name"
        ))
    })
}

fn client_identity() -> Result<Option<Identity>, Stop> {
    match (setting("CLIENT_CERTIFICATE"), setting("CLIENT_KEY")) {
        (None, None) => Ok(None),
        (Some(certificate), None) => {
            Err(certificate.fault("it needs its key; set OTEL_EXPORTER_OTLP_CLIENT_KEY too"))
        }
        (None, Some(key)) => {
            Err(key
                .fault("it needs its certificate; set OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE too"))
        }
        (Some(certificate), Some(key)) => {
            let both = format!("{}\n{}", certificate.read_file()?, key.read_file()?);
            Identity::from_pem(both.as_bytes()).map(Some).map_err(|_| {
                key.fault(format!(
                    "name a PEM key with no password, and its PEM certificate in {}",
                    certificate.name
                ))
            })
        }
    }
}
