//! What a job is told of its trackers, and the file in which TensorBoard gets the metrics that we read.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use trainyard_content::disk;
use trainyard_model::job::Start;
use trainyard_model::redact::Redactor;
use trainyard_model::spec::environment::TENSORBOARD_DIR;
use trainyard_model::spec::{Placeholders, Spec, Table, Tracker};
use trainyard_model::sync::Assignment;

use crate::linux::owner::Owner;

/// In the name of our event files. They go on growing after the job has ended, so they are not among its own.
const MARK: &str = ".trainyard-";
/// W&B's limit.
const MAX_TAG: usize = 64;

pub(crate) fn is_our_event_file(path: &Path) -> bool {
    path.file_name().and_then(|name| name.to_str()).is_some_and(|it| it.starts_with("events.out.") && it.contains(MARK))
}

/// Adds to the `env` of a spec whose placeholders are filled. Its own entries stay, but for a tracker's options.
pub(crate) fn add_variables(spec: &mut Spec, assignment: &Assignment) {
    for track in &spec.track {
        spec.env.extend(track.variables().map(|(name, value)| (name.to_owned(), value.clone())));
    }
    let events = spec.tracked_by(Tracker::Tensorboard).map(|_| event_folder(spec, &assignment.output_dir));
    spec.env.extend(events.map(|folder| (TENSORBOARD_DIR.to_owned(), folder.to_string_lossy().into_owned())));
    for (name, value) in spec.tracked_by(Tracker::Wandb).map(|_| wandb(spec, assignment)).unwrap_or_default() {
        spec.env.entry(name).or_insert(value);
    }
}

fn event_folder(spec: &Spec, output_dir: &Path) -> PathBuf {
    output_dir.join(spec.env.get(TENSORBOARD_DIR).map_or("tensorboard", String::as_str))
}

fn wandb(spec: &Spec, assignment: &Assignment) -> Table {
    let Assignment { job, sweep, number, output_dir, origin, .. } = assignment;
    let redactor = Redactor::of(assignment);
    let shown = redactor.redact(assignment.spec.clone());
    let name = redactor.name(assignment.spec.clone()).into_inner();
    let inherited = origin.as_ref().filter(|_| !spec.clean_env).map(|origin| &origin.env);
    let given = |name: &str| spec.env.get(name).or_else(|| inherited?.get(name));
    // The folder's name is the same for attempts that can resume, and unlike that of any other queue's job.
    let id = format!("trainyard-{}", output_dir.file_name().unwrap_or_default().display());
    let (id, group) = match sweep {
        // Offline, an id that is used again gives a second run of that id.
        _ if given("WANDB_MODE").is_some_and(|mode| ["offline", "dryrun"].contains(&mode.as_str())) => {
            (format!("{id}-{number}"), format!("job-{job}"))
        }
        Some(first) => (id, format!("sweep-{first}")),
        None => (id, format!("job-{job}")),
    };
    let tags = shown.tag.iter().map(|(key, value)| format!("{key}={value}"));
    let tags =
        tags.filter(|tag| !tag.contains(',') && tag.chars().count() <= MAX_TAG).reduce(|all, tag| all + "," + &tag);
    let variables = [
        ("WANDB_RUN_ID", Some(id)),
        ("WANDB_RESUME", Some("allow".to_owned())),
        ("WANDB_NAME", Some(sweep.map_or_else(|| name.clone(), |_| format!("{name}-{job}")))),
        ("WANDB_RUN_GROUP", given("WANDB_RUN_GROUP").cloned().or(Some(group))),
        ("WANDB_TAGS", given("WANDB_TAGS").cloned().or(tags)),
        ("WANDB_DIR", given("WANDB_DIR").cloned().or_else(|| output_dir.to_str().map(str::to_owned))),
        // Where `wandb login` has left its key. A container has another home.
        ("NETRC", spec.image.as_ref().and_then(|_| netrc()?.to_str().map(str::to_owned))),
    ];
    variables.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

fn netrc() -> Option<PathBuf> {
    let user = nix::unistd::User::from_uid(nix::unistd::Uid::effective()).ok()??;
    Some(user.dir.join(".netrc")).filter(|file| file.is_file())
}

/// The paths of the host that its container needs for them, each with whether it is only read.
pub(crate) fn mounts(spec: &Spec, output_dir: &Path) -> Vec<(PathBuf, bool)> {
    let named = [(Tracker::Tensorboard, TENSORBOARD_DIR), (Tracker::Wandb, "WANDB_DIR"), (Tracker::Wandb, "NETRC")];
    let mount = |(tracker, variable): (Tracker, &str)| {
        let path = Path::new(spec.tracked_by(tracker).and(spec.env.get(variable))?);
        let is_there = path.starts_with(output_dir) || spec.mount.iter().any(|mount| path.starts_with(&mount.target));
        let is_file = variable == "NETRC";
        (path.is_absolute() && !is_there && (path.exists() || (!is_file && fs::create_dir_all(path).is_ok())))
            .then(|| (path.to_owned(), is_file))
    };
    named.into_iter().filter_map(mount).collect()
}

/// A new one each time, since a reading begins from the start.
pub fn create_event_file(assignment: &Assignment, start: &Start) -> io::Result<File> {
    let Assignment { owner, output_dir, spec, id, .. } = assignment;
    let folder = event_folder(&Placeholders::new(output_dir, start).fill(spec.clone()), output_dir);
    let path = folder.join(format!("events.out.tfevents.{}{MARK}{id}", start.at.0 / 1000));
    let create =
        || fs::create_dir_all(&folder).and_then(|()| disk::remove(&path)).and_then(|()| File::create_new(&path));
    Owner::find(owner).map_err(io::Error::other)?.act(create)?
}
