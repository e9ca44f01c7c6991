//! Builds the static bridge that the host embeds.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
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
    let architecture = env::var("CARGO_CFG_TARGET_ARCH")?;
    let musl = format!("{architecture}-unknown-linux-musl");
    let glibc = format!("{architecture}-unknown-linux-gnu");
    let (target, flags) = if is_installed(&musl)? {
        // Rust's own linker serves any target, so that a Mac needs no cross toolchain.
        let native = env::var("HOST")?.starts_with(&format!("{architecture}-unknown-linux"));
        (musl, if native { "" } else { "-Clinker=rust-lld" })
    } else if env::var("HOST")? == glibc {
        // Otherwise a musl target added later would not be noticed.
        println!("cargo::rerun-if-changed={}", library_dir(&glibc)?.join("../..").display());
        (glibc, "-Ctarget-feature=+crt-static")
    } else {
        return Err(
            format!("the bridge needs a Linux target: run `rustup target add {musl}`").into()
        );
    };

    let out = PathBuf::from(env::var("OUT_DIR")?);
    let target_dir = env::var_os("COFFERDAM_BRIDGE_TARGET_DIR")
        .map_or_else(|| out.join("target"), PathBuf::from);
    let status = Command::new(env::var("CARGO")?)
        .args([
            "build",
            "--quiet",
            "--locked",
            "--package=cofferdam-bridge",
            "--profile=bridge",
            "--target",
            &target,
        ])
        .arg("--target-dir")
        .arg(&target_dir)
        // The outer build's flags and lint wrapper are for the host.
        .env("CARGO_ENCODED_RUSTFLAGS", flags)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err(format!("building the bridge for {target} failed").into());
    }

    let bridge = std::fs::read(target_dir.join(&target).join("bridge/bridge"))?;
    println!(
        "cargo::rustc-env=COFFERDAM_BRIDGE_HASH={:032x}",
        twox_hash::XxHash3_128::oneshot(&bridge)
    );
    Ok(std::fs::write(out.join("bridge"), bridge)?)
}

fn is_installed(target: &str) -> Result<bool, Box<dyn std::error::Error>> {
    Ok(library_dir(target)?.is_dir())
}

fn library_dir(target: &str) -> Result<PathBuf, Box<dyn std::error::Error>> {
    let output = Command::new(env::var("RUSTC")?)
        .args(["--print=target-libdir", "--target", target])
        .output()?;
    Ok(Path::new(String::from_utf8(output.stdout)?.trim()).to_owned())
}
