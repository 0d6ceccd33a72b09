//! Checking the CDI specs from which podman learns how to give a container NVIDIA's cards. podman skips a spec that is too
//! new for it, and then says only that the device is unresolvable.

use std::path::{Path, PathBuf};

pub const FOLDERS: [&str; 2] = ["/etc/cdi", "/var/run/cdi"];
/// The CDI name of each card begins with this.
pub const KIND: &str = "nvidia.com/gpu";
/// Each version of the spec, with the first version of podman that reads it.
const FIRST_READERS: [([u32; 2], [u32; 2]); 5] =
    [([0, 5], [4, 3]), ([0, 6], [4, 7]), ([0, 7], [5, 1]), ([0, 8], [5, 2]), ([1, 0], [5, 5])];

/// Fails if there are specs for NVIDIA's cards, and this version of podman can read none of them. `specs` are the files in
/// the [`FOLDERS`], with their texts.
pub fn check(podman: &str, specs: &[(PathBuf, String)]) -> Result<(), String> {
    let mut first_problem = None;
    for (file, text) in specs {
        let is_spec = file.extension().is_some_and(|extension| extension == "json" || extension == "yaml");
        if is_spec && text.contains(KIND) {
            let Some(problem) = why_unreadable(podman, file, text) else { return Ok(()) };
            first_problem.get_or_insert(problem);
        }
    }
    first_problem.map_or(Ok(()), Err)
}

fn why_unreadable(podman: &str, file: &Path, text: &str) -> Option<String> {
    let version = major_and_minor(text.split_once("cdiVersion")?.1)?;
    let &(_, needed) = FIRST_READERS.iter().rfind(|(spec, _)| *spec <= version)?;
    if major_and_minor(podman)? >= needed {
        return None;
    }
    Some(format!(
        "podman {podman} cannot read {}, which is of CDI version {}, so no container can have a GPU; upgrade podman to \
         {} or later, or from 4.3 on run `sudo nvidia-ctk cdi generate \
         --feature-flag=no-additional-gids-for-device-nodes --output=/etc/cdi/nvidia.yaml`",
        file.display(),
        dotted(version),
        dotted(needed)
    ))
}

/// The first two numbers in `text`.
fn major_and_minor(text: &str) -> Option<[u32; 2]> {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
    Some([numbers.next()?, numbers.next()?])
}

fn dotted([major, minor]: [u32; 2]) -> String {
    format!("{major}.{minor}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_spec_that_podman_reads_is_enough() {
        let spec = |name: &str, version: &str| (name.into(), format!("---\ncdiVersion: {version}\nkind: {KIND}\n"));
        let new = spec("/var/run/cdi/nvidia.yaml", "0.7.0");
        for (podman, is_read) in [("4.9.3", false), ("5.0.3", false), ("5.1.0-dev", true), ("5.10.0", true)] {
            assert_eq!(check(podman, std::slice::from_ref(&new)).is_ok(), is_read, "{podman}");
        }
        assert!(check("4.9.3", &[new.clone(), spec("/etc/cdi/nvidia.yaml", "0.5.0")]).is_ok());
        assert!(check("4.9.3", &[new, spec("/etc/cdi/nvidia.yaml.old", "0.5.0")]).is_err());
        assert!(check("4.9.3", &[]).is_ok());
    }
}
