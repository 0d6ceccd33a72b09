//! `install_deps`: one environment or warm image for each hash of a project's dependencies.
//!
//! The project itself is never installed there, since the next job has other code. See [`editable`].

mod activation;
mod choice;
mod dependency;
mod editable;
mod environment;
mod files;
mod formats;
mod package;
mod project;
mod requirements;
#[cfg(test)]
mod tests;
mod versions;
mod warm;

use std::io;
use std::path::{Path, PathBuf};

use project::{Kind, Project};
use trainyard_content::{Seal, disk};
use trainyard_model::manifest::{Fact, Image};
use trainyard_model::{WarningKind, count, some_of};

use crate::news::{self, Reporter};
use crate::{News, Order, Staged};

/// In an entry of the cache: its [`Dependencies`].
const RECORD: &str = "dependencies.json";

/// Looks from `cwd` up to `top`.
pub(crate) fn provide(
    order: &Order,
    (cwd, top): (&Path, &Path),
    image: Option<Image>,
    staged: &mut Staged,
    reporter: &Reporter,
) -> io::Result<()> {
    let project = Project::find(cwd, top)?;
    if let Kind::Conda(conda) = &project.kind {
        let variables = conda.variables.clone().into_iter();
        staged.variables.extend(variables.filter(|(name, _)| !order.spec.env.contains_key(name)));
    }
    let (got, environment) = if let Some(image) = image {
        (warm::provide(order, (&project, top), image, staged, reporter)?, None)
    } else {
        let (got, environment) = environment::provide(order, &project, staged, reporter)?;
        (got, Some(environment))
    };
    editable::provide(order, &project, environment.as_deref(), staged, reporter)?;
    for other in &project.passed_over {
        news::log(&format!("{other} is not used, since {} goes first", project.file));
    }
    let wanted = &order.spec.provenance.packages;
    if let others @ [_, ..] = &differences(wanted, &got.packages)[..] {
        let (number, names) = (count(others.len(), "package"), some_of(others));
        news::warn(
            WarningKind::NotRepeatable,
            format!("it differs from the job that it repeats in {number}: {names}"),
        )?;
    }
    News::Fact(Fact::Dependencies(got)).send()
}

/// The versions of an earlier job may no longer be had, or no longer fit a file that was not frozen.
fn keeping_to<T>(pins: &[String], build: impl Fn(&[String]) -> io::Result<T>) -> io::Result<T> {
    build(pins).or_else(|error| {
        if pins.is_empty() {
            return Err(error);
        }
        news::log("that was with the versions of an earlier build; trying without them");
        build(&[])
    })
}

/// None if nothing is `wanted`. The installer's own packages do not count.
fn differences<'a>(wanted: &'a [String], got: &'a [String]) -> Vec<&'a String> {
    let lacking = wanted.iter().filter(|package| !got.contains(package));
    let extra = got.iter().filter(|package| !wanted.is_empty() && !wanted.contains(package));
    lacking
        .chain(extra)
        .filter(|it| !["pip==", "setuptools==", "wheel=="].iter().any(|own| it.starts_with(own)))
        .collect()
}

/// A Python that is root writes it in spite of the modes. It is removed, and costs no rebuild.
pub(crate) fn is_new_bytecode(path: &Path, sealed: &Seal) -> bool {
    sealed.get(path).is_none() && path.iter().any(|part| part == "__pycache__")
}

/// The packages of a venv or a conda environment, from the names of their records.
pub fn installed_in(prefix: &Path) -> Vec<String> {
    let stems = |folder: &Path, suffix: &str| {
        let stem = |path: PathBuf| Some(path.file_name()?.to_str()?.strip_suffix(suffix)?.to_owned());
        disk::children(folder).into_iter().filter_map(stem).collect::<Vec<_>>()
    };
    let pythons = disk::children(&prefix.join("lib"))
        .into_iter()
        .filter(|it| it.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python")));
    let wheels = pythons.flat_map(|python| stems(&python.join("site-packages"), ".dist-info"));
    let wheels = wheels.filter_map(|stem| stem.rsplit_once('-').map(|(name, version)| pin(name, version)));
    let condas = stems(&prefix.join("conda-meta"), ".json").into_iter().map(|stem| {
        let mut parts: Vec<_> = stem.rsplitn(3, '-').collect();
        parts.reverse();
        parts.join("=")
    });
    wheels.chain(condas).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

fn pin(name: &str, version: &str) -> String {
    format!("{}=={version}", dependency::normal_name(name))
}

fn platform() -> String {
    format!("{}-{}", std::env::consts::OS, std::env::consts::ARCH)
}
