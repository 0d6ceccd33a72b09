//! The config's choice of an executor. This is the only place in the agent that lists them.

use std::io;

use super::Executor;
use super::local::{LocalExecutor, LocalSettings};
use super::slurm::{SlurmExecutor, SlurmSettings};
use crate::event::Events;
use crate::work_dir::WorkDir;

#[derive(Clone, Debug)]
pub enum ExecutorSettings {
    Local(LocalSettings),
    Slurm(SlurmSettings),
}

impl ExecutorSettings {
    /// Returns the config's key that moves this executor's work folder.
    pub(crate) fn work_dir_key(&self) -> &'static str {
        match self {
            Self::Local(_) => "[node] work_dir",
            Self::Slurm(_) => "[slurm] work_dir",
        }
    }

    pub(crate) fn start(&self, work_dir: &WorkDir, work_id: &str, events: &Events) -> io::Result<Box<dyn Executor>> {
        Ok(match self {
            Self::Local(settings) => Box::new(LocalExecutor::on_this_host(*settings)?),
            Self::Slurm(settings) => {
                Box::new(SlurmExecutor::on_this_host(settings.clone(), work_dir.clone(), work_id, events.clone())?)
            }
        })
    }
}
