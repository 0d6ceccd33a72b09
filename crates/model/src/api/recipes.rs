use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::spec::Param;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct RecipeInfo {
    pub name: String,
    pub description: Option<String>,
    /// Null for one that is built in.
    pub file: Option<String>,
    /// With its placeholders.
    pub command: Vec<String>,
    /// In the order of its file.
    pub params: Vec<RecipeParam>,
    /// The job keys of each, but for `env`.
    pub presets: BTreeMap<String, Map<String, Value>>,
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
