//! A comparison as a table in Markdown or LaTeX. Each metric has one column, with the value that counts.

use std::fmt::Write as _;
use std::io::{self, Write};

use anyhow::{Result, ensure};
use trainyard_model::api::{ComparedItem, Comparison};
use trainyard_model::job::StateName;
use trainyard_model::metrics::Number;
use trainyard_model::spec::Direction;
use trainyard_model::{Size, json_size};
use trainyard_phrases::comparison;
use unicode_width::UnicodeWidthStr;

use super::{Items, shortfall};
use crate::exit::UsageError;
use crate::output::escape_controls;

/// The table is held whole, since a column's decimals and width depend on all of its rows.
const MAX_TABLE: Size = Size(16 << 20);
/// What a cell takes even if it is empty.
const CELL_BYTES: usize = 32;
/// A longer cell does not widen the others of its column.
const MAX_PADDED_WIDTH: usize = 60;
const SIGNIFICANT_DIGITS: i32 = 4;
/// Values of other sizes are written with a power of ten.
const PLAIN_SIZES: std::ops::Range<f64> = 1e-3..1e6;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Markup {
    Markdown,
    Latex,
}

/// Its texts are markup.
struct Column {
    /// The heading, and then a cell for each row.
    cells: Vec<String>,
    is_numeric: bool,
}

pub(super) async fn print(comparison: &Comparison, items: &mut Items, markup: Markup) -> Result<()> {
    let mut rows = Vec::new();
    let mut bytes = 0;
    while let Some(item) = items.next().await? {
        bytes += json_size(&item) + CELL_BYTES * (comparison.params.len() + comparison.metrics.len());
        let problem = || format!("this table would take above {MAX_TABLE}; name fewer jobs or --metrics, or use --csv");
        ensure!(bytes as u64 <= MAX_TABLE.0, UsageError(problem()));
        rows.push(item);
    }
    let mut columns = label_columns(comparison, &rows, markup);
    columns.extend(comparison.metrics.iter().map(|metric| metric_column(comparison, &rows, metric, markup)));
    let caption = caption(comparison, rows.len(), markup);
    let table = match markup {
        Markup::Markdown => markdown(&columns, &caption),
        Markup::Latex => latex(&columns, &caption),
    };
    Ok(io::stdout().write_all(table.as_bytes())?)
}

/// The columns that tell the rows apart. Names and states are left out where they say nothing.
fn label_columns(comparison: &Comparison, rows: &[ComparedItem], markup: Markup) -> Vec<Column> {
    let column = |heading: &str, cell: &dyn Fn(&ComparedItem) -> Option<String>| {
        let cells = rows.iter().map(|row| cell(row).map_or_else(|| markup.missing(), |text| markup.text(&text)));
        Column { cells: [markup.text(heading)].into_iter().chain(cells).collect(), is_numeric: false }
    };
    let mut columns = Vec::new();
    if comparison.mean_over.is_empty() {
        columns.push(column("Job", &|row| Some(row.id()?.to_string())));
    }
    if rows.array_windows().any(|[a, b]| a.name() != b.name()) {
        columns.push(column("Name", &|row| Some(row.name().to_owned())));
    }
    columns.extend(comparison.params.iter().map(|name| column(name, &|row| row.params().get(name).cloned())));
    let is_plain = |row: &ComparedItem| match row {
        ComparedItem::Job(job) => job.state == StateName::Succeeded && !job.diverged,
        ComparedItem::Group(_) => false,
    };
    if !rows.iter().all(is_plain) {
        let heading = if comparison.mean_over.is_empty() { "State" } else { "Runs" };
        columns.push(column(heading, &|row| match row {
            ComparedItem::Job(job) => Some(comparison::run_state(job.state, job.diverged).0.replace('_', " ")),
            ComparedItem::Group(group) => Some(comparison::counted_runs(group)),
        }));
    }
    columns
}

fn metric_column(comparison: &Comparison, rows: &[ComparedItem], metric: &str, markup: Markup) -> Column {
    let by = comparison.value_that_counts(metric);
    let arrow = match (comparison.directions.get(metric), markup) {
        (None, _) => "",
        (Some(Direction::Lower), Markup::Markdown) => " ↓",
        (Some(Direction::Higher), Markup::Markdown) => " ↑",
        (Some(Direction::Lower), Markup::Latex) => r" $\downarrow$",
        (Some(Direction::Higher), Markup::Latex) => r" $\uparrow$",
    };
    let decimals = decimals_for(rows.iter().filter_map(|row| Some(row.value(metric, by)?.mean.0)));
    let winner = rows.iter().find(|row| row.id() == comparison.winners.get(metric).copied());
    let winning_value = winner.and_then(|row| Some(row.value(metric, by)?.mean));
    let cell = |row: &ComparedItem| {
        let Some(value) = row.value(metric, by) else { return markup.missing() };
        let mut text = markup.number(value.mean, decimals);
        if let Some(std) = value.std {
            let _ = write!(text, " {} {}", markup.plus_minus(), markup.spread(std, decimals));
        }
        let wins = rows.len() > 1 && winning_value == Some(value.mean) && comparison::is_sound(row);
        let text = match (markup, wins) {
            (Markup::Markdown, true) => format!("**{text}**"),
            (Markup::Markdown, false) => text,
            (Markup::Latex, true) => format!(r"{{\boldmath ${text}$}}"),
            (Markup::Latex, false) => format!("${text}$"),
        };
        text + &shortfall(row, value)
    };
    let heading = format!("{} ({by}){arrow}", markup.text(metric));
    Column { cells: [heading].into_iter().chain(rows.iter().map(cell)).collect(), is_numeric: true }
}

/// The decimals that give a column's middle value its significant digits, or `None` if that needs a power of ten.
#[expect(clippy::cast_possible_truncation)]
fn decimals_for(values: impl Iterator<Item = f64>) -> Option<usize> {
    let mut sizes: Vec<_> = values.map(f64::abs).filter(|size| size.is_normal()).collect();
    sizes.sort_by(f64::total_cmp);
    let middle = sizes.get(sizes.len().saturating_sub(1) / 2).copied().unwrap_or(1.0);
    let decimals = SIGNIFICANT_DIGITS - 1 - middle.log10().floor() as i32;
    PLAIN_SIZES.contains(&middle).then(|| usize::try_from(decimals).unwrap_or(0))
}

fn caption(comparison: &Comparison, rows: usize, markup: Markup) -> String {
    let mut sentences = vec![markup.text(&comparison::ranking(comparison))];
    if !comparison.mean_over.is_empty() {
        let sign = if markup == Markup::Latex { r"$\pm$" } else { "±" };
        sentences.push(format!("Each figure is the mean {sign} the sample standard deviation of the runs that count."));
    }
    if rows > 1 && !comparison.winners.is_empty() {
        sentences.push("The winner of each column is in bold.".to_owned());
    }
    sentences.join(" ")
}

/// Returns the padded cells of the heading, and of each row.
fn aligned_rows(columns: &[Column]) -> Vec<Vec<String>> {
    let mut rows = vec![Vec::new(); columns.first().map_or(0, |column| column.cells.len())];
    for Column { cells, is_numeric } in columns {
        let width = cells.iter().map(|cell| cell.width()).max().unwrap_or(0).clamp("---".len(), MAX_PADDED_WIDTH);
        for (row, cell) in rows.iter_mut().zip(cells) {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            row.push(if *is_numeric { padding + cell } else { format!("{cell}{padding}") });
        }
    }
    rows
}

fn markdown(columns: &[Column], caption: &str) -> String {
    let mut rows = aligned_rows(columns);
    let rule = |(column, heading): (&Column, &String)| {
        "-".repeat(heading.width() - 1) + if column.is_numeric { ":" } else { "-" }
    };
    if let Some(headings) = rows.first() {
        rows.insert(1, columns.iter().zip(headings).map(rule).collect());
    }
    let lines: Vec<_> = rows.iter().map(|cells| format!("| {} |", cells.join(" | "))).collect();
    format!("{}\n\n{caption}\n", lines.join("\n"))
}

fn latex(columns: &[Column], caption: &str) -> String {
    let alignments: String = columns.iter().map(|column| if column.is_numeric { 'r' } else { 'l' }).collect();
    let mut rows = aligned_rows(columns).into_iter().map(|cells| format!(r"    {} \\", cells.join(" & ")));
    let mut lines = vec![
        r"% This needs \usepackage{booktabs}.".to_owned(),
        r"\begin{table}".to_owned(),
        r"  \centering".to_owned(),
        format!(r"  \caption{{{caption}}}"),
        format!(r"  \begin{{tabular}}{{{alignments}}}"),
        r"    \toprule".to_owned(),
    ];
    lines.extend(rows.next());
    lines.push(r"    \midrule".to_owned());
    lines.extend(rows);
    lines.extend([r"    \bottomrule", r"  \end{tabular}", r"\end{table}", ""].map(String::from));
    lines.join("\n")
}

impl Markup {
    /// Escapes what users and jobs have written, so that it stays text.
    fn text(self, text: &str) -> String {
        let characters: Vec<_> = escape_controls(text).chars().collect();
        let mut escaped = String::new();
        for (at, &c) in characters.iter().enumerate() {
            let before = at.checked_sub(1).map(|before| characters[before]);
            let is_in_word =
                [before, characters.get(at + 1).copied()].iter().all(|c| c.is_some_and(char::is_alphanumeric));
            match (self, c) {
                (Self::Markdown, '_') if is_in_word => escaped.push(c),
                (Self::Markdown, '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '~' | '&' | '$')
                | (Self::Latex, '&' | '%' | '$' | '#' | '_' | '{' | '}') => escaped.extend(['\\', c]),
                (Self::Latex, '\\') => escaped.push_str(r"\textbackslash{}"),
                (Self::Latex, '~') => escaped.push_str(r"\textasciitilde{}"),
                (Self::Latex, '^') => escaped.push_str(r"\textasciicircum{}"),
                (Self::Latex, '<') => escaped.push_str(r"\textless{}"),
                (Self::Latex, '>') => escaped.push_str(r"\textgreater{}"),
                (Self::Latex, '|') => escaped.push_str(r"\textbar{}"),
                // The end of the row before would take these as its own argument.
                (Self::Latex, '[' | '*') if at == 0 => escaped.extend(['{', c, '}']),
                // Two hyphens would become a dash.
                (Self::Latex, '-') if before == Some('-') => escaped.push_str("{}-"),
                _ => escaped.push(c),
            }
        }
        escaped
    }

    fn missing(self) -> String {
        if self == Self::Latex { "--" } else { "–" }.to_owned()
    }

    fn plus_minus(self) -> &'static str {
        if self == Self::Latex { r"\pm" } else { "±" }
    }

    /// In LaTeX this is for maths mode. A value that the column's decimals would not do justice gets a power of ten.
    fn number(self, Number(value): Number, decimals: Option<usize>) -> String {
        if !value.is_finite() {
            return if self == Self::Latex {
                format!(r"\mathrm{{{}}}", Number(value))
            } else {
                Number(value).to_string()
            };
        }
        let plain = decimals.map(|decimals| format!("{value:.decimals$}"));
        let has_digits = |plain: &String| value == 0.0 || plain.trim_start_matches(['-', '0', '.']).len() >= 2;
        plain.filter(|plain| has_digits(plain) && value.abs() < PLAIN_SIZES.end).unwrap_or_else(|| self.power(value, 3))
    }

    fn spread(self, std: Number, decimals: Option<usize>) -> String {
        match decimals {
            _ if !std.0.is_finite() => self.number(std, decimals),
            Some(decimals) if std.0 < PLAIN_SIZES.end => format!("{:.decimals$}", std.0),
            _ => self.power(std.0, 1),
        }
    }

    fn power(self, value: f64, decimals: usize) -> String {
        let text = format!("{value:.decimals$e}");
        match text.split_once('e') {
            _ if value == 0.0 => "0".to_owned(),
            Some((digits, exponent)) if self == Self::Latex => format!(r"{digits} \times 10^{{{exponent}}}"),
            _ => text,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_text_stays_text() {
        let text = "[a|b] val_loss _x_ <i> 5% $&#{}~^\\input --k\n";
        assert_eq!(Markup::Markdown.text(text), r"\[a\|b\] val_loss \_x\_ \<i\> 5% \$\&#{}\~^\\input --k\\n");
        assert_eq!(
            Markup::Latex.text(text),
            concat!(
                r"{[}a\textbar{}b] val\_loss \_x\_ \textless{}i\textgreater{} 5\% \$\&\#\{\}",
                r"\textasciitilde{}\textasciicircum{}\textbackslash{}input -{}-k\textbackslash{}n"
            )
        );
    }

    #[test]
    fn a_column_has_equal_decimals_and_an_outlier_a_power_of_ten() {
        let column = |markup: Markup, values: &[f64]| {
            let decimals = decimals_for(values.iter().copied());
            values.iter().map(|&value| markup.number(Number(value), decimals)).collect::<Vec<_>>().join("; ")
        };
        assert_eq!(column(Markup::Markdown, &[0.5, 0.41237, 12.0, 0.0]), "0.5000; 0.4124; 12.0000; 0.0000");
        assert_eq!(
            column(Markup::Markdown, &[91.237, 88.0, 2e-5, 3e9, 90.0]),
            "91.24; 88.00; 2.000e-5; 3.000e9; 90.00"
        );
        assert_eq!(column(Markup::Latex, &[1.5e-5, f64::NAN]), r"1.500 \times 10^{-5}; \mathrm{nan}");
    }
}
