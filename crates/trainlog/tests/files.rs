//! Metrics files, as the common trainers write them.
#![expect(clippy::unwrap_used)]

use std::collections::BTreeMap;

use trainyard_formats::series::Point;
use trainyard_model::Timestamp;
use trainyard_model::metrics::Number;
use trainyard_trainlog::{FileReader, event_file_header, scalar_event};

/// Feeds each piece to the file with that path. Returns the curves as `name step:value …`, and the progress.
fn read(pieces: &[(&str, impl AsRef<[u8]>)]) -> (String, String) {
    let mut reader = FileReader::new(None);
    let mut paths = Vec::new();
    let mut curves = BTreeMap::<String, Vec<Point>>::new();
    for (path, bytes) in pieces {
        if !paths.contains(path) {
            reader.open(paths.len().try_into().unwrap(), path);
            paths.push(path);
        }
        let source = paths.iter().position(|known| known == path).unwrap().try_into().unwrap();
        reader.feed(source, bytes.as_ref(), Timestamp(0), &mut |name: &str, point: Point| {
            let curve = curves.entry(name.to_owned()).or_default();
            curve.pop_if(|last| last.step == point.step);
            curve.push(point);
        });
    }
    assert_eq!(reader.problem(), None);
    let describe = |(name, points): (String, Vec<Point>)| {
        points.iter().fold(name, |text, point| format!("{text} {}:{}", point.step.unwrap(), point.value.0))
    };
    let progress = reader.progress();
    let loss = progress.loss.map(|loss| loss.to_string()).unwrap_or_default();
    (curves.into_iter().map(describe).collect::<Vec<_>>().join("; "), format!("{}; {loss}", progress.place()))
}

fn events(points: &[(&str, u64, f64)]) -> Vec<u8> {
    let event = |&(name, step, value): &(&str, u64, f64)| {
        scalar_event(name, 0, Point { step: Some(step), time: Timestamp(0), value: Number(value) })
    };
    event_file_header(Timestamp(0)).into_iter().chain(points.iter().flat_map(event)).collect()
}

#[test]
fn the_files_of_common_trainers_give_their_curves_and_progress() {
    let cases = [
        (
            "keras/training.log",
            "epoch,accuracy,loss,val_loss\r\n0,0.5,2,NA\r\n1,0.6,1,1.5\r\n",
            "accuracy 0:0.5 1:0.6; loss 0:2 1:1; val_loss 1:1.5",
            "epoch 2; 1",
        ),
        (
            "ultralytics/results.csv",
            "      epoch,  train/box_loss,  train/cls_loss,  metrics/mAP50-95(B),   val/box_loss,   lr/pg0
                      1,             1.5,               3,                  0.2,            1.6,     0.01\n",
            "lr/pg0 1:0.01; metrics/mAP50-95(B) 1:0.2; train/box_loss 1:1.5; train/cls_loss 1:3; val/box_loss 1:1.6",
            "epoch 1; ",
        ),
        (
            "timm/summary.csv",
            "epoch,train_loss,eval_top1\r\n0,6,10\r\nepoch,train_loss,eval_top1,lr\r\n1,5,20,0.1\r\n",
            "eval_top1 0:10 1:20; lr 1:0.1; train_loss 0:6 1:5",
            "epoch 2; 5",
        ),
        (
            "sb3/progress.csv",
            "time/iterations,rollout/ep_rew_mean,time/total_timesteps,train/n_updates,train/loss,eval/mean_reward
             1,21,2048,,,\n,,4000,10,7,90\n2,27,4096,,,\n",
            "eval/mean_reward 4000:90; rollout/ep_rew_mean 2048:21 4096:27; train/loss 4000:7",
            "step 4,096; 7",
        ),
        (
            "deit/log.txt",
            r#"{"train_loss": 6.9, "test_acc1": 0.2, "test_coco_eval_bbox": [0.1, 0.3], "epoch": 0, "n_parameters": 57}
            "#,
            "test_acc1 0:0.2; test_coco_eval_bbox/AP 0:0.1; test_coco_eval_bbox/AP50 0:0.3; train_loss 0:6.9",
            "epoch 1; 6.9",
        ),
        (
            "mmengine/vis_data/scalars.json",
            r#"{"lr": 0.1, "loss": 2, "time": 0.3, "epoch": 1, "iter": 50, "step": 50}
               {"coco/bbox_mAP": 0.1, "time": 9, "step": 1}
               {"lr": 0.1, "loss": 1, "time": 0.3, "epoch": 2, "iter": 50, "step": 100}
               {"coco/bbox_mAP": 0.2, "loss": 4, "time": 9, "step": 2}
            "#,
            "coco/bbox_mAP 50:0.1 100:0.2; loss 50:2 100:1; lr 50:0.1 100:0.1; time 50:0.3 100:0.3; val_loss 100:4",
            "epoch 2, step 100; 1",
        ),
        (
            "llama-factory/trainer_log.jsonl",
            r#"{"current_steps": 5, "total_steps": 90, "loss": 2, "epoch": 0.2, "percentage": 5.5, "elapsed_time": "0:02:03"}
               {"current_steps": 10, "total_steps": 90, "loss": 1, "epoch": 0.4, "percentage": 11.1}
               {"current_steps": 10, "total_steps": 90, "loss": null, "eval_loss": 3, "epoch": 0.4, "percentage": 11.1}
            "#,
            "eval_loss 10:3; loss 5:2 10:1",
            "epoch 1, step 10/90; 1",
        ),
        (
            "lightning_logs/version_0/metrics.csv",
            "epoch,step,test_loss,train_loss,val_loss\r\n3,49,,2,\r\n3,59,,,3\r\n4,60,4,,\r\n",
            "test_loss 60:4; train_loss 49:2; val_loss 59:3",
            "epoch 4, step 60; 2",
        ),
    ];
    let found = cases.map(|(path, text, ..)| (path, read(&[(path, text)])));
    let expected = cases.map(|(path, _, curves, progress)| (path, (curves.to_owned(), progress.to_owned())));
    let wrong: Vec<_> = found.iter().filter(|case| !expected.contains(case)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn lightnings_two_loggers_give_one_curve_and_its_placeholder_none() {
    let file =
        events(&[("hp_metric", 0, -1.0), ("loss", 49, 2.0), ("epoch", 49, 3.0), ("loss", 99, 1.0), ("epoch", 99, 6.0)]);
    let table = b"epoch,loss,step\n3,2,49\n6,1,99\n".to_vec();
    let found = read(&[("tb/version_3/events.out.tfevents.1.a.7.0", file), ("csv/version_5/metrics.csv", table)]);
    assert_eq!(found, ("loss 49:2 99:1".to_owned(), "epoch 7, step 99; 1".to_owned()));
}

#[test]
fn a_line_of_units_is_no_header() {
    assert_eq!(read(&[("m.csv", "epoch,loss\n-,nats\n1,3\n")]).0, "loss 1:3");
}

#[test]
fn a_total_holds_from_the_row_that_states_it() {
    assert_eq!(read(&[("m.csv", "step,loss,total_steps\n1,3,\n5,2,90\n")]).1, "step 5/90; 2");
    assert_eq!(read(&[("m.csv", "step,loss,total_steps\n,,90\n1,3,\n50,2,\n")]).1, "step 50/90; 2");
}

#[test]
fn several_ranks_give_one_point_a_step() {
    let expected = ("loss 10:3 20:2 30:1".to_owned(), "step 30; 1".to_owned());
    for [first, second] in [["log_0.csv", "log_1.csv"], ["log.csv", "log_rank1.csv"], ["rank0/m.csv", "rank1/m.csv"]] {
        let pieces =
            [(first, "step,loss\n10,3\n20,2\n"), (second, "step,loss\n10,9\n"), (first, "30,1\n"), (second, "20,9\n")];
        assert_eq!(read(&pieces), expected, "{second}");
    }
    assert_eq!(read(&[("m.csv", "step,loss\n10,3\n20,2\n10,9\n30,1\n20,9\n30,1\n")]), expected);
    assert_eq!(read(&[("m.csv", "rank,step,loss\n0,10,3\n1,10,9\n0,20,2\n0,30,1\n1,20,9\n1,30,9\n")]), expected);
    let file = events(&[("loss", 10, 3.0), ("loss", 20, 2.0), ("loss", 30, 1.0)]);
    assert_eq!(read(&[("tb/events.out.tfevents.1.ann.7", &file), ("tb/events.out.tfevents.2.bob.9", &file)]), expected);
}

#[test]
fn files_of_one_step_each_may_come_in_any_order() {
    assert_eq!(read(&[("10.csv", "step,loss\n10,1\n"), ("9.csv", "step,loss\n9,2\n")]).0, "loss 10:1 9:2");
}

#[test]
fn a_second_fold_is_not_taken_for_a_rank() {
    let expected = "loss 1:4 2:3 1:2 2:1";
    for [first, second] in
        [["fold0.csv", "fold1.csv"], ["version_0/metrics.csv", "version_1/metrics.csv"], ["a.csv", "b.csv"]]
    {
        assert_eq!(read(&[(first, "step,loss\n1,4\n2,3\n"), (second, "step,loss\n1,2\n2,1\n")]).0, expected);
    }
    assert_eq!(read(&[("m.csv", "fold,step,loss\n1,1,4\n1,2,3\n2,1,2\n2,2,1\n")]).0, expected);
}

#[test]
fn a_fold_without_a_name_is_known_by_its_return_to_the_first_step() {
    let rows = "step,loss\n1,9\n2,8\n3,7\n4,6\n1,5\n2,4\n3,3\n4,2\n";
    assert_eq!(read(&[("log.csv", rows)]).0, "loss 1:9 2:8 3:7 4:6 1:5 2:4 3:3 4:2");
}

#[test]
fn a_step_that_starts_again_with_each_epoch_counts_on() {
    let curve = |rows: &str| read(&[("m.csv", format!("epoch,step,loss\n{rows}"))]).0;
    assert_eq!(curve("1,10,5\n1,20,4\n2,10,3\n2,20,2\n3,10,1\n"), "loss 10:5 20:4 30:3 40:2 50:1");
    assert_eq!(curve("0,0,4\n0,1,3\n1,0,2\n1,1,1\n"), "loss 0:4 1:3 2:2 3:1");
    assert_eq!(curve("1,20,3\n2,20,2\n3,20,1\n"), "loss 20:3 40:2 60:1");
    assert_eq!(curve("1,10,4\n1,20,3\n2,10,2\n1,20,9\n2,20,1\n"), "loss 10:4 20:3 30:2 40:1", "a rank lags");
    assert_eq!(curve("1,10,4\n1,20,3\n2,20,2\n2,30,1\n"), "loss 10:4 20:2 30:1", "the step is global");
}

#[test]
fn a_field_says_which_data_a_row_is_about() {
    let expected = ("loss 1:0.5; test_loss 1:6; val_loss 1:5".to_owned(), "epoch 1; 0.5".to_owned());
    assert_eq!(read(&[("m.csv", "epoch,phase,loss\n1,train,0.5\n1,val,5\n1,test,6\n")]), expected);
    let row = |split, loss| ("m.jsonl", format!("{{\"epoch\": 1, \"loss\": {loss}, \"split\": \"{split}\"}}\n"));
    assert_eq!(read(&[row("train", 0.5), row("validation", 5.0), row("test", 6.0)]), expected);
    assert_eq!(read(&[("m.csv", "epoch,monitor,loss\n1,val,0.5\n")]).0, "loss 1:0.5");
}

#[test]
fn a_file_of_tests_keeps_apart_from_one_of_validations() {
    let found = read(&[("test.csv", "epoch,acc\n1,0.7\n2,0.8\n"), ("val.csv", "epoch,acc\n2,0.5\n")]);
    assert_eq!(found.0, "test_acc 1:0.7 2:0.8; val_acc 2:0.5");
}

#[test]
fn an_event_file_is_read_in_any_chunks_and_a_damaged_record_is_skipped() {
    let file = include_bytes!("events.out.tfevents.sample");
    let read = |bytes: &[u8], size| {
        let mut reader = FileReader::new(None);
        let mut points = Vec::new();
        reader.open(0, "runs/events.out.tfevents.1");
        for chunk in bytes.chunks(size) {
            reader.feed(0, chunk, Timestamp(0), &mut |name: &str, point: Point| {
                points.push(format!("{name}@{}={}", point.step.unwrap(), point.value.0));
            });
        }
        (points.join(" "), reader.problem().is_some())
    };
    for size in [1, 7, file.len()] {
        assert_eq!(read(file, size), ("train/loss@1=0.1 tensor@2=2.5 double@3=0.3".into(), false));
    }
    let mut damaged = file.to_vec();
    damaged[file.windows(6).rposition(|bytes| bytes == b"tensor").unwrap()] ^= 1;
    assert_eq!(read(&damaged, 99), ("train/loss@1=0.1 double@3=0.3".into(), true));
}

#[test]
fn a_csv_file_may_have_titles_and_gaps_but_not_a_number_that_cannot_be_read() {
    let mut reader = FileReader::new(None);
    reader.open(0, "m.csv");
    let mut points = Vec::new();
    let file = "sep=,\rMy run,,\rstep,loss,acc\r1,0.5,n/a\r\"1,200\",0.4,\r3,0.3,0.9\r";
    reader.feed(0, file.as_bytes(), Timestamp(0), &mut |name: &str, point: Point| {
        points.push(format!("{name}={}", point.value));
    });
    assert_eq!(points, ["loss=0.5", "loss=0.3", "acc=0.9"]);
    assert!(reader.problem().unwrap().ends_with("has text in a column of numbers"));
}

#[test]
fn a_long_name_is_cut_and_a_validation_file_keeps_apart() {
    let mut reader = FileReader::new(None);
    let mut names = Vec::new();
    let files = [
        ("a.csv", format!("{}\n1\n", "x".repeat(30_000))),
        ("val.jsonl", "starting\n{\"step\": 1, \"loss\": 2}\n".to_owned()),
    ];
    for (source, (path, text)) in (0..).zip(files) {
        reader.open(source, path);
        reader.feed(source, text.as_bytes(), Timestamp(0), &mut |name: &str, _: Point| names.push(name.to_owned()));
    }
    assert_eq!((names, reader.progress().loss), (vec!["x".repeat(200), "val_loss".to_owned()], None));
}

#[test]
fn a_table_that_is_rewritten_with_a_new_column_loses_no_row() {
    let mut reader = FileReader::new(None);
    let mut steps = Vec::new();
    for table in [
        "epoch,step,val_loss\n0,29,0.5\n1,59,0.2\n",
        "epoch,step,test_acc,val_loss\n0,29,,0.5\n1,59,,0.2\n2,89,,0.1\n3,90,0.9,\n",
    ] {
        reader.open(0, "version_0/metrics.csv");
        reader.feed(0, table.as_bytes(), Timestamp(0), &mut |_: &str, point: Point| steps.extend(point.step));
    }
    assert_eq!(steps, [29, 59, 89, 90]);
}
