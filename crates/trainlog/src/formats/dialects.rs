//! The conventions of particular trainers that cannot be inferred from a log. Everything else is learned from the run.

use super::vocabulary::Meaning;

/// What a format's author has meant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Dialect {
    pub(crate) epochs: EpochCounting,
    /// The line is the summary after the training, and its loss the mean over the whole run. This field of it has the
    /// training's seconds.
    pub(crate) run_seconds: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum EpochCounting {
    #[default]
    Unknown,
    /// The original counts from 0, and some copies of it from 1. So this only decides for a run that was resumed.
    UsuallyFromZero,
    /// Epochs count from 0, and the total is the number of the last.
    FromZeroToLast,
    /// The figure is the number of epochs that are done, also where it happens to be whole.
    Fractional,
}

/// Each dialect, after the name that marks a line as written in it.
const DIALECTS: [(&str, Dialect); 3] = [
    // Lightning's bars.
    ("v_num", Dialect { epochs: EpochCounting::FromZeroToLast, run_seconds: None }),
    // The `MetricLogger` of torchvision's references, DETR, DeiT and MAE.
    ("max_mem", Dialect { epochs: EpochCounting::UsuallyFromZero, run_seconds: None }),
    // The Hugging Face Trainer.
    ("train_runtime", Dialect { epochs: EpochCounting::Fractional, run_seconds: Some("train_runtime") }),
];

/// The same, after a piece of text.
const DIALECTS_BY_TEXT: [(&str, Dialect); 2] = [
    // Transformers 5 quotes its figures, and prints 5.0 as `5`.
    ("', 'epoch': '", Dialect { epochs: EpochCounting::Fractional, run_seconds: None }),
    // timm.
    ("/s)  LR: ", Dialect { epochs: EpochCounting::UsuallyFromZero, run_seconds: None }),
];

/// The lines of pycocotools differ only in numbers. These are the names of those that detectors are ranked by.
const COCO_LINES: [(&str, &str); 2] =
    [("(AP) @[ IoU=0.50:0.95 | area=   all", "val_AP"), ("(AP) @[ IoU=0.50      | area=   all", "val_AP50")];

/// TensorFlow's Estimator gives its evaluation as `Saving dict for global step 9: accuracy = 0.9`.
const IDIOMS: [(&str, &str, Meaning); 1] = [("Saving", "dict", Meaning::VALIDATION)];

/// Lines that begin so repeat figures that were current earlier.
const ECHOES: [&str; 2] = ["wandb:", "COMET "];

impl Dialect {
    pub(super) fn marked_by(name: &str) -> Option<Self> {
        DIALECTS.iter().find(|(mark, _)| *mark == name).map(|(_, dialect)| *dialect)
    }

    pub(super) fn of_text(text: &str) -> Self {
        DIALECTS_BY_TEXT.iter().find(|(mark, _)| text.contains(mark)).map(|(_, dialect)| *dialect).unwrap_or_default()
    }
}

/// After this line, timm lists its best epochs again, as indented JSON.
pub(crate) fn begins_recap(line: &str) -> bool {
    line == "--result"
}

/// Returns the name and the value in a line of a fixed text. The value is empty for a line that is to be passed over.
pub(crate) fn fixed_line(text: &str) -> Option<(&'static str, &str)> {
    if ECHOES.iter().any(|echo| text.starts_with(echo)) {
        return Some(("", ""));
    }
    let (head, value) = text.split_at_checked(text.len().checked_sub("0.000".len())?)?;
    if !(head.ends_with("] = ") || head.ends_with("] = -")) || !head.contains("@[ IoU=") {
        return None;
    }
    let is_measured = !head.ends_with('-');
    let known = COCO_LINES.iter().find(|(line, _)| is_measured && head.contains(line));
    Some(known.map_or(("", ""), |(_, name)| (name, value)))
}

/// What two words mean together, where that is not what the first means alone.
pub(super) fn idiom(word: &str, next: &str) -> Option<Meaning> {
    IDIOMS.iter().find(|idiom| (idiom.0, idiom.1) == (word, next)).map(|idiom| idiom.2)
}
