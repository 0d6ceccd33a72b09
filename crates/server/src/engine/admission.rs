//! Checking a submit against the limits, the nodes and the jobs that it names. Nothing is changed here.

use trainyard_model::access::Caller;
use trainyard_model::api::DryRun;
use trainyard_model::node::{Gpus, Node};
use trainyard_model::redact::{Inherited, Redactor};
use trainyard_model::spec::{Draft, FieldErrors, Goal, Origin, Placeholders, Provenance, Spec, Table};
use trainyard_model::{Amounts, Backend, SubmitHost, WaitReason, Warning, WarningKind, count, some_of};

use super::nodes::LiveNode;
use super::{EngineView, data_sets, references};
use crate::Error;
use crate::compare::direction;
use crate::store::Idempotency;

/// A request for a job or a sweep, with all layers of its keys applied.
pub(crate) struct SubmitCommand {
    pub(crate) by: Caller,
    pub(crate) draft: Draft,
    pub(crate) origin: Option<Origin>,
    pub(crate) provenance: Provenance,
    pub(crate) once: Option<Idempotency>,
    /// The errors found so far. They do not count for a request that has been carried out before.
    pub(crate) errors: FieldErrors,
}

/// A submit that has passed all checks.
pub(super) struct Admitted {
    pub(super) spec: Spec,
    pub(super) origin: Option<Origin>,
    /// The host whose files the job needs, if it cannot run anywhere.
    pub(super) submit_host: Option<SubmitHost>,
    pub(super) warnings: Vec<Warning>,
}

/// Returns what a submit would queue.
pub(crate) fn dry_run(view: EngineView<'_>, submission: SubmitCommand) -> Result<DryRun, Error> {
    let Admitted { spec, origin, warnings, .. } = admit(view, submission)?;
    let redactor = Redactor::new(&spec, Inherited::of(origin.as_ref()));
    let spec = redactor.redact(spec);
    let command = redactor.redact(Placeholders::default().show(spec.member_with(0, &Table::new())).program.argv());
    Ok(DryRun { jobs: spec.sweep.size(), command, spec, warnings: redactor.redact_each(warnings) })
}

pub(super) fn admit(view: EngineView<'_>, submission: SubmitCommand) -> Result<Admitted, Error> {
    let SubmitCommand { by, draft, mut origin, provenance, mut errors, .. } = submission;
    let asks_for_gpu = draft.gpus.is_some() || draft.vram.is_some();
    let spec = draft.resolve_with(&mut errors);
    let mut spec = errors.or(spec)?.with_provenance(provenance)?;
    let mut warnings = Vec::from_iter(spec.unused_params());
    if !asks_for_gpu && let Some(machine) = view.nodes.only_machine().filter(|machine| has_no_gpu(machine)) {
        spec.gpus = 0;
        let summary = format!("this machine has no GPU{}, so the job runs on the CPU", machine.why_cards_are_hidden());
        warnings.push(Warning::new(WarningKind::NoGpu, summary));
    }
    for (backend, _) in spec.backend_options() {
        if !view.nodes.all().any(|node| node.offer().external_scheduler().is_some_and(|it| it.backend == backend)) {
            warnings.push(backend.unused_options_warning());
        }
    }
    if sets_visible_devices(&spec) {
        let summary = "it sets CUDA_VISIBLE_DEVICES itself, which only chooses among the cards that --gpus gets it";
        warnings.push(Warning::new(WarningKind::Mask, summary));
    }
    warnings.extend(spec.goal.as_ref().and_then(unusual_direction));
    check_max_running(&spec)?;
    references::resolve(view, &mut spec, &by)?;
    spec.check_tuning()?;
    check_priority(view, &spec)?;
    spec.time_limit = spec.time_limit.or(view.limits.max_time_limit);
    check_time_limit(view, &spec)?;
    check_can_ever_run(view, &spec)?;
    data_sets::pin_versions(view.store, &mut spec, &by)?;

    // Whoever is on the local socket is on this host, whatever they call it.
    if let (Some(origin), Some(own), None) = (&mut origin, view.nodes.own_name(), &by.token) {
        origin.submit_host = Some(SubmitHost { host: own.0.clone(), filesystem: None });
    }
    let submitted_from = origin.as_ref().and_then(|origin| origin.submit_host.as_ref());
    let submit_host =
        submitted_from.and_then(|submit_host| required_submit_host(view, &spec, submit_host, &mut warnings));
    if submit_host.is_none() {
        warnings.extend(check_outside_paths(&spec)?);
    }
    Ok(Admitted { spec, origin, submit_host, warnings })
}

/// A goal in the wrong direction would stop the good runs.
fn unusual_direction(goal: &Goal) -> Option<Warning> {
    let direction = direction::of_name(&goal.metric).filter(|&usual| usual != goal.direction)?;
    let usual = Goal { direction, ..goal.clone() };
    let summary = format!("the goal {goal} prefers what is usually worse; did you mean {usual}?");
    Some(Warning::new(WarningKind::GoalDirection, summary))
}

pub(super) fn check_max_running(spec: &Spec) -> Result<(), FieldErrors> {
    if spec.max_running.is_some() && !spec.sweep.is_given() {
        let problem = "limits the jobs of one sweep or array, and this is a single job";
        return Err(FieldErrors::single("max_running", problem));
    }
    Ok(())
}

/// Brings the keys that a job takes over from an earlier one within today's limits.
pub(super) fn clamp_to_limits(view: EngineView<'_>, spec: &mut Spec) {
    spec.priority = spec.priority.min(view.limits.max_priority.unwrap_or(i32::MAX));
    spec.time_limit = spec.time_limit.into_iter().chain(view.limits.max_time_limit).min();
}

pub(super) fn check_priority(view: EngineView<'_>, spec: &Spec) -> Result<(), FieldErrors> {
    let priority = spec.priority;
    if let Some(limit) = view.limits.max_priority.filter(|&limit| priority > limit) {
        let problem =
            format!("{priority} is above [limits] max_priority = {limit}; an admin can `edit` a job beyond it");
        return Err(FieldErrors::single("priority", problem));
    }
    Ok(())
}

pub(super) fn check_time_limit(view: EngineView<'_>, spec: &Spec) -> Result<(), FieldErrors> {
    if let Some(most) = view.limits.max_time_limit.filter(|&most| spec.time_limit.is_none_or(|limit| limit > most)) {
        let problem = format!("[limits] max_time_limit allows at most {most}; an admin can `edit` a job beyond it");
        return Err(FieldErrors::single("time_limit", problem));
    }
    Ok(())
}

/// Refuses a job that would wait for ever. Only a standalone daemon knows its hardware well enough for that: with
/// agents, a node may yet join.
pub(super) fn check_can_ever_run(view: EngineView<'_>, spec: &Spec) -> Result<(), FieldErrors> {
    if let Some(limit) = view.limits.gpus_per_user.filter(|&limit| limit < spec.gpus.into()) {
        let problem = format!("needs {}, but [limits] gpus_per_user is {limit}", count(spec.gpus, "GPU"));
        return Err(FieldErrors::single("gpus", problem));
    }
    let only_machine = view.nodes.only_machine();
    let named = spec.node.as_ref().and_then(|name| view.nodes.get(name)).map(LiveNode::offer);
    if let Some(node) = named.or(only_machine)
        && let Some(scheduler) = node.external_scheduler()
    {
        check_fits_cluster(spec, node, scheduler.backend)?;
    }
    match only_machine {
        Some(machine) => check_fits_machine(spec, machine),
        None => Ok(()),
    }
}

fn check_fits_machine(spec: &Spec, machine: &Node) -> Result<(), FieldErrors> {
    if let Some(name) = spec.node.as_ref().filter(|name| **name != machine.name) {
        let problem = match machine.external_scheduler().map(|scheduler| scheduler.backend) {
            Some(backend) => {
                format!("there is no node {name}; for one of {backend}'s, write {}{name}", backend.words().host_flag)
            }
            None => format!("there is no node {name}; this machine is {}", machine.name),
        };
        return Err(FieldErrors::single("node", problem));
    }
    if spec.image.is_some() && !machine.capabilities.runs_containers {
        return Err(FieldErrors::single("image", "needs podman; install it, and then run `trainyard daemon start`"));
    }
    // A broken driver may hide any number of cards.
    let gpus = if matches!(machine.gpus, Gpus::Known(_)) { spec.gpus } else { 0 };
    match trainyard_scheduler::never_fits(machine, &Amounts { gpus, ..Amounts::of(spec) }, "this machine") {
        Some(WaitReason { kind, summary }) => Err(FieldErrors::single(&kind.to_string(), summary)),
        None => Ok(()),
    }
}

fn check_fits_cluster(spec: &Spec, cluster: &Node, backend: Backend) -> Result<(), FieldErrors> {
    let name = &cluster.name.0;
    let mut errors = FieldErrors::default();
    if let Some(WaitReason { kind, summary }) = trainyard_scheduler::never_fits(cluster, &Amounts::of(spec), name) {
        errors.add(&kind.to_string(), summary);
    }
    if spec.image.is_some() && !cluster.capabilities.runs_containers {
        errors.add(
            "image",
            format!("{name} is a {backend} cluster, where trainyard runs no containers; try install_deps"),
        );
    }
    if spec.now {
        errors.add("now", format!("{name} is a {backend} cluster, where nobody can promise a start; leave out now"));
    }
    errors.or(())
}

/// Returns `submit_host`, where the job was submitted, if it has to run on a node with that host's files.
///
/// A frozen job or a container runs anywhere. If it names paths of its submit host, it keeps to the nodes that have those,
/// provided that there are any.
fn required_submit_host(
    view: EngineView<'_>,
    spec: &Spec,
    submit_host: &SubmitHost,
    warnings: &mut Vec<Warning>,
) -> Option<SubmitHost> {
    if !spec.is_frozen() && spec.image.is_none() {
        return (!spec.clean_env).then(|| submit_host.clone());
    }
    let runs_in_folder = !spec.is_frozen() && !spec.clean_env;
    let has_local_repo = spec.repo.as_ref().is_some_and(|repo| repo.starts_with('/'));
    let names_paths = runs_in_folder || spec.needs_submit_host() || has_local_repo;
    let has_node_with_files = view.nodes.listed().map(LiveNode::offer).any(|node| {
        let is_allowed = spec.node.as_ref().is_none_or(|name| *name == node.name);
        is_allowed && spec.require.is_subset(&node.settings.labels) && view.nodes.has_files_of(node, submit_host)
    });
    if runs_in_folder && !has_node_with_files {
        let summary =
            format!("no node for it has the folders of {}; --snapshot takes its code along", submit_host.host);
        warnings.push(Warning::new(WarningKind::NoFolder, summary));
    }
    (names_paths && has_node_with_files).then(|| submit_host.clone())
}

/// Checks a job that will run without its user's folders. A path outside its copy of the code is an error if the job's
/// keys name it, and a warning if only its code mentions it.
fn check_outside_paths(spec: &Spec) -> Result<Option<Warning>, FieldErrors> {
    let Some(outside) = spec.provenance.surroundings.as_ref().filter(|_| spec.needs_submit_host()) else {
        return Ok(None);
    };
    let describe = |paths| {
        let paths = some_of(&Vec::from_iter(paths));
        format!(
            "{paths} would not be in its copy, and no node for it has your folders; `trainyard data` takes data to any \
             node, and `filesystem` in the config says which hosts share their files"
        )
    };
    if !outside.named.is_empty() {
        let field = if spec.snapshot { "snapshot" } else { "repo" };
        return Err(FieldErrors::single(field, describe(&outside.named)));
    }
    if outside.mentioned.is_empty() {
        return Ok(None);
    }
    Ok(Some(Warning::new(WarningKind::NoFolder, describe(&outside.mentioned))))
}

fn has_no_gpu(machine: &Node) -> bool {
    !machine.is_cluster() && machine.gpus == Gpus::Known(Vec::new())
}

fn sets_visible_devices(spec: &Spec) -> bool {
    spec.program.argv().iter().chain(&spec.setup).any(|text| text.contains("CUDA_VISIBLE_DEVICES="))
}
