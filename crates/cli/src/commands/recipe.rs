//! `recipe`: listing and showing recipes.

use std::io::{self, Write};

use anyhow::Result;
use trainyard_model::api::{RecipeInfo, RecipeParam};
use trainyard_model::redact::Redacted;
use trainyard_model::spec::{scalar_text, shell, unknown};
use trainyard_sdk::Connection;

use crate::exit::UsageError;
use crate::output::{self, BAD, Cell, TextTable, listed};

pub(super) const EXAMPLES: &str = "\
A recipe is a job file in the folder `recipes` beside config.toml. One there goes over a built-in one of its name.

Examples:
  trainyard recipe ls
  trainyard recipe show lora-sdxl
  trainyard submit --recipe lora-sdxl --set model=/models/sdxl.safetensors --set images=photos
  trainyard recipe show lora-sdxl --toml > ~/.config/trainyard/recipes/portrait.toml";

#[derive(clap::Subcommand)]
pub(crate) enum RecipeCommand {
    /// List the recipes
    Ls {
        /// Print an array of recipes as JSON
        #[arg(long)]
        json: bool,
    },
    /// Show a recipe's parameters, presets and command
    Show {
        name: String,
        /// Print its file, to copy and edit
        #[arg(long, conflicts_with = "json")]
        toml: bool,
        /// Print it as JSON, with a JSON Schema for its parameters
        #[arg(long)]
        json: bool,
    },
}

impl RecipeCommand {
    pub(super) async fn execute(self, connection: &Connection) -> Result<()> {
        match self {
            Self::Ls { json: true } => output::json(&connection.recipes().await?)?,
            Self::Ls { json: false } => list(&connection.recipes().await?)?,
            Self::Show { name, toml: true, .. } => {
                let library = connection.home.recipes();
                let lacking = || {
                    UsageError(format!(
                        "{}; a server's own files can be read only on its host",
                        library.unknown_name_error(&name)
                    ))
                };
                io::stdout()
                    .write_all(library.find(&name).ok_or_else(lacking)?.map_err(UsageError)?.text().as_bytes())?;
            }
            Self::Show { name, json, .. } => {
                let all = connection.recipes().await?;
                let names: Vec<_> = all.iter().map(|recipe| recipe.name.as_str()).collect();
                let recipe = all
                    .iter()
                    .find(|it| it.name == name)
                    .ok_or_else(|| UsageError(unknown("recipe", &name, &names)))?;
                if json { output::json(recipe)? } else { show(recipe)? }
            }
        }
        Ok(())
    }
}

/// A recipe whose file has errors has the schema that nothing meets.
fn is_broken(recipe: &RecipeInfo) -> bool {
    recipe.schema == false
}

fn list(recipes: &[RecipeInfo]) -> io::Result<()> {
    let row = |recipe: &RecipeInfo| {
        let broken = is_broken(recipe).then(|| Cell::styled("its file has errors", BAD));
        [
            Cell::from(&recipe.name),
            if recipe.file.is_some() { "file" } else { "built in" }.into(),
            output::joined(recipe.presets.keys(), ",").unwrap_or_default().into(),
            broken.unwrap_or_else(|| recipe.description.as_deref().unwrap_or_default().into()),
        ]
    };
    let rows = recipes.iter().map(row).collect();
    TextTable { headings: &["NAME", "FROM", "PRESETS", "DESCRIPTION"], elastic: &[("DESCRIPTION", 1)], rows }
        .print()?;
    for problem in recipes.iter().filter(|recipe| is_broken(recipe)).flat_map(|recipe| &recipe.problem) {
        output::warning(problem);
    }
    Ok(())
}

fn show(recipe: &RecipeInfo) -> Result<()> {
    if is_broken(recipe) {
        return Err(UsageError(recipe.problem.clone().unwrap_or_default()).into());
    }
    let preset = |(name, keys): (&String, &Redacted<serde_json::Map<String, serde_json::Value>>)| {
        let params = keys.get("params").and_then(|it| it.as_object()).into_iter().flatten();
        let settings = keys.iter().filter(|(key, _)| !["params", "description"].contains(&key.as_str())).chain(params);
        let settings =
            settings.map(|(key, value)| format!(" {key}={}", scalar_text(value).unwrap_or_else(|| value.to_string())));
        let about = keys.get("description").and_then(scalar_text).map(|text| format!(" ({text})"));
        [format!("{name}:")].into_iter().chain(settings).chain(about).collect::<String>().into()
    };
    let command = if let [line] = &recipe.command[..] { line.clone() } else { shell::join(&recipe.command) };
    let facts = [
        ("recipe", Some(recipe.name.clone())),
        ("for", recipe.description.clone()),
        ("file", Some(recipe.file.clone().unwrap_or_else(|| "built in; --toml prints it".to_owned()))),
        ("command", Some(command)),
    ];
    output::fields(
        &output::present(facts).chain(listed("presets", recipe.presets.iter().map(preset))).collect::<Vec<_>>(),
    )?;
    let row = |RecipeParam { name, declaration, default }: &RecipeParam| {
        let default =
            default.as_ref().map_or("(required)".to_owned(), |it| scalar_text(it).unwrap_or_else(|| it.to_string()));
        [name, &default, &declaration.expectation(), &declaration.help.clone().unwrap_or_default()].map(Cell::from)
    };
    if !recipe.params.is_empty() {
        writeln!(io::stdout())?;
        let rows = recipe.params.iter().map(|param| row(param)).collect();
        TextTable { headings: &["PARAMETER", "DEFAULT", "TAKES", "HELP"], elastic: &[("TAKES", 1), ("HELP", 2)], rows }
            .print()?;
    }
    if let Some(problem) = &recipe.problem {
        output::warning(problem);
    }
    Ok(())
}
