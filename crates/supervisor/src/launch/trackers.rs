//! The variables that point a job at its experiment trackers, and the file in which TensorBoard gets the metrics that
//! trainyard reads from the log.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use trainyard_content::disk;
use trainyard_model::job::Start;
use trainyard_model::redact::Redactor;
use trainyard_model::spec::environment::TENSORBOARD_DIR;
use trainyard_model::spec::{Placeholders, Spec, Table, Tracker};
use trainyard_model::sync::Assignment;

use crate::files::walk::OUR_EVENT_FILE_MARK;
use crate::linux::owner::Owner;

const MAX_WANDB_TAG_LENGTH: usize = 64;

/// Adds to the `env` of a spec whose placeholders are filled. A tracker's options override that, and our defaults do not.
pub(crate) fn add_variables(spec: &mut Spec, assignment: &Assignment) {
    for track in &spec.track {
        spec.env.extend(track.variables().map(|(name, value)| (name.to_owned(), value.clone())));
    }
    if spec.tracked_by(Tracker::Tensorboard).is_some() {
        let folder = event_folder(spec, &assignment.output_dir);
        spec.env.insert(TENSORBOARD_DIR.to_owned(), folder.to_string_lossy().into_owned());
    }
    if spec.tracked_by(Tracker::Wandb).is_some() {
        for (name, value) in wandb_variables(spec, assignment) {
            spec.env.entry(name).or_insert(value);
        }
    }
}

fn event_folder(spec: &Spec, output_dir: &Path) -> PathBuf {
    output_dir.join(spec.env.get(TENSORBOARD_DIR).map_or("tensorboard", String::as_str))
}

fn wandb_variables(spec: &Spec, assignment: &Assignment) -> Table {
    let Assignment { job, sweep, number, output_dir, origin, .. } = assignment;
    let redactor = Redactor::of(assignment);
    let redacted = redactor.redact(assignment.spec.clone());
    let name = redactor.name(assignment.spec.clone()).into_inner();
    let inherited = origin.as_ref().filter(|_| !spec.clean_env).map(|origin| &origin.env);
    let given = |name: &str| spec.env.get(name).or_else(|| inherited?.get(name));

    // The output folder's name is the same for attempts that can resume, and differs from that of any other queue's job.
    let id = format!("trainyard-{}", output_dir.file_name().unwrap_or_default().display());
    let is_offline = given("WANDB_MODE").is_some_and(|mode| mode == "offline" || mode == "dryrun");
    let (id, group) = match sweep {
        // An offline run cannot be resumed, so each attempt is a run of its own.
        _ if is_offline => (format!("{id}-{number}"), format!("job-{job}")),
        Some(first) => (id, format!("sweep-{first}")),
        None => (id, format!("job-{job}")),
    };
    let mut tags: Vec<_> = redacted.tag.iter().map(|(key, value)| format!("{key}={value}")).collect();
    tags.retain(|tag| !tag.contains(',') && tag.chars().count() <= MAX_WANDB_TAG_LENGTH);
    let tags = if tags.is_empty() { None } else { Some(tags.join(",")) };
    // `wandb login` leaves its key in this file, and a container has another home folder.
    let netrc = if spec.image.is_some() { netrc() } else { None };
    let variables = [
        ("WANDB_RUN_ID", Some(id)),
        ("WANDB_RESUME", Some("allow".to_owned())),
        ("WANDB_NAME", Some(if sweep.is_some() { format!("{name}-{job}") } else { name })),
        ("WANDB_RUN_GROUP", given("WANDB_RUN_GROUP").cloned().or(Some(group))),
        ("WANDB_TAGS", given("WANDB_TAGS").cloned().or(tags)),
        ("WANDB_DIR", given("WANDB_DIR").cloned().or_else(|| output_dir.to_str().map(str::to_owned))),
        ("NETRC", netrc),
    ];
    variables.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

fn netrc() -> Option<String> {
    let user = nix::unistd::User::from_uid(nix::unistd::Uid::effective()).ok()??;
    let file = user.dir.join(".netrc");
    if file.is_file() { file.to_str().map(str::to_owned) } else { None }
}

/// The paths on the host that a job's container needs for its trackers, each with whether it is read-only. A folder that
/// does not exist is created.
pub(super) fn mounts(spec: &Spec, output_dir: &Path) -> Vec<(PathBuf, bool)> {
    let variables = [(Tracker::Tensorboard, TENSORBOARD_DIR), (Tracker::Wandb, "WANDB_DIR"), (Tracker::Wandb, "NETRC")];
    let mut mounts = Vec::new();
    for (tracker, variable) in variables {
        let Some(path) = spec.tracked_by(tracker).and(spec.env.get(variable)).map(Path::new) else { continue };
        let is_mounted = path.starts_with(output_dir) || spec.mount.iter().any(|mount| path.starts_with(&mount.target));
        if is_mounted || !path.is_absolute() {
            continue;
        }
        let is_file = variable == "NETRC";
        if path.exists() || (!is_file && fs::create_dir_all(path).is_ok()) {
            mounts.push((path.to_owned(), is_file));
        }
    }
    mounts
}

/// Replaces any earlier file of the attempt, since a new agent reads the log again from its start.
pub fn create_event_file(assignment: &Assignment, start: &Start) -> io::Result<File> {
    let Assignment { owner, output_dir, spec, id, .. } = assignment;
    let folder = event_folder(&Placeholders::new(output_dir, start).fill(spec.clone()), output_dir);
    let path = folder.join(format!("events.out.tfevents.{}{OUR_EVENT_FILE_MARK}{id}", start.at.0 / 1000));
    Owner::find(owner)?.with_rights(|| {
        fs::create_dir_all(&folder)?;
        disk::remove(&path)?;
        File::create_new(&path)
    })?
}
