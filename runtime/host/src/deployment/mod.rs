//! What commands do to a [`Deployment`](crate::Deployment) folder, whether or not a host is serving it.

mod at_rest;
mod backup;
mod catalog_diff;
mod check;
mod cluster;
mod credentials;
mod init;
mod maintenance;
mod new_agent;
mod preflight;

pub(crate) use self::preflight::{Candidate, Running, check_keys};
pub use self::{
    at_rest::AtRest,
    backup::{
        Archived, BackedUp, BackupOptions, BackupRecipient, CaughtUp, RestoreOptions, Restored,
        archive, back_up, restore, unarchive,
    },
    catalog_diff::CatalogDiff,
    check::{builtin_routes, check, endpoints},
    cluster::{
        cluster_handover, cluster_init, cluster_leave, cluster_status, revoke_tokens,
        share_staged_keys,
    },
    credentials::{console_link, deciding_link, issue_certificate},
    init::{init, init_or_open},
    maintenance::{
        compact_at_rest, log_vkey_at_rest, rotate_key_at_rest, rotate_registrar_at_rest,
    },
    new_agent::{check_dns_anchor, create_agent, create_missing_agents},
};
