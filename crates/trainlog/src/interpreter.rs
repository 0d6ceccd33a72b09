//! From records to a run's progress and points: the stages that a log and a metrics file have in common.

use crate::formats::{Figure, Format, Formats, Report, ScannedLine};
use crate::records::{Bar, Records};
use crate::run::{BarFrame, Origin, Run, Spot};
use crate::sink::Sink;

/// How many names a run may have that are taken for results on a single line's word.
const TRIAL_NAMES: usize = 32;

pub(crate) struct Interpreter {
    pub(crate) run: Run,
    formats: Formats<Origin>,
    line: ScannedLine,
    trial_names: usize,
}

impl Interpreter {
    pub(crate) fn new(run: Run) -> Self {
        Self { run, formats: Formats::default(), line: ScannedLine::default(), trial_names: TRIAL_NAMES }
    }

    /// Returns whether the record is a routine report, and so says nothing about a failure.
    pub(crate) fn read_line(&mut self, record: &str, origin: Origin, sink: &mut impl Sink) -> bool {
        self.line.scan(record);
        let format = self.formats.of_line(record, &self.line, false);
        let Some(period) = format.period() else {
            return read_in_format(format, &self.line.figures, &mut self.run, &mut self.trial_names, origin, sink);
        };
        let mut rest = record;
        while !rest.is_empty() {
            let text = rest;
            rest = self.line.scan_first(text, period);
            let format = self.formats.of_line(text, &self.line, false);
            read_in_format(format, &self.line.figures, &mut self.run, &mut self.trial_names, origin, sink);
        }
        true
    }

    pub(crate) fn read_bar(&mut self, bar: &Bar<'_>, records: &mut Records, origin: Origin, sink: &mut impl Sink) {
        let (record, purpose) = records.read_bar(bar);
        self.line.scan(record);
        let format = self.formats.of_line(record, &self.line, true);
        self.run.read_bar(&BarFrame { bar, purpose, shown: format.report(&self.line.figures), origin }, sink);
    }

    /// Returns the report of values that the user has named, in a file or by patterns.
    pub(crate) fn name_values(&mut self, values: &[(impl AsRef<str>, f64)]) -> (Report<'_>, &mut Run) {
        self.line.figures.clear();
        self.line.figures.extend(values.iter().map(|(_, value)| Figure::exact(*value)));
        let format = self.formats.of_names(values.iter().map(|(name, _)| name.as_ref()), &self.line.figures);
        (format.report(&self.line.figures), &mut self.run)
    }
}

fn read_in_format(
    format: &mut Format<Origin>,
    figures: &[Figure],
    run: &mut Run,
    trial_names: &mut usize,
    origin: Origin,
    sink: &mut impl Sink,
) -> bool {
    if !format.is_report(figures, run.expects_figures(), trial_names) {
        run.read_remark(&format.report(figures), origin.time);
        format.hold(figures, Origin { spot: Spot::Earlier(run.position()), ..origin });
        return false;
    }
    for (figures, origin) in format.take_held() {
        run.read_report(&format.report(&figures), origin, sink);
    }
    run.read_report(&format.report(figures), origin, sink);
    format.is_routine()
}
