//! Series of numbers, from the log and from the job's own files.

use std::fs;

use crate::yard::{Yard, assert_contains, outcome, text, until};

/// One metric as `step:value` pairs.
fn series(yard: &Yard, id: &str, name: &str) -> String {
    let metrics = yard.json(&["metrics", id]);
    let points = metrics[name].as_array().into_iter().flatten();
    points.map(|point| format!("{}:{}", point["step"], point["value"])).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_log_gives_series_that_chart_and_export() {
    let yard = Yard::with_gpus(1);
    let line = r#"for e in 1 2; do for i in 1 2; do echo "Epoch [$e/2] Step [$i/2] loss: $((9 - e * 2 - i)) lr: 1e-3"; done
        echo "Validation: loss 0.$e"; echo "saved out/bleu-2$e.5.txt"; done"#;
    let id = yard.submit(&["--metric", "@bleu, x=bleu-([0-9.]+).txt"], line);
    yard.output(&id);
    assert_eq!(series(&yard, &id, "loss"), "1:6.0 2:5.0 3:4.0 4:3.0");
    assert_eq!(series(&yard, &id, "val_loss"), "2:0.1 4:0.2");
    assert_eq!(series(&yard, &id, "@bleu, x"), "2:21.5 4:22.5");

    let csv = yard.ok(&["metrics", &id, "--csv"]);
    assert!(
        csv.starts_with("metric,attempt,step,time,value\n\"'@bleu, x\",1,2,20") && csv.lines().count() == 13,
        "{csv}"
    );
    let chart = yard.ok(&["metrics", &id]);
    assert!(chart.starts_with("loss\n        6 ┤⠉") && chart.lines().all(|line| line.chars().count() <= 80), "{chart}");
    assert_contains(&chart, "lr        0.001  0.001  0.001  4\n");
    assert_contains(&yard.run(&["metrics", &id, "acc"]).fails(2), "it has @bleu, x, loss, lr, val_loss");
}

#[test]
fn a_restart_leaves_no_gap_and_no_duplicate() {
    let yard = Yard::with_gpus(1);
    let steps = r#"steps() { for i in $(seq $1 $2); do echo step $i/900 loss=$i; echo '{"step": '$i', "own": '$i'}' >>$TRAINYARD_METRICS_FILE; done
        echo >$2; until [ -e $2.go ]; do sleep .02; done; }; steps 1 300; steps 301 600; steps 601 900"#;
    let id = yard.submit(&[], steps);
    yard.until_step(&id, 300);
    until("the file's points", || series(&yard, &id, "own").ends_with("300.0").then_some(()));
    let before = yard.json(&["metrics", &id]);
    yard.kill_daemon();
    assert_eq!(yard.job(&id)["progress"]["step"], 300, "progress shows from the first answer");

    yard.kill_daemon();
    yard.release("300");
    yard.written("600");
    yard.until_step(&id, 600);
    yard.release("600");
    yard.release("900");
    yard.kill_daemon();
    yard.output(&id);
    let whole = (1..=900).map(|step| format!("{step}:{step}.0")).collect::<Vec<_>>().join(" ");
    let after = yard.json(&["metrics", &id]);
    for name in ["loss", "own"] {
        assert_eq!(series(&yard, &id, name), whole);
        assert!(after[name].as_array().unwrap().starts_with(before[name].as_array().unwrap()), "the times changed");
    }
}

#[test]
fn a_bad_line_in_a_metrics_file_is_skipped_with_one_warning() {
    let yard = Yard::with_gpus(1);
    let lines = r#"{"step": 1, "loss": 0.5, "eval": {"acc": 0.25}}
{"step": 2, "lo
nonsense
{"step": 3, "loss": NaN, "total_steps": 3}
{"step": 4, "lo"#;
    fs::write(yard.work.join("lines"), lines).unwrap();
    let job = yard.finished(&yard.submit(&[], "cat lines >>$TRAINYARD_METRICS_FILE"));
    assert_eq!((outcome(&job).as_str(), &job["progress"]["step"]), ("succeeded 0", &3.into()));
    assert_eq!([series(&yard, "1", "loss"), series(&yard, "1", "eval/acc")], [r#"1:0.5 3:"nan""#, "1:0.25"]);
    yard.until_warnings("1", &["loss_not_finite", "bad_metrics"]);
    assert_contains(text(&job["warnings"][1]["summary"]), "metrics.jsonl: line 2 is not a whole JSON object");
}

#[test]
fn csv_files_are_read_as_they_are_saved_and_only_as_far_as_this_job_wrote_them() {
    let yard = Yard::with_gpus(1);
    fs::write(yard.work.join("stale.csv"), "step,stale\n1,1\n").unwrap();
    fs::write(yard.work.join("kept.csv"), "step,kept\n1,1\n").unwrap();
    fs::write(yard.work.join("redone.csv"), "step,redone\n1,1\n").unwrap();
    let line = r#"echo 2,2 >>kept.csv; printf 'step,redone\n1,7\n2,8\n' >redone.csv
        printf '\xef\xbb\xbf"step";"note";"excel"\r\n1;"a;b";0,5\r\n\r\n2;;1,5e-3' >{{output_dir}}/excel.csv
        printf 'step,loss\n0,9\n1,8\n' >growing.csv; until [ -e a.go ]; do sleep .02; done
        printf 'step,loss,val_loss\n0,9,\n1,8,\n1,,3\n2,7,\n' >growing.csv"#;
    let id = yard.submit(&["--metrics-from", "*.csv"], line);
    until("the first rows", || (series(&yard, &id, "loss") == "0:9.0 1:8.0").then_some(()));
    yard.release("a");
    yard.output(&id);
    let all = ["stale", "kept", "redone", "excel", "loss", "val_loss"].map(|name| series(&yard, &id, name));
    assert_eq!(all, ["", "2:2.0", "1:7.0 2:8.0", "1:0.5 2:0.0015", "0:9.0 1:8.0 2:7.0", "1:3.0"]);
    yard.until_warnings(&id, &[]);
}

#[test]
fn a_folder_is_searched_for_tables_with_the_names_of_logs() {
    let yard = Yard::with_gpus(1);
    fs::create_dir(yard.work.join("logs")).unwrap();
    fs::write(yard.work.join("logs/training.log"), "epoch,loss\r\n0,9\r\n").unwrap();
    let line = r#"cd logs; printf '1,8\r\n2,7\r\n' >>training.log; echo '{"test_acc1": 70, "epoch": 2}' >log.txt
        printf 'Starting, at last\n1, 2, 3\n' >debug.log; printf '{"epoch": 9, "lr": 1}' >train_args.json"#;
    let id = yard.submit(&["--metrics-from", "logs"], line);
    yard.output(&id);
    assert_eq!(["loss", "test_acc1", "lr"].map(|name| series(&yard, &id, name)), ["1:8.0 2:7.0", "2:70.0", ""]);
    yard.until_warnings(&id, &[]);
}

#[test]
fn a_table_whose_long_header_gains_a_column_is_read_on() {
    let yard = Yard::with_gpus(1);
    let line = r#"names=$(seq -s, -f 'a_rather_long_name_%.0f' 60); cells=$(seq -s, 60)
        printf "step,$names\n1,$cells\n" >progress.csv; until [ -e a.go ]; do sleep .02; done
        printf "step,$names,late\n1,$cells,\n2,$cells,5\n" 1<>progress.csv"#;
    let id = yard.submit(&["--metrics-from", "progress.csv"], line);
    until("the first row", || (series(&yard, &id, "a_rather_long_name_3") == "1:3.0").then_some(()));
    yard.release("a");
    yard.output(&id);
    assert_eq!(["a_rather_long_name_3", "late"].map(|name| series(&yard, &id, name)), ["1:3.0 2:3.0", "2:5.0"]);
}

#[test]
fn trainer_states_give_each_row_once_and_none_from_before_a_resume() {
    let yard = Yard::with_gpus(1);
    let save = |steps: &str| {
        let line = format!(
            r#"for n in {steps}; do mkdir -p out/checkpoint-$n; rows=$(seq -s, -f '{{"step": %.0f, "loss": NaN}}' $n)
            printf '{{\n"global_step": %s,\n"log_history": [%s]\n}}\n' $n "$rows" >out/checkpoint-$n/trainer_state.json; done"#
        );
        let id = yard.submit(&["--metrics-from", "out"], &line);
        yard.output(&id);
        series(&yard, &id, "loss").replace(r#":"nan""#, "")
    };
    assert_eq!(save("2 4"), "1 2 3 4");
    assert_eq!(save("6"), "5 6", "a resume");
    // There are more checkpoints than a job may have metrics files.
    let all: Vec<_> = (1..=300).map(|step| step.to_string()).collect();
    assert_eq!(save("$(seq 300)"), all.join(" "), "a new run with the same seed");
}

#[test]
fn with_no_flag_only_the_lightning_files_of_this_attempt_are_read() {
    let yard = Yard::with_gpus(2);
    let script = r"folder=$1/lightning_logs/version_$TRAINYARD_JOB_ID$TRAINYARD_ATTEMPT; mkdir -p $folder
        printf 'loss,step\n%s,%s\n' $TRAINYARD_JOB_ID $TRAINYARD_ATTEMPT | tee $1/metrics.csv >$folder/metrics.csv
        until [ -e a.go ]; do sleep .02; done; [ $TRAINYARD_ATTEMPT = 2 ]";
    fs::write(yard.work.join("train.sh"), script).unwrap();
    let ids = [".", "{{output_dir}}"].map(|root| yard.submit(&["--retries", "1"], &format!("bash train.sh {root}")));
    for id in &ids {
        until("a live point", || (series(&yard, id, "loss") == format!("1:{id}.0")).then_some(()));
    }
    yard.release("a");
    for id in &ids {
        yard.output(id);
        assert_eq!(series(&yard, id, "loss"), format!("1:{id}.0 2:{id}.0"));
    }
}

#[test]
fn the_number_of_names_is_capped_with_a_warning() {
    let yard = Yard::with_gpus(1);
    let id = yard.submit(&[], r#"for i in $(seq 1000); do echo '{"step": '$i', "loss": 1, "sample_'$i'": 2}'; done >>$TRAINYARD_METRICS_FILE"#);
    yard.output(&id);
    yard.until_warnings(&id, &["too_many_metrics"]);
    assert_eq!(yard.json(&["metrics", &id]).as_object().unwrap().len(), 200);
    assert!(series(&yard, &id, "loss").ends_with(" 1000:1.0"));
}

#[test]
fn a_long_series_is_thinned_without_losing_a_spike_and_exports_whole() {
    let yard = Yard::with_gpus(1);
    yard.output(&yard.submit(&[], "seq -f 'step %.0f loss=1' 50000 | sed '31337s/=1/=99/'"));
    let (_, page) = yard.http("GET /v1/jobs/1/metrics?name=loss&points=100", "");
    let points = page["items"][0]["points"].as_array().unwrap();
    assert!(points.len() <= 101 && points.iter().any(|point| point["step"] == 31337), "{page}");
    assert_eq!(yard.ok(&["metrics", "1", "--csv"]).lines().count(), 50_001);
}
