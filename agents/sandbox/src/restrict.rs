//! What the kernel is told. Each restriction binds the calling thread and all that it starts.

use std::{fs, io, path::Path};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope, path_beneath_rules,
};
use rustix::{
    fs::{CWD, Mode, OFlags, ResolveFlags, openat2},
    process::{Pid, Resource, Rlimit, geteuid, prlimit},
    thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_no_new_privs},
};

use crate::{
    grants::{Grants, NAME_SERVICES},
    system_calls,
};

/// The newest rights that are withheld, where the kernel has them.
const NEWEST: ABI = ABI::V9;

pub(crate) fn check_kernel(
    identity: Option<(u32, u32)>,
    is_a_tenants: bool,
) -> Result<(), &'static str> {
    ruleset(identity).map(drop).map_err(|_| match is_a_tenants {
        true => "this kernel cannot keep tenants' code apart, which takes Landlock and Linux 6.12; the operator must upgrade it",
        false => "this kernel cannot confine a child process, which takes Landlock and Linux 6.12, or 5.19 for a child with a uid and gid of its own; \
         upgrade it, or let children read the host's keys with [sandbox] mode = \"off\"",
    })
}

/// Only ABI 6 keeps a child of the host's own user from signalling the host.
fn ruleset(identity: Option<(u32, u32)>) -> Result<RulesetCreated, RulesetError> {
    let required = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let required = match is_another_user(identity) {
        true => required.handle_access(AccessFs::from_all(ABI::V2))?,
        false => required.handle_access(AccessFs::from_all(ABI::V6))?.scope(Scope::Signal)?,
    };
    required
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(NEWEST))?
        .scope(Scope::from_all(NEWEST))?
        .create()
}

pub(crate) fn confine(grants: &Grants<'_>, identity: Option<(u32, u32)>) -> io::Result<()> {
    let rule = |path: &Path, access: BitFlags<AccessFs>| {
        // A link that has appeared since the path was checked is not followed.
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let no_links = ResolveFlags::NO_SYMLINKS;
        let opened = openat2(CWD, path, flags, Mode::empty(), no_links).ok()?;
        let access = if path.is_dir() { access } else { access & AccessFs::from_file(NEWEST) };
        Some(Ok::<_, RulesetError>(PathBeneath::new(opened, access)))
    };
    let read = AccessFs::from_read(NEWEST);
    let write = AccessFs::from_all(NEWEST);
    let restrict = || {
        ruleset(identity)?
            .add_rules(grants.readable.iter().filter_map(|path| rule(path, read)))?
            .add_rules(grants.writable.iter().filter_map(|path| rule(path, write)))?
            .add_rules(path_beneath_rules(NAME_SERVICES, AccessFs::ResolveUnix))?
            .restrict_self()
    };
    let status = restrict().map_err(io::Error::other)?;
    if is_another_user(identity) {
        return Ok(());
    }
    // Before Linux 7.1, Landlock cannot tell one Unix socket from another, so it is all or none.
    system_calls::restrict(status.ruleset == RulesetStatus::FullyEnforced || grants.has_a_socket)
}

/// Keeps only what a change of user takes. Those two go at `exec`, since none is ambient any more, and
/// under `no_new_privs` not even root regains any.
pub(crate) fn drop_privileges(identity: Option<(u32, u32)>) -> io::Result<()> {
    let kept = match identity {
        Some((1.., _)) => {
            capabilities(None)?.effective & (CapabilitySet::SETUID | CapabilitySet::SETGID)
        }
        _ => CapabilitySet::empty(),
    };
    let sets =
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    set_capabilities(None, sets)?;
    Ok(set_no_new_privs(true)?)
}

/// Before Linux 7.1, a child that is granted one socket can connect to any of its user's, so the host must
/// be able to tell its children from other processes. It sets a limit that Linux no longer uses to 0. They hand that
/// down, and cannot raise it. A child of another user is told by its uid.
pub(crate) fn mark(child: Pid, identity: Option<(u32, u32)>) -> io::Result<()> {
    if !is_another_user(identity) {
        prlimit(Some(child), Resource::Locks, Rlimit { current: Some(0), maximum: Some(0) })?;
    }
    Ok(())
}

/// Whether a process of the host's user is a confined child, or was started by one. One that has ended
/// counts too, since it may have handed its socket on.
pub fn is_confined(pid: i32) -> bool {
    // That is how a process outside the host's pid namespace appears, and no child can get there.
    if pid == 0 {
        return false;
    }
    let limits = fs::read_to_string(format!("/proc/{pid}/limits")).unwrap_or_default();
    let locks = limits.lines().find_map(|line| line.strip_prefix("Max file locks"));
    locks.and_then(|limits| limits.split_whitespace().nth(1)).is_none_or(|hard| hard == "0")
}

fn is_another_user(identity: Option<(u32, u32)>) -> bool {
    identity.is_some_and(|(user, _)| user != 0 && user != geteuid().as_raw())
}
