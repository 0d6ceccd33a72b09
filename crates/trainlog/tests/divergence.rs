//! When a loss counts as staying not finite, and when it does not.

use std::ops::RangeInclusive;

use trainyard_formats::series::Point;
use trainyard_model::Timestamp;
use trainyard_model::job::Divergence;
use trainyard_model::reading::Progress;
use trainyard_model::spec::metric_pattern;
use trainyard_trainlog::{FileReader, Hints, LogReader};

/// A run that prints one piece of text each second.
struct Run {
    log: LogReader,
    files: FileReader,
    now: Timestamp,
    /// The first divergence that has shown. A job would have been stopped then, whatever follows.
    found: Option<Divergence>,
}

impl Run {
    fn new(hints: Hints) -> Self {
        let mut files = FileReader::new(None);
        files.open(0, "metrics.jsonl");
        Self { log: LogReader::new(hints), files, now: Timestamp(0), found: None }
    }

    fn step(&mut self, printed: &str, written: &str) {
        self.now.0 += 1000;
        self.log.feed(printed.as_bytes(), self.now, &mut |_: &str, _: Point| {});
        self.files.feed(0, written.as_bytes(), self.now, &mut |_: &str, _: Point| {});
        self.found = self.found.or(self.log.divergence(&self.files));
    }

    fn since(&self) -> Option<String> {
        self.found.map(|Divergence { epoch, step, .. }| Progress { epoch, step, ..Progress::default() }.place())
    }
}

fn run(steps: u64, print: impl Fn(u64) -> String) -> Run {
    let mut run = Run::new(Hints::default());
    for step in 1..=steps {
        run.step(&print(step), "");
    }
    run
}

/// A falling loss, which is `nan` at the steps in `bad`.
fn loss(step: u64, bad: RangeInclusive<u64>) -> String {
    if bad.contains(&step) { "nan".to_owned() } else { format!("0.{}", 9000 - step) }
}

fn bar(step: u64, postfix: &str) -> String {
    format!("\r 10%|#         | {step}/2000 [00:10<01:00, 10.00it/s{postfix}]")
}

fn trainer_line(loss: &str, grad_norm: &str, step: u64) -> String {
    format!("{{'loss': '{loss}', 'grad_norm': '{grad_norm}', 'learning_rate': '0.001', 'epoch': '0.{step:03}'}}\n")
}

#[test]
fn ten_reports_in_a_row_make_a_divergence_and_nine_do_not() {
    for value in ["nan", "NaN", "inf", "-inf"] {
        let lines = |last| run(60, |i| format!("step {i}/99 loss={}\n", loss(i, 21..=last).replace("nan", value)));
        assert_eq!((lines(29).since(), lines(30).since().as_deref()), (None, Some("step 21")), "{value}");
    }
}

#[test]
fn the_place_is_given_as_the_log_counts() {
    let by_epoch = run(20, |i| format!("Epoch {i}/30 loss {}\n", loss(i, 4..=99)));
    let within =
        run(60, |i| format!("Epoch {}/9 step {}/20 loss {}\n", i.div_ceil(20), (i - 1) % 20 + 1, loss(i, 35..=99)));
    let uncounted = run(30, |i| format!("loss: {}\n", loss(i, 9..=99)));
    assert_eq!([by_epoch, within, uncounted].map(|run| run.since().unwrap()), ["epoch 4", "epoch 2, step 15", ""]);
}

#[test]
fn a_loss_that_was_never_finite_has_diverged() {
    assert_eq!(run(12, |i| format!("step {} loss nan\n", i * 50)).since().unwrap(), "step 50");
    assert_eq!(run(120, |i| bar(i, ", loss=nan")).since().unwrap(), "step 1");
    // Lightning 1 shows this until its first update, which takes many batches if it accumulates them.
    assert_eq!(run(120, |i| bar(i, &format!(", loss={}", loss(i, 1..=64)))).since(), None);
}

#[test]
fn one_bad_step_is_no_divergence_however_often_it_shows() {
    let ranks = run(40, |i| format!("step {i}/99 loss={}\n", loss(i, 20..=20)).repeat(16));
    let ranks_without_steps = run(40, |i| format!("loss: {}\n", loss(i, 20..=20)).repeat(16));
    let stale_bar = run(900, |i| bar(i, &format!(", loss={}", loss(i - i % 50, 200..=200))));
    assert_eq!([ranks, ranks_without_steps, stale_bar].map(|run| run.since()), [None, None, None]);
    for name in ["avg_loss", "running_loss", "total_loss"] {
        assert_eq!(run(60, |i| format!("step {i}/99 {name}={}\n", loss(i, 20..=99))).since(), None, "{name}");
    }
}

#[test]
fn a_bar_diverges_at_the_pace_at_which_its_loss_changes() {
    assert_eq!(run(40, |i| bar(i, &format!(", loss={}", loss(i, 21..=999)))).since().unwrap(), "step 21");
    let stale = run(700, |i| bar(i, &format!(", loss={}", loss(i - i % 50, 200..=999))));
    assert_eq!(stale.since().unwrap(), "step 200");
}

#[test]
fn a_nan_in_another_metric_or_in_text_is_no_divergence() {
    for other in ["grad_norm=nan", "aux_loss=nan", "val_loss=nan", "best_loss=inf"] {
        assert_eq!(run(40, |i| format!("step {i}/99 loss={} {other}\n", loss(i, 0..=0))).since(), None, "{other}");
        assert_eq!(run(40, |i| format!("step {i}/99 acc=0.{i} {other}\n")).since(), None, "{other}");
    }
    for text in ["step #: loss is nan, skipping it", "skipped step #, loss=nan", "loss: nan", "the loss was NaN"] {
        let warn = |i: u64| text.replace('#', &i.to_string()) + "\n";
        let between = run(300, |i| if i % 100 < 5 { format!("step {i}/999 loss=0.{i}\n") } else { warn(i) });
        let before_any_report = run(30, |i| warn(i * i));
        assert_eq!([between.since(), before_any_report.since()], [None, None], "{text}");
    }
}

#[test]
fn the_trainers_zero_counts_only_beside_a_gradient_that_is_not_finite() {
    let trainer = |loss: &'static str, grad_norm: &'static str| {
        run(200, move |i| {
            let line = if i < 50 { trainer_line("0.61", "1.2", i) } else { trainer_line(loss, grad_norm, i) };
            // The bar is drawn again after each line, and else only now and then.
            if i % 10 == 0 {
                format!("\r          \r{line}{}", bar(i, ""))
            } else if i % 10 == 7 {
                bar(i, "")
            } else {
                String::new()
            }
        })
        .found
    };
    assert_eq!(trainer("0", "nan").map(|it| (it.step, it.is_logged_as_zero)), Some((Some(50), true)));
    assert_eq!([trainer("0", "0"), trainer("0.52", "nan"), trainer("0.52", "inf")], [None; 3]);
    assert!(run(12, |i| trainer_line("0.0", "nan", i).replace("'0.0'", "0.0").replace("'nan'", "nan")).found.is_some());
}

#[test]
fn a_metrics_file_shows_a_divergence_or_disproves_that_of_the_log() {
    let since = |printed: RangeInclusive<u64>, written: RangeInclusive<u64>, last_row| {
        let mut run = Run::new(Hints::default());
        for i in 1..=40 {
            let line = if printed.is_empty() {
                String::new()
            } else {
                format!("step {i} loss={}\n", loss(i, printed.clone()))
            };
            let row = format!("{{\"step\": {i}, \"loss\": {}}}\n", loss(i, written.clone()).replace("nan", "NaN"));
            run.step(&line, if i <= last_row { &row } else { "" });
        }
        run.since()
    };
    let nothing = RangeInclusive::new(1, 0);
    assert_eq!(since(nothing, 20..=99, 40).unwrap(), "step 20");
    assert_eq!(since(20..=99, 0..=0, 15).unwrap(), "step 20");
    assert_eq!([since(20..=99, 20..=20, 40), since(20..=20, 20..=99, 40)], [None, None]);
}

#[test]
fn a_pattern_makes_any_figure_the_loss() {
    let patterns = vec![("loss".to_owned(), metric_pattern(r"avr_loss=([\w.]+)").unwrap())];
    let mut named = Run::new(Hints { patterns, ..Hints::default() });
    let frame = |i| bar(i, &format!(", avr_loss={}", loss(i, 21..=999)));
    for step in 1..=40 {
        named.step(&frame(step), "");
    }
    assert_eq!((run(40, frame).since(), named.since().as_deref()), (None, Some("step 21")));
}

#[test]
fn warnings_at_irregular_steps_are_no_divergence_whatever_figures_they_have() {
    let warning = |step| format!("WARNING: skipping batch at step {step}: loss=nan grad_norm=nan\n");
    assert_eq!(run(30, |i| warning(i * i)).since(), None);
    // Every other gap is as long as the one before.
    assert_eq!(run(90, |i| warning(i / 4 * 10 + [0, 2, 4, 7][(i % 4) as usize])).since(), None);

    let from_first_step = run(14, |i| format!("step {} loss=nan grad_norm=nan\n", ((i - 1) * 50).max(1)));
    let in_epochs = run(30, |i| format!("Epoch {}/20 step {}/170 loss=nan\n", i.div_ceil(3), ((i - 1) % 3 + 1) * 50));
    assert_eq!([from_first_step, in_epochs].map(|run| run.since().unwrap()), ["step 1", "epoch 1, step 50"]);
}

#[test]
fn a_divergence_says_when_the_weights_were_last_shown_to_be_finite() {
    let second = |run: Run| run.found.unwrap().last_finite_at.map(|time| time.0 / 1000);
    assert_eq!(second(run(40, |i| format!("step {i}/99 loss={}\n", loss(i, 21..=99)))), Some(20));
    assert_eq!(second(run(12, |i| format!("step {i}/99 loss=nan\n"))), None);
    let stale_bar = run(700, |i| bar(i, &format!(", loss={}", loss(i - i % 50, 200..=999))));
    assert_eq!(second(stale_bar), Some(150));
    let trainer = |i| trainer_line(if i <= 6 { "0.6" } else { "0" }, if i <= 5 { "1.2" } else { "nan" }, i);
    assert_eq!(second(run(30, trainer)), Some(5));
}
