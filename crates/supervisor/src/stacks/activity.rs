//! What the kernel says that a process's main thread is doing.

use trainyard_model::hang::Activity;

use crate::linux::process::Process;

/// Python before 3.11 sleeps in a `select` of no descriptors.
#[cfg(target_arch = "x86_64")]
const SELECT_CALLS: &[libc::c_long] = &[libc::SYS_select, libc::SYS_pselect6];
#[cfg(not(target_arch = "x86_64"))]
const SELECT_CALLS: &[libc::c_long] = &[libc::SYS_pselect6];

/// Returns the activity, and the kernel function in which the thread sleeps. Neither file waits for the process's memory.
pub(super) fn of(process: &Process) -> (Activity, Option<String>) {
    let wchan = process.read_file("wchan");
    let activity = classify(&process.read_file("stat"), &process.read_file("syscall"), &wchan);
    (activity, Some(wchan).filter(|function| !["", "0"].contains(&function.as_str())))
}

/// `syscall` is exact, but takes the same rights as the memory does. `wchan` takes fewer.
fn classify(stat: &str, syscall: &str, wchan: &str) -> Activity {
    match stat.rsplit_once(") ").and_then(|(_, fields)| fields.chars().next()) {
        Some('R') => return Activity::Running,
        Some('D') => return Activity::Uninterruptible,
        Some('T' | 't') => return Activity::Suspended,
        _ => {}
    }
    let mut words = syscall.split_whitespace();
    match words.next().and_then(|number| number.parse().ok()) {
        Some(libc::SYS_nanosleep | libc::SYS_clock_nanosleep) => Activity::Sleep,
        Some(call) if SELECT_CALLS.contains(&call) && words.next() == Some("0x0") => Activity::Sleep,
        Some(libc::SYS_futex | libc::SYS_flock | libc::SYS_fcntl) => Activity::Lock,
        Some(libc::SYS_wait4 | libc::SYS_waitid) => Activity::Child,
        Some(libc::SYS_read | libc::SYS_readv | libc::SYS_recvfrom | libc::SYS_recvmsg) => Activity::Read,
        Some(libc::SYS_write | libc::SYS_writev | libc::SYS_sendto | libc::SYS_sendmsg) => Activity::Write,
        _ if wchan.contains("nanosleep") => Activity::Sleep,
        _ if wchan.contains("futex") => Activity::Lock,
        _ if wchan == "do_wait" => Activity::Child,
        _ if wchan.ends_with("pipe_read") => Activity::Read,
        _ if wchan.ends_with("pipe_write") => Activity::Write,
        _ => Activity::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_state_goes_before_the_system_call_and_that_before_the_kernel_function() {
        let select = |descriptors| format!("{} {descriptors} 0x0", libc::SYS_pselect6);
        assert_eq!(classify("7 (a) R (b) D 1", &select("0x0"), "do_select"), Activity::Uninterruptible);
        assert_eq!(classify("7 (a) S 1", &select("0x0"), "do_select"), Activity::Sleep);
        assert_eq!(classify("7 (a) S 1", &select("0x4"), "do_select"), Activity::Other);
        assert_eq!(classify("7 (a) S 1", "", "futex_wait_queue"), Activity::Lock);
        assert_eq!(classify("", "", ""), Activity::Other);
    }
}
