//! A tenant's remote workers: the keys that they may have, and the two requests that such a key can make.

use std::sync::Arc;

use agtp_core::{
    failures::invalid,
    request::{Method, MethodCall, Reply, Source},
    rows::VERSION_CODE,
    setup::tenants::{Machines, PROTOCOL, Tenant},
};
use agtp_model::{AgentName, Digest, Failure, Impact, PublicKey, base64url};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{Hosting, spec};

const KEY_PATHS: &[&str] = &["/hosting/tenants/{tenant}/workers/{name}"];
const KEYS_MAX: usize = 64;

#[derive(Deserialize, JsonSchema)]
struct OneKey {
    /// The tenant, in the path.
    tenant: String,
    /// The key's name, in the path.
    #[schemars(with = "String")]
    name: AgentName,
}

#[derive(Deserialize, JsonSchema)]
struct NewKey {
    #[serde(flatten)]
    key: OneKey,
    /// An Ed25519 key, in base64url.
    #[schemars(with = "String")]
    public_key: PublicKey,
}

#[derive(Deserialize, JsonSchema)]
struct Attachment {
    /// The tenant, in the path.
    tenant: String,
    /// The version of the frames that follow.
    protocol: u32,
    /// How many plain handlers the machine runs at once.
    #[schemars(range(min = 1, max = 128))]
    workers: usize,
    /// For a process: the ticket of the order to start it.
    ticket: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
struct OneVersion {
    /// The tenant, in the path.
    tenant: String,
    /// The version's digest, in the path.
    #[schemars(with = "String")]
    version: Digest,
}

/// AUTHORIZE: lists a key for a tenant's remote workers.
pub(crate) fn add_worker_key_method() -> Method<Arc<Hosting>> {
    let about = "Lists a key for a tenant's remote workers, for an administrator of the host.";
    Method::new(spec("AUTHORIZE", KEY_PATHS, Impact::Reversible, about), Hosting::add_worker_key)
}

/// REMOVE: withdraws such a key.
pub(crate) fn remove_worker_key_method() -> Method<Arc<Hosting>> {
    let about = "Withdraws a key of a tenant's remote workers, and cuts off those that have it.";
    Method::new(spec("REMOVE", KEY_PATHS, Impact::Reversible, about), Hosting::remove_worker_key)
}

/// ATTACH: gives the connection over to a remote worker.
pub(crate) fn attach_method() -> Method<Arc<Hosting>> {
    let about = "Turns the connection into a remote worker's.";
    let paths = &["/hosting/tenants/{tenant}/workers"];
    Method::new(spec("ATTACH", paths, Impact::Reversible, about), Hosting::attach)
}

/// FETCH: returns a version's archive.
pub(crate) fn fetch_version_method() -> Method<Arc<Hosting>> {
    let about = "Returns the archive of a version of a tenant's code, for a remote worker.";
    let paths = &["/hosting/tenants/{tenant}/versions/{version}"];
    Method::new(spec("FETCH", paths, Impact::Informational, about), Hosting::fetch_version)
}

impl Hosting {
    /// It can be repeated.
    async fn add_worker_key(
        self: &Arc<Self>,
        NewKey { key: OneKey { tenant, name }, public_key }: NewKey,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let change = self.begin_change(call.require_admin()?.require_host()?, &tenant).await?;
        let mut row = change.tenant.row.clone();
        let keys = &mut row.worker_keys;
        if let Some((other, _)) =
            keys.iter().find(|(own, key)| (**own == name) != (**key == public_key))
        {
            let explanation = format!(
                "{tenant} has a worker {other} with this name or key already; choose another, or first remove that one"
            );
            return Err(Failure::new(409, "worker-exists", explanation));
        }
        keys.insert(name.clone(), public_key);
        if keys.len() > KEYS_MAX {
            let explanation = format!(
                "a tenant may have {KEYS_MAX} keys for workers; remove some, or give several machines one profile"
            );
            return Err(Failure::new(403, "quota-exceeded", explanation));
        }
        let what = format!("the worker key {} was listed", public_key.fingerprint());
        let commit = move |this: &Self| this.commit_settings(&change, row, &what);
        let audit_id = self.on_own_thread(commit).await?;
        Ok(Reply::result(json!({"tenant": tenant, "name": name, "audit_id": audit_id})))
    }

    async fn remove_worker_key(
        self: &Arc<Self>,
        OneKey { tenant, name }: OneKey,
        call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let change = self.begin_change(call.require_admin()?, &tenant).await?;
        let mut row = change.tenant.row.clone();
        let key = row.worker_keys.remove(&name).ok_or_else(|| {
            let explanation =
                format!("{tenant} has no worker {name}; `agtp-host worker list` shows its workers");
            Failure::new(404, "worker-not-found", explanation)
        })?;
        let what = format!("the worker key {} was withdrawn", key.fingerprint());
        let commit = move |this: &Self| this.commit_settings(&change, row, &what);
        let audit_id = self.on_own_thread(commit).await?;
        Ok(Reply::result(json!({"tenant": tenant, "name": name, "audit_id": audit_id})))
    }

    async fn attach(
        self: &Arc<Self>,
        input: Attachment,
        mut call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let (tenant, key) = self.tenant_of_worker(&input.tenant, &mut call)?;
        let Source::Remote { address, .. } = call.incoming.source else {
            return Err(Machines::unlisted());
        };
        if input.protocol != PROTOCOL {
            return Err(invalid(format!(
                "this host speaks version {PROTOCOL} to remote workers; run the same release of agtp-host on both"
            )));
        }
        let machines = &tenant.activity.machines;
        call.receipt.hand_connection_to(match input.ticket {
            None => machines.attach(key, *address, input.workers)?,
            Some(ticket) => machines.attach_process(key, ticket)?,
        });
        Ok(Reply::result(json!({"tenant": input.tenant})))
    }

    async fn fetch_version(
        self: &Arc<Self>,
        OneVersion { tenant, version }: OneVersion,
        mut call: MethodCall<'_>,
    ) -> Result<Reply, Failure> {
        let id = self.tenant_of_worker(&tenant, &mut call)?.0.row.id;
        let read = move |this: &Self| {
            let code =
                this.shard.rows().get(&VERSION_CODE.key((id, version)))?.ok_or_else(|| {
                    Failure::new(404, "version-not-found", "the host no longer keeps this version")
                })?;
            Ok(Reply::result(json!({"archive": base64url::encode(&code.archive)})))
        };
        self.node.run_blocking(true, self, read).await
    }

    /// A tenant that does not list the client's key looks like one that is not there.
    fn tenant_of_worker(
        &self,
        name: &str,
        call: &mut MethodCall<'_>,
    ) -> Result<(Arc<Tenant>, PublicKey), Failure> {
        let found = self.shard.setup().tenants.named(name).zip(call.incoming.source.key());
        let (tenant, key) = found
            .filter(|(tenant, key)| tenant.row.worker_keys.values().any(|listed| listed == key))
            .ok_or_else(Machines::unlisted)?;
        call.receipt.note_caller_key(key.fingerprint());
        Ok((tenant, key))
    }
}
