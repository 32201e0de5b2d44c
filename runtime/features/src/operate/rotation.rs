//! `ROTATE /signing-key` and `ROTATE /hosting/registrar-key`.

use std::sync::Arc;

use agtp_core::{
    error::Error,
    failures::internal,
    request::{Method, MethodCall, Reply},
    setup::MethodSpec,
};
use agtp_model::{Failure, Impact, PublicKey};
use serde_json::json;

use super::Operate;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Rotate {
    /// The public half of keys/signing.next.key, in base64url.
    #[schemars(with = "String")]
    public_key: PublicKey,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct RotateRegistrar {
    /// The public half of keys/registrar.next.key, in base64url.
    #[schemars(with = "String")]
    public_key: PublicKey,
}

/// ROTATE: hands the registrar over to its staged key.
pub(crate) fn rotate_registrar_method() -> Method<Arc<Operate>> {
    let spec = MethodSpec::new(
        "ROTATE",
        &["/hosting/registrar-key"],
        "Hands the registrar over to its staged key.",
    );
    Method::new(
        MethodSpec { impact: Impact::Irreversible, is_open: true, ..spec },
        Operate::rotate_registrar,
    )
}

/// ROTATE: hands over to the staged signing key, for the registrar.
pub(crate) fn rotate_method() -> Method<Arc<Operate>> {
    let spec = MethodSpec::new(
        "ROTATE",
        &["/signing-key"],
        "Hands over to the staged signing key, for the registrar.",
    );
    Method::new(MethodSpec { impact: Impact::Irreversible, is_open: true, ..spec }, Operate::rotate)
}

impl Operate {
    async fn rotate(
        self: &Arc<Self>,
        Rotate { public_key }: Rotate,
        mut call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        self.require_registrar(&mut call)?;
        self.node
            .run_blocking(true, &self.shard, move |shard| {
                shard.rotate_key(public_key).map_err(refuse)
            })
            .await?;
        tracing::info!(key_id = public_key.key_id(), "the signing key was rotated");
        Ok(Reply::result(json!({"key_id": public_key.key_id(), "public_key": public_key})))
    }

    async fn rotate_registrar(
        self: &Arc<Self>,
        RotateRegistrar { public_key }: RotateRegistrar,
        mut call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        self.require_registrar(&mut call)?;
        self.node
            .run_blocking(true, &self.shard, move |shard| {
                shard.rotate_registrar(public_key).map_err(refuse)
            })
            .await?;
        tracing::info!(key_id = public_key.key_id(), "the registrar's key was rotated");
        Ok(Reply::result(json!({"key_id": public_key.key_id(), "public_key": public_key})))
    }
}

fn refuse(cause: Error) -> Failure {
    match cause {
        Error::Refused(cause) => Failure::new(409, "key-not-staged", cause),
        other => internal(other),
    }
}
