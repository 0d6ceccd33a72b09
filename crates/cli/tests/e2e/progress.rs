//! Progress, warnings and causes, read from a job's own output.

use std::fs;

use serde_json::Value;

use crate::hangs::make_log_older;
use crate::yard::{Yard, assert_contains, outcome, repository, text, until};

const STEPS: &str = r#"for i in $(seq 10); do echo "step $i/40 loss=0.$i"; done"#;
const GATE: &str = "until [ -e a.go ]; do sleep .02; done";

#[test]
fn every_fixture_replayed_as_a_job_gives_its_values() {
    let yard = Yard::without_gpus();
    let folders = ["captured", "written"].map(|name| repository().join("crates/trainlog/tests/logs").join(name));
    let files = folders.iter().flat_map(|folder| fs::read_dir(folder).unwrap()).map(|file| file.unwrap().path());
    let mut replayed = 0;
    for log in files.filter(|path| path.extension().unwrap() == "log") {
        let expected: Value = fs::read_to_string(log.with_extension("json")).unwrap().parse().unwrap();
        let end = if expected["signal"].is_null() {
            format!("exit {}", expected["exit_code"])
        } else {
            format!("kill -{} $$", expected["signal"])
        };
        let job = yard
            .finished(&yard.submit(&["--env", &format!("LOG={}", log.display())], &format!(r#"cat "$LOG"; {end}"#)));
        let number = |value: &Value| value.as_f64().map_or_else(|| value.to_string(), |number| number.to_string());
        for field in ["step", "total_steps", "epoch", "total_epochs", "loss"] {
            assert_eq!(number(&job["progress"][field]), number(&expected[field]), "{field} of {}", log.display());
        }
        assert_eq!((&job["exit_code"], &job["signal"]), (&expected["exit_code"], &expected["signal"]));
        assert_eq!(job["failure"].is_null(), expected["cause"].is_null(), "{}", log.display());
        assert_contains(text(&job["failure"]["summary"]), text(&expected["cause"]));

        let ended_early = expected["ended_early"] == true;
        assert_eq!(job["warnings"].to_string().contains("ended_early"), ended_early, "{}", log.display());
        replayed += 1;
    }
    assert!(replayed >= 70);
}

#[test]
fn ls_and_show_give_a_running_jobs_bar_loss_and_eta() {
    let yard = Yard::with_gpus(1);
    let line = format!(
        r"for i in $(seq 45); do printf '\rtrain: %d%%|#| %d/100 [00:01<00:01, 9it/s, loss=0.41]' $i $i; sleep .1; done; {GATE}"
    );
    let job = yard.until_step(&yard.submit(&[], &line), 45);
    assert!((3..120).contains(&job["progress"]["eta_s"].as_u64().unwrap()), "{job:#}");
    assert_contains(&yard.ok(&["ls"]), "███░░░░░ 45%  0.41  ");
    assert_contains(&yard.ok(&["show", "1"]), "step 45/100, loss 0.41, ");
}

#[test]
fn running_out_of_gpu_memory_shows_without_opening_the_log() {
    let yard = Yard::with_gpus(1);
    let log = repository().join("crates/trainlog/tests/logs/written/cuda_oom.log");
    let job = yard.finished(&yard.submit(&[], &format!("cat '{}'; exit 1", log.display())));
    assert_eq!(outcome(&job), "failed gpu_oom 1");
    assert_contains(&yard.ok(&["ls"]), "out of GPU memory: tried to allocate 2.00 GiB\n");
    let shown = yard.ok(&["show", "1"]);
    assert_contains(&shown, "lower the batch size");
    assert_contains(&shown, "torch.OutOfMemoryError: CUDA out of memory.");
}

#[test]
fn a_warning_about_the_loss_clears_when_the_loss_is_finite_again() {
    let yard = Yard::with_gpus(1);
    let id = yard.submit(&[], &format!("echo step 1 loss=nan; {GATE}; echo step 2 loss=0.5; sleep 1000"));
    assert_eq!(yard.until_warnings(&id, &["loss_not_finite"])["progress"]["loss"], "nan");
    yard.release("a");
    yard.until_warnings(&id, &[]);
}

#[test]
fn a_job_that_goes_silent_is_flagged_whether_its_gpu_is_idle_or_busy() {
    for (utilization, kinds) in [(0, &["stalled", "gpu_idle"][..]), (100, &["stalled"])] {
        let yard = Yard::with_gpus(1);
        yard.configure("gpu_idle_after = '1s'");
        yard.set_machine(|machine| machine.cards[0].utilization = utilization);
        let id = yard.submit(&[], &format!("{STEPS}; {GATE}; echo step 11/40 loss=0.1; sleep 1000"));
        yard.until_step(&id, 10);

        make_log_older(&yard, &id);
        assert_eq!(yard.until_warnings(&id, kinds)["warnings"][0]["summary"], "no output for 5m");

        yard.set_machine(|machine| machine.cards[0].utilization = 80);
        yard.release("a");
        yard.until_warnings(&id, &[]);
    }
}

#[test]
fn stall_timeout_stops_a_silent_job_but_not_one_that_writes_metrics() {
    let yard = Yard::with_gpus(2);
    let busy = r#"for i in $(seq 40); do echo '{"step": '$i'}' >>$TRAINYARD_METRICS_FILE; sleep .15; done"#;
    let ids = [format!("{STEPS}; sleep 1000"), busy.into()].map(|line| yard.submit(&["--stall-timeout", "4s"], &line));
    assert_eq!(ids.map(|id| outcome(&yard.finished(&id))), ["failed stalled 143", "succeeded 0"]);
}

#[test]
fn stop_on_nan_ends_a_run_that_has_diverged_while_the_daemon_was_down_and_not_one_that_has_recovered() {
    let yard = Yard::with_gpus(2);
    let diverge = format!(r#"{STEPS}; {GATE}; for i in $(seq 11 30); do echo "step $i/40 loss=nan"; done"#);
    yard.configure("[defaults]\nstop_on = nan");
    let diverged =
        yard.submit(&["--retries", "1"], &format!("trap 'echo >saved' TERM; {diverge}; echo 1 >diverged; sleep 1000"));
    let recovered = yard
        .submit(&["--stop-on", "nan"], &format!("{diverge}; echo step 31/40 loss=0.3; echo 1 >recovered; sleep 1000"));
    yard.until_step(&diverged, 10);
    yard.until_step(&recovered, 10);

    yard.ok(&["daemon", "stop"]);
    yard.write("a.go", "");
    yard.written("diverged");
    yard.written("recovered");
    let job = yard.finished(&diverged);
    assert_eq!((outcome(&job).as_str(), &job["attempt"]), ("failed diverged 137", &1.into()));
    assert!(!yard.work.join("saved").exists());
    assert_contains(&yard.ok(&["show", &diverged]), "the loss has not been finite since step 11");
    let manifest = fs::read_to_string(yard.output_dir(&diverged).join("trainyard-manifest.json")).unwrap();
    assert_contains(&manifest, r#""kind": "diverged""#);
    yard.until_step(&recovered, 31);
    assert_eq!(yard.job(&recovered)["state"], "running");
}

#[test]
fn an_attempt_records_what_it_used() {
    let yard = Yard::with_gpus(1);
    let work = "head -c 60M /dev/zero | tail >/dev/null; for ((i = 0; i < 50000; i++)); do :; done";
    let id = yard.running("a", &[], work);
    yard.set_machine(|machine| (machine.cards[0].utilization, machine.cards[0].processes) = (90, vec![(1, 5 << 30)]));
    until("a sample", || (yard.job(&id)["gpu_usage"]["peak_memory"] == 5u64 << 30).then_some(()));
    yard.set_machine(|_| {});
    yard.kill_daemon();
    yard.release("a");

    let job = yard.finished(&id);
    assert!(
        job["gpu_usage"]["peak_memory"] == 5u64 << 30 && job["gpu_usage"]["mean_utilization"].as_f64() > Some(0.0),
        "{job:#}"
    );
    assert!(
        job["usage"]["peak_memory"].as_u64() > Some(60 << 20) && job["usage"]["cpu_s"].as_f64() > Some(0.01),
        "{job:#}"
    );
    assert_contains(&yard.ok(&["show", &id]), "5G of memory at most");
}

#[test]
fn total_steps_says_which_bar_counts_and_an_infinite_loss_is_a_word() {
    let yard = Yard::without_gpus();
    let bars =
        r"printf ' 20%%|##  | 8/40 [00:01<00:04, 8.0it/s]\n 50%%|##  | 450/900 [00:01<00:01, 9.0it/s]\nloss=inf\n'";
    let progress = |total: &str| yard.finished(&yard.submit(&["--total-steps", total], bars))["progress"].take();
    assert_eq!([progress("40")["step"].take(), progress("900")["step"].take()], [8, 450]);
    assert_eq!(progress("40")["loss"], "inf");
}
