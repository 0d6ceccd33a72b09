//! The processes of [`trainyard_staging`]: how they begin, and what a job makes of their result.

use std::io::{self, BufRead};
use std::path::Path;
use std::process::ExitCode;

use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use serde::{Deserialize, Serialize};
use trainyard_content::{cannot, disk};
use trainyard_model::spec::{Placeholders, Table, environment};
use trainyard_model::sync::Assignment;
use trainyard_model::{FailureKind, StartFailure, Warning};
use trainyard_staging::{Cache, News, Podman, Staged, StagingRequest, WorkFolder};

use crate::linux::owner::Owner;

/// The arguments that make the binary such a process. The first line of its stdin is an [`StagingRequest`].
pub const RECEIVE: &str = "receive-content";
pub const STAGE: &str = "stage-attempt";

pub fn main(argument: &str) -> ExitCode {
    let run = || {
        let (mut input, mut line) = (io::stdin().lock(), String::new());
        input.read_line(&mut line)?;
        let order: StagingRequest = serde_json::from_str(&line)?;
        if let Err(error) = settle_in(&order) {
            let remark = StartFailure::new(FailureKind::Start, error.to_string());
            return if disk::is_full(&error) { News::Hindered(remark) } else { News::Failed(remark) }.send();
        }
        if argument == RECEIVE {
            trainyard_staging::receive(&order, &mut input)
        } else {
            trainyard_staging::stage(&order)
        }
    };
    if run().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The two folders are all that it needs root for.
fn settle_in(order: &StagingRequest) -> io::Result<()> {
    SigSet::empty().thread_set_mask()?;
    umask(Mode::from_bits_truncate(0o022));
    let owner = Owner::find(&order.owner).map_err(io::Error::other)?;
    [&order.cache.0, &order.work.0].into_iter().try_for_each(|it| owner.provide(it).map_err(cannot("create", it)))?;
    owner.assume()?;
    order.cache.add_user(&order.work)
}

/// Enough for [`RECEIVE`]. [`STAGE`] also needs the job's folder and environment.
pub fn order(assignment: &Assignment) -> StagingRequest {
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

/// What an attempt's preparation has come to.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Supplies {
    pub(crate) staged: Staged,
    pub(crate) warnings: Vec<Warning>,
}

impl Supplies {
    /// Makes it the assignment of a job that has been told where everything is, and how to find it.
    pub(crate) fn apply(&self, Assignment { spec, origin, local, output_dir, .. }: &mut Assignment) {
        let (staged, work) = (&self.staged, WorkFolder::beside(output_dir));
        let text = |path: &Path| path.to_string_lossy().into_owned();
        spec.cwd = staged.cwd.as_deref().map(text).or(spec.cwd.take());
        spec.path.extend(staged.path.iter().map(|folder| text(folder)));
        spec.env.extend(staged.variables.clone());
        spec.env.extend((!spec.data.is_empty()).then(|| (environment::DATA_DIR.to_owned(), text(&work.data()))));
        local.inputs.extend(staged.data.clone());

        let mut inherited = origin.as_mut().filter(|_| !spec.clean_env && spec.image.is_none()).map(|it| &mut it.env);
        let given = spec.env.get("PYTHONPATH").or_else(|| inherited.as_ref()?.get("PYTHONPATH"));
        // What was to be imported from the working tree comes from the copy.
        let frozen = |folder: &str| {
            let inside = Path::new(folder).strip_prefix(&spec.provenance.snapshot.as_ref()?.root).ok()?;
            Some(work.code().join(inside)).filter(|copy| copy.exists()).map(|copy| text(&copy))
        };
        let given = given.iter().flat_map(|list| list.split(':')).map(|it| frozen(it).unwrap_or_else(|| it.to_owned()));
        // In a container they go before the image's own.
        let folders: Vec<_> = staged
            .python_path
            .iter()
            .filter(|_| spec.image.is_none())
            .map(|folder| text(folder))
            .chain(given)
            .collect();
        spec.env.extend((!folders.is_empty()).then(|| ("PYTHONPATH".to_owned(), folders.join(":"))));
        if let Some(env) = inherited.take().filter(|_| spec.install_deps) {
            env.retain(|name, _| !["PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX"].contains(&name.as_str()));
        }
    }
}
