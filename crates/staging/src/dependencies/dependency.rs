//! One package that a project asks for, in a form that is common to all the tools' files.
//!
//! The `Debug` form of these types is part of an environment's hash. Renaming a type or a field rebuilds every cached
//! environment.

use serde_json::Value;

use super::files::texts;

#[derive(Clone, Debug, Default)]
pub(super) struct Dependency {
    pub(super) name: String,
    pub(super) extras: Vec<String>,
    /// A range in the syntax of PEP 440, such as `>=1,<2`.
    pub(super) versions: String,
    /// Environment markers, all of which must hold.
    pub(super) markers: Vec<String>,
    pub(super) source: PackageSource,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum PackageSource {
    #[default]
    AnyIndex,
    /// The package must come from the index at this URL.
    Index(String),
    Url(String),
    Path {
        path: String,
        is_editable: bool,
    },
}

impl Dependency {
    /// Parses a requirement in the syntax of PEP 508.
    pub(super) fn parse(line: &str) -> Self {
        let line = line.trim();
        let (line, is_editable) = line.strip_prefix("-e ").map_or((line, false), |rest| (rest.trim(), true));
        let (line, marker) = line.split_once(';').map_or((line, None), |(line, marker)| (line, Some(marker)));
        let markers = Vec::from_iter(marker.map(|marker| marker.trim().to_owned()));
        let end = line.find(|c: char| !c.is_alphanumeric() && !"._-".contains(c)).unwrap_or(line.len());
        let name = &line[..end];
        let rest = line[end..].trim();
        // PDM writes an editable dependency as a URL, with its name at the end.
        if rest.starts_with([':', '+']) {
            let name = line.split_once("#egg=").map_or("", |(_, name)| name).trim().to_owned();
            return Self { name, markers, source: PackageSource::of_url(line.trim(), is_editable), ..Self::default() };
        }
        let (extras, rest) = rest.strip_prefix('[').and_then(|rest| rest.split_once(']')).unwrap_or(("", rest));
        let extras = split_extras(extras);
        let (versions, source) = match rest.trim().strip_prefix('@') {
            Some(url) => (String::new(), PackageSource::of_url(url.trim(), is_editable)),
            None => (rest.replace(['(', ')', ' '], ""), PackageSource::AnyIndex),
        };
        Self { name: name.to_owned(), extras, versions, markers, source }
    }

    /// Reads the keys that Poetry, PDM, Pipenv, pixi and uv have in common. Versions and indexes are left to the caller.
    pub(super) fn of_table(name: &str, table: &Value) -> Self {
        let first = |keys: &[&str]| keys.iter().find_map(|key| table[*key].as_str());
        let is_editable = table["editable"] == true || table["develop"] == true;
        let source = if let Some(url) = first(&["git"]) {
            PackageSource::of_git(url, first(&["revision", "rev", "ref", "tag", "branch"]), first(&["subdirectory"]))
        } else if let Some(place) = first(&["path", "file", "url"]) {
            PackageSource::of_url(place, is_editable)
        } else {
            PackageSource::AnyIndex
        };
        let extras = texts(&table["extras"]).map(str::to_owned).collect();
        let markers = Vec::from_iter(first(&["markers", "marker"]).map(str::to_owned));
        Self { name: name.to_owned(), extras, versions: String::new(), markers, source }
    }

    pub(super) fn is_named(&self, name: &str) -> bool {
        normalize_name(&self.name) == normalize_name(name)
    }

    pub(super) fn is_from_index(&self) -> bool {
        matches!(self.source, PackageSource::AnyIndex | PackageSource::Index(_))
    }

    /// The line for a requirements file. A path is left out, since only the caller knows what it is relative to.
    pub(super) fn line(&self) -> String {
        let extras = if self.extras.is_empty() { String::new() } else { format!("[{}]", self.extras.join(",")) };
        let wanted = match &self.source {
            PackageSource::Url(url) if self.name.is_empty() => url.clone(),
            PackageSource::Url(url) => format!("{}{extras} @ {url}", self.name),
            _ => format!("{}{extras}{}", self.name, self.versions),
        };
        match &self.markers[..] {
            [] => wanted,
            [marker] => format!("{wanted} ; {marker}"),
            markers => format!("{wanted} ; ({})", markers.join(") and (")),
        }
    }

    /// The line for a constraints file, which cannot have extras.
    pub(super) fn line_without_extras(&self) -> String {
        Self { extras: Vec::new(), ..self.clone() }.line()
    }
}

impl PackageSource {
    pub(super) fn of_git(url: &str, revision: Option<&str>, subdirectory: Option<&str>) -> Self {
        let url = url.trim_start_matches("git+");
        let mut url = if url.contains("://") {
            format!("git+{url}")
        } else if url.starts_with('/') {
            format!("git+file://{url}")
        } else {
            format!("git+ssh://{}", url.replacen(':', "/", 1))
        };
        url.extend(revision.map(|revision| format!("@{revision}")));
        url.extend(subdirectory.map(|folder| format!("#subdirectory={folder}")));
        Self::Url(url)
    }

    /// Also accepts a path, and the placeholders that PDM and Hatch have for the project's folder.
    pub(super) fn of_url(url: &str, is_editable: bool) -> Self {
        let inside = ["file:///${PROJECT_ROOT}", "{root:uri}"].iter().find_map(|root| url.strip_prefix(root));
        match inside {
            Some(path) => Self::Path { path: format!(".{}", path.split('#').next().unwrap_or(path)), is_editable },
            None if url.contains("://") => Self::Url(url.to_owned()),
            None => Self::Path { path: url.trim_start_matches("file:").to_owned(), is_editable },
        }
    }

    /// The public index counts as any index, since the installer may be set up to use a mirror of it.
    pub(super) fn of_index(url: Option<&str>) -> Self {
        url.filter(|url| !is_pypi(url)).map_or(Self::AnyIndex, |url| Self::Index(url.to_owned()))
    }
}

/// Splits the `a, b` of `package[a, b]`.
pub(super) fn split_extras(list: &str) -> Vec<String> {
    list.split(',').map(str::trim).filter(|extra| !extra.is_empty()).map(str::to_owned).collect()
}

pub(super) fn is_pypi(url: &str) -> bool {
    url.split('/').nth(2).is_some_and(|host| ["pypi.org", "pypi.python.org"].contains(&host))
}

pub(super) fn normalize_name(name: &str) -> String {
    name.to_lowercase().replace(['_', '.'], "-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_means_the_same_after_it_has_been_read() {
        for (line, written) in [
            ("torch (>=2.5, <3)", "torch>=2.5,<3"),
            ("a.b [x, y]==1; os_name == 'posix'", "a.b[x,y]==1 ; os_name == 'posix'"),
            ("a@git+https://example.org/a@v1", "a @ git+https://example.org/a@v1"),
            ("-e git+https://example.org/a#egg=a", "a @ git+https://example.org/a#egg=a"),
        ] {
            assert_eq!(Dependency::parse(line).line(), written);
        }
        let own = Dependency::parse("-e file:///${PROJECT_ROOT}/libs/a#egg=a");
        assert_eq!(own.source, PackageSource::Path { path: "./libs/a".into(), is_editable: true });
        let by_ssh = PackageSource::of_git("git@example.org:lab/a.git", Some("1f"), Some("py"));
        assert_eq!(by_ssh, PackageSource::Url("git+ssh://git@example.org/lab/a.git@1f#subdirectory=py".into()));
    }
}
