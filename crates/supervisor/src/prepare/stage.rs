//! The entry point of the two processes of [`trainyard_staging`].

use std::io::{self, BufRead};
use std::process::ExitCode;

use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use trainyard_content::{cannot, disk};
use trainyard_model::spec::{Placeholders, Table};
use trainyard_model::sync::Assignment;
use trainyard_model::{FailureKind, StartFailure};
use trainyard_staging::{Cache, Podman, StagingMessage, StagingRequest, WorkFolder};

use crate::linux::owner::Owner;

/// The arguments that make the binary one of those processes. The first line of its stdin is a [`StagingRequest`].
pub const RECEIVE: &str = "receive-content";
pub const STAGE: &str = "stage-attempt";

pub fn main(argument: &str) -> ExitCode {
    if run(argument).is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(argument: &str) -> io::Result<()> {
    let mut input = io::stdin().lock();
    let mut line = String::new();
    input.read_line(&mut line)?;
    let request: StagingRequest = serde_json::from_str(&line)?;
    if let Err(error) = become_owner(&request) {
        let failure = StartFailure::new(FailureKind::Start, error.to_string());
        let message = if disk::is_full(&error) {
            StagingMessage::TransientFailure(failure)
        } else {
            StagingMessage::Failed(failure)
        };
        return message.send();
    }
    if argument == RECEIVE {
        trainyard_staging::receive(&request, &mut input)
    } else {
        trainyard_staging::stage(&request)
    }
}

/// Creates the owner's cache and the job's work folder, which is all that needs root, and then gives root up.
fn become_owner(request: &StagingRequest) -> io::Result<()> {
    SigSet::empty().thread_set_mask()?;
    umask(Mode::from_bits_truncate(0o022));
    let owner = Owner::find(&request.owner)?;
    for folder in [&request.cache.0, &request.work.0] {
        owner.create_private_folder(folder).map_err(cannot("create", folder))?;
    }
    owner.switch_permanently()?;
    request.cache.add_user(&request.work)
}

/// The request for [`RECEIVE`]. For [`STAGE`], the job's working folder, environment and podman have yet to be added.
pub fn request_for(assignment: &Assignment) -> StagingRequest {
    let placeholders = Placeholders::before_start(&assignment.output_dir, &assignment.local.inputs);
    StagingRequest {
        owner: assignment.owner.clone(),
        spec: placeholders.fill(assignment.spec.clone()),
        cache: Cache(assignment.local.cache.clone()),
        work: WorkFolder::beside(&assignment.output_dir),
        cwd: assignment.output_dir.clone(),
        env: Table::new(),
        podman: Podman::default(),
    }
}
