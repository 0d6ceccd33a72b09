//! JSON lines and CSV. The first line says which.

use serde_json::{Map, Value};

use super::Record;

const MAX_LINE: usize = 256 * 1024;

#[derive(Default)]
pub(super) struct Rows {
    pending: Vec<u8>,
    lines: u64,
    layout: Option<Layout>,
}

enum Layout {
    Json,
    Csv { separator: char, names: Vec<String> },
}

impl Rows {
    pub(super) fn feed(&mut self, bytes: &[u8]) -> Vec<Result<Record, String>> {
        let mut records = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.pending.extend_from_slice(&piece[..piece.len().min(MAX_LINE - self.pending.len())]);
            if piece.ends_with(b"\n") {
                self.lines += 1;
                let line = std::mem::take(&mut self.pending);
                let record = self.read(String::from_utf8_lossy(&line).trim_matches(['\u{feff}', ' ', '\r', '\n']));
                records.extend(record.map(|values| {
                    values.map(|values| (values, None)).map_err(|problem| format!("line {} {problem}", self.lines))
                }));
            }
        }
        records
    }

    fn read(&mut self, line: &str) -> Option<Result<Vec<(String, f64)>, &'static str>> {
        match &self.layout {
            _ if line.is_empty() || line.starts_with('#') => None,
            None if !line.starts_with('{') && !line.ends_with('}') => {
                let separator =
                    [';', '\t', ','].into_iter().max_by_key(|&separator| line.matches(separator).count())?;
                self.layout =
                    Some(Layout::Csv { separator, names: cells(line, separator).map(str::to_owned).collect() });
                None
            }
            None | Some(Layout::Json) => {
                self.layout = Some(Layout::Json);
                Some(json(line).ok_or("is not a whole JSON object"))
            }
            Some(Layout::Csv { separator, names }) => {
                if cells(line, *separator).count() != names.len() {
                    return Some(Err("has another number of columns than the header"));
                }
                // Where commas do not separate, they are decimal.
                let number =
                    |cell: &str| if *separator == ',' { cell.parse() } else { cell.replace(',', ".").parse() }.ok();
                let named = names.iter().zip(cells(line, *separator)).filter(|(name, _)| !name.is_empty());
                Some(Ok(named.filter_map(|(name, cell)| Some((name.clone(), number(cell)?))).collect()))
            }
        }
    }
}

fn cells(line: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let ends_cell = move |c| {
        is_quoted ^= c == '"';
        c == separator && !is_quoted
    };
    line.split(ends_cell).map(|cell| cell.trim().trim_matches('"'))
}

fn json(line: &str) -> Option<Vec<(String, f64)>> {
    // Python writes these bare, which JSON forbids.
    let quoted = || line.replace("NaN", "\"nan\"").replace("-Infinity", "\"-inf\"").replace("Infinity", "\"inf\"");
    let object = serde_json::from_str(line).or_else(|_| serde_json::from_str(&quoted())).ok()?;
    let mut values = Vec::new();
    flatten("", &object, &mut values);
    Some(values)
}

fn flatten(prefix: &str, object: &Map<String, Value>, values: &mut Vec<(String, f64)>) {
    for (key, value) in object {
        match value {
            Value::Object(inner) => flatten(&format!("{prefix}{key}/"), inner, values),
            value => values.extend(
                value.as_f64().or_else(|| value.as_str()?.parse().ok()).map(|it| (format!("{prefix}{key}"), it)),
            ),
        }
    }
}
