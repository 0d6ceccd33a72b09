//! Copying an attempt's series into an event file, for `track = ["tensorboard"]`.
//!
//! The file has to be on the node, so the agent writes it, with the rights of the job's owner.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use trainyard_formats::series::{Point, series_file};
use trainyard_model::job::Start;
use trainyard_model::sync::Assignment;
use trainyard_model::{Warning, WarningKind};
use trainyard_trainlog::{event_file_header, scalar_event};

use super::series::SeriesWriters;

pub(super) struct EventFileWriter {
    assignment: Assignment,
    start: Start,
    /// This is made for the first point, because a trainer may refuse an output folder that is not empty.
    file: Option<BufWriter<File>>,
    /// For each metric, the number of its series and how many of its points the file has.
    copied: HashMap<String, (usize, u64)>,
    problem: Option<String>,
}

impl EventFileWriter {
    pub(super) fn new(assignment: Assignment, start: Start) -> Self {
        Self { assignment, start, file: None, copied: HashMap::new(), problem: None }
    }

    /// After an error the next call begins a new file.
    pub(super) fn update(&mut self, folder: &Path, series: &SeriesWriters, is_over: bool) {
        self.problem = self.copy(folder, series, is_over).err().map(|error| error.to_string());
        if self.problem.is_some() {
            self.start_over();
        }
    }

    fn start_over(&mut self) {
        self.file = None;
        self.copied.clear();
    }

    pub(super) fn warning(&self) -> Option<Warning> {
        self.problem
            .as_ref()
            .map(|it| Warning::new(WarningKind::Tracker, format!("cannot write TensorBoard's event file: {it}")))
    }

    fn copy(&mut self, folder: &Path, series: &SeriesWriters, is_over: bool) -> io::Result<()> {
        let settled: Vec<_> = series.settled((!is_over).then(|| SystemTime::now().into())).collect();
        // A script may clear its folder, and a series from the log gives way to one from a file.
        let is_gone = self.file.as_ref().is_some_and(|file| file.get_ref().metadata().is_ok_and(|it| it.nlink() == 0));
        if is_gone || settled.iter().any(|&(number, name, _)| self.copied.get(name).is_some_and(|it| it.0 != number)) {
            self.start_over();
        }
        for (number, name, count) in settled {
            let copied = self.copied.get(name).map_or(0, |&(_, copied)| copied);
            if count <= copied {
                continue;
            }
            let file = if let Some(file) = &mut self.file {
                file
            } else {
                let mut file = BufWriter::new(trainyard_supervisor::create_event_file(&self.assignment, &self.start)?);
                file.write_all(&event_file_header(self.start.at))?;
                self.file.insert(file)
            };
            let mut points = BufReader::new(File::open(folder.join(series_file(number)))?);
            let mut record = [0; Point::SIZE];
            points.seek(SeekFrom::Start(copied * Point::SIZE as u64))?;
            for index in copied..count {
                points.read_exact(&mut record)?;
                // All zeros is a hole that a full disk left.
                if record != [0; Point::SIZE] {
                    file.write_all(&scalar_event(name, index, Point::decode(&record)))?;
                }
            }
            self.copied.insert(name.to_owned(), (number, count));
        }
        self.file.as_mut().map_or(Ok(()), Write::flush)
    }
}
