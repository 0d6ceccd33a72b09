//! What the words in training logs mean. A name is judged by its parts, so `val/lossD_avg` needs no entry of its own.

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

        const COUNTER = Self::STEP.bits() | Self::EPOCH.bits() | Self::EPISODE.bits();
        const EVALUATION = Self::VALIDATION.bits() | Self::TEST.bits();
        const PHASE = Self::TRAIN.bits() | Self::EVALUATION.bits();
        const RESULT = Self::LOSS.bits() | Self::OBJECTIVE.bits() | Self::ERROR.bits() | Self::SCORE.bits();
    }
}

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

/// The longest part that [`lookup`] knows.
const MAX_PART: usize = 16;

impl Meaning {
    /// The meaning of a word, or of a name of several parts.
    pub(crate) fn of(word: &str) -> Self {
        if let Some(meaning) = lookup(word.as_bytes()) {
            return meaning;
        }
        if let Some(owner) = word.strip_suffix("'s") {
            return Self::of(owner);
        }
        // A logger names the source file and its line.
        if word.rsplit_once('.').is_some_and(|(_, extension)| matches!(extension, "py" | "cpp" | "cc" | "cu")) {
            return Self::NOISE;
        }
        if word.eq_ignore_ascii_case("e") {
            return Self::EPOCH;
        }
        let parts = word.as_bytes().split(|byte| !byte.is_ascii_alphanumeric()).filter(|part| !part.is_empty());
        let mut meaning = parts.map(of_part).collect::<Self>();
        if !word.is_ascii() {
            let known = FOREIGN_WORDS.iter().filter(|(part, _)| word.contains(part)).map(|(_, meaning)| *meaning);
            meaning =
                known.reduce(Self::union).map_or(meaning | Self::UNKNOWN, |known| known | (meaning - Self::UNKNOWN));
        }
        // `l_pix` and `L_total` are losses.
        if word.starts_with("l_") || word.starts_with("L_") {
            meaning = Self::LOSS | Self::of(&word[2..]);
        }
        // Only a word by itself has a part in the grammar.
        let grammar = Self::FILLER | Self::PREPOSITION | Self::ENDED | Self::UNIT | Self::CURRENT | Self::INDEX;
        if word.is_ascii() { meaning - grammar - Self::ELSEWHERE } else { meaning - grammar }
    }
}

/// A part may be numbered, as `acc5` is, or be several words, as `trainLoss` and `valacc` are.
fn of_part(part: &[u8]) -> Meaning {
    if let Some(meaning) = lookup(part) {
        return meaning;
    }
    let letters = part.iter().position(u8::is_ascii_digit).unwrap_or(part.len());
    if letters < part.len() {
        return Meaning::UNKNOWN | if letters > 0 { of_part(&part[..letters]) } else { Meaning::empty() };
    }
    let is_boundary = |&at: &usize| {
        let begins_word = part[at - 1].is_ascii_lowercase() || part.get(at + 1).is_some_and(u8::is_ascii_lowercase);
        part[at].is_ascii_uppercase() && begins_word
    };
    let before = |suffix: &[u8]| part.len().checked_sub(suffix.len()).filter(|&at| part[at..] == *suffix);
    let boundary = (1..part.len())
        .find(is_boundary)
        .or_else(|| [b"loss", &b"acc"[..], b"iou", b"auc"].into_iter().find_map(before));
    match boundary {
        Some(at) => lookup(&part[..at]).unwrap_or(Meaning::UNKNOWN) | of_part(&part[at..]),
        None => Meaning::UNKNOWN,
    }
}

#[rustfmt::skip]
fn lookup(part: &[u8]) -> Option<Meaning> {
    use Meaning as M;
    let mut buffer = [0; MAX_PART];
    let lowercase = buffer.get_mut(..part.len())?;
    lowercase.copy_from_slice(part);
    lowercase.make_ascii_lowercase();
    Some(match &*lowercase {
        b"step" | b"iter" | b"it" | b"itr" | b"iteration" | b"batch" | b"minibatch" | b"update" | b"round" | b"timestep"
        | b"timesteps" | b"globalstep" | b"gstep" => M::STEP,
        b"steps" | b"iters" | b"iterations" | b"batches" | b"updates" | b"rounds" => M::STEP | M::PLURAL,
        b"epoch" | b"ep" | b"epo" | b"epoc" | b"epoca" | b"epoche" => M::EPOCH,
        b"epochs" | b"epoches" => M::EPOCH | M::PLURAL,
        b"episode" => M::EPISODE,
        b"episodes" => M::EPISODE | M::PLURAL,
        b"total" | b"tot" | b"whole" | b"combined" => M::TOTAL,

        b"train" | b"training" | b"tr" | b"trn" => M::TRAIN,
        b"val" | b"valid" | b"validation" | b"validate" | b"validating" | b"vali" | b"vld" | b"eval" | b"evaluation"
        | b"evaluate" | b"evaluating" | b"dev" | b"holdout" => M::VALIDATION,
        b"test" | b"testing" | b"tst" | b"te" => M::TEST,

        b"loss" | b"losses" | b"logloss" | b"mlogloss" | b"perdida" | b"perte" | b"verlust" => M::LOSS,
        b"cost" | b"objective" | b"xent" | b"nll" | b"ce" | b"bce" | b"crossentropy" | b"cross-entropy" | b"cross_entropy" => M::OBJECTIVE,
        b"learn" => M::OBJECTIVE | M::TRAIN,
        b"rmse" | b"mse" | b"mae" => M::ERROR,
        b"acc" | b"accuracy" | b"accu" | b"acc1" | b"top" | b"prec" | b"precision" | b"recall" | b"f1" | b"fscore" | b"auc"
        | b"auroc" | b"aucpr" | b"ap" | b"map" | b"iou" | b"miou" | b"dice" | b"dsc" | b"psnr" | b"ssim" | b"fid" | b"ppl"
        | b"perplexity" | b"bpc" | b"bpb" | b"bleu" | b"rouge" | b"cider" | b"wer" | b"cer" | b"eer" | b"ndcg" | b"mrr"
        | b"hr" | b"hit" | b"hits" | b"mape" | b"r2" | b"err" | b"score" | b"reward" | b"rewards" | b"rew" | b"return"
        | b"returns" | b"success" | b"kappa" | b"pearson" | b"spearman" => M::SCORE,
        b"lr" | b"learning" | b"grad" | b"gnorm" => M::OPTIMIZER,
        b"time" | b"timing" | b"timer" | b"elapsed" | b"remaining" | b"duration" | b"runtime" | b"took" | b"latency"
        | b"speed" | b"throughput" | b"fps" | b"tps" | b"wps" | b"ups" | b"ips" | b"tflops" | b"mfu" | b"mem" | b"memory"
        | b"allocated" | b"reserved" | b"dt" => M::RESOURCE,
        b"s" | b"ms" | b"us" | b"sec" | b"secs" | b"second" | b"seconds" | b"mins" | b"minutes" | b"hours" | b"gb" | b"mb"
        | b"gib" | b"mib" => M::RESOURCE | M::UNIT,
        b"scale" | b"scaler" | b"weight" | b"weights" | b"threshold" | b"thresh" | b"thres" | b"coef" | b"coeff" | b"lambda"
        | b"factor" | b"use" | b"type" | b"fn" | b"interval" | b"freq" | b"frequency" | b"size" | b"split" | b"ratio"
        | b"warmup" | b"decay" | b"patience" | b"seed" | b"dropout" | b"drop" | b"eps" | b"momentum" | b"workers" | b"dim"
        | b"accumulation" | b"save" | b"logging" | b"print" | b"limit" | b"skipped" | b"overflow" | b"bad" | b"resume"
        | b"start" | b"stop" | b"stopping" | b"params" | b"parameters" => M::SETTING,
        b"best" | b"lowest" | b"highest" => M::BEST,
        b"min" | b"max" | b"minimum" | b"maximum" => M::EXTREME,
        b"class" | b"category" | b"label" | b"image" | b"sample" | b"case" | b"file" | b"layer" | b"video" | b"shard" => M::ITEM,
        b"ts" | b"timestamp" | b"wall_time" | b"v_num" | b"pid" | b"rank" | b"local_rank" | b"line" | b"eta" | b"cuda"
        | b"gpu" | b"device" | b"dtype" | b"grad_fn" | b"fold" | b"trial" | b"run" | b"node" | b"worker" | b"client"
        | b"version" | b"port" | b"stage" => M::NOISE,

        b"at" | b"from" | b"for" | b"after" | b"to" | b"until" | b"on" | b"before" | b"since" => M::FILLER | M::PREPOSITION,
        b"the" | b"an" | b"of" | b"in" | b"is" | b"was" | b"are" | b"with" | b"and" | b"over" | b"th" | b"set" | b"dataset"
        | b"phase" | b"result" | b"results" | b"metric" | b"metrics" | b"stats" | b"summary" | b"info" | b"debug"
        | b"warning" | b"tensor" | b"tf.tensor" | b"array" | b"np.float32" | b"np.float64" | b"or" | b"reached" => M::FILLER,
        b"images" | b"samples" | b"examples" | b"data" | b"model" | b"network" => M::SUBJECT,
        b"num" | b"number" | b"idx" | b"index" | b"id" | b"no" | b"nr" | b"i" | b"count" => M::INDEX,
        b"done" | b"finished" | b"complete" | b"completed" | b"end" | b"ended" => M::FILLER | M::ENDED,
        b"current" | b"cur" | b"curr" | b"now" => M::FILLER | M::CURRENT,
        b"per" | b"each" | b"every" | b"this" => M::EACH,
        b"saving" | b"saved" | b"loading" | b"loaded" | b"load" | b"restoring" | b"restored" | b"resuming" | b"resumed"
        | b"improved" | b"improve" | b"decreased" | b"increased" | b"previous" => M::ELSEWHERE,
        // These say how a figure is averaged or counted, and not which figure it is.
        b"avg" | b"avr" | b"ave" | b"average" | b"averaged" | b"mean" | b"running" | b"moving" | b"smooth" | b"smoothed"
        | b"reduced" | b"overall" | b"all" | b"sum" | b"lm" | b"main" | b"global" | b"trainer" | b"n"
        | b"mini" | b"env" => M::empty(),
        _ => return None,
    })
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
