//! JSON lines and CSV. The first record tells which of the two a file is.

use serde_json::{Map, Value};

use trainyard_model::metrics::MAX_NAME;

use super::row::MetricsRow;
use crate::formats::{Meaning, Phase};

const MAX_ROW_LENGTH: usize = 256 * 1024;
/// In a column of numbers, these stand for a value that is missing.
const MISSING_VALUES: [&str; 7] = ["", "-", "None", "null", "NA", "N/A", "n/a"];

#[derive(Default)]
pub(super) struct RowParser {
    pending: Vec<u8>,
    lines: u64,
    is_json: bool,
    header: Option<ColumnHeader>,
}

struct ColumnHeader {
    separator: char,
    /// Each column's name, and whether it has held a number.
    columns: Vec<(String, bool)>,
}

/// The row in a line, or what is wrong with it, in words that follow "line N".
type ParsedLine = Result<MetricsRow, &'static str>;

impl RowParser {
    /// Returns a row, or a problem, for each line of values that these bytes complete.
    pub(super) fn feed(&mut self, bytes: &[u8]) -> Vec<Result<MetricsRow, String>> {
        let mut rows = Vec::new();
        for piece in bytes.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
            self.pending.extend_from_slice(&piece[..piece.len().min(MAX_ROW_LENGTH - self.pending.len())]);
            let [.., end @ (b'\n' | b'\r')] = piece else { continue };
            let line = std::mem::take(&mut self.pending);
            let number = self.lines + 1;
            self.lines += u64::from(*end == b'\n');
            match self.read(String::from_utf8_lossy(&line).trim_matches(['\u{feff}', ' ', '\r', '\n'])) {
                Some(Ok(row)) => rows.push(Ok(row)),
                Some(Err(problem)) => rows.push(Err(format!("line {number} {problem}"))),
                None => {}
            }
        }
        rows
    }

    /// Returns `None` for a blank line, a comment or a header.
    fn read(&mut self, line: &str) -> Option<ParsedLine> {
        if line.is_empty() || line.starts_with('#') {
            return None;
        }
        let has_rows =
            self.header.as_ref().is_some_and(|header| header.columns.iter().any(|&(_, is_numeric)| is_numeric));
        self.is_json |= !has_rows && (line.starts_with('{') || line.ends_with('}'));
        if self.is_json {
            return Some(json(line).ok_or("is not a whole JSON object"));
        }
        // The header is the last line before the numbers begin. Those above it are titles.
        let separator = [';', '\t', ','].into_iter().max_by_key(|&separator| line.matches(separator).count())?;
        // A resumed run writes its header again, and may have gained columns.
        let repeats_header = self.header.as_ref().is_some_and(|header| header.is_repeated_in(line));
        if (!has_rows || repeats_header)
            && cells(line, separator).all(|cell| cell.replace(',', ".").parse::<f64>().is_err())
        {
            // A line of units may follow the names.
            let names_counter = |name: &str| Meaning::of(name).intersects(Meaning::COUNTER);
            let is_below_names = self.header.as_ref().is_some_and(|header| {
                header.columns.len() == cells(line, separator).count()
                    && header.columns.iter().filter(|(name, _)| !name.is_empty()).count() > 1
                    && header.columns.iter().any(|(name, _)| names_counter(name))
            });
            if is_below_names && !cells(line, separator).any(names_counter) {
                return None;
            }
            self.header = Some(ColumnHeader {
                separator,
                columns: cells(line, separator).map(|name| (shortened(name).to_owned(), false)).collect(),
            });
            return None;
        }
        Some(self.header.as_mut().map_or(Err("has no header above it"), |header| header.read_row(line)))
    }
}

impl ColumnHeader {
    fn is_repeated_in(&self, line: &str) -> bool {
        let first_numeric = self.columns.iter().find(|(_, is_numeric)| *is_numeric);
        first_numeric.is_some_and(|(name, _)| cells(line, self.separator).any(|cell| cell == name))
    }

    fn read_row(&mut self, line: &str) -> ParsedLine {
        if cells(line, self.separator).count() != self.columns.len() {
            return Err("has another number of columns than the header");
        }
        let mut row = MetricsRow::default();
        for ((name, is_numeric), cell) in self.columns.iter_mut().zip(cells(line, self.separator)) {
            // Where commas do not separate the cells, they are decimal commas.
            let number = if self.separator == ',' { cell.parse() } else { cell.replace(',', ".").parse() };
            match number {
                Ok(value) if !name.is_empty() => {
                    *is_numeric = true;
                    row.values.push((name.clone(), value));
                }
                Err(_) if *is_numeric && !MISSING_VALUES.contains(&cell) => {
                    return Err("has text in a column of numbers");
                }
                _ => row.phase = row.phase.or_else(|| Phase::of_field(name, cell)),
            }
        }
        Ok(row)
    }
}

/// A name is copied into every row, so a long one would make a small file take a lot of memory.
fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME)]
}

fn cells(line: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let ends_cell = move |c| {
        is_quoted ^= c == '"';
        c == separator && !is_quoted
    };
    line.split(ends_cell).map(|cell| cell.trim().trim_matches('"'))
}

fn json(line: &str) -> Option<MetricsRow> {
    // Python writes `NaN` and `Infinity` without quotes, which JSON forbids.
    let quoted = || line.replace("NaN", "\"nan\"").replace("-Infinity", "\"-inf\"").replace("Infinity", "\"inf\"");
    let object = serde_json::from_str(line).or_else(|_| serde_json::from_str(&quoted())).ok()?;
    let mut values = Vec::new();
    flatten("", &object, &mut values);
    let phase = object.iter().find_map(|(name, value)| Phase::of_field(name, value.as_str()?));
    Some(MetricsRow { values, phase, time: None })
}

fn flatten(prefix: &str, object: &Map<String, Value>, values: &mut Vec<(String, f64)>) {
    for (key, value) in object {
        let name = format!("{prefix}{}", shortened(key));
        let name = shortened(&name);
        match value {
            Value::Object(inner) => flatten(&format!("{name}/"), inner, values),
            // DETR and its descendants write the twelve figures of pycocotools as a list.
            Value::Array(figures) if key.contains("coco_eval") => {
                let named = ["AP", "AP50", "AP75"].into_iter().zip(figures);
                values.extend(named.filter_map(|(part, figure)| Some((format!("{name}/{part}"), figure.as_f64()?))));
            }
            value => {
                let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
                values.extend(number.map(|number| (name.to_owned(), number)));
            }
        }
    }
}
