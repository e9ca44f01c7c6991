//! `export bridge`: the embedded bridge, for images and tools of the user's own.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cofferdam::sandbox::BRIDGE;

use super::exit::{self, Mode};
use super::output;

pub(super) fn bridge(path: &Path) -> u8 {
    if path != Path::new("-") {
        return save(path).map_or_else(
            |error| refuse(format_args!("cannot write {}: {error}", path.display())),
            |()| exit::SUCCESS,
        );
    }
    if io::stdout().is_terminal() {
        return refuse("the bridge is a program, not text: name a file, or redirect stdout");
    }
    let written = io::stdout().write_all(BRIDGE).and_then(|()| io::stdout().flush());
    written.map_or_else(|error| output::failure(&error, Mode::Run), |()| exit::SUCCESS)
}

/// A new file only. Exporting the same bridge again is no error.
fn save(path: &Path) -> io::Result<()> {
    if !fs::read(path).is_ok_and(|there| there == BRIDGE) {
        File::create_new(path)?.write_all(BRIDGE)?;
    }
    fs::set_permissions(path, PermissionsExt::from_mode(0o755))
}

fn refuse(text: impl std::fmt::Display) -> u8 {
    output::error(text);
    Mode::Run.refused()
}
