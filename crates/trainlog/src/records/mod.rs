//! Assembling records, before anything is made of them. A row of a table, a box and the label of a bar all become one
//! line of names and values, so the later stages know only such lines.

mod bar;
mod boxed;
mod table;

pub(crate) use bar::{Bar, BarPurpose};

use self::boxed::OpenBox;
use self::table::Tables;
use crate::formats::{Meaning, Phase, dialects};

#[derive(Clone, Debug, Default)]
pub(crate) struct Records {
    tables: Tables,
    open_box: OpenBox,
    /// Set within a list that repeats earlier results.
    is_in_recap: bool,
    /// The last record that was put together.
    assembled: String,
    /// The last label of a bar, as it is drawn and as a record.
    label: String,
    label_record: String,
    purpose: BarPurpose,
}

impl Records {
    /// Calls `each` for the records that `line` completes.
    pub(crate) fn read_line(&mut self, line: &str, mut each: impl FnMut(&str)) {
        self.is_in_recap = dialects::begins_recap(line) || (self.is_in_recap && line.starts_with(['[', ' ']));
        if self.is_in_recap || self.open_box.read_row(line) {
            return;
        }
        self.finish(&mut each);
        if let Some((name, value)) = dialects::fixed_line(line) {
            each(&format!("{name}: {value}"));
        } else if self.tables.read_row(line, &mut self.assembled) {
            each(&self.assembled);
        } else if !Bar::is_torn(line) {
            self.tables.read_header(line);
            each(line);
        }
    }

    /// Calls `each` for a box that no border has closed.
    pub(crate) fn finish(&mut self, mut each: impl FnMut(&str)) {
        if self.open_box.close(&mut self.assembled) {
            each(&self.assembled);
        }
    }

    /// Returns the record in the label and the postfix of `bar`, and what it is for. Ultralytics has tables in labels.
    pub(crate) fn read_bar(&mut self, bar: &Bar<'_>) -> (&str, BarPurpose) {
        // A bar is drawn many times with one label.
        if self.label != bar.label {
            bar.label.clone_into(&mut self.label);
            self.purpose = bar.purpose_of_label();
            if !self.tables.read_row(bar.label, &mut self.label_record) {
                if self.tables.read_header(bar.label).is_some_and(is_of_scores) && self.purpose == BarPurpose::Unknown {
                    self.purpose = BarPurpose::Evaluation(Phase::Unnamed);
                }
                bar.label.clone_into(&mut self.label_record);
            }
        }
        self.assembled.clear();
        self.assembled.extend([&self.label_record, " | ", bar.postfix]);
        (&self.assembled, if bar.counts_data { BarPurpose::Other } else { self.purpose })
    }
}

/// Whether a header names scores alone. A bar with such a label works out the row that will follow it.
fn is_of_scores(header: Meaning) -> bool {
    header.contains(Meaning::SCORE) && !header.intersects(Meaning::LOSS | Meaning::COUNTER)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the records that are not just a line of `log`.
    fn assembled(log: &str) -> Vec<String> {
        let mut records = Records::default();
        let mut found = Vec::new();
        for line in log.lines() {
            records.read_line(line, |record| found.push(record.to_owned()));
        }
        found.retain(|record| !record.is_empty() && !log.lines().any(|line| line == record));
        found
    }

    #[test]
    fn a_row_takes_the_names_of_its_header() {
        let cases = [
            ("Epoch Train Loss Val Loss\n3 0.2 0.5", "Epoch: 3 | Train Loss: 0.2 | Val Loss: 0.5 | "),
            (
                "| iter | policy loss | time (s) |\n|---|\n| 3 | 0.2 | 9 |",
                "iter: 3 | policy loss: 0.2 | time (s): 9 | ",
            ),
            (
                "Epoch | Phase | Loss | Acc\n3,000 | val | 0.2 | 0.9",
                "Epoch: 3,000 | Phase: val | Loss: 0.2 | Acc: 0.9 | ",
            ),
            ("[d2]: copypaste: AP,AP50\n[d2]: copypaste: 21.4,43.1", "AP: 21.4 | AP50: 43.1 | "),
            ("Class  Box(P  mAP50)\n  all  0.5  0.4\n  cat  0.1  0.2", "val | Box_P: 0.5 | mAP50: 0.4 | "),
        ];
        for (log, record) in cases {
            assert_eq!(assembled(log), [record]);
        }
        assert_eq!(assembled("Waiting for the next epoch\n1 2 3 4 5"), [""; 0]);
    }

    #[test]
    fn a_box_is_one_record() {
        let log = "-----\n| time/    |    |\n|    steps | 64 |\n| train/   |    |\n|    loss  | 2e-1 |\n-----";
        assert_eq!(assembled(log), ["time/steps: 64 | train/loss: 2e-1 | "]);
    }
}
