//! Taking in the lines that are no bars.

use trainyard_model::Timestamp;

use super::counter::{Evidence, Shape, Sighting};
use super::divergence::LossSource;
use super::epochs::EpochSource;
use super::evaluation::Batch;
use super::points::PointPlace;
use super::steps::StepVerdict;
use super::{Origin, Run, Spot, Stage};
use crate::formats::{Contents, Count, Counted, Phase, PrintedEpoch, PrintedStep, Report, Role};
use crate::sink::Sink;

impl Run {
    /// Reads a line that is no report. It may still announce an epoch or an evaluation, or state a total.
    pub(crate) fn read_remark(&mut self, remark: &Report<'_>, time: Timestamp) {
        if self.stage == Stage::Setup {
            self.stated_total = remark.stated(Counted::Steps).or(self.stated_total);
            self.epochs.stated = remark.stated(Counted::Epochs).or(self.epochs.stated);
        }
        let is_heading = remark.layout.may_be_heading && remark.metrics().all(|metric| metric.role == Role::Resource);
        match remark.layout.phase.filter(|_| is_heading) {
            Some(phase) if phase.is_evaluation() => return self.headings.open(phase),
            Some(_) => self.end_evaluation(),
            // Before the training, most lines that mention the validation are about its data.
            None if self.stage == Stage::Setup && !self.headings.has_result() => self.headings.close(),
            None => {}
        }
        if !remark.is_empty() {
            let may_count = |epoch: &PrintedEpoch| is_heading && (!epoch.is_doubtful || epoch.figure.value <= 1.0);
            self.epochs.last_heading = remark.epoch().filter(may_count);
        }
        if self.stage != Stage::Summary && self.see_epoch(remark, EpochSource::Mention, time) == Some(true) {
            self.find_epoch_bar();
            self.headings.announces_epoch = is_heading;
        }
    }

    pub(crate) fn read_report(&mut self, report: &Report<'_>, origin: Origin, sink: &mut impl Sink) {
        let contents = report.layout.contents;
        if report.is_given() {
            self.epochs.other_total = report.total_epochs().or(self.epochs.other_total);
        }
        if report.withdraws_epoch() {
            self.epochs.forget();
        }
        self.follow_stage(report, contents);
        match contents.only_evaluation() {
            Some(phase) => self.read_evaluation(report, phase, origin, sink),
            None => self.read_unmarked(report, contents, origin, sink),
        }
    }

    fn follow_stage(&mut self, report: &Report<'_>, contents: Contents) {
        if let Some(name) = report.layout.dialect.run_seconds {
            self.stage = Stage::Summary;
            if let Some(seconds) = report.metrics().find(|metric| metric.name == name) {
                self.steps.credit_duration(seconds.value);
            }
        } else if self.stage == Stage::Summary && contents.has_loss && report.metrics().any(|it| it.name == "loss") {
            self.stage = Stage::Training;
        }
    }

    /// Reads a report that does not say that it is an evaluation's. Its place in the log may.
    fn read_unmarked(&mut self, report: &Report<'_>, contents: Contents, origin: Origin, sink: &mut impl Sink) {
        if contents.has_loss && report.epoch().is_none() {
            self.epochs.confirm_heading();
            self.begin_unprinted_epoch(report, origin.time);
        }
        let fraction_before = self.epochs.printed_fraction;
        let Some(is_new_epoch) = self.see_epoch(report, EpochSource::Training, origin.time) else { return };
        if is_new_epoch {
            self.find_epoch_bar();
        }
        let step = report.step();
        let batch = step.map(|step| step.count);
        let may_be_evaluation = contents.evaluation.is_none() && !contents.says_training && !report.is_given();
        let heading = match batch {
            _ if !may_be_evaluation => None,
            Some(batch) if self.batches.goes_on(report.template, batch) => self.headings.current(),
            Some(batch) if self.steps.may_continue(batch) => None,
            None if !contents.has_own_result => None,
            None if self.loss.value().is_none() && self.headings.is_outlasted_by(report.template) => None,
            _ => self.headings.phase_of(report.template),
        };
        if let Some(phase) = heading {
            return self.send_evaluation(report, phase, batch.map(Batch::in_line), self.place(origin), sink);
        }

        let verdict = step.map(|step| self.see_step(&self.line_sighting(step, report, contents, origin), origin));
        let position = match verdict {
            Some(StepVerdict::Echo) => return,
            Some(StepVerdict::Evaluation) => {
                return self.send_evaluation(
                    report,
                    Phase::Unnamed,
                    batch.map(Batch::in_line),
                    self.place(origin),
                    sink,
                );
            }
            Some(StepVerdict::Current(position, _)) => Some(position),
            Some(StepVerdict::Epochs) => {
                self.see_bare_epoch(batch, origin.time);
                None
            }
            None if may_be_evaluation && contents.has_whole_loss && self.is_beside_training(report) => {
                self.steps.credit_loss(false, origin.spot, &self.epochs);
                return self.points.send_report(report, Some(Phase::Unknown), self.place(origin), sink);
            }
            _ => None,
        };
        self.begin();
        self.headings.announces_epoch = is_new_epoch && !contents.has_own_result;
        if contents.has_loss || contents.says_training || is_new_epoch || verdict.is_some_and(StepVerdict::has_moved) {
            self.end_evaluation();
        }
        if self.headings.current().is_none() {
            self.headings.note_training(report.template);
        }
        if contents.has_loss && self.stage != Stage::Summary {
            if step.is_none() && !is_new_epoch {
                self.steps.credit_loss(self.epochs.printed_fraction != fraction_before, origin.spot, &self.epochs);
            }
            self.see_loss(report, position.is_some());
            self.watch_loss(report, self.loss_source(report, position, origin.spot), position, origin.time);
        }
        let place = if position.is_some() { PointPlace::at(position, origin.time) } else { self.place(origin) };
        self.points.send_report(report, None, place, sink);
    }

    fn loss_source(&self, report: &Report<'_>, position: Option<u64>, spot: Spot) -> LossSource {
        let has_bar = self.counter().is_some_and(|counter| counter.shape == Shape::Bar);
        match position {
            Some(_) => LossSource::LineWithStep,
            // One of the user's patterns has found it in a frame of the bar.
            None if report.is_given() && spot == Spot::Apart && has_bar => LossSource::Bar,
            None => LossSource::LineWithoutStep,
        }
    }

    /// Where epochs are printed at their end, the training's usual line begins the next.
    fn begin_unprinted_epoch(&mut self, report: &Report<'_>, time: Timestamp) {
        let is_usual = self.epochs.are_printed_late && self.headings.is_training_format(report.template);
        if is_usual && self.epochs.begin_next() {
            self.note_new_epoch(time);
        }
    }

    fn see_bare_epoch(&mut self, count: Option<Count>, time: Timestamp) {
        let changes = self.epochs.changes;
        if let Some(count) = count {
            self.epochs.see_bare(count);
        }
        if self.epochs.changes != changes {
            self.note_new_epoch(time);
        }
    }

    /// Where the training has a loss with its step or epoch, another with neither may sum up those or an evaluation.
    fn is_beside_training(&self, report: &Report<'_>) -> bool {
        report.epoch().is_none()
            && !self.headings.is_training_format(report.template)
            && self.loss.value().is_some()
            && self.loss_has_counter
            && !self.steps.is_crowded()
    }

    /// Reads a report whose results are all marked as an evaluation's.
    fn read_evaluation(&mut self, report: &Report<'_>, phase: Phase, origin: Origin, sink: &mut impl Sink) {
        // An evaluation before the training is often at `epoch 0`, also in a run that counts from 1.
        let counts = self.stage != Stage::Setup || report.epoch().is_some_and(|epoch| epoch.figure.value > 0.0);
        if counts && self.see_epoch(report, EpochSource::Evaluation, origin.time) == Some(true) {
            self.find_epoch_bar();
        }
        let mut batch = None;
        let mut place = self.place(origin);
        if let Some(step) = report.step() {
            let seen = self.line_sighting(step, report, Contents::default(), origin);
            let agreement = if self.counter().is_some() { self.steps.agree(&seen) } else { None };
            let verdict = match agreement {
                None if self.steps.counts_epochs(&seen) => StepVerdict::Epochs,
                None if self.counts_batches(step, report) => StepVerdict::Evaluation,
                None => self.see_step(&seen, origin),
                Some(verdict) => verdict,
            };
            match verdict {
                StepVerdict::Current(position, _) => place = PointPlace::at(Some(position), origin.time),
                StepVerdict::Evaluation => batch = Some(Batch::in_line(step.count)),
                _ => {}
            }
        }
        self.send_evaluation(report, phase, batch, place, sink);
    }

    /// The counter in an evaluation's line is either the training's step, or its own batch.
    fn counts_batches(&self, step: PrintedStep, report: &Report<'_>) -> bool {
        let follows_phase = step.phase.is_some_and(Phase::is_evaluation);
        let is_behind = self.counter().is_some_and(|leader| step.count.at < leader.count.at);
        if step.count.of.is_none() {
            return is_behind || (follows_phase && (step.name.is_none() || !report.has_results()));
        }
        let has_other_total = self.counter().is_some_and(|leader| leader.count.of != step.count.of);
        follows_phase || is_behind || has_other_total || report.epoch().is_some()
    }

    fn line_sighting(&self, step: PrintedStep, report: &Report<'_>, contents: Contents, origin: Origin) -> Sighting {
        let has_results = report.has_results();
        Sighting {
            shape: Shape::Line(step.name),
            count: step.count,
            speaker: origin.speaker,
            evidence: match step.count.of {
                Some(of) if Some(of) == self.given_total => Evidence::Given,
                _ if contents.has_loss => Evidence::Training,
                // Where the loss has a counter of its own, an unknown one without a loss numbers classes or files.
                _ if !step.is_plain && self.loss_has_counter => Evidence::None,
                _ if has_results || step.is_plain || report.is_given() => Evidence::Reports,
                _ => Evidence::Guess,
            },
            shows_loss: contents.has_loss,
            says_training: contents.says_training,
            has_epoch: report.epoch().is_some(),
            is_open: !contents.has_loss && step.is_plain,
        }
    }
}
