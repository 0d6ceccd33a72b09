//! Which points a log gives, and where they lie.

use std::collections::BTreeMap;

use trainyard_formats::series::Point;
use trainyard_model::Timestamp;
use trainyard_trainlog::{Hints, LogReader};

/// What has been read from a log. Of the points of one step the last stands, as in an attempt's files.
struct Reading {
    reader: LogReader,
    series: BTreeMap<String, Vec<Point>>,
}

fn read(log: &str) -> Reading {
    let mut reader = LogReader::new(Hints::default());
    let mut series = BTreeMap::<_, Vec<Point>>::new();
    let mut sink = |name: &str, point: Point| {
        let points = series.entry(name.to_owned()).or_default();
        points.pop_if(|last| last.step.is_some() && last.step == point.step);
        points.push(point);
    };
    reader.feed(log.as_bytes(), Timestamp(0), &mut sink);
    reader.finish(&mut sink);
    Reading { reader, series }
}

impl Reading {
    /// One series as `step:value` pairs.
    fn curve(&self, name: &str) -> String {
        let show = |it: &Point| format!("{}:{}", it.step.map_or("-".to_owned(), |step| step.to_string()), it.value);
        self.series.get(name).into_iter().flatten().map(show).collect::<Vec<_>>().join(" ")
    }

    fn names(&self) -> String {
        self.series.keys().cloned().collect::<Vec<_>>().join(" ")
    }

    fn percent(&self) -> Option<f64> {
        self.reader.progress().fraction.map(|fraction| (fraction * 100.0).round())
    }

    /// `epoch 2/3, step 5/9; 0.3`, with the loss last.
    fn progress(&self) -> String {
        let progress = self.reader.progress();
        format!("{}; {}", progress.place(), progress.loss.map(|loss| loss.to_string()).unwrap_or_default())
    }
}

fn bar(label: &str, at: u64, of: u64, postfix: &str) -> String {
    format!("\r{label} 50%|#| {at}/{of} [00:01<00:01, 9it/s{postfix}]")
}

fn lines(range: impl IntoIterator<Item = u64>, line: impl Fn(u64) -> String) -> String {
    range.into_iter().map(|at| line(at) + "\n").collect()
}

#[test]
fn a_rising_number_is_a_counter_whatever_it_and_its_metrics_are_called() {
    let run = read(&lines(1..=4, |at| format!("Generation {at}: fitness 0.{at} diversity 1.5")));
    assert_eq!((run.progress().as_str(), run.curve("fitness").as_str()), ("step 4; ", "1:0.1 2:0.2 3:0.3 4:0.4"));
    let run = read(&lines([10, 20, 30], |at| format!("{at} | loss 0.{at}")));
    assert_eq!(run.curve("loss"), "10:0.1 20:0.2 30:0.3");
}

#[test]
fn a_rising_number_that_counts_other_things_is_none() {
    let logs = [
        lines(0..9, |at| format!("class {at}: ap 0.{at}5")),
        lines(0..9, |at| format!("  ({at}): DropPath(drop_prob=0.0{at}3)")),
        lines(1..9, |at| format!("Processed {at}00 files in {at}.5s")),
        lines(0..9, |at| format!("rank {at}: capability = 7.{at}")),
        "Step 1/3: Downloading\nStep 2/3: Unpacking\n".to_owned(),
        "epoch: 100\nlr: 0.1\nNamespace(epoch=50, loss=1, lr=0.1, seed=1, dropout=0.1, model='a', data='b')\n"
            .to_owned(),
    ];
    for log in logs {
        let run = read(&log);
        assert_eq!((run.progress().as_str(), run.names().as_str()), ("; ", ""), "{log}");
    }
}

#[test]
fn ranks_give_one_point_a_step() {
    let run = read(&lines([10, 20, 10, 30, 20, 30], |at| format!("step {at} loss 0.{at}")));
    assert_eq!(run.curve("loss"), "10:0.1 20:0.2 30:0.3");
    let burst = |rank| lines(1..=8, |at| format!("[rank{rank}]: step {at} loss {at}"));
    assert_eq!(read(&(burst(0) + &burst(1))).curve("loss"), "1:1 2:2 3:3 4:4 5:5 6:6 7:7 8:8");
    let run = read(&lines([0, 1, 2, 3, 0, 1, 2, 3], |rank| format!("{rank}: {{'loss': 0.5, 'epoch': 0.1}}")));
    assert_eq!(run.progress(), "epoch 1; 0.5");
}

#[test]
fn a_counter_that_starts_again_goes_on_in_the_series() {
    let run = read(&lines((1..=7).chain(1..=2), |at| format!("step {at} loss 1")));
    assert_eq!((run.progress().as_str(), run.curve("loss").ends_with("7:1 8:1 9:1")), ("step 2; 1", true));
    let run = read("Epoch 1 [5/5] loss 3\nEpoch 2 [5/5] loss 2\nEpoch 4 [5/5] loss 1\n");
    assert_eq!(run.curve("loss"), "5:3 10:2 20:1");
}

#[test]
fn a_line_that_tqdm_writes_lies_at_the_step_that_is_drawn_after_it() {
    let write = |drawn, real, loss| {
        format!("{}\r   \r{{'loss': {loss}, 'epoch': 0.{real}}}\n{}", bar("", drawn, 80, ""), bar("", real, 80, ""))
    };
    let run = read(&(bar("", 0, 80, "") + &write(31, 35, 0.4) + &write(38, 40, 0.3) + &write(40, 45, 0.2)));
    assert_eq!(run.curve("loss"), "35:0.4 40:0.3 45:0.2");
}

#[test]
fn losses_that_come_late_are_not_filed_at_the_step_of_the_bar() {
    let run = read(
        &(bar("", 40, 80, "\n").replace("\n]", "]\n")
            + &lines(1..=3, |at| format!("{{'loss': {at}.5, 'epoch': 0.{at}}}"))),
    );
    assert_eq!(
        (run.progress().as_str(), run.curve("loss").ends_with(" -:2.5 -:3.5")),
        ("epoch 1, step 40/80; 3.5", true)
    );
}

#[test]
fn a_stale_step_is_not_shown() {
    let run = read(&("step 200: train loss 4.1\n".to_owned() + &lines(1..=12, |at| format!("loss 3.{at}5"))));
    assert_eq!(run.progress(), "; 3.125");
}

#[test]
fn several_components_are_no_loss() {
    let cases = [
        ("step 1 box_loss 0.5 cls_loss 0.2", "step 1; "),
        ("step 1 G loss: 0.5\nstep 1 D loss: 0.2", "step 1; "),
        ("step 1 ctc_loss 0.6\nstep 1 avg ctc_loss 0.5", "step 1; 0.5"),
        ("step 1 data loss 0.5, id_loss 0.3, global_loss 0.2, rank_loss 0.1", "step 1; "),
        ("global step 1, batch_idx 9, main/loss 0.5", "step 1; 0.5"),
        ("step 1 Gen/Dis loss: 0.5/0.2", "step 1; "),
        ("step 1 train=0.9 val=0.8 loss=0.5", "step 1; 0.5"),
        ("step 1 box_loss 0.5 loss 0.2 total_loss 0.7", "step 1; 0.7"),
        ("step 1 loss=0.5\nstep 2 loss=-inf", "step 2; -inf"),
    ];
    for (log, progress) in cases {
        assert_eq!(read(log).progress(), progress, "{log}");
    }
}

#[test]
fn a_validation_figure_never_becomes_the_trainings() {
    let cases = [
        ("Evaluating...\nloss: 0.9\nstep 1 lr 0.1", "val_loss"),
        ("step 1 loss 0.5\nValidation:\nloss: 0.9", "val_loss"),
        ("Train:\nloss 0.6\nValidation:\nloss 0.8\nTrain:\nloss 0.5\nValidation:\nloss 0.9", "val_loss"),
        ("Epoch 1 [50/50] loss 0.5\nEpoch 1 [10/10] loss 0.9", "eval_loss"),
        ("Epoch 1 [50/50] loss 0.5\nloss 0.9 acc 0.8", "summary_loss"),
        ("step 1 loss 0.5\nLoss on the test set: 0.9", "test_loss"),
    ];
    for (log, name) in cases {
        let run = read(log);
        assert!(run.curve(name).ends_with(":0.9") && !run.curve("loss").contains("0.9"), "{log}: {}", run.names());
        assert!(!run.progress().ends_with("0.9"), "{log}");
    }
}

#[test]
fn an_evaluation_in_batches_gives_one_point_with_its_mean() {
    let evaluation = |figure: &dyn Fn(u64) -> String, batches| {
        let log = "Epoch 1 [50/50] loss 2\n".to_owned()
            + &lines(1..=batches, |at| format!("Val: [{at}/8] acc {}", figure(at)));
        read(&log).curve("val_acc")
    };
    assert_eq!(evaluation(&|at| format!("{at}.0 (0.{at})"), 8), "50:0.8");
    assert_eq!(evaluation(&|at| ["0.25", "0.75"][usize::from(at % 2 == 0)].to_owned(), 8), "50:0.5");
    let settling = ["0.9", "0.5", "0.7", "0.6", "0.62", "0.61", "0.615", "0.612"];
    assert_eq!(evaluation(&|at| settling[usize::try_from(at - 1).unwrap()].to_owned(), 8), "50:0.612");
    assert_eq!(evaluation(&|at| format!("{at}.0 (0.{at})"), 3), "", "an unfinished evaluation has no result");
}

#[test]
fn results_of_other_steps_weights_and_data_keep_apart() {
    let run = read(
        "Epoch 1 loss 2 | Valid: acc 0.5 | Test: acc 0.4\nTest (EMA): acc 0.1\nBest: epoch 0, acc 0.7\n\
         val_loss improved from 0.9 to 0.8\nScheduled /runs/step=9-val_loss=0.00.ckpt\n",
    );
    assert_eq!(run.names(), "loss test_acc test_ema_acc val_acc");
    assert_eq!([run.curve("val_acc"), run.curve("test_acc"), run.progress()], ["1:0.5", "1:0.4", "epoch 1; 2"]);
}

#[test]
fn results_on_the_trainings_bar_count_once_for_each_evaluation() {
    let epoch = |number: u64, old: &str| {
        let label = format!("Epoch {number}:");
        bar(&label, 5, 10, old)
            + &bar(&label, 10, 10, old)
            + &bar("Validation:", 2, 2, "")
            + &bar(&label, 10, 10, ", val_acc=0.5")
    };
    assert_eq!(read(&(epoch(0, "") + &epoch(1, ", val_acc=0.5"))).curve("val_acc"), "10:0.5 20:0.5");
}

#[test]
fn lightnings_summary_is_no_metric_and_its_test_table_is() {
    let run = read(
        "Modules in train mode: 4\nModules in eval mode: 0\nEpoch 0 loss 1.5\n┏━━━┳━━━┓\n┃ Test metric ┃ DataLoader 0 ┃\n┡━━━╇━━━┩\n\
         │ test_acc │ 0.75 │\n│ test_loss │ 0.5 │\n└───┴───┘\n",
    );
    assert_eq!((run.names().as_str(), run.curve("test_acc").as_str()), ("loss test_acc test_loss", "1:0.75"));
}

#[test]
fn a_bar_without_a_label_is_known_by_its_company() {
    let pass = |epoch| {
        bar("", 1, 50, "")
            + &bar("", 50, 50, "")
            + "\n"
            + &bar("", 1, 9, "")
            + &bar("", 9, 9, "")
            + &format!("\nEpoch {epoch}/5 loss 0.{epoch}\n")
    };
    let run = read(&(pass(1) + &pass(2) + &bar("", 7, 50, "")));
    assert_eq!((run.progress().as_str(), run.curve("loss").as_str()), ("epoch 2/5, step 7/50; 0.2", "1:0.1 2:0.2"));
    assert_eq!(run.reader.progress().fraction, Some((2.0 + 7.0 / 50.0) / 5.0));

    let over_epochs = lines(1..=3, |epoch| bar("", epoch - 1, 20, "") + &format!("Epoch {epoch} loss 0.5"));
    assert_eq!(read(&over_epochs).progress(), "epoch 3/20; 0.5");
    assert_eq!(read(&("Total optimization steps = 90\n".to_owned() + &bar("", 3, 90, ""))).progress(), "step 3/90; ");
    assert_eq!(read(&bar("", 3, 90, "")).progress(), "; ");
}

#[test]
fn each_style_of_print_counts_epochs_from_its_own_start() {
    let epoch = |at: u64| format!("Beginning of Epoch {}/5\nepoch={at}/global_step={}, lr=0.1", at + 1, at * 10 + 10);
    assert_eq!(read(&lines(0..3, epoch)).progress(), "epoch 3/5, step 30; ");
    assert_eq!(read("Epoch 0/299 loss 2.5").progress(), "epoch 1/300; 2.5");
    assert_eq!(read("Epoch 0/300 loss 2.5").progress(), "epoch 1/300; 2.5");
    assert_eq!(read("Epoch 0 loss 2.5\nEpoch 2: reducing learning rate to 0.01").progress(), "epoch 1; 2.5");
    assert_eq!(read("Epoch 0 val_loss 3.5\nEpoch 1 loss 2.5").progress(), "epoch 1; 2.5");
}

#[test]
fn a_figure_gets_its_name_in_any_wording() {
    let cases = [
        ("Loss at step 5: 0.25", "loss"),
        ("step 5, the validation loss is 0.25", "validation_loss"),
        ("step 5, loss_train, 0.25", "loss_train"),
        ("step 5: 0.25 avg loss, 3 seconds", "avg_loss"),
        ("step 5 loss=tensor(0.25, device='cuda:0')", "loss"),
        ("step:5 - loss:1 - actor/lr(1e-4):0.25", "actor/lr"),
        ("step 5 | Loss: train 0.3, val 0.25", "val_loss"),
        ("step 5 loss 1\nAccuracy of the network on the 10000 test images: 0.25", "test_accuracy"),
        ("step 5 loss 1\nAverage Precision  (AP) @[ IoU=0.50:0.95 | area=   all | maxDets=100 ] = 0.250", "val_ap"),
        ("Step 5: Cross entropy = 0.25", "cross_entropy"),
        ("Epoch1-train_step5-loss=0.25", "loss"),
        ("step 5 loss 1, best clean val macro F1 so far: 0.25", "best_val_macro_f1"),
        ("step 5 损失：0.25", "损失"),
    ];
    for (log, name) in cases {
        let run = read(log);
        assert_eq!(run.curve(name), "5:0.25", "{log}: {}", run.names());
    }
}

#[test]
fn a_line_about_one_class_does_not_replace_the_main_result() {
    let run = read("step 5 loss 1\nEvaluating\nmodel: f1 0.75\ncat: f1 0.25\ndog: f1 0.5\n");
    assert_eq!([run.curve("val_f1"), run.curve("val_cat_f1")], ["5:0.75", "5:0.25"]);
}

#[test]
fn generated_text_leaves_room_for_real_names() {
    let samples = lines(0..500, |at| format!("the answer{at}x = 12.{at}5"));
    let run = read(&format!("step 1 loss 1\n{samples}val_acc 0.5\n"));
    assert!(run.series.len() < 40 && run.curve("val_acc") == "1:0.5", "{}", run.names());
}

#[test]
fn a_later_line_corrects_the_guess_at_a_counter() {
    let line = |at| format!("[{at}/900] train loss 0.5, valid loss 0.7");
    assert_eq!(read(&lines([1, 2], line)).progress(), "epoch 2/900; 0.5");
    assert_eq!(read(&lines([1, 100], line)).progress(), "step 100/900; 0.5");
    assert_eq!(read("step 1 loss 3\nstep 30/90 loss 2\nstep 80 loss 1").progress(), "step 80/90; 1");
    let run = read(&lines(0..9, |at| format!("iteration:{} step:{}/4, loss 1", at / 4 + 1, at % 4 + 1)));
    assert_eq!(run.progress(), "epoch 3, step 1/4; 1");
}

#[test]
fn reports_with_no_newline_between_them_are_read_one_by_one() {
    let run = read("step 1 loss 0.9\nstep 2 loss 0.8 step 3 loss 0.7step 4 loss 0.6\n");
    assert_eq!((run.curve("loss").as_str(), run.names().as_str()), ("1:0.9 2:0.8 3:0.7 4:0.6", "loss"));
}

#[test]
fn a_total_that_is_the_sum_of_its_neighbours_is_the_loss() {
    assert_eq!(read("step 1 content: 3.25 style: 0.25 total: 3.50").progress(), "step 1; 3.5");
    assert_eq!(read("step 1 content: 3.25 style: 0.25 total: 9.75").progress(), "step 1; ");
}

#[test]
fn a_table_needs_no_known_name() {
    let run = read(&("Gen   Elite    Median\n".to_owned() + &lines(0..3, |at| format!("  {at}   0.{at}5   0.{at}1"))));
    assert_eq!(run.curve("median"), "0:0.01 1:0.11 2:0.21");
}

#[test]
fn a_loop_that_is_not_the_trainings_gives_no_step() {
    let epoch = |at| format!("Epoch {at} loss 0.5");
    let with_evaluation_bar = |at| format!("{}\n{}{}\nval acc 0.9", epoch(at), bar("", 1, 9, ""), bar("", 9, 9, ""));
    let under_heading =
        |at| format!("Evaluating\n{}{}\nEpoch {at} loss 0.5 val_acc 0.9", bar("", 1, 9, ""), bar("", 9, 9, ""));
    let logs = [
        lines(1..=4, epoch) + &lines(1..=9, |at| format!("img {at} psnr 3{at}.25")),
        lines(1..=4, epoch) + "loss 0.75 accuracy 0.9\n",
        lines(1..=4, with_evaluation_bar),
        lines(1..=4, |at| {
            epoch(at) + "\nlevel    IoU    Dice\n" + &lines(0..12, |row| format!("{row}  0.{row}1  0.{row}2"))
        }),
        lines(1..=4, |at| format!("[Evaluating] 3/3 Epoch {at} train: loss 0.5")),
        lines(1..=4, |at| format!("Task {}/2, Epoch {at} loss 0.5", at.div_ceil(2))),
        lines(1..=9, |at| format!("batch {at}/9")) + &lines(1..=4, epoch),
        lines(1..=1, epoch) + &lines(2..=4, under_heading),
        "\rChunks: 7it [00:01, 9it/s]\n".to_owned() + &lines(1..=4, |at| format!("Epoch {at}\nloss 0.5")),
    ];
    for log in logs {
        let run = read(&log);
        assert_eq!(
            (run.progress().as_str(), run.curve("loss").as_str()),
            ("epoch 4; 0.5", "1:0.5 2:0.5 3:0.5 4:0.5"),
            "{log}"
        );
    }
}

#[test]
fn a_fraction_that_repeats_a_counter_gives_its_total() {
    assert_eq!(read(&lines(1..=3, |at| format!("Epoch {at} ({at}/200):\nloss 0.5"))).progress(), "epoch 3/200; 0.5");
    assert_eq!(
        read(&lines(1..=3, |at| format!("Epoch 1 ({at}/200): loss 0.5"))).progress(),
        "epoch 1, step 3/200; 0.5"
    );
    assert_eq!(read(&lines(1..=3, |at| format!("step {at} loss 0.5\nupdate {at}/200"))).progress(), "step 3/200; 0.5");
}

#[test]
fn a_key_never_becomes_part_of_a_name() {
    let key = "hf_Ab3dEf6hIj9lMn2pQr5t";
    assert_eq!(read(&format!("step 1 loss 1 {key} 0.125\nval acc 0.5\n{key}: val acc 0.25\n")).names(), "loss val_acc");
}

#[test]
fn a_bare_count_with_an_evaluation_after_each_is_the_epoch() {
    let run = read(&lines(1..=4, |at| format!("[ Train | {at}/8 ] loss = 0.{at}\n[ Valid | {at}/8 ] loss = 1.{at}")));
    assert_eq!([run.progress(), run.curve("loss")], ["epoch 4/8; 0.4", "1:0.1 2:0.2 3:0.3 4:0.4"]);
    assert_eq!(run.curve("val_loss"), "1:1.1 2:1.2 3:1.3 4:1.4");
}

#[test]
fn the_length_of_an_episode_is_no_step() {
    assert_eq!(
        read(&lines(1..=6, |at| format!("Ep {at} timestep {} score 1.{at}", at * 37 % 50))).progress(),
        "epoch 6; "
    );
}

/// The Trainer's output: each loss is written through the bar, which is then drawn at that loss's step.
fn trainer_loss(step: u64, epoch: &str) -> String {
    format!(
        "\r          \r{{'loss': '0.{step}', 'learning_rate': '0.01', 'epoch': '{epoch}'}}\n{}",
        bar("", step, 80, "")
    )
}

#[test]
fn a_trainers_loss_lies_at_its_step_wherever_the_bar_was_drawn_last() {
    let first = [bar("", 0, 80, ""), trainer_loss(5, "0.7143"), trainer_loss(10, "1.429")];
    assert_eq!(read(&first.concat()).curve("loss"), "5:0.5 10:0.1");
    let resumed =
        [bar("", 0, 80, ""), trainer_loss(35, "5"), bar("", 42, 80, ""), trainer_loss(42, "6"), trainer_loss(49, "7")];
    assert_eq!(read(&resumed.concat()).curve("loss"), "35:0.35 42:0.42 49:0.49");
}

#[test]
fn a_step_that_may_count_through_all_epochs_gives_no_fraction_until_that_shows() {
    let run = |places: &[(u64, u64)]| {
        let log = places.iter().map(|(epoch, step)| format!("Epoch {epoch}/3, Step {step}/1200, Loss: 0.5"));
        let run = read(&log.collect::<Vec<_>>().join("\n"));
        (run.percent(), run.curve("loss").replace(":0.5", ""))
    };
    assert_eq!(run(&[(1, 200), (1, 400)]), (None, "200 400".to_owned()));
    assert_eq!(run(&[(1, 400), (2, 600)]), (Some(50.0), "400 600".to_owned()));
    assert_eq!(run(&[(1, 400), (1, 600)]), (Some(17.0), "400 600".to_owned()));
    // These runs were resumed.
    assert_eq!(run(&[(2, 600), (2, 800), (3, 900)]), (Some(75.0), "600 800 900".to_owned()));
    assert_eq!(run(&[(2, 600), (2, 900), (3, 300)]), (Some(75.0), "600 2100 2700".to_owned()));
    assert_eq!(run(&[(2, 300)]), (Some(42.0), "1500".to_owned()));
    assert_eq!(read("Epoch 1/3, Step 100/391, Loss: 0.5").percent(), Some(9.0));
}

#[test]
fn a_phase_may_stand_after_its_figures() {
    let logs = [
        "{\"epoch\": 1, \"loss\": 0.5, \"split\": \"train\"}\n{\"epoch\": 1, \"loss\": 5.5, \"split\": \"val\"}",
        "Epoch 1 Loss: 0.5 phase=train lr=0.1\nEpoch 1 Loss: 5.5 phase=val acc=0.9",
        "Epoch 1 Loss: 0.5 Acc: 0.9\nEpoch 1 Loss: 5.5 Acc: 0.5 (validation)",
        "Epoch 1 loss 0.5\nEpoch 1 loss 5.5 on validation set",
        "Epoch 1 loss 0.5 | train\nEpoch 1 loss 5.5 | val",
        "Epoch 1 loss=0.5 (train) loss=5.5 (val)",
        "Epoch 1 loss=5.5 [val] loss=0.5 [train]",
        "Epoch 1 loss=0.5 [val] loss=5.5",
        "Epoch 1 loss 0.5 (evaluating)\nloss 5.5 (val)",
        "Epoch 1 lr 0.1 loss 0.5 acc 0.9 (val)\nval loss 5.5",
    ];
    for log in logs {
        let run = read(log);
        assert_eq!([run.curve("loss"), run.curve("val_loss")], ["1:0.5", "1:5.5"], "{log}: {}", run.names());
    }
}

#[test]
fn a_phase_holds_only_for_the_figures_that_it_is_about() {
    let cases = [
        ("Val Loss: 5.5 | Loss: 0.5", "loss=0.5 val_loss=5.5"),
        ("Val Loss: 5.5 Acc: 0.1", "val_acc=0.1 val_loss=5.5"),
        ("Val Acc: 0.1 | Loss: 0.5", "summary_loss=0.5 val_acc=0.1"),
        ("Val: Acc: 0.1 | Loss: 5.5", "val_acc=0.1 val_loss=5.5"),
        ("Loss: 0.5\nEpoch 1 Val Acc: 0.1, Loss: 5.5", "loss=0.5 val_acc=0.1 val_loss=5.5"),
        ("loss (train/val): 0.5/5.5", "train_loss=0.5 val_loss=5.5"),
        ("loss (train, val): 0.5, 5.5", "train_loss=0.5 val_loss=5.5"),
        ("train/val loss: 0.5/5.5 acc: 0.9/0.1", "train_acc=0.9 train_loss=0.5 val_acc=0.1 val_loss=5.5"),
        ("Loss: 0.5 (val: 5.5) | Acc: 0.9 (val: 0.1)", "acc=0.9 loss=0.5 val_acc=0.1 val_loss=5.5"),
        ("Loss: 0.5 (val loss: 5.5) | Acc: 0.9", "acc=0.9 loss=0.5 val_loss=5.5"),
        ("{'val': {'loss': 5.5}, 'loss': 0.5}", "loss=0.5 val_loss=5.5"),
        ("Loss: 0.5, val: 5.5, Acc: 0.9", "acc=0.9 loss=0.5 val=5.5"),
    ];
    for (figures, expected) in cases {
        let run = read(&format!("Epoch 1 | {figures}"));
        let found = run.series.keys().map(|name| format!("{name}={}", run.curve(name).replace("1:", "")));
        assert_eq!(found.collect::<Vec<_>>().join(" "), expected, "{figures}");
    }
}

/// A bar that runs to its end, where it is drawn twice.
fn pass(label: &str, of: u64, loss: f64) -> String {
    bar(label, 0, of, "") + &bar(label, of, of, &format!(", loss={loss}")).repeat(2) + "\n"
}

#[test]
fn a_second_bar_in_an_epoch_is_not_the_trainings() {
    let epoch = |at| pass(&format!("Epoch {at}/9:"), 40, 0.5) + &pass(&format!("Epoch {at}/9:"), 32, 5.5);
    let run = read(&lines(1..=2, epoch));
    assert_eq!([run.curve("loss"), run.curve("eval_loss")], ["40:0.5 80:0.5", "40:5.5 80:5.5"]);

    let run = read(&format!("{}Validation\n{}", pass("", 40, 0.5), pass("", 40, 5.5)).repeat(2));
    assert_eq!([run.curve("loss"), run.curve("val_loss")], ["40:0.5 80:0.5", "40:5.5 80:5.5"]);
    let run = read(&format!("{}Validation\n{}\n", pass("", 40, 0.5), bar("", 9, 9, "")).repeat(2));
    assert_eq!((run.curve("loss").as_str(), run.names().as_str()), ("40:0.5 80:0.5", "loss"));
}

#[test]
fn a_test_never_gives_a_validations_figure() {
    let run = read("Epoch 1 loss 0.5\nTest: acc 0.7\nEpoch 2 loss 0.4\nTest: acc 0.8\nVal: acc 0.1\n");
    assert_eq!([run.curve("test_acc"), run.curve("val_acc")], ["1:0.7 2:0.8", "2:0.1"]);
}

#[test]
fn a_count_towards_an_early_stop_is_no_step() {
    for name in ["patience", "val_loss 5.5 wait", "val_loss 5.5 (no improvement:", "bad epochs", "| early stop"] {
        let run = read(&lines(1..=3, |at| format!("Epoch {at}/9 loss 0.5 {name} {}/5", at - 1)));
        assert_eq!([run.progress(), run.curve("loss")], ["epoch 3/9; 0.5", "1:0.5 2:0.5 3:0.5"], "{name}");
    }
}

#[test]
fn an_evaluation_with_few_prints_gives_their_mean() {
    let evaluation = |prints: String| read(&format!("Epoch 1 [50/50] loss 0.5\n{prints}\n")).curve("val_loss");
    let printed = |of: u64, batches: &[(u64, u8)]| {
        let prints = batches.iter().map(|(at, loss)| format!("Val Batch {at}/{of}, Loss: {loss}.0"));
        evaluation(prints.collect::<Vec<_>>().join("\n"))
    };
    assert_eq!(printed(4, &[(1, 5), (2, 7), (3, 6), (4, 2)]), "50:5");
    assert_eq!(printed(100, &[(0, 5), (50, 7)]), "50:6");
    assert_eq!(printed(157, &[(0, 5), (100, 7)]), "50:6");
    assert_eq!(printed(157, &[(0, 5), (50, 7)]), "");

    let drawn = |frames: &[(u64, u8)]| {
        evaluation(frames.iter().map(|(at, loss)| bar("Validation:", *at, 3, &format!(", loss={loss}"))).collect())
    };
    assert_eq!(drawn(&[(0, 6), (1, 6), (1, 8), (2, 8), (2, 1), (3, 1), (3, 1)]), "50:5");
    assert_eq!(drawn(&[(1, 6), (2, 6), (2, 8), (3, 8), (3, 1), (3, 1)]), "50:5");
    assert_eq!(drawn(&[(1, 6), (2, 7), (3, 6)]), "50:6", "a bar mostly shows the mean so far");
}

#[test]
fn one_print_in_each_epoch_at_its_first_batch_gives_a_point_each() {
    let curve = |count| read(&lines(1..=3, |at| format!("Train Epoch: {at} {count} Loss: 0.{at}"))).curve("loss");
    assert_eq!(curve("[0/50 (0%)]"), "0:0.1 50:0.2 100:0.3");
    assert_eq!(curve("batch 0"), "0:0.1 1:0.2 2:0.3");
}

#[test]
fn figures_belong_to_the_epoch_that_is_printed_after_them() {
    for end in ["/9 finished", " done", " time: 3s"] {
        let run = read(&lines(1..=3, |at| format!("Training loss: 0.{at}\nVal loss: 5.{at}\nEpoch {at}{end}")));
        assert_eq!([run.curve("training_loss"), run.curve("val_loss")], ["-:0.1 2:0.2 3:0.3", "-:5.1 2:5.2 3:5.3"]);
    }
    let run = read(&lines(1..=3, |at| format!("Epoch {at}/9 finished\nloss: 0.{at}")));
    assert_eq!(run.curve("loss"), "1:0.1 2:0.2 3:0.3");
}

#[test]
fn a_bar_that_may_be_one_epochs_gives_no_fraction() {
    let epoch = pass("Training:", 40, 0.5);
    assert_eq!(read(&format!("{epoch}val loss 5.5\n")).percent(), None);
    assert_eq!(read(&(epoch + &bar("Training:", 1, 40, ""))).percent(), None);
    let evaluated = |at| bar("Training:", at, 40, ", loss=0.5") + "\nval loss 5.5";
    assert_eq!(read(&lines([20, 40], evaluated)).percent(), Some(100.0));
}

#[test]
fn a_summary_that_counts_from_0_beside_a_bar_loses_no_epoch() {
    let epoch = |at| {
        format!("{}\n[{at}] train: loss=0.{at}  valid: loss=1.{at}", bar(&format!("ep {at}:"), 30, 30, ", loss=0.5"))
    };
    assert_eq!(read(&lines(0..3, epoch)).curve("val_loss"), "30:1 60:1.1 90:1.2");
}

#[test]
fn the_loss_is_that_of_rank_0_whichever_rank_prints_first() {
    let log = lines(1..=4, |at| {
        let [first, second] = [at % 2, 1 - at % 2].map(|rank| format!("[rank {rank}] step {at}/9 loss {rank}.{at}"));
        format!("{first}\n{second}")
    });
    assert_eq!(read(&log).curve("loss"), "1:0.1 2:0.2 3:0.3 4:0.4");
}

#[test]
fn a_quick_bar_that_is_cleared_before_its_last_frame_has_not_ended_early() {
    let up_to =
        |last: u64| (0..=last).step_by(8).map(|at| bar("Epoch 1:", at, 30, ", loss=0.5")).collect::<String>() + "\r \r";
    assert_eq!([24, 8].map(|last| read(&up_to(last)).reader.is_short()), [false, true]);
}
