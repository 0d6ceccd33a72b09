//! Where recipes are found. They are read for each use, so an edit counts at once.

use std::collections::BTreeSet;
use std::path::PathBuf;

use trainyard_model::api::RecipeInfo;
use trainyard_model::spec::unknown;

use crate::folders::{find_file, names_in};
use crate::source::read_text;
use crate::{Checkouts, Recipe};

const BUILT_IN: [(&str, &str); 4] = [
    ("lora-flux", include_str!("../recipes/lora-flux.toml")),
    ("lora-sd1", include_str!("../recipes/lora-sd1.toml")),
    ("lora-sdxl", include_str!("../recipes/lora-sdxl.toml")),
    ("script", include_str!("../recipes/script.toml")),
];

/// The folders with recipes. A recipe overrides those of its name in earlier folders, and one that is built in.
#[derive(Clone, Debug)]
pub struct Library(pub Vec<PathBuf>);

impl Library {
    pub fn names(&self) -> BTreeSet<String> {
        names_in(&self.0).chain(BUILT_IN.map(|(name, _)| name.to_owned())).collect()
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        find_file(&self.0, name)
    }

    /// Returns `None` if there is no such recipe. The inner error says what is wrong with its file.
    pub fn find(&self, name: &str) -> Option<Result<Recipe, String>> {
        let Some(path) = self.path(name) else {
            let (_, text) = BUILT_IN.into_iter().find(|&(known, _)| known == name)?;
            return Some(Recipe::parse(name, None, text));
        };
        let text = read_text(&path).map_err(|error| format!("cannot read {}: {error}", path.display()));
        Some(text.and_then(|text| Recipe::parse(name, Some(path), &text)))
    }

    /// The error for a name that no recipe has.
    pub fn unknown_name_error(&self, name: &str) -> String {
        if name.contains('/') || name.rsplit_once('.').is_some_and(|(_, ending)| ending == "toml") {
            return "a recipe goes by its name, and a file by --file".to_owned();
        }
        unknown("recipe", name, &self.names().iter().map(String::as_str).collect::<Vec<_>>())
    }

    pub fn describe(&self, name: &str, checkouts: &Checkouts) -> Option<RecipeInfo> {
        let broken = |problem| RecipeInfo {
            name: name.to_owned(),
            file: self.path(name).map(|path| path.display().to_string()),
            schema: false.into(),
            problem: Some(problem),
            ..RecipeInfo::default()
        };
        Some(self.find(name)?.map_or_else(broken, |recipe| recipe.info(checkouts)))
    }
}

#[cfg(test)]
mod tests {
    use trainyard_model::spec::{Draft, FieldErrors, Layers, ParamType, Placeholders};

    use super::*;

    #[test]
    fn every_built_in_recipe_and_preset_makes_a_job_that_uses_all_of_its_parameters() {
        let library = Library(Vec::new());
        for name in library.names() {
            let recipe = library.find(&name).unwrap().unwrap();
            let paths =
                recipe.file.declared().iter().filter(|(_, it)| matches!(it.kind, ParamType::File | ParamType::Dir));
            let mut params: trainyard_model::spec::Table = paths.map(|(name, _)| (name.clone(), "/x".into())).collect();
            params.extend(name.starts_with("lora").then(|| ("model".into(), "/m".into())));
            for preset in recipe.file.presets.keys().map(|it| Some(it.as_str())).chain([None]) {
                let request = Draft { cwd: Some("/checkout".into()), params: params.clone(), ..Draft::default() };
                let mut errors = FieldErrors::default();
                let mut layers = Layers::new(request, Draft::default());
                recipe.apply(&mut layers, preset, &Checkouts::new(), &mut errors);
                let spec = layers.explicit.resolve_with(&mut errors);
                assert_eq!((errors, spec.unused_params()), Default::default(), "{name}");
                assert_eq!(Placeholders::unknown_in(&spec).next(), None, "{name}");
            }
        }
    }
}
