//! A job's image with its dependencies installed into the image's own Python, which may bring its own PyTorch.

use std::io;
use std::path::Path;

use trainyard_content::{disk, hash_bytes};
use trainyard_model::manifest::{Dependencies, Fact, Image};
use trainyard_model::spec::{Table, environment};

use super::project::{INSTALL, Kind, Project};
use super::{RECORD, differences, keeping_to, pin};
use crate::cache::{Elsewhere, Slot};
use crate::news::{self, Reporter};
use crate::{News, Order, Staged, exports, image, tools};

/// Where a conda environment goes.
const CONDA_PREFIX: &str = "/opt/environment";
const SCRIPT: &str = include_str!("warm.sh");

pub(super) fn provide(
    order: &Order,
    (project, top): (&Project, &Path),
    base: Image,
    staged: &mut Staged,
    reporter: &Reporter,
) -> io::Result<Dependencies> {
    let (Order { cache, engine, work, .. }, wanted) = (order, &order.spec.provenance.packages);
    let hash = project.hash(&base.id);
    let built = |slot: &Slot| {
        let id = slot.elsewhere().image.filter(|id| image::inspect(engine, id).is_ok())?;
        Some((id, slot.read::<Dependencies>(RECORD)?))
    };
    let mut slot = cache.take(&format!("image-{hash:.16}"), Some(reporter))?;
    let mut found = built(&slot);
    if found.as_ref().is_some_and(|(_, record)| !differences(wanted, &record.packages).is_empty()) {
        slot =
            cache.take(&format!("image-{hash:.16}-{:.8}", hash_bytes(wanted.join("\n").as_bytes())), Some(reporter))?;
        found = built(&slot);
    }
    work.note_use(&slot)?;
    reporter.found(found.is_some())?;
    let (id, record) = if let Some(found) = found {
        news::log(&format!("reusing the warm image {hash:.12}, from {}", project.file));
        found
    } else {
        reporter.announce(&format!("building the warm image {hash:.12}, from {}", project.file))?;
        let record = keeping_to(wanted, |pins| install(order, (project, top), &base, &slot, pins))?;
        let record = Dependencies { sha256: Some(hash), ..record };
        slot.note(RECORD, &record)?;
        (commit(order, &base, &slot)?, record)
    };
    if matches!(project.kind, Kind::Conda(_)) {
        staged.path.push(Path::new(CONDA_PREFIX).join("bin"));
        staged.variables.insert("CONDA_PREFIX".into(), CONDA_PREFIX.into());
    }
    staged.image = Some(id.clone());
    News::Fact(Fact::Image(Image { warm_id: Some(id), ..base })).send().map(|()| record)
}

/// Leaves the container, stopped.
fn install(
    order: &Order,
    (project, top): (&Project, &Path),
    base: &Image,
    slot: &Slot,
    pins: &[String],
) -> io::Result<Dependencies> {
    let recipe = project.write_recipe(&slot.path, pins)?;
    let mut variables: Table = order.env.clone();
    variables.retain(|name, _| environment::is_of_network(name));
    let text = |path: &Path| path.to_string_lossy().into_owned();
    // Certificates, an installer's config, or a folder of wheels.
    let files = variables.values().map(Path::new).filter(|it| it.is_absolute() && it.exists()).map(text);
    let read_only: std::collections::BTreeSet<_> = files.filter(|file| Path::new(file) != top).collect();
    let models = order.cache.0.join(crate::cache::MODELS);
    let own = [
        ("PROJECT", text(&project.folder)),
        ("PREFIX", CONDA_PREFIX.to_owned()),
        ("PIP_CACHE_DIR", text(&models.join("pip"))),
        ("UV_CACHE_DIR", text(&models.join("uv"))),
    ];
    variables.extend(own.map(|(name, value)| (name.to_owned(), value)));
    variables.extend(recipe);
    let script = slot.path.join("build.sh");
    disk::replace(&script, (exports(&variables) + INSTALL + SCRIPT).as_bytes())?;

    let mut podman = order.engine.container_command("run");
    podman.arg("--http-proxy=false").args(read_only.iter().map(|path| format!("--volume={path}:{path}:ro")));
    // With an overlay, what a build writes there is gone afterwards.
    podman.arg(format!(
        "--volume={0}:{0}:{1}",
        top.display(),
        if project.requirements.builds_in_tree { "O" } else { "ro" }
    ));
    podman.args([&slot.path, &models].map(|path| format!("--volume={0}:{0}", path.display())));
    podman
        .args(tools::find(&order.env, "uv").map(|uv| format!("--volume={}:/run/uv:ro", uv.display())))
        .arg(&base.id)
        .arg(&script);
    let ran = tools::run(&mut podman).map_err(|_| {
        io::Error::other(format!("{} could not be installed into the image; its log says why", project.file))
    });
    disk::remove(&script).and(ran)?;

    let report = std::fs::read_to_string(slot.path.join("recipe/report"))?;
    let mut lines = report.lines();
    let (installer, python) = (lines.next().map(str::to_owned), lines.next().map(str::to_owned));
    let packages = lines.filter_map(|line| line.split_once(' ')).map(|(name, version)| pin(name, version));
    let packages = packages.collect::<std::collections::BTreeSet<_>>().into_iter().collect();
    Ok(Dependencies { file: Some(project.file.clone()), sha256: None, installer, python, packages })
}

/// Gives the new image's id.
fn commit(Order { engine, .. }: &Order, base: &Image, slot: &Slot) -> io::Result<String> {
    let name = format!("localhost/trainyard-warm:{}", slot.name.trim_start_matches("image-"));
    tools::ask(&mut engine.podman(&["commit", "--quiet", &engine.container, &name]))?;
    let (warm, size) = image::inspect(engine, &name)?;
    let size = size.saturating_sub(image::inspect(engine, &base.id)?.1);
    slot.note_elsewhere(&Elsewhere { size, image: Some(warm.id.clone()) }).map(|()| warm.id)
}
