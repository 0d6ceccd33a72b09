//! Each line of `format1.txt` has a job's history in words, and the record that release 0.1.0 made of that history. The
//! record has to read as the job that the same history makes today.

use trainyard_model::card::Gpu;
use trainyard_model::job::{
    Attempt, AttemptPart, Ending, Exit, ExitStatus, ExternalCause, ExternalJob, Failure, FailurePhase, Job, JobEvent,
    RetryAllowance, Start, StopCause, StopReason,
};
use trainyard_model::reading::FinalReport;
use trainyard_model::{AttemptId, Backend, BootId, Duration, FailureKind, JobId, NodeName, Timestamp};

use super::{Value, decode, encode};

const NOW: Timestamp = Timestamp(2000);
const MINUTE: Duration = Duration::from_secs(60);

fn event(word: &str, job: &Job) -> JobEvent {
    let id = AttemptId(job.attempt_number().into());
    let placed = |external| {
        let part = AttemptPart::new(AttemptId(id.0 + 1), NodeName("box".into()), BootId("boot".into()), "/out".into());
        JobEvent::Placed(Attempt::from(part.with_external(external)).into())
    };
    let exited = |code, stop| {
        let exit = Exit { stop, ..Exit::new(ExitStatus::Code(code), Timestamp(1800), MINUTE) };
        JobEvent::Ended(id, Ending::Exited(exit.into()))
    };
    let unstartable = |cause| JobEvent::Ended(id, Ending::Unstartable { cause, summary: "no".into() });
    let by_slurm = |cause| Backend::Slurm.ending(cause);
    match word {
        "hold" => JobEvent::Held,
        "release" => JobEvent::Released,
        "cancel" => JobEvent::StopRequested(StopReason::Cancel),
        "evict" => JobEvent::StopRequested(StopReason::Eviction(id)),
        "place" => placed(None),
        "place_on_slurm" => placed(Some(ExternalJob::new(Backend::Slurm))),
        "prepare" => JobEvent::Prepared(id),
        "grant" => {
            let gpu: Gpu = serde_json::from_str(r#"{"index": 0, "uuid": "GPU-a"}"#).unwrap();
            JobEvent::Granted(vec![(id, vec![gpu])])
        }
        "locate" => JobEvent::Located(id, ExternalJob { job_id: Some(4711), ..ExternalJob::new(Backend::Slurm) }),
        "start" => JobEvent::Started(id, Start::new(Timestamp(1500), 20_000)),
        "stall" => JobEvent::Stalled(id),
        "wind_down" => JobEvent::WindingDown(id),
        "exit_0" => exited(0, None),
        "exit_1" => exited(1, None),
        "exit_on_request" => exited(143, Some(StopCause::Request)),
        "exit_at_limit" => exited(0, Some(StopCause::TimeLimit(MINUTE))),
        "exit_stalled" => exited(143, Some(StopCause::Stalled(MINUTE))),
        "exit_at_slurm_limit" => exited(0, Some(StopCause::External(by_slurm(ExternalCause::Timeout)))),
        "exit_preempted" => exited(0, Some(StopCause::External(by_slurm(ExternalCause::Preempted)))),
        "scancel" => JobEvent::Ended(id, Ending::External(by_slurm(ExternalCause::Cancelled))),
        "node_failure" => JobEvent::Ended(id, Ending::External(by_slurm(ExternalCause::NodeFailure))),
        "slurm_oom" => JobEvent::Ended(id, Ending::External(by_slurm(ExternalCause::OutOfMemory))),
        "withdraw" => JobEvent::Ended(id, Ending::Withdrawn),
        "call_off" => JobEvent::Ended(id, Ending::StoppedInPreparation),
        "lose" => JobEvent::Ended(id, Ending::Lost { summary: "gone".into() }),
        "fail_to_start" => unstartable(FailureKind::Start),
        "refuse" => unstartable(FailureKind::ExternalRefusal),
        "report" => JobEvent::Reported(id, Box::default()),
        "report_oom" => {
            let cause = Failure {
                log: vec!["a line".into()],
                ..Failure::new(FailureKind::GpuOom, "oom", FailurePhase::Running)
            };
            JobEvent::Reported(id, FinalReport { cause: Some(cause), ..FinalReport::default() }.into())
        }
        _ => panic!("{word} is no event"),
    }
}

#[test]
fn a_record_of_format_1_reads_as_the_same_job_and_is_written_back_whole() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/store/job_record/format1.txt");
    let lines = std::fs::read_to_string(path).unwrap();
    assert!(!lines.is_empty());
    for line in lines.lines() {
        let (history, record) = line.split_once('\t').unwrap();
        let mut job =
            Job::new(JobId::default(), "ada".into(), RetryAllowance { requeue: 1, retries: 1 }, Timestamp(1000));
        for word in history.split(' ').skip(1) {
            assert!(job.apply(event(word, &job), NOW), "{word} in {history}");
        }
        assert_eq!(decode(record).unwrap(), job, "{history}");

        let Value::Text(Some(rewritten)) = encode(&job).unwrap() else { panic!("a record is text") };
        assert_eq!(decode(&rewritten).unwrap(), job, "{history}");
    }
}

#[test]
fn a_record_of_no_format_is_damage() {
    for record in ["", "{}", "[]", r#"{"format":2}"#, r#"{"not_before":null,"state":{},"attempts":[{}]}"#] {
        assert!(matches!(decode(record), Err(crate::store::Error::Damaged(_))), "{record}");
    }
}

#[test]
fn a_record_of_another_format_is_reported_as_from_a_newer_version() {
    let job = Job::new(JobId(1), "ada".into(), RetryAllowance::default(), NOW);
    let Ok(Value::Text(Some(record))) = encode(&job) else { panic!("a record is text") };
    for format in [3, 20] {
        let newer = record.replace(r#""format":2"#, &format!(r#""format":{format}"#));
        assert!(matches!(decode(&newer), Err(crate::store::Error::NewerRecord(found)) if found == format), "{newer}");
    }
}
