//! What a job takes from the shell that submits it: the folder, the variables, the umask and some limits.

use std::path::{Path, PathBuf};

use trainyard_model::SubmitHost;
use trainyard_model::api::Submission;
use trainyard_model::spec::environment::{JOB_ID, VISIBLE_DEVICES, is_inherited};
use trainyard_model::spec::{Draft, Layers, Origin, Spec, Table};
use trainyard_project::layout::{PRELOAD_VARIABLE, without_preload_library};
use trainyard_project::tools::work_tree;

use crate::{Connection, Environment, Home, Result};

/// Merges the layers, makes the paths absolute, and adds the [`Origin`].
pub(super) fn attach(connection: &Connection, layers: Layers) -> Result<Submission> {
    let environment = &connection.home.environment;
    let merged = layers.clone().merge(None);
    let is_clean = merged.clean_env == Some(true);
    let is_snapshot = merged.snapshot == Some(true);
    let origin = Origin {
        env: if is_clean || merged.image.is_some() { Table::new() } else { inherited_variables(connection) },
        umask: trainyard_platform::umask(),
        limits: trainyard_platform::limits_to_carry(),
        submit_host: Some(submit_host(&connection.home, trainyard_platform::CAN_BE_NODE)),
    };
    if environment.is_set(VISIBLE_DEVICES) && !environment.is_set(JOB_ID) {
        let text = "CUDA_VISIBLE_DEVICES does not carry over: the job gets as many free cards as --gpus says";
        connection.observer.warning(text);
    }

    let mut draft = layers.merge(Some(&origin));
    draft.cwd = match draft.cwd {
        Some(cwd) if Draft::is_anchored(&cwd) => Some(cwd),
        inside_repo if draft.repo.is_some() => inside_repo,
        None if is_clean && !is_snapshot => None,
        relative => Some(environment.absolute(relative.as_deref().unwrap_or("."))?),
    };
    for mount in draft.mount.iter_mut().flatten() {
        mount.source = environment.absolute(&mount.source)?;
    }
    if let Some(repo) = &mut draft.repo {
        make_local_repo_absolute(repo, environment)?;
    }
    if is_clean || is_snapshot || draft.image.is_some() || draft.repo.is_some() {
        carry_tracker_variables(&mut draft, environment);
    }
    Ok(Submission { draft, origin: Some(origin), ..Submission::default() })
}

/// Says where the job's paths and variables mean something. The server gives a job its origin only on a node at that
/// submit host, so a Mac must match no node, even one of the same name or with the same files.
fn submit_host(home: &Home, can_be_node: bool) -> SubmitHost {
    if can_be_node {
        SubmitHost { host: home.node.0.clone(), filesystem: home.config.filesystem.clone() }
    } else {
        SubmitHost { host: format!("macos:{}", home.node), filesystem: None }
    }
}

/// A URL stays as it is. A path of this host becomes that of its bare repository, or the top of its working tree.
fn make_local_repo_absolute(repo: &mut String, environment: &Environment) -> Result<()> {
    let path = environment.resolve(&*repo);
    if path.exists() {
        let real = path.canonicalize()?;
        let is_bare = real.join("objects").exists();
        let top = work_tree(&real).filter(|_| !is_bare).unwrap_or(&real);
        *repo = environment.absolute(&top.to_string_lossy())?;
    }
    Ok(())
}

/// A job that takes nothing else from this shell still has to log in to its trackers, or to stay offline.
pub(super) fn carry_tracker_variables(draft: &mut Draft, environment: &Environment) {
    for track in draft.track.iter().flatten() {
        let options = track.tracker.options().iter().map(|(_, name)| name);
        for &name in options.chain(track.tracker.credentials()) {
            if let Some(value) = environment.text(name) {
                draft.env.entry(name.to_owned()).or_insert_with(|| value.to_owned());
            }
        }
    }
}

fn inherited_variables(connection: &Connection) -> Table {
    let environment = &connection.home.environment;
    let mut variables = Table::new();
    for (name, value) in environment.variables() {
        let Some((name, value)) = name.to_str().zip(value.to_str()) else {
            connection.observer.warning(&format!("the job will not get {}, which is not UTF-8", name.display()));
            continue;
        };
        if is_inherited(name) {
            variables.insert(name.to_owned(), value.to_owned());
        }
    }
    // A job that submits another has the library of its own attempt preloaded.
    if environment.is_set(PRELOAD_VARIABLE)
        && let Some(libraries) = variables.remove("LD_PRELOAD")
    {
        let others = without_preload_library(&libraries);
        if !others.is_empty() {
            variables.insert("LD_PRELOAD".to_owned(), others);
        }
    }
    variables
}

/// The folder in which the job runs, if that is on this host and known already.
pub(crate) fn local_folder(spec: &Spec) -> Option<PathBuf> {
    let cwd = Path::new(spec.cwd.as_ref().filter(|_| spec.repo.is_none())?);
    let cwd = match cwd.strip_prefix("~") {
        Ok(inside_home) => std::env::home_dir()?.join(inside_home),
        Err(_) => cwd.to_owned(),
    };
    cwd.is_absolute().then_some(cwd)
}

#[cfg(test)]
mod tests {
    use trainyard_model::NodeName;
    use trainyard_model::spec::FieldErrors;

    use super::*;

    #[test]
    fn a_mac_passes_for_no_node_even_with_its_name_and_its_filesystem() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("config.toml"), "[node]\nname = 'gpu1'\nfilesystem = 'nfs'").unwrap();
        let environment = Environment::of_process().with_variables([("TRAINYARD_HOME", folder.path())]);
        let home = Home::find(environment, None).unwrap();
        assert_eq!(submit_host(&home, true), SubmitHost { host: "gpu1".into(), filesystem: Some("nfs".into()) });

        let mac = submit_host(&home, false);
        assert!(mac.host.parse::<NodeName>().is_err() && mac.filesystem.is_none(), "{mac:?}");
        let mut errors = FieldErrors::default();
        Origin { submit_host: Some(mac), ..Origin::default() }.check(&mut errors);
        assert!(errors.0.is_empty(), "a server would refuse it: {errors}");
    }
}
