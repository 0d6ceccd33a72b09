//! The calls of NVML that drivers have in several versions. The binding makes only the newest, in one layout.

use std::ffi::c_uint;

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};

/// A card's memory, in bytes.
pub(super) struct MemoryInfo {
    pub(super) total: u64,
    pub(super) used: u64,
}

/// Drivers before 510 lack version 2, and that of WSL 516 has it but fails. So version 1 has the last word.
#[expect(unsafe_code)]
pub(super) fn memory(device: &Device<'_>) -> Result<MemoryInfo, NvmlError> {
    if let Ok(memory) = device.memory_info() {
        return Ok(MemoryInfo { total: memory.total, used: memory.used });
    }
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?;
    let mut record = [0u64; 3];
    // SAFETY: the handle is this library's, and `nvmlMemory_t` is three 64-bit numbers.
    nvml_try(unsafe { call(device.handle(), record.as_mut_ptr().cast()) })?;
    let [total, _free, used] = record;
    Ok(MemoryInfo { total, used })
}

#[derive(Clone, Copy)]
pub(super) enum ProcessList {
    Compute,
    Graphics,
    MpsClients,
}

/// A pid, and the bytes that it holds if the driver says.
pub(super) type ProcessRecord = (u32, Option<u64>);

/// A process record is this many 64-bit words long. The first starts with the pid, and the second is the memory.
const V1_WORDS: usize = 2;
const V2_WORDS: usize = 3;
const LONGEST_WORDS: usize = 4;

#[expect(unsafe_code)]
pub(super) fn processes(device: &Device<'_>, list: ProcessList) -> Result<Vec<ProcessRecord>, NvmlError> {
    let library = device.nvml().lib();
    let (v3, v2, v1) = match list {
        ProcessList::Compute => (
            &library.nvmlDeviceGetComputeRunningProcesses_v3,
            &library.nvmlDeviceGetComputeRunningProcesses_v2,
            &library.nvmlDeviceGetComputeRunningProcesses,
        ),
        ProcessList::Graphics => (
            &library.nvmlDeviceGetGraphicsRunningProcesses_v3,
            &library.nvmlDeviceGetGraphicsRunningProcesses_v2,
            &library.nvmlDeviceGetGraphicsRunningProcesses,
        ),
        ProcessList::MpsClients => (
            &library.nvmlDeviceGetMPSComputeRunningProcesses_v3,
            &library.nvmlDeviceGetMPSComputeRunningProcesses_v2,
            &library.nvmlDeviceGetMPSComputeRunningProcesses,
        ),
    };
    // Drivers 535.43 to 535.86 have a longer record under the same name. Only they have the one call without the other.
    let has_long_record =
        library.nvmlDeviceGetConfComputeMemSizeInfo.is_ok() && library.nvmlDeviceGetRunningProcessDetailList.is_err();
    if let Ok(call) = v3.as_ref().or(v2.as_ref()) {
        let words = if has_long_record { LONGEST_WORDS } else { V2_WORDS };
        // SAFETY: the handle is this library's, and `records` has room for `count` records of any layout.
        return read_records(words, |count, records| unsafe { call(device.handle(), count, records.cast()) });
    }
    let call = nvml_sym(v1.as_ref())?;
    // SAFETY: as above.
    read_records(V1_WORDS, |count, records| unsafe { call(device.handle(), count, records.cast()) })
}

fn read_records(words: usize, call: impl Fn(&mut c_uint, *mut u64) -> c_uint) -> Result<Vec<ProcessRecord>, NvmlError> {
    const MAX_RECORDS: c_uint = 1 << 16;
    let mut room: c_uint = 64;
    loop {
        let mut buffer = vec![0u64; room as usize * LONGEST_WORDS];
        let mut count = room;
        match nvml_try(call(&mut count, buffer.as_mut_ptr())) {
            Ok(()) => return Ok(buffer.chunks_exact(words).take(count as usize).map(parse).collect()),
            Err(NvmlError::InsufficientSize(_)) if room < MAX_RECORDS => room *= 4,
            Err(error) => return Err(error),
        }
    }
}

fn parse(record: &[u64]) -> ProcessRecord {
    const NOT_AVAILABLE: u64 = u64::MAX;
    let [a, b, c, d, ..] = record[0].to_ne_bytes();
    (u32::from_ne_bytes([a, b, c, d]), Some(record[1]).filter(|&bytes| bytes != NOT_AVAILABLE))
}
