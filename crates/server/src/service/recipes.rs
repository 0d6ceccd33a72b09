//! The server's recipes, and what a token that is limited to recipes may do.

use serde_json::{Map, Value};
use trainyard_model::access::{Caller, Role};
use trainyard_model::api::RecipeInfo;
use trainyard_recipe::{Checkouts, Recipe};

use super::Services;
use crate::Error;

const KEYS_OF_LIMITED_TOKENS: [&str; 7] = ["recipe", "preset", "params", "name", "tag", "now", "unique"];
/// An error in a recipe may quote its file, so all but admins get this in its place.
const HIDDEN_RECIPE_ERROR: &str = "its file has an error, which `trainyard recipe ls` shows to an admin";

/// Returns the recipes that the caller may run.
pub(crate) fn list(services: &Services, caller: &Caller) -> Result<Vec<RecipeInfo>, Error> {
    let checkouts = checkouts(services, caller)?;
    let names = services.recipes.names().into_iter().filter(|name| caller.may_run(name));
    let recipes = names.filter_map(|name| services.recipes.describe(&name, &checkouts));
    Ok(recipes.map(|recipe| as_seen_by(caller, recipe)).collect())
}

pub(crate) fn describe(services: &Services, name: &str, caller: &Caller) -> Result<RecipeInfo, Error> {
    check_may_run(Some(name), caller)?;
    match services.recipes.describe(name, &checkouts(services, caller)?) {
        Some(recipe) => Ok(as_seen_by(caller, recipe)),
        None => Err(Error::NotFound(services.recipes.unknown_name_error(name))),
    }
}

pub(super) fn find(services: &Services, name: &str, caller: &Caller) -> Result<Recipe, String> {
    match services.recipes.find(name) {
        None => Err(services.recipes.unknown_name_error(name)),
        Some(Err(_)) if caller.role != Role::Admin => Err(HIDDEN_RECIPE_ERROR.to_owned()),
        Some(recipe) => recipe,
    }
}

/// Holds the keys of a submit to what the caller's token may send.
pub(super) fn check_token_allows(keys: &Map<String, Value>, caller: &Caller) -> Result<(), Error> {
    let is_given = |value: &Value| !value.is_null() && value.as_object().is_none_or(|table| !table.is_empty());
    if caller.is_limited()
        && let Some((key, _)) =
            keys.iter().find(|(key, value)| is_given(value) && !KEYS_OF_LIMITED_TOKENS.contains(&key.as_str()))
    {
        let allowed = KEYS_OF_LIMITED_TOKENS.join(", ");
        return Err(Error::Forbidden(format!(
            "a token that is limited to recipes may send only {allowed}, and not {key:.64}"
        )));
    }
    check_may_run(keys.get("recipe").and_then(Value::as_str), caller)
}

fn check_may_run(recipe: Option<&str>, caller: &Caller) -> Result<(), Error> {
    if recipe.map_or(!caller.is_limited(), |name| caller.may_run(name)) {
        return Ok(());
    }
    Err(Error::Forbidden(format!("this token can run only the recipes {}", caller.recipes.join(", "))))
}

fn as_seen_by(caller: &Caller, mut recipe: RecipeInfo) -> RecipeInfo {
    // A recipe that cannot be read has the schema `false`, which nothing satisfies.
    if recipe.schema == false && caller.role != Role::Admin {
        recipe.problem = Some(HIDDEN_RECIPE_ERROR.to_owned());
    }
    recipe
}

fn checkouts(services: &Services, caller: &Caller) -> Result<Checkouts, Error> {
    (services.settings)().and_then(|settings| settings.checkouts).map_err(|problem| Error::in_config(problem, caller))
}
