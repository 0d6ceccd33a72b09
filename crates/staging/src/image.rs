//! Finding or pulling a job's image, and giving its container download caches that outlive it.

use std::io;
use std::path::Path;

use trainyard_content::hash_bytes;
use trainyard_model::WarningKind;
use trainyard_model::manifest::{Fact, Image, PhaseName};

use crate::cache::MODELS_ENTRY;
use crate::error::StagingError;
use crate::podman::Podman;
use crate::report::{self, Reporter, StagingMessage};
use crate::request::StagingRequest;
use crate::staged::Staged;
use crate::tools;

/// The variables that tell libraries where to keep what they download or compile, and the subfolder that each gets.
const CACHE_VARIABLES: [(&str, &str); 6] = [
    ("HF_HOME", "huggingface"),
    ("TORCH_HOME", "torch"),
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv"),
    ("TRITON_CACHE_DIR", "triton"),
    ("XDG_CACHE_HOME", ""),
];

pub(crate) fn provide(
    request: &StagingRequest,
    name: &str,
    staged: &mut Staged,
    reporter: &mut Reporter,
) -> io::Result<Image> {
    reporter.begin_phase(PhaseName::Image, "looking for its image")?;
    let StagingRequest { spec, podman, .. } = request;
    // A rerun wants the image of the job that it repeats, whatever the name stands for by now.
    let earlier = spec.provenance.image.as_ref();
    let image = match earlier.and_then(|earlier| find_same(request, earlier, reporter)) {
        Some(image) => image,
        None => find_or_pull(request, name, reporter)?,
    };
    if let Some(earlier) = earlier.filter(|earlier| earlier.id != image.id) {
        let summary =
            format!("the image {:.12} is gone, so it runs in {:.12}, which is {name} now", earlier.id, image.id);
        report::warn(WarningKind::NotRepeatable, summary)?;
    }
    let image = Image { name: name.to_owned(), ..image };
    StagingMessage::Fact(Fact::Image(image.clone())).send()?;

    staged.image = Some(image.id.clone());
    staged.has_limits = (spec.cpus.is_some() || spec.memory.is_some()) && can_enforce_limits(podman);
    add_download_caches(request, staged)?;
    Ok(image)
}

/// Returns a local image and its size.
pub(crate) fn inspect(podman: &Podman, name: &str) -> io::Result<(Image, u64)> {
    let format = "--format={{.Id}} {{.Size}} {{.Digest}}{{range .RepoDigests}} {{.}}{{end}}";
    let output = tools::output_text(&mut podman.command(&["image", "inspect", format, "--", name]))?;
    let mut words = output.split_whitespace().map(str::to_owned);
    let id = words.next().ok_or(StagingError::UnreadableImage)?;
    let size = words.next().and_then(|size| size.parse().ok()).ok_or(StagingError::UnreadableImage)?;
    let digest = words.next().ok_or(StagingError::UnreadableImage)?;
    let reference = words.find(|reference| !reference.starts_with("localhost/"));
    Ok((Image { name: name.to_owned(), id, digest, reference, warm_id: None }, size))
}

/// Looks for exactly this image: on the node by its id, and then in its registry by its digest.
fn find_same(request: &StagingRequest, earlier: &Image, reporter: &Reporter) -> Option<Image> {
    match inspect(&request.podman, &earlier.id) {
        Ok((image, _size)) => Some(image),
        Err(_) => find_or_pull(request, earlier.reference.as_ref()?, reporter).ok(),
    }
}

fn find_or_pull(request: &StagingRequest, name: &str, reporter: &Reporter) -> io::Result<Image> {
    let find = || inspect(&request.podman, name).map(|(image, _size)| image);
    let found = find();
    reporter.cache_lookup(found.is_ok())?;
    match found {
        Ok(image) => return Ok(image),
        // For such a name, podman would spend a long time looking for a registry on this host.
        Err(source) if name.starts_with("localhost/") => {
            return Err(StagingError::MissingLocalImage { owner: request.owner.clone(), source }.into());
        }
        Err(_) => {}
    }
    let _lock = request.cache.lock(&format!("pull-{:.16}", hash_bytes(name.as_bytes())), Some(reporter))?;
    // The job that had the lock may have pulled it.
    if let Ok(image) = find() {
        return Ok(image);
    }
    reporter.status_and_log(&format!("pulling {name}"))?;
    tools::run_logged(&mut request.podman.command(&["pull", "--", name]))
        .map_err(|source| StagingError::Pull { image: name.to_owned(), source })?;
    find()
}

/// Without root, podman needs cgroup v2 with the `cpu` and `memory` controllers delegated to the user.
fn can_enforce_limits(podman: &Podman) -> bool {
    if rustix::process::geteuid().is_root() {
        return true;
    }
    let Ok(list) = tools::output_text(&mut podman.command(&["info", "--format={{.Host.CgroupControllers}}"])) else {
        return false;
    };
    let controllers: Vec<_> = list.split(['[', ' ', ']']).collect();
    controllers.contains(&"cpu") && controllers.contains(&"memory")
}

/// Points each cache variable into the node's cache. If the job sets one itself, its folder is mounted instead,
/// provided that the node has it.
fn add_download_caches(request: &StagingRequest, staged: &mut Staged) -> io::Result<()> {
    let entry = request.cache.lock(MODELS_ENTRY, None)?;
    request.work.record_use(&entry.name)?;
    staged.mount(&entry.path, false);
    for (variable, subfolder) in CACHE_VARIABLES {
        let Some(folder) = request.spec.env.get(variable).map(Path::new) else {
            staged.set_variable(variable, entry.path.join(subfolder));
            continue;
        };
        let is_mounted = request.spec.mount.iter().any(|mount| folder.starts_with(&mount.target));
        if !is_mounted && folder.is_absolute() && folder.is_dir() {
            staged.mount(folder, false);
        }
    }
    Ok(())
}
