//! What particular trainers mean by their rows, where the names alone would mislead.

use super::row::NamedValues;
use crate::formats::Meaning;

/// The first of these that a row has is its step. The last two are LLaMA-Factory's and Stable-Baselines3's.
const STEP_NAMES: [&str; 4] = ["step", "global_step", "current_steps", "time/total_timesteps"];

pub(super) enum Convention {
    Plain,
    /// Lightning counts epochs from 0, and gives a test the number of the epoch after the last.
    Lightning {
        is_testing: bool,
    },
    /// mmengine gives an evaluation the number of its epoch as `step`, and the names of the training's timers.
    Mmengine {
        training_step: f64,
    },
}

impl Convention {
    /// `folder` is the name of the folder that the file is in.
    pub(super) fn of_file(folder: &str, name: &str) -> Self {
        if folder.starts_with("version_") && (name == "metrics.csv" || name.contains("tfevents")) {
            Self::Lightning { is_testing: false }
        } else if folder == "vis_data" || name == "scalars.json" {
            Self::Mmengine { training_step: 0.0 }
        } else {
            Self::Plain
        }
    }

    /// Rewrites a row into plain names, with its step first.
    pub(super) fn apply(&mut self, values: &mut NamedValues) {
        remove_bookkeeping(values);
        let step = STEP_NAMES.iter().find_map(|wanted| values.iter().position(|(name, _)| name == wanted));
        let Some(step) = step else { return };
        values[..=step].rotate_right(1);
        "step".clone_into(&mut values[0].0);
        match self {
            Self::Plain => {}
            Self::Lightning { is_testing } => count_epoch_from_one(values, is_testing),
            Self::Mmengine { training_step } => place_evaluation(values, training_step),
        }
    }
}

/// Removes Lightning's placeholder for TensorBoard's table of settings, the constant size of the model, and LLaMA-Factory's
/// share of the steps that are done.
fn remove_bookkeeping(values: &mut NamedValues) {
    let is_llama_factory = values.iter().any(|(name, _)| name == "current_steps");
    values.retain(|(name, value)| match name.as_str() {
        "hp_metric" => value.total_cmp(&-1.0).is_ne(),
        "n_parameters" => false,
        "percentage" => !is_llama_factory,
        _ => true,
    });
}

/// In an event file the epoch has a row of its own, after the metrics that it belongs to.
fn count_epoch_from_one(values: &mut NamedValues, is_testing: &mut bool) {
    if let Some((name, _)) = values[1..].iter().find(|(name, _)| name != "epoch") {
        *is_testing = Meaning::of(name).contains(Meaning::TEST);
    }
    let Some(at) = values.iter().position(|(name, _)| name == "epoch") else { return };
    if *is_testing {
        values.remove(at);
    } else {
        values[at].1 += 1.0;
    }
}

fn place_evaluation(values: &mut NamedValues, training_step: &mut f64) {
    let is_training = values.iter().any(|(name, _)| name == "iter" || Meaning::of(name).contains(Meaning::OPTIMIZER));
    if is_training {
        *training_step = values[0].1;
    } else if *training_step > 0.0 {
        values[0].1 = values[0].1.max(*training_step);
        values.retain(|(name, _)| name != "time" && name != "data_time");
        for (name, _) in values {
            let meaning = Meaning::of(name);
            if meaning.contains(Meaning::LOSS) && !meaning.intersects(Meaning::PHASE) {
                name.insert_str(0, "val_");
            }
        }
    }
}
