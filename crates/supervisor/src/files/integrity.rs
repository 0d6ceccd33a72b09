//! Finding out whether a file or a checkpoint folder is complete. It is not if its writer was killed or ran out of disk.
//!
//! Only headers and trailers are read. A file that cannot be read, or is in no known format, counts as complete. Each
//! *defect* is given in words that follow the file's name, such as "is cut short".

mod archives;
mod folders;
mod formats;
mod names;
mod pickle;
mod reader;
mod tensors;
#[cfg(test)]
mod tests;
mod trees;

pub(crate) use folders::folder_defect;
pub(crate) use formats::file_defect;
pub(crate) use names::is_temporary;
