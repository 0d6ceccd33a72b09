//! What a node notes of an attempt as it goes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::content::Digest;
use crate::{GpuUuid, Timestamp};

/// A fact replaces an earlier one of its kind. Phases and cache lookups add up instead.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    /// A phase begins. It lasts until the next one does.
    Phase(PhaseName, Timestamp),
    Machine(Machine),
    Dependencies(Dependencies),
    Image(Image),
    Cache(Lookup),
}

/// A lookup in a node's cache, for what a job needed in some phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lookup {
    pub phase: PhaseName,
    pub is_hit: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PhaseName {
    Queued,
    Input,
    Code,
    Data,
    Image,
    Dependencies,
    WaitFor,
    /// It has all but its GPUs.
    Ready,
    Running,
}

impl PhaseName {
    /// The name is also the kind of a wait or a failure in this phase.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Machine {
    pub host: String,
    /// Like `linux-x86_64`.
    pub platform: String,
    pub gpus: Vec<GpuModel>,
    pub driver: Option<String>,
    /// Of trainyard.
    pub version: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GpuModel {
    pub index: u32,
    pub uuid: GpuUuid,
    pub name: Option<String>,
}

/// For a job without `install_deps`, only the packages of its active venv or conda environment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Dependencies {
    pub file: Option<String>,
    /// Of the dependency files, the platform, and the Python or the image.
    pub sha256: Option<Digest>,
    pub installer: Option<String>,
    pub python: Option<String>,
    /// Like `torch==2.6.0`, and conda's like `libblas=3.9.0=31_mkl`.
    pub packages: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Image {
    pub name: String,
    pub id: String,
    pub digest: String,
    /// By which a registry has this very image, like `example.org/lab/torch@sha256:…`.
    pub reference: Option<String>,
    /// Of the image that was made from it for `install_deps`.
    pub warm_id: Option<String>,
}
