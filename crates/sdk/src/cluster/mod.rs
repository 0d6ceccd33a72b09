//! The client's side of the back ends that hand jobs to a cluster. Each states what a client needs to know of it as a
//! [`Cluster`], and [`ExecutorKind::cluster`] lists them.

pub(crate) mod slurm;

use trainyard_model::Backend;
use trainyard_model::spec::{Spec, Table};

use crate::config::ExecutorKind;
use crate::{Connection, Environment, Error, Result};

pub struct Cluster {
    pub backend: Backend,
    /// The flag of `daemon start` and `agent` that chooses it.
    pub flag: &'static str,
    /// The program that sends jobs to it. A host that has this on PATH is one of its login nodes.
    program: &'static str,
    /// What to do on a host that lacks the program.
    program_remedy: &'static str,
    /// The variables by which its programs are found, and find their cluster.
    pub(crate) variables: &'static [&'static str],
    /// Flags of its own tools that people give to `submit` out of habit.
    habitual_flags: &'static [&'static str],
    /// One of its options, joined to a value.
    example_option: &'static str,
    /// Refuses a job that was written for its own tools, and would not get what it asks of them.
    check_submit: fn(&SubmitCheck<'_>) -> Result<()>,
}

/// A job that is about to be submitted.
pub(crate) struct SubmitCheck<'a> {
    pub(crate) connection: &'a Connection,
    pub(crate) spec: &'a Spec,
    /// The submitter has said how many GPUs.
    pub(crate) names_gpus: bool,
}

impl Cluster {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        ExecutorKind::ALL.into_iter().filter_map(ExecutorKind::cluster)
    }

    pub fn is_login_node(&self, environment: &Environment) -> bool {
        environment.find_on_path(self.program).is_some()
    }

    /// Refuses a host from which no job could be sent.
    pub fn require_login_node(&self, environment: &Environment) -> Result<()> {
        if self.is_login_node(environment) {
            return Ok(());
        }
        let Self { flag, program, program_remedy, .. } = self;
        Err(Error::Usage(format!("{flag} needs {program} on PATH; {program_remedy}")))
    }

    /// Returns those of its variables that `environment` has.
    pub fn variables_in(&self, environment: &Environment) -> Table {
        let with_value = |name: &&str| Some(((*name).to_owned(), environment.text(name)?.to_owned()));
        self.variables.iter().filter_map(with_value).collect()
    }

    /// Says how to write `flag`, if that is unknown to `submit` because it is one of this cluster's.
    pub fn explain_flag(&self, flag: &str) -> Option<String> {
        let key = self.backend.options_key().name;
        let is_its_own = self.habitual_flags.contains(&flag);
        is_its_own.then(|| format!("{flag} is an option of {}; write it as --{key}={flag}=…", self.backend))
    }

    /// The flag of `submit` that passes an option on to it, with an example.
    pub fn example_flag(&self) -> String {
        format!("--{}={}", self.backend.options_key().name, self.example_option)
    }
}

impl SubmitCheck<'_> {
    /// Every back end has its say, whichever the queue has: a script that was written for one may be submitted anywhere.
    pub(crate) fn run(&self) -> Result<()> {
        Cluster::all().try_for_each(|cluster| (cluster.check_submit)(self))
    }
}
