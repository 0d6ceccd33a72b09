//! What the modelled controller does and prints for each of Slurm's commands.

use std::fmt::Write;

use trainyard_agent::executor::slurm::SlurmProgram;
use trainyard_model::job::ExternalCause;

use super::super::machine::SimMachine;
use super::super::timeline::{self, one_in};
use super::{BatchJob, BatchState, ClusterStep};

const TIMED_OUT: &str = "Socket timed out on send/recv operation";

impl BatchJob {
    fn state_name(&self) -> &'static str {
        match self.state {
            BatchState::Pending => "PENDING",
            BatchState::Running => "RUNNING",
            _ if self.supervisor.is_some() && self.shows_completing => "COMPLETING",
            BatchState::Completed => "COMPLETED",
            BatchState::Failed => "FAILED",
            BatchState::EndedBySlurm(ExternalCause::Cancelled) => "CANCELLED",
            BatchState::EndedBySlurm(ExternalCause::Timeout) => "TIMEOUT",
            BatchState::EndedBySlurm(ExternalCause::Preempted) => "PREEMPTED",
            BatchState::EndedBySlurm(ExternalCause::NodeFailure) => "NODE_FAIL",
            BatchState::EndedBySlurm(ExternalCause::OutOfMemory) => "OUT_OF_MEMORY",
        }
    }
}

impl SimMachine {
    /// Returns the command's output, or its error message.
    pub(super) fn execute(&mut self, program: SlurmProgram, arguments: &[String]) -> Result<String, String> {
        if !self.cluster().is_reachable {
            return Err("Unable to contact slurm controller (connect failure)".to_owned());
        }
        if one_in(30) {
            return Err(TIMED_OUT.to_owned());
        }
        match program {
            SlurmProgram::Sbatch => self.sbatch(value_of(arguments, "--job-name=")),
            SlurmProgram::Squeue => Ok(self.squeue()),
            SlurmProgram::Sacct => self.sacct(value_of(arguments, "--jobs=")),
            SlurmProgram::Scancel => {
                let only_signals = arguments.iter().any(|argument| argument == "--signal=TERM");
                for id in arguments.iter().filter_map(|argument| argument.parse().ok()) {
                    if only_signals {
                        self.signal_batch_job(id);
                    } else {
                        self.end_by_slurm(id, ExternalCause::Cancelled);
                    }
                }
                Ok(String::new())
            }
        }
    }

    fn sbatch(&mut self, name: &str) -> Result<String, String> {
        match fastrand::u8(..40) {
            0 => return Err("invalid partition specified: gpu".to_owned()),
            1 => return Err("the site's plugin says no".to_owned()),
            2 | 3 => return Err("QOSMaxSubmitJobPerUserLimit".to_owned()),
            _ => {}
        }
        let is_answer_lost = one_in(6);
        let shows_late = is_answer_lost && one_in(2);
        let job = BatchJob {
            attempt: name.rsplit_once('.').unwrap().1.parse().unwrap(),
            name: name.to_owned(),
            state: BatchState::Pending,
            is_listed: !shows_late,
            is_chosen_for_preemption: false,
            is_to_be_requeued: false,
            shows_completing: one_in(2),
            supervisor: None,
            turn: 0,
        };
        let id = u32::try_from(self.cluster().jobs.len()).unwrap() + 1;
        self.cluster().jobs.insert(id, job);
        let wait = if one_in(2) { timeline::up_to_seconds(30) } else { timeline::delay() };
        self.advance_after(id, wait);
        if shows_late {
            self.in_cluster_after(timeline::up_to_seconds(20).min(wait), ClusterStep::Show(id));
        }
        if one_in(6) {
            self.in_cluster_after(wait / 2, ClusterStep::JobFault(id));
        }
        if is_answer_lost { Err(TIMED_OUT.to_owned()) } else { Ok(format!("{id}\n")) }
    }

    fn squeue(&mut self) -> String {
        let mut output = String::new();
        for (id, job) in self.cluster().jobs.iter().filter(|(_, job)| job.is_listed) {
            let preempt_time = if job.is_chosen_for_preemption { "1800000000" } else { "N/A" };
            writeln!(output, "{id}|{}|{}|N/A|{preempt_time}|Priority|/", job.state_name(), job.name).unwrap();
        }
        output
    }

    fn sacct(&mut self, ids: &str) -> Result<String, String> {
        if !self.cluster().has_accounting {
            return Err("Slurm accounting storage is disabled".to_owned());
        }
        let mut output = String::new();
        for id in ids.split(',') {
            let job = self.batch_job(id.parse().unwrap());
            writeln!(output, "{id}|{}|{}", job.state_name(), job.name).unwrap();
        }
        Ok(output)
    }
}

fn value_of<'a>(arguments: &'a [String], option: &str) -> &'a str {
    arguments.iter().find_map(|argument| argument.strip_prefix(option)).unwrap()
}
