//! Where each version of Python keeps what a stack is read from.
//!
//! Up to 3.12 the offsets are those of its headers on a 64-bit machine, which a minor version never changes. From 3.13 on,
//! `_PyRuntime` begins with a table of them, `_Py_DebugOffsets`, and only the places in that table are fixed. To add a
//! version, print `offsetof(_Py_DebugOffsets, …)` for the fields of [`OffsetTable`].

use super::PythonError;
use super::lines::LineFormat;
use crate::stacks::memory::Memory;
use crate::stacks::symbols::Symbols;

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) runtime_interpreters: u64,
    pub(super) interpreter_next: u64,
    pub(super) interpreter_threads: u64,
    pub(super) thread_next: u64,
    pub(super) thread_frame: u64,
    /// Set if the thread points to a `_PyCFrame`, which has the frame at this offset.
    pub(super) cframe_frame: Option<u64>,
    pub(super) frame_previous: u64,
    pub(super) frame_code: u64,
    pub(super) frame_instruction: Instruction,
    /// Set if the stack has frames that only mark an entry from C.
    pub(super) frame_owner: Option<u64>,
    pub(super) code_file: u64,
    pub(super) code_name: u64,
    pub(super) code_first_line: u64,
    pub(super) code_lines: u64,
    pub(super) line_format: LineFormat,
    pub(super) object_type: u64,
    pub(super) bytes_length: u64,
    pub(super) bytes_data: u64,
    pub(super) string_length: u64,
    pub(super) string_state: u64,
    /// The lowest bit of `kind` in a string's state. `compact` and `ascii` follow its three bits.
    pub(super) string_kind_bit: u32,
    pub(super) ascii_data: u64,
    /// How much later the characters of any other string begin.
    pub(super) unicode_gap: u64,
}

/// How a frame says which instruction it is at.
#[derive(Clone, Copy)]
pub(super) enum Instruction {
    /// By a number at `offset`, which counts units of `unit` bytes.
    Index { offset: u64, unit: u64 },
    /// By a pointer at `offset` into the bytecode, which begins at `bytecode` in the code object.
    Pointer { offset: u64, bytecode: u64 },
    /// By a pointer at `offset` into its thread's copy of the bytecode. The frame has the number of that copy at `index`,
    /// and the code object the list of them at `copies`.
    PointerIntoCopy { offset: u64, index: u64, copies: u64 },
}

const PYTHON_3_8: Layout = Layout {
    runtime_interpreters: 32,
    interpreter_next: 0,
    interpreter_threads: 8,
    thread_next: 8,
    thread_frame: 24,
    cframe_frame: None,
    frame_previous: 24,
    frame_code: 32,
    frame_instruction: Instruction::Index { offset: 104, unit: 1 },
    frame_owner: None,
    code_file: 104,
    code_name: 112,
    code_first_line: 40,
    code_lines: 120,
    line_format: LineFormat::Increments,
    object_type: 8,
    bytes_length: 16,
    bytes_data: 32,
    string_length: 16,
    string_state: 32,
    string_kind_bit: 2,
    ascii_data: 48,
    unicode_gap: 24,
};

const PYTHON_3_10: Layout = Layout {
    frame_instruction: Instruction::Index { offset: 96, unit: 2 },
    line_format: LineFormat::Ranges,
    ..PYTHON_3_8
};

const PYTHON_3_11: Layout = Layout {
    runtime_interpreters: 40,
    interpreter_threads: 16,
    thread_frame: 56,
    cframe_frame: Some(8),
    frame_previous: 48,
    frame_instruction: Instruction::Pointer { offset: 56, bytecode: 184 },
    code_file: 112,
    code_name: 120,
    code_first_line: 72,
    code_lines: 136,
    line_format: LineFormat::Locations,
    ..PYTHON_3_10
};

const PYTHON_3_12: Layout = Layout {
    interpreter_threads: 72,
    cframe_frame: Some(0),
    frame_previous: 8,
    frame_code: 0,
    frame_instruction: Instruction::Pointer { offset: 56, bytecode: 192 },
    frame_owner: Some(70),
    code_first_line: 68,
    ascii_data: 40,
    unicode_gap: 16,
    ..PYTHON_3_11
};

/// Where `_Py_DebugOffsets` has the first field that we need of each of its parts. The others follow at fixed distances.
struct OffsetTable {
    /// `thread_state.next`
    thread: u64,
    /// `interpreter_frame.previous`
    frame: u64,
    /// `code_object.filename`
    code: u64,
    /// `pyobject.ob_type`
    object: u64,
    /// `bytes_object.ob_size`
    bytes: u64,
    /// `unicode_object.state`
    string: u64,
}

const TABLE_3_13: OffsetTable =
    OffsetTable { thread: 168, frame: 232, code: 280, object: 360, bytes: 520, string: 544 };
const TABLE_3_14: OffsetTable =
    OffsetTable { thread: 192, frame: 256, code: 320, object: 408, bytes: 600, string: 624 };
const TABLE_3_15: OffsetTable =
    OffsetTable { thread: 192, frame: 320, code: 384, object: 472, bytes: 696, string: 720 };

impl Layout {
    pub(super) fn of(memory: &Memory, symbols: &Symbols<'_>, runtime: u64) -> Result<Self, PythonError> {
        let minor = minor_version(memory, symbols);
        let table = match minor {
            8 | 9 => return Ok(PYTHON_3_8),
            10 => return Ok(PYTHON_3_10),
            11 => return Ok(PYTHON_3_11),
            12 => return Ok(PYTHON_3_12),
            13 => TABLE_3_13,
            14 => TABLE_3_14,
            15 => TABLE_3_15,
            _ => return Err(PythonError::Version(minor)),
        };
        Self::from_table(|place| memory.word(runtime, place), &table, minor).ok_or(PythonError::Unreadable)
    }

    fn from_table(entry: impl Fn(u64) -> Option<u64>, table: &OffsetTable, minor: u32) -> Option<Self> {
        let &OffsetTable { thread, frame, code, object, bytes, string } = table;
        // Without the GIL, Python 3.14 has begun to copy bytecode for each thread, and has widened a field of strings.
        let has_copies = minor >= 14 && entry(16)? != 0;
        let offset = entry(frame + 16)?;
        let frame_instruction = if has_copies {
            Instruction::PointerIntoCopy { offset, index: entry(frame + 48)?, copies: entry(code + 72)? }
        } else {
            Instruction::Pointer { offset, bytecode: entry(code + 64)? }
        };
        Some(Self {
            runtime_interpreters: entry(40)?,
            interpreter_next: entry(64)?,
            interpreter_threads: entry(72)?,
            thread_next: entry(thread)?,
            thread_frame: entry(thread + 16)?,
            cframe_frame: None,
            frame_previous: entry(frame)?,
            frame_code: entry(frame + 8)?,
            frame_instruction,
            frame_owner: Some(entry(frame + 32)?),
            code_file: entry(code)?,
            code_name: entry(code + 8)?,
            code_lines: entry(code + 24)?,
            code_first_line: entry(code + 32)?,
            line_format: LineFormat::Locations,
            object_type: entry(object)?,
            bytes_length: entry(bytes)?,
            bytes_data: entry(bytes + 8)?,
            string_state: entry(string)?,
            string_length: entry(string + 8)?,
            string_kind_bit: if has_copies { 8 } else { 2 },
            ascii_data: entry(string + 16)?,
            unicode_gap: PYTHON_3_12.unicode_gap,
        })
    }
}

/// Python states its version since 3.11. An older one is known by the newest function that it has.
fn minor_version(memory: &Memory, symbols: &Symbols<'_>) -> u32 {
    const FIRST_VERSIONS: [(&str, u32); 3] = [("Py_NewRef", 10), ("PyFrame_GetCode", 9), ("PyConfig_Clear", 8)];
    match symbols.find("Py_Version").and_then(|address| memory.u32(address, 0)) {
        Some(version) => version >> 16 & 0xff,
        None => FIRST_VERSIONS.iter().find(|(name, _)| symbols.find(name).is_some()).map_or(7, |&(_, minor)| minor),
    }
}
