use std::io::{self, Write};

use anyhow::Result;
use trainyard_model::api::{RecipeInfo, RecipeParam};
use trainyard_model::redact::Redacted;
use trainyard_model::spec::{shell, spelled, unknown};

use crate::connection::Connection;
use crate::exit::Usage;
use crate::output::{self, BAD, Cell, Table, listed};
use crate::route::Route;

pub(super) const EXAMPLES: &str = "\
A recipe is a job file in the folder `recipes` beside config.toml. One there goes over a built-in one of its name.

Examples:
  trainyard recipe ls
  trainyard recipe show lora-sdxl
  trainyard submit --recipe lora-sdxl --set model=/models/sdxl.safetensors --set images=photos
  trainyard recipe show lora-sdxl --toml > ~/.config/trainyard/recipes/portrait.toml";

#[derive(clap::Subcommand)]
pub(crate) enum Recipe {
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

impl Recipe {
    pub(super) async fn execute(self, daemon: &Connection) -> Result<()> {
        match self {
            Self::Ls { json: true } => output::json(&all(daemon).await?)?,
            Self::Ls { json: false } => list(&all(daemon).await?)?,
            Self::Show { name, toml: true, .. } => {
                let library = daemon.home.recipes();
                let lacking =
                    || Usage(format!("{}; a server's own files can be read only on its host", library.lacks(&name)));
                io::stdout().write_all(library.find(&name).ok_or_else(lacking)?.map_err(Usage)?.text().as_bytes())?;
            }
            Self::Show { name, json, .. } => {
                let all = all(daemon).await?;
                let names: Vec<_> = all.iter().map(|recipe| recipe.name.as_str()).collect();
                let recipe =
                    all.iter().find(|it| it.name == name).ok_or_else(|| Usage(unknown("recipe", &name, &names)))?;
                if json { output::json(recipe)? } else { show(recipe)? }
            }
        }
        Ok(())
    }
}

/// Whether this client reads the recipe itself. Any other is the server's to read, and may hold its secrets.
pub(super) fn is_own(daemon: &Connection, name: &str) -> bool {
    let own_folder = daemon.home.config_file().with_file_name("recipes");
    match daemon.route {
        Route::Own => true,
        Route::Shared => daemon.home.recipes().path(name).is_some_and(|path| path.starts_with(own_folder)),
        Route::Remote(..) => false,
    }
}

async fn all(daemon: &Connection) -> Result<Vec<RecipeInfo>> {
    let mut all = match daemon.route {
        Route::Own => Vec::new(),
        _ => daemon.call(async |client| client.recipes().await).await?.items,
    };
    let library = daemon.home.recipes();
    all.retain(|recipe| !is_own(daemon, &recipe.name));
    let own = library.names().into_iter().filter(|name| is_own(daemon, name));
    let checkouts = daemon.home.config.on_demand.checkouts()?;
    all.extend(own.filter_map(|name| library.describe(&name, &checkouts)));
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(all)
}

fn list(recipes: &[RecipeInfo]) -> io::Result<()> {
    let row = |recipe: &RecipeInfo| {
        let broken = (recipe.schema == false).then(|| Cell::styled("its file has errors", BAD));
        [
            Cell::from(&recipe.name),
            if recipe.file.is_some() { "file" } else { "built in" }.into(),
            output::joined(recipe.presets.keys(), ",").unwrap_or_default().into(),
            broken.unwrap_or_else(|| recipe.description.as_deref().unwrap_or_default().into()),
        ]
    };
    let rows = recipes.iter().map(row).collect();
    Table { headings: &["NAME", "FROM", "PRESETS", "DESCRIPTION"], elastic: &[("DESCRIPTION", 1)], rows }.print()?;
    recipes
        .iter()
        .filter(|it| it.schema == false)
        .flat_map(|it| &it.problem)
        .for_each(|problem| output::warning(problem));
    Ok(())
}

fn show(recipe: &RecipeInfo) -> Result<()> {
    if recipe.schema == false {
        return Err(Usage(recipe.problem.clone().unwrap_or_default()).into());
    }
    let preset = |(name, keys): (&String, &Redacted<serde_json::Map<String, serde_json::Value>>)| {
        let params = keys.get("params").and_then(|it| it.as_object()).into_iter().flatten();
        let settings = keys.iter().filter(|(key, _)| !["params", "description"].contains(&key.as_str())).chain(params);
        let settings =
            settings.map(|(key, value)| format!(" {key}={}", spelled(value).unwrap_or_else(|| value.to_string())));
        let about = keys.get("description").and_then(spelled).map(|text| format!(" ({text})"));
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
            default.as_ref().map_or("(required)".to_owned(), |it| spelled(it).unwrap_or_else(|| it.to_string()));
        [name, &default, &declaration.expectation(), &declaration.help.clone().unwrap_or_default()].map(Cell::from)
    };
    if !recipe.params.is_empty() {
        writeln!(io::stdout())?;
        let rows = recipe.params.iter().map(|param| row(param)).collect();
        Table { headings: &["PARAMETER", "DEFAULT", "TAKES", "HELP"], elastic: &[("TAKES", 1), ("HELP", 2)], rows }
            .print()?;
    }
    recipe.problem.iter().for_each(|problem| output::warning(problem));
    Ok(())
}
