//! What a job takes from the shell that submits it: the folder, the environment, the umask and some limits.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::stat::{Mode, umask};
use trainyard_model::Site;
use trainyard_model::api::Submission;
use trainyard_model::spec::{Draft, Mount, Origin, Spec, Table, environment};

use trainyard_project::tools::work_tree;

use crate::exit::Usage;
use crate::home::Home;
use crate::output;

pub(crate) fn complete(draft: Draft, defaults: Draft, home: &Home) -> Result<Submission> {
    let merged = draft.clone().over(defaults.clone(), None);
    let (clean, is_frozen) = (merged.clean_env == Some(true), merged.snapshot == Some(true));
    // The only way to read a umask is to set it.
    let mask = umask(Mode::S_IRWXG | Mode::S_IRWXO);
    umask(mask);
    let env = if clean || merged.image.is_some() { Table::new() } else { inherited_variables() };
    let site = Some(Site { host: home.node.0.clone(), filesystem: home.config.filesystem.clone() });
    let origin = Origin { env, umask: mask.bits(), limits: trainyard_platform::limits_to_carry(), site };

    if std::env::var_os(environment::VISIBLE_DEVICES).is_some() && std::env::var_os(environment::JOB_ID).is_none() {
        output::warning("CUDA_VISIBLE_DEVICES does not carry over: the job gets as many free cards as --gpus says");
    }
    let mut draft = draft.over(defaults, Some(&origin));
    draft.cwd = match draft.cwd {
        Some(cwd) if Draft::is_anchored(&cwd) => Some(cwd),
        inside if draft.repo.is_some() => inside,
        None if clean && !is_frozen => None,
        relative => Some(anchor(relative.as_deref().unwrap_or("."))?),
    };
    for Mount { source, .. } in draft.mount.iter_mut().flatten() {
        *source = anchor(source)?;
    }
    // A path of this host, rather than a URL.
    if let Some(repo) = draft.repo.as_mut().filter(|repo| Path::new(repo).exists()) {
        let real = Path::new(repo).canonicalize()?;
        *repo =
            anchor(&work_tree(&real).filter(|_| !real.join("objects").exists()).unwrap_or(&real).to_string_lossy())?;
    }
    (clean || is_frozen || draft.image.is_some() || draft.repo.is_some()).then(|| carry_tracker_variables(&mut draft));
    Ok(Submission { draft, origin: Some(origin), ..Submission::default() })
}

/// A job that takes nothing else from this shell still has to log in to its trackers, or to stay offline.
pub(super) fn carry_tracker_variables(draft: &mut Draft) {
    let trackers = draft.track.iter().flatten().map(|track| track.tracker);
    for name in trackers.flat_map(|it| it.options().iter().map(|(_, name)| name).chain(it.credentials())).copied() {
        if let Ok(value) = std::env::var(name) {
            draft.env.entry(name.to_owned()).or_insert(value);
        }
    }
}

fn inherited_variables() -> Table {
    let mut variables = Table::new();
    for (name, value) in std::env::vars_os() {
        match name.to_str().zip(value.to_str()) {
            Some((name, value)) if environment::is_inherited(name) => drop(variables.insert(name.into(), value.into())),
            Some(_) => {}
            None => output::warning(&format!("the job will not get {}, which is not UTF-8", name.display())),
        }
    }
    // A job that submits another has the library of its own attempt.
    if std::env::var_os(trainyard_project::layout::PRELOAD_VARIABLE).is_some() {
        let others =
            variables.remove("LD_PRELOAD").map(|list| trainyard_project::layout::without_preload_library(&list));
        variables.extend(others.filter(|list| !list.is_empty()).map(|list| ("LD_PRELOAD".to_owned(), list)));
    }
    variables
}

pub(super) fn anchor(relative: &str) -> Result<String> {
    let here = std::env::current_dir().context("cannot find the current folder")?;
    let folder: PathBuf = here.join(Path::new(relative)).components().collect();
    let text = folder.into_os_string().into_string();
    Ok(text.map_err(|folder| Usage(format!("the folder {} is not UTF-8", folder.display())))?)
}

/// Those of this shell that are UTF-8.
pub(crate) fn variables() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
}

/// Where it runs, if that is a folder of this host that is known already.
pub(super) fn folder_of(spec: &Spec) -> Option<PathBuf> {
    let cwd = Path::new(spec.cwd.as_ref().filter(|_| spec.repo.is_none())?);
    let cwd = cwd.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest))).unwrap_or(cwd.into());
    Some(cwd).filter(|cwd| cwd.is_absolute())
}
