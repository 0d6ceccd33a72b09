//! Jobs that run side by side in one folder each get the files that they wrote.

use std::fs;

use crate::yard::{Yard, assert_contains, outcome, text, until, warning, words};

/// Until all three jobs of a sweep have got here.
const MEET: &str =
    "touch ../at-$TRAINYARD_ATTEMPT-{{n}}; until [ $(ls ../at-$TRAINYARD_ATTEMPT-* | wc -l) = 3 ]; do sleep .02; done";

fn fetched(yard: &Yard, id: &str, name: &str) -> String {
    yard.bash(&format!("$TY get {id} --to ../got-{id} >/dev/null; cat $(find ../got-{id} -name {name})")).ok()
}

#[test]
fn each_job_of_a_sweep_has_its_own_checkpoint_model_and_curve() {
    let yard = Yard::with_gpus(3);
    let line = format!(
        r#"d=outputs/lr{{{{n}}}}; mkdir -p $d; [ $# = 0 ] || cat "$@"
        [ $# = 1 ] || {{ echo weights-{{{{n}}}} >$d/tmp; mv $d/tmp $d/last.ckpt; {MEET}; sleep 1000; }}
        printf 'step,loss\n1,{{{{n}}}}\n' >$d/metrics.csv; cp $d/last.ckpt $d/model.bin; echo {{{{n}}}} >$d/note; {MEET}"#
    );
    let flags =
        "--sweep n=1,2,3 --time-limit 4s --requeue 1 --checkpoint outputs/**/last.ckpt --resume-arg {{checkpoint}}
        --expect outputs/*/model.bin --artifact outputs/*/note --metrics-from outputs/*/metrics.csv";
    yard.submit(&words(flags), &line);
    for id in ["1", "2", "3"] {
        assert_eq!(yard.output(id), format!("weights-{id}\n"));
        assert_eq!(fetched(&yard, id, "model.bin"), format!("weights-{id}\n"));
        assert_eq!(yard.json(&["artifacts", id]).as_array().unwrap().len(), 2);
        let losses = yard.json(&["metrics", id])["loss"].take();
        let losses: Vec<_> = losses.as_array().unwrap().iter().map(|point| point["value"].as_f64().unwrap()).collect();
        assert_eq!(losses, [id.parse::<f64>().unwrap()]);
        assert_eq!(yard.job(id)["warnings"], serde_json::json!([]));
    }
}

#[test]
fn a_retry_does_not_resume_from_what_another_job_left_in_the_folder() {
    let yard = Yard::with_gpus(2);
    let flags = words("--retries 1 --checkpoint ckpt-* --resume-arg {{checkpoint}}");
    let then = r#"[ $# = 1 ] && cat "$@""#;
    let line = format!(
        "[ $# = 1 ] || echo own >{{{{output_dir}}}}/ckpt-1; echo $$ >a.pid; until [ -e a.go ]; do sleep .02; done; {then}"
    );
    let id = yard.submit(&flags, &line);
    yard.pid("a.pid");
    yard.ok(&["run", "--shell", "echo other >ckpt-9"]);
    yard.release("a");
    assert_eq!(yard.output(&id), "own\n");
}

#[test]
fn a_job_whose_file_was_overwritten_does_not_pass_it_off_as_its_own() {
    let writers = [
        "echo {} >model.out",
        "python3 -c 'open(\"model.out\", \"w\").write(\"{}\\n\")'",
        "echo {} >draft; mv draft model.out",
        "/bin/echo {} >model.out",
    ];
    for (round, writer) in writers.iter().enumerate() {
        let yard = Yard::with_gpus(2);
        let wait = "; echo $$ >a.pid; until [ -e a.go ]; do sleep .02; done";
        let first = yard.submit(&["--expect", "model.out"], &(writer.replace("{}", "A") + wait));
        yard.pid("a.pid");
        let second = yard.submit(&["--expect", "model.out"], &writer.replace("{}", "B"));
        yard.output(&second);
        yard.release("a");
        let job = yard.finished(&first);
        assert_eq!(outcome(&job), "failed missing_output 0", "{round}");
        assert_contains(
            text(&job["failure"]["summary"]),
            "model.out was also written by job 2; have the job write it to",
        );
        assert_eq!(yard.json(&["artifacts", &first]), serde_json::json!([]));
        assert_eq!(fetched(&yard, &second, "model.out"), "B\n");
    }
}

#[test]
fn a_file_that_was_overwritten_from_outside_the_queue_is_no_artifact() {
    let yard = Yard::with_gpus(1);
    let id = yard.submit(
        &["--artifact", "*.out"],
        "echo own | tee a.out >b.out; echo $$ >a.pid; until [ -e a.go ]; do sleep .02; done",
    );
    yard.pid("a.pid");
    yard.write("a.out", "by hand\n");
    yard.release("a");
    assert_contains(warning(&yard.finished(&id), "shared_file"), "a.out");
    assert_eq!(fetched(&yard, &id, "'*.out'"), "own\n");
}

#[test]
fn two_jobs_that_append_to_one_metrics_file_do_not_get_each_others_points() {
    let yard = Yard::with_gpus(2);
    let point = |loss| format!("echo '{{\"step\": {loss}, \"loss\": {loss}}}' >>log.jsonl");
    let wait = "; echo $$ >a.pid; until [ -e a.go ]; do sleep .02; done";
    let first = yard.submit(&["--metrics-from", "log.jsonl"], &(point(1) + wait));
    yard.until_step(&first, 1);
    yard.output(&yard.submit(&["--metrics-from", "log.jsonl"], &point(2)));
    yard.release("a");
    assert_contains(warning(&yard.finished(&first), "shared_file"), "log.jsonl was also written by job 2");
    for id in ["1", "2"] {
        let losses = yard.json(&["metrics", id])["loss"].take();
        assert_eq!((losses.as_array().unwrap().len(), losses[0]["step"].to_string()), (1, id.to_owned()));
    }
}

#[test]
fn what_a_static_program_writes_counts_only_if_no_other_job_could_have() {
    let yard = Yard::with_gpus(2);
    yard.write(
        "../save.c",
        "#include <stdio.h>\nint main(void) { return fputs(\"x\", fopen(\"m.out\", \"w\")) < 0; }\n",
    );
    yard.bash("cc -static -o ../save ../save.c; mkdir ../elsewhere").ok();
    let save = || yard.finished(yard.ok(&["submit", "--expect", "m.out", "--", "../save"]).trim());
    assert_eq!(outcome(&save()), "succeeded 0");

    let far = yard.submit(&["--cwd", "../elsewhere"], "sleep 1000");
    yard.until_state(&far, "running");
    assert_eq!(outcome(&save()), "succeeded 0");
    yard.ok(&["cancel", &far]);

    let near = yard.running("a", &[], "");
    let job = save();
    assert_eq!(outcome(&job), "failed missing_output 0");
    assert_contains(text(&job["failure"]["summary"]), &format!("may be job {near}'s"));
}

#[test]
fn files_count_however_the_job_has_put_them_there() {
    let yard = Yard::with_gpus(2);
    yard.running("other", &[], "");
    let script = r#"
import mmap, os, shutil, subprocess
os.mkdir("draft"); open("draft/moved", "w").write("x"); os.rename("draft", "out")
with open("out/mapped", "w+b") as file:
    file.truncate(9); mapped = mmap.mmap(file.fileno(), 9)
with open("out/child", "w") as file:
    file.write("head"); file.flush(); child = subprocess.Popen(["sh", "-c", "sleep .1; echo tail"], stdout=file)
child.wait(); mapped[:1] = b"x"; mapped.flush()
shutil.copy2("out/moved", "out/copied"); os.link("out/copied", "out/linked"); os.utime("out/moved")
for _ in range(1500): open("out/hot", "w").write("x" * _)
"#;
    let line = format!(
        "python3 -c '{script}'; mkdir -p ../real; ln -s ../real far; {{ echo a; echo b >/dev/null; echo c; }} >far/shell"
    );
    let id = yard.submit(&["--expect", "out", "--expect", "far/shell"], &line);
    yard.output(&id);
    assert_eq!(yard.job(&id)["outputs"].as_array().unwrap().len(), 7);
}

#[test]
fn an_input_that_changes_while_its_job_waits_for_a_card_fails_it() {
    let yard = Yard::with_gpus(1);
    yard.output(&yard.submit(&[], "echo one >{{output_dir}}/model"));
    yard.running("a", &[], "");
    let id = yard.submit(&["--input", "model=1:model"], "cat {{model}}");
    until("its preparation", || yard.manifest(&id)["phases"].to_string().contains("ready").then_some(()));
    fs::write(yard.output_dir("1").join("model"), "two\n").unwrap();
    yard.release("a");
    assert_eq!(outcome(&yard.finished(&id)), "failed input null");
}

#[test]
fn a_file_that_a_forked_child_goes_on_writing_is_the_jobs() {
    let yard = Yard::with_gpus(1);
    let script = "import os, time\nf = open('res.csv', 'w', 1)\nf.write('a\\n')\nif os.fork():\n    f.close()\n    os.wait()\n\
        else:\n    time.sleep(.2)\n    f.write('b\\n')\n    os._exit(0)\n";
    yard.write("fork.py", script);
    assert_eq!(outcome(&yard.finished(&yard.submit(&["--expect", "res.csv"], "python3 fork.py"))), "succeeded 0");
}

#[test]
fn curves_and_artifacts_are_found_where_the_job_has_gone_and_an_expected_file_is_pointed_to() {
    let yard = Yard::with_gpus(1);
    let line = "mkdir -p outputs/a/logs; cd outputs/a; printf 'step,loss\\n1,2\\n' >logs/metrics.csv; echo 1 >m.out";
    let id = yard.submit(&words("--artifact *.out --metrics-from logs"), line);
    yard.output(&id);
    assert_eq!(fetched(&yard, &id, "m.out"), "1\n");
    assert_eq!(yard.json(&["metrics", &id])["loss"][0]["value"], 2.0);
    let failed = yard.finished(&yard.submit(&words("--expect *.out"), line));
    assert_contains(text(&failed["failure"]["summary"]), "**/*.out would match");
}
