//! Where the runs of a sweep lie in its charts, and what the axes say. `top` and the pages only draw that.
#![expect(clippy::cast_precision_loss, reason = "a chart is far coarser than a float")]

mod axis;

pub use axis::{Axis, Tick};
use trainyard_model::api::{SweepReport, SweepRun, SweptParam};
use trainyard_model::curve::{GoalCurve, GoalPoint};
use trainyard_model::metrics::Number;
use trainyard_model::spec::{Direction, Goal};
use trainyard_model::{cut, joined};

const MAX_CATEGORY_TICKS: usize = 6;
/// The labels of the categories share this many characters.
const CATEGORY_LABEL_ROOM: usize = 42;

pub struct Chart<'a> {
    pub title: String,
    /// What a reader has to know of the axes.
    pub note: Option<String>,
    pub x_ticks: Vec<Tick>,
    pub y_ticks: Vec<Tick>,
    /// In the order in which to draw them, so that the leader lies on top.
    pub marks: Vec<Mark<'a>>,
}

/// The curve of a run, or its one point.
pub struct Mark<'a> {
    pub run: &'a SweepRun,
    /// Both coordinates are from 0 to 1, from the bottom left.
    pub points: Vec<(f64, f64)>,
}

impl<'a> Chart<'a> {
    /// The goal's curves, if any has a finite value.
    pub fn of_curves(report: &'a SweepReport) -> Option<Self> {
        let Goal { direction, metric } = report.summary.goal.as_ref()?;
        let curves: Vec<_> = report.runs.iter().filter_map(|run| Some((run, run.curve.as_ref()?))).collect();
        let values = curves.iter().flat_map(|(_, curve)| &curve.points).map(|point| point.1.0);
        let (y_axis, cut_off) = Axis::for_goal(values, *direction)?;

        // Runs of different lengths are judged at the same share of their own, so they are drawn so too.
        let lengths: Option<Vec<_>> = curves.iter().map(|(_, curve)| curve.length.filter(|&it| it > 0)).collect();
        let is_by_share = lengths.is_some_and(|lengths| lengths.iter().any(|&length| length != lengths[0]));
        let x_of = |curve: &GoalCurve, step: u64| match curve.length.filter(|_| is_by_share) {
            Some(length) => (100.0 * step as f64 / length as f64).min(100.0),
            None => step as f64,
        };
        let end_of = |curve: &GoalCurve| x_of(curve, curve.step().max(curve.length).unwrap_or(0));
        let x_axis = Axis::new(0.0, curves.iter().map(|(_, curve)| end_of(curve)).fold(1.0, f64::max), false);

        let mark = |&(run, curve): &(&'a SweepRun, &GoalCurve)| {
            let finite = curve.points.iter().filter(|point| point.1.0.is_finite());
            let place = |&GoalPoint(step, value): &GoalPoint| (x_axis.place(x_of(curve, step)), y_axis.place(value.0));
            Mark { run, points: finite.map(place).collect() }
        };
        Some(Self {
            title: format!("{metric} by {}", if is_by_share { "% of each run" } else { "step" }),
            note: note_on(y_axis, cut_off),
            x_ticks: x_axis.ticks(1.0),
            y_ticks: y_axis.ticks(0.0),
            marks: curves.iter().rev().map(mark).filter(|mark| !mark.points.is_empty()).collect(),
        })
    }

    /// Each run's best value of the goal against its value of `param`. A run that has gone wrong lies on the worse edge,
    /// however good it once was.
    pub fn of_param(report: &'a SweepReport, param: &SweptParam) -> Option<Self> {
        let Goal { direction, metric } = report.summary.goal.as_ref()?;
        let best_of = |run: &SweepRun| Some(run.score.filter(|_| !run.has_gone_wrong())?.best?.0);
        let (y_axis, cut_off) = Axis::for_goal(report.runs.iter().filter_map(best_of), *direction)?;
        let worse_edge = match direction {
            Direction::Lower => 1.0,
            Direction::Higher => 0.0,
        };
        let x_axis = ParamAxis::new(report, param);
        let mark = |run: &'a SweepRun| {
            let x = x_axis.place(run.params.get(&param.name)?)?;
            let y = if run.has_gone_wrong() { worse_edge } else { y_axis.place(best_of(run)?) };
            Some(Mark { run, points: vec![(x, y)] })
        };
        Some(Self {
            title: format!("best {metric} by {}", param.name),
            note: note_on(y_axis, cut_off),
            x_ticks: x_axis.ticks(),
            y_ticks: y_axis.ticks(0.0),
            marks: report.runs.iter().rev().filter_map(mark).collect(),
        })
    }
}

fn note_on(y_axis: Axis, cut_off: Option<Number>) -> Option<String> {
    let scale = y_axis.is_log().then(|| "log scale".to_owned());
    joined(scale.into_iter().chain(cut_off.map(|end| format!("cut off at {end}"))), ", ")
}

enum ParamAxis<'a> {
    Numbers { axis: Axis, min_step: f64 },
    Categories(Vec<&'a str>),
}

impl<'a> ParamAxis<'a> {
    fn new(report: &'a SweepReport, param: &SweptParam) -> Self {
        let mut values: Vec<_> =
            report.runs.iter().filter_map(|run| Some(run.params.get(&param.name)?.as_str())).collect();
        if let Some(range) = param.range {
            let are_whole = values.iter().all(|value| value.parse::<i64>().is_ok());
            return Self::Numbers { axis: Axis::new(range.low, range.high, range.log), min_step: are_whole.into() };
        }
        // Numbers go by their size, and before any text.
        let size = |value: &str| number(value).unwrap_or(f64::INFINITY);
        values.sort_by(|a, b| size(a).total_cmp(&size(b)).then(a.cmp(b)));
        values.dedup();
        Self::Categories(values)
    }

    fn place(&self, value: &str) -> Option<f64> {
        match self {
            Self::Numbers { axis, .. } => number(value).map(|value| axis.place(value)),
            Self::Categories(all) => {
                all.iter().position(|it| *it == value).map(|at| (at as f64 + 0.5) / all.len() as f64)
            }
        }
    }

    fn ticks(&self) -> Vec<Tick> {
        let all = match self {
            Self::Numbers { axis, min_step } => return axis.ticks(*min_step),
            Self::Categories(all) => all,
        };
        let tick = |value: &&str| {
            let mut label = (*value).to_owned();
            cut(&mut label, CATEGORY_LABEL_ROOM / all.len().min(MAX_CATEGORY_TICKS));
            Some(Tick { place: self.place(value)?, label })
        };
        all.iter().step_by(all.len().div_ceil(MAX_CATEGORY_TICKS).max(1)).filter_map(tick).collect()
    }
}

fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}
