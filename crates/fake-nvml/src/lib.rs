//! A stand-in for `libnvidia-ml.so.1`, so that tests run the real binding without a card.
//!
//! Each call reads the [`FakeMachine`] from the JSON file that `FAKE_NVML` names, so a test can change it at any time.
//! If a file of that name with the extension `device` exists, the library has a shared lock on it while it is open.
//!
//! # Safety
//!
//! As in NVML itself, every pointer must be valid for a write of the size that the C header gives it.
#![expect(unsafe_code, clippy::missing_safety_doc)]

mod personality;
mod processes;

use std::ffi::{c_char, c_uint};
use std::fs::File;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

pub use personality::Personality;
use serde::{Deserialize, Serialize};

pub const VARIABLE: &str = "FAKE_NVML";

type Status = c_uint;
const SUCCESS: Status = 0;
const INVALID_ARGUMENT: Status = 2;
const NOT_SUPPORTED: Status = 3;
const NO_PERMISSION: Status = 4;
const NOT_FOUND: Status = 6;
const INSUFFICIENT_SIZE: Status = 7;
const DRIVER_NOT_LOADED: Status = 9;
const GPU_IS_LOST: Status = 15;
const LIB_RM_VERSION_MISMATCH: Status = 18;
const UNKNOWN: Status = 999;

pub const DRIVER_VERSION: &str = "570.1.2";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FakeMachine {
    pub driver: Driver,
    pub personality: Personality,
    /// The pid that [`Personality::Mps`] lists as its server.
    pub mps_server: Option<u32>,
    pub cards: Vec<FakeCard>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Driver {
    #[default]
    Working,
    Mismatched,
    Hanging,
    NotLoaded,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ComputeMode {
    #[default]
    Default = 0,
    Prohibited = 2,
    ExclusiveProcess = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NvmlQuery {
    Memory,
    Processes,
    ComputeMode,
    MigMode,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FakeCard {
    pub uuid: String,
    pub name: String,
    /// The total in bytes. A card with unified memory reports none.
    pub memory: Option<u64>,
    pub utilization: u32,
    /// The compute processes: each pid with the bytes that it holds.
    pub processes: Vec<(u32, u64)>,
    /// The graphics processes, in the same form.
    pub graphics: Vec<(u32, u64)>,
    pub mps_clients: Vec<(u32, u64)>,
    /// Bytes that are in use although no process is listed for them.
    pub nameless: u64,
    pub has_display: bool,
    pub compute_mode: ComputeMode,
    /// The number of uncorrected ECC errors.
    pub ecc_errors: u64,
    /// The queries that fail with `NVML_ERROR_UNKNOWN`.
    pub failing: Vec<NvmlQuery>,
    pub lost: bool,
    /// If set, MIG is on, and these are the instances by slot. A slot may be empty.
    pub mig: Option<Vec<Option<FakeCard>>>,
    /// Cards with the same number here are joined by `NVLink`.
    pub nvlink: Option<u32>,
    /// Cards with the same number here are on one `PCIe` switch.
    pub switch: Option<u32>,
}

/// Stands in for NVML's opaque pointer. It is the card's index plus one. A MIG instance adds `(slot + 1) * MIG_STRIDE`.
type Handle = usize;
const MIG_STRIDE: Handle = 1000;
const MIG_SLOTS: c_uint = 7;

#[repr(C)]
pub struct Memory {
    version: c_uint,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

/// A process holds these files while it has the library open, as it holds `/dev/nvidia0` with the real one.
static OPEN_DEVICES: Mutex<Vec<File>> = Mutex::new(Vec::new());

fn machine() -> Result<FakeMachine, Status> {
    loop {
        let file = std::env::var_os(VARIABLE).and_then(|path| std::fs::read(path).ok());
        let machine: FakeMachine = file.and_then(|json| serde_json::from_slice(&json).ok()).ok_or(DRIVER_NOT_LOADED)?;
        match machine.driver {
            Driver::Working => return Ok(machine.with_personality()),
            Driver::NotLoaded => return Err(DRIVER_NOT_LOADED),
            Driver::Mismatched => return Err(LIB_RM_VERSION_MISMATCH),
            Driver::Hanging => std::thread::sleep(Duration::from_millis(50)),
        }
    }
}

fn card(handle: Handle) -> Result<FakeCard, Status> {
    let card = machine()?.cards.into_iter().nth((handle % MIG_STRIDE).wrapping_sub(1)).ok_or(INVALID_ARGUMENT)?;
    if card.lost {
        return Err(GPU_IS_LOST);
    }
    match (handle / MIG_STRIDE).checked_sub(1) {
        Some(slot) => card.mig.ok_or(NOT_SUPPORTED)?.into_iter().nth(slot).flatten().ok_or(NOT_FOUND),
        None => Ok(card),
    }
}

fn personality() -> Personality {
    machine().map(|machine| machine.personality).unwrap_or_default()
}

fn is_consumer_card() -> bool {
    personality() == Personality::Desktop || personality().is_wsl()
}

/// The card, unless this `query` is set to fail for it.
fn query_card(handle: Handle, query: NvmlQuery) -> Result<FakeCard, Status> {
    let card = card(handle)?;
    if card.failing.contains(&query) { Err(UNKNOWN) } else { Ok(card) }
}

/// Like [`query_card`], for memory and processes. A GPU in MIG mode shows those only to root.
fn query_usage(handle: Handle, query: NvmlQuery) -> Result<FakeCard, Status> {
    let card = query_card(handle, query)?;
    if card.mig.is_some() { Err(NO_PERMISSION) } else { Ok(card) }
}

/// Writes a value to `out` and returns `SUCCESS`, or returns the error.
unsafe fn answer<T>(out: *mut T, value: Result<T, Status>) -> Status {
    match value {
        Ok(value) => {
            // SAFETY: see the crate's contract.
            unsafe { out.write(value) };
            SUCCESS
        }
        Err(status) => status,
    }
}

unsafe fn answer_text(out: *mut c_char, room: c_uint, text: Result<String, Status>) -> Status {
    let text = match text {
        Ok(text) => text + "\0",
        Err(status) => return status,
    };
    if text.len() > room as usize {
        return INSUFFICIENT_SIZE;
    }
    // SAFETY: the caller has `room` bytes at `out`.
    unsafe { out.copy_from(text.as_ptr().cast(), text.len()) };
    SUCCESS
}

fn length<T>(items: &[T]) -> c_uint {
    items.len().try_into().unwrap_or(c_uint::MAX)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlInit_v2() -> Status {
    if let Err(status) = machine() {
        return status;
    }
    let path = std::env::var_os(VARIABLE).unwrap_or_default();
    let device = File::open(Path::new(&path).with_extension("device")).ok().filter(|file| file.lock_shared().is_ok());
    OPEN_DEVICES.lock().unwrap_or_else(PoisonError::into_inner).extend(device);
    SUCCESS
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlShutdown() -> Status {
    OPEN_DEVICES.lock().unwrap_or_else(PoisonError::into_inner).pop();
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

/// The total, free and used bytes.
fn memory(handle: Handle) -> Result<[u64; 3], Status> {
    let card = query_usage(handle, NvmlQuery::Memory)?;
    let held = card.processes.iter().chain(&card.graphics).chain(&card.mps_clients).map(|&(_, bytes)| bytes);
    let total = card.memory.ok_or(NOT_SUPPORTED)?;
    let used = card.nameless + held.sum::<u64>();
    Ok([total, total.saturating_sub(used), used])
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetMemoryInfo(handle: Handle, out: *mut [u64; 3]) -> Status {
    // SAFETY: see the crate's contract.
    unsafe { answer(out, memory(handle)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetMemoryInfo_v2(handle: Handle, out: *mut Memory) -> Status {
    if personality() == Personality::Wsl516 {
        return UNKNOWN;
    }
    let memory = memory(handle).map(|[total, free, used]| Memory { version: 0, total, reserved: 0, free, used });
    // SAFETY: see the crate's contract.
    unsafe { answer(out, memory) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetUtilizationRates(handle: Handle, out: *mut [c_uint; 2]) -> Status {
    if handle > MIG_STRIDE || personality() == Personality::Wsl516 {
        return NOT_SUPPORTED;
    }
    // SAFETY: see the crate's contract.
    unsafe { answer(out, card(handle).map(|card| [card.utilization, 0])) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetDisplayActive(handle: Handle, out: *mut c_uint) -> Status {
    // SAFETY: see the crate's contract.
    unsafe { answer(out, card(handle).map(|card| card.has_display.into())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetComputeMode(handle: Handle, out: *mut c_uint) -> Status {
    // SAFETY: see the crate's contract.
    unsafe { answer(out, query_card(handle, NvmlQuery::ComputeMode).map(|card| card.compute_mode as c_uint)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetTotalEccErrors(
    handle: Handle,
    kind: c_uint,
    _counter: c_uint,
    out: *mut u64,
) -> Status {
    const UNCORRECTED: c_uint = 1;
    if is_consumer_card() {
        return NOT_SUPPORTED;
    }
    // SAFETY: see the crate's contract.
    unsafe { answer(out, card(handle).map(|card| if kind == UNCORRECTED { card.ecc_errors } else { 0 })) }
}

/// This function and the next are never called. Whether a driver has them tells its version.
#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetConfComputeMemSizeInfo(_handle: Handle, _out: *mut u8) -> Status {
    NOT_SUPPORTED
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetRunningProcessDetailList(_handle: Handle, _out: *mut u8) -> Status {
    NOT_SUPPORTED
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetMigMode(handle: Handle, current: *mut c_uint, pending: *mut c_uint) -> Status {
    if is_consumer_card() {
        return NOT_SUPPORTED;
    }
    let mode = query_card(handle, NvmlQuery::MigMode).map(|card| card.mig.is_some().into());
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
    let handle = parent + (slot as usize + 1) * MIG_STRIDE;
    // SAFETY: see the crate's contract.
    unsafe { answer(out, card(handle).map(|_| handle)) }
}

/// Whether two cards are in the same group, such as one `NVLink` island.
fn in_same_group(a: Handle, b: Handle, number: fn(&FakeCard) -> Option<u32>) -> Result<bool, Status> {
    Ok(number(&card(a)?).is_some() && number(&card(a)?) == number(&card(b)?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetP2PStatus(a: Handle, b: Handle, capability: c_uint, out: *mut c_uint) -> Status {
    const NVLINK: c_uint = 2;
    const OK: c_uint = 0;
    const UNSUPPORTED: c_uint = 5;
    let status = in_same_group(a, b, |card| card.nvlink)
        .map(|is_linked| if is_linked || capability != NVLINK { OK } else { UNSUPPORTED });
    // SAFETY: see the crate's contract.
    unsafe { answer(out, status) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetTopologyCommonAncestor(a: Handle, b: Handle, out: *mut c_uint) -> Status {
    const SINGLE: c_uint = 10;
    const SYSTEM: c_uint = 50;
    // SAFETY: see the crate's contract.
    unsafe { answer(out, in_same_group(a, b, |card| card.switch).map(|is_near| if is_near { SINGLE } else { SYSTEM })) }
}
