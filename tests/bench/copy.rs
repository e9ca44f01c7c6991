//! Times whole jobs that copy a large tree in or out, beside the same job done with `docker cp`.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::median;

const ROUNDS: usize = 3;
const IMAGE: &str = "debian:bookworm-slim";
const TARGET_HOST_MB: f64 = 100.0;

/// A name, and each group's count of files and their size.
const TREES: [(&str, &[(usize, usize)]); 2] = [
    ("1 GB in 1,526 files", &[(2, 256 << 20), (500, 1 << 20), (1024, 12 << 10)]),
    ("50,000 files", &[(50_000, 1500)]),
];

/// `$1` is the tree. Each job runs in an empty folder, and ends with its container gone.
const JOBS: [(&str, &str, &str); 2] = [
    (
        "in",
        "c=$(docker create --network none -v /w $IMAGE true); docker cp -q $1/. $c:/w; docker start -a $c; docker rm -v $c",
        "exec $COFFERDAM exec --image $IMAGE --workspace $1 true",
    ),
    (
        "out",
        "c=$(docker create --network none -v /w -v $1:/s:ro $IMAGE cp -r /s/. /w); docker start -a $c; docker cp -q $c:/w/. .; docker rm -v $c",
        "exec $COFFERDAM exec --image $IMAGE --mount $1:/s:ro cp -r /s/. .",
    ),
];

/// Says whether the targets are met.
pub(crate) fn run() -> bool {
    println!(
        "| Tree | Way | `docker cp`, s | Cofferdam, s | Ratio | Host's peak, MB |\n|---|---|---|---|---|---|"
    );
    let mut met = true;
    for (name, groups) in TREES {
        let tree = plant(groups);
        for (way, theirs, ours) in JOBS {
            let rounds: Vec<_> = (0..ROUNDS)
                .map(|_| [theirs, ours].map(|job| time(job, tree.path(), way == "out")))
                .collect();
            let [theirs, ours] =
                [0, 1].map(|side| median(rounds.iter().map(|round| round[side].0).collect()));
            let peak = rounds.iter().map(|round| round[1].1).fold(0.0, f64::max);
            println!(
                "| {name} | {way} | {theirs:.1} | {ours:.1} | {:.2} | {peak:.0} |",
                ours / theirs
            );
            met &= ours <= theirs && peak < TARGET_HOST_MB;
        }
    }
    println!(
        "Targets (no slower, the host under {TARGET_HOST_MB} MB): {}",
        if met { "met" } else { "MISSED" }
    );
    met
}

fn plant(groups: &[(usize, usize)]) -> tempfile::TempDir {
    let tree = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .tempdir()
        .unwrap();
    let mut noise = vec![0; 1 << 20];
    getrandom::fill(&mut noise).unwrap();
    for (group, &(count, size)) in groups.iter().enumerate() {
        for number in 0..count {
            let folder = tree.path().join(format!("{group}/{}", number / 100));
            fs::create_dir_all(&folder).unwrap();
            let mut file = fs::File::create(folder.join(number.to_string())).unwrap();
            for start in (0..size).step_by(noise.len()) {
                std::io::Write::write_all(&mut file, &noise[..noise.len().min(size - start)])
                    .unwrap();
            }
        }
    }
    tree
}

/// Seconds, and the peak memory in MB of the job's first process.
fn time(job: &str, tree: &Path, comes_out: bool) -> (f64, f64) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("sh");
    command
        .args(["-ec", job, "sh"])
        .arg(tree)
        .current_dir(folder.path())
        .stdin(Stdio::null())
        .stdout(Stdio::null());
    command.env("IMAGE", IMAGE).env("COFFERDAM", env!("CARGO_BIN_EXE_cofferdam"));
    // Otherwise one job would wait for the disk to take the last one's files.
    nix::unistd::sync();
    let measured = crate::measure(&mut command);
    assert!(
        !comes_out
            || Command::new("diff")
                .arg("-rq")
                .args([tree, folder.path()])
                .status()
                .unwrap()
                .success()
    );
    measured
}
