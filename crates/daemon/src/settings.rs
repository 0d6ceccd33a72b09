//! From the config to the settings of the server and the agent, with their built-in defaults.

use std::num::NonZero;
use std::path::PathBuf;

use serde_json::Map;
use trainyard_agent::ExecutorSettings;
use trainyard_agent::executor::local::LocalSettings;
use trainyard_agent::executor::slurm::SlurmSettings;
use trainyard_model::node::{self, Overrides};
use trainyard_model::{Duration, Size};
use trainyard_project::tools::on_path;
use trainyard_sdk::config::{Config, DeferredSections, ExecutorKind, ServerChecks, expect_table};
use trainyard_sdk::local::SavedFlags;
use trainyard_sdk::{Error, Home, Result};
use trainyard_server::{Address, Channel, Trackers};

/// Enough for a desktop session, too little for a training.
const DEFAULT_FOREIGN_VRAM: Size = Size(1 << 30);
const DEFAULT_MAX_PENDING: usize = 50;
/// Each job that runs has a thread on the login node.
const DEFAULT_MAX_IN_SLURM: usize = 500;
const DEFAULT_GPU_IDLE_AFTER: Duration = Duration::from_secs(600);

pub(crate) const SERVER_CHECKS: ServerChecks = ServerChecks {
    database: |text| text.parse::<Address>().map(drop),
    sections: |sections| {
        channels(sections)?;
        trackers(sections)?;
        Ok(())
    },
};

/// Reads the files again, as at a SIGHUP.
pub(crate) fn load_config(files: &[PathBuf]) -> Result<Config> {
    Config::load(files, SERVER_CHECKS)
}

/// The database of the config, or else a file in the state folder.
pub(crate) fn configured_database(home: &Home) -> Result<Address> {
    match &home.config.database {
        Some(text) => text.parse().map_err(|problem| Error::Usage(format!("server.database: {problem}"))),
        None => Ok(Address::Sqlite(home.state.join("queue.db"))),
    }
}

/// The database that the next start would use, without its password.
pub(crate) fn next_database(home: &Home, flags: SavedFlags) -> Result<String> {
    match flags.server_database {
        Some(database) if flags.is_server => Ok(database),
        _ => Ok(configured_database(home)?.to_string()),
    }
}

pub(crate) fn for_agent(config: &Config, flags: Overrides, executor: ExecutorKind) -> trainyard_agent::AgentSettings {
    let (executor, max_parallel) = match executor {
        ExecutorKind::Local => {
            let local =
                LocalSettings { enforce_limits: config.enforce_limits, has_podman: on_path("podman").is_some() };
            (ExecutorSettings::Local(local), std::thread::available_parallelism().map_or(1, NonZero::get))
        }
        ExecutorKind::Slurm => {
            let max_pending = config.max_pending.map_or(DEFAULT_MAX_PENDING, NonZero::get);
            let slurm = SlurmSettings { sbatch: config.sbatch.clone(), max_pending };
            (ExecutorSettings::Slurm(slurm), DEFAULT_MAX_IN_SLURM.max(max_pending))
        }
    };
    let built_in = node::Settings { max_parallel, foreign_vram: DEFAULT_FOREIGN_VRAM, ..node::Settings::default() };
    trainyard_agent::AgentSettings {
        node: flags.over(config.node.clone()).apply(built_in),
        filesystem: config.filesystem.clone(),
        gpu_idle_after: config.gpu_idle_after.unwrap_or(DEFAULT_GPU_IDLE_AFTER).into(),
        min_free_disk: config.min_free_disk,
        executor,
    }
}

pub(crate) fn for_server(sections: &DeferredSections) -> trainyard_server::ServerSettings {
    trainyard_server::ServerSettings {
        defaults: sections.defaults().map_err(|error| error.to_string()),
        checkouts: sections.checkouts().map_err(|error| error.to_string()),
        channels: channels(sections).map_err(|error| error.to_string()),
        trackers: trackers(sections).map_err(|error| error.to_string()),
    }
}

/// The channels of a later file replace those of an earlier one.
fn channels(sections: &DeferredSections) -> Result<Vec<Channel>> {
    sections.merge("notify", |channels: &mut Vec<_>, section, errors| {
        let Ok(tables) = serde_json::from_value::<Vec<Map<_, _>>>(section) else {
            errors.add("notify", "each goes under a [[notify]] of its own, with two pairs of brackets");
            return;
        };
        channels.clear();
        for (number, keys) in (1u32..).zip(tables) {
            channels.extend(errors.within(&format!("notify[{number}]"), |errors| Channel::read(keys, errors)));
        }
    })
}

fn trackers(sections: &DeferredSections) -> Result<Trackers> {
    sections.merge("track", |trackers: &mut Trackers, section, errors| {
        for (name, keys) in expect_table("track", section, errors) {
            for (key, value) in expect_table(&format!("track.{name}"), keys, errors) {
                if let Err(problem) = trackers.set(&name, &key, &value) {
                    errors.add(&format!("track.{name}.{key}"), problem);
                }
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_in_the_servers_keys_is_named_with_its_place() {
        let cases = [
            ("[notify]\nurl = 'https://x'", "notify: each goes under a [[notify]]"),
            ("[[notify]]\nurl = 'x.org'", "notify[1].url: expected a URL"),
            ("[[notify]]\ncommand = 'x'\non = ['fail']", "notify[1].on: unknown event \"fail\" (did you mean failed?)"),
            ("[track.wandb]\nmode = 'off'", "track.wandb.mode: expected one of online"),
            ("[track.mlflw]\nurl = 'http://x'", "(did you mean mlflow?)"),
            ("[server]\ndatabase = 'queue.db'", "server.database: expected the path"),
        ];
        let folder = tempfile::tempdir().unwrap();
        let files = [folder.path().join("config.toml")];
        for (text, expected) in cases {
            std::fs::write(&files[0], text).unwrap();
            let problem = load_config(&files).and_then(|config| config.check_deferred()).unwrap_err().to_string();
            assert!(problem.contains(expected), "{problem}");
        }
    }
}
