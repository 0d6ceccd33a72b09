//! Behaviour that needs times or hints, which the fixtures lack.

use trainyard_formats::series::Point;
use trainyard_model::job::{Exit, ExitStatus};
use trainyard_model::reading::Progress;
use trainyard_model::{Duration, Timestamp};
use trainyard_trainlog::{Hints, LogReader};

/// Reads lines, each written at the given second.
fn read(hints: Hints, lines: impl IntoIterator<Item = (i64, String)>) -> Progress {
    let mut reader = LogReader::new(hints);
    for (second, line) in lines {
        reader.feed(format!("{line}\n").as_bytes(), Timestamp(second * 1000), &mut |_: &str, _: Point| {});
    }
    reader.progress()
}

#[test]
fn the_eta_forgets_a_slow_start_and_the_jump_at_a_resume() {
    let line = |step| format!("step {step}/1000 loss=1");
    let slow_start =
        (1..=3).map(|step| (step * 100, line(step))).chain((4..=20).map(|step| (300 + step * 2, line(step))));
    assert_eq!(read(Hints::default(), slow_start).eta_s, Some(980 * 2));
    let resumed = [(0, line(0))].into_iter().chain((800..=805).map(|step| (step - 799, line(step))));
    assert_eq!(read(Hints::default(), resumed).eta_s, Some(195));
    let held_up = (1..=24).map(|step| (if step > 20 { step + 600 } else { step }, line(step)));
    assert_eq!(read(Hints::default(), held_up).eta_s, Some(976));
}

#[test]
fn the_eta_covers_all_epochs_or_is_not_given() {
    let run = |total: &'static str| {
        (0..25).map(move |at| (at, format!("Epoch {}{total} step {}/10 loss=1", at / 10 + 1, at % 10 + 1)))
    };
    assert_eq!(read(Hints::default(), run("/5")).eta_s, Some(25));
    assert_eq!(read(Hints::default(), run("")).eta_s, None);
    // Here the step runs on through the epochs.
    let global = (1..=25).map(|step| (step, format!("epoch {}/5 step {step}/50 loss=1", (step + 9) / 10)));
    assert_eq!(read(Hints::default(), global).eta_s, Some(25));
}

#[test]
fn total_steps_picks_the_bar() {
    let bars = || {
        ["\r 10%|#| 50/500 [00:01<00:09, 9it/s]", "\rtrain probe: 50%|#| 4/8 [00:01<00:01, 9it/s, loss=3]"]
            .map(|bar| (0, bar.to_owned()))
    };
    assert_eq!(read(Hints::default(), bars()).step, Some(4));
    let hints = || Hints { total_steps: Some(500), ..Hints::default() };
    assert_eq!(read(hints(), bars()).step, Some(50));
    let other_bar_and_loss = [(0, " 50%|#| 4/8 [00:01<00:01, 9it/s]\nloss=0.5".to_owned())];
    assert_eq!(read(hints(), bars().into_iter().take(1).chain(other_bar_and_loss)).step, Some(50));
}

#[test]
fn hand_written_progress_lines_are_read() {
    let bar =
        |label: &str, count: &str, postfix: &str| format!("\r{label}  1%|#| {count} [00:01<00:01, 9it/s{postfix}]");
    let nested = |count: &str| format!("\n{}\x1b[A", bar("", count, ", loss=2"));
    let cases = [
        ("[INFO] {'loss': 0.33, 'lr': 0.1, 'step': 3}".to_owned(), "step 3; 0.33"),
        ("INFO [Epoch 3/10] loss: 0.3".to_owned(), "epoch 3/10; 0.3"),
        (
            "Epoch 5/5 loss: 0.2\nBest epoch: 2, loss: 0.9\nLoading model from epoch 2 (loss 9.0)".to_owned(),
            "epoch 5/5; 0.2",
        ),
        ("Epoch 2\n-----\nloss: 1.5  [  64/60000]".to_owned(), "epoch 2, step 64/60,000; 1.5"),
        ("| Epoch | Train Loss | Val Loss |\n| 3 | 0.25 | 0.5 |".to_owned(), "epoch 3; 0.25"),
        ("Iteration 7 of 10, loss = 2".to_owned(), "step 7/10; 2"),
        (
            bar("Epoch 1/3:", "20/20", ", loss=2") + "\n" + &bar("Epoch 1/3:", "8/8", ", loss=9"),
            "epoch 1/3, step 20/20; 2",
        ),
        ("[train] [step 3] loss: 0.3".to_owned(), "step 3; 0.3"),
        ("Namespace(batch_size=32, lr=0.001, steps=1000)".to_owned(), "; "),
        (bar("Hashing train set:", "500/500", "") + "\nstep 10/1000 loss 2", "step 10/1,000; 2"),
        (bar("vocab:", "8123/9000", "") + "\r   \rEpoch 1/20, Loss: 3\nEpoch 2/20, Loss: 2", "epoch 2/20; 2"),
        (
            bar("Epoch 1/3:", "50/50", ", loss=2") + "\n" + &bar("Epoch 1/3:", "1/10", ", val_loss=1"),
            "epoch 1/3, step 50/50; 2",
        ),
        (bar("Train epoch:", "7/50", ", loss=2"), "step 7/50; 2"),
        (bar("", "0/5", "") + &nested("20/20") + &bar("", "1/5", "") + &nested("3/20"), "epoch 2/5, step 3/20; 2"),
        ("{'loss': 0.5}\n{'train_runtime': 9, 'train_loss': 0.7}\n{'loss': nan}".to_owned(), "; nan"),
    ];
    for (log, expected) in cases {
        let progress = read(Hints::default(), [(0, log.clone())]);
        let loss = progress.loss.map(|loss| loss.to_string()).unwrap_or_default();
        assert_eq!(format!("{}; {loss}", progress.place()), expected, "{log:?}");
    }
}

fn after(log: &str) -> LogReader {
    let mut reader = LogReader::new(Hints::default());
    reader.feed(log.as_bytes(), Timestamp(0), &mut |_: &str, _: Point| {});
    reader
}

#[test]
fn a_scripts_last_words_are_the_cause_despite_an_old_exception_or_a_closing_bar() {
    let bar = |at| format!("\rtrain: 50%|#| {at}/10 [00:00<00:00, 6it/s]");
    let old = format!("ModuleNotFoundError: No module named 'apex'\n{}No images\n", "reading a folder\n".repeat(200));
    for log in [old, format!("{}No images\n{}\n", bar(4), bar(5))] {
        let exit = Exit::new(ExitStatus::Code(1), Timestamp(0), Duration::ZERO);
        assert_eq!(after(&log).explain(&exit).summary, "exited with code 1: No images");
    }
}

#[test]
fn a_run_that_prints_seldom_has_not_ended_early() {
    assert!(!after("Epoch 0/30, Loss: 2\nEpoch 10/30, Loss: 2\nEpoch 20/30, Loss: 2\n").is_short());
    assert!(after("Epoch 18/30, Loss: 2\nEpoch 19/30, Loss: 2\nEpoch 20/30, Loss: 2\n").is_short());
}

#[test]
fn a_print_behind_a_keras_bar_is_a_line_of_its_own() {
    let reader = after(
        "\r 5/20 [==>...] - ETA: 1s - top5error: 0.1 - loss: 0.3456slurmstepd: error: *** JOB 7 ON a CANCELLED AT 1 DUE TO TIME LIMIT ***\n",
    );
    let failure = reader.explain(&Exit::new(ExitStatus::Code(1), Timestamp(0), Duration::ZERO));
    assert!(failure.summary.contains("TIME LIMIT"), "{}", failure.summary);
    assert_eq!(reader.progress().loss.map(|loss| loss.0), Some(0.3456));
}

#[test]
fn last_words_with_a_figure_in_them_are_still_the_cause() {
    let exit = Exit::new(ExitStatus::Code(1), Timestamp(0), Duration::ZERO);
    let summary = after("step 1 loss 2.5\nLoss is nan, stopping training\n").explain(&exit).summary;
    assert_eq!(summary, "exited with code 1: Loss is nan, stopping training");
}
