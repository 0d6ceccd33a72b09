//! A line chart in Braille dots, each character two dots wide and four high.

use trainyard_model::metrics::{Number, Series};

const LABEL_WIDTH: usize = 9;
const BLANK_BRAILLE: u32 = 0x2800;
/// The bit of each dot in a Braille character, by row and then by column.
const DOTS: [[u32; 2]; 4] = [[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]];

/// A position in dots from the top left, before it is rounded.
#[derive(Clone, Copy)]
struct DotPosition {
    x: f64,
    y: f64,
}

/// Returns the lines of a chart that is `columns` wide: `rows` of curve, and two for the axis. Without steps, the points
/// are evenly spaced.
#[expect(clippy::cast_precision_loss)]
pub(crate) fn draw(series: &Series, columns: usize, rows: usize) -> Vec<String> {
    let (Some(low), Some(high)) = (series.min, series.max) else { return Vec::new() };
    let by_step = series.points.iter().all(|point| point.step.is_some());
    let x_of = |index: usize| match series.points[index].step {
        Some(step) if by_step => step as f64,
        _ => index as f64,
    };
    let first = (0..series.points.len()).map(x_of).fold(f64::MAX, f64::min);
    let last = (0..series.points.len()).map(x_of).fold(0.0, f64::max);

    let width = columns.saturating_sub(LABEL_WIDTH + 2).max(10);
    let mut cells = vec![vec![BLANK_BRAILLE; width]; rows];
    let mut previous: Option<DotPosition> = None;
    for (index, point) in series.points.iter().enumerate() {
        let value = point.value.0;
        // A value that is not finite leaves a gap.
        if !value.is_finite() {
            previous = None;
            continue;
        }
        let here = DotPosition { x: scale(x_of(index), first, last, 2 * width), y: scale(value, high, low, 4 * rows) };
        // A resumed attempt goes back some steps, and is not joined to the one before it.
        let from = previous.filter(|previous| previous.x <= here.x).unwrap_or(here);
        draw_segment(&mut cells, from, here);
        previous = Some(here);
    }

    let mut lines = Vec::new();
    for (row, cells) in cells.iter().enumerate() {
        let label = match row {
            0 => Some(high),
            _ if row == rows - 1 => Some(low),
            _ => None,
        };
        lines.push(render_row(cells, label));
    }
    let left = if by_step { format!("step {first}") } else { "first".to_owned() };
    let right = if by_step { last.to_string() } else { "last".to_owned() };
    lines.push(format!("{:LABEL_WIDTH$} └{}", "", "─".repeat(width)));
    lines.push(format!("{:LABEL_WIDTH$}  {left}{right:>1$}", "", width.saturating_sub(left.len())));
    lines
}

/// Maps the range from `from` to `to` onto so many dots. An empty range maps to their middle.
#[expect(clippy::cast_precision_loss)]
fn scale(value: f64, from: f64, to: f64, dots: usize) -> f64 {
    // The values are halved, so that the span of two huge ones stays finite.
    let fraction = (value / 2.0 - from / 2.0) / (to / 2.0 - from / 2.0);
    let fraction = if fraction.is_finite() { fraction.clamp(0.0, 1.0) } else { 0.5 };
    fraction * (dots - 1) as f64
}

#[expect(clippy::cast_possible_truncation, clippy::cast_precision_loss, clippy::cast_sign_loss)]
fn draw_segment(cells: &mut [Vec<u32>], from: DotPosition, to: DotPosition) {
    let across = to.x - from.x;
    let down = to.y - from.y;
    let length = across.abs().max(down.abs()).ceil().max(1.0);
    for dot in 0..=length as usize {
        let fraction = dot as f64 / length;
        let x = (from.x + across * fraction).round() as usize;
        let y = (from.y + down * fraction).round() as usize;
        cells[y / 4][x / 2] |= DOTS[y % 4][x % 2];
    }
}

fn render_row(cells: &[u32], label: Option<f64>) -> String {
    let character = |&cell: &u32| if cell == BLANK_BRAILLE { ' ' } else { char::from_u32(cell).unwrap_or(' ') };
    let dots: String = cells.iter().map(character).collect();
    let axis = if label.is_some() { '┤' } else { '│' };
    let label = label.map(|value| Number(value).to_string()).unwrap_or_default();
    format!("{label:>LABEL_WIDTH$} {axis}{}", dots.trim_end())
}
