//! Headless Chromium, driven by the DevTools protocol over a pair of pipes.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use base64::Engine;

use super::authoring::locate;
use super::gitea::PASSWORD;
use super::{Scenario, Value, eventually, json};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server \
                     --hide-scrollbars --remote-debugging-pipe";

/// What is added to each request, in milliseconds.
pub const FAST_LINK: u64 = 0;
pub const SLOW_LINK: u64 = 250;

/// One tab. The browser stops when this is dropped.
pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    tab: Option<Value>,
    calls: u64,
}

impl Browser {
    pub fn start(s: &Scenario) -> Self {
        let mut command = s.program("sh");
        // Chromium reads commands from descriptor 3 and answers on 4.
        command.args(["-c", r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#]).arg(locate("chromium"));
        command.args(FLAGS.split_whitespace()).arg(format!("--user-data-dir={}", s.dir.join("browser").display()));
        // SAFETY: it only reads this process's user id.
        if unsafe { libc::geteuid() } == 0 {
            command.arg("--no-sandbox");
        }
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self { process, replies, tab: None, calls: 0 };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attached = browser.call("Target.attachToTarget", json!({"targetId": target["targetId"], "flatten": true}));
        browser.tab = Some(attached["sessionId"].clone());
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        browser.emulate(1200, 800, "light");
        browser
    }

    /// Gives the result, or the error under the key `error`.
    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut message = json!({"id": self.calls, "method": method, "params": params});
        if let Some(tab) = &self.tab {
            message["sessionId"] = tab.clone();
        }
        self.process.stdin.as_mut().unwrap().write_all(format!("{message}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium ended during {method}");
            let reply: Value = serde_json::from_slice(&bytes).unwrap();
            if reply["id"] == self.calls {
                return reply.get("result").unwrap_or(&reply).clone();
            }
        }
    }

    /// Loads a page of trueup's, and waits until its script runs.
    #[track_caller]
    pub fn open(&mut self, address: &str, query: &str) {
        self.visit(&format!("http://{address}/{query}"));
        self.await_live();
    }

    /// Loads any page.
    #[track_caller]
    pub fn visit(&mut self, url: &str) {
        self.leave(|browser| drop(browser.call("Page.navigate", json!({"url": url}))));
    }

    /// Waits until `action` has led to another page.
    #[track_caller]
    pub fn leave(&mut self, action: impl FnOnce(&mut Self)) {
        self.eval("window.left = true");
        action(self);
        self.await_true("!window.left && document.readyState == 'complete'");
    }

    #[track_caller]
    pub fn await_live(&mut self) {
        self.await_true("document.getElementById('connection').textContent == 'Live'");
    }

    /// Waits for the element, and clicks it.
    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        self.await_true(&format!("(document.querySelector({}).click(), true)", json!(selector)));
    }

    /// Clicks a link to another of trueup's pages.
    #[track_caller]
    pub fn follow(&mut self, selector: &str) {
        self.leave(|browser| browser.click(selector));
        self.await_live();
    }

    /// Opens an action's dialog, and gives its text.
    #[track_caller]
    pub fn ask(&mut self, action: &str) -> String {
        self.click(&format!("a[data-ask={action}]"));
        self.await_true("document.getElementById('dialog').open");
        self.eval("document.getElementById('dialog').innerText").as_str().unwrap().into()
    }

    /// Signs in at Gitea's own form, if it asks.
    #[track_caller]
    pub fn sign_in(&mut self, console: &str) {
        self.visit(console);
        let steps = format!(
            "(() => {{ if (document.getElementById('person')) return true;
                      if (window.sent || document.readyState != 'complete') return false;
                      const field = (id) => document.getElementById(id);
                      if (field('password')) [field('user_name').value, field('password').value] = ['ci', '{PASSWORD}'];
                      const button = field('authorize-app') ?? field('password').form.querySelector('button.primary');
                      window.sent = true; button.click(); }})()"
        );
        self.await_true(&steps);
        self.await_live();
    }

    /// None is offline.
    pub fn set_link(&mut self, latency: Option<u64>) {
        self.call("Network.enable", json!({}));
        let bytes = if latency == Some(SLOW_LINK) { 1_000_000 } else { -1 };
        let link = json!({"offline": latency.is_none(), "latency": latency.unwrap_or(0),
                          "downloadThroughput": bytes, "uploadThroughput": bytes});
        let reply = self.call("Network.emulateNetworkConditions", link);
        assert!(reply["error"].is_null(), "{reply}");
    }

    /// Keeps a picture of the page, if `TRUEUP_SCREENSHOTS` names a folder.
    pub fn keep_picture(&mut self, name: &str) {
        if let Some(folder) = std::env::var_os("TRUEUP_SCREENSHOTS") {
            std::fs::create_dir_all(&folder).unwrap();
            std::fs::write(std::path::Path::new(&folder).join(format!("{name}.png")), self.screenshot()).unwrap();
        }
    }

    /// Null if the expression throws.
    pub fn eval(&mut self, expression: &str) -> Value {
        let reply = self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}));
        if reply["exceptionDetails"].is_null() { reply["result"]["value"].clone() } else { Value::Null }
    }

    pub fn text(&mut self) -> String {
        self.eval("document.body.innerText").as_str().unwrap_or_default().into()
    }

    #[track_caller]
    pub fn await_true(&mut self, expression: &str) {
        eventually(expression, || if self.eval(expression) == true { Ok(()) } else { Err(self.text()) });
    }

    #[track_caller]
    pub fn await_text(&mut self, words: &str) {
        self.await_true(&format!("document.body.innerText.includes({})", json!(words)));
    }

    /// Presses a character's key, or a named one such as `Enter`.
    pub fn press(&mut self, key: &str) {
        let (text, code) = match key {
            "Enter" => ("\r", 13),
            "Escape" => ("", 27),
            _ if key.len() == 1 => (key, 0),
            _ => ("", 0),
        };
        let down = json!({"type": "keyDown", "key": key, "text": text, "windowsVirtualKeyCode": code});
        self.call("Input.dispatchKeyEvent", down);
        self.call("Input.dispatchKeyEvent", json!({"type": "keyUp", "key": key}));
    }

    pub fn type_text(&mut self, text: &str) {
        self.call("Input.insertText", json!({"text": text}));
    }

    pub fn emulate(&mut self, width: u64, height: u64, scheme: &str) {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 2, "mobile": width < 600});
        self.call("Emulation.setDeviceMetricsOverride", screen);
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        self.call("Emulation.setEmulatedMedia", json!({"features": features}));
    }

    /// The whole page, as PNG.
    fn screenshot(&mut self) -> Vec<u8> {
        let clip = self.eval("({x: 0, y: 0, width: innerWidth, height: Math.max(document.body.scrollHeight, document.querySelector('dialog[open]') ? innerHeight : 0), scale: 1})");
        let reply = self.call("Page.captureScreenshot", json!({"clip": clip, "captureBeyondViewport": true}));
        base64::engine::general_purpose::STANDARD.decode(reply["data"].as_str().unwrap()).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
