//! What holds for a recipe beyond any job file: all of it is checked beforehand, and it takes only its own parameters.

use std::path::PathBuf;

use trainyard_model::api::{RecipeInfo, RecipeParam};
use trainyard_model::redact::{Inherited, Redactor};
use trainyard_model::spec::{Draft, FieldErrors, Layers, Param, unknown};

use crate::{Checkouts, JobFile, schema};

#[derive(Clone, Debug)]
pub struct Recipe {
    pub name: String,
    /// The recipe's file. A built-in recipe has none.
    pub path: Option<PathBuf>,
    pub file: JobFile,
}

impl Recipe {
    /// The error has a line for each mistake in the file.
    pub(crate) fn parse(name: &str, path: Option<PathBuf>, text: &str) -> Result<Self, String> {
        let mut file = JobFile::parse(path.as_ref().map_or(name.to_owned(), |it| it.display().to_string()), text)?;
        for (name, value) in file.params.iter().filter(|(_, value)| !value.is_object()) {
            file.draft.types.insert(name.clone(), Param::like(value.get(0).unwrap_or(value)));
        }
        let JobFile { draft, presets, errors, recipe, .. } = &mut file;
        if recipe.is_some() {
            errors.add("recipe", "a recipe cannot be based on another; `trainyard recipe show NAME --toml` copies one");
        }
        check(draft, draft, errors);
        for (name, (preset, _)) in presets {
            errors.within(&format!("presets.{name}"), |errors| {
                check_names(preset, draft, errors);
                check(preset, draft, errors);
            });
        }
        if file.has_errors() {
            return Err(file.explain(&FieldErrors::default(), &Draft::default(), None));
        }
        file.draft.name.get_or_insert_with(|| name.to_owned());
        file.draft.clean_env.get_or_insert(true);
        Ok(Self { name: name.to_owned(), path, file })
    }

    /// As [`JobFile::apply`]. The layers above may only give values to the parameters that the recipe declares.
    pub fn apply(&self, layers: &mut Layers, preset: Option<&str>, checkouts: &Checkouts, errors: &mut FieldErrors) {
        check_names(&layers.explicit, &self.file.draft, errors);
        layers.explicit.types.clear();
        self.file.apply(layers, preset, checkouts, errors);
    }

    pub fn text(&self) -> &str {
        &self.file.source.text
    }

    pub fn info(&self, checkouts: &Checkouts) -> RecipeInfo {
        let JobFile { source, description, draft, params, presets, .. } = &self.file;
        let param = |(name, declaration): (&String, &Param)| RecipeParam {
            name: name.clone(),
            declaration: declaration.clone(),
            default: params.get(name).and_then(|it| if it.is_object() { it.get("default") } else { Some(it) }).cloned(),
        };
        let mut params: Vec<_> = draft.types.iter().map(param).collect();
        params.sort_by_key(|param| source.offset(&format!("params.{}", param.name)));
        let mut errors = FieldErrors::default();
        self.apply(&mut Layers::default(), None, checkouts, &mut errors);
        let redactor = self.redactor(None);
        let params = redactor.redact_each(params);
        let command = draft.command.clone().or_else(|| draft.shell.clone().map(|line| vec![line]));
        let preset = |(name, (_, keys)): (&String, &(_, serde_json::Map<_, _>))| {
            (name.clone(), self.redactor(Some(name)).redact(keys.clone()))
        };
        RecipeInfo {
            name: self.name.clone(),
            description: description.clone(),
            file: self.path.as_ref().map(|path| path.display().to_string()),
            command: redactor.redact(command.unwrap_or_default()),
            schema: schema::of_params(&self.name, &params),
            params,
            presets: presets.iter().map(preset).collect(),
            problem: errors.0.into_values().next(),
        }
    }

    fn redactor(&self, preset: Option<&str>) -> Redactor {
        // Without a request it lacks its required values, and has all of its own secrets.
        let errors = &mut FieldErrors::default();
        let mut layers = Layers::default();
        self.apply(&mut layers, preset, &Checkouts::new(), errors);
        Redactor::new(&layers.explicit.resolve_with(errors), Inherited::default())
    }
}

/// Checks the keys and values of `layer`, which is the recipe itself or one of its presets.
fn check(layer: &Draft, recipe: &Draft, errors: &mut FieldErrors) {
    layer.check(errors);
    for (name, value) in &layer.params {
        let field = format!("params.{name}");
        let is_declared = !errors.0.keys().any(|key| key.starts_with(&format!("{field}.")));
        if let Some(Err(problem)) =
            recipe.types.get(name).filter(|_| is_declared).map(|param| param.accept(name, value))
        {
            errors.add(&field, problem);
        }
    }
}

fn check_names(layer: &Draft, recipe: &Draft, errors: &mut FieldErrors) {
    let known: Vec<_> = recipe.types.keys().map(String::as_str).collect();
    for name in layer.types.keys() {
        errors.add(&format!("params.{name}"), "expected a value; only the recipe says what its parameters are");
    }
    let given = layer.params.keys().map(|name| ("params", name)).chain(layer.sweep.keys().map(|name| ("sweep", name)));
    let given = given.chain(layer.search.keys().map(|name| ("search", name)));
    for (key, name) in given.filter(|(_, name)| !known.contains(&name.as_str())) {
        let misplaced = Draft::KEYS
            .contains(&name.as_str())
            .then(|| format!("is a job key, and no parameter: --{}", name.replace('_', "-")));
        errors.add(&format!("{key}.{name}"), misplaced.unwrap_or_else(|| unknown("parameter", name, &known)));
    }
}
