//! The flags that describe a job. Those for job keys are built from the keys' declarations in the model.

mod key_names;
mod keys;
mod values;

use std::path::PathBuf;

use anyhow::Result;
use keys::{EditKeys, GeneralKeys, HeadedKeys, KeyFlags, ResourceKeys, ResumeKeys};
use trainyard_model::spec::{Draft, shell};
use trainyard_sdk::cluster::Cluster;

use crate::exit::UsageError;

/// The flags that decide when and where a job runs, for `shell`.
pub(crate) type ResourceFlags = KeyFlags<ResourceKeys>;
pub(crate) type EditFlags = KeyFlags<EditKeys>;
pub(crate) type ResumeFlags = KeyFlags<ResumeKeys>;

#[derive(clap::Args)]
pub(crate) struct JobFlags {
    /// Caught only to say that `--` is missing. Guessing where the command begins could take its flags for ours.
    #[arg(hide = true)]
    stray: Vec<String>,
    /// The program and its arguments, which pass through no shell
    #[arg(last = true, value_name = "CMD")]
    command: Vec<String>,
    /// A line for bash, in place of a command
    #[arg(long, value_name = "LINE")]
    shell: Option<String>,

    /// Take the job's keys from this TOML file; flags go over them
    #[arg(short, long, value_name = "FILE", conflicts_with = "recipe")]
    pub(super) file: Option<PathBuf>,
    /// Or from a recipe, of those that `trainyard recipe ls` lists
    #[arg(long, value_name = "NAME")]
    pub(super) recipe: Option<String>,
    /// Apply one of its presets
    #[arg(long, value_name = "NAME")]
    pub(super) preset: Option<String>,

    #[command(flatten)]
    general_keys: KeyFlags<GeneralKeys>,
    /// Print the resolved spec and command, and queue nothing
    #[arg(long)]
    pub(super) dry_run: bool,
    // These come after `dry_run`, since bash offers flags in the order of their declaration.
    #[command(flatten)]
    headed_keys: KeyFlags<HeadedKeys>,
}

impl JobFlags {
    pub(super) fn into_draft(self) -> Result<Draft> {
        if !self.stray.is_empty() {
            let stray = shell::join(&self.stray);
            let has_options = |cluster: &&Cluster| self.general_keys.is_given(cluster.backend.options_key().name);
            let advice = if let Some(cluster) = Cluster::all().find(has_options) {
                &format!("join an option to its value, as in {}, and put the command after --", cluster.example_flag())
            } else if stray.rsplit('.').next() == Some("toml") && self.stray.len() == 1 {
                "a job file goes after --file"
            } else {
                "the command goes after --, and a --shell line in quotes"
            };
            return Err(UsageError(format!("unexpected {stray}; {advice}")).into());
        }
        let command = Some(self.command).filter(|argv| !argv.is_empty());
        Ok(Draft { command, shell: self.shell, ..self.general_keys.with(self.headed_keys).into_draft()? })
    }
}
