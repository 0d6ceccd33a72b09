//! An interactive shell inside a job.
//!
//! `trainyard shell` queues this binary as the job's command, and waits on a socket. The job connects, is handed a terminal,
//! and runs the shell on that. So the shell and everything that it starts are the supervisor's, like any job's processes.
//! The job ends when the shell exits or the socket closes, however the client has gone.

use std::io::{self, IoSlice, IoSliceMut, IsTerminal, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::{Deserialize, Serialize};
use trainyard_model::spec::Table;

#[derive(Debug, thiserror::Error)]
enum ShellError {
    #[error("its terminal has gone")]
    TerminalGone,
    #[error("this node does not run jobs as the user of the terminal")]
    OtherUser,
    #[error("{shell}: {source}")]
    CannotStart { shell: String, source: io::Error },
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Serialize, Deserialize)]
pub struct Session {
    pub shell: String,
    /// The variables of the user's login, which a queued job does not get.
    pub login: Table,
}

pub fn listen(name: &str) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)
}

/// Anyone can use the name of an abstract socket, so each side checks that the other has the same user.
pub fn is_own(peer: &UnixStream) -> bool {
    rustix::net::sockopt::socket_peercred(peer).is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

/// Sends the job the `streams` that become the shell's stdin, stdout and stderr.
pub fn hand_over(mut job: &UnixStream, streams: [BorrowedFd<'_>; 3], session: &Session) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(&streams));
    rustix::net::sendmsg(job, &[IoSlice::new(b" ")], &mut rights, SendFlags::NOSIGNAL)?;
    job.write_all(&serde_json::to_vec(session)?)
}

/// Blocks until the job has ended. Returns the shell's exit code, or `None` if the job was stopped first.
pub fn outcome(mut job: &UnixStream) -> Option<u8> {
    let mut code = [0];
    job.read_exact(&mut code).ok().map(|()| code[0])
}

pub fn main(name: &str) -> ExitCode {
    let Err(error) = attach(name) else { return ExitCode::SUCCESS };
    // This is the job's log, and there is no other place to say that it cannot be written.
    let _ = writeln!(io::stderr(), "error: cannot open the shell: {error}");
    ExitCode::FAILURE
}

#[expect(unsafe_code)]
fn attach(name: &str) -> Result<(), ShellError> {
    let client = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?);
    let mut client = client.map_err(|_| ShellError::TerminalGone)?;
    if !is_own(&client) {
        return Err(ShellError::OtherUser);
    }
    let [input, output, errors] = receive_streams(&client)?;
    let session = Session::deserialize(&mut serde_json::Deserializer::from_reader(&client));
    let Session { shell, login } = session.map_err(io::Error::from)?;

    let mut command = Command::new(&shell);
    if input.is_terminal() {
        // SAFETY: between fork and exec it only makes two system calls, and stdin is open by then.
        unsafe {
            command.pre_exec(|| {
                rustix::process::setsid()?;
                Ok(rustix::process::ioctl_tiocsctty(BorrowedFd::borrow_raw(0))?)
            });
        }
    }
    let started = command.envs(login).stdin(input).stdout(output).stderr(errors).spawn();
    let mut child = started.map_err(|source| ShellError::CannotStart { shell, source })?;
    drop(command);

    // When the client goes away, this process exits, and the supervisor ends whatever is left.
    let watched = client.try_clone()?;
    std::thread::spawn(move || {
        outcome(&watched);
        std::process::exit(0)
    });
    let status = child.wait()?;
    let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0));
    // A client that has gone needs no exit code.
    let _ = client.write_all(&[code.try_into().unwrap_or(1)]);
    Ok(())
}

fn receive_streams(client: &UnixStream) -> Result<[OwnedFd; 3], ShellError> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(client, &mut [IoSliceMut::new(&mut [0])], &mut rights, RecvFlags::CMSG_CLOEXEC)
        .map_err(io::Error::from)?;
    let streams: Vec<_> = match rights.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(streams)) => streams.collect(),
        _ => Vec::new(),
    };
    streams.try_into().map_err(|_| ShellError::TerminalGone)
}
