//! A real OCI registry on loopback.

use super::charts::package_chart;
use super::upstream::{await_listening, sha256, tar_gz, unused_address};
use super::{Background, Scenario, Value, json, run};

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";

/// It stops when dropped.
pub struct Registry<'a> {
    /// Such as `127.0.0.1:40123`.
    pub host: String,
    scenario: &'a Scenario,
    password: Option<&'a str>,
    process: Background,
}

impl<'a> Registry<'a> {
    /// With a `password`, only the user `ci` is let in.
    pub fn start(scenario: &'a Scenario, password: Option<&'a str>) -> Self {
        let auth = password.map(|password| {
            let users = run(scenario.program("htpasswd").args(["-Bbn", "ci", password])).ok().stdout;
            json!({"htpasswd": {"realm": "test", "path": scenario.write("../htpasswd", users)}})
        });
        Self { password, ..Self::with_auth(scenario, auth) }
    }

    /// `auth` is that section of its configuration. A scenario's registries all hold the same content.
    pub fn with_auth(scenario: &'a Scenario, auth: Option<Value>) -> Self {
        let host = unused_address();
        let storage = json!({"filesystem": {"rootdirectory": scenario.dir.join("registry")}});
        let mut config = json!({"version": "0.1", "storage": storage, "http": {"addr": host}});
        config.as_object_mut().unwrap().extend(auth.map(|auth| ("auth".into(), auth)));
        let file = scenario.write("../registry.yml", format!("{config:#}"));
        let process = scenario.background(scenario.program("docker-registry").arg("serve").arg(file));
        await_listening(&host, &process);
        Self { host, scenario, password: None, process }
    }

    /// How many requests it has answered that start so, such as `GET /v2/web/manifests/`.
    pub fn count(&self, request: &str) -> usize {
        self.process.log().matches(&format!("] \"{request}")).count()
    }

    /// Makes `tag` an index of artifacts that were pushed earlier, each with the system it is for. Gives its digest.
    pub fn push_index(&self, name: &str, tag: &str, members: &[(&str, &str)]) -> String {
        let entry = |(digest, os): &(&str, &str)| json!({"mediaType": MANIFEST_TYPE, "digest": digest, "size": 1, "platform": {"os": os, "architecture": os}});
        let manifests: Vec<Value> = members.iter().map(entry).collect();
        self.put_manifest(name, tag, &json!({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": manifests}))
    }

    /// Pushes `files` as Flux does, in one archive. Gives the artifact's digest.
    pub fn push_archive(&self, name: &str, tag: &str, files: &[(&str, &str)]) -> String {
        let layer = self.push_blob(name, "application/vnd.cncf.flux.content.v1.tar+gzip", &tar_gz(files));
        self.push_manifest(name, tag, &[layer])
    }

    /// Pushes each file as a layer of its own. Gives the artifact's digest.
    pub fn push_yaml(&self, name: &str, tag: &str, files: &[(&str, &str)]) -> String {
        let mut layers = Vec::new();
        for (title, content) in files {
            let mut layer = self.push_blob(name, "application/yaml", content.as_bytes());
            layer["annotations"] = json!({"org.opencontainers.image.title": title});
            layers.push(layer);
        }
        self.push_manifest(name, tag, &layers)
    }

    /// Pushes an image that a pod can run, and that only sleeps. `build` makes its bytes differ. Gives its digest.
    pub fn push_image(&self, name: &str, tag: &str, build: &str) -> String {
        let pack = "tar -chf ../layer.tar /bin/sleep $(ldd /bin/sleep | grep -o '/[^ ]*')";
        run(self.scenario.program("sh").args(["-c", pack])).ok();
        let bytes = std::fs::read(self.scenario.dir.join("layer.tar")).unwrap();
        let layer = self.push_blob(name, "application/vnd.oci.image.layer.v1.tar", &bytes);
        let config = json!({
            "os": "linux", "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "config": {"Entrypoint": ["/bin/sleep", "inf"], "Labels": {"build": build}},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        });
        let config = self.push_blob(name, "application/vnd.oci.image.config.v1+json", config.to_string().as_bytes());
        self.put_manifest(
            name,
            tag,
            &json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": [layer]}),
        )
    }

    /// Pushes a version of the chart `demo` to `charts/demo`.
    pub fn push_demo_chart(&self, version: &str) {
        let package = package_chart(self.scenario, "demo", version);
        let mut helm = self.scenario.program("helm");
        helm.arg("push").arg(package).arg(format!("oci://{}/charts", self.host)).arg("--plain-http");
        if let Some(password) = self.password {
            helm.args(["--username", "ci", "--password", password]);
        }
        run(&mut helm).ok();
    }

    fn push_manifest(&self, name: &str, tag: &str, layers: &[Value]) -> String {
        let config = self.push_blob(name, "application/vnd.cncf.flux.config.v1+json", b"{}");
        let body = json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": layers});
        self.put_manifest(name, tag, &body)
    }

    fn put_manifest(&self, name: &str, tag: &str, body: &Value) -> String {
        let url = format!("http://{}/v2/{name}/manifests/{tag}", self.host);
        self.send("PUT", &url, body["mediaType"].as_str().unwrap(), body.to_string().as_bytes());
        format!("sha256:{}", sha256(body.to_string()))
    }

    fn push_blob(&self, name: &str, media_type: &str, bytes: &[u8]) -> Value {
        let digest = format!("sha256:{}", sha256(bytes));
        let start = format!("http://{}/v2/{name}/blobs/uploads/", self.host);
        let upload = self.send("POST", &start, "application/octet-stream", b"");
        self.send("PUT", &format!("{upload}&digest={digest}"), "application/octet-stream", bytes);
        json!({"mediaType": media_type, "digest": digest, "size": bytes.len()})
    }

    /// Gives the reply's `Location`.
    fn send(&self, method: &str, url: &str, content_type: &str, body: &[u8]) -> String {
        let file = self.scenario.write("../upload", body);
        let mut curl = self.scenario.program("curl");
        curl.args(["-fsS", "--noproxy", "*", "-w", "%header{location}", "-X", method, url]);
        curl.args(["-H", &format!("Content-Type: {content_type}"), "--data-binary", &format!("@{}", file.display())]);
        if let Some(password) = self.password {
            curl.args(["-u", &format!("ci:{password}")]);
        }
        run(&mut curl).ok().stdout
    }
}
