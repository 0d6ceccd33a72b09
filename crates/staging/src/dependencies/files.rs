//! Reading a project's files. TOML and JSON both become a [`Value`], in which an absent key reads as null.

use std::fs;
use std::io;
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::Value;
use trainyard_content::cannot;
use yaml_rust2::{Yaml, YamlLoader};

use super::error::DependencyError;

/// Decodes the file as UTF-8, or as its byte order mark says, and normalises its line ends.
pub(super) fn read_text(file: &Path) -> io::Result<String> {
    let bytes = fs::read(file).map_err(cannot("read", file))?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    if text.contains('\0') {
        return Err(DependencyError::NotText(name_of(file)).into());
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Returns null if there is no such file.
pub(super) fn read_toml(file: &Path) -> io::Result<Value> {
    if !file.is_file() {
        return Ok(Value::Null);
    }
    let table = read_text(file)?.parse::<toml::Table>();
    let table = table.map_err(|source| DependencyError::Toml { file: name_of(file), source: Box::new(source) })?;
    Ok(serde_json::to_value(table)?)
}

pub(super) fn read_json(file: &Path) -> io::Result<Value> {
    serde_json::from_str(&read_text(file)?)
        .map_err(|source| DependencyError::Json { file: name_of(file), source }.into())
}

pub(super) fn read_yaml(file: &Path) -> io::Result<Yaml> {
    let documents = YamlLoader::load_from_str(&read_text(file)?)
        .map_err(|source| DependencyError::Yaml { file: name_of(file), source })?;
    Ok(documents.into_iter().next().unwrap_or(Yaml::Null))
}

/// The lines of a requirements file, without comments and blank lines, and with continued lines joined.
pub(super) fn lines_of(text: &str) -> Vec<String> {
    let mut uncommented = String::new();
    for line in text.lines() {
        // A comment begins with a `#` at the start of a line or after a blank.
        let line = format!(" {line}");
        let end = [" #", "\t#"].iter().filter_map(|start| line.find(start)).min().unwrap_or(line.len());
        uncommented.push_str(&line[..end]);
        uncommented.push('\n');
    }
    uncommented.replace("\\\n", " ").lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect()
}

pub(super) fn has_extension(file: &Path, extensions: &[&str]) -> bool {
    file.extension().is_some_and(|own| extensions.iter().any(|&extension| own == extension))
}

pub(super) fn name_of(file: &Path) -> String {
    file.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The items of a list. Any other value but null counts as a list of one.
pub(super) fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        single => std::slice::from_ref(single),
    }
}

/// The strings among [`items`].
pub(super) fn texts(value: &Value) -> impl Iterator<Item = &str> {
    items(value).iter().filter_map(Value::as_str)
}

/// The keys and values of a table.
pub(super) fn entries(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    value.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value))
}

/// A `file://` URL needs no quotes, which pip and uv would read differently.
pub(super) fn file_url(path: &Path) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'_').remove(b'-');
    format!("file://{}", percent_encode(path.as_os_str().as_encoded_bytes(), ESCAPED))
}
