//! Chromium, driven over WebDriver.

use std::path::Path;

use serde_json::{Value, json};

use super::{Launch, Project, Running, repository, stdout_of};

pub(crate) struct Browser {
    session: String,
    _driver: Running,
}

impl Browser {
    pub(crate) fn start(project: &Project) -> Self {
        let hold = "echo $WEBDRIVER_URL > ../driver; echo ready; cat";
        let mut driver = project
            .command(&repository().join("scripts/with-chromium"), &["sh", "-c", hold])
            .envs(std::env::vars())
            .start();
        driver.await_line("ready");
        let mut browser =
            Self { session: project.sh("cat ../driver") + "/session", _driver: driver };
        let arguments = "--headless --no-sandbox --disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync --window-size=1280,900";
        let options = json!({"goog:chromeOptions": {"args": arguments.split(' ').collect::<Vec<_>>()}, "goog:loggingPrefs": {"browser": "ALL"}});
        let made = browser.call("POST", "", &json!({"capabilities": {"alwaysMatch": options}}));
        browser.session += &format!("/{}", made["sessionId"].as_str().unwrap());
        browser
    }

    fn call(&self, method: &str, path: &str, body: &Value) -> Value {
        let mut curl = std::process::Command::new("curl");
        let reply = stdout_of(curl.args([
            "--silent",
            "--noproxy",
            "*",
            "--request",
            method,
            "--json",
            &body.to_string(),
            &format!("{}{path}", self.session),
        ]));
        let value = reply.parse::<Value>().unwrap()["value"].take();
        assert!(value["error"].is_null(), "{path} {body}: {value}");
        value
    }

    pub(crate) fn open(&self, page: &Path) -> &Self {
        self.call("POST", "/url", &json!({"url": format!("file://{}", page.display())}));
        self
    }

    /// Waits for it to be there.
    fn element(&self, selector: &str) -> String {
        self.call("POST", "/timeouts", &json!({"implicit": 20_000}));
        let found =
            self.call("POST", "/element", &json!({"using": "css selector", "value": selector}));
        format!(
            "/element/{}",
            found.as_object().unwrap().values().next().unwrap().as_str().unwrap()
        )
    }

    pub(crate) fn click(&self, selector: &str) -> &Self {
        self.call("POST", &(self.element(selector) + "/click"), &json!({}));
        self
    }

    pub(crate) fn type_in(&self, selector: &str, text: &str) -> &Self {
        self.call("POST", &(self.element(selector) + "/value"), &json!({"text": text}));
        self
    }

    pub(crate) fn text(&self, selector: &str) -> String {
        self.element(selector);
        self.evaluate(&format!("document.querySelector({selector:?}).textContent"))
            .as_str()
            .unwrap()
            .into()
    }

    pub(crate) fn count(&self, selector: &str) -> u64 {
        self.evaluate(&format!("document.querySelectorAll({selector:?}).length")).as_u64().unwrap()
    }

    pub(crate) fn evaluate(&self, expression: &str) -> Value {
        self.call(
            "POST",
            "/execute/sync",
            &json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    /// Errors, and whatever the page's policy has refused.
    pub(crate) fn console(&self) -> Value {
        self.call("POST", "/se/log", &json!({"type": "browser"}))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.call("DELETE", "", &json!({}));
    }
}
