use axum::extract::State;
use axum::{Extension, Json};
use serde_json::{Map, Value};
use trainyard_model::access::{Caller, Role};
use trainyard_model::api::{Page, RecipeInfo};
use trainyard_recipe::Recipe;

use super::access::Who;
use super::input::Id;
use super::{Api, Shared};
use crate::Error;

const OPEN_TO_ALL: [&str; 7] = ["recipe", "preset", "params", "name", "tag", "now", "unique"];
/// An error may quote the file.
const IS_BROKEN: &str = "its file has an error, which `trainyard recipe ls` shows to an admin";

pub(super) async fn list(State(api): Shared, Extension(caller): Who) -> Result<Json<Page<RecipeInfo>>, Error> {
    let checkouts = api.checkouts(&caller)?;
    let names = api.recipes.names().into_iter().filter(|name| caller.may_run(name));
    Ok(Json(Page::whole(
        names.filter_map(|it| api.recipes.describe(&it, &checkouts)).map(|it| shown(it, &caller)).collect(),
    )))
}

pub(super) async fn show(
    State(api): Shared,
    Extension(caller): Who,
    Id(name): Id<String>,
) -> Result<Json<RecipeInfo>, Error> {
    check_name(Some(&name), &caller)?;
    let info = api.recipes.describe(&name, &api.checkouts(&caller)?);
    Ok(Json(shown(info.ok_or_else(|| Error::NotFound(api.recipes.lacks(&name)))?, &caller)))
}

fn shown(mut info: RecipeInfo, caller: &Caller) -> RecipeInfo {
    if info.schema == false && caller.role != Role::Admin {
        info.problem = Some(IS_BROKEN.to_owned());
    }
    info
}

pub(super) fn find(api: &Api, name: &str, caller: &Caller) -> Result<Recipe, String> {
    let tell = |problem: String| if caller.role == Role::Admin { problem } else { IS_BROKEN.to_owned() };
    api.recipes.find(name).map_or_else(|| Err(api.recipes.lacks(name)), |recipe| recipe.map_err(tell))
}

/// Holds the body of a submit to what a token that is limited to recipes may send.
pub(super) fn check_limits(keys: &Map<String, Value>, caller: &Caller) -> Result<(), Error> {
    let is_given = |value: &Value| !value.is_null() && value.as_object().is_none_or(|table| !table.is_empty());
    let barred =
        keys.iter().find(|(key, value)| caller.is_limited() && is_given(value) && !OPEN_TO_ALL.contains(&key.as_str()));
    if let Some((key, _)) = barred {
        let open = OPEN_TO_ALL.join(", ");
        return Err(Error::Forbidden(format!(
            "a token that is limited to recipes may send only {open}, and not {key:.64}"
        )));
    }
    check_name(keys.get("recipe").and_then(Value::as_str), caller)
}

fn check_name(name: Option<&str>, caller: &Caller) -> Result<(), Error> {
    if name.map_or(!caller.is_limited(), |name| caller.may_run(name)) {
        return Ok(());
    }
    Err(Error::Forbidden(format!("this token can run only the recipes {}", caller.recipes.join(", "))))
}
