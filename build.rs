//! Links the functions that a daemon runs side by side. Linux maps code in 64 KiB at a time, so when they are
//! scattered, nearly the whole program counts as resident memory.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=hot-functions.ld");
    let is = |name: &str, value: &str| var(name).is_ok_and(|it| it == value);
    // mold and gold cannot read the script.
    let has_own_linker =
        var("RUSTC_LINKER").is_ok() || var("CARGO_ENCODED_RUSTFLAGS").is_ok_and(|it| it.contains("link"));
    if is("PROFILE", "release") && is("CARGO_CFG_TARGET_OS", "linux") && !has_own_linker {
        println!("cargo::rustc-link-arg-bins=-T{}/hot-functions.ld", env!("CARGO_MANIFEST_DIR"));
    }
}
