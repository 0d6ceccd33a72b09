//! Whether a file or a checkpoint folder is whole, as one is not whose writer was killed or ran out of room.
//!
//! Only headers and trailers are read. What cannot be read, or is in no known format, has no flaw.

mod archives;
mod folders;
mod pickle;
mod reader;
mod tensors;
#[cfg(test)]
mod tests;
mod trees;

use std::io;
use std::path::Path;

use trainyard_model::Size;

pub(crate) use folders::folder_flaw;
use reader::Reader;

/// How much of either end of a file is looked at to tell its format.
const SAMPLE: u64 = 4096;
/// A file with one of these extensions is never empty, and never only zeros.
const STRUCTURED: [&str; 21] = [
    "ckpt",
    "gguf",
    "gz",
    "h5",
    "hdf5",
    "joblib",
    "json",
    "keras",
    "msgpack",
    "nemo",
    "npy",
    "npz",
    "onnx",
    "pdparams",
    "pickle",
    "pkl",
    "pt",
    "pth",
    "safetensors",
    "tar",
    "zip",
];
/// The `.bin` files of Hugging Face's libraries. Any other may hold raw numbers.
const STRUCTURED_BIN: [&str; 6] =
    ["adapter_model", "diffusion_pytorch_model", "optimizer", "pytorch_model", "scheduler", "training_args"];

/// A check of one format. To run into the end of the file is a flaw too.
type Check = fn(&mut Reader) -> io::Result<Option<String>>;

const BY_SIGNATURE: [(&[u8], Check); 6] = [
    (b"PK\x03\x04", archives::zip),
    (b"\x1f\x8b\x08", archives::gzip),
    (b"\x93NUMPY", tensors::npy),
    (b"\x89HDF\r\n\x1a\n", tensors::hdf5),
    (b"GGUF", tensors::gguf),
    (pickle::LEGACY_TORCH, pickle::legacy_torch),
];

/// How a file falls short of the format that its content or name shows, in words that follow its name.
pub(crate) fn flaw(path: &Path) -> Option<String> {
    folders::unfinished_marker(path).or_else(|| match check(path) {
        Ok(flaw) => flaw,
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Some("is cut short".to_owned()),
        // A file that cannot be read, or not understood, may well be whole.
        Err(_) => None,
    })
}

fn check(path: &Path) -> io::Result<Option<String>> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    let is_structured = match extension {
        "bin" => STRUCTURED_BIN.iter().any(|stem| name.starts_with(stem)),
        _ => STRUCTURED.contains(&extension) || name == ".metadata",
    };
    let mut file = Reader::open(path)?;
    if extension == "safetensors" {
        return tensors::safetensors(&mut file);
    }
    if extension == "index" && path.with_extension("data-00000-of-00001").exists() {
        return tensors::tensorflow_index(&mut file);
    }

    let head = file.head(SAMPLE)?;
    if head.is_empty() {
        return Ok((is_structured || extension == "bin").then(|| "is empty".to_owned()));
    }
    // `np.memmap` writes no header, whatever the file is called.
    if is_structured && extension != "npy" && head.len() >= 8 && is_zeros(&head) && is_zeros(&file.tail(SAMPLE)?) {
        return Ok(Some("holds only zeros".to_owned()));
    }
    let has_signature = |signature: &[u8]| head.starts_with(signature) || is_structured && signature.starts_with(&head);
    match (BY_SIGNATURE.iter().find(|(signature, _)| has_signature(signature)), extension, &head[..]) {
        // Three bytes are too few to tell gzip from raw numbers.
        (Some(_), _, [0x1f, ..]) if !is_structured && extension != "tgz" => Ok(None),
        (Some((_, check)), ..) => check(&mut file),
        (None, "json", _) => trees::json(&mut file),
        (None, "msgpack", _) => trees::msgpack(&mut file),
        (None, _, [0x80, 2..=5, ..]) if is_structured => pickle::plain(&mut file),
        (None, "tar" | "nemo", _) if head.get(257..262) == Some(b"ustar") => archives::tar(&mut file),
        _ => Ok(None),
    }
}

fn is_zeros(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

/// The flaw of a file whose header says that it is `needed` bytes long.
fn shortfall(file: &Reader, needed: u64) -> Option<String> {
    let lacking = needed.saturating_sub(file.len());
    (lacking > 0).then(|| format!("is cut short: it lacks {} of its {}", Size(lacking), Size(needed)))
}

/// The flaw of a file whose format ends with a `trailer`.
fn missing_trailer(is_there: bool, trailer: &str) -> Option<String> {
    (!is_there).then(|| format!("is cut short: it lacks {trailer}"))
}

/// Whether a file or folder has a name of the kind that it bears until it is whole and is renamed.
pub(crate) fn is_temporary(name: &str) -> bool {
    const ENDINGS: [&str; 6] = [".part", ".partial", ".incomplete", ".inprogress", ".temp", "-unfinished"];

    let name = name.to_ascii_lowercase();
    let is_tmp = |word: &str| matches!(word.trim_end_matches(|it: char| it.is_ascii_digit()), "tmp" | "tempstate");
    // Python's `tempfile` adds eight characters to `tmp`, and Rust's six to `.tmp`.
    let stem = name.split('.').next().unwrap_or_default();
    let is_random = stem.starts_with("tmp") && stem.len() == 11 || name.starts_with(".tmp");
    // `temp` alone is as likely a temperature. TensorFlow adds it to a checkpoint's prefix.
    let is_tensorflow_prefix = |prefix: &str| {
        prefix.ends_with(|it: char| it.is_ascii_digit()) || prefix.ends_with("ckpt") || prefix == "variables"
    };
    name.split(['.', '-', '_']).any(is_tmp)
        || is_random
        || ENDINGS.iter().any(|ending| name.ends_with(ending))
        || name.strip_suffix("_temp").is_some_and(is_tensorflow_prefix)
}
