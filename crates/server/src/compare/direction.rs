//! Whether a metric is better when it is lower or higher, as far as the words in its name tell.

use trainyard_model::spec::Direction;

const LOWER_WORDS: &str = "err error errors merror perplexity ppl mse mae rmse rmsle msle mape smape nll ce bce xent \
    crossentropy kl kld wer cer eer fid kid fvd lpips bpb bpc bpd brier ece epe hausdorff cost latency regret";
const HIGHER_WORDS: &str = "accu accuracies prec precision recall sensitivity specificity f1 fscore fmeasure auroc \
    aucpr auprc ap ar map dsc jaccard pq psnr ssim msssim snr sdr pesq stoi rouge rougel rougelsum meteor cider chrf \
    em ndcg mrr hr hit hits r2 reward rewards rew return returns success kappa mcc matthews pearson pearsonr \
    spearman spearmanr fitness scores top1 top3 top5 top10";
/// These also end longer words, as in `valacc`, `miou` and `sacrebleu`.
const HIGHER_ENDINGS: [&str; 7] = ["acc", "accuracy", "auc", "iou", "dice", "bleu", "score"];
/// After a result's name, these make it a setting or a statistic of that result, as in `loss_scale` and `reward_std`.
const QUALIFIERS: &str = "scale scaler weight coef coeff lambda factor threshold thresh std stddev var variance \
    norm count len length rejected";
/// A language without spaces has its words anywhere in a name.
const LOWER_PARTS: [&str; 7] = ["loss", "cross_entropy", "cross-entropy", "损失", "손실", "verlust", "rdida"];
const HIGHER_PARTS: [&str; 4] = ["exact_match", "准确", "正确率", "精度"];

pub(crate) fn of_name(name: &str) -> Option<Direction> {
    let words = words_of(name);
    let mut after_result = words.iter().skip_while(|word| of_word(word).is_none()).skip(1);
    let ends_as_result = words.last().is_some_and(|word| of_word(word).is_some());
    if !ends_as_result && after_result.any(|word| is_among(QUALIFIERS, word)) {
        return None;
    }
    let lowercase = name.to_lowercase();
    let says = |direction| words.iter().any(|word| of_word(word) == Some(direction));
    let has_part = |parts: &[&str]| parts.iter().any(|part| lowercase.contains(part));
    // A group called `time` also holds speeds and counters, as in `time/fps`.
    let is_time = words_of(name.rsplit('/').next().unwrap_or(name)).iter().any(|word| word == "time");
    // A word for the lower goes first, since `dice_loss`, `top1_err` and `fid_score` have both.
    if says(Direction::Lower) || has_part(&LOWER_PARTS) || is_time {
        Some(Direction::Lower)
    } else if says(Direction::Higher) || has_part(&HIGHER_PARTS) {
        Some(Direction::Higher)
    } else {
        // `l_pix` is a loss.
        lowercase.trim_start_matches("val_").starts_with("l_").then_some(Direction::Lower)
    }
}

/// A word may be numbered, as `acc5` and `map50` are.
fn of_word(word: &str) -> Option<Direction> {
    let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
    if stem.contains("loss") || is_among(LOWER_WORDS, stem) {
        return Some(Direction::Lower);
    }
    let has_ending = HIGHER_ENDINGS.iter().any(|ending| stem.ends_with(ending));
    (has_ending || is_among(HIGHER_WORDS, word) || is_among(HIGHER_WORDS, stem)).then_some(Direction::Higher)
}

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

/// Returns the words in lower case. `valPSNR` is two words, and `mIoU`, which is known as it stands, is one.
fn words_of(name: &str) -> Vec<String> {
    let mut words = Vec::new();
    for part in name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|part| !part.is_empty()) {
        let bytes = part.as_bytes();
        let is_known = of_word(&part.to_lowercase()).is_some() && !part.to_lowercase().contains("loss");
        let begins_word =
            |&at: &usize| !is_known && bytes[at].is_ascii_uppercase() && !bytes[at - 1].is_ascii_uppercase();
        let mut start = 0;
        for end in (1..part.len()).filter(begins_word).chain([part.len()]) {
            words.push(part[start..end].to_lowercase());
            start = end;
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_direction(names: &str, direction: Option<Direction>) {
        for name in names.split_whitespace() {
            assert_eq!(of_name(name), direction, "{name}");
        }
    }

    #[test]
    fn losses_and_errors_are_best_at_their_lowest() {
        let names = "loss val/loss_avg Loss/train CTCLoss mlogloss loss2 dice_loss loss_iou scale_loss reward_loss l_pix \
            top1_err val_error eval_wer valCER perplexity ppl FID fid_score rmse cross_entropy time epoch_time 验证集损失";
        assert_direction(names, Some(Direction::Lower));
    }

    #[test]
    fn scores_are_best_at_their_highest() {
        let names = "acc val_acc1 Acc@5 valacc trainAccuracy Accuracy/val eval_f1 macroF1 roc_auc metrics/mAP50-95(B) \
            coco/bbox_mAP_l val_map50 mIoU valIoU mDice valPSNR sacrebleu rougeL rollout/ep_rew_mean episodic_return \
            reward score top5 ndcg@10 eval_exact_match weighted_f1";
        assert_direction(names, Some(Direction::Higher));
    }

    #[test]
    fn settings_statistics_and_unknown_names_have_no_direction() {
        let names = "eval_runtime grad_norm lr learning_rate epoch eval_samples_per_second time/fps loss_scale lossScale \
            kl_coef reward_std rewards/rejected score_threshold top_k ep_len_mean gpu_mem entropy drift 42 é";
        assert_direction(names, None);
    }
}
