//! Validating a draft: the limits on each key, and the keys that need or exclude each other.

use regex::bytes::{Regex, RegexBuilder};

use super::{Draft, FieldErrors, Launcher, Origin, Table, Tracker, environment};
use crate::{Backend, Duration, Label, NodeName, Size};

pub(super) const MAX_NAME_CHARS: usize = 200;
const MAX_TAGS: usize = 64;
const MAX_TAG_VALUE: usize = 1000;
const MAX_LABELS: usize = 64;
/// The most bytes in a glob.
const MAX_GLOB: usize = 1000;
/// Linux refuses to start a program with a longer argument or variable.
pub(super) const MAX_ARGUMENT: usize = 128 * 1024 - 1;
/// The most globs or patterns under one key. Each costs time while the job runs.
const MAX_PATTERNS: usize = 32;
/// The most ids and ranges under `after`, and under `each`.
pub const MAX_AFTER: usize = 1000;
const MAX_ATTEMPTS: u16 = 1000;

impl Draft {
    /// Checks the keys that are present.
    pub fn check(&self, errors: &mut FieldErrors) {
        let texts = (self.command.iter().flatten().map(|text| ("command", text)))
            .chain(self.shell.iter().map(|text| ("shell", text)))
            .chain(self.setup.iter().map(|text| ("setup", text)))
            .chain(self.wait_for.iter().map(|text| ("wait_for", text)))
            .chain(self.resume_arg.iter().flatten().map(|text| ("resume_arg", text)))
            .chain(self.cwd.iter().map(|text| ("cwd", text)))
            .chain(self.path.iter().flatten().map(|text| ("path", text)));
        for (field, text) in texts {
            if let Some(problem) = exec_problem(text) {
                errors.add(field, problem);
            }
        }
        if self.command.as_ref().is_some_and(|argv| argv.first().is_none_or(String::is_empty)) {
            errors.add("command", "the program's name is empty");
        }
        for (field, line) in [("shell", &self.shell), ("wait_for", &self.wait_for)] {
            if line.as_ref().is_some_and(|line| line.trim().is_empty()) {
                errors.add(field, "the line is empty");
            }
        }
        if self.repo.is_none() && self.cwd.as_ref().is_some_and(|cwd| !Self::is_anchored(cwd)) {
            errors.add("cwd", "must begin with /, ~/ or {{output_dir}}");
        }
        if self.path.iter().flatten().any(|folder| folder.is_empty() || folder.contains(':')) {
            errors.add("path", "each entry must be one folder, without a colon");
        }
        for (field, limit) in [
            ("time_limit", self.time_limit),
            ("stall_timeout", self.stall_timeout),
            ("wait_timeout", self.wait_timeout),
            ("budget", self.budget),
        ] {
            if limit == Some(Duration::ZERO) {
                errors.add(field, "must be longer than 0s");
            }
        }
        if let Some(Err(problem)) = self.node.as_ref().map(|name| name.0.parse::<NodeName>()) {
            errors.add("node", problem.to_string());
        }
        if let Err(problem) = check_labels(self.require.iter().flatten()) {
            errors.add("require", problem);
        }
        for key in Backend::ALL.map(Backend::options_key) {
            if let Some(Err(problem)) = (key.in_draft)(self).map(key.read) {
                errors.add(key.name, problem);
            }
        }
        for (name, param) in &self.types {
            param.check(&format!("params.{name}"), errors);
        }
        let trackers: Vec<_> = self.track.iter().flatten().map(|track| track.tracker).collect();
        if let Some(twice) = Tracker::ALL.iter().find(|&one| trackers.iter().filter(|&it| it == one).count() > 1) {
            errors.add("track", format!("{} is given twice", twice.as_str()));
        }
        self.check_amounts(errors);
        self.check_patterns(errors);
        self.check_staging(errors);
        self.check_names_and_tags(errors);
        check_variables("env", &self.env, errors);
    }

    fn check_names_and_tags(&self, errors: &mut FieldErrors) {
        if let Some(problem) = self.name.as_deref().and_then(label_problem) {
            errors.add("name", problem);
        }
        if let Some(problem) = self.trainer.as_deref().filter(|name| !name.is_empty()).and_then(label_problem) {
            errors.add("trainer", problem);
        }
        if self.tag.len() > MAX_TAGS {
            errors.add("tag", format!("{} tags is above the limit of {MAX_TAGS}", self.tag.len()));
        }
        for (key, value) in &self.tag {
            if let Some(problem) = label_problem(key).or(key.contains('=').then(|| "must not contain =".to_owned())) {
                errors.add("tag", format!("a key {problem}"));
            } else if value.chars().count() > MAX_TAG_VALUE || value.contains('\0') {
                errors.add(&format!("tag.{key}"), format!("must be text of at most {MAX_TAG_VALUE} characters"));
            }
        }
    }

    fn check_amounts(&self, errors: &mut FieldErrors) {
        for (field, size) in [("vram", self.vram), ("memory", self.memory)] {
            if size.is_some_and(|size| size < Size(1 << 20)) {
                errors.add(field, "must be at least 1M");
            }
        }
        for (field, number) in [("cpus", self.cpus), ("max_running", self.max_running), ("trials", self.trials)] {
            if number == Some(0) {
                errors.add(field, "must be at least 1");
            }
        }
        if self.after.as_ref().is_some_and(|jobs| jobs.len() > MAX_AFTER) {
            errors.add("after", format!("at most {MAX_AFTER} ids; a range or @NAME counts as one"));
        }
        if self.each.values().any(|each| each.jobs.len() > MAX_AFTER) {
            errors.add("each", format!("at most {MAX_AFTER} ids; a range or @NAME counts as one"));
        }
        for (field, count) in [("retries", self.retries), ("requeue", self.requeue)] {
            if count > Some(MAX_ATTEMPTS) {
                errors.add(field, format!("at most {MAX_ATTEMPTS}"));
            }
        }
        if self.total_steps == Some(0) {
            errors.add("total_steps", "must be at least 1");
        }
    }

    fn check_patterns(&self, errors: &mut FieldErrors) {
        let inputs: Vec<_> = self.input.values().map(|input| input.glob.clone()).collect();
        let of_sources: Vec<_> = self.each.values().map(|each| each.glob.clone()).collect();
        let globs = [
            ("checkpoint", self.checkpoint.as_slice()),
            ("input", &inputs),
            ("each", &of_sources),
            ("expect", self.expect.as_deref().unwrap_or_default()),
            ("artifact", self.artifact.as_deref().unwrap_or_default()),
            ("metrics_from", self.metrics_from.as_deref().unwrap_or_default()),
        ];
        for (field, globs) in globs {
            if globs.len() > MAX_PATTERNS {
                errors.add(field, format!("at most {MAX_PATTERNS} globs"));
            }
            for text in globs {
                match glob::Pattern::new(text) {
                    _ if text.is_empty() || text.len() > MAX_GLOB => {
                        errors.add(field, format!("a glob has 1 to {MAX_GLOB} bytes"));
                    }
                    Err(error) => errors.add(field, format!("{text:?} is a bad glob: {}", error.msg)),
                    Ok(_) => {}
                }
            }
        }
        if self.metric.len() > MAX_PATTERNS {
            errors.add("metric", format!("at most {MAX_PATTERNS} patterns"));
        }
        for (name, pattern) in self.metric.iter().take(MAX_PATTERNS) {
            if let Some(problem) = label_problem(name).or_else(|| metric_pattern(pattern).err()) {
                errors.add(&format!("metric.{name}"), problem);
            }
        }
    }

    /// Checks the keys that make sense only with another. Defaults may give either, so this comes after them.
    pub(super) fn check_together(&self, errors: &mut FieldErrors) {
        let resumes = self.resume_arg.as_ref().is_some_and(|arguments| !arguments.is_empty());
        if resumes && self.checkpoint.is_none() {
            errors.add("resume_arg", "needs checkpoint, the glob that finds what to resume from");
        }
        // At the end of `train | tee log`, a checkpoint's path would have `tee` overwrite it.
        let is_compound =
            |line: &String| !line.contains("$@") && line.trim().replace(">&", "").contains(['|', ';', '&', '#', '\n']);
        if resumes && self.shell.as_ref().is_some_and(is_compound) {
            let field = if self.trainer.is_some() { "trainer" } else { "resume_arg" };
            errors.add(field, "the shell line has several commands; write \"$@\" where the arguments belong");
        }
        if self.command.iter().flatten().chain(&self.shell).any(|text| text.contains("{{checkpoint}}")) {
            errors.add("command", "{{checkpoint}} belongs in resume_arg: a first attempt has none");
        }
        if self.each.values().zip(self.each.values().skip(1)).any(|(one, next)| one.jobs != next.jobs) {
            errors.add("each", "all names take their files from the same jobs; input brings a file of one other job");
        }
        if self.vram.is_some() && self.gpus == Some(0) {
            errors.add("vram", "is a part of a GPU, and the job asks for none");
        }
        if self.launcher.is_some() && !self.command.as_deref().is_some_and(Launcher::takes) {
            errors.add(
                "launcher",
                "needs a command like `train.py …`, `python train.py …` or `-m package …`, and puts itself before it",
            );
        }
        if self.wait_timeout.is_some() && self.wait_for.is_none() {
            errors.add("wait_timeout", "needs wait_for, the line that says when to stop waiting");
        }
        if self.wait_for.as_ref().is_some_and(|line| line.contains("{{port}}")) {
            errors.add("wait_for", "a job gets its {{port}} only when it starts");
        }
        let delays = [
            ("hold", self.hold == Some(true)),
            ("wait_for", self.wait_for.is_some()),
            ("input", !self.input.is_empty()),
            ("snapshot", self.snapshot == Some(true)),
            ("repo", self.repo.is_some()),
            ("install_deps", self.install_deps == Some(true)),
            ("data", self.data.as_ref().is_some_and(|data| !data.is_empty())),
            ("image", self.image.is_some()),
            ("a sweep", self.is_sweep()),
        ];
        if let Some((delay, _)) = delays.iter().find(|&&(_, is_given)| is_given && self.now == Some(true)) {
            errors.add("now", format!("does not go with {delay}"));
        }
    }

    /// Whether `folder` means the same wherever it is read.
    pub fn is_anchored(folder: &str) -> bool {
        folder == "~" || ["/", "~/", "{{output_dir}}"].iter().any(|anchor| folder.starts_with(anchor))
    }
}

impl Origin {
    pub fn check(&self, errors: &mut FieldErrors) {
        check_variables("origin.env", &self.env, errors);
        let names =
            self.submit_host.iter().flat_map(|submit_host| submit_host.filesystem.iter().chain([&submit_host.host]));
        if let Some(problem) = names.map(String::as_str).find_map(label_problem) {
            errors.add("origin.site", problem);
        }
    }
}

pub fn check_labels<'a>(labels: impl IntoIterator<Item = &'a Label>) -> Result<(), String> {
    for (index, label) in labels.into_iter().enumerate() {
        if index == MAX_LABELS {
            return Err(format!("at most {MAX_LABELS} labels"));
        }
        label.0.parse::<Label>().map_err(|problem| problem.to_string())?;
    }
    Ok(())
}

fn check_variables(field: &str, variables: &Table, errors: &mut FieldErrors) {
    for (name, value) in variables {
        if let Some(problem) = environment::name_problem(name).or_else(|| exec_problem(&format!("{name}={value}"))) {
            errors.add(&format!("{field}.{name}"), problem);
        }
    }
}

/// Why `text` cannot be an argument or a variable of a program, if it cannot.
pub(super) fn exec_problem(text: &str) -> Option<String> {
    if text.len() > MAX_ARGUMENT {
        let size = Size(text.len() as u64);
        let limit = Size(MAX_ARGUMENT as u64 + 1);
        return Some(format!("{size} is too long: Linux takes less than {limit} in one argument or variable"));
    }
    text.contains('\0').then(|| "contains a NUL character".to_owned())
}

/// Why `text` cannot be a name that people read, if it cannot.
pub(super) fn label_problem(text: &str) -> Option<String> {
    let fits = !text.trim().is_empty() && text.chars().count() <= MAX_NAME_CHARS && !text.contains(char::is_control);
    (!fits).then(|| format!("must be one line of 1 to {MAX_NAME_CHARS} characters"))
}

/// Compiles the REGEX of `metric NAME=REGEX`. Its first group, or else all that it matches, is the number.
pub fn metric_pattern(pattern: &str) -> Result<Regex, String> {
    let regex = RegexBuilder::new(pattern).unicode(false).size_limit(1 << 20).build();
    // The message draws the pattern over several lines, and says what is wrong in the last.
    regex.map_err(|error| {
        format!("bad regex: {}", error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: "))
    })
}
