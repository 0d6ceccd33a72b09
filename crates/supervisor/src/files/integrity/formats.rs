//! Telling a file's format, and running the check for that.

use std::io;
use std::path::Path;

use super::reader::{Reader, is_zeros};
use super::{archives, folders, pickle, tensors, trees};

/// This much of each end of a file is read to tell its format.
const FORMAT_SAMPLE_SIZE: u64 = 4096;
/// A complete file with one of these extensions is never empty, and never has only zeros.
const STRUCTURED_EXTENSIONS: [&str; 21] = [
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
/// The `.bin` files of Hugging Face's libraries. Any other `.bin` may hold raw numbers.
const STRUCTURED_BIN: [&str; 6] =
    ["adapter_model", "diffusion_pytorch_model", "optimizer", "pytorch_model", "scheduler", "training_args"];

/// Returns the defect of a file in one format. An `UnexpectedEof` counts as a defect too.
type FormatCheck = fn(&mut Reader) -> io::Result<Option<String>>;

const BY_SIGNATURE: [(&[u8], FormatCheck); 6] = [
    (b"PK\x03\x04", archives::zip),
    (b"\x1f\x8b\x08", archives::gzip),
    (b"\x93NUMPY", tensors::npy),
    (b"\x89HDF\r\n\x1a\n", tensors::hdf5),
    (b"GGUF", tensors::gguf),
    (pickle::LEGACY_TORCH, pickle::legacy_torch),
];

/// How a file falls short of the format that its content or its name shows.
pub(crate) fn file_defect(path: &Path) -> Option<String> {
    if let Some(defect) = folders::unfinished_marker(path) {
        return Some(defect);
    }
    match check(path) {
        Ok(defect) => defect,
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Some("is cut short".to_owned()),
        // A file that cannot be read, or is not understood, may well be complete.
        Err(_) => None,
    }
}

fn check(path: &Path) -> io::Result<Option<String>> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    let is_structured = match extension {
        "bin" => STRUCTURED_BIN.iter().any(|stem| name.starts_with(stem)),
        _ => STRUCTURED_EXTENSIONS.contains(&extension) || name == ".metadata",
    };
    let mut file = Reader::open(path)?;
    if extension == "safetensors" {
        return tensors::safetensors(&mut file);
    }
    if extension == "index" && path.with_extension("data-00000-of-00001").exists() {
        return tensors::tensorflow_index(&mut file);
    }

    let head = file.head(FORMAT_SAMPLE_SIZE)?;
    if head.is_empty() {
        return Ok((is_structured || extension == "bin").then(|| "is empty".to_owned()));
    }
    // `np.memmap` writes no header, whatever the file is called.
    if is_structured
        && extension != "npy"
        && head.len() >= 8
        && is_zeros(&head)
        && is_zeros(&file.tail(FORMAT_SAMPLE_SIZE)?)
    {
        return Ok(Some("holds only zeros".to_owned()));
    }
    // A structured file that ends inside a signature was cut short there.
    let has_signature = |signature: &[u8]| head.starts_with(signature) || is_structured && signature.starts_with(&head);
    match (BY_SIGNATURE.iter().find(|(signature, _)| has_signature(signature)), extension, &head[..]) {
        // The three bytes of gzip's signature could also be raw numbers.
        (Some(_), _, [0x1f, ..]) if !is_structured && extension != "tgz" => Ok(None),
        (Some((_, check)), ..) => check(&mut file),
        (None, "json", _) => trees::json(&mut file),
        (None, "msgpack", _) => trees::msgpack(&mut file),
        (None, _, [0x80, 2..=5, ..]) if is_structured => pickle::plain(&mut file),
        (None, "tar" | "nemo", _) if head.get(257..262) == Some(b"ustar") => archives::tar(&mut file),
        _ => Ok(None),
    }
}
