//! Scores the reader on folders of labelled logs. Run it through `scripts/bench logs DIR…`.
#![expect(clippy::print_stdout, clippy::print_stderr)]

#[path = "../tests/labels/mod.rs"]
mod labels;

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use labels::Miss;

const LEAST_PERCENT_RIGHT: usize = 95;

/// Prints each miss and the folder's score. Returns whether that is within the limits.
fn score(folder: &Path) -> io::Result<bool> {
    let logs = labels::labelled_logs(folder)?;
    if logs.is_empty() {
        return Err(io::Error::new(io::ErrorKind::NotFound, "it has no NAME.log with a NAME.json"));
    }
    let mut incomplete = 0;
    let mut with_false = 0;
    for log in &logs {
        let name = log.file_name().unwrap_or_default().display();
        let misses = labels::misses(log).map_err(|error| io::Error::new(error.kind(), format!("{name}: {error}")))?;
        for miss in &misses {
            println!("  {name}: {miss}");
        }
        if misses.iter().any(Miss::is_false) {
            with_false += 1;
        } else if !misses.is_empty() {
            incomplete += 1;
        }
    }
    let right = logs.len() - incomplete - with_false;
    println!(
        "{}: {right} of {} right in every field, {incomplete} with a value missing, {with_false} with a false one",
        folder.display(),
        logs.len()
    );
    Ok(with_false == 0 && right * 100 >= logs.len() * LEAST_PERCENT_RIGHT)
}

fn main() -> ExitCode {
    let mut status = ExitCode::SUCCESS;
    for folder in std::env::args_os().skip(1).map(PathBuf::from) {
        match score(&folder) {
            Ok(true) => {}
            Ok(false) => status = ExitCode::FAILURE,
            Err(error) => {
                eprintln!("cannot score {}: {error}", folder.display());
                return ExitCode::from(2);
            }
        }
    }
    status
}
