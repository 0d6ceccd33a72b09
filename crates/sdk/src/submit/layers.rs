//! From a request, a job file or a recipe, and the config's defaults, to the submission that is sent.

use std::collections::BTreeMap;

use trainyard_model::api::Submission;
use trainyard_model::spec::{Draft, FieldErrors, Layers, Param, Placeholders, Spec, without_dots};
use trainyard_project::{paths, setting};
use trainyard_recipe::{JobFile, expand_home};

use super::{JobRequest, origin, trainer_tip, typos};
use crate::cluster::SubmitCheck;
use crate::{Connection, Environment, Error, Result};

/// A request, with its job file read and its preset given to the file or to the recipe.
struct Sources {
    keys: Draft,
    file: Option<JobFile>,
    file_preset: Option<String>,
    recipe: Option<String>,
    recipe_preset: Option<String>,
    /// These are appended to the command of the file or the recipe.
    extra_arguments: Option<Vec<String>>,
}

/// Gives the spec too, unless the recipe is the server's, which alone can then say what the job is.
pub(super) async fn merge(connection: &Connection, request: JobRequest) -> Result<(Submission, Option<Spec>)> {
    let home = &connection.home;
    let environment = &home.environment;
    home.config.check_deferred()?;
    let mut sources = Sources::read(request, environment)?;
    let defaults = home.config.deferred.defaults()?;
    let checkouts = home.config.deferred.checkouts()?;
    let mut errors = FieldErrors::default();

    let mut layers = Layers::new(sources.keys.clone(), defaults);
    if let Some(file) = &sources.file {
        let runs_elsewhere = sources.keys.cwd.is_some() || file.has_folder();
        make_paths_absolute(&mut layers.explicit, file.declared(), runs_elsewhere, environment)?;
        file.apply(&mut layers, sources.file_preset.as_deref(), &checkouts, &mut errors);
    }
    if let Some(name) = &sources.recipe {
        let draft = &mut layers.explicit;
        // A recipe's job may run anywhere, so a relative folder has to be settled first.
        if let Some(cwd) = draft.cwd.as_mut().filter(|cwd| !Draft::is_anchored(cwd) && draft.repo.is_none()) {
            *cwd = environment.absolute(cwd)?;
        }
        if !connection.reads_recipe_itself(name) {
            if sources.has_file_errors() {
                return Err(sources.refusal(errors));
            }
            return Ok((for_servers_recipe(connection, layers.explicit, name, &sources).await?, None));
        }
        let library = home.recipes();
        let recipe =
            library.find(name).ok_or_else(|| Error::Usage(library.unknown_name_error(name)))?.map_err(Error::Usage)?;
        make_paths_absolute(draft, recipe.file.declared(), true, environment)?;
        recipe.apply(&mut layers, sources.recipe_preset.as_deref(), &checkouts, &mut errors);
    }
    match (&mut layers.explicit.command, sources.extra_arguments.take()) {
        (Some(argv), Some(extra)) => argv.extend(extra),
        (None, Some(_)) => errors.add("command", "arguments can be added to a command, and not to a shell line"),
        (_, None) => {}
    }

    if let Err(error) = home.trainers().apply(&mut layers) {
        errors.add("trainer", error.to_string());
    }

    let names_gpus = layers.explicit.gpus.is_some();
    let mut submission = origin::attach(connection, layers)?;
    submission.provenance.recipe.clone_from(&sources.recipe);
    let spec = submission.draft.clone().resolve_with(&mut errors);
    check_on_this_host(connection, &submission, &spec, &sources, &mut errors).await?;
    if !errors.0.is_empty() || sources.has_file_errors() {
        return Err(sources.refusal(errors));
    }
    SubmitCheck { connection, spec: &spec, names_gpus }.run()?;
    typos::warn(&spec, &*connection.observer);
    trainer_tip::remark(connection, &spec);
    Ok((submission, Some(spec)))
}

impl Sources {
    fn read(request: JobRequest, environment: &Environment) -> Result<Self> {
        let JobRequest { mut keys, file, recipe, preset } = request;
        let has_template = file.is_some() || recipe.is_some();
        if preset.is_some() && !has_template {
            return Err(Error::usage("--preset needs --recipe or --file"));
        }
        let file = file.map(|path| JobFile::read(&environment.resolve(path))).transpose().map_err(Error::Usage)?;
        let recipe = recipe.or_else(|| file.as_ref()?.recipe.clone());
        let mut preset = preset.or_else(|| file.as_ref()?.preset.clone());
        let file_preset =
            preset.take_if(|preset| recipe.is_none() || file.as_ref().is_some_and(|file| file.has_preset(preset)));
        // Words that begin with a flag cannot be a command of their own.
        let extra_arguments =
            keys.command.take_if(|argv| has_template && argv.first().is_some_and(|word| word.starts_with("--")));
        Ok(Self { keys, file, file_preset, recipe, recipe_preset: preset, extra_arguments })
    }

    fn has_file_errors(&self) -> bool {
        self.file.as_ref().is_some_and(JobFile::has_errors)
    }

    fn refusal(&self, fields: FieldErrors) -> Error {
        let explanation = match &self.file {
            Some(file) => file.explain(&fields, &self.keys, self.file_preset.as_deref()),
            None if self.recipe.is_some() => {
                let lines: Vec<_> = fields.0.iter().map(|(field, problem)| format!("{field}: {problem}")).collect();
                lines.join("\n")
            }
            None => fields.to_string(),
        };
        Error::InvalidJob { fields, explanation }
    }
}

/// Adds what would keep the job from starting on this host, unless it may well run on another.
async fn check_on_this_host(
    connection: &Connection,
    submission: &Submission,
    spec: &Spec,
    sources: &Sources,
    errors: &mut FieldErrors,
) -> Result<()> {
    let mut problems = FieldErrors::default();
    if errors.0.is_empty() && !sources.has_file_errors() {
        problems = setting::check(spec, submission.origin.as_ref()).err().unwrap_or_default();
        if sources.recipe.is_some()
            && let Some(problem) = missing_script(spec)
        {
            problems.add("command", problem);
        }
    }
    paths::check_paths(spec, &mut problems);
    let may_run_elsewhere = spec.clean_env || spec.snapshot;
    if !problems.0.is_empty() && (!may_run_elsewhere || connection.is_only_node().await?) {
        for (field, problem) in problems.0 {
            errors.add(&field, problem);
        }
    }
    Ok(())
}

/// Finds a recipe's checkout that is the wrong folder, by the script that it lacks.
fn missing_script(spec: &Spec) -> Option<String> {
    let spec = Placeholders::default().fill(spec.member(0));
    let must_exist_now =
        spec.launcher.is_some() && !spec.has_preparation() && spec.after.is_empty() && spec.setup.is_none();
    let folder = origin::local_folder(&spec).filter(|_| must_exist_now)?;
    let script = spec.program.scripts().into_iter().next()?;
    let is_named = spec.program.argv().contains(&script) && !script.starts_with('-');
    (is_named && !folder.join(&script).exists())
        .then(|| format!("{} has no {script}; is that the right checkout?", folder.display()))
}

async fn for_servers_recipe(
    connection: &Connection,
    mut draft: Draft,
    name: &str,
    sources: &Sources,
) -> Result<Submission> {
    if sources.extra_arguments.is_some() {
        return Err(Error::usage("a server's recipe takes no more arguments"));
    }
    if draft.snapshot == Some(true) {
        return Err(Error::usage("--snapshot does not go with a server's recipe; copy the recipe, and use --file"));
    }
    let environment = &connection.home.environment;
    let recipes = connection.call(async |client| client.recipes().await).await?.items;
    let params = recipes.into_iter().filter(|recipe| recipe.name == name).flat_map(|recipe| recipe.params);
    let declared = params.map(|param| (param.name.clone(), param.declaration.clone())).collect();
    make_paths_absolute(&mut draft, &declared, true, environment)?;
    origin::carry_tracker_variables(&mut draft, environment);
    Ok(Submission {
        draft,
        recipe: Some(name.to_owned()),
        preset: sources.recipe_preset.clone(),
        ..Submission::default()
    })
}

/// A parameter with a relative path that exists in the caller's folder means that file. For a job that runs in this
/// folder it may stay relative, so that with a snapshot it leads to the copy. A parameter that must be `under` a
/// folder is made absolute only if it then lies there.
fn make_paths_absolute(
    draft: &mut Draft,
    declared: &BTreeMap<String, Param>,
    runs_elsewhere: bool,
    environment: &Environment,
) -> Result<()> {
    for (name, value) in draft.values_mut() {
        let Some(param) = declared.get(name).filter(|param| param.is_path()) else { continue };
        *value = expand_home(value);
        let absolute = environment.absolute(value)?;
        let should_change = match &param.under {
            Some(required_folder) => without_dots(absolute.as_ref()).starts_with(required_folder),
            None => runs_elsewhere,
        };
        if should_change && environment.resolve(&*value).exists() {
            *value = absolute;
        }
    }
    Ok(())
}
