//! The keys for what a node stages before a job starts: its code, its environment, its data and its image.

use std::collections::BTreeSet;
use std::path::{Component, Path};

use super::check::exec_problem;
use super::{Draft, FieldErrors, Placeholders, Provenance, Spec};
use crate::content::{DataRef, Digest};

/// The most items under one key.
const MAX_ITEMS_PER_KEY: usize = 64;
/// podman would take these for a file or another engine, whose image has no name to record.
const TRANSPORTS: [&str; 5] = ["dir:", "oci:", "oci-archive:", "docker-archive:", "docker-daemon:"];

impl Draft {
    pub(super) fn check_staging(&self, errors: &mut FieldErrors) {
        let links = self.link.as_deref().unwrap_or_default();
        let devices = self.device.as_deref().unwrap_or_default();
        let texts = [("repo", self.repo.as_slice()), ("rev", self.rev.as_slice()), ("image", self.image.as_slice())];
        for (field, texts) in texts.into_iter().chain([("link", links), ("device", devices)]) {
            for text in texts {
                if let Some(problem) = exec_problem(text) {
                    errors.add(field, problem);
                } else if text.trim().is_empty() || text.contains(char::is_control) {
                    errors.add(field, "must be one line of text");
                }
            }
        }
        let data = self.data.as_deref().unwrap_or_default();
        let mounts = self.mount.as_deref().unwrap_or_default();
        let counts = [("link", links.len()), ("device", devices.len()), ("data", data.len()), ("mount", mounts.len())];
        for (field, _) in counts.into_iter().filter(|&(_, count)| count > MAX_ITEMS_PER_KEY) {
            errors.add(field, format!("at most {MAX_ITEMS_PER_KEY}"));
        }
        let mut variables = BTreeSet::new();
        if let Some(twice) = data.iter().find(|set| !variables.insert(set.name.variable())) {
            errors.add("data", format!("{} is given twice, or differs from another only in case or marks", twice.name));
        }
        if self.repo.as_deref().and_then(login).is_some_and(|login| login.contains(':')) {
            errors.add("repo", "holds a password, which would be stored and shown; give git a credential helper");
        }
        if self.image.as_ref().is_some_and(|it| it.contains(' ') || TRANSPORTS.iter().any(|way| it.starts_with(way))) {
            errors.add("image", "expected an image's name; `podman load` gives one to an image in a file");
        }
        let is_gpu =
            |it: &String| it.contains("/gpu=") || ["/dev/nvidia", "/dev/dri"].iter().any(|gpu| it.starts_with(gpu));
        if devices.iter().any(is_gpu) {
            errors.add("device", "the container gets the job's own cards; ask for them with gpus");
        }
    }

    pub(super) fn check_staging_together(&self, errors: &mut FieldErrors) {
        let is_frozen = self.snapshot == Some(true);
        if has_items(self.link.as_deref()) && !is_frozen {
            errors.add("link", "needs snapshot");
        }
        if self.rev.is_some() && self.repo.is_none() {
            errors.add("rev", "needs repo");
        }
        if has_items(self.mount.as_deref()) && self.image.is_none() {
            errors.add("mount", "needs image");
        }
        if has_items(self.device.as_deref()) && self.image.is_none() {
            errors.add("device", "needs image");
        }
        if is_frozen && self.repo.is_some() {
            errors.add("repo", "give either snapshot or repo, not both");
        }
        if self.live_code == Some(true) && (is_frozen || self.repo.is_some()) {
            errors.add("live_code", "does not go with snapshot or repo, which freeze the code");
        }
        match (&self.cwd, &self.repo) {
            (Some(cwd), Some(_)) if Self::is_anchored(cwd) || !stays_inside(Path::new(cwd)) => {
                errors.add("cwd", "with repo, this is a folder in it, like examples/vision");
            }
            (Some(cwd), None) if is_frozen && Placeholders::occur_in(cwd) => {
                errors.add("cwd", "with snapshot, it takes no placeholder; put `cd` in a shell line");
            }
            (None, None) if self.install_deps == Some(true) => {
                errors.add("install_deps", "needs a project to look in; give cwd, snapshot or repo");
            }
            _ => {}
        }
        if self.mount.iter().flatten().any(|mount| !mount.source.starts_with('/')) {
            errors.add("mount", "the host's path must begin with /");
        }
        let is_plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let is_shell_name = |name: &&String| is_plain(name) && !name.starts_with(|c: char| c.is_ascii_digit());
        for name in self.env.keys().filter(|name| self.image.is_some() && !is_shell_name(name)) {
            errors.add(&format!("env.{name}"), "in a container, a name has only letters, digits and _");
        }
    }
}

impl Spec {
    /// Whether the job runs from its own copy of the code, which is the same on any node.
    pub fn is_frozen(&self) -> bool {
        self.snapshot || self.repo.is_some()
    }

    /// Whether a frozen job is to run where its user's folders are. One that has data sets is taken to read those,
    /// whatever its code mentions.
    pub fn needs_submit_host(&self) -> bool {
        let surroundings = self.provenance.surroundings.as_ref();
        !self.link.is_empty()
            || surroundings.is_some_and(|it| !it.named.is_empty() || (!it.mentioned.is_empty() && self.data.is_empty()))
    }

    /// Whether the job names files that it is to write.
    pub fn has_globs(&self) -> bool {
        let lists = [&self.expect, &self.artifact, &self.metrics_from];
        self.checkpoint.is_some() || lists.iter().any(|globs| !globs.is_empty())
    }

    /// Whether the job's node has to stage anything for it.
    pub fn needs_staging(&self) -> bool {
        self.is_frozen() || self.install_deps || !self.data.is_empty() || self.image.is_some()
    }

    /// The trees that the job needs from the server's store.
    pub fn trees(&self) -> impl Iterator<Item = Digest> {
        let code = self.provenance.snapshot.iter().map(|snapshot| snapshot.tree.sha256);
        let record = self.provenance.record.map(|record| record.tree.sha256);
        code.chain(record).chain(self.data.iter().filter_map(DataRef::digest))
    }

    /// Where in its own code a frozen job starts.
    pub fn subfolder(&self) -> Option<&Path> {
        let cwd = Path::new(self.cwd.as_deref().unwrap_or_default());
        let inside = self.provenance.snapshot.as_ref().map_or(Some(cwd), |it| cwd.strip_prefix(&it.root).ok());
        inside.filter(|inside| stays_inside(inside))
    }

    pub fn with_provenance(self, provenance: Provenance) -> Result<Self, FieldErrors> {
        let spec = Self { provenance, ..self };
        match (spec.snapshot, &spec.provenance.snapshot) {
            (true, None) => Err(FieldErrors::single("snapshot", "only `trainyard submit` can freeze a tree; use repo")),
            (false, Some(_)) => Err(FieldErrors::single("provenance.snapshot", "needs snapshot")),
            (true, _) if spec.subfolder().is_none() => Err(FieldErrors::single("cwd", "is not in the snapshot")),
            _ if spec.live_code && spec.provenance.record.is_some() => {
                Err(FieldErrors::single("provenance.record", "does not go with live_code"))
            }
            _ => Ok(spec),
        }
    }
}

fn has_items<T>(list: Option<&[T]>) -> bool {
    list.is_some_and(|list| !list.is_empty())
}

fn stays_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// The user and password of an HTTP URL. The user alone may be a token.
pub(super) fn login(url: &str) -> Option<&str> {
    let rest = url.strip_prefix("https://").or_else(|| url.strip_prefix("http://"))?;
    Some(rest.split('/').next()?.rsplit_once('@')?.0)
}
