//! The part that a figure plays in its line, as far as its name and place tell.

use super::vocabulary::Meaning;

/// Which data a figure was measured on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Train,
    Validation,
    Test,
    /// An evaluation that the log does not name. It is told from the training by its place and length.
    Unnamed,
    /// The figure may sum up the training's pass, or be an evaluation's.
    Unknown,
}

/// The names of the fields whose value says which data a whole record is about.
const PHASE_FIELDS: [&str; 9] = ["split", "phase", "mode", "stage", "set", "subset", "dataset", "partition", "type"];

impl Phase {
    /// The phase that a word names, if it says nothing else.
    pub(crate) fn of_word(word: &str) -> Option<Self> {
        Some(Meaning::of(word)).filter(|meaning| Meaning::PHASE.contains(*meaning)).and_then(Self::named_by)
    }

    /// The phase in a field such as `split=val`.
    pub(crate) fn of_field(name: &str, value: &str) -> Option<Self> {
        let last_part = name.rsplit(['_', '/']).next()?;
        PHASE_FIELDS.iter().any(|field| field.eq_ignore_ascii_case(last_part)).then(|| Self::of_word(value))?
    }

    pub(crate) fn named_by(meaning: Meaning) -> Option<Self> {
        let phases =
            [(Meaning::VALIDATION, Self::Validation), (Meaning::TEST, Self::Test), (Meaning::TRAIN, Self::Train)];
        phases.into_iter().find(|(word, _)| meaning.contains(*word)).map(|(_, phase)| phase)
    }

    /// What goes before a name that does not say its phase.
    pub(crate) fn prefix(self) -> &'static str {
        match self {
            Self::Train => "",
            Self::Validation => "val_",
            Self::Test => "test_",
            Self::Unnamed => "eval_",
            Self::Unknown => "summary_",
        }
    }

    pub(crate) fn is_evaluation(self) -> bool {
        self != Self::Train
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Counter(Counted, Wording),
    /// A whole number or a fraction with no known name. It may turn out to be a counter.
    Bare(Place),
    Loss(LossKind),
    Score,
    Optimizer,
    Resource,
    Setting,
    /// The best or an extreme of some metric, which may be from an earlier step.
    Best,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Counted {
    Steps,
    Epochs,
    Episodes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wording {
    /// `step 3`.
    Plain,
    /// `at step 3`.
    InSentence,
    /// `steps: 3`, which may be a counter or a total.
    Plural,
    /// `total_steps: 3`, which is a total unless it rises.
    Total,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// `[3]`, `Train: 3`, or `3:` at the start of a line.
    SetApart,
    Loose,
}

/// The kinds are in the order in which they stand for the run's loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LossKind {
    /// `total_loss`.
    Total,
    /// `loss` or `train_loss`.
    Whole,
    /// `avg_loss` or `train_loss_epoch`.
    Mean,
    /// `box_loss`, which is the whole only in a run that has no other.
    Component,
    /// `train_rmse`, which is the loss only in a run that names none.
    Objective,
}

impl Role {
    /// The role of a metric. `text` is its name.
    pub(super) fn of_metric(name: Meaning, phase: Option<Phase>, text: &str) -> Self {
        // In `speed_loss` and `mAP_s` the other part only says which one it is.
        let is_result = name.intersects(Meaning::LOSS | Meaning::ERROR | Meaning::SCORE);
        let name = if is_result && name.contains(Meaning::RESOURCE) {
            (name - Meaning::RESOURCE) | Meaning::UNKNOWN
        } else {
            name
        };
        let says_mean = || ["avg", "avr", "ave", "mean", "running", "smooth"].iter().any(|word| text.contains(word));
        // A loss `over all epochs` is no more the current one than the best is.
        let is_of_whole_run = name.contains(Meaning::EPOCH | Meaning::PLURAL | Meaning::LOSS);
        let is_objective = (name.contains(Meaning::OBJECTIVE) && !name.contains(Meaning::UNKNOWN))
            || (name.contains(Meaning::ERROR) && phase == Some(Phase::Train));
        if name.contains(Meaning::BEST)
            || is_of_whole_run
            || (name.contains(Meaning::EXTREME) && name.intersects(Meaning::RESULT))
        {
            Self::Best
        } else if name.contains(Meaning::SETTING) {
            Self::Setting
        } else if name.contains(Meaning::LOSS) {
            let says_how =
                Meaning::LOSS | Meaning::PHASE | Meaning::TOTAL | Meaning::COUNTER | Meaning::PLURAL | Meaning::EACH;
            Self::Loss(match name {
                _ if !says_how.contains(name) => LossKind::Component,
                _ if text.len() > "loss".len() && says_mean() || name.contains(Meaning::EPOCH) => LossKind::Mean,
                _ if name.contains(Meaning::TOTAL) => LossKind::Total,
                _ => LossKind::Whole,
            })
        } else if name.contains(Meaning::RESOURCE) || name == Meaning::SUBJECT {
            Self::Resource
        } else if name.contains(Meaning::OPTIMIZER) {
            Self::Optimizer
        } else if is_objective {
            Self::Loss(LossKind::Objective)
        } else if name.intersects(Meaning::RESULT) {
            Self::Score
        } else {
            Self::Other
        }
    }

    /// The role of a counter whose name ends in `word`, after words that mean `before`. `None` if that is no counter.
    pub(super) fn of_counter(word: &str, before: Meaning) -> Option<Self> {
        // `time/iterations` is a counter in a section, and `time/step` a rate.
        let (section, name) = word.rsplit_once('/').unwrap_or(("", word));
        let meaning = Meaning::of(name);
        let is_rate = !section.is_empty()
            && Meaning::of(section).intersects(Meaning::RESOURCE | Meaning::RESULT)
            && !meaning.intersects(Meaning::PLURAL | Meaning::TOTAL);
        let allowed = Meaning::COUNTER
            | Meaning::INDEX
            | Meaning::SCOPE
            | Meaning::PLURAL
            | Meaning::TOTAL
            | Meaning::EXTREME
            | Meaning::PHASE;
        if !meaning.intersects(Meaning::COUNTER)
            || !allowed.contains(meaning)
            || is_rate
            || before.contains(Meaning::EACH)
        {
            return None;
        }
        let counted = match meaning {
            _ if meaning.contains(Meaning::STEP) => Counted::Steps,
            _ if meaning.contains(Meaning::EPOCH) => Counted::Epochs,
            _ => Counted::Episodes,
        };
        let whole_name = meaning | before;
        let is_total = whole_name.contains(Meaning::EXTREME)
            || (whole_name.contains(Meaning::TOTAL) && !name.to_ascii_lowercase().ends_with("timesteps"));
        let wording = match whole_name {
            _ if meaning.contains(Meaning::PLURAL) && whole_name.intersects(Meaning::EVALUATION) => return None,
            _ if is_total => Wording::Total,
            _ if meaning.contains(Meaning::PLURAL) => Wording::Plural,
            _ if before.contains(Meaning::PREPOSITION) => Wording::InSentence,
            _ => Wording::Plain,
        };
        Some(Self::Counter(counted, wording))
    }

    pub(crate) fn is_metric(self) -> bool {
        !matches!(self, Self::Counter(..) | Self::Bare(_))
    }

    /// Whether the figure says how well the model does.
    pub(crate) fn is_result(self) -> bool {
        matches!(self, Self::Loss(_) | Self::Score | Self::Other)
    }
}
