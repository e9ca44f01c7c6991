//! The example, on a real engine.

use std::process::Command;

#[test]
fn an_agent_from_another_crate_runs_under_its_own_name() {
    let folder = format!("{}/custom-agent-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    std::fs::create_dir_all(format!("{folder}/project")).unwrap();
    std::fs::write(format!("{folder}/project/notes"), "one\ntwo\n").unwrap();
    let run = |flag: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_custom-agent"));
        command
            .args(["run", "notes", "--agent=counter", "--out=../out", flag])
            .current_dir(format!("{folder}/project"));
        let kept = std::env::vars()
            .filter(|(name, _)| name.starts_with("DOCKER_") || name == "COFFERDAM_CACHE_DIR");
        command.env_clear().envs(kept).env("HOME", format!("{folder}/home")).output().unwrap()
    };
    assert_eq!(run("--effort=high").status.code(), Some(2));
    let result: serde_json::Value = serde_json::from_slice(&run("--format=json").stdout).unwrap();
    assert_eq!(
        [&result["status"], &result["agent"], &result["output"]],
        ["success", "counter", "2 lines"]
    );
    std::fs::remove_dir_all(folder).unwrap();
}
