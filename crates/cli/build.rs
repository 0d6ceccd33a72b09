//! Sets `cfg(daemon)` when this build has the daemon's side: the feature is on, and the target is Linux.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(daemon)");
    let is_for_linux = env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux");
    if is_for_linux && env::var_os("CARGO_FEATURE_DAEMON").is_some() {
        println!("cargo::rustc-cfg=daemon");
    }
}
