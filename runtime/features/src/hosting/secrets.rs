//! A tenant's secrets. They can be set and removed, and no method returns one.

use std::sync::Arc;

use agtp_core::{
    failures::{internal, invalid},
    request::{Method, MethodCall, Reply},
    setup::{
        MethodSpec,
        tenants::{check_variable_name, seal_secret},
    },
};
use agtp_model::{Failure, Impact, quote};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Hosting, spec};

const PATHS: &[&str] = &["/hosting/tenants/{tenant}/secrets/{name}"];
const SECRETS_MAX: usize = 100;
const VALUE_BYTES_MAX: usize = 16 * 1024;
/// All of them must fit in a process's environment.
const TOTAL_BYTES_MAX: usize = 256 * 1024;

#[derive(Deserialize, JsonSchema)]
struct OneSecret {
    /// The tenant, in the path.
    tenant: String,
    /// The name of the variable, in the path.
    #[schemars(length(max = 128))]
    name: String,
}

#[derive(Deserialize, JsonSchema)]
struct NewSecret {
    #[serde(flatten)]
    secret: OneSecret,
    /// Text of up to 16 KiB.
    // The handler checks it, since a schema's refusal may quote what it refuses.
    value: Value,
    /// Random text, so that the hash of this request in its record helps nobody to guess the value.
    #[expect(dead_code, reason = "it only has to be in the body")]
    #[schemars(length(min = 16, max = 256))]
    salt: String,
}

/// SET: gives a tenant's secret a value.
pub(crate) fn set_secret_method() -> Method<Arc<Hosting>> {
    let spec = spec("SET", PATHS, Impact::Irreversible, "Gives a tenant's secret a value.");
    Method::new(MethodSpec { body_bytes_max: 8 * VALUE_BYTES_MAX, ..spec }, Hosting::set_secret)
}

/// REMOVE: removes a tenant's secret.
pub(crate) fn remove_secret_method() -> Method<Arc<Hosting>> {
    Method::new(
        spec("REMOVE", PATHS, Impact::Irreversible, "Removes a tenant's secret."),
        Hosting::remove_secret,
    )
}

impl Hosting {
    async fn set_secret(
        self: &Arc<Self>,
        input: NewSecret,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let NewSecret { secret: OneSecret { tenant, name }, value, .. } = input;
        let change = self.begin_change(call.require_admin()?, &tenant).await?;
        check_variable_name(&name).map_err(invalid)?;
        self.on_own_thread(move |this| {
            let value = value.as_str().filter(|text| (1..=VALUE_BYTES_MAX).contains(&text.len()) && !text.contains('\0'));
            let value = value.ok_or_else(|| {
                invalid("a secret is text of 1 byte to 16 KiB, with no zero byte; encode anything else in base64")
            })?;
            let mut row = change.tenant.row.clone();
            let sealed = seal_secret(this.node.deployment(), (row.id, &name), value, this.node.clock().now());
            row.secrets.insert(name.clone(), sealed.map_err(internal)?);
            let bytes: usize = row.secrets.values().map(|secret| secret.bytes()).sum();
            if row.secrets.len() > SECRETS_MAX || bytes > TOTAL_BYTES_MAX {
                let explanation = format!("a tenant may have {SECRETS_MAX} secrets, of 256 KiB in all; remove some");
                return Err(Failure::new(403, "quota-exceeded", explanation));
            }
            // Events are public, so this one does not say which.
            let audit_id = this.commit_settings(&change, row, "a secret was set")?;
            Ok(Reply::result(json!({"tenant": tenant, "name": name, "audit_id": audit_id})))
        })
        .await
    }

    async fn remove_secret(
        self: &Arc<Self>,
        OneSecret { tenant, name }: OneSecret,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let change = self.begin_change(call.require_admin()?, &tenant).await?;
        let mut row = change.tenant.row.clone();
        if row.secrets.remove(&name).is_none() {
            let explanation = format!(
                "{tenant} has no secret {}; `agtp-host secret list` shows its secrets",
                quote(&name)
            );
            return Err(Failure::new(404, "secret-not-found", explanation));
        }
        self.on_own_thread(move |this| {
            let activity = &change.tenant.activity;
            let without = this.shard.with_loader(|loader| loader.stored(&row, activity));
            if let (Ok(_), Ok(Err(fault))) = (&change.tenant.release, without) {
                let explanation = format!("the code in service needs this secret ({fault}); first deploy code that does not, or set another value");
                return Err(Failure::new(409, "secret-in-use", explanation));
            }
            let audit_id = this.commit_settings(&change, row, "a secret was removed")?;
            Ok(Reply::result(json!({"tenant": tenant, "name": name, "audit_id": audit_id})))
        })
        .await
    }
}
