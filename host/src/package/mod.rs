//! Agents as their makers publish them on npm: pinned, checked, and cached on the host.

mod fetch;
mod npmrc;

use std::io;

/// One release of an agent, for each platform that it runs on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Package {
    /// The agent's name: lower-case letters, digits and `-`.
    pub name: &'static str,
    /// The release.
    pub version: String,
    /// Whether the user named that release, so that another in the image will not do.
    pub is_asked_for: bool,
    /// Bakes the agent into the base image. It gets the arguments `BASE` and `VERSION`, and the
    /// agent's files in the folder `agent` of its context.
    pub dockerfile: &'static str,
    /// The images that the Dockerfile copies from.
    pub other_images: &'static [&'static str],
    /// A quick command that succeeds where the agent can run. `{}/` stands for its folder.
    pub trial: &'static [&'static str],
    /// The programs that it needs on the `PATH`.
    pub needs: &'static [&'static str],
    /// Its builds.
    pub builds: Vec<Build>,
    /// Tarballs' hashes as npm gives them, by `NAME@VERSION`. For any other, the registry's word is taken.
    pub hashes: &'static [(&'static str, &'static str)],
}

/// An npm package, and where it runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Build {
    /// The processor, or `None` for any.
    pub architecture: Option<Architecture>,
    /// The C library, or `None` if it needs none.
    pub libc: Option<Libc>,
    /// The package, with its scope.
    pub npm_name: String,
    /// Its version.
    pub npm_version: String,
    /// What is taken from it.
    pub contents: Contents,
}

/// What is taken from an npm package. No install script is run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Contents {
    /// Programs.
    Programs {
        /// Where they are in the package.
        folder: String,
        /// Their names.
        files: &'static [&'static str],
    },
    /// All of it, with the dependencies in its `npm-shrinkwrap.json`.
    Module,
}

impl Build {
    pub(crate) fn programs(&self) -> &'static [&'static str] {
        match self.contents {
            Contents::Programs { files, .. } => files,
            Contents::Module => &[],
        }
    }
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

    /// Both.
    pub const ALL: [Self; 2] = [Self::Amd64, Self::Arm64];

    /// The name that npm uses.
    pub fn npm_name(self) -> &'static str {
        match self {
            Self::Amd64 => "x64",
            Self::Arm64 => "arm64",
        }
    }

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
        "cannot download {package} from {registry}: {reason}; check the version, and npm's registry, proxy and CA settings"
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
    /// A release is not laid out as the tested one is.
    #[error("cannot use {0}: {1}; choose another --agent-version")]
    Layout(String, String),
    /// The cache could not be written.
    #[error("cannot write to the cache: {0}; set COFFERDAM_CACHE_DIR to a folder with room")]
    Cache(#[from] io::Error),
}

impl Package {
    pub(crate) fn build(&self, platform: Platform) -> Result<&Build, PackageError> {
        let fits = |build: &&Build| {
            build.architecture.is_none_or(|it| it == platform.architecture)
                && build.libc.is_none_or(|it| it == platform.libc)
        };
        self.builds.iter().find(fits).ok_or(PackageError::NoBuild(self.name, platform))
    }

    pub(crate) fn needs_libc(&self) -> bool {
        self.builds.iter().all(|build| build.libc.is_some())
    }

    /// Names one build in the cache and on the engine.
    pub(crate) fn key(&self, build: &Build) -> String {
        let spec = format!("{}@{}", build.npm_name, build.npm_version);
        let hash =
            twox_hash::XxHash3_128::oneshot(self.hash(&spec).unwrap_or(&spec).as_bytes()) >> 96;
        format!("{}-{}-{hash:08x}", self.name, self.version)
    }

    fn hash(&self, spec: &str) -> Option<&'static str> {
        self.hashes.iter().find(|it| it.0 == spec).map(|it| it.1)
    }
}

#[cfg(test)]
mod tests;
