//! Checking a job's parameters of the types `file` and `folder`: that they exist, and that no symlink leads out of the
//! folder that they must be under.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use trainyard_model::spec::{FieldErrors, Param, ParamType, Placeholders, Spec};

use crate::{globs, setting};

/// The check at a submit. It is left to the job's start if another job, a `wait_for` or an input may yet make the paths.
pub fn check_paths(spec: &Spec, errors: &mut FieldErrors) {
    let may_appear_later = !spec.after.is_empty() || spec.wait_for.is_some() || spec.has_inputs();
    if may_appear_later || !spec.types.values().any(Param::is_path) {
        return;
    }
    let is_cwd_known = spec.repo.is_none() && spec.cwd.as_deref().is_some_and(|cwd| !Placeholders::occur_in(cwd));
    let cwd = if is_cwd_known { Some(setting::folder_at_submit(spec)) } else { None };
    check(spec, cwd.as_deref(), false, errors);
}

/// Without a `cwd`, relative paths are skipped. A folder is searched for symlinks only when the job `is_starting`.
pub fn check(spec: &Spec, cwd: Option<&Path>, is_starting: bool, errors: &mut FieldErrors) {
    for (name, param) in spec.types.iter().filter(|(_, param)| param.is_path()) {
        let mut values = BTreeSet::new();
        values.extend(spec.params.get(name).map(|value| ("params", value)));
        values.extend(spec.sweep.axes.get(name).into_iter().flatten().map(|value| ("sweep", value)));
        if let Some(distribution) = spec.sweep.search.get(name) {
            values.extend(distribution.choices().iter().map(|value| ("search", value)));
        }
        for (key, value) in values {
            let path = cwd.unwrap_or("".as_ref()).join(value);
            if let Some(problem) = problem_with(spec, param, path, is_starting) {
                errors.add(&format!("{key}.{name}"), format!("{value} {problem}"));
            }
        }
    }
}

/// What is wrong with one value of `param`, in words that follow the value.
fn problem_with(spec: &Spec, param: &Param, path: PathBuf, is_starting: bool) -> Option<String> {
    let mounted = host_path(spec, &path);
    let may_be_in_image = spec.image.is_some() && mounted.is_none() && param.under.is_none();
    if may_be_in_image {
        return None;
    }
    if !path.is_absolute() {
        let runs_in_empty_folder = spec.cwd.is_none() && spec.repo.is_none();
        return runs_in_empty_folder.then(|| "does not exist; give its whole path".to_owned());
    }
    let path = mounted.unwrap_or(path);
    let under = param.under.as_ref().map(|under| host_path(spec, under.as_ref()).unwrap_or(under.into()));
    if let Some(problem) = mismatch(param, &path, under.as_deref()) {
        return Some(problem);
    }
    if !is_starting {
        return None;
    }
    let link = find_escaping_link(&under?, &path)?;
    Some(format!("has the symbolic link {}, which leads out of {}", link.display(), param.under.as_ref()?))
}

/// Translates a path in the job's container to the host, if one of the job's mounts covers it.
fn host_path(spec: &Spec, path: &Path) -> Option<PathBuf> {
    let mounts = spec.mount.iter().filter_map(|mount| Some((mount, path.strip_prefix(&mount.target).ok()?)));
    mounts.max_by_key(|(mount, _)| mount.target.len()).map(|(mount, rest)| Path::new(&mount.source).join(rest))
}

/// Looks for a symlink that leads out of `under`, in `folder` and wherever its other symlinks lead.
fn find_escaping_link(under: &Path, folder: &Path) -> Option<PathBuf> {
    let under = under.canonicalize().ok()?;
    let mut pending = vec![folder.canonicalize().ok()?];
    let mut visited = BTreeSet::new();
    while let Some(folder) = pending.pop() {
        if !visited.insert(folder.clone()) {
            continue;
        }
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => pending.push(entry.path()),
                Ok(kind) if kind.is_symlink() => match entry.path().canonicalize() {
                    Ok(target) if target.starts_with(&under) => pending.push(target),
                    // A dangling link counts too, since the job could write through it.
                    _ => return Some(entry.path()),
                },
                _ => {}
            }
        }
    }
    None
}

/// How `path` differs from what `param` asks for.
fn mismatch(param: &Param, path: &Path, under: Option<&Path>) -> Option<String> {
    // This comes first, and goes by the part of the path that exists, so that no answer reveals what lies outside.
    let resolved = path.ancestors().find_map(|ancestor| ancestor.canonicalize().ok())?;
    if under.and_then(|under| under.canonicalize().ok()).is_some_and(|under| !resolved.starts_with(under)) {
        return Some(format!("leads out of {} by a symbolic link", param.under.as_deref()?));
    }
    let metadata = match path.metadata() {
        Ok(metadata) => metadata,
        Err(error) if error.kind() == ErrorKind::NotFound => return Some("does not exist".to_owned()),
        Err(error) => return Some(format!("cannot be read: {error}")),
    };
    if matches!(param.kind, ParamType::File) {
        return (!metadata.is_file()).then(|| "is not a file".to_owned());
    }
    if !metadata.is_dir() {
        return Some("is not a folder".to_owned());
    }
    let glob = param.contains.as_ref().filter(|glob| globs::expand(path, glob).is_empty())?;
    let help = param.help.as_ref().map(|help| format!("; expected {help}")).unwrap_or_default();
    Some(format!("has nothing that matches {glob}{help}"))
}
