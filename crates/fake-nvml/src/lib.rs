//! A stand-in for `libnvidia-ml.so.1`, so that tests run the real binding without a card.
//!
//! Each call reads the [`Machine`] from the JSON file that `FAKE_NVML` names, so a test can change it at any time.
//!
//! # Safety
//!
//! As in NVML itself, every pointer must be valid for a write of the size that the C header gives it.
#![expect(unsafe_code, clippy::missing_safety_doc)]

use std::ffi::{c_char, c_uint};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const VARIABLE: &str = "FAKE_NVML";

type Status = c_uint;
const SUCCESS: Status = 0;
const INVALID_ARGUMENT: Status = 2;
const NOT_SUPPORTED: Status = 3;
const INSUFFICIENT_SIZE: Status = 7;
const DRIVER_NOT_LOADED: Status = 9;
const GPU_IS_LOST: Status = 15;
const LIB_RM_VERSION_MISMATCH: Status = 18;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub driver: Driver,
    pub cards: Vec<Card>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Driver {
    #[default]
    Working,
    Mismatched,
    Hanging,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Card {
    pub uuid: String,
    pub name: String,
    /// In bytes. Cards with unified memory report none.
    pub memory: Option<u64>,
    pub utilization: u32,
    /// Pids, each with the bytes that it holds.
    pub processes: Vec<(u32, u64)>,
    pub lost: bool,
}

/// A card's index plus one, in place of NVML's opaque pointer.
type Handle = usize;

#[repr(C)]
pub struct Memory {
    version: c_uint,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

#[repr(C)]
pub struct Process {
    pid: c_uint,
    memory: u64,
    instances: [c_uint; 2],
}

fn machine() -> Result<Machine, Status> {
    loop {
        let file = std::env::var_os(VARIABLE).and_then(|path| std::fs::read(path).ok());
        let machine: Machine = file.and_then(|json| serde_json::from_slice(&json).ok()).ok_or(DRIVER_NOT_LOADED)?;
        match machine.driver {
            Driver::Working => return Ok(machine),
            Driver::Mismatched => return Err(LIB_RM_VERSION_MISMATCH),
            Driver::Hanging => std::thread::sleep(Duration::from_millis(50)),
        }
    }
}

fn card(handle: Handle) -> Result<Card, Status> {
    let card = machine()?.cards.into_iter().nth(handle.wrapping_sub(1)).ok_or(INVALID_ARGUMENT)?;
    if card.lost { Err(GPU_IS_LOST) } else { Ok(card) }
}

unsafe fn answer<T>(out: *mut T, value: Result<T, Status>) -> Status {
    // SAFETY: see the crate's contract.
    value.map(|value| unsafe { out.write(value) }).err().unwrap_or(SUCCESS)
}

unsafe fn answer_text(out: *mut c_char, room: c_uint, text: Result<String, Status>) -> Status {
    match text.map(|text| text + "\0") {
        Ok(text) if text.len() > room as usize => INSUFFICIENT_SIZE,
        // SAFETY: the caller has `room` bytes at `out`.
        text => text.map(|text| unsafe { out.copy_from(text.as_ptr().cast(), text.len()) }).err().unwrap_or(SUCCESS),
    }
}

fn length<T>(items: &[T]) -> c_uint {
    items.len().try_into().unwrap_or(c_uint::MAX)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlInit_v2() -> Status {
    machine().err().unwrap_or(SUCCESS)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlShutdown() -> Status {
    SUCCESS
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetCount_v2(out: *mut c_uint) -> Status {
    // SAFETY: see the crate's contract.
    unsafe { answer(out, machine().map(|machine| length(&machine.cards))) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: c_uint, out: *mut Handle) -> Status {
    let handle = index as usize + 1;
    // SAFETY: see the crate's contract.
    unsafe { answer(out, card(handle).map(|_| handle)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetUUID(handle: Handle, out: *mut c_char, room: c_uint) -> Status {
    // SAFETY: see the crate's contract.
    unsafe { answer_text(out, room, card(handle).map(|card| card.uuid)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetName(handle: Handle, out: *mut c_char, room: c_uint) -> Status {
    // SAFETY: see the crate's contract.
    unsafe { answer_text(out, room, card(handle).map(|card| card.name)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetMemoryInfo_v2(handle: Handle, out: *mut Memory) -> Status {
    let memory = card(handle).and_then(|card| {
        let (total, used) = (card.memory.ok_or(NOT_SUPPORTED)?, card.processes.iter().map(|&(_, bytes)| bytes).sum());
        Ok(Memory { version: 0, total, reserved: 0, free: total.saturating_sub(used), used })
    });
    // SAFETY: see the crate's contract.
    unsafe { answer(out, memory) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetUtilizationRates(handle: Handle, out: *mut [c_uint; 2]) -> Status {
    // SAFETY: see the crate's contract.
    unsafe { answer(out, card(handle).map(|card| [card.utilization, 0])) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetComputeRunningProcesses_v3(
    handle: Handle,
    count: *mut c_uint,
    out: *mut Process,
) -> Status {
    let processes = match card(handle) {
        Ok(card) => card.processes,
        Err(status) => return status,
    };
    // SAFETY: `count` comes in as the room at `out`, and goes out as the number of processes.
    unsafe {
        if count.replace(length(&processes)) < length(&processes) {
            return INSUFFICIENT_SIZE;
        }
        for (at, (pid, memory)) in processes.into_iter().enumerate() {
            out.add(at).write(Process { pid, memory, instances: [c_uint::MAX; 2] });
        }
    }
    SUCCESS
}
