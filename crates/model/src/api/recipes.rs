//! Recipes, as clients see them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::redact::{HIDDEN, Redacted};
use crate::spec::Param;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct RecipeInfo {
    pub name: String,
    pub description: Option<String>,
    /// Null for one that is built in.
    pub file: Option<String>,
    /// With its placeholders.
    pub command: Redacted<Vec<String>>,
    /// In the order of its file.
    pub params: Vec<Redacted<RecipeParam>>,
    /// The job keys of each, but for `env`.
    pub presets: BTreeMap<String, Redacted<Map<String, Value>>>,
    /// A JSON Schema for the `params` of a request.
    pub schema: Value,
    /// Why it cannot be used as it is.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RecipeParam {
    pub name: String,
    #[serde(flatten)]
    pub declaration: Param,
    /// Null if it is required.
    pub default: Option<Value>,
}

impl RecipeParam {
    /// The default, if a form may fill it in. One with a hidden part would be sent back in place of the true one.
    pub fn usable_default(&self) -> Option<&Value> {
        self.default.as_ref().filter(|default| !default.to_string().contains(HIDDEN))
    }
}
