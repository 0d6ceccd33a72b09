//! A line chart in Braille dots, each character two dots wide and four high.

use trainyard_model::metrics::{Number, Series};

const LABEL_WIDTH: usize = 9;
const BLANK_BRAILLE: u32 = 0x2800;
/// The bit of each dot in a Braille character, by row and then by column.
const DOTS: [[u32; 2]; 4] = [[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]];

/// The lines of a chart that is `columns` wide, and has two more than `rows`. Without steps, the points
/// are evenly spaced.
#[expect(clippy::cast_possible_truncation, clippy::cast_precision_loss, clippy::cast_sign_loss)]
pub(crate) fn draw(series: &Series, columns: usize, rows: usize) -> Vec<String> {
    let (Some(low), Some(high)) = (series.min, series.max) else { return Vec::new() };
    let by_step = series.points.iter().all(|point| point.step.is_some());
    let along = |at: usize| series.points[at].step.filter(|_| by_step).map_or(at as f64, |step| step as f64);
    let (first, last) =
        (0..series.points.len()).map(along).fold((f64::MAX, 0.0_f64), |(low, high), x| (low.min(x), high.max(x)));

    let width = columns.saturating_sub(LABEL_WIDTH + 2).max(10);
    let scale = |value: f64, from: f64, to: f64, dots: usize| {
        // Halved, so that the span of two huge values stays finite.
        let part =
            Some((value / 2.0 - from / 2.0) / (to / 2.0 - from / 2.0)).filter(|part| part.is_finite()).unwrap_or(0.5);
        part.clamp(0.0, 1.0) * (dots - 1) as f64
    };
    let mut cells = vec![vec![BLANK_BRAILLE; width]; rows];
    let mut previous = None;
    for (at, point) in series.points.iter().enumerate() {
        let here = (scale(along(at), first, last, 2 * width), scale(point.value.0, high, low, 4 * rows));
        // A resumed attempt goes back some steps, and a value that is not finite has no place: neither is joined.
        let from = previous.filter(|&(x, _)| x <= here.0).unwrap_or(here);
        previous = point.value.0.is_finite().then_some(here);
        let dots = (here.0 - from.0).abs().max((here.1 - from.1).abs()).ceil().max(1.0);
        for part in (0..=dots as usize).map(|dot| dot as f64 / dots).filter(|_| previous.is_some()) {
            let [x, y] =
                [from.0 + (here.0 - from.0) * part, from.1 + (here.1 - from.1) * part].map(|it| it.round() as usize);
            cells[y / 4][x / 2] |= DOTS[y % 4][x % 2];
        }
    }

    let row = |(at, cells): (usize, &Vec<u32>)| {
        let label = [(0, high), (rows - 1, low)]
            .iter()
            .find(|(row, _)| *row == at)
            .map(|&(_, value)| Number(value).to_string());
        let dots: String =
            cells.iter().map(|&cell| char::from_u32(cell).filter(|_| cell != BLANK_BRAILLE).unwrap_or(' ')).collect();
        format!(
            "{:>LABEL_WIDTH$} {}{}",
            label.as_deref().unwrap_or_default(),
            if label.is_some() { '┤' } else { '│' },
            dots.trim_end()
        )
    };
    let (left, right) =
        if by_step { (format!("step {first}"), last.to_string()) } else { ("first".into(), "last".into()) };
    let axis = [
        format!("{:LABEL_WIDTH$} └{}", "", "─".repeat(width)),
        format!("{:LABEL_WIDTH$}  {left}{right:>1$}", "", width.saturating_sub(left.len())),
    ];
    cells.iter().enumerate().map(row).chain(axis).collect()
}
