//! The curves of a sweep, and beside them its goal against as many parameters as fit.

use ratatui::Frame;
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Position, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::symbols::Marker;
use ratatui::widgets::Widget;
use ratatui::widgets::canvas::{self, Canvas, Context};
use trainyard_model::JobId;
use trainyard_model::api::{SweepReport, SweepRun};
use trainyard_phrases::chart::{Chart, Mark};
use trainyard_phrases::{RunPhrases, Tone};

use crate::commands::top::spans::{plain, rule};

const MIN_CHART_COLUMNS: u16 = 48;

/// How a run is drawn. A later one covers an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Look {
    Stopped,
    GoneWrong,
    Ranked,
    Leader,
    Selected,
}

impl Look {
    fn of(run: &SweepRun, selected: Option<JobId>) -> Self {
        match run.rank {
            Some(1) => Self::Leader,
            _ if selected == Some(run.id) => Self::Selected,
            Some(_) => Self::Ranked,
            None if run.tone() == Tone::Bad => Self::GoneWrong,
            None => Self::Stopped,
        }
    }

    fn style(self) -> Style {
        match self {
            Self::Stopped => Style::new().dim(),
            Self::GoneWrong => Style::new().red().dim(),
            Self::Ranked => Style::new().cyan(),
            Self::Leader => Style::new().green().bold(),
            Self::Selected => Style::new().magenta().bold(),
        }
    }
}

/// `first_param` counts round and round the sweep's parameters.
pub(super) fn draw(
    frame: &mut Frame<'_>,
    area: Rect,
    report: &SweepReport,
    first_param: usize,
    selected: Option<JobId>,
) {
    let params = &report.params;
    let shown = usize::from(area.width / MIN_CHART_COLUMNS).saturating_sub(1).max(1).min(params.len());
    let areas = Layout::horizontal(vec![Fill(1); shown + 1]).spacing(2).split(area);
    let buffer = frame.buffer_mut();
    if let Some(chart) = Chart::of_curves(report) {
        let plot = draw_axes(buffer, areas[0], &chart);
        draw_curves(buffer, plot, &chart.marks, selected);
    }
    for (param, &area) in params.iter().cycle().skip(first_param).zip(&areas[1..]) {
        if let Some(chart) = Chart::of_param(report, param) {
            let plot = draw_axes(buffer, area, &chart);
            draw_dots(buffer, plot, &chart.marks, selected);
        }
    }
}

/// Returns the area that is left for the marks.
fn draw_axes(buffer: &mut Buffer, area: Rect, chart: &Chart<'_>) -> Rect {
    let [title_area, body, x_labels] = Layout::vertical([Length(1), Fill(1), Length(1)]).areas(area);
    let note = chart.note.iter().map(|note| format!(" {note}").dim());
    rule([plain(&chart.title).bold()].into_iter().chain(note).collect(), area.width).render(title_area, buffer);

    let label_width = chart.y_ticks.iter().map(|tick| tick.label.len()).max().unwrap_or(0);
    let [y_labels, line, plot] =
        Layout::horizontal([Length(label_width.try_into().unwrap_or(0)), Length(1), Fill(1)]).areas(body);
    for row in line.rows() {
        "│".dim().render(row, buffer);
    }
    for tick in &chart.y_ticks {
        let y = cell_at(plot, (0.0, tick.place)).y;
        format!("{:>label_width$}┤", tick.label).dim().render(Rect { y, height: 1, ..y_labels.union(line) }, buffer);
    }

    // A label that would touch the one before it is left out.
    let mut free_from = x_labels.x;
    for tick in &chart.x_ticks {
        let label = plain(&tick.label).dim();
        let width = u16::try_from(label.width()).unwrap_or(u16::MAX);
        let centred = cell_at(plot, (tick.place, 0.0)).x.saturating_sub(width / 2);
        let x = centred.min(x_labels.right().saturating_sub(width));
        if x >= free_from {
            label.render(Rect { x, width, ..x_labels }, buffer);
            free_from = x + width + 1;
        }
    }
    plot
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
fn cell_at(plot: Rect, (x, y): (f64, f64)) -> Position {
    let offset = |share: f64, cells: u16| ((share * f64::from(cells)) as u16).min(cells.saturating_sub(1));
    Position::new(plot.x + offset(x, plot.width), plot.y + offset(1.0 - y, plot.height))
}

/// A canvas knows only colours, and a dim line has none. So each look has a canvas of its own.
fn draw_curves(buffer: &mut Buffer, plot: Rect, marks: &[Mark<'_>], selected: Option<JobId>) {
    for look in [Look::Stopped, Look::GoneWrong, Look::Ranked, Look::Leader, Look::Selected] {
        let paint = |context: &mut Context<'_>| {
            for Mark { points, .. } in marks.iter().filter(|mark| Look::of(mark.run, selected) == look) {
                for (&(x1, y1), &(x2, y2)) in points.iter().zip(points.iter().skip(1).chain(points.last())) {
                    context.draw(&canvas::Line::new(x1, y1, x2, y2, Color::Reset));
                }
            }
        };
        let mut layer = Buffer::empty(plot);
        let canvas = Canvas::default().marker(Marker::Braille).x_bounds([0.0, 1.0]).y_bounds([0.0, 1.0]);
        canvas.paint(paint).render(plot, &mut layer);
        for position in plot.positions().filter(|&position| layer[position].symbol() != " ") {
            put(buffer, position, layer[position].symbol(), look);
        }
    }
}

fn draw_dots(buffer: &mut Buffer, plot: Rect, marks: &[Mark<'_>], selected: Option<JobId>) {
    let mut marks: Vec<_> = marks.iter().map(|mark| (Look::of(mark.run, selected), mark)).collect();
    marks.sort_by_key(|&(look, _)| look);
    for (look, Mark { run, points }) in marks {
        let symbol = match run.rank {
            Some(1) => "◆",
            Some(_) => "●",
            None if run.has_gone_wrong() => "×",
            None => "○",
        };
        for &point in points {
            put(buffer, cell_at(plot, point), symbol, look);
        }
    }
}

fn put(buffer: &mut Buffer, position: Position, symbol: &str, look: Look) {
    if let Some(cell) = buffer.cell_mut(position) {
        cell.reset();
        cell.set_symbol(symbol).set_style(look.style());
    }
}
