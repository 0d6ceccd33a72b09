//! Walking the threads and frames of a Python interpreter in another process's memory.
//!
//! Only the names of files and functions are read, and never a variable.

mod layout;
mod lines;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use layout::{Instruction, Layout};
use trainyard_model::hang::StackFrame;

use super::memory::Memory;
use super::symbols::Symbols;

/// A thread that runs may change its frames while they are read.
const TRIES: usize = 5;
const MAX_LIST_LENGTH: usize = 4096;
const MAX_THREADS: usize = 64;
/// Of a deeper stack, the innermost frames are kept.
const MAX_FRAMES: usize = 200;
/// A longer name is left out and not cut, since a part of a secret would not be recognised.
const MAX_NAME_LENGTH: u64 = 512;
const MAX_LINE_TABLE_BYTES: u64 = 1 << 20;
/// A frame with this `owner`, or a higher one, marks an entry from C.
const FIRST_ENTRY_OWNER: u8 = 3;
/// Python 3.13 puts a frame of this file below a call of `__init__`.
const INIT_SHIM_FILE: &str = "__init__";
/// Python 3.14 keeps flags in these bits of a frame's pointer to its code.
const POINTER_TAGS: u64 = 3;

#[derive(Debug, thiserror::Error)]
pub(super) enum PythonError {
    #[error("the stacks of Python 3.{0} cannot be read")]
    Version(u32),
    #[error("its stacks changed while they were read, or its build of Python is unusual")]
    Unreadable,
}

/// Returns the stack of each thread, that of the main thread first. A process that does not run Python has none.
pub(super) fn stacks(memory: &Memory, symbols: &Symbols<'_>) -> Result<Vec<Vec<StackFrame>>, PythonError> {
    let Some((runtime, code_type)) = symbols.find("_PyRuntime").zip(symbols.find("PyCode_Type")) else {
        return Ok(Vec::new());
    };
    let layout = Layout::of(memory, symbols, runtime)?;
    let mut reader = StackReader { memory, layout, code_type, codes: HashMap::new() };
    let threads = (0..TRIES).find_map(|_| reader.threads(runtime)).ok_or(PythonError::Unreadable)?;
    let mut stacks = threads.into_iter().take(MAX_THREADS).map(|thread| (0..TRIES).find_map(|_| reader.stack(thread)));
    let Some(main) = stacks.next() else { return Ok(Vec::new()) };
    let main = main.ok_or(PythonError::Unreadable)?;
    Ok([main].into_iter().chain(stacks.flatten().filter(|stack| !stack.is_empty())).collect())
}

struct StackReader<'a> {
    memory: &'a Memory,
    layout: Layout,
    code_type: u64,
    codes: HashMap<u64, Code>,
}

struct Code {
    file: String,
    function: String,
    first_line: u32,
    line_table: Vec<u8>,
}

impl StackReader<'_> {
    /// Returns the threads of the main interpreter, the oldest first. In a fork, that is the thread which has forked.
    fn threads(&self, runtime: u64) -> Option<Vec<u64>> {
        let Self { memory, layout, .. } = self;
        let interpreters = self.list(memory.word(runtime, layout.runtime_interpreters)?, layout.interpreter_next)?;
        let Some(&main) = interpreters.last() else { return Some(Vec::new()) };
        let mut threads = self.list(memory.word(main, layout.interpreter_threads)?, layout.thread_next)?;
        threads.reverse();
        Some(threads)
    }

    /// Follows a linked list, whose items have their link at the offset `next`.
    fn list(&self, mut item: u64, next: u64) -> Option<Vec<u64>> {
        let mut items = Vec::new();
        while item != 0 && items.len() < MAX_LIST_LENGTH {
            items.push(item);
            item = self.memory.word(item, next)?;
        }
        Some(items)
    }

    fn stack(&mut self, thread: u64) -> Option<Vec<StackFrame>> {
        let Self { memory, layout, .. } = *self;
        let mut innermost = memory.word(thread, layout.thread_frame)?;
        if let Some(offset) = layout.cframe_frame {
            innermost = memory.word(innermost, offset)?;
        }
        let mut stack = Vec::new();
        for frame in self.list(innermost, layout.frame_previous)? {
            if let Some(offset) = layout.frame_owner
                && memory.array(frame, offset)? >= [FIRST_ENTRY_OWNER]
            {
                continue;
            }
            stack.extend(Some(self.frame(frame)?).filter(|frame| frame.file != INIT_SHIM_FILE));
            if stack.len() == MAX_FRAMES {
                break;
            }
        }
        Some(stack)
    }

    fn frame(&mut self, frame: u64) -> Option<StackFrame> {
        let address = self.memory.word(frame, self.layout.frame_code)? & !POINTER_TAGS;
        let offset = self.instruction_offset(frame, address);
        let code = match self.codes.entry(address) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(Code::read(self.memory, &self.layout, self.code_type, address)?),
        };
        let line = offset.and_then(|offset| self.layout.line_format.line(&code.line_table, code.first_line, offset));
        Some(StackFrame { file: code.file.clone(), line, function: code.function.clone() })
    }

    /// Returns `None` for a frame that has not begun.
    fn instruction_offset(&self, frame: u64, code: u64) -> Option<u64> {
        let memory = self.memory;
        match self.layout.frame_instruction {
            Instruction::Index { offset, unit } => {
                Some(u64::try_from(memory.u32(frame, offset)?.cast_signed()).ok()? * unit)
            }
            Instruction::Pointer { offset, bytecode } => {
                memory.word(frame, offset)?.checked_sub(code.wrapping_add(bytecode))
            }
            Instruction::PointerIntoCopy { offset, index, copies } => {
                // The list begins with its length.
                let place = 8 + 8 * u64::from(memory.u32(frame, index)?);
                memory.word(frame, offset)?.checked_sub(memory.word(memory.word(code, copies)?, place)?)
            }
        }
    }
}

impl Code {
    /// The type is checked first, so that a stale pointer cannot make other data pass for a name.
    fn read(memory: &Memory, layout: &Layout, code_type: u64, address: u64) -> Option<Self> {
        if memory.word(address, layout.object_type)? != code_type {
            return None;
        }
        let name = |offset| string(memory, layout, memory.word(address, offset)?);
        let table = memory.word(address, layout.code_lines)?;
        let table_length = memory.word(table, layout.bytes_length)?.min(MAX_LINE_TABLE_BYTES);
        Some(Self {
            file: name(layout.code_file).unwrap_or_else(|| "<unknown>".to_owned()),
            function: name(layout.code_name).unwrap_or_else(|| "<unknown>".to_owned()),
            first_line: memory.u32(address, layout.code_first_line)?,
            line_table: memory.bytes(table, layout.bytes_data, table_length)?,
        })
    }
}

/// Reads a compact string, which has its characters right after it, in one, two or four bytes each.
fn string(memory: &Memory, layout: &Layout, address: u64) -> Option<String> {
    let length = memory.word(address, layout.string_length)?;
    let state = memory.u32(address, layout.string_state)? >> layout.string_kind_bit;
    let width = (state & 7) as u8;
    let is_compact = state & 8 != 0;
    let is_ascii = state & 16 != 0;
    if !is_compact || ![1, 2, 4].contains(&width) || length > MAX_NAME_LENGTH {
        return None;
    }
    let data = layout.ascii_data.wrapping_add(if is_ascii { 0 } else { layout.unicode_gap });
    let bytes = memory.bytes(address, data, length * u64::from(width))?;
    let units = bytes.chunks(width.into()).map(|unit| unit.iter().rfold(0, |code, &byte| code << 8 | u32::from(byte)));
    Some(units.map(|code| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
}
