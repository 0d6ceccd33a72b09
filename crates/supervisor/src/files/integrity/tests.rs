//! Tests of each format, on small files that are built by hand.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::*;

fn defect_of(name: &str, bytes: &[u8]) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), bytes).unwrap();
    file_defect(&folder.path().join(name))
}

#[track_caller]
fn assert_whole_only_at_full_length(name: &str, whole: &[u8]) {
    assert_eq!(defect_of(name, whole), None, "{name}");
    for length in 0..whole.len() {
        assert!(defect_of(name, &whole[..length]).is_some(), "{name} passes at {length} of {} bytes", whole.len());
    }
}

fn numbers(numbers: &[u64]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}

fn zip(comment: &[u8]) -> Vec<u8> {
    [
        b"PK\x03\x04data PK\x05\x06".as_slice(),
        &[7; 30],
        b"PK\x05\x06",
        &[0; 16],
        &[comment.len().try_into().unwrap(), 0],
        comment,
    ]
    .concat()
}

fn hdf5(version: u8, flags: u8, root: u8) -> Vec<u8> {
    let superblock = match version {
        0 => {
            [&[0, 0, 0, 0, 0, 8, 8, 0, 4, 0, 16, 0, flags, 0, 0, 0], &numbers(&[0, u64::MAX, 80, u64::MAX, 0, 72])[..]]
                .concat()
        }
        _ => [&[version, 8, 8, flags], &numbers(&[0, u64::MAX, 80, 72])[..], &[0; 28]].concat(),
    };
    [b"\x89HDF\r\n\x1a\n".as_slice(), &superblock, &[root; 8]].concat()
}

#[test]
fn safetensors_and_npy_need_the_data_that_their_headers_name() {
    let header = br#"{"__metadata__":{"a":"b"},"w":{"dtype":"F32","shape":[4],"data_offsets":[0,16]}}"#;
    let whole = [&numbers(&[header.len() as u64])[..], header, &[0; 16]].concat();
    assert_whole_only_at_full_length("m.safetensors", &whole);
    assert_eq!(defect_of("m.safetensors", &whole[..whole.len() - 1]).unwrap(), "is cut short: it lacks 1B of its 104B");

    let npy = |kind: &str, data: usize| {
        let header = format!("{{'descr': {kind}, 'fortran_order': False, 'shape': (2, 3), }}\n");
        [b"\x93NUMPY\x01\x00".as_slice(), &[header.len().try_into().unwrap(), 0], header.as_bytes(), &vec![0; data]]
            .concat()
    };
    assert_whole_only_at_full_length("a.npy", &npy("'<f4'", 24));
    assert_eq!([defect_of("a.npy", &npy("'|O8'", 5)), defect_of("a.npy", &npy("[('x', '<f4')]", 5))], [None, None]);
}

#[test]
fn gguf_needs_its_last_tensor() {
    let text = |text: &str| [&numbers(&[text.len() as u64])[..], text.as_bytes()].concat();
    let tokens = [&text("tokens")[..], &[9, 0, 0, 0, 8, 0, 0, 0], &numbers(&[2]), &text("a"), &text("bc")].concat();
    let tensor = [&text("w")[..], &[1, 0, 0, 0], &numbers(&[4]), &[1, 0, 0, 0], &numbers(&[32])].concat();
    let mut whole = [b"GGUF\x03\0\0\0".as_slice(), &numbers(&[1, 1]), &tokens, &tensor].concat();
    whole.resize(whole.len().next_multiple_of(32) + 32 + 8, 0);
    assert_whole_only_at_full_length("m.gguf", &whole);
}

#[test]
fn hdf5_needs_its_end_and_to_have_been_closed() {
    assert_whole_only_at_full_length("m.h5", &hdf5(0, 0, 1));
    assert_whole_only_at_full_length("m.h5", &hdf5(3, 0, b'O'));
    for open in [hdf5(0, 0, 0), hdf5(3, 1, b'O')] {
        assert_eq!(defect_of("m.h5", &open).unwrap(), "was not closed by its writer");
    }
}

#[test]
fn archives_need_their_trailers() {
    assert_whole_only_at_full_length("last.ckpt", &zip(b""));
    assert_whole_only_at_full_length("m.pth.tar", &zip(b"a comment"));
    let row = [zip(b""), zip(b"")].concat();
    assert_eq!([0, 1].map(|cut| defect_of("__0_0.distcp", &row[..row.len() - cut]).is_some()), [false, true]);

    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    gzip.write_all(b"weights").unwrap();
    assert_whole_only_at_full_length("m.pkl.gz", &gzip.finish().unwrap());

    let tar = [&[b'n'; 257][..], b"ustar", &[0; 250], &[1; 512], &[0; 1024]].concat();
    assert_eq!([2048, 2047, 1024].map(|length| defect_of("m.nemo", &tar[..length]).is_some()), [false, true, true]);
}

#[test]
fn a_huge_file_is_judged_by_its_ends() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("m.pt");
    let file = File::create(&path).unwrap();
    file.set_len(100 << 30).unwrap();
    assert_eq!(file_defect(&path).unwrap(), "holds only zeros");
    file.write_all_at(b"PK\x03\x04", 0).unwrap();
    assert_eq!(file_defect(&path).unwrap(), "is cut short: it lacks the directory that ends a zip file");
    file.write_all_at(&zip(b""), 100 << 30).unwrap();
    assert_eq!(file_defect(&path), None);
}

#[test]
fn a_pickle_needs_its_stop_and_a_legacy_torch_file_its_storages() {
    let plain = b"\x80\x04}\x94\x8c\x04a.b.\x94K\x07s.";
    assert_whole_only_at_full_length("state.pkl", plain);
    assert_eq!(defect_of("state.pkl", &[plain.as_slice(), b"raw data"].concat()), None);

    let joblib = b"\x80\x04\x8c\x13joblib.numpy_pickleB\xff\xff\xff\xff raw array.";
    assert_eq!([0, 1].map(|cut| defect_of("m.pkl", &joblib[..joblib.len() - cut]).is_some()), [false, true]);

    // Two storages of floats. The second is named twice, and takes its type and device from the memo.
    let first = b"(U\x07storageq\x01ctorch\nFloatStorage\nq\x02U\x01aq\x03U\x03cpuq\x04K\x03NtQ".as_slice();
    let second = b"(h\x01h\x02U\x01bq\x05h\x04K\x02NtQ".as_slice();
    let pickles =
        [pickle::LEGACY_TORCH, b"\x80\x02M\xe9\x03.\x80\x02}.\x80\x02(", first, second, second, b"t.\x80\x02]."];
    assert_whole_only_at_full_length("m.pt", &[pickles.concat(), vec![b'.'; 8 + 12 + 8 + 8]].concat());
}

#[test]
fn json_and_msgpack_need_all_that_they_open() {
    let state = r#"{"log": [{"loss": NaN, "norm": -Infinity, "lr": 1.5e-05, "é": "\u00e9\n"}], "done": false}"#;
    assert_whole_only_at_full_length("trainer_state.json", state.as_bytes());
    assert_whole_only_at_full_length("m.msgpack", b"\x82\xa1w\xc7\x03\x01abc\xa1b\x92\xcd\x01\x00\xc0");
}

#[test]
fn the_index_of_tensorflow_is_known_by_the_data_beside_it() {
    let folder = tempfile::tempdir().unwrap();
    let index = folder.path().join("ckpt-1.index");
    fs::write(&index, "table").unwrap();
    assert_eq!(file_defect(&index), None);
    fs::write(folder.path().join("ckpt-1.data-00000-of-00001"), "").unwrap();
    assert!(file_defect(&index).is_some());
    fs::write(&index, b"table\x57\xfb\x80\x8b\x24\x75\x47\xdb").unwrap();
    assert_eq!(file_defect(&index), None);
}

#[test]
fn a_file_in_no_known_format_passes() {
    let files: [(&str, &[u8]); 10] = [
        ("last.ckpt", b"step 5\n"),
        ("tokens.bin", b"\x80\x02\x11\x00"),
        ("tokens.bin", b"\x1f\x8b\x08\x00"),
        ("bias.bin", &[0; 64]),
        ("__1_0.distcp", b""),
        ("DONE", b""),
        ("log.json", b"{\"step\": 1}\n{\"step\": 2}\n"),
        ("config.json", b"{ // a comment\n}"),
        ("trace.json", b"[{\"ph\": \"B\"},\n"),
        ("m.onnx", b"\x08\x07"),
    ];
    for (name, bytes) in files {
        assert_eq!(defect_of(name, bytes), None, "{name}");
    }
    assert_eq!(file_defect(Path::new("/no/such/model.pt")), None);
}

#[test]
fn a_folder_shows_an_unfinished_save_by_its_layout() {
    let index = r#"m.bin.index.json={"weight_map":{"a":"m-1.bin","b":"m-2.bin"}}"#;
    let marked = "is marked as incomplete by";
    // Each case is the folder, the files in it as NAME or NAME=TEXT, and its defect.
    let cases: [(&str, &[&str], &str); 21] = [
        ("c", &[], "is empty"),
        ("c", &[index, "m-1.bin"], "lacks m-2.bin"),
        ("c", &[index, "m-1.bin", "m-2.bin"], ""),
        ("c", &[index, "m.bin"], ""),
        ("c", &["__0_0.distcp", ".metadata.tmp"], "lacks .metadata"),
        ("c", &["model/__0_0.distcp"], "lacks model/.metadata"),
        ("c", &["__0_0.distcp", ".metadata"], ""),
        ("c", &["variables/variables_temp/part-0"], "lacks variables/variables.index"),
        ("c", &["5.orbax-checkpoint-tmp-1/a"], "holds only temporary files"),
        ("c", &["5.orbax-checkpoint-tmp-1/a", "4/a"], ""),
        ("checkpoint-5", &["model.safetensors", "training_args.bin"], "lacks trainer_state.json"),
        ("checkpoint-5", &["training_args.bin", "trainer_state.json"], ""),
        ("checkpoint-5", &["model.safetensors", "optimizer.bin", "random_states_0.pkl"], ""),
        ("lora-state", &["train_state.json", "model.safetensors"], "lacks random_states_0.pkl"),
        ("lora-state", &["train_state.json", "random_states_0.pkl"], ""),
        ("final", &["model.safetensors", "training_args.bin"], ""),
        ("c", &["a", "checkpoint-is-incomplete.txt"], &format!("{marked} checkpoint-is-incomplete.txt")),
        ("last.ckpt", &["a", "../last-unfinished"], &format!("{marked} last-unfinished")),
        ("global_step10", &["a", "../latest=global_step9"], "was not finished: the file latest beside it names step 9"),
        ("global_step9", &["a", "../latest=global_step10"], ""),
        ("iter_0000010", &["a", "../latest_checkpointed_iteration.txt=10"], ""),
    ];
    for (name, files, expected) in cases {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join(name);
        fs::create_dir(&folder).unwrap();
        for file in files {
            let (path, text) = file.split_once('=').unwrap_or((file, ""));
            fs::create_dir_all(folder.join(path).parent().unwrap()).unwrap();
            fs::write(folder.join(path), text).unwrap();
        }
        assert_eq!(folder_defect(&folder).unwrap_or_default(), expected, "{name} with {files:?}");
    }
}

#[test]
fn temporary_names_are_told_from_those_that_look_alike() {
    let temporary = "x.pt.tmp x.tmp.pt x.pt.tmp123 tmp-checkpoint-5 tmp.pth.tar checkpoint_tmp x.pt.part .part tmpk3_x9abq \
                     .tmpA1b2C3 5.orbax-checkpoint-tmp-123 ckpt-3_temp ckpt-3.index.tempstate42 last-unfinished";
    for name in temporary.split(' ') {
        assert!(is_temporary(name), "{name}");
    }
    for name in
        "temperature-0.7.pt temp-0.7.pt high_temp part-0.safetensors m.part1.pt tmpl.pt attempt-2 last.ckpt".split(' ')
    {
        assert!(!is_temporary(name), "{name}");
    }
}
