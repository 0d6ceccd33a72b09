//! The full stacks of a stalled job, as text.

use trainyard_model::hang::{Hang, HungProcess};

/// Lists each process with the stacks of its threads. A stack that several threads have is given only once.
pub fn stack_lines(hang: &Hang) -> Vec<String> {
    let mut lines = Vec::new();
    let mut first_seen_in = vec![None; hang.stacks.len()];
    for process in &hang.processes {
        if !lines.is_empty() {
            lines.push(String::new());
        }
        lines.push(heading(process));
        for (number, &index) in process.threads.iter().enumerate() {
            let Some((frames, seen_in)) = hang.stacks.get(index).zip(first_seen_in.get_mut(index)) else { continue };
            let thread = if number == 0 { "main thread".to_owned() } else { format!("thread {number}") };
            if let Some(earlier) = seen_in {
                lines.push(format!("  {thread}: same as {earlier}"));
                continue;
            }
            lines.push(format!("  {thread}:"));
            lines.extend(frames.iter().map(|frame| format!("    {}", frame.place(None))));
            *seen_in = Some(format!("{thread} of process {}", process.pid));
        }
        lines.extend(process.problem.iter().map(|problem| format!("  {problem}")));
    }
    lines
}

fn heading(process: &HungProcess) -> String {
    let HungProcess { pid, parent, name, .. } = process;
    let rank = process.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
    let wchan = process.wchan.as_ref().map(|function| format!(" ({function})")).unwrap_or_default();
    format!("process {pid} ({name}), child of {parent}{rank}: {}{wchan}", process.activity.phrase())
}
