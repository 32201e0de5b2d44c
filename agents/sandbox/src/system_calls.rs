//! A seccomp filter, for what Landlock leaves open to a child of the host's own user.

use std::{collections::BTreeMap, io};

use rustix::process::Resource;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

/// On x86-64, a call can also be made under its number with this bit set.
const X32: i64 = 0x4000_0000;

/// These have one number on every architecture, and libc does not name them on all.
const SYS_FCHMODAT2: i64 = 452;
const SYS_SETXATTRAT: i64 = 463;

/// Each call, with the cases in which it is caught. With none, it always is.
type Calls = Vec<(i64, Vec<SeccompRule>)>;

/// Binds the calling thread and all that it starts.
pub(crate) fn restrict(allows_unix_sockets: bool) -> io::Result<()> {
    // By lowering the host's limits, a child could have the kernel kill it. 0 is the child itself.
    let mut denied = vec![(libc::SYS_prlimit64, when(&[(0, SeccompCmpOp::Ne, 0)])?)];
    if !allows_unix_sockets {
        // The user's D-Bus or Docker would run anything for it, unconfined.
        let unix = libc::AF_UNIX.unsigned_abs().into();
        denied.push((libc::SYS_socket, when(&[(0, SeccompCmpOp::Eq, unix)])?));
        // That would be another way to make a socket.
        denied.push((libc::SYS_io_uring_setup, Vec::new()));
    }
    apply(denied, libc::EACCES)
}

/// The same, for what one tenant could do to another, or to the host, as their common user.
pub(crate) fn restrict_tenant(may_change_modes: bool) -> io::Result<()> {
    // The monitor knows a tenant's processes by this limit.
    let tag = Resource::Rss as u64;
    let mut denied = vec![
        (libc::SYS_setrlimit, when(&[(0, SeccompCmpOp::Eq, tag)])?),
        (libc::SYS_prlimit64, when(&[(1, SeccompCmpOp::Eq, tag), (2, SeccompCmpOp::Ne, 0)])?),
    ];
    for on_another_process in [
        libc::SYS_sched_setaffinity,
        libc::SYS_sched_setattr,
        libc::SYS_sched_setparam,
        libc::SYS_sched_setscheduler,
    ] {
        denied.push((on_another_process, when(&[(0, SeccompCmpOp::Ne, 0)])?));
    }
    // An access list is an attribute, and can take a file's permissions away.
    let always = [
        libc::SYS_setpriority,
        libc::SYS_ioprio_set,
        libc::SYS_io_uring_setup,
        libc::SYS_setxattr,
        libc::SYS_lsetxattr,
        libc::SYS_fsetxattr,
        SYS_SETXATTRAT,
    ];
    // These hold memory that counts against no process, and most are open to all of the user's processes.
    let shared_memory = [
        libc::SYS_memfd_create,
        libc::SYS_memfd_secret,
        libc::SYS_shmget,
        libc::SYS_shmat,
        libc::SYS_shmctl,
        libc::SYS_semget,
        libc::SYS_semop,
        libc::SYS_semtimedop,
        libc::SYS_semctl,
        libc::SYS_msgget,
        libc::SYS_msgsnd,
        libc::SYS_msgrcv,
        libc::SYS_msgctl,
        libc::SYS_mq_open,
        libc::SYS_mq_unlink,
        libc::SYS_add_key,
        libc::SYS_request_key,
        libc::SYS_keyctl,
    ];
    denied.extend(always.into_iter().chain(shared_memory).map(|call| (call, Vec::new())));
    apply(denied, libc::EACCES)?;
    if may_change_modes {
        return Ok(());
    }
    // Landlock does not guard modes. Libraries set them on every copy, so these succeed and do nothing.
    let ignored = [
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod,
        libc::SYS_fchmod,
        libc::SYS_fchmodat,
        SYS_FCHMODAT2,
    ];
    apply(ignored.map(|call| (call, Vec::new())).into(), 0)
}

/// The case in which each of these arguments, counted from 0, compares so.
fn when(conditions: &[(u8, SeccompCmpOp, u64)]) -> io::Result<Vec<SeccompRule>> {
    let condition = |(place, comparison, value): &(u8, SeccompCmpOp, u64)| {
        // The third argument of prlimit is a pointer, and the others that are compared are 32 bits wide.
        let width = if *place == 2 { SeccompCmpArgLen::Qword } else { SeccompCmpArgLen::Dword };
        SeccompCondition::new(*place, width, comparison.clone(), *value)
    };
    let rule =
        conditions.iter().map(condition).collect::<Result<_, _>>().and_then(SeccompRule::new);
    Ok(vec![rule.map_err(io::Error::other)?])
}

/// Has the calls return this error, without being made.
fn apply(calls: Calls, error: i32) -> io::Result<()> {
    let by_number =
        calls.into_iter().flat_map(|(call, rules)| [(call | X32, rules.clone()), (call, rules)]);
    let compile = || -> Result<BpfProgram, BackendError> {
        let caught = SeccompAction::Errno(error.unsigned_abs());
        let architecture = std::env::consts::ARCH.try_into()?;
        let rules = BTreeMap::from_iter(by_number);
        SeccompFilter::new(rules, SeccompAction::Allow, caught, architecture)?.try_into()
    };
    seccompiler::apply_filter(&compile().map_err(io::Error::other)?).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use std::{
        net::UdpSocket,
        os::unix::net::{UnixDatagram, UnixStream},
        thread,
    };

    /// A new kernel never takes this branch, so no test of the binary does.
    #[test]
    fn without_unix_sockets_pairs_and_the_network_still_work() {
        for allows_unix_sockets in [false, true] {
            let tried = thread::spawn(move || {
                super::restrict(allows_unix_sockets).unwrap();
                [
                    UnixDatagram::unbound().is_ok(),
                    UnixStream::pair().is_ok(),
                    UdpSocket::bind("127.0.0.1:0").is_ok(),
                ]
            });
            assert_eq!(tried.join().unwrap(), [allows_unix_sockets, true, true]);
        }
    }
}
