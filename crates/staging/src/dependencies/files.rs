//! Reading a project's files. TOML and JSON both become a [`Value`], which gives null for a key that is absent.

use std::fs;
use std::io;
use std::path::Path;

use serde_json::Value;
use trainyard_content::cannot;
use yaml_rust2::{Yaml, YamlLoader};

/// As UTF-8, or as its byte order mark says.
pub(super) fn read_text(file: &Path) -> io::Result<String> {
    let bytes = fs::read(file).map_err(cannot("read", file))?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    if text.contains('\0') {
        return Err(io::Error::other(format!("{} is not text; save it as UTF-8", name_of(file))));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Null if there is no such file.
pub(super) fn read_toml(file: &Path) -> io::Result<Value> {
    if !file.is_file() {
        return Ok(Value::Null);
    }
    let table = read_text(file)?.parse::<toml::Table>();
    let table = table.map_err(|error| invalid(file, "TOML", error.message()))?;
    Ok(serde_json::to_value(table)?)
}

pub(super) fn read_json(file: &Path) -> io::Result<Value> {
    serde_json::from_str(&read_text(file)?).map_err(|error| invalid(file, "JSON", error))
}

pub(super) fn read_yaml(file: &Path) -> io::Result<Yaml> {
    let documents = YamlLoader::load_from_str(&read_text(file)?).map_err(|error| invalid(file, "YAML", error))?;
    Ok(documents.into_iter().next().unwrap_or(Yaml::Null))
}

fn invalid(file: &Path, format: &str, error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("{} is not valid {format}: {error}", name_of(file)))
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

pub(super) fn texts(value: &Value) -> impl Iterator<Item = &str> {
    items(value).iter().filter_map(Value::as_str)
}

/// The keys and values of a table.
pub(super) fn entries(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    value.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value))
}

/// pip and uv do not agree on quotes.
pub(super) fn file_url(path: &Path) -> String {
    let spell = |&byte: &u8| match byte {
        _ if byte.is_ascii_alphanumeric() || b"/._-".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    path.as_os_str().as_encoded_bytes().iter().map(spell).fold("file://".to_owned(), |url, part| url + &part)
}
