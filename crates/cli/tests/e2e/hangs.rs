//! A stalled job says where its processes stand.

use std::fs;

use serde_json::Value;
use trainyard_formats::log::Mark;

use crate::yard::{Lab, Yard, assert_contains, outcome, text, until};

/// Makes the job seem to have been silent for five minutes. The next command starts a daemon, which reads the log anew.
pub(crate) fn make_log_older(yard: &Yard, id: &str) {
    // The node's folder is found by the job's outputs, since it has another name on a test's own host.
    let attempts = yard.output_dir(id).join("../../attempts");
    let marks = attempts.join(text(&yard.job(id)["attempts"][0]["id"])).join("times");
    yard.ok(&["daemon", "stop"]);
    let older = |record| {
        let mut mark = Mark::decode(record);
        mark.time.0 -= 300_000;
        mark.encode()
    };
    // Such a host has mounts of its own too, which only its shell sees.
    let copy = yard.work.join("times");
    yard.bash(&format!("cp '{}' times", marks.display())).ok();
    fs::write(&copy, fs::read(&copy).unwrap().as_chunks().0.iter().flat_map(older).collect::<Vec<_>>()).unwrap();
    yard.bash(&format!("cp times '{}'", marks.display())).ok();
}

pub(crate) fn short_form(job: &Value) -> Vec<&str> {
    job["hang"]["summary"].as_array().unwrap_or_else(|| panic!("no hang in {job:#}")).iter().map(text).collect()
}

/// Runs `line`, which starts `train.py`, until that is reported to stand in its last line. Returns who stands there.
pub(crate) fn who_hangs(yard: &Yard, flags: &[&str], line: &str, processes: usize) -> String {
    yard.write(
        "train.py",
        "import time\nfor step in range(10): print(f'step {step + 1}/20 loss=0.5')\ntime.sleep(600)",
    );
    let id = yard.submit(flags, line);
    yard.until_state(&id, "running");
    until("all steps", || (yard.ok(&["logs", "--raw", &id]).matches("step 10/").count() == processes).then_some(()));
    make_log_older(yard, &id);
    let job = until("the stacks", || Some(yard.job(&id)).filter(|job| !job["hang"].is_null()));
    yard.ok(&["cancel", &id]);
    short_form(&job).join("\n").replace(": sleeping, at train.py:3 in <module>", "")
}

/// It waits in a call of C that holds the GIL, and that any signal handler would make fail.
const WAITS_IN_C: &str = "\
import ctypes, os, select
def wait():
    return ctypes.PyDLL(None).poll(ctypes.byref((ctypes.c_int * 2)(gate, select.POLLIN)), 1, -1)
os.mkfifo('gate')
gate = os.open('gate', os.O_RDWR)
for step in range(1, 11):
    print(f'step {step}/10 loss=0.5')
print('poll gave', wait())
";

#[test]
fn a_stall_that_ends_by_itself_is_explained_and_leaves_the_job_unharmed() {
    let yard = Yard::with_gpus(1);
    yard.write("train.py", WAITS_IN_C);
    let id = yard.submit(&[], "RANK=2 python3 train.py | cat");
    yard.until_step(&id, 10);
    make_log_older(&yard, &id);

    let place = "rank 2: waiting, at train.py:3 in wait";
    assert_eq!(short_form(&yard.until_warnings(&id, &["stalled"])), [place]);
    assert_contains(&yard.ok(&["show", &id]), place);
    assert_contains(&yard.ok(&["show", &id, "--stacks"]), "train.py:8 in <module>\n");

    yard.write("gate", "go");
    let job = yard.finished(&id);
    assert_eq!((outcome(&job).as_str(), &job["hang"]), ("succeeded 0", &Value::Null));
    assert!(yard.output(&id).ends_with("step 10/10 loss=0.5\npoll gave 1\n"), "{}", yard.output(&id));
    assert_contains(&yard.run(&["show", &id, "--stacks"]).fails(1), "has no stacks");
}

#[test]
fn a_job_that_is_stopped_as_stalled_on_another_node_says_where_it_stood_and_keeps_its_secrets() {
    let lab = Lab::new();
    let _node = lab.join("a", 1, &[]);
    let script = "\
import os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))
print('ready')
exec(compile('time.sleep(600)', os.environ['HF_TOKEN'] + '.py', 'exec'))
";
    lab.write("train.py", script);
    let flags = lab.anywhere(&["--stall-timeout", "3s", "--env", "HF_TOKEN=s3cr3tvalue"]);
    let id = lab.submit(&flags, "exec python3 train.py");

    let job = lab.finished(&id);
    assert_eq!(outcome(&job), "failed stalled 3");
    let place = "sleeping, at <hidden>.py:1 in <module>";
    assert!(matches!(short_form(&job)[..], [line] if line.ends_with(place)), "{job:#}");
    assert!(!job.to_string().contains("s3cr3tvalue"));
    assert_contains(&lab.ok(&["show", &id, "--stacks"]), "train.py:4 in <module>\n");

    let page = lab.request(&lab.token("boss", "admin"), &format!("GET /jobs/{id}"), "").1;
    assert_contains(&page, "sleeping, at &lt;hidden&gt;.py:1 in &lt;module&gt;");
    let for_others = lab.client(&lab.token("bob", "user")).json(&["show", &id]);
    assert_eq!((outcome(&for_others).as_str(), &for_others["hang"]), ("failed stalled 3", &Value::Null));
}
