//! A *warm image* is a job's image with the project's dependencies installed. They go into the image's own Python, which
//! may bring its own PyTorch.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::process::Command;

use trainyard_content::{disk, hash_bytes};
use trainyard_model::manifest::{Dependencies, Fact, Image};
use trainyard_model::spec::{Table, environment};

use super::error::DependencyError;
use super::installed::{INSTALLED_FILE, build_preferring, differences, pin};
use super::project::{INSTALL_FUNCTIONS, InstallMethod, Project};
use crate::cache::{ExternalUsage, LockedEntry, MODELS_ENTRY};
use crate::podman::{Podman, exports};
use crate::report::{self, Reporter, StagingMessage};
use crate::request::StagingRequest;
use crate::staged::Staged;
use crate::{image, tools};

/// Where a conda environment goes in the image.
const CONDA_PREFIX: &str = "/opt/environment";
const WARM_SCRIPT: &str = include_str!("warm.sh");

/// `top` is the folder that the build has to see: the top of the project's working tree.
pub(super) fn provide(
    request: &StagingRequest,
    project: &Project,
    top: &Path,
    base: Image,
    staged: &mut Staged,
    reporter: &Reporter,
) -> io::Result<Dependencies> {
    let StagingRequest { cache, podman, work, .. } = request;
    let wanted = &request.spec.provenance.packages;
    let hash = project.hash(&base.id);
    let mut entry = cache.lock(&format!("image-{hash:.16}"), Some(reporter))?;
    let mut found = find_built(podman, &entry);
    // A rerun that wants other versions than the usual image has gets an image of its own.
    if found.as_ref().is_some_and(|(_, installed)| !differences(wanted, &installed.packages).is_empty()) {
        let name = format!("image-{hash:.16}-{:.8}", hash_bytes(wanted.join("\n").as_bytes()));
        entry = cache.lock(&name, Some(reporter))?;
        found = find_built(podman, &entry);
    }
    work.record_use(&entry.name)?;
    reporter.cache_lookup(found.is_some())?;
    let (id, installed) = if let Some(found) = found {
        report::log(&format!("reusing the warm image {hash:.12}, from {}", project.file));
        found
    } else {
        reporter.status_and_log(&format!("building the warm image {hash:.12}, from {}", project.file))?;
        let builder = ImageBuilder { request, project, top, base: &base, entry: &entry };
        let installed = build_preferring(wanted, |pins| builder.install(pins))?;
        let installed = Dependencies { sha256: Some(hash), ..installed };
        entry.write_json(INSTALLED_FILE, &installed)?;
        (builder.commit()?, installed)
    };
    if matches!(project.method, InstallMethod::Conda(_)) {
        staged.path.push(Path::new(CONDA_PREFIX).join("bin"));
        staged.set_variable("CONDA_PREFIX", CONDA_PREFIX);
    }
    staged.image = Some(id.clone());
    StagingMessage::Fact(Fact::Image(Image { warm_id: Some(id), ..base })).send()?;
    Ok(installed)
}

/// The id and the packages of the entry's image, if podman still has that.
fn find_built(podman: &Podman, entry: &LockedEntry) -> Option<(String, Dependencies)> {
    let id = entry.external_usage().image.filter(|id| image::inspect(podman, id).is_ok())?;
    Some((id, entry.read_json(INSTALLED_FILE)?))
}

struct ImageBuilder<'a> {
    request: &'a StagingRequest,
    project: &'a Project,
    top: &'a Path,
    base: &'a Image,
    entry: &'a LockedEntry,
}

impl ImageBuilder<'_> {
    /// Installs the dependencies in a container, which is left stopped for [`Self::commit`].
    fn install(&self, pins: &[String]) -> io::Result<Dependencies> {
        let install_variables = self.project.write_install_files(&self.entry.path, pins)?;
        let mut variables = self.request.env.clone();
        variables.retain(|name, _| environment::is_of_network(name));
        let downloads = self.request.cache.0.join(MODELS_ENTRY);
        let mut run = self.run_command(&variables, &downloads);

        let text = |path: &Path| path.to_string_lossy().into_owned();
        variables.insert("PROJECT".to_owned(), text(&self.project.folder));
        variables.insert("PREFIX".to_owned(), CONDA_PREFIX.to_owned());
        variables.insert("PIP_CACHE_DIR".to_owned(), text(&downloads.join("pip")));
        variables.insert("UV_CACHE_DIR".to_owned(), text(&downloads.join("uv")));
        variables.extend(install_variables);
        let script = self.entry.path.join("build.sh");
        disk::replace(&script, (exports(&variables) + INSTALL_FUNCTIONS + WARM_SCRIPT).as_bytes())?;
        let outcome = tools::run_logged(run.arg(&script));
        // The script may have a proxy's password in it.
        disk::remove(&script)?;
        outcome.map_err(|source| DependencyError::InstallIntoImage { file: self.project.file.clone(), source })?;
        self.read_report()
    }

    /// `podman run` with the build's mounts and the base image. The script to run is still to be added.
    fn run_command(&self, network_variables: &Table, downloads: &Path) -> Command {
        let mut run = self.request.podman.container_command("run");
        run.arg("--http-proxy=false");
        // The variables may name certificates, an installer's config, or a folder of wheels.
        let named_paths: BTreeSet<_> = network_variables.values().collect();
        for name in named_paths {
            let path = Path::new(name);
            if path.is_absolute() && path.exists() && path != self.top {
                run.arg(format!("--volume={name}:{name}:ro"));
            }
        }
        // `O` is an overlay, so what a build writes into the project is gone afterwards.
        let mode = if self.project.requirements.builds_in_tree { "O" } else { "ro" };
        run.arg(format!("--volume={0}:{0}:{mode}", self.top.display()));
        for path in [&self.entry.path, downloads] {
            run.arg(format!("--volume={0}:{0}", path.display()));
        }
        if let Some(uv) = tools::find(&self.request.env, "uv") {
            run.arg(format!("--volume={}:/run/uv:ro", uv.display()));
        }
        run.arg(&self.base.id);
        run
    }

    /// The script reports the installer, the Python version, and then a line `NAME VERSION` for each package.
    fn read_report(&self) -> io::Result<Dependencies> {
        let report = std::fs::read_to_string(self.entry.path.join("recipe/report"))?;
        let mut lines = report.lines();
        let installer = lines.next().map(str::to_owned);
        let python = lines.next().map(str::to_owned);
        let packages: BTreeSet<_> =
            lines.filter_map(|line| line.split_once(' ')).map(|(name, version)| pin(name, version)).collect();
        let file = Some(self.project.file.clone());
        Ok(Dependencies { file, sha256: None, installer, python, packages: packages.into_iter().collect() })
    }

    /// Turns the container into an image, and returns its id.
    fn commit(&self) -> io::Result<String> {
        let podman = &self.request.podman;
        let name = format!("localhost/trainyard-warm:{}", self.entry.name.trim_start_matches("image-"));
        tools::output_text(&mut podman.command(&["commit", "--quiet", &podman.container, &name]))?;
        let (warm, warm_size) = image::inspect(podman, &name)?;
        let (_, base_size) = image::inspect(podman, &self.base.id)?;
        let usage = ExternalUsage { size: warm_size.saturating_sub(base_size), image: Some(warm.id.clone()) };
        self.entry.set_external_usage(&usage)?;
        Ok(warm.id)
    }
}
