//! Whether the files and folders among a job's parameters are there, and really under the folder that they must be.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use trainyard_model::spec::{FieldErrors, Kind, Param, Placeholders, Spec};

use crate::{globs, setting};

pub fn check_paths(spec: &Spec, errors: &mut FieldErrors) {
    if spec.types.values().any(Param::is_path)
        && spec.after.is_empty()
        && spec.wait_for.is_none()
        && spec.input.is_empty()
    {
        let is_known = spec.repo.is_none() && spec.cwd.as_deref().is_some_and(|cwd| !Placeholders::occur_in(cwd));
        check(spec, is_known.then(|| setting::folder_at_submit(spec)).as_deref(), false, errors);
    }
}

/// Without `cwd`, relative paths are passed over. A folder is searched for links only when the job `is_starting`.
pub fn check(spec: &Spec, cwd: Option<&Path>, is_starting: bool, errors: &mut FieldErrors) {
    for (name, param) in spec.types.iter().filter(|(_, param)| param.is_path()) {
        let swept = spec.sweep.axes.get(name).into_iter().flatten().map(|value| ("sweep", value));
        for (key, value) in
            spec.params.get(name).map(|it| ("params", it)).into_iter().chain(swept).collect::<BTreeSet<_>>()
        {
            let path = cwd.unwrap_or("".as_ref()).join(value);
            let mounted = through_mounts(spec, &path);
            // It may be the image's own.
            let is_unseen = spec.image.is_some() && mounted.is_none() && param.under.is_none();
            if path.is_absolute() && !is_unseen {
                let under = param.under.as_ref().map(|it| through_mounts(spec, it.as_ref()).unwrap_or(it.into()));
                let path = mounted.unwrap_or(path);
                let problem = unfit(param, &path, under.as_deref()).or_else(|| {
                    let link = link_out_of(under.as_deref().filter(|_| is_starting)?, &path)?;
                    Some(format!(
                        "has the symbolic link {}, which leads out of {}",
                        link.display(),
                        param.under.as_ref()?
                    ))
                });
                problem.into_iter().for_each(|it| errors.add(&format!("{key}.{name}"), format!("{value} {it}")));
            } else if !is_unseen && spec.cwd.is_none() && spec.repo.is_none() {
                errors.add(&format!("{key}.{name}"), format!("{value} does not exist; give its whole path"));
            }
        }
    }
}

/// Where a path of its container is on the host.
fn through_mounts(spec: &Spec, path: &Path) -> Option<PathBuf> {
    let mounts = spec.mount.iter().filter_map(|mount| Some((mount, path.strip_prefix(&mount.target).ok()?)));
    mounts.max_by_key(|(mount, _)| mount.target.len()).map(|(mount, rest)| Path::new(&mount.source).join(rest))
}

/// One in `folder`, or in what its other links lead to.
fn link_out_of(under: &Path, folder: &Path) -> Option<PathBuf> {
    let (under, mut pending, mut entered) =
        (under.canonicalize().ok()?, vec![folder.canonicalize().ok()?], BTreeSet::new());
    while let Some(folder) = pending.pop() {
        for entry in
            entered.insert(folder.clone()).then(|| folder.read_dir().ok()).flatten().into_iter().flatten().flatten()
        {
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => pending.push(entry.path()),
                Ok(kind) if kind.is_symlink() => match entry.path().canonicalize() {
                    Ok(real) if real.starts_with(&under) => pending.push(real),
                    // One that leads nowhere could be written through.
                    _ => return Some(entry.path()),
                },
                _ => {}
            }
        }
    }
    None
}

fn unfit(param: &Param, path: &Path, under: Option<&Path>) -> Option<String> {
    // By the part that exists, so that the answer tells nothing of what is outside.
    let real = path.ancestors().find_map(|part| part.canonicalize().ok())?;
    if under.and_then(|under| under.canonicalize().ok()).is_some_and(|under| !real.starts_with(under)) {
        return Some(format!("leads out of {} by a symbolic link", param.under.as_deref()?));
    }
    match (path.metadata(), param.kind) {
        (Err(error), _) if error.kind() == ErrorKind::NotFound => Some("does not exist".to_owned()),
        (Err(error), _) => Some(format!("cannot be read: {error}")),
        (Ok(found), Kind::File) => (!found.is_file()).then(|| "is not a file".to_owned()),
        (Ok(found), _) if !found.is_dir() => Some("is not a folder".to_owned()),
        _ => {
            param.contains.as_ref().filter(|glob| globs::expand(path, glob).into_iter().next().is_none()).map(|glob| {
                let help = param.help.as_ref().map(|help| format!("; expected {help}")).unwrap_or_default();
                format!("has nothing that matches {glob}{help}")
            })
        }
    }
}
