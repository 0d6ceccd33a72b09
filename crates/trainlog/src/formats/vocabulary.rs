//! What the words in training logs mean. A name is judged by its parts, so `val/lossD_avg` needs no entry of its own.

use std::collections::HashMap;
use std::sync::LazyLock;

use foldhash::fast::FixedState;

bitflags::bitflags! {
    /// What a word says. A word such as `avg`, which changes nothing about a name's role, has no flag.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Meaning: u32 {
        const STEP = 1;
        const EPOCH = 1 << 1;
        const EPISODE = 1 << 2;
        /// The counter's name is in the plural, so it may be a total.
        const PLURAL = 1 << 3;
        const TOTAL = 1 << 4;

        const TRAIN = 1 << 5;
        const VALIDATION = 1 << 6;
        const TEST = 1 << 7;

        const LOSS = 1 << 8;
        /// A measure that is the loss in a run that names none, such as `xent`.
        const OBJECTIVE = 1 << 9;
        /// A measure that is the loss only if it is also called the training's, such as `rmse`.
        const ERROR = 1 << 10;
        const SCORE = 1 << 11;
        /// A figure of the optimizer, which only a training step has.
        const OPTIMIZER = 1 << 12;
        /// Time, speed or memory.
        const RESOURCE = 1 << 13;
        const SETTING = 1 << 14;
        const BEST = 1 << 15;
        /// `min` or `max`.
        const EXTREME = 1 << 16;
        /// One of many things that a line may report on, such as a class.
        const ITEM = 1 << 17;
        /// A number that is never a metric, such as a pid.
        const NOISE = 1 << 18;
        const UNKNOWN = 1 << 19;

        /// A word that is no part of a name.
        const FILLER = 1 << 20;
        /// A filler that makes a counter part of a sentence, as in `stopping at epoch 3`.
        const PREPOSITION = 1 << 21;
        /// The rest of the line is not about the current step, as after `saved` or `improved`.
        const ELSEWHERE = 1 << 22;
        /// `per` or `every`, after which `epoch` is no counter.
        const EACH = 1 << 23;
        /// Something has ended, so the line is no heading.
        const ENDED = 1 << 24;
        const CURRENT = 1 << 25;
        /// A unit of time or size.
        const UNIT = 1 << 26;
        /// A word that adds nothing after a counter's name, as in `batch no. 5`.
        const INDEX = 1 << 27;
        /// A word that adds nothing to a result's name, as in `accuracy on test images`.
        const SUBJECT = 1 << 28;
        /// A word that adds nothing to a counter's name, but may single out one loss of several.
        const SCOPE = 1 << 29;

        const COUNTER = Self::STEP.bits() | Self::EPOCH.bits() | Self::EPISODE.bits();
        const EVALUATION = Self::VALIDATION.bits() | Self::TEST.bits();
        const PHASE = Self::TRAIN.bits() | Self::EVALUATION.bits();
        /// Only a word by itself has these, and no part of a name.
        const GRAMMAR = Self::FILLER.bits() | Self::PREPOSITION.bits() | Self::ENDED.bits() | Self::UNIT.bits()
            | Self::CURRENT.bits();
        const RESULT = Self::LOSS.bits() | Self::OBJECTIVE.bits() | Self::ERROR.bits() | Self::SCORE.bits();
    }
}

/// The known words, in lower case.
const WORDS: &[(Meaning, &str)] = &[
    (Meaning::STEP, "step iter it itr iteration batch minibatch update round timestep timesteps globalstep gstep"),
    (Meaning::STEP.union(Meaning::PLURAL), "steps iters iterations batches updates rounds frames"),
    (Meaning::EPOCH, "epoch ep epo epoc epoca epoche"),
    (Meaning::EPOCH.union(Meaning::PLURAL), "epochs epoches"),
    (Meaning::EPISODE, "episode"),
    (Meaning::EPISODE.union(Meaning::PLURAL), "episodes"),
    (Meaning::TOTAL, "total tot whole combined"),
    (Meaning::TRAIN, "train training tr trn"),
    (
        Meaning::VALIDATION,
        "val valid validation validate validating vali vld eval evaluation evaluate evaluating dev holdout heldout",
    ),
    (Meaning::TEST, "test testing tst te"),
    (Meaning::LOSS, "loss perdida perte verlust"),
    (Meaning::OBJECTIVE, "cost objective xent nll ce bce crossentropy cross-entropy cross_entropy"),
    (Meaning::OBJECTIVE.union(Meaning::TRAIN), "learn"),
    (Meaning::LOSS.union(Meaning::UNKNOWN), "logloss mlogloss losses"),
    (Meaning::ERROR, "rmse mse mae"),
    (
        Meaning::SCORE,
        "acc accuracy accu acc1 top prec precision recall f1 fscore auc auroc aucpr ap map iou miou dice dsc psnr \
         ssim fid ppl perplexity bpc bpb bleu rouge cider wer cer eer ndcg mrr hr hit hits mape r2 err score reward \
         rewards rew return returns success kappa pearson spearman",
    ),
    (Meaning::OPTIMIZER, "lr learning grad gnorm"),
    (
        Meaning::RESOURCE,
        "time timing timer elapsed remaining duration runtime took latency speed throughput fps tps wps ups ips \
         tflops mfu mem memory allocated reserved dt",
    ),
    (Meaning::RESOURCE.union(Meaning::UNIT), "s ms us sec secs second seconds mins minutes hours gb mb gib mib"),
    (
        Meaning::SETTING,
        "scale scaler weight weights threshold thresh thres coef coeff lambda factor use type fn interval freq \
         frequency size split ratio warmup decay patience seed dropout drop eps momentum workers dim accumulation \
         save logging print limit skipped overflow bad resume start stop stopping params parameters",
    ),
    (Meaning::BEST, "best lowest highest"),
    (Meaning::EXTREME, "min max minimum maximum"),
    (Meaning::ITEM, "class category label image sample case file layer video shard"),
    (
        Meaning::NOISE,
        "ts timestamp wall_time v_num pid rank local_rank line eta cuda gpu device dtype grad_fn fold trial run \
         node worker client version port stage",
    ),
    (Meaning::FILLER.union(Meaning::PREPOSITION), "at from for after to until on before since"),
    (
        Meaning::FILLER,
        "the an of in is was are with and over th set dataset phase result results metric metrics stats summary \
         info debug warning tensor tf.tensor array np.float32 np.float64 or reached has so far",
    ),
    (Meaning::SUBJECT, "images samples examples data model network"),
    (Meaning::INDEX, "num number idx index id no nr i count"),
    (Meaning::FILLER.union(Meaning::ENDED), "done finished complete completed end ended"),
    (Meaning::FILLER.union(Meaning::CURRENT), "current cur curr now"),
    (Meaning::EACH, "per each every this"),
    (
        Meaning::ELSEWHERE,
        "saving saved loading loaded load restoring restored resuming resumed improved improve decreased increased \
         previous reducing adjusting",
    ),
    (Meaning::SCOPE, "global main smooth"),
    // These say how a figure is averaged or counted, and not which figure it is.
    (
        Meaning::empty(),
        "avg avr ave average averaged mean running moving smoothed reduced overall all sum lm \
         trainer n mini env",
    ),
];

/// These are looked for inside a word that is not all ASCII, since Chinese has no spaces and `É` has two cases.
const FOREIGN_WORDS: [(&str, Meaning); 18] = [
    ("损失", Meaning::LOSS),
    ("손실", Meaning::LOSS),
    ("rdida", Meaning::LOSS),
    ("准确", Meaning::SCORE),
    ("正确率", Meaning::SCORE),
    ("精度", Meaning::SCORE),
    ("训练", Meaning::TRAIN),
    ("验证", Meaning::VALIDATION),
    ("测试", Meaning::TEST),
    ("轮", Meaning::EPOCH),
    ("迭代", Meaning::STEP),
    ("最佳", Meaning::BEST),
    ("保存", Meaning::ELSEWHERE),
    ("学习率", Meaning::OPTIMIZER),
    ("时", Meaning::RESOURCE),
    ("poca", Meaning::EPOCH),
    ("poque", Meaning::EPOCH),
    ("поха", Meaning::EPOCH),
];

/// A word longer than this is a path or a hash.
const MAX_WORD_LENGTH: usize = 64;

impl Meaning {
    /// The meaning of a word, or of a name of several parts.
    pub(crate) fn of(word: &str) -> Self {
        if let Some(meaning) = lookup(word.as_bytes()) {
            return meaning;
        }
        if word.len() > MAX_WORD_LENGTH {
            return Self::UNKNOWN;
        }
        if word.len() > 1 && word.bytes().all(|byte| byte.is_ascii_lowercase()) {
            return of_compound(word.as_bytes()) - Self::GRAMMAR - Self::ELSEWHERE;
        }
        if let Some(owner) = word.strip_suffix("'s") {
            return Self::of(owner);
        }
        // A logger names the source file and its line.
        if [".py", ".cpp", ".cc", ".cu"].iter().any(|extension| word.ends_with(extension)) {
            return Self::NOISE;
        }
        if word.eq_ignore_ascii_case("e") {
            return Self::EPOCH;
        }
        let parts = word.as_bytes().split(|byte| !byte.is_ascii_alphanumeric()).filter(|part| !part.is_empty());
        let mut meaning = parts.map(of_part).collect::<Self>();
        if !word.is_ascii() {
            let known = FOREIGN_WORDS.iter().filter(|(part, _)| word.contains(part)).map(|(_, meaning)| *meaning);
            meaning = (meaning - Self::UNKNOWN) | known.collect();
            meaning.set(Self::UNKNOWN, meaning.is_empty());
        }
        // `l_pix` and `L_total` are losses.
        if word.starts_with("l_") || word.starts_with("L_") {
            meaning = Self::LOSS | Self::of(&word[2..]);
        }
        if word.is_ascii() { meaning - Self::GRAMMAR - Self::ELSEWHERE } else { meaning - Self::GRAMMAR }
    }
}

/// Whether a word is a path, a hash or a key. No name has one, also since a secret in lower case would not be found again.
pub(super) fn is_opaque(word: &str) -> bool {
    let is_random = |part: &[u8]| {
        part.len() >= 16 && [u8::is_ascii_digit, u8::is_ascii_uppercase].iter().all(|kind| part.iter().any(kind))
    };
    let mut parts = word.as_bytes().split(|byte| !byte.is_ascii_alphanumeric());
    word.len() > MAX_WORD_LENGTH || (word.len() >= 16 && parts.any(is_random))
}

fn of_part(part: &[u8]) -> Meaning {
    lookup(part).unwrap_or_else(|| of_unknown_part(part))
}

/// A part may be numbered, as `acc5` is, or be several words, as `trainLoss` is.
fn of_unknown_part(part: &[u8]) -> Meaning {
    if let Some(letters) = part.iter().position(u8::is_ascii_digit) {
        return Meaning::UNKNOWN | if letters > 0 { of_part(&part[..letters]) } else { Meaning::empty() };
    }
    let is_boundary = |&at: &usize| {
        let begins_word = || part[at - 1].is_ascii_lowercase() || part.get(at + 1).is_some_and(u8::is_ascii_lowercase);
        part[at].is_ascii_uppercase() && begins_word()
    };
    match (1..part.len()).find(is_boundary) {
        Some(at) => lookup(&part[..at]).unwrap_or(Meaning::UNKNOWN) | of_part(&part[at..]),
        None => of_compound(part),
    }
}

/// Some names are run together with no mark: `valacc`, `testloss`, `giou`.
fn of_compound(part: &[u8]) -> Meaning {
    let (first, last) = match part {
        [first @ .., b'l', b'o', b's', b's'] => (first, Meaning::LOSS),
        [first @ .., b'a', b'c' | b'u', b'c'] | [first @ .., b'i', b'o', b'u'] => (first, Meaning::SCORE),
        _ => return Meaning::UNKNOWN,
    };
    lookup(first).unwrap_or(Meaning::UNKNOWN) | last
}

fn lookup(part: &[u8]) -> Option<Meaning> {
    static KNOWN: LazyLock<HashMap<u128, Meaning, FixedState>> = LazyLock::new(|| {
        let entries = WORDS.iter().flat_map(|&(meaning, words)| words.split(' ').map(move |word| (word, meaning)));
        entries.filter_map(|(word, meaning)| Some((key_of(word.as_bytes())?, meaning))).collect()
    });
    KNOWN.get(&key_of(part)?).copied()
}

/// Packs a short word into one number, in which the two cases of a letter are equal.
fn key_of(part: &[u8]) -> Option<u128> {
    let mut bytes = [0; 16];
    bytes.get_mut(..part.len())?.copy_from_slice(part);
    Some(u128::from_le_bytes(bytes) | u128::from_le_bytes([0x20; 16]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_means_what_its_parts_do() {
        let cases = [
            ("val/loss_avg", Meaning::VALIDATION | Meaning::LOSS),
            ("trainAccuracy", Meaning::TRAIN | Meaning::SCORE),
            ("testloss", Meaning::TEST | Meaning::LOSS),
            ("CTCLoss", Meaning::UNKNOWN | Meaning::LOSS),
            ("loss2", Meaning::UNKNOWN | Meaning::LOSS),
            ("l_pix", Meaning::UNKNOWN | Meaning::LOSS),
            ("mAP50-95", Meaning::UNKNOWN | Meaning::SCORE),
            ("验证集损失", Meaning::VALIDATION | Meaning::LOSS),
            ("test.py", Meaning::NOISE),
        ];
        for (name, meaning) in cases {
            assert_eq!(Meaning::of(name), meaning, "{name}");
        }
    }
}
