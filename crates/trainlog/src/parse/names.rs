//! What the field calls things.

/// What a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Step,
    Epoch,
    TotalSteps,
    TotalEpochs,
    /// The training loss. Where a run prints several, the lowest rank counts.
    Loss(u8),
    /// A metric by its very name, which may therefore stand without `=` or `:`.
    Measure,
    Validation,
    /// A number that is no metric.
    Noise,
    Other,
}

/// `name` is in lower case.
pub(crate) fn role(name: &str) -> Role {
    match name {
        "step" | "steps" | "iter" | "it" | "itr" | "iteration" | "iterations" | "global_step" | "batch"
        | "batch_idx" | "update" | "num_updates" | "round" | "train_step" | "current_steps" | "train/global_step"
        | "_step" => Role::Step,
        "epoch" | "ep" | "train_epoch" | "train/epoch" | "current_epoch" => Role::Epoch,
        "total_steps" | "max_steps" | "max_iters" | "num_steps" | "max_train_steps" => Role::TotalSteps,
        "epochs" | "total_epochs" | "max_epochs" | "num_epochs" => Role::TotalEpochs,
        "loss" => Role::Loss(0),
        "lr" | "learning_rate" | "grad_norm" | "gnorm" => Role::Measure,
        "ts" | "timestamp" | "_timestamp" | "wall_time" | "v_num" | "pid" | "rank" | "local_rank" | "line" | "eta"
        | "cuda" | "device" => Role::Noise,
        _ => role_by_parts(name),
    }
}

fn role_by_parts(name: &str) -> Role {
    let (mut is_loss, mut is_error, mut is_measure, mut is_training, mut others) = (false, false, false, false, 0);
    let mut is_validating = false;
    for part in name.as_bytes().split(|byte| !byte.is_ascii_alphabetic()).filter(|part| part.len() > 1) {
        match part {
            _ if is_validation(part) => is_validating = true,
            b"scale" | b"scaler" | b"weight" | b"weights" | b"threshold" | b"coef" | b"lambda" | b"factor"
            | b"best" | b"min" | b"max" | b"target" | b"use" | b"type" | b"fn" | b"interval" | b"freq" | b"size"
            | b"split" => return Role::Other,
            b"loss" | b"logloss" | b"mlogloss" => is_loss = true,
            b"rmse" | b"mse" | b"mae" | b"learn" | b"nll" => is_error = true,
            b"acc" | b"accuracy" | b"ppl" | b"perplexity" | b"reward" | b"auc" | b"bleu" | b"wer" | b"top"
            | b"prec" => {
                is_measure = true;
            }
            b"train" | b"training" | b"tr" => is_training = true,
            // These say how the loss is averaged, not which part of it this is.
            b"step" | b"batch" | b"epoch" | b"avg" | b"avr" | b"average" | b"mean" | b"running" | b"total" | b"lm" => {}
            _ => others += 1,
        }
    }
    match () {
        () if is_validating => Role::Validation,
        () if is_loss && others == 0 && !is_error => Role::Loss(1),
        () if is_loss => Role::Loss(2),
        () if is_error && (is_training || name == "learn") => Role::Loss(3),
        () if is_measure || is_error => Role::Measure,
        () => Role::Other,
    }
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

/// Whether a line that begins with `word` looks back on a step, as `Best epoch: 2, loss: 0.9` does.
pub(super) fn is_looking_back(word: &[u8]) -> bool {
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
pub(super) fn is_chore(word: &[u8]) -> bool {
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
