//! Every job key, declared once.
//!
//! An entry gives the key its field in [`Draft`] and in [`Spec`], and with that its place in job files, `[defaults]`,
//! the API and the OpenAPI schema. Its layering, its flag and its row in `docs/jobs.md` follow too. To add a key:
//!
//! 1. Add an entry at the end of `spec_fields`. Specs that are stored already lack the key, so a plain number or the
//!    like needs `#[serde(default)]`. Options, booleans, lists and tables get that by themselves.
//! 2. Run `TRAINYARD_UPDATE_DOCS=1 cargo test keys::reference` to rewrite the table in the docs.
//! 3. Write the code that acts on the key. Limits on its value go in `spec/check.rs`.
//!
//! | Part of an entry | Meaning |
//! |---|---|
//! | `name: Type = value` | The field of `Spec`, and its value if no layer gives one and that is not `Type::default()`. |
//! | A doc comment | The field's description in the OpenAPI schema. |
//! | `flag`, `help` | Where and how `--help` lists it. The type decides whether it is repeated, and how it is parsed. |
//! | `default`, `meaning` | Its row in `docs/jobs.md`. |
//! | `hide` | How secrets in its value are hidden: a function from `redact/keys.rs`. |
//!
//! The order of the entries is that of a spec's JSON.

mod declare;
mod key;
#[cfg(test)]
mod reference;

use std::collections::{BTreeMap, BTreeSet};

use declare::{KeyType, job_keys};
use key::HelpSection::{Attempts, Code, Environment, General, Results, Stopping, Sweeps, Tuning, Waiting};
pub use key::{Flag, HelpSection, JobKey, KeyShape};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Array, Axes, Each, Goal, Input, Launcher, Mount, Param, Program, Provenance, RunMark, Sampler, SearchSpace, Sweep,
    Table, Track,
};
use crate::content::DataRef;
use crate::job::StopOn;
use crate::redact::{Redactor, keys as hide};
use crate::{Duration, Label, NodeName, Selector, Signal, Size};

job_keys! {
    // `Spec` holds these in another form: as its `program`, `name` and `sweep`. The flags for the program are written
    // out in the command, since they come before `--file` and its like.
    draft_only {
        command: Vec<String> => {
            flag: None,
            help: "",
            default: "",
            meaning: "The program and its arguments, after `--`. They pass through no shell, and must be UTF-8.",
        }
        shell: Option<String> => {
            flag: None,
            help: "",
            default: "",
            meaning: "In place of `command`: a line for `bash -o pipefail -c`, or `sh -c` where there is no bash.",
        }
        name: Option<String> => {
            flag: Some(Flag::new(General, 11, "NAME")),
            help: "What `ls` calls it, and @NAME finds it by [default: the script's]",
            default: "the script's stem",
            meaning: "Up to 200 characters. `@NAME` selects the latest submit of that name.",
        }
        #[schemars(with = "BTreeMap<String, Vec<Value>>")]
        sweep: Axes => {
            flag: Some(Flag::new(Sweeps, 2, "K=A,B").unique_names()),
            help: "One job for each value of {{K}}; repeat it for all combinations",
            default: "",
            meaning: "Lists of values for placeholders. Each combination is [one job](sweeps.md#sweeps).",
        }
        array: Option<Array> => {
            flag: Some(Flag::new(Sweeps, 3, "1-N")),
            help: "One job for each {{index}} in the range",
            default: "",
            meaning: "A range, with [one job](sweeps.md#sweeps) for each `{{index}}` in it.",
        }
        each: BTreeMap<String, Each> => {
            flag: Some(Flag::new(Sweeps, 4, "NAME=JOBS:GLOB").unique_names()),
            help: "One job for each of those jobs, with its one matching file or folder as {{NAME}}",
            default: "",
            meaning: "Jobs that get [one job each](sweeps.md#a-job-for-each-run), and the files to take from them.",
        }
        search: SearchSpace => {
            flag: Some(Flag::new(Tuning, 1, "K=DISTRIBUTION").unique_names()),
            help:
                "Draw {{K}} from uniform(A,B), log(A,B), int(A,B), logint(A,B) or choice(A,B,…); may be repeated",
            default: "",
            meaning: "Distributions from which a [search](tuning.md#searching) draws the values of placeholders.",
        }
        trials: Option<u32> => {
            flag: Some(Flag::new(Tuning, 2, "N")),
            help: "How many sets of values to draw",
            default: "",
            meaning: "How many sets of values a search draws.",
        }
    }

    spec_fields {
        launcher: Option<Launcher> => {
            flag: Some(Flag::new(General, 1, "NAME")),
            help: "Start a Python script once for each GPU, by torchrun or accelerate",
            default: "",
            meaning: "`torchrun` or `accelerate`: [starts the script](gpus.md#launchers) once for each GPU.",
            hide: hide::as_is,
        }
        setup: Option<String> => {
            flag: Some(Flag::new(Environment, 5, "LINE")),
            help: "A shell line to run first, in the same environment",
            default: "",
            meaning:
                "A shell line that runs first, in the same shell (`module load cuda`). If it fails, the command \
                 does not run.",
            hide: hide::text,
        }
        /// Without one, the job runs in its output folder.
        cwd: Option<String> => {
            flag: Some(Flag::new(Environment, 1, "DIR")),
            help: "The folder to run in [default: this one]",
            default: "your folder",
            meaning: "Where it runs. In the config and the API it begins with `/`, `~/` or `{{output_dir}}`.",
            hide: hide::as_is,
        }
        path: Vec<String> => {
            flag: Some(Flag::new(Environment, 3, "DIR")),
            help: "Put a folder before PATH; may be repeated",
            default: "",
            meaning: "Folders to put before `PATH`. A relative one counts from `cwd`, and `~/` is your home.",
            hide: hide::as_is,
        }
        #[serde_with(skip_apply)]
        clean_env: bool => {
            flag: Some(Flag::switch(Environment, 4)),
            help: "Take nothing from this shell, and run on any node, in the job's output folder unless --cwd is given",
            default: "false",
            meaning:
                "Take nothing from your shell, and run on any node. Without `cwd`, the job then runs in its output \
                 folder.",
            hide: hide::as_is,
        }
        /// It runs the files as they are at each start, and none are recorded at its submit.
        live_code: bool => {
            flag: Some(Flag::switch(Code, 1)),
            help: "Run the files as they are at each start, and not as they are now",
            default: "false",
            meaning: "Run the files as they are at each start, and not [as they were at the submit](code.md).",
            hide: hide::as_is,
        }
        snapshot: bool => {
            flag: Some(Flag::switch(Code, 2)),
            help: "Freeze the working tree now, and run from a copy of it, on any node",
            default: "false",
            meaning: "Run from a [frozen copy](code.md) of the working tree, on any node.",
            hide: hide::as_is,
        }
        link: Vec<String> => {
            flag: Some(Flag::new(Code, 3, "PATH")),
            help: "Leave this path of the tree where it is, and link to it from the copy; may be repeated",
            default: "",
            meaning: "Paths that a `snapshot` links to, and does not copy.",
            hide: hide::as_is,
        }
        repo: Option<String> => {
            flag: Some(Flag::new(Code, 4, "URL").allow_hyphen()),
            help: "Run from this git repository, with its submodules",
            default: "",
            meaning: "Run from a [git repository](code.md), on any node.",
            hide: hide::url,
        }
        rev: Option<String> => {
            flag: Some(Flag::new(Code, 5, "REV").allow_hyphen()),
            help: "Its branch, tag or commit [default: its HEAD]",
            default: "`HEAD`",
            meaning: "The branch, tag or commit of `repo`.",
            hide: hide::text,
        }
        install_deps: bool => {
            flag: Some(Flag::switch(Code, 6)),
            help: "Build or reuse an environment with what the project's own tool would install",
            default: "false",
            meaning: "Build or reuse an [environment](code.md#environments) from the project's dependency file.",
            hide: hide::as_is,
        }
        data: Vec<DataRef> => {
            flag: Some(Flag::new(Code, 7, "NAME[@sha256:…]")),
            help: "Stage a data set of `trainyard data add`, read-only, as {{NAME}}; may be repeated",
            default: "",
            meaning: "[Data sets](data.md) to stage.",
            hide: hide::as_is,
        }
        image: Option<String> => {
            flag: Some(Flag::new(Code, 8, "NAME")),
            help: "Run in a container of this image, by podman",
            default: "",
            meaning: "Run in a [container](containers.md) of this image.",
            hide: hide::text,
        }
        mount: Vec<Mount> => {
            flag: Some(Flag::new(Code, 9, "SRC:DST[:ro]")),
            help: "Mount a path of the node in it; may be repeated",
            default: "",
            meaning: "Paths of the node to mount in the container.",
            hide: hide::as_is,
        }
        device: Vec<String> => {
            flag: Some(Flag::new(Code, 10, "DEVICE")),
            help: "Give it a device other than its GPUs; may be repeated",
            default: "",
            meaning: "Devices for the container, other than its GPUs.",
            hide: hide::as_is,
        }
        gpus: u16 = 1 => {
            flag: Some(Flag::new(General, 2, "N").allow_negative()),
            help: "How many GPUs [default: 1, or 0 on a machine without any]",
            default: "1",
            meaning: "How many cards. On a single machine without any, the default is 0.",
            hide: hide::as_is,
        }
        /// With this it shares its cards.
        vram: Option<Size> => {
            flag: Some(Flag::new(General, 3, "SIZE")),
            help: "Book only this much of each card, like 8G, and share it [default: whole cards]",
            default: "whole cards",
            meaning: "How much of each card, which it then [shares](gpus.md#sharing-a-card).",
            hide: hide::as_is,
        }
        /// Without this it books one, and is held to no number.
        cpus: Option<u32> => {
            flag: Some(Flag::new(General, 4, "N")),
            help: "How many CPUs to book [default: 1]",
            default: "1",
            meaning: "How many CPUs it [books of its node](scheduling.md#cpus-memory-and-slots).",
            hide: hide::as_is,
        }
        memory: Option<Size> => {
            flag: Some(Flag::new(General, 5, "SIZE")),
            help: "How much of the host's memory to book, like 32G",
            default: "none",
            meaning: "How much memory it [books of its node](scheduling.md#cpus-memory-and-slots).",
            hide: hide::as_is,
        }
        require: BTreeSet<Label> => {
            flag: Some(Flag::new(General, 8, "LABEL").comma_separated()),
            help: "Run only on a node with this label; may be repeated",
            default: "",
            meaning: "Labels that its [node](lab.md#where-a-job-runs) must all have.",
            hide: hide::as_is,
        }
        node: Option<NodeName> => {
            flag: Some(Flag::new(General, 9, "NAME")),
            help: "Run only on this node",
            default: "",
            meaning: "The name of the one [node](lab.md#where-a-job-runs) to run on.",
            hide: hide::as_is,
        }
        /// Extra options, for a node that is a Slurm cluster.
        sbatch: Vec<String> => {
            flag: Some(Flag::new(General, 10, "OPTION").allow_hyphen()),
            help: "An option for sbatch, like --sbatch=--partition=a100, if the job goes to Slurm; may be repeated",
            default: "",
            meaning: "[Options for Slurm](slurm.md#what-slurm-is-asked-for), if its node is a cluster.",
            hide: hide::arguments,
        }
        priority: i32 => {
            flag: Some(Flag::new(General, 7, "N").allow_negative()),
            help: "Higher runs first [default: 0]",
            default: "0",
            meaning: "Higher runs [first](scheduling.md#order). It may be negative.",
            hide: hide::as_is,
        }
        hold: bool => {
            flag: Some(Flag::switch(Waiting, 1)),
            help: "Queue it, and let it wait for `trainyard release`",
            default: "false",
            meaning: "[Queue it held](scheduling.md#changing-the-queue), until it is released.",
            hide: hide::as_is,
        }
        now: bool => {
            flag: Some(Flag::switch(Waiting, 2)),
            help: "Refuse it unless it can start at once",
            default: "false",
            meaning: "[Refuse it](scheduling.md#changing-the-queue) unless it can start at once.",
            hide: hide::as_is,
        }
        unique: bool => {
            flag: Some(Flag::switch(Waiting, 3)),
            help: "Refuse it while an unfinished job has its name",
            default: "false",
            meaning: "[Refuse it](scheduling.md#changing-the-queue) while an unfinished job has its name.",
            hide: hide::as_is,
        }
        /// Once it is queued, these are ids, ranges, and the best of a range that has yet to end.
        after: Vec<Selector> => {
            flag: Some(Flag::new(Waiting, 4, "JOBS").comma_separated()),
            help: "Start only when these jobs have succeeded, and be cancelled if one does not; may be repeated",
            default: "",
            meaning: "[Jobs that must succeed first](sweeps.md#pipelines).",
            hide: hide::as_is,
        }
        wait_for: Option<String> => {
            flag: Some(Flag::new(Waiting, 6, "LINE")),
            help: "Rerun this shell line until it exits 0, holding no GPU meanwhile",
            default: "",
            meaning: "A shell line that [says when its data is there](sweeps.md#waiting-for-data).",
            hide: hide::text,
        }
        wait_timeout: Option<Duration> => {
            flag: Some(Flag::new(Waiting, 7, "DURATION").allow_hyphen()),
            help: "Fail if that takes longer",
            default: "none",
            meaning: "The job fails if `wait_for` has not succeeded after this long.",
            hide: hide::as_is,
        }
        max_running: Option<u32> => {
            flag: Some(Flag::new(Sweeps, 5, "N")),
            help: "Run at most this many of them at once",
            default: "none",
            meaning: "The most jobs of its sweep that run at once.",
            hide: hide::as_is,
        }
        time_limit: Option<Duration> => {
            flag: Some(Flag::new(General, 6, "DURATION").allow_hyphen()),
            help: "Stop the job after this long, like 90s or 1h30m. With a limit it may also fill a gap in the queue",
            default: "none",
            meaning: "The job is stopped after this long, counted from its start, with `setup`.",
            hide: hide::as_is,
        }
        stop_signal: Signal = Signal::TERM => {
            flag: Some(Flag::new(Stopping, 1, "SIGNAL")),
            help: "The signal at the time limit and on cancel [default: TERM]",
            default: "`TERM`",
            meaning: "What the job gets at the time limit and on cancel.",
            hide: hide::as_is,
        }
        grace: Duration = Duration::from_secs(30) => {
            flag: Some(Flag::new(Stopping, 2, "DURATION").allow_hyphen()),
            help: "The time from the stop signal to KILL [default: 30s]",
            default: "`30s`",
            meaning: "The time from the stop signal to KILL.",
            hide: hide::as_is,
        }
        stall_timeout: Option<Duration> => {
            flag: Some(Flag::new(Stopping, 3, "DURATION").allow_hyphen()),
            help: "Stop the job if it neither prints nor writes a metric for this long",
            default: "none",
            meaning: "The job is stopped when for so long it has neither printed nor written to a metrics file.",
            hide: hide::as_is,
        }
        stop_on: Option<StopOn> => {
            flag: Some(Flag::new(Stopping, 4, "nan")),
            help: "Stop the job if its loss stays NaN or infinite",
            default: "`never`",
            meaning: "`nan`: the job is stopped, and fails, when [its loss stays not finite](reading.md#stopping-a-diverged-run).",
            hide: hide::as_is,
        }
        #[serde(default)]
        retries: u16 => {
            flag: Some(Flag::new(Attempts, 2, "N")),
            help: "Further attempts after any other failure [default: 0]",
            default: "0",
            meaning: "[Further attempts](outputs.md#further-attempts) after a failure other than the time limit.",
            hide: hide::as_is,
        }
        #[serde(default)]
        requeue: u16 => {
            flag: Some(Flag::new(Attempts, 1, "N")),
            help: "Further attempts after the time limit [default: 0]",
            default: "0",
            meaning: "[Further attempts](outputs.md#further-attempts) after the time limit.",
            hide: hide::as_is,
        }
        checkpoint: Option<String> => {
            flag: Some(Flag::new(Attempts, 4, "GLOB")),
            help: "Finds the job's checkpoints, wherever it writes them",
            default: "",
            meaning: "A glob that finds the [checkpoints](outputs.md#which-checkpoint) to resume from.",
            hide: hide::text,
        }
        resume_arg: Vec<String> => {
            flag: Some(Flag::new(Attempts, 5, "ARG").allow_hyphen()),
            help:
                "An argument to append when there is one, with the newest whole one as {{checkpoint}}; may be \
                 repeated",
            default: "",
            meaning: "Arguments to append when there is a checkpoint, with its path as `{{checkpoint}}`.",
            hide: hide::arguments,
        }
        expect: Vec<String> => {
            flag: Some(Flag::new(Results, 1, "GLOB")),
            help: "Fail unless the job writes a match; may be repeated",
            default: "",
            meaning: "Globs of the [files](outputs.md#expected-files) that it must write.",
            hide: hide::texts,
        }
        artifact: Vec<String> => {
            flag: Some(Flag::new(Results, 2, "GLOB")),
            help: "Record the matches that it writes, as its output folder is anyway; may be repeated",
            default: "",
            meaning: "Globs of other files to record, besides those in its output folder.",
            hide: hide::texts,
        }
        total_steps: Option<u64> => {
            flag: Some(Flag::new(Results, 3, "N")),
            help: "The training's length, which tells its bar from others",
            default: "",
            meaning: "The training's length, as a hint for [reading the run](reading.md).",
            hide: hide::as_is,
        }
        metrics_from: Vec<String> => {
            flag: Some(Flag::new(Results, 5, "GLOB")),
            help: "Read the script's own JSONL, CSV or TensorBoard files, or a folder of them; may be repeated",
            default: "",
            meaning:
                "Globs of the script's own [metrics files](reading.md#metrics). Without any, \
                 [Lightning's](reading.md#lightning) are read.",
            hide: hide::texts,
        }
        metric: Table => {
            flag: Some(Flag::new(Results, 4, "NAME=REGEX")),
            help: "Read a number from the log: the regex's first group; may be repeated",
            default: "",
            meaning: "Regexes that read [metrics](reading.md#metrics) from the log, by name.",
            hide: hide::patterns,
        }
        env: Table => {
            flag: Some(Flag::new(Environment, 2, "K=V")),
            help: "Set a variable, or with a bare K take this shell's value; may be repeated",
            default: "",
            meaning:
                "Variables to set, taken literally. `--env NAME` without a value takes your shell's, which keeps a \
                 secret off the command line.",
            hide: hide::variables,
        }
        tag: Table => {
            flag: Some(Flag::new(General, 12, "K=V")),
            help: "A note to find the job by; may be repeated",
            default: "",
            meaning: "Up to 64 free `K=V` notes, for `ls --tag`.",
            hide: hide::named_values,
        }
        input: BTreeMap<String, Input> => {
            flag: Some(Flag::new(Waiting, 5, "NAME=JOB:GLOB").unique_names()),
            help: "As --after, and bring that job's one matching file or folder, as {{NAME}}; may be repeated",
            default: "",
            meaning: "Files to take from [jobs that must succeed first](sweeps.md#pipelines).",
            hide: hide::input_globs,
        }
        params: Table => {
            in_draft: [
                /// A value, a list of them to sweep over, or a declaration with its `default`.
                #[schemars(with = "Map<String, Value>")]
            ],
            flag: Some(Flag::new(Sweeps, 1, "K=V").named("set")),
            help: "Fill {{K}} with V; may be repeated",
            default: "",
            meaning: "Values for [placeholders](#placeholders).",
            hide: hide::parameters,
        }
        /// The declarations of those `params` that have one.
        types: BTreeMap<String, Param> => {
            flag: None,
            help: "",
            default: "",
            meaning: "",
            hide: hide::as_is,
        }
        track: Vec<Track> => {
            flag: Some(Flag::new(Results, 6, "TRACKER")),
            help: "Report to mlflow, tensorboard or wandb, perhaps with options like wandb,project=P; may be repeated",
            default: "",
            meaning: "The [experiment trackers](trackers.md) to report to.",
            hide: hide::tracker_options,
        }
        goal: Option<Goal> => {
            flag: Some(Flag::new(Tuning, 3, "min|max:METRIC")),
            help: "Rank the jobs by their best value of this metric, like min:val_loss",
            default: "",
            meaning: "The [metric that ranks](tuning.md#the-goal) the jobs of a search, sweep or array.",
            hide: hide::as_is,
        }
        early_stop: bool => {
            flag: Some(Flag::switch(Tuning, 4)),
            help: "Stop the runs that will not win",
            default: "false",
            meaning: "[Stop the runs](tuning.md#stopping-early) that will not reach the best `goal`.",
            hide: hide::as_is,
        }
        early_stop_after: Option<RunMark> => {
            flag: Some(Flag::new(Tuning, 5, "SHARE|STEPS")),
            help: "Stop none before this share of its run or this step, like 20% or 500",
            default: "",
            meaning: "The share of a run, or the step, before which it is not stopped for its rank.",
            hide: hide::as_is,
        }
        budget: Option<Duration> => {
            flag: Some(Flag::new(Tuning, 6, "DURATION").allow_hyphen()),
            help: "Start no further job once they have had this much GPU time together",
            default: "none",
            meaning: "The [GPU time](tuning.md#a-budget) of a whole sweep, after which no further job of it starts.",
            hide: hide::as_is,
        }
        sampler: Option<Sampler> => {
            flag: Some(Flag::new(Tuning, 7, "NAME")),
            help: "tpe learns from the results, and random covers the space evenly [default: tpe with a goal]",
            default: "`tpe` with a `goal`",
            meaning: "How a search draws: `tpe` or `random`.",
            hide: hide::as_is,
        }
        seed: Option<u64> => {
            flag: Some(Flag::new(Tuning, 8, "N")),
            help: "The seed of the draws [default: a new one, which `show` gives]",
            default: "a new one",
            meaning: "The seed of a search's draws. The script does not get it.",
            hide: hide::as_is,
        }
        trainer: Option<String> => {
            flag: Some(Flag::new(Attempts, 3, "NAME")),
            help: "Save and resume as this trainer needs: hf, lightning, ultralytics, timm, sd-scripts or your own",
            default: "",
            meaning: "The [profile](trainers.md) that has a known trainer save and resume.",
            hide: hide::text,
        }
        preemptible: bool => {
            flag: Some(Flag::switch(Attempts, 6)),
            help: "Let a job of higher priority displace it, at a checkpoint; it may then also use idle cards",
            default: "false",
            meaning: "A job of higher priority may [displace it](preemption.md), and it may borrow idle cards.",
            hide: hide::as_is,
        }
        saves_on_stop: bool => {
            flag: Some(Flag::switch(Stopping, 9)),
            help: "The script saves a checkpoint on its stop signal, so no stop need wait for the next",
            default: "false",
            meaning: "It saves on its `stop_signal`, so no stop [waits for its next checkpoint](preemption.md#the-wait).",
            hide: hide::as_is,
        }
        on_oom: BTreeMap<String, Vec<String>> => {
            in_draft: [
                #[schemars(with = "BTreeMap<String, Vec<Value>>")]
            ],
            flag: Some(Flag::new(Attempts, 7, "K=A,B").unique_names()),
            help: "Out of GPU memory, try again with the next value of {{K}}; repeat it for names that step together",
            default: "",
            meaning: "Values for placeholders to [step down to](rescue.md#out-of-gpu-memory) when GPU memory runs out.",
            hide: hide::parameter_lists,
        }
    }
}
