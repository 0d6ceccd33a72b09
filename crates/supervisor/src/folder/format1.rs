//! Reading what release 0.1.0 wrote into an attempt's folder. Its supervisors may still be running, so their records are
//! converted as they are read, and never rewritten.

use serde::de::{Deserialize, Deserializer, Error};
use serde_json::{Map, Value, json};
use trainyard_model::job::ExternalJob;

/// Reads the external job of a start marker. Format 1 did not say whose it was, since it knew only Slurm.
pub(super) fn read_external_job<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<ExternalJob>, D::Error> {
    let Some(mut job) = Option::<Map<String, Value>>::deserialize(deserializer)? else { return Ok(None) };
    job.entry("backend").or_insert("slurm".into());
    serde_json::from_value(job.into()).map_err(D::Error::custom)
}

/// Brings an [`Ending`](trainyard_model::job::Ending) to its present form, and leaves one that has it unchanged. Format
/// 1 had variants of its own for Slurm.
pub(crate) fn upgrade_ending(ending: &mut Value) {
    if ending["kind"] == "slurm" {
        *ending = json!({ "kind": "external", "backend": "slurm", "cause": ending["verdict"] });
    } else if let Some(cause) = ending["stop"].get("slurm") {
        ending["stop"] = json!({ "external": { "backend": "slurm", "cause": cause } });
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde::Deserialize;
    use trainyard_model::job::{Ending, ExternalCause, StopCause};
    use trainyard_model::{Backend, Duration};

    use crate::folder::{Folder, FolderState};

    fn exit_record(stop: &str) -> String {
        format!(
            r#"{{"kind":"exited","status":{{"code":0}},"stop":{stop},"in_setup":false,"at":"2026-01-01T00:00:00.000Z",
            "runtime":"50s","dropped_bytes":0,"leftovers":0,"oom_killed":false,"missing_output":null,"checkpointed":true,
            "usage":{{"cpu_s":0.5,"peak_memory":1,"bytes_read":0,"bytes_written":0}}}}   "#
        )
    }

    #[test]
    fn an_exit_record_of_format_1_keeps_its_stop() {
        let cases = [
            ("null", None),
            (r#""request""#, Some(StopCause::Request)),
            (r#"{"time_limit":"1m"}"#, Some(StopCause::TimeLimit(Duration::from_secs(60)))),
            (r#"{"slurm":"timeout"}"#, Some(StopCause::External(Backend::Slurm.ending(ExternalCause::Timeout)))),
        ];
        for (stop, expected) in cases {
            let root = tempfile::tempdir().unwrap();
            fs::write(root.path().join("exit.json"), exit_record(stop)).unwrap();
            let condition = Folder::open(root.path()).unwrap().inspect().unwrap();
            let FolderState::Ended(_, Ending::Exited(exit)) = condition else { panic!("{condition:?}") };
            assert_eq!(exit.stop, expected);
        }
    }

    #[test]
    fn an_external_job_of_format_1_is_slurms() {
        let job = super::read_external_job(serde_json::json!({"job_id": 7, "host": "n1", "gpus": null}));
        let job = job.unwrap().unwrap();
        assert_eq!((job.backend, job.place().unwrap().as_str()), (Backend::Slurm, "7 on n1"));
    }

    #[test]
    fn an_agents_notes_of_format_1_keep_their_ending() {
        #[derive(Deserialize)]
        struct Notes {
            ending: Option<Ending>,
        }
        let preempted = Ending::External(Backend::Slurm.ending(ExternalCause::Preempted));
        for (ending, expected) in [("null", None), (r#"{"kind":"slurm","verdict":"preempted"}"#, Some(preempted))] {
            let root = tempfile::tempdir().unwrap();
            fs::write(root.path().join("slurm.json"), format!(r#"{{"sending":{{"sent":7}},"ending":{ending}}}"#))
                .unwrap();
            let notes: Notes = crate::slurm::SharedFolder::open(root.path()).unwrap().read_notes().unwrap().unwrap();
            assert_eq!(notes.ending, expected);
        }
    }
}
