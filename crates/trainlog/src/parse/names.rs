//! Recognising the usual names of counters and metrics.

/// What a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NameRole {
    Step,
    Epoch,
    TotalSteps,
    TotalEpochs,
    /// The training loss, with a precedence. If a run prints several, the lowest number wins.
    Loss(u8),
    /// A well-known metric, which is recognised even without `=` or `:`.
    Measure,
    Validation,
    /// A number that is not a metric, such as a pid.
    Noise,
    Other,
}

/// `name` must be in lower case.
pub(crate) fn role(name: &str) -> NameRole {
    match name {
        "step" | "steps" | "iter" | "it" | "itr" | "iteration" | "iterations" | "global_step" | "batch"
        | "batch_idx" | "update" | "num_updates" | "round" | "train_step" | "current_steps" | "train/global_step"
        | "_step" => NameRole::Step,
        "epoch" | "ep" | "train_epoch" | "train/epoch" | "current_epoch" => NameRole::Epoch,
        "total_steps" | "max_steps" | "max_iters" | "num_steps" | "max_train_steps" => NameRole::TotalSteps,
        "epochs" | "total_epochs" | "max_epochs" | "num_epochs" => NameRole::TotalEpochs,
        "loss" => NameRole::Loss(0),
        "lr" | "learning_rate" | "grad_norm" | "gnorm" => NameRole::Measure,
        "ts" | "timestamp" | "_timestamp" | "wall_time" | "v_num" | "pid" | "rank" | "local_rank" | "line" | "eta"
        | "cuda" | "device" => NameRole::Noise,
        _ => role_by_parts(name),
    }
}

fn role_by_parts(name: &str) -> NameRole {
    let mut is_validating = false;
    let mut is_loss = false;
    let mut is_error = false;
    let mut is_measure = false;
    let mut is_training = false;
    let mut other_words = 0;
    for part in name.as_bytes().split(|byte| !byte.is_ascii_alphabetic()).filter(|part| part.len() > 1) {
        match part {
            _ if is_validation(part) => is_validating = true,
            b"scale" | b"scaler" | b"weight" | b"weights" | b"threshold" | b"coef" | b"lambda" | b"factor"
            | b"best" | b"min" | b"max" | b"target" | b"use" | b"type" | b"fn" | b"interval" | b"freq" | b"size"
            | b"split" => return NameRole::Other,
            b"loss" | b"logloss" | b"mlogloss" => is_loss = true,
            b"rmse" | b"mse" | b"mae" | b"learn" | b"nll" => is_error = true,
            b"acc" | b"accuracy" | b"ppl" | b"perplexity" | b"reward" | b"auc" | b"bleu" | b"wer" | b"top"
            | b"prec" => {
                is_measure = true;
            }
            b"train" | b"training" | b"tr" => is_training = true,
            // These say how the loss is averaged, not which part of it this is.
            b"step" | b"batch" | b"epoch" | b"avg" | b"avr" | b"average" | b"mean" | b"running" | b"total" | b"lm" => {}
            _ => other_words += 1,
        }
    }
    if is_validating {
        NameRole::Validation
    } else if is_loss {
        NameRole::Loss(if other_words == 0 && !is_error { 1 } else { 2 })
    } else if is_error && (is_training || name == "learn") {
        NameRole::Loss(3)
    } else if is_measure || is_error {
        NameRole::Measure
    } else {
        NameRole::Other
    }
}

/// As much of `word` as fits in `buffer`, in lower case. It allocates nothing.
pub(super) fn lowercase_prefix<'a>(word: &[u8], buffer: &'a mut [u8]) -> &'a [u8] {
    for (to, from) in buffer.iter_mut().zip(word) {
        *to = from.to_ascii_lowercase();
    }
    &buffer[..word.len().min(buffer.len())]
}

pub(crate) fn is_validation(word: &[u8]) -> bool {
    matches!(
        word,
        b"val"
            | b"valid"
            | b"validation"
            | b"validate"
            | b"validating"
            | b"eval"
            | b"evaluation"
            | b"evaluating"
            | b"test"
            | b"testing"
            | b"dev"
    )
}

pub(super) fn is_training(word: &[u8]) -> bool {
    matches!(word, b"train" | b"training")
}

/// Whether a line that begins with `word` is about an earlier step, as `Best epoch: 2, loss: 0.9` is.
pub(super) fn refers_to_earlier_step(word: &[u8]) -> bool {
    matches!(
        word,
        b"best" | b"loaded" | b"loading" | b"restored" | b"restoring" | b"resumed" | b"resuming" | b"saved" | b"saving"
    )
}

/// Whether `word` and the word after it make one name, as in `val loss` and `learning rate`.
pub(super) fn begins_name(word: &str) -> bool {
    let word = word.as_bytes();
    is_validation(word)
        || is_training(word)
        || word.ends_with(b"'s")
        || matches!(
            word,
            b"loss"
                | b"lm"
                | b"learning"
                | b"grad"
                | b"global"
                | b"total"
                | b"avg"
                | b"average"
                | b"mean"
                | b"best"
                | b"min"
                | b"max"
                | b"running"
                | b"batch"
                | b"num"
        )
}

/// Whether a bar with `word` in its label is about something other than training.
pub(super) fn is_other_activity(word: &[u8]) -> bool {
    const STEMS: &[&[u8]] = &[
        b"preprocess",
        b"prepar",
        b"build",
        b"extract",
        b"encod",
        b"convert",
        b"resolv",
        b"index",
        b"sanity",
        b"download",
        b"upload",
        b"load",
        b"fetch",
        b"map",
        b"filter",
        b"writ",
        b"read",
        b"cach",
        b"sampl",
        b"generat",
        b"predict",
        b"tokeniz",
        b"sav",
        b"scan",
    ];
    is_validation(word) || STEMS.iter().any(|stem| word.starts_with(stem))
}
