//! Compiles `c/` into a shared library, which the crate embeds.

use std::error::Error;
use std::path::PathBuf;

const SOURCES: [&str; 8] =
    ["c/cards.c", "c/code.c", "c/exec.c", "c/files.c", "c/journal.c", "c/listing.c", "c/setup.c", "c/tools.c"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=c");
    let library = PathBuf::from(std::env::var("OUT_DIR")?).join("libtrainyard.so");
    let mut compiler = cc::Build::new().opt_level(2).debug(false).try_get_compiler()?.to_command();
    compiler.args(["-std=gnu11", "-shared", "-fPIC", "-s", "-fvisibility=hidden", "-U_FORTIFY_SOURCE"]);
    // libc declares some paths as never null, yet programs pass null and expect EFAULT.
    compiler.arg("-fno-delete-null-pointer-checks");
    // Without a link to libc, the library asks for no symbol versions. So it also loads in a container that has an older
    // glibc, or musl.
    compiler
        .args(SOURCES)
        .args(["-nostdlib", "-lgcc", "-Wl,-Bsymbolic", "-Wl,--no-as-needed", "-l:libdl.so.2", "-o"])
        .arg(library);
    if compiler.status()?.success() { Ok(()) } else { Err("cannot compile the preloaded library".into()) }
}
