//! The contents of `spec.json`, which both this version and release 0.1.0 can read.
//!
//! An attempt that is in preparation during an upgrade keeps its old supervisor, and that reads the grant which the new
//! agent writes. If it did not find the old name of `is_external` there, it would run the job on the login node.

use std::io;

use serde::{Deserialize, Serialize};
use trainyard_model::sync::Assignment;

use super::version::check_format;

/// A supervisor of an earlier release refuses a higher number.
const SPEC_FORMAT: u32 = 1;
const RELEASED_IS_EXTERNAL: &str = "is_for_slurm";

#[derive(Serialize, Deserialize)]
struct SpecFile<A> {
    format: u32,
    assignment: A,
}

/// The part of an assignment that release 0.1.0 wrote under another name. A file of any format can be read as this.
#[derive(Deserialize)]
struct ReleasedAssignment {
    #[serde(default)]
    local: ReleasedLocal,
}

#[derive(Default, Deserialize)]
struct ReleasedLocal {
    #[serde(default, rename = "is_for_slurm")]
    is_external: bool,
}

pub(super) fn encode(assignment: &Assignment) -> serde_json::Result<Vec<u8>> {
    let file = SpecFile { format: SPEC_FORMAT, assignment };
    if !assignment.local.is_external {
        return serde_json::to_vec(&file);
    }
    let mut file = serde_json::to_value(&file)?;
    file["assignment"]["local"][RELEASED_IS_EXTERNAL] = true.into();
    serde_json::to_vec(&file)
}

pub(super) fn decode(bytes: &[u8]) -> io::Result<Assignment> {
    let released: SpecFile<ReleasedAssignment> = serde_json::from_slice(bytes)?;
    check_format(released.format)?;
    let mut assignment = serde_json::from_slice::<SpecFile<Assignment>>(bytes)?.assignment;
    assignment.local.is_external |= released.assignment.local.is_external;
    Ok(assignment)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use trainyard_model::spec::Draft;
    use trainyard_model::sync::NodeDetails;

    use super::*;

    fn released_file(is_for_slurm: bool) -> Vec<u8> {
        let spec = Draft { shell: Some("true".into()), ..Draft::default() }.resolve().unwrap();
        let mut local = json!(NodeDetails::default());
        local.as_object_mut().unwrap().remove("is_external").unwrap();
        local["is_for_slurm"] = is_for_slurm.into();
        let assignment = json!({
            "id": "00000000000000ff", "job": 1, "sweep": null, "owner": "ada", "number": 1, "node": "login1",
            "queued_at": "2026-01-01T00:00:00.000Z", "gpus": [], "is_granted": false, "output_dir": "/out",
            "has_new_folder": true, "allowance": { "requeue": 0, "retries": 0 }, "earlier": [], "spec": spec,
            "origin": null, "sources": {}, "local": local,
        });
        serde_json::to_vec(&json!({ "format": 1, "assignment": assignment })).unwrap()
    }

    #[test]
    fn both_releases_read_from_each_others_file_whether_an_attempt_is_external() {
        for is_external in [false, true] {
            let assignment = decode(&released_file(is_external)).unwrap();
            assert_eq!(assignment.local.is_external, is_external);
            let written: Value = serde_json::from_slice(&encode(&assignment).unwrap()).unwrap();
            assert_eq!(written["assignment"]["local"]["is_for_slurm"] == true, is_external);
            assert_eq!(written["format"], 1);
        }
    }
}
