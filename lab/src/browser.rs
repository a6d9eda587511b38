//! A headless Chromium, driven through WebDriver.

use std::path::Path;

use serde_json::{Value, json};

use crate::manifests::unbase64;
use crate::process::Process;
use crate::server::{free_port, http_send, is_listening};
use crate::tools;
use crate::wait::until;
use crate::world::World;

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub struct Browser {
    /// The session's address.
    url: String,
    _driver: Process,
}

impl Browser {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";

    /// It can reach nothing but loopback.
    pub fn start(world: &World) -> Self {
        let port = free_port();
        let mut command = world.command(tools::path("chromedriver"));
        let driver = Process::start(command.arg(format!("--port={port}")), &world.home.join("chromedriver.log"));
        until("chromedriver", || is_listening(port));
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--hide-scrollbars",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
            "--window-size=1280,900",
        ];
        // Its sandbox does not start as root.
        flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let options = json!({"binary": tools::path("chromium"), "args": flags});
        let wanted = json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}});
        let mut browser = Self { url: format!("http://127.0.0.1:{port}/session"), _driver: driver };
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.url += &format!("/{}", session["sessionId"].as_str().expect("a session"));
        browser
    }

    fn try_post(&self, route: &str, body: Value) -> Result<Value, Value> {
        let reply = http_send("POST", &format!("{}{route}", self.url), &[], body.to_string().as_bytes());
        let reply = reply.ok_or_else(|| json!("chromedriver does not answer"))?;
        if reply.status == 200 {
            Ok(reply.json()["value"].take())
        } else {
            Err(reply.json()["value"]["message"].take())
        }
    }

    #[track_caller]
    fn post(&self, route: &str, body: Value) -> Value {
        self.try_post(route, body).unwrap_or_else(|error| panic!("the browser has failed at {route}: {error}"))
    }

    /// A command of the DevTools protocol.
    pub fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters}))
    }

    #[track_caller]
    pub fn open(&self, url: &str) -> &Self {
        self.post("/url", json!({"url": url}));
        self
    }

    /// What the body of a function returns.
    #[track_caller]
    pub fn run(&self, script: &str) -> Value {
        self.post("/execute/sync", json!({"script": script, "args": []}))
    }

    /// The text that is on show.
    pub fn text(&self) -> String {
        let text = self.try_post("/execute/sync", json!({"script": "return document.body.innerText", "args": []}));
        text.unwrap_or_default().as_str().unwrap_or_default().into()
    }

    /// Waits until the page shows these words.
    #[track_caller]
    pub fn shows(&self, words: &str) -> &Self {
        let started = std::time::Instant::now();
        until(words, || {
            let text = self.text();
            assert!(text.contains(words) || started.elapsed().as_secs() < 45, "no {words:?} in:\n{text}");
            text.contains(words)
        });
        self
    }

    #[track_caller]
    pub fn never_shows(&self, words: &str) -> &Self {
        let html = self.run("return document.querySelector('main').innerHTML");
        assert!(!html.as_str().expect("a page").contains(words), "{words:?} is in:\n{}", self.text());
        self
    }

    /// Waits for the element that `xpath` selects, and sends it a command.
    #[track_caller]
    fn act_on(&self, xpath: &str, command: &str, body: Value) -> &Self {
        let started = std::time::Instant::now();
        until(xpath, || {
            let element = self.try_post("/element", json!({"using": "xpath", "value": xpath}));
            let route = element.map(|it| format!("/element/{}/{command}", it[ELEMENT].as_str().unwrap_or_default()));
            let done = route.and_then(|route| self.try_post(&route, body.clone()));
            assert!(done.is_ok() || started.elapsed().as_secs() < 45, "{xpath}: {done:?}\n{}", self.text());
            done.is_ok()
        });
        self
    }

    /// The first link, button or option with this very text.
    #[track_caller]
    pub fn click(&self, label: &str) -> &Self {
        self.act_on(&format!("(//a|//button|//option|//summary)[normalize-space()={label:?}]"), "click", json!({}))
    }

    #[track_caller]
    pub fn fill(&self, field: &str, text: &str) -> &Self {
        self.act_on(&format!("//input[@name={field:?}]"), "value", json!({"text": text}))
    }

    /// Presses each key, wherever the focus is.
    pub fn press(&self, keys: &str) -> &Self {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.post(
            "/actions",
            json!({"actions": [{"type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>()}]}),
        );
        self
    }

    pub fn emulate(&self, width: u32, height: u32, theme: &str) -> &Self {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", screen);
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": theme}]}),
        );
        self
    }

    /// What pages have logged, such as a script's error or a breach of their Content-Security-Policy.
    pub fn complaints(&self) -> Vec<String> {
        let lines = self.post("/se/log", json!({"type": "browser"}));
        let own = lines.as_array().into_iter().flatten().filter(|line| line["source"] != "network");
        own.filter(|line| line["level"] == "SEVERE").map(|line| line["message"].to_string()).collect()
    }

    /// Of the whole page, as a PNG.
    pub fn screenshot(&self, file: &Path) {
        let [width, height] =
            ["scrollWidth", "scrollHeight"].map(|size| self.run(&format!("return document.documentElement.{size}")));
        let clip = json!({"x": 0, "y": 0, "width": width, "height": height, "scale": 1});
        let image = self.devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true, "clip": clip}));
        std::fs::write(file, unbase64(&image["data"]))
            .unwrap_or_else(|error| panic!("cannot write {}: {error}", file.display()));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        http_send("DELETE", &self.url, &[], b"");
    }
}
