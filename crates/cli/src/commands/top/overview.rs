//! The cards, and the lists of jobs that run, wait and have ended.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use trainyard_model::api::{GpuStatus, Job, NodeState};
use trainyard_model::job::StateName;
use trainyard_model::metrics::Series;
use trainyard_model::reading::Progress;
use trainyard_phrases::{GpuPhrases, JobPhrases, ProgressPhrases, StatePhrases, SweepPhrases, Tone};

use super::spans::{bar, plain, rule, toned};
use super::state::{FINISHED, ListItem, RUNNING, ViewState};
use crate::output::job::{ago, now};

const TITLES: [&str; 3] = ["Running", "Queue", "Recent"];
const WHEN_EMPTY: [&str; 3] =
    ["nothing runs; `trainyard submit -- python train.py` queues a job", "nothing waits", "no job has ended yet"];
/// From this width on there are more columns.
const WIDE_VIEW_COLUMNS: u16 = 110;
const GPU_TILE_WIDTH: u16 = 20;
const SPARKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub(super) type Cells = Vec<(Constraint, Line<'static>)>;

pub(super) fn draw(frame: &mut Frame<'_>, area: Rect, state: &mut ViewState) {
    let Some(queue) = &state.queue else { return };
    let cards = u16::try_from(state.gpus.len()).unwrap_or(u16::MAX);
    let max_card_rows = (area.height * 2 / 5).max(2);
    let card_rows =
        if cards <= max_card_rows { cards } else { cards.div_ceil(area.width / GPU_TILE_WIDTH).min(max_card_rows) };
    let [top, rest] = Layout::vertical([Length(card_rows + u16::from(cards > 0)), Fill(1)]).areas(area);
    draw_cards(frame, top, &state.gpus, queue.has_several_nodes);

    let wanted_rows = queue.lists.each_ref().map(|list| list.len().max(1));
    let heights = list_heights(rest.height.saturating_sub(3), wanted_rows);
    let areas: [Rect; 3] = Layout::vertical(heights.map(|height| Length(height + 1))).areas(rest);
    let mut scrolled = state.scrolled;
    for (index, list) in queue.lists.iter().enumerate() {
        let rows = usize::from(heights[index]);
        let selected = list.iter().position(|item| Some(item.selector()) == state.selected);
        let first = first_visible_row(scrolled[index], selected, rows, list.len());
        let end = list.len().min(first + rows);
        scrolled[index] = first;

        let [title_area, body] = Layout::vertical([Length(1), Fill(1)]).areas(areas[index]);
        let mut title = vec![TITLES[index].bold()];
        let total = list.len() + queue.more[index] as usize;
        if total > rows {
            title.push(format!(" {}-{end} of {total}", first + 1).dim());
        }
        frame.render_widget(rule(title, area.width), title_area);
        if list.is_empty() {
            let text = if state.filter.is_empty() { WHEN_EMPTY[index] } else { "none that matches" };
            frame.render_widget(format!(" {text}").dim(), body);
        }
        table(frame, body, (first..end).map(|row| (cells(&list[row], state, area.width), Some(row) == selected)));
    }
    state.scrolled = scrolled;
}

/// Scrolls a list as little as it takes to show the selected row. A list without one shows its top.
pub(super) fn first_visible_row(previous: usize, selected: Option<usize>, rows: usize, length: usize) -> usize {
    let Some(selected) = selected else { return 0 };
    let earliest = (selected + 1).saturating_sub(rows.max(1));
    previous.clamp(earliest, selected).min(length.saturating_sub(rows))
}

/// Deals out the rows: one at a time to each list that wants more, and two to the running jobs.
fn list_heights(mut rows: u16, wanted: [usize; 3]) -> [u16; 3] {
    let mut heights = [0; 3];
    for at in [0, 1, 2, 0].into_iter().cycle().take(4 * usize::from(rows)) {
        if rows > 0 && usize::from(heights[at]) < wanted[at] {
            heights[at] += 1;
            rows -= 1;
        }
    }
    heights
}

/// Draws rows, each with whether it is selected. The first says how wide the columns are.
pub(super) fn table(frame: &mut Frame<'_>, area: Rect, rows: impl Iterator<Item = (Cells, bool)>) {
    let mut rows = rows.peekable();
    let widths = rows.peek().into_iter().flat_map(|(cells, _)| cells).map(|&(width, _)| width);
    let columns = Layout::horizontal(widths).spacing(1).split(area);
    for (y, (cells, is_selected)) in (area.top()..area.bottom()).zip(rows) {
        for ((_, line), &column) in cells.into_iter().zip(columns.iter()) {
            let cell = Rect { y, height: 1, ..column };
            frame.render_widget(&line, cell);
            // A number that is cut short would be another number.
            if line.width() > cell.width.into() {
                frame.render_widget(Line::from("…").right_aligned(), cell);
            }
        }
        // Only the id and the name are highlighted, since a curve in reverse would be upside down.
        if let Some(name) = columns.get(1).filter(|_| is_selected) {
            let style = Style::new().not_dim().reversed();
            frame.buffer_mut().set_style(Rect::new(area.x, y, name.right() - area.x, 1), style);
        }
    }
}

/// Gives each card a row if there is room for that, and otherwise a tile.
fn draw_cards(frame: &mut Frame<'_>, area: Rect, gpus: &[GpuStatus], with_node: bool) {
    let [title_area, body] = Layout::vertical([Length(1), Fill(1)]).areas(area);
    let mut title = vec!["GPUs".bold()];
    if gpus.len() <= body.height.into() {
        let longest_label = gpus.iter().map(|gpu| card_label(gpu, with_node).len()).max().unwrap_or(0);
        let label_width = u16::try_from(longest_label).unwrap_or(0).min(16);
        table(frame, body, gpus.iter().map(|gpu| (card_row(gpu, with_node, label_width, area.width), false)));
    } else {
        let tiles_per_row = usize::from(area.width / GPU_TILE_WIDTH).max(1);
        let tiles = |row: &[GpuStatus]| row.iter().map(|gpu| card_tile(gpu, with_node)).collect();
        table(frame, body, gpus.chunks(tiles_per_row).map(|row| (tiles(row), false)));
        let hidden = gpus.len().saturating_sub(tiles_per_row * usize::from(body.height));
        if hidden > 0 {
            title.push(format!(" and {hidden} more, which `trainyard gpus` lists").dim());
        }
    }
    frame.render_widget(rule(title, area.width), title_area);
}

fn card_label(gpu: &GpuStatus, with_node: bool) -> String {
    if with_node { format!(" {}:{}", gpu.node, gpu.card.label()) } else { format!(" {}", gpu.card.label()) }
}

fn card_row(gpu: &GpuStatus, with_node: bool, label_width: u16, view_width: u16) -> Cells {
    let full_name = gpu.card.name.as_deref().unwrap_or_default();
    let name = full_name.trim_start_matches("NVIDIA ").trim_start_matches("GeForce ");
    let name_width = if view_width < WIDE_VIEW_COLUMNS { 10 } else { 20 };
    vec![
        (Length(label_width), plain(card_label(gpu, with_node)).into()),
        (Length(name_width), plain(name).dim().into()),
        (Length(15), utilization(gpu, 10).into()),
        (Length(14), Line::from(gpu.memory().unwrap_or_default()).right_aligned()),
        (Fill(1), Line::from(vec![" ".into(), toned(gpu.describe())])),
    ]
}

fn card_tile(gpu: &GpuStatus, with_node: bool) -> (Constraint, Line<'static>) {
    // The end of a long label is what tells cards apart.
    let label = card_label(gpu, with_node);
    let label_end = &label[label.floor_char_boundary(label.len().saturating_sub(9))..];
    let (_, tone) = gpu.describe();
    let mut spans = vec![toned((format!("{label_end:>9}"), tone)), " ".into()];
    spans.extend(utilization(gpu, 4));
    (Length(GPU_TILE_WIDTH - 1), spans.into())
}

/// The last reading of an unreachable node is out of date, so nothing is shown for that.
fn utilization(gpu: &GpuStatus, width: usize) -> Vec<Span<'static>> {
    match gpu.card.utilization {
        Some(percent) if gpu.node_state != NodeState::Unreachable => bar_with_percent(percent as usize, width),
        _ => Vec::new(),
    }
}

fn bar_with_percent(percent: usize, width: usize) -> Vec<Span<'static>> {
    let [filled, empty] = bar(percent, width);
    vec![filled, empty, format!("{percent:4}%").into()]
}

fn cells(item: &ListItem, state: &ViewState, width: u16) -> Cells {
    let is_wide = width >= WIDE_VIEW_COLUMNS;
    let id_width = state.items().map(|item| item.selector().to_string().len()).max().unwrap_or(0) + 1;
    let (name, owner) = match item {
        ListItem::Job(job) => (&job.name, &job.owner),
        ListItem::Sweep(sweep) => (&sweep.name, &sweep.owner),
    };
    let params = if let ListItem::Job(job) = item { trainyard_phrases::pairs(&job.spec.params) } else { None };
    let title = Line::from(vec![plain(name), " ".into(), plain(params.unwrap_or_default()).dim()]);
    let mut cells = vec![
        (Length(id_width.try_into().unwrap_or(u16::MAX)), Line::from(item.selector().to_string()).right_aligned()),
        (Length(if is_wide { width / 4 } else { 16 }), title),
    ];
    if is_wide {
        cells.push((Length(8), plain(owner).dim().into()));
    }
    let right = |text: Option<String>| Line::from(text.unwrap_or_default()).right_aligned();
    cells.extend(match item {
        ListItem::Sweep(sweep) => vec![
            (Length(7), right(sweep.progress().percent().map(|it| format!("{it}%")))),
            (Fill(1), toned(sweep.detail()).into()),
        ],
        ListItem::Job(job) if job.state == StateName::Queued => {
            let priority = (job.spec.priority != 0).then(|| format!("prio {}", job.spec.priority));
            vec![(Length(7), right(priority)), (Fill(1), toned(job.detail()).into())]
        }
        ListItem::Job(job) if job.state.is_finished() => {
            vec![
                (Length(state_width(state)), toned((job.state, job.state.tone())).into()),
                (Length(9), right(job.finished_at.map(|at| ago(at) + " ")).dim()),
                (Fill(1), toned(job.result()).into()),
            ]
        }
        ListItem::Job(job) => vec![
            (Length(placement_width(state, is_wide)), plain(placement(job, state, is_wide)).dim().into()),
            (Fill(1), running(job, state.curves.get(&job.id), is_wide)),
        ],
    });
    cells
}

fn state_width(state: &ViewState) -> u16 {
    let width = |item: &ListItem| if let ListItem::Job(job) = item { job.state.as_str().len() } else { 0 };
    let widest = state.queue.iter().flat_map(|queue| &queue.lists[FINISHED]).map(width).max().unwrap_or(0);
    u16::try_from(widest).unwrap_or(u16::MAX).max(9)
}

/// Says where a job runs, like `0,1`, or where there is room and a choice, `box:0,1`.
fn placement(job: &Job, state: &ViewState, is_wide: bool) -> String {
    let shows_node = is_wide && state.queue.as_ref().is_some_and(|queue| queue.has_several_nodes);
    let mut parts = Vec::new();
    if shows_node && let Some(node) = &job.latest.node {
        parts.push(node.to_string());
    }
    parts.extend(job.cards());
    parts.join(":")
}

fn placement_width(state: &ViewState, is_wide: bool) -> u16 {
    let width = |item: &ListItem| if let ListItem::Job(job) = item { placement(job, state, is_wide).len() } else { 0 };
    let widest = state.queue.iter().flat_map(|queue| &queue.lists[RUNNING]).map(width).max().unwrap_or(0);
    u16::try_from(widest).unwrap_or(u16::MAX).min(if is_wide { 20 } else { 7 })
}

/// A running job's warning takes the place of its curve, where there is no room for both.
fn running(job: &Job, curve: Option<&Series>, is_wide: bool) -> Line<'static> {
    let progress = &job.progress;
    let width = if is_wide { 16 } else { 10 };
    let time = job.runtime(now()).map(|runtime| format!("{runtime} "));
    if job.state != StateName::Running || *progress == Progress::default() {
        return vec![
            toned((format!("{} ", job.state), job.state.tone())),
            time.unwrap_or_default().into(),
            toned(job.detail()),
        ]
        .into();
    }
    let mut spans: Vec<Span<'_>> = match progress.percent() {
        Some(percent) => bar_with_percent(percent, width),
        None => vec![format!("{:1$.1$}", progress.place(), width + 5).into()],
    };
    spans.push(format!(" {:>8} ", progress.loss.map(|loss| loss.to_string()).unwrap_or_default()).into());
    let problem = job.problem();
    if is_wide || problem.is_none() {
        spans.push(format!("{:width$} ", curve.map(|curve| sparkline(curve, width)).unwrap_or_default()).cyan());
        spans.push(format!("{:>11} ", progress.eta().map(|eta| format!("{eta} left")).unwrap_or_default()).into());
    }
    if let Some(problem) = problem {
        spans.push(toned(problem));
    } else if is_wide {
        spans.push(toned((progress.place(), Tone::Dim)));
    }
    spans.into()
}

/// Shows the mean of each stretch, and `!` where that is not finite.
#[expect(clippy::cast_possible_truncation, clippy::cast_precision_loss, clippy::cast_sign_loss)]
fn sparkline(series: &Series, width: usize) -> String {
    let points = &series.points;
    let width = width.min(points.len());
    let mean = |at: usize| {
        let part = &points[at * points.len() / width..(at + 1) * points.len() / width];
        part.iter().map(|point| point.value.0 / part.len() as f64).sum::<f64>()
    };
    let means: Vec<_> = (0..width).map(mean).collect();
    let finite = || means.iter().copied().filter(|mean| mean.is_finite());
    let low = finite().fold(f64::MAX, f64::min);
    let high = finite().fold(f64::MIN, f64::max);
    let spark = |mean: &f64| {
        if mean.is_finite() { SPARKS[(((mean - low) / (high - low) * 7.0).round() as usize).min(7)] } else { '!' }
    };
    means.iter().map(spark).collect()
}
