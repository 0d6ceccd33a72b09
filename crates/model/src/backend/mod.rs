//! The external schedulers that can run an attempt. Each states in a module of its own the words by which its users
//! know it, and the rules for its own options. The rest of the model takes those as data, and this is the only place
//! that lists them.

mod slurm;

use serde::{Deserialize, Serialize};

use crate::job::{ExternalCause, ExternalEnding};
use crate::spec::{Draft, Spec};
use crate::{Warning, WarningKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    Slurm,
}

/// The words by which its users know an external scheduler.
pub struct BackendWords {
    /// The label of its job among an attempt's facts.
    pub job_label: &'static str,
    /// The name of its table in the config.
    pub config_table: &'static str,
    /// The flag of `submit` that asks for one of its hosts, once that host's name is appended.
    pub host_flag: &'static str,
    /// The command that lists the cluster's GPUs.
    pub gpus_command: &'static str,
    /// The command that opens a shell on one of the cluster's GPUs.
    pub shell_command: &'static str,
    /// The command that cancels one of its jobs, given that job's id.
    pub cancel_command: &'static str,
    /// What to do about a job that it has refused.
    pub refusal_remedy: &'static str,
}

/// The job key whose items are passed on to an external scheduler.
pub struct OptionsKey {
    pub name: &'static str,
    /// Checks the items, and returns them in the form in which a spec has them.
    pub read: fn(&[String]) -> Result<Vec<String>, String>,
    pub in_spec: fn(&Spec) -> &[String],
    pub(crate) in_spec_mut: fn(&mut Spec) -> &mut Vec<String>,
    pub(crate) in_draft: fn(&Draft) -> Option<&[String]>,
    /// Returns the other job key that one of the items overrides, if there is one.
    overrides: fn(&Spec, &str) -> Option<&'static str>,
}

impl Backend {
    pub const ALL: [Self; 1] = [Self::Slurm];

    pub fn words(self) -> &'static BackendWords {
        match self {
            Self::Slurm => &slurm::WORDS,
        }
    }

    pub fn options_key(self) -> &'static OptionsKey {
        match self {
            Self::Slurm => &slurm::OPTIONS_KEY,
        }
    }

    /// The ending of a job that this scheduler has ended for `cause`.
    pub const fn ending(self, cause: ExternalCause) -> ExternalEnding {
        ExternalEnding { backend: self, cause }
    }

    /// The warning for a job that has options for this scheduler, when no node hands its jobs to it.
    pub fn unused_options_warning(self) -> Warning {
        let key = self.options_key().name;
        Warning::new(WarningKind::NoCluster, format!("its {key} options have no effect: no node is a {self} cluster"))
    }
}

impl Spec {
    /// Returns each external scheduler for which the job has options, with those.
    pub fn backend_options(&self) -> impl Iterator<Item = (Backend, &[String])> {
        let all = Backend::ALL.into_iter().map(|backend| (backend, (backend.options_key().in_spec)(self)));
        all.filter(|(_, options)| !options.is_empty())
    }

    /// Returns a warning for each key that one of the job's options for an external scheduler overrides.
    pub fn overridden_keys(&self) -> Vec<Warning> {
        let mut warnings = Vec::new();
        for (backend, options) in self.backend_options() {
            for option in options {
                if let Some(key) = (backend.options_key().overrides)(self, option) {
                    let summary = format!("{backend} goes by {option}, and trainyard by the job's {key}");
                    warnings.push(Warning::new(WarningKind::Overridden, summary));
                }
            }
        }
        warnings
    }
}
