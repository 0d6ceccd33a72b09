//! conda's `environment.yml`, and the lists that `conda list` writes. The packages that are for pip are taken out, and are
//! installed afterwards like any other requirements.

use std::io;
use std::path::Path;

use trainyard_model::spec::Table;
use yaml_rust2::{Yaml, YamlEmitter};

use crate::dependencies::error::DependencyError;
use crate::dependencies::files::{lines_of, name_of, read_text, read_yaml};
use crate::dependencies::requirements::Requirements;

/// This line marks a list of exact URLs, which conda installs without solving.
const EXPLICIT_MARKER: &str = "@EXPLICIT";

/// What conda is to install.
#[derive(Default)]
pub(in crate::dependencies) struct Conda {
    /// Package specs, or URLs if `is_explicit` is set.
    pub(in crate::dependencies) packages: Vec<Yaml>,
    pub(in crate::dependencies) channels: Vec<Yaml>,
    pub(in crate::dependencies) is_explicit: bool,
    /// Set for the output of `conda list`, which does not say where its packages come from.
    pub(in crate::dependencies) lacks_channels: bool,
    /// Environment variables for the job.
    pub(in crate::dependencies) variables: Table,
}

impl Conda {
    /// Returns the name and the text of a file that both conda and micromamba can read.
    pub(in crate::dependencies) fn to_file(&self) -> io::Result<(&'static str, String)> {
        if self.is_explicit {
            let urls = self.packages.iter().filter_map(Yaml::as_str);
            return Ok((
                "explicit.txt",
                [EXPLICIT_MARKER].into_iter().chain(urls).chain([""]).collect::<Vec<_>>().join("\n"),
            ));
        }
        let lists = [("channels", &self.channels), ("dependencies", &self.packages)];
        let lists = lists.into_iter().filter(|(_, list)| !list.is_empty());
        let document = lists.map(|(key, list)| (Yaml::String(key.into()), Yaml::Array(list.clone()))).collect();
        let mut text = String::new();
        YamlEmitter::new(&mut text).dump(&Yaml::Hash(document)).map_err(io::Error::other)?;
        Ok(("environment.yml", text + "\n"))
    }
}

/// The lines in the `pip:` section of an `environment.yml`.
pub(in crate::dependencies) fn pip_lines(environment: &Yaml) -> impl Iterator<Item = &str> {
    let parts = environment["dependencies"].as_vec().into_iter().flatten();
    parts.filter_map(|part| part["pip"].as_vec()).flatten().filter_map(Yaml::as_str)
}

pub(in crate::dependencies) fn add_environment(
    file: &Path,
    folder: &Path,
    requirements: &mut Requirements,
) -> io::Result<Conda> {
    let environment = read_yaml(file)?;
    let Some(packages) = environment["dependencies"].as_vec() else {
        return Err(DependencyError::NoCondaList(name_of(file)).into());
    };
    for line in pip_lines(&environment) {
        requirements.add_line(line, folder)?;
    }
    let for_conda = |item: &Yaml| if item["pip"].is_badvalue() { item.clone() } else { Yaml::String("pip".into()) };
    let variables = environment["variables"].as_hash().into_iter().flatten();
    Ok(Conda {
        packages: packages.iter().map(for_conda).collect(),
        channels: environment["channels"].as_vec().cloned().unwrap_or_default(),
        variables: variables.filter_map(|(name, value)| Some((scalar(name)?, scalar(value)?))).collect(),
        ..Conda::default()
    })
}

/// A YAML scalar as conda, being Python, would print it.
fn scalar(value: &Yaml) -> Option<String> {
    match value {
        Yaml::String(text) | Yaml::Real(text) => Some(text.clone()),
        Yaml::Integer(number) => Some(number.to_string()),
        Yaml::Boolean(is_true) => Some(if *is_true { "True" } else { "False" }.to_owned()),
        _ => None,
    }
}

/// Returns `None` if the list is pip's. conda's header is no proof, since people leave it above lines for pip.
pub(in crate::dependencies) fn add_list(
    file: &Path,
    folder: &Path,
    requirements: &mut Requirements,
) -> io::Result<Option<Conda>> {
    let text = read_text(file)?;
    let mut lines = lines_of(&text);
    // `conda list` without options prints a table of names, versions, builds and channels.
    let is_table = text.lines().any(|line| line.split_whitespace().take(3).eq(["#", "Name", "Version"]));
    let mut channels = Vec::new();
    if is_table {
        for line in &mut lines {
            let columns: Vec<_> = line.split_whitespace().collect();
            if let Some(&channel) = columns.get(3).filter(|&&channel| channel != "pypi") {
                channels.push(Yaml::String(channel.to_owned()));
            }
            *line = columns[..columns.len().min(3)].join("=");
        }
    }
    if lines.iter().any(|line| line == EXPLICIT_MARKER) {
        let packages = lines.into_iter().filter(|line| line != EXPLICIT_MARKER).map(Yaml::String).collect();
        return Ok(Some(Conda { packages, is_explicit: true, ..Conda::default() }));
    }
    let has_header = text.contains("conda create --name");
    let is_for_conda = |line: &String| match spec_parts(line)[..] {
        [_, _, _] | ["python", _] => true,
        [_, _] | ["python"] => has_header,
        _ => false,
    };
    if !lines.iter().any(is_for_conda) {
        return Ok(None);
    }
    let mut packages = Vec::new();
    for line in &lines {
        match spec_parts(line)[..] {
            // conda lists what pip has installed, but cannot install it.
            [name, version, "pypi_0"] => requirements.add_line(&format!("{name}=={version}"), folder)?,
            // This is the user's own package, from `pip install -e`.
            [_, _, "dev_0"] => requirements.add_importable(folder),
            _ => packages.push(Yaml::String(line.clone())),
        }
    }
    channels.sort();
    channels.dedup();
    Ok(Some(Conda { packages, lacks_channels: channels.is_empty(), channels, ..Conda::default() }))
}

/// The name, version and build in a line like `numpy=1.26.4=py311_0`. A line of any other form has no parts.
fn spec_parts(line: &str) -> Vec<&str> {
    let is_part = |part: &&str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || "._-+*".contains(c));
    let parts: Vec<_> = line.split('=').collect();
    if parts.iter().all(is_part) && !line.starts_with('-') { parts } else { Vec::new() }
}
