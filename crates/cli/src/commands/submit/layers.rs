//! From flags, a job file or a recipe, and the defaults, to what is sent.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use trainyard_model::api::Submission;
use trainyard_model::spec::{Draft, FieldErrors, Param, Placeholders, Spec, without_dots};
use trainyard_recipe::JobFile;

use super::origin::{self, anchor, complete};
use super::{JobFlags, habits, runs_here};
use crate::commands::recipe;
use crate::connection::Connection;
use crate::exit::Usage;

/// Gives the spec too, unless the recipe is the server's, which alone can then say what the job is.
pub(super) async fn assemble(daemon: &Connection, mut flags: JobFlags) -> Result<(Submission, Option<Spec>)> {
    let (config, mut errors) = (&daemon.home.config.on_demand, FieldErrors::default());
    config.check()?;
    let (path, name, preset) = (flags.file.take(), flags.recipe.take(), flags.preset.take());
    ensure!(preset.is_none() || path.is_some() || name.is_some(), Usage("--preset needs --recipe or --file".into()));
    let file = path.map(|path| JobFile::read(&path)).transpose().map_err(Usage)?;
    let name = name.or_else(|| file.as_ref()?.recipe.clone());
    let preset = preset.or_else(|| file.as_ref()?.preset.clone());
    let (mut defaults, checkouts, mut asked) = (config.defaults()?, config.checkouts()?, flags.into_draft()?);
    // What cannot be a command of its own is more arguments for the file's.
    let adds = |argv: &mut Vec<String>| (file.is_some() || name.is_some()) && argv[0].starts_with("--");
    let more = asked.command.take_if(adds);
    let is_the_files = |preset: &String| name.is_none() || file.as_ref().is_some_and(|file| file.has_preset(preset));
    let (own_preset, preset) = if preset.as_ref().is_some_and(is_the_files) { (preset, None) } else { (None, preset) };
    let own_preset = own_preset.as_deref();

    let mut draft = asked.clone();
    if let Some(file) = &file {
        let runs_elsewhere = asked.cwd.is_some() || file.has_folder();
        anchor_paths(&mut asked, file.declared(), runs_elsewhere)?;
        draft = file.apply((asked.clone(), own_preset), (&checkouts, &mut defaults), &mut errors);
    }
    let refuse = |errors: FieldErrors| match &file {
        Some(file) => Usage(file.explain(&errors, (&asked, own_preset))),
        None if name.is_some() => {
            Usage(errors.0.iter().map(|(field, it)| format!("{field}: {it}")).collect::<Vec<_>>().join("\n"))
        }
        None => Usage(errors.to_string()),
    };
    let is_flawed = file.as_ref().is_some_and(JobFile::has_errors);

    if let Some(name) = &name {
        // A recipe's job may run anywhere, so a relative folder has to be settled first.
        draft.cwd = draft
            .cwd
            .map(|cwd| if Draft::is_anchored(&cwd) || draft.repo.is_some() { Ok(cwd) } else { anchor(&cwd) })
            .transpose()?;
        if !recipe::is_own(daemon, name) {
            ensure!(!is_flawed, refuse(errors));
            ensure!(more.is_none(), Usage("a server's recipe takes no more arguments".to_owned()));
            return Ok((for_the_server(daemon, draft, name, preset).await?, None));
        }
        let library = daemon.home.recipes();
        let recipe = library.find(name).ok_or_else(|| Usage(library.lacks(name)))?.map_err(Usage)?;
        anchor_paths(&mut draft, recipe.file.declared(), true)?;
        draft = recipe.apply((draft, preset.as_deref()), (&checkouts, &mut defaults), &mut errors);
    }

    match (&mut draft.command, more) {
        (Some(argv), Some(more)) => argv.extend(more),
        (None, Some(_)) => errors.add("command", "arguments can be added to a command, and not to a shell line"),
        (_, None) => {}
    }
    let names_gpus = draft.gpus.is_some();
    let mut submission = complete(draft, defaults, &daemon.home)?;
    submission.provenance.recipe.clone_from(&name);
    let spec = submission.draft.clone().settle(&mut errors);
    let mut here = FieldErrors::default();
    if errors.0.is_empty() && !is_flawed {
        here = trainyard_project::setting::check(&spec, submission.origin.as_ref()).err().unwrap_or_default();
        name.iter().filter_map(|_| absent_script(&spec)).for_each(|problem| here.add("command", problem));
    }
    trainyard_project::paths::check_paths(&spec, &mut here);
    if !here.0.is_empty() && (!(spec.clean_env || spec.snapshot) || runs_here(daemon).await?) {
        here.0.into_iter().for_each(|(field, problem)| errors.add(&field, problem));
    }
    ensure!(errors.0.is_empty() && !is_flawed, refuse(errors));
    habits::check(&spec, names_gpus, &daemon.home)?;
    Ok((submission, Some(spec)))
}

/// As with a checkout that is the wrong folder.
fn absent_script(spec: &Spec) -> Option<String> {
    let spec = Placeholders::default().fill(spec.member(0));
    let is_there_now =
        spec.launcher.is_some() && !spec.has_preparation() && spec.after.is_empty() && spec.setup.is_none();
    let (folder, script) =
        (origin::folder_of(&spec).filter(|_| is_there_now)?, spec.program.scripts().into_iter().next()?);
    let is_named = spec.program.argv().contains(&script) && !script.starts_with('-');
    (is_named && !folder.join(&script).exists())
        .then(|| format!("{} has no {script}; is that the right checkout?", folder.display()))
}

async fn for_the_server(
    daemon: &Connection,
    mut draft: Draft,
    name: &str,
    preset: Option<String>,
) -> Result<Submission> {
    if draft.snapshot == Some(true) {
        bail!(Usage("--snapshot does not go with a server's recipe; copy the recipe, and use --file".to_owned()));
    }
    let recipes = daemon.call(async |client| client.recipes().await).await?.items;
    let params = recipes.into_iter().filter(|recipe| recipe.name == name).flat_map(|recipe| recipe.params);
    anchor_paths(&mut draft, &params.map(|param| (param.name.clone(), param.declaration.clone())).collect(), true)?;
    origin::carry_tracker_variables(&mut draft);
    Ok(Submission { draft, recipe: Some(name.to_owned()), preset, ..Submission::default() })
}

/// A relative path that leads somewhere from this folder means that. For a job that runs here it may stay relative,
/// so that with a snapshot it leads to the copy.
fn anchor_paths(draft: &mut Draft, declared: &BTreeMap<String, Param>, runs_elsewhere: bool) -> Result<()> {
    let swept = draft.sweep.iter_mut().flat_map(|(name, values)| values.iter_mut().map(move |value| (name, value)));
    for (name, value) in draft.params.iter_mut().chain(swept) {
        if let Some(param) = declared.get(name).filter(|param| param.is_path()) {
            *value = trainyard_recipe::expand_home(value);
            let whole = anchor(value)?;
            let is_meant =
                param.under.as_ref().map_or(runs_elsewhere, |under| without_dots(whole.as_ref()).starts_with(under));
            if is_meant && Path::new(value).exists() {
                *value = whole;
            }
        }
    }
    Ok(())
}
