//! Builds the static bridges that the host embeds.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

fn main() -> Outcome<()> {
    for input in [
        "../bridge/src",
        "../bridge/Cargo.toml",
        "../protocol/src",
        "../protocol/Cargo.toml",
        "../Cargo.toml",
        "../Cargo.lock",
    ] {
        println!("cargo::rerun-if-changed={input}");
    }
    let (out, mut all) = (PathBuf::from(env::var("OUT_DIR")?), Vec::new());
    let target_dir = env::var_os("COFFERDAM_BRIDGE_TARGET_DIR")
        .map_or_else(|| out.join("target"), PathBuf::from);
    // Otherwise a target added later would not be noticed.
    let components = library_dir(&env::var("HOST")?)?.join("../../components");
    if components.exists() {
        println!("cargo::rerun-if-changed={}", components.display());
    }
    for architecture in ["x86_64", "aarch64"] {
        let built = target(architecture)?.map(|(target, flags)| build(&target, flags, &target_dir));
        let bridge = built.transpose()?.unwrap_or_default();
        std::fs::write(out.join(format!("bridge-{architecture}")), &bridge)?;
        all.extend(bridge);
    }
    println!(
        "cargo::rustc-env=COFFERDAM_BRIDGE_HASH={:032x}",
        twox_hash::XxHash3_128::oneshot(&all)
    );
    Ok(())
}

/// The target and flags for a processor's bridge. Only the host's own processor must have one.
fn target(architecture: &str) -> Outcome<Option<(String, &'static str)>> {
    let (host, musl) = (env::var("HOST")?, format!("{architecture}-unknown-linux-musl"));
    if is_installed(&musl)? {
        // Rust's own linker serves any target, so that no cross toolchain is needed.
        let native = host.starts_with(&format!("{architecture}-unknown-linux"));
        Ok(Some((musl, if native { "" } else { "-Clinker=rust-lld" })))
    } else if env::var("CARGO_CFG_TARGET_ARCH")? != architecture {
        Ok(None)
    } else if host == format!("{architecture}-unknown-linux-gnu") {
        Ok(Some((host, "-Ctarget-feature=+crt-static")))
    } else {
        Err(format!("the bridge needs a Linux target: run `rustup target add {musl}`").into())
    }
}

fn build(target: &str, flags: &str, target_dir: &Path) -> Outcome<Vec<u8>> {
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--quiet", "--locked", "--package=cofferdam-bridge", "--profile=bridge"])
        .args(["--target", target, "--target-dir"])
        .arg(target_dir)
        // The outer build's flags and lint wrapper are for the host.
        .env("CARGO_ENCODED_RUSTFLAGS", flags)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err(format!("building the bridge for {target} failed").into());
    }
    Ok(std::fs::read(target_dir.join(target).join("bridge/bridge"))?)
}

fn is_installed(target: &str) -> Outcome<bool> {
    Ok(library_dir(target)?.is_dir())
}

fn library_dir(target: &str) -> Outcome<PathBuf> {
    let output = Command::new(env::var("RUSTC")?)
        .args(["--print=target-libdir", "--target", target])
        .output()?;
    Ok(Path::new(String::from_utf8(output.stdout)?.trim()).to_owned())
}
