//! Links the functions that every call runs side by side, which spares most of its page faults.

use std::env::var;

const SCRIPT: &str = "hot-functions.ld";

fn main() {
    println!("cargo::rerun-if-changed={SCRIPT}");
    // The default linkers take the script, and mold and gold do not.
    let flags = var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let has_own_linker = var("RUSTC_LINKER").is_ok()
        || ["linker", "fuse-ld", "ld-path"].iter().any(|flag| flags.contains(flag));
    if var("PROFILE").is_ok_and(|profile| profile == "release") && !has_own_linker {
        println!("cargo::rustc-link-arg-bins=-T{}/{SCRIPT}", env!("CARGO_MANIFEST_DIR"));
    }
}
