//! A seccomp filter, for what Landlock leaves open to a child of the host's own user.

use std::{collections::BTreeMap, io};

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

/// On x86-64, a call can also be made under its number with this bit set.
const X32: i64 = 0x4000_0000;

/// Binds the calling thread and all that it starts.
pub(crate) fn restrict(allows_unix_sockets: bool) -> io::Result<()> {
    let program = compile(allows_unix_sockets).map_err(io::Error::other)?;
    seccompiler::apply_filter(&program).map_err(io::Error::other)
}

fn compile(allows_unix_sockets: bool) -> Result<BpfProgram, BackendError> {
    let if_first_argument = |comparison, value| {
        let condition = SeccompCondition::new(0, SeccompCmpArgLen::Dword, comparison, value)?;
        Ok::<_, BackendError>(vec![SeccompRule::new(vec![condition])?])
    };
    // By lowering the host's limits, a child could have the kernel kill it. 0 is the child itself.
    let mut denied = vec![(libc::SYS_prlimit64, if_first_argument(SeccompCmpOp::Ne, 0)?)];
    if !allows_unix_sockets {
        // The user's D-Bus or Docker would run anything for it, unconfined.
        let unix = libc::AF_UNIX.unsigned_abs().into();
        denied.push((libc::SYS_socket, if_first_argument(SeccompCmpOp::Eq, unix)?));
        // That would be another way to make a socket.
        denied.push((libc::SYS_io_uring_setup, Vec::new()));
    }
    let by_number =
        denied.into_iter().flat_map(|(call, rules)| [(call | X32, rules.clone()), (call, rules)]);
    let refusal = SeccompAction::Errno(libc::EACCES.unsigned_abs());
    let architecture = std::env::consts::ARCH.try_into()?;
    SeccompFilter::new(BTreeMap::from_iter(by_number), SeccompAction::Allow, refusal, architecture)?
        .try_into()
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
