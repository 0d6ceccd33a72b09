//! Which rank a process is, by its environment.

use super::memory::Memory;
use super::symbols::Symbols;
use crate::linux::process::Process;

const MAX_VARIABLES: u64 = 4096;
/// This is room for each variable that we look for, with its value.
const MAX_VARIABLE_BYTES: usize = 48;

pub(super) fn at_start(process: &Process) -> Option<u32> {
    among(&process.read_file("environ").split('\0').collect::<Vec<_>>())
}

/// `/proc` shows the environment of the start. Lightning's first rank and those of `mp.spawn` set theirs later.
pub(super) fn at_present(memory: &Memory, symbols: &Symbols<'_>) -> Option<u32> {
    let list = memory.word(symbols.find("__environ")?, 0)?;
    let addresses = (0..MAX_VARIABLES).map_while(|index| memory.word(list, 8 * index).filter(|&address| address != 0));
    let variables: Vec<_> = addresses.filter_map(|address| memory.c_string(address, MAX_VARIABLE_BYTES)).collect();
    among(&variables.iter().map(String::as_str).collect::<Vec<_>>())
}

fn among(variables: &[&str]) -> Option<u32> {
    let number = |name: &str| variables.iter().find_map(|it| it.strip_prefix(name)?.strip_prefix('=')?.parse().ok());
    // A batch script has a `SLURM_PROCID` too, and so has the single task that starts a node's ranks.
    let is_one_of_several_tasks = number("SLURM_STEP_NUM_TASKS") > Some(1);
    number("RANK")
        .or_else(|| number("OMPI_COMM_WORLD_RANK"))
        .or_else(|| number("SLURM_PROCID").filter(|_| is_one_of_several_tasks))
        .or_else(|| number("LOCAL_RANK"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_global_rank_goes_before_a_local_one_and_a_batch_script_is_no_rank() {
        assert_eq!(among(&["LOCAL_RANK=1", "RANK_FILE=3", "RANK=9"]), Some(9));
        assert_eq!(among(&["LOCAL_RANK=1", "SLURM_PROCID=5", "SLURM_STEP_NUM_TASKS=8"]), Some(5));
        assert_eq!(among(&["LOCAL_RANK=1", "SLURM_PROCID=0"]), Some(1));
        assert_eq!(among(&["SLURM_PROCID=0", "RANK=-1"]), None);
    }
}
