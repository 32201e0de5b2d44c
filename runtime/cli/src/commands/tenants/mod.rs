//! The commands for tenants: `tenant`, `deploy`, `rollback`, `versions`, `secret`, `logs` and `usage`.

mod archive;
mod deploy;
mod flags;
mod logs;
mod secret;
mod tenant;
mod usage;

pub(super) use self::{
    archive::read as read_archive,
    deploy::{Deploy, Rollback, Versions},
    flags::TenantFlags,
    logs::Logs,
    secret::Secret,
    tenant::Tenant,
    usage::Usage,
};
