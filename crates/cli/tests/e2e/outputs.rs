//! What a job has to write, and the record of what it wrote.

use std::fs;

use crate::yard::{Yard, assert_contains, outcome, text};

#[test]
fn outputs_and_artifacts_are_recorded_with_their_hashes_for_failed_jobs_too() {
    let yard = Yard::with_gpus(1);
    fs::write(yard.work.join("old.png"), "").unwrap();
    let line = "mkdir {{output_dir}}/sub; echo model >{{output_dir}}/sub/m.bin; echo x >{{output_dir}}/notes; echo y >new.png; echo z >other";
    for (end, expected) in [("true", "succeeded 0"), ("exit 3", "failed exit 3")] {
        let id = yard.submit(&["--expect", "**/*.bin", "--artifact", "*.png"], &format!("{line}; {end}"));
        let job = yard.finished(&id);
        assert_eq!((outcome(&job).as_str(), &job["outputs"][0]["size"]), (expected, &6.into()));
        assert_eq!(text(&job["outputs"][0]["path"]), format!("{}/sub/m.bin", text(&job["output_dir"])));

        let files = yard.json(&["artifacts", &id]);
        let sums: Vec<_> = files
            .as_array()
            .unwrap()
            .iter()
            .map(|it| format!("{}  {}\n", text(&it["sha256"]), text(&it["path"])))
            .collect();
        fs::write(yard.work.join("sums"), sums.concat()).unwrap();
        let checked = yard.bash("sha256sum -c sums | sed 's|.*/||'").ok();
        assert_eq!(checked, "m.bin: OK\nnotes: OK\nnew.png: OK\n");
        assert_contains(&yard.ok(&["artifacts", &id]), text(&job["outputs"][0]["sha256"]));
    }
}

#[test]
fn exit_zero_without_an_expected_file_of_its_own_is_a_failure() {
    let yard = Yard::with_gpus(1);
    let jobs = ["echo No data found", "touch model.pt", "true", "touch model.pt"]
        .map(|line| yard.submit(&["--expect", "model.pt"], line));
    let jobs = jobs.map(|id| yard.finished(&id));
    assert_eq!(
        jobs.each_ref().map(outcome),
        ["failed missing_output 0", "succeeded 0", "failed missing_output 0", "succeeded 0"]
    );
    assert_eq!(jobs[0]["failure"]["log"][0], "No data found");
    assert_contains(text(&jobs[2]["failure"]["summary"]), "was there before");
    assert_eq!(yard.run(&["wait", "1"]).code, Some(1));
}

#[test]
fn a_safetensors_file_that_is_cut_short_does_not_count() {
    let yard = Yard::with_gpus(1);
    let header = r#"{"__metadata__":{"a":"b"},"w":{"dtype":"F32","shape":[4],"data_offsets":[0,16]}}"#;
    let whole = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[0; 16]].concat();
    fs::write(yard.work.join("whole"), &whole).unwrap();
    let outcomes = [whole.len(), whole.len() - 1, 20, 0].map(|length| {
        let line = format!("head -c {length} whole >{{{{output_dir}}}}/m.safetensors");
        outcome(&yard.finished(&yard.submit(&["--expect", "*.safetensors"], &line)))
    });
    assert_eq!(
        outcomes,
        ["succeeded 0", "failed missing_output 0", "failed missing_output 0", "failed missing_output 0"]
    );
    assert_contains(text(&yard.job("2")["failure"]["summary"]), "m.safetensors is cut short: it lacks 1B");
}

#[test]
fn the_gpu_is_handed_on_before_the_hashing_and_its_death_costs_no_outcome() {
    let yard = Yard::with_gpus(1);
    // A sparse file that would take minutes to hash.
    let slow = yard.running("a", &[], "truncate -s 500G {{output_dir}}/huge");
    let next = yard.submit(&[], "true");
    yard.kill_daemon();
    yard.ok(&["daemon", "start"]);
    yard.release("a");
    yard.output(&next);
    assert_eq!(yard.job(&slow)["state"], "stopping");
    yard.kill("a.parent");
    assert_eq!(outcome(&yard.finished(&slow)), "succeeded 0");
}

#[test]
fn a_file_that_an_earlier_attempt_left_cut_short_does_not_fail_a_later_one() {
    let yard = Yard::with_gpus(1);
    let header = r#"{"__metadata__":null}"#;
    fs::write(yard.work.join("whole"), [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()).unwrap();
    let line = "mkdir out && { touch out/7.safetensors; exit 1; }; cp whole out/final.safetensors";
    yard.output(&yard.submit(&["--retries", "1", "--expect", "out/**"], line));
}

#[test]
fn a_long_hashing_says_so_and_a_cancel_ends_it() {
    let yard = Yard::with_gpus(1);
    let write = "cd {{output_dir}}; echo a >small; truncate -s 1T sparse";
    let succeeded = yard.submit(&[], write);
    let cancelled = yard.submit(&[], &format!("{write}; echo up; sleep 1000"));
    yard.until_shown(&["logs", &cancelled], "up");
    yard.ok(&["cancel", &cancelled]);
    for (id, state) in [(succeeded, "succeeded"), (cancelled, "cancelled")] {
        assert_eq!(yard.until_waiting(&id, "hashing its outputs"), "outputs");
        yard.ok(&["cancel", &id]);
        assert_eq!(yard.finished(&id)["state"], state);
        let files = yard.json(&["artifacts", &id]);
        assert!(files[0]["sha256"].is_string() && files[1]["sha256"].is_null(), "{files}");
    }
    yard.bash(&format!("echo b 1<>{}/sparse", yard.output_dir("1").display())).ok();
    assert_eq!(yard.finished(&yard.submit(&["--input", "x=1:sparse"], ": {{x}}"))["failure"]["kind"], "input");
}
