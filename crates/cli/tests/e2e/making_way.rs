//! Stops that wait for a checkpoint, a limit that changes while the job runs, and failures that are got over.

use crate::yard::{G, Yard, assert_contains, outcome, text, until, warning, words};

const RESUMES: &str = "--checkpoint step-* --resume-arg {{checkpoint}}";

/// A line for bash that saves `step-N` whenever the test has made `save-N`, and ends once there is `end`. It writes each
/// checkpoint in two halves, and prints what it resumes from.
const SAVES_ON_DEMAND: &str = r#"echo "from $(basename "${1:-nothing}")"; : "$@"; n=1
    until [ -e end ]; do
        if [ -e save-$n ]; then
            f=$TRAINYARD_OUTPUT_DIR/step-$n.json
            [ -e $f ] || { printf '{"step": ' >$f; echo >writing-$n; until [ -e finish-$n ]; do sleep .05; done; echo "$n}" >>$f; }
            n=$((n + 1))
        fi
        sleep .05
    done"#;

/// Submits such a job, and returns once its supervisor has seen it in the middle of its first checkpoint.
fn writing(yard: &Yard, flags: &str) -> String {
    yard.write("save-1", "");
    let id = yard.submit(&words(&format!("{RESUMES} {flags}")), SAVES_ON_DEMAND);
    yard.written("writing-1");
    let reading = yard.attempt_folder(&id).join("reading.json");
    until("the write to be seen", || std::fs::read_to_string(&reading).ok().filter(|it| it.contains("writing")));
    id
}

fn assert_resumes_from_first_step(yard: &Yard, id: &str, failure: &str) {
    until("a second attempt", || (yard.job(id)["attempt"] == 2).then_some(()));
    yard.write("end", "");
    let job = yard.finished(id);
    assert_eq!(
        (outcome(&job), text(&job["attempts"][0]["failure"]["kind"])),
        ("succeeded 0".into(), failure),
        "{job:#}"
    );
    assert_eq!(yard.output(id).trim(), "from step-1.json");
}

#[test]
fn an_urgent_job_waits_until_the_checkpoint_is_whole() {
    let yard = Yard::with_gpus(1);
    let id = writing(&yard, "--preemptible");
    let urgent = yard.submit(&["--priority", "1"], "true");
    assert_contains(&yard.ok(&["why", &urgent]), "job 1 makes way at a checkpoint");
    assert_contains(&yard.ok(&["why", &id]), "it makes way for job 2 at a checkpoint");
    yard.kill_daemon();
    assert_eq!(yard.job(&id)["state"], "running");
    yard.write("finish-1", "");
    yard.output(&urgent);
    assert_resumes_from_first_step(&yard, &id, "preempted");
}

#[test]
fn a_stopped_node_waits_for_it_too() {
    let yard = Yard::with_gpus(1);
    let id = writing(&yard, "");
    let node = text(&yard.job(&id)["node"]).to_owned();
    yard.ok(&["node", "stop", &node]);
    assert_contains(warning(&yard.job(&id), "making_way"), "goes back in line at its next checkpoint");
    yard.write("finish-1", "");
    yard.until_state(&id, "queued");
    yard.ok(&["node", "resume", &node]);
    assert_resumes_from_first_step(&yard, &id, "node_stopped");
}

#[test]
fn so_does_a_time_limit_with_requeue_even_without_a_daemon() {
    let yard = Yard::with_gpus(1);
    let id = writing(&yard, "--time-limit 1h --requeue 1");
    let folder = yard.attempt_folder(&id);
    let began = std::time::Instant::now();
    let limit = shortest_limit(&yard, &id);
    until("the agent to pass it on", || folder.join("time-limit.json").exists().then_some(()));
    yard.kill_daemon();
    until("the limit to pass", || (began.elapsed().as_secs() > 3).then_some(()));
    assert!(!folder.join("exit.json").metadata().is_ok_and(|it| it.len() > 0));
    yard.write("finish-1", "");
    until("its stop", || folder.join("exit.json").metadata().ok().filter(|it| it.len() > 0));
    yard.write("end", "");
    assert_resumes_from_first_step(&yard, &id, "timeout");
    assert_contains(text(&yard.job(&id)["attempts"][0]["failure"]["summary"]), &format!("limit of {limit}"));
}

/// Gives a running job a limit that it reaches within two seconds, and returns that.
fn shortest_limit(yard: &Yard, id: &str) -> String {
    let mut limits = (1..).map(|seconds| trainyard_model::Duration::from_secs(2 * seconds).to_string());
    until("a limit that it has not passed", || {
        limits.next().filter(|limit| {
            yard.bash(&format!("$TY edit {id} --time-limit {limit} && echo taken || true")).ok().contains("taken")
        })
    })
}

#[test]
fn a_limit_is_raised_and_lowered_while_the_job_runs() {
    let yard = Yard::with_gpus(1);
    let began = std::time::Instant::now();
    let id = yard.running("a", &["--time-limit", "6s"], "");
    yard.until_state(&id, "running");
    yard.ok(&["edit", &id, "--time-limit", "+1h"]);
    assert_eq!(yard.job(&id)["spec"]["time_limit"], "1h6s");
    until("the old limit to pass", || (began.elapsed().as_secs() > 7).then_some(()));
    assert_contains(&yard.run(&["edit", &id, "--time-limit", "1s"]).fails(2), "has run for");
    assert_eq!(yard.job(&id)["state"], "running");
    let limit = shortest_limit(&yard, &id);
    assert_eq!(text(&yard.finished(&id)["failure"]["summary"]), format!("reached its time limit of {limit}"));
}

#[test]
fn requeue_gives_the_card_to_the_next_in_line() {
    let yard = Yard::with_gpus(1);
    let id = yard.running("a", &[], "");
    let next = yard.submit(&["--priority", "1"], "true");
    yard.ok(&["requeue", &id]);
    yard.output(&next);
    yard.release("a");
    assert_eq!(yard.finished(&id)["attempts"][0]["failure"]["kind"], "requeued");
    assert_contains(&yard.run(&["requeue", &id]).fails(1), "trainyard resume");
    assert!(yard.json(&["usage"])[0]["repeated_gpu_hours"].as_f64() > Some(0.0));
}

#[test]
fn no_stop_cuts_a_file_of_weights_in_half() {
    let yard = Yard::with_gpus(1);
    let save =
        "{ echo first; echo >writing; until [ -e finish ]; do sleep .05; done; echo second; } >last.pt; sleep 600";
    let id = yard.submit(&["--grace", "10m"], save);
    yard.written("writing");
    yard.ok(&["cancel", &id]);
    let began = std::time::Instant::now();
    until("a moment for the stop to arrive", || (began.elapsed().as_millis() > 500).then_some(()));
    yard.write("finish", "");
    assert_eq!(outcome(&yard.finished(&id)), "cancelled 143");
    assert_eq!(yard.written("last.pt").trim(), "first\nsecond");
}

#[test]
fn a_submit_warns_of_what_would_go_wrong_at_the_first_resume() {
    let yard = Yard::with_gpus(1);
    let warnings = |flags: &str| yard.bash(&format!("$TY submit --dry-run {flags} -- true 2>&1")).ok();
    assert_contains(&warnings("--checkpoint c --resume-arg '--resume {{checkpoint}}'"), "one argument");
    assert_contains(&warnings("--checkpoint c --resume-arg '--resume={checkpoint}'"), "did you mean {{checkpoint}}");
    assert_contains(&warnings("--preemptible"), "resume by itself");
    assert!(!warnings("--preemptible --checkpoint c --resume-arg '--resume={{checkpoint}}'").contains("warning"));
}

const OOM: &str = "echo 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB'; exit 1";

#[test]
fn on_oom_steps_down_and_compare_has_the_values_that_ran() {
    let yard = Yard::with_gpus(1);
    let flags = words("--on-oom bs=16,8,4 --on-oom accum=1,2,4 --sweep most=16,8");
    yard.submit(&flags, &format!("[ {{{{bs}}}} -le {{{{most}}}} ] || {{ {OOM}; }}; echo step 1 loss 0.{{{{accum}}}}"));
    assert_eq!(yard.output("2").trim(), "step 1 loss 0.2");
    assert_contains(&yard.ok(&["show", "2"]), "accum=1, bs=16): ");
    let items = yard.json(&["compare", "1-2"]).to_string();
    assert_contains(&items, r#""accum":"1","bs":"16""#);
    assert_contains(&items, r#""accum":"2","bs":"8""#);
}

#[test]
fn a_job_that_its_neighbour_has_crowded_out_gets_a_free_retry() {
    let yard = Yard::with_gpus(1);
    yard.running("greedy", &["--vram", "4G"], "");
    let id = yard.running("modest", &["--vram", "4G"], &format!("[ $TRAINYARD_ATTEMPT = 2 ] || {{ {OOM}; }}"));
    let pid = yard.pid("greedy.pid").cast_unsigned();
    yard.set_machine(|machine| machine.cards[0].processes = vec![(pid, 15 * G)]);
    yard.release("modest");
    let job = yard.finished(&id);
    assert_eq!(job["state"], "succeeded");
    assert_contains(text(&job["attempts"][0]["failure"]["summary"]), "while job 1 was above its share");
}

#[test]
fn a_card_with_a_fault_is_set_aside_until_its_node_is_resumed() {
    let yard = Yard::with_gpus(2);
    let line = "[ $TRAINYARD_ATTEMPT = 2 ] || { echo 'RuntimeError: CUDA error: uncorrectable ECC error encountered'; exit 1; }";
    let id = yard.submit(&[], line);
    let job = yard.finished(&id);
    assert_eq!((text(&job["state"]), yard.cards_of(&id)), ("succeeded", vec![1]));
    assert_contains(&yard.ok(&["gpus"]), "job 1 met a hardware fault");
    let both = yard.submit(&["--gpus", "2"], "true");
    yard.until_waiting(&both, "GPU 0 is set aside");
    yard.ok(&["node", "resume", text(&job["node"])]);
    yard.output(&both);
}
