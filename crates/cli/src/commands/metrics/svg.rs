//! A figure as an SVG file that needs no style sheet, so that it looks the same in a browser and in a paper.
#![expect(clippy::cast_precision_loss, reason = "a figure has few rows")]

use std::fmt::Write as _;

use maud::{Markup, html};
use trainyard_model::spec::Direction;
use trainyard_phrases::chart::Axis;

use super::curve::{Curve, Point, XAxis};
use crate::output::{escape_controls, shorten};

/// Okabe and Ito's colours, which readers with a colour blindness can tell apart, without their pale yellow.
const COLOURS: [&str; 7] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"];
const GREY: &str = "#b0b0b0";
const DASHES: &str = "5 3";

const PANEL_WIDTH: f64 = 480.0;
const PANEL_HEIGHT: f64 = 320.0;
/// The frame of a chart within its panel.
const LEFT: f64 = 72.0;
const TOP: f64 = 14.0;
const WIDTH: f64 = 392.0;
const HEIGHT: f64 = 260.0;
const ROW_HEIGHT: f64 = 18.0;
const MARGIN: f64 = 16.0;
/// About what a letter or a digit takes.
const CHARACTER_WIDTH: f64 = 6.6;
const MAX_LABEL: usize = 110;
const MAX_AXIS_TITLE: usize = 30;

pub(super) struct Figure {
    /// The best comes first.
    pub(super) lines: Vec<Line>,
    pub(super) panels: Vec<Panel>,
    pub(super) notes: Vec<String>,
}

/// A job or a group.
pub(super) struct Line {
    pub(super) label: String,
    /// This is never cut off, since it says what has gone wrong.
    pub(super) remark: Option<String>,
    /// It has succeeded, or still may.
    pub(super) is_sound: bool,
}

pub(super) struct Panel {
    pub(super) metric: String,
    pub(super) direction: Option<Direction>,
    pub(super) x_axis: XAxis,
    /// One for each of the figure's lines.
    pub(super) curves: Vec<Curve>,
}

#[derive(Clone, Copy)]
struct Stroke {
    colour: &'static str,
    is_dashed: bool,
}

impl Stroke {
    fn draw(self, path: &str) -> Markup {
        let width = if self.colour == GREY { 1.0 } else { 1.8 };
        html! {
            path d=(path) fill="none" stroke=(self.colour) stroke-width=(width)
                stroke-dasharray=[self.is_dashed.then_some(DASHES)] {}
        }
    }
}

impl Figure {
    pub(super) fn svg(&self) -> String {
        let stroke = |(at, line): (usize, &Line)| Stroke {
            colour: COLOURS.get(at).copied().unwrap_or(GREY),
            is_dashed: !line.is_sound,
        };
        let strokes: Vec<_> = self.lines.iter().enumerate().map(stroke).collect();
        let rows = self.rows_below(&strokes);
        let columns = self.panels.len().min(2);
        let longest_row = rows.iter().map(|(_, text)| text.chars().count()).max().unwrap_or(0);
        let width = (columns as f64 * PANEL_WIDTH).max(LEFT + longest_row as f64 * CHARACTER_WIDTH).ceil();
        let panels_height = self.panels.len().div_ceil(columns) as f64 * PANEL_HEIGHT;
        let height = panels_height + rows.len() as f64 * ROW_HEIGHT + MARGIN;
        let svg = html! {
            svg xmlns="http://www.w3.org/2000/svg" width=(width) height=(height) viewBox={ "0 0 " (width) " " (height) }
                font-family="Helvetica, Arial, sans-serif" font-size="12" stroke-linejoin="round" {
                rect width="100%" height="100%" fill="white" {}
                clipPath #frame { rect width=(WIDTH) height=(HEIGHT) {} }
                @for (at, panel) in self.panels.iter().enumerate() {
                    @let left = (at % columns) as f64 * PANEL_WIDTH + LEFT;
                    @let top = (at / columns) as f64 * PANEL_HEIGHT + TOP;
                    g transform={ "translate(" (left) " " (top) ")" } { (panel.draw(&strokes)) }
                }
                @for (at, (stroke, text)) in rows.iter().enumerate() {
                    g transform={ "translate(" (MARGIN) " " (panels_height + (at as f64 + 1.0) * ROW_HEIGHT) ")" } {
                        @if let Some(stroke) = stroke {
                            (stroke.draw("M0,-4h24"))
                            text x="32" { (text) }
                        } @else {
                            text fill="#555555" { (text) }
                        }
                    }
                }
            }
        };
        // XML has no way to write these two.
        svg.into_string().replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}") + "\n"
    }

    /// The legend, and then the notes.
    fn rows_below(&self, strokes: &[Stroke]) -> Vec<(Option<Stroke>, String)> {
        let mut rows = Vec::new();
        for (Line { label, remark, .. }, &stroke) in self.lines.iter().zip(strokes).take(COLOURS.len()) {
            let remark = remark.as_ref().map(|remark| format!(", {remark}")).unwrap_or_default();
            rows.push((Some(stroke), shorten(&escape_controls(label), MAX_LABEL) + &remark));
        }
        for (is_dashed, what) in [(false, "more"), (true, "more that were stopped, failed or diverged")] {
            let count = strokes.iter().skip(COLOURS.len()).filter(|stroke| stroke.is_dashed == is_dashed).count();
            if count > 0 {
                rows.push((Some(Stroke { colour: GREY, is_dashed }), format!("{count} {what}")));
            }
        }
        if self.panels.iter().any(|panel| panel.is_cut_off(strokes)) {
            rows.push((None, "Some values lie beyond the frame.".to_owned()));
        }
        rows.extend(self.notes.iter().map(|note| (None, escape_controls(note))));
        rows
    }
}

impl Panel {
    fn draw(&self, strokes: &[Stroke]) -> Markup {
        let last_x =
            self.curves.iter().filter_map(|curve| curve.points.last()).map(|point| point.x).fold(1.0, f64::max);
        let x_axis = Axis::new(0.0, last_x, false);
        let y_axis = self.y_axis(strokes);
        let place = |x, y| (x_axis.place(x) * WIDTH, (1.0 - y_axis.place_beyond_frame(y)) * HEIGHT);
        let scale = if y_axis.is_log() { " (log scale)" } else { "" };
        html! {
            @for tick in y_axis.ticks(0.0) {
                @let y = format!("{:.1}", (1.0 - tick.place) * HEIGHT);
                line x2=(WIDTH) y1=(y) y2=(y) stroke="#e8e8e8" {}
                text x="-6" y=(y) dy="4" text-anchor="end" { (tick.label) }
            }
            @for tick in x_axis.ticks(1.0) {
                @let x = format!("{:.1}", tick.place * WIDTH);
                line x1=(x) x2=(x) y2=(HEIGHT) stroke="#e8e8e8" {}
                text x=(x) y=(HEIGHT + 16.0) text-anchor="middle" { (tick.label) }
            }
            g clip-path="url(#frame)" {
                // The best lies on top.
                @for (curve, &stroke) in self.curves.iter().zip(strokes).rev() {
                    @for stretch in curve.points.split(|point| !point.y.is_finite()) {
                        (draw_stretch(stretch, stroke, place))
                    }
                }
            }
            rect width=(WIDTH) height=(HEIGHT) fill="none" stroke="#555555" {}
            text x=(WIDTH / 2.0) y=(HEIGHT + 34.0) text-anchor="middle" {
                @if self.x_axis == XAxis::Step { "step" } @else { "report" }
            }
            text transform={ "translate(-58 " (HEIGHT / 2.0) ") rotate(-90)" } text-anchor="middle" {
                (shorten(&escape_controls(&self.metric), MAX_AXIS_TITLE)) (scale)
            }
        }
    }

    fn is_cut_off(&self, strokes: &[Stroke]) -> bool {
        let axis = self.y_axis(strokes);
        let mut values = self.curves.iter().flat_map(|curve| &curve.points).map(|point| point.y);
        values.any(|y| y.is_finite() && !(0.0..=1.0).contains(&axis.place_beyond_frame(y)))
    }

    /// The axis has all of the best line, and at least the best value of each line in the legend.
    fn y_axis(&self, strokes: &[Stroke]) -> Axis {
        let extremes = |curve: &Curve| {
            let edges = |&Point { y, spread, .. }: &Point| [-1.0, 1.0].map(|side| y + side * spread.unwrap_or(0.0));
            curve.points.iter().flat_map(edges).collect::<Vec<_>>()
        };
        let best =
            self.curves.iter().zip(strokes).find(|(curve, stroke)| !stroke.is_dashed && !curve.points.is_empty());
        let mut kept = best.map(|(curve, _)| extremes(curve)).unwrap_or_default();
        let cost = |value: &f64| self.direction.unwrap_or(Direction::Lower).cost(*value);
        for curve in self.curves.iter().take(COLOURS.len()) {
            let finite = curve.points.iter().map(|point| point.y).filter(|y| y.is_finite());
            kept.extend(finite.min_by(|a, b| cost(a).total_cmp(&cost(b))));
        }
        Axis::for_metric(self.curves.iter().flat_map(extremes), &kept, self.direction)
    }
}

/// Draws points that have no gap between them.
fn draw_stretch(points: &[Point], stroke: Stroke, place: impl Fn(f64, f64) -> (f64, f64)) -> Markup {
    let outline = |corners: &mut dyn Iterator<Item = (f64, f64)>| {
        corners.map(|(x, y)| place(x, y)).fold("M".to_owned(), |mut path, (x, y)| {
            // Writing to a string cannot fail.
            let _ = write!(path, "{x:.1},{y:.1} ");
            path
        })
    };
    let edge = |side: f64| {
        points.iter().filter_map(move |it| Some((it.x, it.y + side * it.spread.filter(|it| it.is_finite())?)))
    };
    let has_band = edge(1.0).next().is_some() && stroke.colour != GREY;
    html! {
        @if let [Point { x, y, .. }] = *points {
            @if has_band { (stroke.draw(&outline(&mut edge(1.0).chain(edge(-1.0))))) }
            @let (x, y) = place(x, y);
            circle cx=(format!("{x:.1}")) cy=(format!("{y:.1}")) r="3" fill=(stroke.colour) {}
        } @else if !points.is_empty() {
            @if has_band {
                path d=(outline(&mut edge(1.0).chain(edge(-1.0).rev()))) fill=(stroke.colour) fill-opacity="0.18" {}
            }
            (stroke.draw(&outline(&mut points.iter().map(|point| (point.x, point.y)))))
        }
    }
}
