//! Chromium, driven over the `WebDriver` protocol. It can reach loopback and nothing else.

use serde_json::{Value, json};

use super::{Running, Yard, text, until};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server --window-size=1280,1000";

/// A running `trainyard web`.
pub(crate) struct Web {
    pub(crate) process: Running,
    pub(crate) link: String,
    pub(crate) url: String,
}

impl Web {
    pub(crate) fn start(yard: &Yard) -> Self {
        let process = yard.start(&["web", "--port", "0"]);
        let link = process.line_with("/login");
        Self { process, url: link.split_once("/login").unwrap().0.to_owned(), link }
    }
}

pub(crate) struct Browser {
    yard: Yard,
    session: String,
    /// What the paths of pages are relative to.
    url: String,
    _processes: Vec<Running>,
}

impl Browser {
    pub(crate) fn at(yard: &Yard, url: &str) -> Self {
        Self::start(yard, url.to_owned(), Vec::new())
    }

    /// By the link of `trainyard web`.
    pub(crate) fn signed_in(yard: &Yard) -> Self {
        let Web { process, link, url } = Web::start(yard);
        let browser = Self::start(yard, url, vec![process]);
        browser.open(&link[browser.url.len()..]);
        browser
    }

    fn start(yard: &Yard, url: String, mut processes: Vec<Running>) -> Self {
        let driver = Running::start(yard.program("chromedriver").arg("--port=0").env("TMPDIR", yard.root()));
        let line = driver.line_with("successfully on port");
        let port = line.rsplit(' ').next().unwrap().trim_end_matches('.');
        processes.push(driver);
        let mut flags: Vec<_> = FLAGS.split_whitespace().collect();
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        flags.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let options = json!({ "args": flags, "prefs": { "download.default_directory": yard.work.join("downloads") } });
        let capabilities = json!({ "goog:chromeOptions": options, "goog:loggingPrefs": { "browser": "WARNING" } });
        let session = format!("http://127.0.0.1:{port}/session");
        let mut browser = Self { yard: yard.clone(), session, url, _processes: processes };
        let answer = browser.send("", &json!({ "capabilities": { "alwaysMatch": capabilities } })).unwrap();
        browser.session = format!("{}/{}", browser.session, text(&answer["sessionId"]));
        browser
    }

    pub(crate) fn send(&self, command: &str, body: &Value) -> Result<Value, String> {
        let mut curl = self.yard.program("curl");
        curl.args(["-sS", "-d", &body.to_string(), &format!("{}{command}", self.session)]);
        let value = serde_json::from_str::<Value>(&Running::start(&mut curl).finish().ok()).unwrap()["value"].take();
        if value.get("stacktrace").is_some() { Err(text(&value["message"]).to_owned()) } else { Ok(value) }
    }

    #[track_caller]
    pub(crate) fn open(&self, path: &str) {
        self.send("/url", &json!({ "url": format!("{}{path}", self.url) })).unwrap();
    }

    #[track_caller]
    pub(crate) fn resize(&self, width: u32) {
        let size = json!({ "width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false });
        self.send("/goog/cdp/execute", &json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": size }))
            .unwrap();
    }

    #[track_caller]
    pub(crate) fn value(&self, expression: &str) -> Value {
        self.evaluate(expression).unwrap()
    }

    fn evaluate(&self, expression: &str) -> Result<Value, String> {
        self.send("/execute/sync", &json!({ "script": format!("return {expression}"), "args": [] }))
    }

    #[track_caller]
    pub(crate) fn until(&self, condition: &str) {
        until(condition, || (self.evaluate(condition).ok()? == true).then_some(()));
    }

    /// What a reader sees of each element.
    #[track_caller]
    pub(crate) fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts = self.evaluate(&format!("{all}.filter((it) => it.checkVisibility()).map((it) => it.innerText)"));
        serde_json::from_value(texts.unwrap_or(json!([]))).unwrap()
    }

    #[track_caller]
    pub(crate) fn until_text(&self, selector: &str, words: &str) {
        until(&format!("{words:?} in {selector}"), || self.texts(selector).into_iter().find(|it| it.contains(words)));
    }

    #[track_caller]
    pub(crate) fn click(&self, selector: &str) {
        self.act(selector, "click", &json!({}));
    }

    #[track_caller]
    pub(crate) fn type_in(&self, selector: &str, keys: &str) {
        self.act(selector, "clear", &json!({}));
        self.press(selector, keys);
    }

    #[track_caller]
    pub(crate) fn press(&self, selector: &str, keys: &str) {
        self.act(selector, "value", &json!({ "text": keys }));
    }

    /// As soon as it is there and can be used.
    #[track_caller]
    fn act(&self, selector: &str, verb: &str, body: &Value) {
        until(&format!("a {verb} on {selector}"), || {
            let found = self.send("/element", &json!({ "using": "css selector", "value": selector })).ok()?;
            self.send(&format!("/element/{}/{verb}", text(found.as_object()?.values().next()?)), body).ok()
        });
    }

    /// The console's warnings and errors since the last call.
    pub(crate) fn complaints(&self) -> Vec<String> {
        let entries = self.send("/se/log", &json!({ "type": "browser" })).unwrap();
        entries.as_array().unwrap().iter().map(|entry| text(&entry["message"]).to_owned()).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            #[expect(clippy::print_stderr)]
            {
                eprintln!("the page said:\n{:.4000}", self.texts("body").concat());
            }
        }
        let complaints = self.complaints();
        let _ = self.yard.program("curl").args(["-sX", "DELETE", &self.session]).output();
        assert!(complaints.is_empty() || std::thread::panicking(), "in the console: {complaints:#?}");
    }
}
