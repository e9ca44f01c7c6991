//! The HTML report in Chromium, and progress on a terminal.

use serde_json::{Value, json};

use super::{GOOD, eval, scripted};
use crate::support::browser::Browser;
use crate::support::{Launch, Project};

const HOSTILE: &str = "</script><!--<img src=x onerror=document.title=1>";

#[test]
#[ignore = "installs and starts Chromium: make test-full"]
fn the_report_shows_why_a_trial_failed_and_keeps_markup_as_text() {
    let project = Project::new();
    project.write("eval.yaml", format!("execution: {{prompt: go}}\ndataset: {{path: cases}}\nsandbox: {{allow_hosts: [allowed.test]}}\n{GOOD}"));
    project.write("cases/<b>a/input.yaml", "word: old\n").write("cases/z/input.yaml", "{}");
    let fetch =
        "python3 -c \"import urllib.request as r; r.urlopen('http://refused.test')\" 2>/dev/null";
    let call = json!({"name": "Bash", "input": {"command": format!("sed -i s/old/hush-77/ input.yaml; echo '{HOSTILE}' | tee '<i>.html'; printf '\\033[2J'; {fetch}")}});
    for (name, last, code) in [("before", "good", 0), ("after", HOSTILE, 1)] {
        project.write(
            "../script.json",
            json!({"replies": [{"tool_calls": [call]}, {"text": last}]}).to_string(),
        );
        eval(&project, &["--script=../script.json", "--redact-pattern=hush-\\d+"])
            .finish()
            .expect(code);
        project.sh(&format!("mv ../out ../{name}"));
    }
    let browser = Browser::start(&project);
    browser.open(&project.beside("after/report.html"));
    assert_eq!(
        (browser.text("#grid tbody tr"), browser.count("figure:has(circle)")),
        (format!("<b>a✕✕good: {HOSTILE}"), 2)
    );
    let trial = browser.click("#grid a.trial").text("dialog[open] .sheet");
    for part in [
        "Peak memory",
        " MiB",
        "refused.test:80",
        "calls Bash",
        "\\u{1b}[2J",
        "-word: old\n+word: [REDACTED]",
        &format!("<i>.html@@ -0,0 +1 @@\n+{HOSTILE}"),
    ] {
        assert!(trial.contains(part), "{part} in {trial}");
    }
    assert_eq!(
        (
            browser.count(".timeline .span"),
            browser.count("img, i"),
            browser.evaluate("document.title")
        ),
        (3, 0, json!("project · Cofferdam"))
    );
    browser.click("dialog .close").text("dialog:not([open])");
    assert_eq!(browser.type_in("input", "<b>").count("#grid tbody tr"), 1);

    project.cofferdam(&["report", "../before", "../after"]).finish().expect(0);
    let compared = browser.open(&project.path("report.html")).text("#compared li");
    assert!(
        compared
            .starts_with("after against before: of 2 cases in both runs 0 are better and 2 worse"),
        "{compared}"
    );
    assert_eq!(
        (browser.count(".card"), browser.count("#grid a.pass"), browser.count("#grid a.fail")),
        (2, 2, 2)
    );

    project
        .cofferdam(&["run", "go", "--script=../script.json", "--out=../single"])
        .finish()
        .expect(0);
    project.cofferdam(&["report", "../single"]).finish().expect(0);
    assert!(
        browser
            .open(&project.beside("single/report.html"))
            .click("#grid a.trial")
            .text("dialog[open] .timeline")
            .contains(HOSTILE)
    );
    assert_eq!(browser.console(), json!([]));
}

#[test]
#[ignore = "installs and starts Chromium: make test-full"]
fn a_report_of_a_thousand_long_trials_is_bounded_and_draws_only_what_is_shown() {
    let project = scripted(GOOD, &[("a", "seq 200000 | tee big; echo good")]);
    eval(&project, &[]).finish().expect(0);
    let mut result: Value = serde_json::from_slice(&project.saved("result.json")).unwrap();
    let copy = |number| {
        let mut trial = result["trials"][0].clone();
        trial["case"] = format!("{number:04}").into();
        trial
    };
    result["trials"] = (0..1000).map(copy).collect();
    project
        .write("../out/result.json", result.to_string())
        .sh("cd ../out/cases; for n in $(seq -f %04g 0 999); do cp -al a $n; done");
    project.cofferdam(&["report", "../out"]).finish().expect(0);
    assert!(project.saved("report.html").len() < 48 << 20);
    let browser = Browser::start(&project);
    assert_eq!(browser.open(&project.beside("out/report.html")).count("#grid tbody tr"), 200);
    assert_eq!(browser.click("section > button").count("#grid tbody tr"), 1000);
    assert!(
        browser
            .click("#grid tr:last-child a")
            .text("dialog[open] .sheet")
            .contains("more bytes are in changes.patch")
    );
}

#[test]
fn a_terminal_gets_a_live_line_that_is_gone_at_the_end() {
    let project = scripted(GOOD, &[("a", "echo good")]);
    crate::support::docker::base_image();
    let spawn = "import pty, sys; sys.exit(pty.spawn(sys.argv[1:]) != 0)";
    let out = project
        .command("python3".as_ref(), &["-c", spawn, env!("CARGO_BIN_EXE_cofferdam"), "eval"])
        .finish()
        .expect(0)
        .out();
    assert!(out.contains("0/1: 0 passed, 0 failed") && out.contains("s | a\x1b"), "{out:?}");
    assert!(out.rsplit("\r\x1b[K").next().unwrap().starts_with("trials: 1 passed"), "{out:?}");
}
