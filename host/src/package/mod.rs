//! Agents as their makers publish them on npm: pinned, checked, and cached on the host.

mod npmrc;

use std::fs::{self, File};
use std::io::{self, BufReader, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use base64::Engine;
use sha2::{Digest, Sha512};

use crate::context::{Context, blocking};
use crate::{http, text};
use npmrc::Npm;

/// A registry that sends more than this is not sending an agent.
const MAX_TARBALL_BYTES: u64 = 2 << 30;

/// One release of an agent, for each platform that it runs on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Package {
    /// The agent's name: lower-case letters, digits and `-`.
    pub name: &'static str,
    /// The release.
    pub version: &'static str,
    /// Bakes the agent into the base image. It gets the arguments `BASE` and `VERSION`, and the
    /// agent's files as its context.
    pub dockerfile: &'static str,
    /// The file of its package that is run. It must answer `--version`.
    pub program: &'static str,
    /// The programs that it needs on the `PATH`. Each must answer `--version`.
    pub needs: &'static [&'static str],
    /// Its builds.
    pub builds: Vec<Build>,
}

/// The npm tarball for one platform.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Build {
    /// Where it runs.
    pub platform: Platform,
    /// The npm package, with its scope.
    pub npm_name: String,
    /// The tarball's hash, as npm gives it: `sha512-` and base64.
    pub integrity: &'static str,
    /// The programs to take, as paths below the tarball's `package/`.
    pub files: &'static [&'static str],
}

/// What a program must be built for to run in an image.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Platform {
    /// The processor.
    pub architecture: Architecture,
    /// The C library.
    pub libc: Libc,
}

/// A processor family.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Architecture {
    /// x86-64.
    Amd64,
    /// 64-bit Arm.
    Arm64,
}

impl Architecture {
    /// This machine's.
    pub const OWN: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };

    /// The name that images use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }
}

/// A C library.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Libc {
    /// As in Debian, Ubuntu and Fedora.
    Glibc,
    /// As in Alpine.
    Musl,
}

impl Libc {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Glibc => "glibc",
            Self::Musl => "musl",
        }
    }
}

/// Why an agent could not be fetched.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PackageError {
    /// The agent has no build for the image.
    #[error("{0} has no build for {1:?}: use another image")]
    NoBuild(&'static str, Platform),
    /// An npm setting cannot be used.
    #[error("cannot use the npm settings: {0}")]
    Settings(String),
    /// The registry could not be reached, or refused.
    #[error(
        "cannot download {package} from {registry}: {reason}; check npm's registry, proxy and CA settings"
    )]
    Download {
        /// The npm package and its version.
        package: String,
        /// The registry's host.
        registry: String,
        /// What went wrong.
        reason: String,
    },
    /// The tarball is not the pinned one. Nothing from it was kept.
    #[error("{0} does not match its pinned hash: the registry or a proxy sent other bytes")]
    Integrity(String),
    /// The cache could not be written.
    #[error("cannot write to the cache: {0}; set COFFERDAM_CACHE_DIR to a folder with room")]
    Cache(#[from] io::Error),
}

impl Package {
    pub(crate) fn build(&self, platform: Platform) -> Result<&Build, PackageError> {
        self.builds
            .iter()
            .find(|build| build.platform == platform)
            .ok_or(PackageError::NoBuild(self.name, platform))
    }

    /// Names one build in the cache and on the engine.
    pub(crate) fn key(&self, build: &Build) -> String {
        let hash = twox_hash::XxHash3_128::oneshot(build.integrity.as_bytes()) >> 96;
        format!("{}-{}-{hash:08x}", self.name, self.version)
    }

    /// The folder that holds the build's files. It appears whole or not at all.
    pub(crate) async fn fetch(
        &self,
        context: &Context,
        build: &Build,
    ) -> Result<PathBuf, PackageError> {
        let (cache, key) = (context.cache("agents")?, self.key(build));
        let folder = cache.join(&key);
        let _lock = context.lock(&key).await?;
        if !folder.exists() {
            let mut tarball = tempfile::tempfile_in(&cache)?;
            self.download(context, build, &mut tarball).await?;
            // A fixed name, so that the next try clears what a killed one left.
            let (partial, files) = (cache.join(format!("{key}.partial")), build.files);
            let unpacked =
                blocking(move || unpack(tarball, files, &partial).map(|()| partial)).await?;
            fs::rename(unpacked, &folder)?;
        }
        // The local backend runs them from here, and a CI cache may not keep modes.
        for file in build.files {
            let _ = fs::set_permissions(folder.join(file), PermissionsExt::from_mode(0o755));
        }
        Ok(folder)
    }

    async fn download(
        &self,
        context: &Context,
        build: &Build,
        file: &mut File,
    ) -> Result<(), PackageError> {
        let package = format!("{}@{}", build.npm_name, self.version);
        context.step(format!("Downloading {package}"));
        let npm = Npm::load(&context.environment).map_err(PackageError::Settings)?;
        let (registry, request) =
            npm.tarball(&build.npm_name, self.version).map_err(PackageError::Settings)?;
        let failed = |error| PackageError::Download {
            package: package.clone(),
            registry: registry.clone(),
            reason: http::describe(error),
        };

        let mut response =
            request.send().await.and_then(reqwest::Response::error_for_status).map_err(failed)?;
        let total = response
            .content_length()
            .map(|bytes| format!(" of {}", text::size(bytes)))
            .unwrap_or_default();
        let (mut hash, mut received) = (Sha512::new(), 0u64);
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            hash.update(&chunk);
            file.write_all(&chunk)?;
            let before = received;
            received += chunk.len() as u64;
            if received > MAX_TARBALL_BYTES {
                return Err(PackageError::Integrity(package));
            }
            if received >> 22 != before >> 22 {
                context.detail(format!("{}{total}", text::size(received)));
            }
        }
        let integrity =
            format!("sha512-{}", base64::engine::general_purpose::STANDARD.encode(hash.finalize()));
        if integrity == build.integrity { Ok(()) } else { Err(PackageError::Integrity(package)) }
    }
}

fn unpack(mut tarball: File, files: &[&str], folder: &Path) -> io::Result<()> {
    let _ = fs::remove_dir_all(folder);
    tarball.rewind()?;
    let mut missing = files.to_vec();
    for entry in
        tar::Archive::new(flate2::bufread::GzDecoder::new(BufReader::new(tarball))).entries()?
    {
        let mut entry = entry?;
        let path = entry.path()?;
        if let Some(index) = missing.iter().position(|file| path == Path::new("package").join(file))
        {
            let target = folder.join(missing.swap_remove(index));
            fs::create_dir_all(target.parent().unwrap_or(folder))?;
            let mut file = File::create(target)?;
            io::copy(&mut BufReader::with_capacity(1 << 20, &mut entry), &mut file)?;
            // The folder is trusted from its rename on, so a power cut must not leave this short.
            file.sync_all()?;
        }
    }
    missing
        .first()
        .map_or(Ok(()), |file| Err(io::Error::other(format!("the package has no {file}"))))
}

#[cfg(test)]
mod tests;
