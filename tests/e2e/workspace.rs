//! What crosses between the project folder and the sandbox, and what does not.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

use cofferdam::result::SkipReason::*;

use crate::support::relay::Relay;
use crate::support::{Launch, Project, docker, reasons};

/// Every path with its type, mode, link target and contents.
const TREE: &str = "find . -name .git -prune -o -mindepth 1 -printf '%p %y %m %l\\n' -type f -exec md5sum {} + | LC_ALL=C sort";

const BEFORE: &str = r#"umask 022; mkdir -p keep/empty gone/deep to-file swap1 swap2; ln -s keep relink; ln -s ./keep// odd-link
    for file in edit same-size chmod delete rename gone/deep/x to-file/x to-folder to-link swap1/x swap2/x; do echo "$file" > "$file"; done
    printf 'a\0b\nc' > binary; seq 100 > long; : > empty"#;

const EDITS: &str = r#"echo more >> edit; touch -r same-size /tmp/time; echo SAME-SIZE > same-size; touch -r /tmp/time same-size
    chmod +x chmod; rm delete empty; mv rename Rename; rm -r gone to-file; echo file > to-file
    rm to-folder; mkdir -p to-folder/in; echo in > to-folder/in/x; ln -sf edit to-link; ln -sfn edit relink
    mv swap1 swap; mv swap2 swap1; mv swap swap2; printf 'a\0B\r\nc' > binary; sed -i 's/^5$/five/; s/^90$/x/' long
    : > new-empty; echo odd > $'sp ace"\\\n\xe9'; touch keep odd-link"#;

#[test]
fn every_kind_of_change_comes_back() {
    let project = Project::new();
    project.sh(BEFORE);
    let inside =
        project.exec(&[], &format!("{EDITS}; mkdir -p new/empty; {TREE}")).finish().expect(0).out();
    assert_eq!(project.sh(TREE), inside);
    let report = project.result().workspace.unwrap();
    assert_eq!(
        report.deleted,
        ["delete", "empty", "gone/deep/x", "rename", "to-file/x", "to-folder"]
    );
    assert_eq!(
        report.modified,
        ["binary", "chmod", "edit", "long", "relink", "same-size", "swap1/x", "swap2/x", "to-link"]
    );
    assert_eq!((report.added.len(), report.refused), (5, vec![]));
}

#[test]
fn read_only_changes_nothing_and_its_patch_gives_the_same_tree() {
    let project = Project::new();
    project.sh(BEFORE);
    let before = project.sh(TREE);
    let inside =
        project.exec(&["--read-only"], &format!("{EDITS}; {TREE}")).finish().expect(0).out();
    assert_eq!(
        (project.sh(TREE), project.result().workspace.unwrap().written_back),
        (before, false)
    );
    assert_eq!(
        project
            .sh(&format!("umask 022; git apply --whitespace=nowarn ../out/changes.patch; {TREE}")),
        inside
    );
}

#[test]
fn links_and_fifos_lead_nowhere_in_either_direction() {
    let project = Project::new();
    project.sh("mkdir ../outside; echo canary > ../outside/file; ln -s ../outside/file to-file; ln -s \"$PWD/../outside\" to-folder; mkfifo fifo");
    let script = "cat to-file to-folder/file 2>/dev/null || echo nothing
        ln -s ../outside/file out-file; ln -s $(readlink to-folder) out-folder; mkfifo out-fifo
        rm to-file to-folder; echo mine > to-file; mkdir to-folder; echo mine > to-folder/file
        cp /bin/true setuid; chmod 6777 setuid; truncate -s 1T sparse";
    let finished = project.exec(&[], script).finish().expect(0);
    assert_eq!(finished.out(), "nothing");

    let report = project.result().workspace.unwrap();
    assert_eq!(reasons(&report.left_out), [("fifo", SpecialFile)].into());
    let expected = [
        ("out-fifo", SpecialFile),
        ("out-file", LinkOutside),
        ("out-folder", LinkOutside),
        ("sparse", TooLarge),
    ];
    assert_eq!(reasons(&report.refused), expected.into());
    assert!(
        finished.err().contains("not copied in: fifo")
            && finished.err().contains("not written back: out-file")
    );
    assert_eq!(
        project.sh("cat ../outside/* to-file to-folder/file; stat -c %a setuid"),
        "canary\nmine\nmine\n755"
    );
    project.assert_run_folder_lacks("canary");
}

#[test]
fn a_file_that_changed_on_the_host_meanwhile_is_never_overwritten() {
    let project = Project::new();
    project.sh(
        "mkdir folder ../outside; for file in both deleted touched; do echo base > $file; done",
    );
    let mut run = project.exec(&[], "for file in both touched new folder/x; do echo theirs > $file; done; rm deleted; echo up; read").start();
    run.await_line("up");
    project.sh("for file in both deleted new; do echo ours > $file; done; touch touched; rmdir folder; ln -s ../outside folder");
    run.send(b"\n");
    run.finish().expect(0);

    assert_eq!(
        project.sh("cat both deleted new touched; ls ../outside"),
        "ours\nours\nours\ntheirs"
    );
    let refused = project.result().workspace.unwrap().refused;
    assert_eq!(
        reasons(&refused),
        ["both", "deleted", "folder/x", "new"].map(|path| (path, Conflict)).into()
    );
    assert_eq!(project.saved(refused[0].kept_as.as_ref().unwrap()), b"theirs\n");
}

#[test]
fn locked_files_come_back_owned_by_the_folders_owner_and_usable_without_sudo() {
    docker::base_image();
    let me = nix::unistd::getuid();
    let owner = if me.is_root() { 4242 } else { me.as_raw() };
    // The host as that user, and then as whoever runs the tests, which in CI is root.
    for (profile, host) in [("root", owner), ("hardened", owner), ("hardened", me.as_raw())] {
        let project = Project::new();
        let relay = Relay::start(&project.beside("relay"), "nothing is held");
        project.sh(&format!(
            "cp '{}' ../cofferdam; chown -R {owner} ..",
            env!("CARGO_BIN_EXE_cofferdam")
        ));
        let script = "umask 077; mkdir -p shut/in; echo a > private; echo b > shut/in/none; ln -s private link; chmod 0 shut/in/none shut/in shut";
        let mut command = project.command(
            &project.beside("cofferdam"),
            &["exec", "--profile", profile, "--out=../out", "sh", "-c", script],
        );
        command
            .uid(host)
            .env("DOCKER_HOST", &relay.address)
            .env_remove("COFFERDAM_CACHE_DIR")
            .finish()
            .expect(0);

        for path in ["private", "link", "shut", "shut/in/none"] {
            assert_eq!(project.path(path).symlink_metadata().unwrap().uid(), owner, "{path}");
        }
        let script = if host == owner {
            "cat private shut/in/none; rm -r ./* ../out"
        } else {
            "cat private shut/in/none; rm -r ./*"
        };
        assert_eq!(
            project.command("sh".as_ref(), &["-ec", script]).uid(owner).finish().expect(0).out(),
            "a\nb"
        );
    }
}

#[test]
fn a_write_back_that_is_killed_leaves_no_half_written_file() {
    const SIZE: u64 = 4 << 20;
    let size = |path: std::path::PathBuf| path.metadata().unwrap().len();
    let kill_lands_midway = |_| {
        let project = Project::new();
        project.sh("for n in $(seq 10 49); do echo old > $n; done");
        let mut run = project
            .exec(&[], &format!("for file in *; do head -c {SIZE} /dev/zero > $file; done"))
            .start();
        while size(project.path("10")) == 4 && run.child.try_wait().unwrap().is_none() {}
        run.child.kill().and_then(|()| run.child.wait()).unwrap();
        docker::await_no_leftovers_of(run.child.id());
        let sizes: Vec<_> =
            project.path("").read_dir().unwrap().map(|entry| size(entry.unwrap().path())).collect();
        assert!(sizes.iter().all(|size| [4, SIZE].contains(size)), "{sizes:?}");
        sizes.contains(&4) && sizes.contains(&SIZE)
    };
    assert!((0..10).any(kill_lands_midway));
}

#[test]
fn a_file_whose_new_place_cannot_be_written_is_not_deleted() {
    let project = Project::new();
    project.write("precious", "data");
    project.exec(&[], "truncate -s 1T precious; mv precious moved").finish().expect(0);
    assert_eq!(
        reasons(&project.result().workspace.unwrap().refused),
        [("moved", TooLarge), ("precious", HeldBack)].into()
    );
    assert_eq!(project.read("precious"), "data");
}

#[test]
fn a_folder_that_a_refused_link_would_replace_keeps_its_files() {
    let project = Project::new();
    project.write("data/precious", "data");
    project.exec(&[], "mv data /tmp; ln -s /tmp/data data").finish().expect(0);
    assert_eq!(project.read("data/precious"), "data");
}

#[test]
fn a_file_that_is_only_written_anew_keeps_the_hosts_group_access() {
    let project = Project::new();
    project.sh("umask 002; echo same > shared");
    project.exec(&[], "rm shared; echo same > shared").finish().expect(0);
    assert_eq!(
        (project.sh("stat -c %a shared").as_str(), project.result().workspace.unwrap().modified),
        ("664", vec![])
    );
}

#[test]
fn a_run_folder_that_cannot_be_made_stops_no_other_file() {
    let project = Project::new();
    let mut command =
        project.cofferdam(&["exec", "--format=json", "touch", "a", "cofferdam.toml", "z"]);
    let finished =
        command.env("COFFERDAM_STATE_DIR", project.beside("unused.yaml")).finish().expect(125);
    let result: cofferdam::RunResult = serde_json::from_slice(&finished.stdout).unwrap();
    assert_eq!(
        (result.workspace.unwrap().added, project.sh("ls")),
        (vec!["a".into(), "z".into()], "a\nz".into())
    );
}

#[test]
#[ignore = "copies 100,000 files each way: make test-full"]
fn a_large_workspace_comes_back_whole() {
    let project = Project::new();
    project.sh("for n in $(seq 100); do mkdir $n; (cd $n; seq 1000 | xargs touch); done");
    project.exec(&[], "mkdir moved; mv [0-9]* moved").finish().expect(0);
    assert_eq!(project.sh("ls; find moved -type f | wc -l"), "moved\n100000");
}
