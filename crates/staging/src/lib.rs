//! Brings a job its code, data, image and environment.
//!
//! All of it runs in short-lived processes that have only the owner's rights, and that may be killed at any moment. So
//! whatever jobs share is made under a lock, and counts only once its last file has been written.
//!
//! There are two such processes. [`receive`] is the agent's, and gets through it what the server has. [`stage`] is the
//! supervisor's, and does the rest with the user's own git, installers and podman.

mod audit;
mod cache;
mod dependencies;
mod image;
mod news;
mod receive;
mod repo;
mod surroundings;
mod tools;
mod work;

use std::io;
use std::path::{Path, PathBuf};

pub use audit::audit;
pub use cache::{Cache, Item, enter};
pub use dependencies::installed_in;
pub use news::News;
use news::Reporter;
pub use receive::receive;
use serde::{Deserialize, Serialize};
pub use tools::{Engine, exports};
use trainyard_model::manifest::PhaseName;
use trainyard_model::spec::{Git, Mount, Spec, Table};
use trainyard_project::tools::work_tree;
pub use work::WorkFolder;

/// What is to be staged, and where.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub owner: String,
    pub spec: Spec,
    pub cache: Cache,
    pub work: WorkFolder,
    /// Of a job that is not frozen.
    pub cwd: PathBuf,
    /// The job's, over the agent's for reaching servers.
    pub env: Table,
    pub engine: Engine,
}

/// How the job is to be run with what has been staged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Staged {
    pub cwd: Option<PathBuf>,
    pub git: Option<Git>,
    /// These go before PATH and PYTHONPATH.
    pub path: Vec<PathBuf>,
    pub python_path: Vec<PathBuf>,
    pub variables: Table,
    /// The folder of each data set.
    pub data: Table,
    /// Its id.
    pub image: Option<String>,
    pub mounts: Vec<Mount>,
    /// podman can hold it to its `cpus` and `memory`.
    pub has_limits: bool,
    /// For [`enter`].
    pub shared: Vec<PathBuf>,
}

impl Staged {
    fn mount(&mut self, path: &Path, is_read_only: bool) {
        let source = path.to_string_lossy().into_owned();
        self.mounts.push(Mount { target: source.clone(), source, is_read_only });
    }
}

/// Tells of its progress and its result on stdout. What is for the job's log goes to stderr.
pub fn stage(order: &Order) -> io::Result<()> {
    Reporter::run(|reporter| {
        let (Order { spec, work, .. }, mut staged) = (order, Staged::default());
        if let Some(url) = &spec.repo {
            reporter.begin(PhaseName::Code, "checking out its code")?;
            staged.git = Some(Git { commit: repo::check_out(order, url, reporter)?, dirty: false });
        }
        if spec.is_frozen() {
            reporter.blame(PhaseName::Code);
            staged.cwd = Some(frozen_cwd(order)?);
            surroundings::mount(order, &mut staged)?;
        }
        for (name, digest) in spec.data.iter().filter_map(|set| Some((&set.name, set.digest()?))) {
            let files = work.data().join(&name.0).read_link()?;
            staged.data.insert(name.0.clone(), files.to_string_lossy().into_owned());
            staged.variables.insert(name.variable(), digest.to_string());
            staged.mount(&files, true);
            staged.shared.push(files);
        }
        let image = spec.image.as_ref().map(|name| image::provide(order, name, &mut staged, reporter)).transpose()?;
        if spec.install_deps {
            reporter.begin(PhaseName::Dependencies, "looking for its environment")?;
            let cwd = staged.cwd.clone().unwrap_or_else(|| order.cwd.clone());
            let top = if spec.is_frozen() { work.code() } else { work_tree(&cwd).unwrap_or(&cwd).to_owned() };
            dependencies::provide(order, (&cwd, &top), image, &mut staged, reporter)?;
        }
        Ok(staged)
    })
}

fn frozen_cwd(Order { spec, work, .. }: &Order) -> io::Result<PathBuf> {
    if let Some(link) = spec.link.iter().find(|link| !Path::new(link).exists()) {
        return Err(io::Error::other(format!("the linked path {link} is not on this node; `trainyard data` travels")));
    }
    let subfolder = spec.subfolder().unwrap_or(Path::new(""));
    let cwd: PathBuf = work.code().join(subfolder).components().collect();
    if cwd.is_dir() {
        Ok(cwd)
    } else {
        Err(io::Error::other(format!("its code has no folder {}", subfolder.display())))
    }
}
