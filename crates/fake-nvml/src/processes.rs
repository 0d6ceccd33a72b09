//! NVML's three lists of processes (compute, graphics and MPS), in each version of the API.

use std::ffi::c_uint;

use crate::{
    FakeCard, Handle, INSUFFICIENT_SIZE, NvmlQuery, Personality, SUCCESS, Status, length, personality, query_usage,
};

type List = fn(FakeCard) -> Vec<(u32, u64)>;

/// Each record is a pid and a size, in 8 bytes each. From version 2 on, the ids of a MIG instance follow.
unsafe fn answer_list(handle: Handle, list: List, version: u8, count: *mut c_uint, out: *mut u64) -> Status {
    const NOT_AVAILABLE: u64 = u64::MAX;
    let mut processes = match query_usage(handle, NvmlQuery::Processes) {
        Ok(card) => list(card),
        Err(status) => return status,
    };
    let personality = personality();
    if personality == Personality::Wsl516 {
        processes.clear();
    }
    let words = match personality {
        _ if version == 1 => 2,
        Personality::Driver535 => 4,
        _ => 3,
    };
    // SAFETY: `count` comes in as the room at `out`, and goes out as the number of processes.
    unsafe {
        if count.replace(length(&processes)) < length(&processes) {
            return INSUFFICIENT_SIZE;
        }
        for (at, (pid, memory)) in processes.into_iter().enumerate() {
            let record = [pid.into(), if personality.is_wsl() { NOT_AVAILABLE } else { memory }, NOT_AVAILABLE, 0];
            out.add(at * words).copy_from(record.as_ptr(), words);
        }
    }
    SUCCESS
}

macro_rules! export {
    ($name:ident, $field:ident, $version:literal) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(handle: Handle, count: *mut c_uint, out: *mut u64) -> Status {
            // SAFETY: see the crate's contract.
            unsafe { answer_list(handle, |card| card.$field, $version, count, out) }
        }
    };
}

export!(nvmlDeviceGetComputeRunningProcesses, processes, 1);
export!(nvmlDeviceGetComputeRunningProcesses_v2, processes, 2);
export!(nvmlDeviceGetComputeRunningProcesses_v3, processes, 3);
export!(nvmlDeviceGetGraphicsRunningProcesses, graphics, 1);
export!(nvmlDeviceGetGraphicsRunningProcesses_v2, graphics, 2);
export!(nvmlDeviceGetGraphicsRunningProcesses_v3, graphics, 3);
export!(nvmlDeviceGetMPSComputeRunningProcesses_v2, mps_clients, 2);
export!(nvmlDeviceGetMPSComputeRunningProcesses_v3, mps_clients, 3);
