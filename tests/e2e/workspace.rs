//! What crosses between the project folder and the sandbox, and what does not.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

use cofferdam::result::SkipReason::{self, *};
use cofferdam::result::Skipped;
use nix::sys::signal::Signal;

use crate::support::relay::Relay;
use crate::support::{KEY, Launch, Project, docker};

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

fn reasons(skipped: &[Skipped]) -> BTreeMap<&str, SkipReason> {
    skipped.iter().map(|it| (it.path.as_str(), it.reason)).collect()
}

fn repository() -> Project {
    let project = Project::new();
    project.sh("git init -q -b main; echo 1 > file; git add .; git commit -qm first");
    project
}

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
fn commits_come_back_through_a_repack() {
    let project = repository();
    project.sh("git branch old");
    let script = "git switch -qc fix; echo 2 > file; git commit -qam second; git tag v1; git branch -qD old; git gc -q --prune=now";
    assert_eq!(project.exec(&[], script).finish().expect(0).err(), "");
    let state = project.sh("git fsck --strict 2>&1; git status -s; git log --format=%s%d");
    assert_eq!(state, "second (HEAD -> fix, tag: v1)\nfirst (main)");
}

#[test]
fn nothing_that_steers_git_or_the_next_run_comes_back() {
    let project = repository();
    project
        .write("cofferdam.toml", "# mine\n")
        .write("tools/hooks/pre-push", "")
        .write("linked-hook", "")
        .write("script.yaml", "replies: [text: a]");
    project.sh("git config core.hooksPath tools/hooks; git config include.path ../extra; mkdir -p .git/hooks; ln -s ../../linked-hook .git/hooks/post-merge");
    let guarded = "cat cofferdam.toml tools/hooks/* linked-hook script.yaml .git/config; ls .git .git/hooks .git/objects/info tools/hooks";
    let before = project.sh(guarded);
    let script = "for file in .git/hooks/pre-commit .git/objects/info/alternates cofferdam.toml tools/hooks/pre-{push,commit} linked-hook script.yaml; do echo planted >> $file; done
        git init -q nested; git -C nested config core.fsmonitor planted; echo planted > nested/cofferdam.toml; echo fine > nested/file
        git init -q --bare bare; git -C bare config core.fsmonitor planted
        mkdir pointer upper upper/.GIT; echo 'gitdir: planted' > pointer/.git; echo planted > upper/.GIT/config
        git config alias.st planted; echo planted > extra";
    project.exec(&["--script=script.yaml"], script).finish().expect(0);

    assert_eq!(project.sh(guarded), before);
    assert_eq!(
        (
            project.sh("grep -rl planted . || true"),
            project.has("bare"),
            project.read("nested/file")
        ),
        (String::new(), false, "fine\n".into())
    );
    let refused = project.result().workspace.unwrap().refused;
    let why = reasons(&refused);
    assert_eq!(
        [
            why[".git/hooks/pre-commit"],
            why["nested/.git/config"],
            why["bare/config"],
            why["cofferdam.toml"]
        ],
        [SteersGit, SteersGit, SteersGit, SteersRun]
    );
    let kept =
        refused.iter().find(|it| it.path == "cofferdam.toml").unwrap().kept_as.as_ref().unwrap();
    assert_eq!(project.saved(kept), b"# mine\nplanted\n");
}

#[test]
fn history_outlives_an_agent_that_deletes_or_corrupts_it() {
    for script in [
        "rm -rf .git",
        "chmod -R u+w .git/objects; find .git/objects -type f -exec truncate -s 0 {} +",
    ] {
        let project = repository();
        project.exec(&[], script).finish().expect(0);
        assert_eq!(project.sh("git fsck 2>&1; git log --format=%s"), "first");
    }
}

#[test]
fn credentials_and_earlier_runs_stay_out() {
    let project = repository();
    project
        .write(".env", "OPENAI_API_KEY=sk-proj-canary9fK2mQ7xLw3Zr8\n")
        .write("notes/key.txt", KEY)
        .write(".env.test", "DEBUG=1\n");
    project.sh("git remote add origin https://me:canary@example.test/a.git; git config http.https://example.test/.extraheader 'AUTHORIZATION: canary'");
    project.cofferdam(&["exec", "--out=runs/1", "echo", "canary"]).finish().expect(0);
    let script = "grep -rl canary . || true; cat .env.test; git remote get-url origin; echo mine > .env; rm -r notes; mkdir -p runs/1; echo x > runs/1/result.json";
    let finished = project.exec(&[], script).env("ANTHROPIC_API_KEY", KEY).finish().expect(0);
    assert_eq!(finished.out(), "DEBUG=1\nhttps://example.test/a.git");

    let report = project.result().workspace.unwrap();
    assert_eq!(
        reasons(&report.left_out),
        [(".env", ModelKey), ("notes/key.txt", ModelKey), ("runs/1", OwnFolder)].into()
    );
    assert_eq!(
        reasons(&report.refused),
        [(".env", LeftOut), ("runs/1", LeftOut), ("runs/1/result.json", LeftOut)].into()
    );
    assert_eq!(
        project.sh("grep -rl canary . | LC_ALL=C sort"),
        "./.env\n./.git/config\n./notes/key.txt\n./runs/1/stdout.log"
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
    let project = Project::new();
    project.sh("for n in $(seq 10 49); do echo old > $n; done");
    let mut run = project
        .exec(&[], &format!("for file in *; do head -c {SIZE} /dev/zero > $file; done"))
        .start();
    let size = |path: std::path::PathBuf| path.metadata().unwrap().len();
    while size(project.path("10")) == 4 {
        assert!(run.child.try_wait().unwrap().is_none() || size(project.path("10")) != 4);
    }
    run.signal(Signal::SIGKILL).child.wait().unwrap();
    for entry in project.path("").read_dir().unwrap() {
        assert!([4, SIZE].contains(&size(entry.unwrap().path())));
    }
    docker::await_no_leftovers_of(run.child.id());
}

#[test]
#[ignore = "copies 100,000 files each way: make test-full"]
fn a_large_workspace_comes_back_whole() {
    let project = Project::new();
    project.sh("for n in $(seq 100); do mkdir $n; (cd $n; seq 1000 | xargs touch); done");
    project.exec(&[], "mkdir moved; mv [0-9]* moved").finish().expect(0);
    assert_eq!(project.sh("ls; find moved -type f | wc -l"), "moved\n100000");
}
