//! Why a project's dependencies cannot be read or installed. In these messages, "it" is the job.

use std::io;

use trainyard_model::some_of;

#[derive(Debug, thiserror::Error)]
pub(super) enum DependencyError {
    #[error(
        "its project has no requirements.txt, pyproject.toml, setup.py, Pipfile, environment.yml or pixi.toml that \
         lists its dependencies; a file that git ignores is not in a snapshot"
    )]
    NoFile,
    #[error(
        "its project has several lists of dependencies, {}; choose one with a link, as by `ln -s {example} {usual_name}`",
        some_of(files)
    )]
    SeveralFiles { files: Vec<String>, example: String, usual_name: &'static str },
    #[error("{0} is not text; save it as UTF-8")]
    NotText(String),
    #[error("{file} is not valid TOML: {}", source.message())]
    Toml { file: String, source: Box<toml::de::Error> },
    #[error("{file} is not valid JSON: {source}")]
    Json { file: String, source: serde_json::Error },
    #[error("{file} is not valid YAML: {source}")]
    Yaml { file: String, source: yaml_rust2::ScanError },
    #[error("{0} includes itself")]
    IncludesItself(String),
    #[error("{0} has no list of dependencies")]
    NoCondaList(String),
    #[error("its lock file lacks {}; run `{command}`", some_of(missing))]
    StaleLock { missing: Vec<String>, command: &'static str },
    #[error("pixi.lock has no default environment for {0}; run `pixi workspace platform add {0}`")]
    MissingPixiPlatform(&'static str),
    #[error("its project is in a uv workspace that has no uv.lock; run `uv lock`")]
    UnlockedWorkspace,

    #[error("neither uv nor python3 is on its PATH")]
    NoPython,
    #[error("{0} has conda packages, and no micromamba, conda or pixi is on its PATH")]
    NoConda(String),
    #[error("{file} could not be installed; its log says why ({})", source.to_string().trim_start_matches("sh: "))]
    Install { file: String, source: io::Error },
    #[error(
        "{0}: it is a list of conda's, which names no channels and holds for one platform; `conda env export` writes a \
         file that has the channels"
    )]
    InstallWithoutChannels(#[source] io::Error),
    #[error("{file} could not be installed into the image; its log says why")]
    InstallIntoImage { file: String, source: io::Error },
}

impl From<DependencyError> for io::Error {
    fn from(error: DependencyError) -> Self {
        Self::other(error)
    }
}
