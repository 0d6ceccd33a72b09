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
const NOT_FOUND: Status = 6;
const INSUFFICIENT_SIZE: Status = 7;
const DRIVER_NOT_LOADED: Status = 9;
const GPU_IS_LOST: Status = 15;
const LIB_RM_VERSION_MISMATCH: Status = 18;

pub const DRIVER_VERSION: &str = "570.1.2";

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
    /// With this, MIG is on. A slot may be empty.
    pub mig: Option<Vec<Option<Card>>>,
    /// Cards with the same number here are joined by `NVLink`.
    pub nvlink: Option<u32>,
    /// Cards with the same number here are on one `PCIe` switch.
    pub switch: Option<u32>,
}

/// In place of NVML's opaque pointer: a card's index plus one, and for a MIG instance [`SLOT`] times its slot plus one.
type Handle = usize;
const SLOT: Handle = 1000;
const MIG_SLOTS: c_uint = 7;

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
    let card = machine()?.cards.into_iter().nth((handle % SLOT).wrapping_sub(1)).ok_or(INVALID_ARGUMENT)?;
    match (handle / SLOT).checked_sub(1) {
        _ if card.lost => Err(GPU_IS_LOST),
        Some(slot) => card.mig.ok_or(NOT_SUPPORTED)?.into_iter().nth(slot).flatten().ok_or(NOT_FOUND),
        None => Ok(card),
    }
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
pub unsafe extern "C" fn nvmlSystemGetDriverVersion(out: *mut c_char, room: c_uint) -> Status {
    // SAFETY: see the crate's contract.
    unsafe { answer_text(out, room, machine().map(|_| DRIVER_VERSION.to_owned())) }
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
    unsafe {
        answer(
            out,
            card(handle).and_then(|card| if handle > SLOT { Err(NOT_SUPPORTED) } else { Ok([card.utilization, 0]) }),
        )
    }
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

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetMigMode(handle: Handle, current: *mut c_uint, pending: *mut c_uint) -> Status {
    let mode = card(handle).map(|card| card.mig.is_some().into());
    // SAFETY: see the crate's contract.
    unsafe { answer(current, mode).max(answer(pending, mode)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetMaxMigDeviceCount(handle: Handle, out: *mut c_uint) -> Status {
    // SAFETY: see the crate's contract.
    unsafe { answer(out, card(handle).map(|_| MIG_SLOTS)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetMigDeviceHandleByIndex(parent: Handle, slot: c_uint, out: *mut Handle) -> Status {
    let handle = parent + (slot as usize + 1) * SLOT;
    // SAFETY: see the crate's contract.
    unsafe { answer(out, card(handle).map(|_| handle)) }
}

/// Whether the two cards have the same number in some respect.
fn share(a: Handle, b: Handle, number: fn(&Card) -> Option<u32>) -> Result<bool, Status> {
    Ok(number(&card(a)?).is_some() && number(&card(a)?) == number(&card(b)?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetP2PStatus(a: Handle, b: Handle, capability: c_uint, out: *mut c_uint) -> Status {
    const NVLINK: c_uint = 2;
    const OK: c_uint = 0;
    const UNSUPPORTED: c_uint = 5;
    let status = share(a, b, |card| card.nvlink)
        .map(|is_linked| if is_linked || capability != NVLINK { OK } else { UNSUPPORTED });
    // SAFETY: see the crate's contract.
    unsafe { answer(out, status) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetTopologyCommonAncestor(a: Handle, b: Handle, out: *mut c_uint) -> Status {
    const SINGLE: c_uint = 10;
    const SYSTEM: c_uint = 50;
    // SAFETY: see the crate's contract.
    unsafe { answer(out, share(a, b, |card| card.switch).map(|is_near| if is_near { SINGLE } else { SYSTEM })) }
}
