//! Checking a submit against the limits, the nodes and the jobs that it names. Nothing is changed here.

use trainyard_model::access::Caller;
use trainyard_model::node::{Gpus, Node};
use trainyard_model::spec::{FieldErrors, Origin, Spec};
use trainyard_model::{Amounts, JobId, Selector, Site, WaitReason, Warning, WarningKind, count};

use super::{Engine, Submission};
use crate::Error;

pub(super) struct Admitted {
    pub(super) spec: Spec,
    pub(super) origin: Option<Origin>,
    /// Set if it has to run where it was submitted.
    pub(super) site: Option<Site>,
    pub(super) warnings: Vec<Warning>,
}

/// For a job that no node with its user's folders can take.
fn out_of_reach(spec: &Spec) -> Result<Option<Warning>, FieldErrors> {
    let Some(surroundings) = spec.provenance.surroundings.as_ref().filter(|_| spec.needs_its_site()) else {
        return Ok(None);
    };
    let lacks = |paths| {
        let paths = trainyard_model::some_of(&Vec::from_iter(paths));
        format!(
            "{paths} would not be in its copy, and no node for it has your folders; `trainyard data` takes data to any \
             node, and `filesystem` in the config says which hosts share their files"
        )
    };
    if !surroundings.named.is_empty() {
        return Err(FieldErrors::single(if spec.snapshot { "snapshot" } else { "repo" }, lacks(&surroundings.named)));
    }
    Ok((!surroundings.mentioned.is_empty())
        .then(|| Warning::new(WarningKind::NoFolder, lacks(&surroundings.mentioned))))
}

impl Engine {
    pub(super) fn admit(
        &self,
        Submission { by, draft, mut origin, provenance, mut errors, .. }: Submission,
    ) -> Result<Admitted, Error> {
        let asks_for_gpu = draft.gpus.is_some() || draft.vram.is_some();
        let spec = draft.settle(&mut errors);
        let mut spec = errors.or(spec)?.with_provenance(provenance)?;
        let mut warnings = Vec::from_iter(spec.unused_params());
        let has_no_gpu = |machine: &Node| !machine.is_cluster() && machine.gpus == Gpus::Known(Vec::new());
        if !asks_for_gpu && let Some(machine) = self.only_machine().filter(|machine| has_no_gpu(machine)) {
            spec.gpus = 0;
            let summary =
                format!("this machine has no GPU{}, so the job runs on the CPU", machine.why_cards_are_hidden());
            warnings.push(Warning::new(WarningKind::NoGpu, summary));
        }
        for key in spec.executor_keys() {
            if !self.nodes.values().any(|member| member.offer.capabilities.extra_keys.contains(&key)) {
                warnings.push(key.unused_warning());
            }
        }
        warnings.extend(own_mask(&spec));
        check_throttle(&spec)?;
        self.check_priority(&spec)?;
        self.check_size(&spec)?;
        self.find_dependencies(&mut spec, &by)?;
        self.pin_data(&mut spec, &by)?;
        // Whoever is on the local socket is on this host, whatever they call it.
        if let (Some(origin), Some(own), None) = (&mut origin, &self.own_node, &by.token) {
            origin.site = Some(Site { host: own.0.clone(), filesystem: None });
        }
        let site = origin.as_ref().and_then(|origin| self.binding(&spec, origin.site.as_ref()?, &mut warnings));
        if site.is_none() {
            warnings.extend(out_of_reach(&spec)?);
        }
        Ok(Admitted { spec, origin, site, warnings })
    }

    /// A frozen job or a container runs anywhere. If it names paths of its site, it prefers the nodes that have those.
    fn binding(&self, spec: &Spec, site: &Site, warnings: &mut Vec<Warning>) -> Option<Site> {
        if !spec.is_frozen() && spec.image.is_none() {
            return (!spec.clean_env).then(|| site.clone());
        }
        let in_folder = !spec.is_frozen() && !spec.clean_env;
        let names_paths =
            in_folder || spec.needs_its_site() || spec.repo.as_ref().is_some_and(|it| it.starts_with('/'));
        let suits = |node: &&Node| {
            spec.node.as_ref().is_none_or(|name| *name == node.name) && spec.require.is_subset(&node.settings.labels)
        };
        let is_seen = self.present_nodes().filter(suits).any(|node| self.sees(node, site));
        if in_folder && !is_seen {
            let summary = format!("no node for it has the folders of {}; --snapshot takes its code along", site.host);
            warnings.push(Warning::new(WarningKind::NoFolder, summary));
        }
        (names_paths && is_seen).then(|| site.clone())
    }

    pub(super) fn sees(&self, node: &Node, site: &Site) -> bool {
        site.is_seen_by(node, site.filesystem_among(self.present_nodes()).as_ref())
    }

    fn present_nodes(&self) -> impl Iterator<Item = &Node> {
        self.listed().map(|member| &*member.offer)
    }

    fn only_machine(&self) -> Option<&Node> {
        let own = self.own_node.as_ref().filter(|_| self.is_standalone())?;
        self.nodes.get(own).map(|own| &*own.offer)
    }

    pub(super) fn check_priority(&self, spec: &Spec) -> Result<(), FieldErrors> {
        let most = self.limits.max_priority.filter(|&most| spec.priority > most);
        let problem = |most| {
            format!("{} is above [limits] max_priority = {most}; an admin can `edit` a job beyond it", spec.priority)
        };
        most.map_or(Ok(()), |most| Err(FieldErrors::single("priority", problem(most))))
    }

    /// Only a standalone daemon knows what it can never run. With agents a node may yet join, and a broken driver may
    /// hide any number of cards.
    pub(super) fn check_size(&self, spec: &Spec) -> Result<(), FieldErrors> {
        if let Some(most) = self.limits.gpus_per_user.filter(|&most| most < spec.gpus.into()) {
            let problem = format!("needs {}, but [limits] gpus_per_user is {most}", count(spec.gpus, "GPU"));
            return Err(FieldErrors::single("gpus", problem));
        }
        let named = spec.node.as_ref().and_then(|name| self.nodes.get(name)).map(|member| &*member.offer);
        if let Some(node) = named.or(self.only_machine()) {
            check_for_cluster(spec, node)?;
        }
        let Some(machine) = self.only_machine() else { return Ok(()) };
        if let Some(name) = spec.node.as_ref().filter(|name| **name != machine.name) {
            return Err(FieldErrors::single(
                "node",
                match machine.external_scheduler() {
                    Some(it) => {
                        format!(
                            "there is no node {name}; for one of {}'s, write {}{name}",
                            it.backend,
                            it.backend.host_flag()
                        )
                    }
                    None => format!("there is no node {name}; this machine is {}", machine.name),
                },
            ));
        }
        if spec.image.is_some() && !machine.capabilities.runs_containers {
            return Err(FieldErrors::single(
                "image",
                "needs podman; install it, and then run `trainyard daemon start`",
            ));
        }
        let gpus = if matches!(machine.gpus, Gpus::Known(_)) { spec.gpus } else { 0 };
        let too_small =
            trainyard_scheduler::never_fits(machine, &Amounts { gpus, ..Amounts::of(spec) }, "this machine");
        too_small.map_or(Ok(()), |WaitReason { kind, summary }| Err(FieldErrors::single(&kind.to_string(), summary)))
    }

    /// Whether a job that has been pruned succeeded is no longer known.
    pub(super) fn check_unpruned(&self, after: &Selector, by: &Caller) -> Result<(), Error> {
        let Some((first, last)) = after.ends().or(self.store.resolve(after, &by.user)?) else { return Ok(()) };
        let (on_record, issued) = (self.store.ids_between((first, last))?, self.store.next_job_id().0);
        let mut ids = (first.0.max(1)..issued).take_while(|&id| id <= last.0).map(JobId);
        let gone = ids.find(|id| on_record.binary_search_by_key(id, |&(id, _)| id).is_err());
        let refusal = |id| FieldErrors::single("after", format!("job {id} has been pruned, so its outcome is unknown"));
        gone.map_or(Ok(()), |id| Err(refusal(id).into()))
    }

    /// Replaces each name by the ids that it stands for now.
    fn find_dependencies(&self, spec: &mut Spec, by: &Caller) -> Result<(), Error> {
        let find = |field: &str, selector: &Selector| {
            let ends = self
                .resolve(selector, &by.user)
                .and_then(|(first, last)| Ok((self.entry(first)?.job, self.entry(last)?.job)));
            ends.map_err(|error| match error {
                Error::NotFound(problem) => FieldErrors::single(field, problem).into(),
                error => error,
            })
        };
        for selector in &mut spec.after {
            self.check_unpruned(selector, by)?;
            let (first, last) = find("after", selector)?;
            *selector = Selector::between(first.id, last.id);
        }
        for (name, input) in &mut spec.input {
            let field = format!("input.{name}");
            let (first, last) = find(&field, &input.job)?;
            if first.id != last.id {
                return Err(FieldErrors::single(
                    &field,
                    format!("{} names several jobs; give the id of one", input.job),
                )
                .into());
            } else if !by.may_read(&first.owner) {
                return Err(Error::not_yours(first.id, &first.owner));
            }
            input.job = Selector::Id(first.id);
        }
        Ok(())
    }
}

fn check_for_cluster(spec: &Spec, cluster: &Node) -> Result<(), FieldErrors> {
    let Some(scheduler) = cluster.external_scheduler().map(|it| it.backend) else { return Ok(()) };
    let (mut errors, name) = (FieldErrors::default(), &cluster.name.0);
    if let Some(WaitReason { kind, summary }) = trainyard_scheduler::never_fits(cluster, &Amounts::of(spec), name) {
        errors.add(&kind.to_string(), summary);
    }
    if spec.image.is_some() && !cluster.capabilities.runs_containers {
        errors.add(
            "image",
            format!("{name} is a {scheduler} cluster, where trainyard runs no containers; try install_deps"),
        );
    }
    if spec.now {
        errors.add("now", format!("{name} is a {scheduler} cluster, where nobody can promise a start; leave out now"));
    }
    errors.or(())
}

pub(super) fn check_throttle(spec: &Spec) -> Result<(), FieldErrors> {
    let problem = "limits the jobs of one sweep or array, and this is a single job";
    if spec.max_running.is_some() && !spec.sweep.is_given() {
        Err(FieldErrors::single("max_running", problem))
    } else {
        Ok(())
    }
}

fn own_mask(spec: &Spec) -> Option<Warning> {
    let summary = "it sets CUDA_VISIBLE_DEVICES itself, which only chooses among the cards that --gpus gets it";
    let sets_it = spec.program.argv().iter().chain(&spec.setup).any(|text| text.contains("CUDA_VISIBLE_DEVICES="));
    sets_it.then(|| Warning::new(WarningKind::Mask, summary))
}
