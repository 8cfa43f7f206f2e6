//! The simulator's model of the API server gives the same answers as a real one.

#[allow(dead_code, unused_imports, reason = "the simulator uses the rest")]
#[path = "../../core/tests/sim/api_server/mod.rs"]
mod api_server;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use api_server::{ApiServer, Controllers, Request, has_condition, is_terminating, items, text, uid};
use jiff::Timestamp;

use crate::support::fixtures::{config_map, deployment, job, namespace, widget, widget_crd};
use crate::support::shapes::{claim, idle_deployment, with};
use crate::support::{Scenario, Value, json};

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const PAUSE: Duration = Duration::from_millis(300);

enum Server {
    Model(Box<ApiServer>, Controllers, Timestamp),
    /// The address of a `kubectl proxy`.
    Lab(String),
}

/// Sends requests to one server, and notes the parts of each answer that trueup depends on.
struct Script {
    server: Server,
    ns: String,
    transcript: Vec<String>,
    /// By UID: a number that both servers agree on, and the last resourceVersion seen.
    known: BTreeMap<String, (usize, Value)>,
}

fn over_http(address: &str, request: &Request) -> (u16, Vec<Value>) {
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(&request.query).finish();
    let is_list = request.parameter("limit").is_some();
    let accept = match (request.path.as_str(), request.is_metadata_only, is_list) {
        ("/api" | "/apis", ..) => ";g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList",
        (_, true, true) => ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
        (_, true, false) => ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
        _ => "",
    };
    let body = if request.body.is_null() { String::new() } else { request.body.to_string() };
    let Request { method, path, content_type, .. } = request;
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    let head = format!(
        "{method} {path}?{query} HTTP/1.0\r\nHost: localhost\r\nUser-Agent: trueup\r\n\
         Accept: application/json{accept}\r\nContent-Type: {content_type}\r\nContent-Length: {}",
        body.len()
    );
    write!(stream, "{head}\r\n\r\n{body}").and_then(|()| stream.read_to_string(&mut answer)).unwrap();
    let documents = serde_json::Deserializer::from_str(answer.split_once("\r\n\r\n").unwrap().1).into_iter();
    (answer[9..12].parse().unwrap(), documents.map_while(Result::ok).collect())
}

impl Script {
    fn quietly(&mut self, request: &Request) -> (u16, Value) {
        match &mut self.server {
            Server::Model(server, ..) => {
                let response = server.handle(request);
                (response.code, Value::clone(&response.body))
            }
            Server::Lab(address) => {
                let (code, mut documents) = over_http(address, request);
                (code, documents.pop().unwrap_or_default())
            }
        }
    }

    fn pause(&mut self) {
        let Server::Model(server, controllers, now) = &mut self.server else { return std::thread::sleep(PAUSE) };
        server.storage.take_changes().iter().for_each(|change| controllers.notice(server, change));
        *now += PAUSE;
        server.set_time(*now);
        controllers.run_due(server);
    }

    fn note(&mut self, what: impl ToString) {
        self.transcript.push(what.to_string());
    }

    fn summary(&mut self, object: &Value) -> Value {
        let (metadata, number) = (&object["metadata"], self.known.len());
        let (number, version) = self.known.entry(uid(object).into()).or_insert((number, Value::Null));
        let has_new_version = std::mem::replace(version, metadata["resourceVersion"].clone()) != *version;
        // Controllers write to the other kinds at moments of their own.
        let is_still = ["ConfigMap", "Secret", "Widget", "PartialObjectMetadata"].contains(&text(&object["kind"]));
        let owned = |entry: &Value| {
            let keys = entry["fieldsV1"]["f:data"].as_object().into_iter().flatten().map(|(key, _)| key);
            json!([entry["manager"], entry["operation"], keys.filter(|key| *key != ".").collect::<Vec<_>>()])
        };
        let mut managers: Vec<Value> = items(&metadata["managedFields"]).iter().map(owned).collect();
        managers.sort_by_key(Value::to_string);
        json!({"name": metadata["name"], "uid": number, "generation": metadata["generation"], "data": object["data"],
               "isTerminating": is_terminating(object), "finalizers": metadata["finalizers"],
               "replicas": object["spec"]["replicas"], "size": object["spec"]["size"],
               "still": is_still.then(|| json!([has_new_version, metadata["labels"], managers]))})
    }

    fn send(&mut self, request: Request) -> Value {
        let (code, body) = self.quietly(&request);
        let cause = |it: &Value| (text(&it["field"]).to_owned(), text(&it["message"]).contains("immutable"));
        let summary = match &body {
            // The real server gives some causes twice.
            _ if code == 422 => json!(items(&body["details"]["causes"]).iter().map(cause).collect::<BTreeSet<_>>()),
            _ if code == 409 => body["reason"].clone(),
            _ if code >= 400 => body["message"].clone(),
            _ if body["kind"] == "Status" => body["status"].clone(),
            _ if body["items"].is_array() => {
                let names: Vec<_> = items(&body["items"]).iter().map(|it| &it["metadata"]["name"]).collect();
                json!([names, !text(&body["metadata"]["continue"]).is_empty()])
            }
            object => self.summary(object),
        };
        self.note(format!("{} {}: {code} {summary}", request.method, request.path));
        body
    }

    /// Gives the controllers time, until `holds` is true of what is at `path`.
    #[track_caller]
    fn until(&mut self, path: &str, holds: impl Fn(&Value) -> bool) {
        for _ in 0..500 {
            if holds(&self.quietly(&get(path)).1) {
                return;
            }
            self.pause();
        }
        panic!("gave up waiting for {}", self.quietly(&get(path)).1);
    }

    #[track_caller]
    fn until_gone(&mut self, path: &str) {
        self.until(path, |answer| answer["metadata"]["uid"].is_null());
    }

    /// Notes what a watch reports from `version` on.
    fn watch(&mut self, list: Request, version: &str) {
        let events: Vec<Value> = match &self.server {
            Server::Model(server, ..) => {
                let events = server.events_after(&server.watch(&list).unwrap(), version.parse().unwrap()).unwrap();
                events.iter().map(|event| json!({"type": event.kind, "object": event.object})).collect()
            }
            Server::Lab(address) => {
                let watch = list.with("watch", "true").with("resourceVersion", version).with("timeoutSeconds", "2");
                over_http(address, &watch).1
            }
        };
        for event in events {
            let summary = self.summary(&event["object"]);
            self.note(format!("{} {summary}", event["type"]));
        }
    }

    fn path(&self, group: &str, rest: &str) -> String {
        let root = if group.is_empty() { "api".into() } else { format!("apis/{group}") };
        format!("/{root}/v1/namespaces/{}/{rest}", self.ns)
    }
}

fn compare(name: &str, script: fn(&mut Script)) {
    let s = Scenario::new(name);
    let proxy = s.background(s.program("kubectl").args(["proxy", "--address=127.0.0.1", "--port=0"]));
    proxy.await_log("\n");
    let address = proxy.log().split_whitespace().last().unwrap().to_owned();
    let start = Timestamp::UNIX_EPOCH;
    let model = Server::Model(Box::new(ApiServer::new(start)), Controllers::default(), start);
    let [model, lab] = [model, Server::Lab(address)].map(|server| {
        let mut run = Script { server, ns: name.into(), transcript: Vec::new(), known: BTreeMap::new() };
        run.send(Request::post("/api/v1/namespaces", namespace(name)));
        script(&mut run);
        run.transcript
    });
    let differences = model.iter().zip(&lab).filter(|(model, lab)| model != lab);
    let differences: Vec<_> = differences.map(|(model, lab)| format!("model: {model}\n  lab: {lab}")).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
    assert_eq!(model.len(), lab.len());
}

fn get(path: &str) -> Request {
    Request { method: "GET".into(), path: path.into(), ..Request::default() }
}

fn put(path: &str, object: Value) -> Request {
    Request { method: "PUT".into(), ..Request::post(path, object) }
}

fn delete(path: &str) -> Request {
    Request::delete(path, json!({}))
}

fn dry(request: Request) -> Request {
    request.with("dryRun", "All")
}

#[test]
fn writes_versions_and_preconditions_agree() {
    compare("model-writes", |s| {
        let (all, path) = (s.path("", "configmaps"), s.path("", "configmaps/a"));
        s.send(dry(Request::post(&all, config_map("a", "1"))));
        s.send(get(&path));
        s.send(put(&path, config_map("a", "1")));
        s.send(Request::merge(&path, json!({})));
        let first = s.send(Request::post(&all, config_map("a", "1")));
        s.send(Request::post(&all, config_map("a", "2")));
        s.send(put(&path, first.clone()));
        s.send(put(&path, with(first.clone(), "/data/key", "2")));
        s.send(put(&path, with(first.clone(), "/data/key", "3")));
        s.send(Request::apply(&path, with(config_map("a", "3"), "/metadata/resourceVersion", "1"), "one"));
        s.send(Request::apply(&path, with(config_map("a", "3"), "/metadata/uid", "another"), "one"));
        s.send(Request::merge(&path, json!({"metadata": {"uid": "another"}})));
        s.send(Request::delete(&path, json!({"uid": "another"})));
        s.send(Request::delete(&path, json!({"resourceVersion": first["metadata"]["resourceVersion"]})));
        s.send(Request::delete(&path, json!({"resourceVersion": "0"})));
        s.send(Request { body: json!({"dryRun": ["All"]}), ..delete(&path) });
        let last = s.send(Request { is_metadata_only: true, ..get(&path) })["metadata"].take();
        s.send(Request::delete(&path, json!({"uid": last["uid"], "resourceVersion": last["resourceVersion"]})));
        s.send(delete(&path));
        s.send(Request::delete(&path, json!({"resourceVersion": "0"})));
        s.send(Request::apply(&path, with(config_map("a", "1"), "/metadata/uid", last["uid"].clone()), "one"));
        s.send(Request::apply(&path, with(config_map("a", "1"), "/metadata/resourceVersion", "1"), "one"));
        let untracked = |value| with(config_map("b", value), "/metadata/managedFields", json!([{}]));
        s.send(Request::post(&all, untracked("1")));
        s.send(put(&s.path("", "configmaps/b"), untracked("2")));
        s.send(Request::apply("/api/v1/namespaces/model-absent/configmaps/a", config_map("a", "1"), "one"));
    });
}

#[test]
fn field_managers_agree() {
    compare("model-managers", |s| {
        let path = s.path("", "configmaps/a");
        let apply = |data: Value, manager| Request::apply(&path, with(config_map("a", ""), "/data", data), manager);
        let time = |object: Value| text(&object["metadata"]["managedFields"][0]["time"]).to_owned();
        let first = time(s.send(apply(json!({"x": "1", "y": "1"}), "one")));
        (0..4).for_each(|_| s.pause());
        let same = time(s.send(apply(json!({"x": "1", "y": "1"}), "one")));
        let changed = time(s.send(apply(json!({"x": "2", "y": "1"}), "one")));
        s.note(json!([first == same, first == changed, changed.len()]));
        s.send(apply(json!({"x": "2", "z": "1"}), "two"));
        s.send(dry(apply(json!({"y": "2"}), "one")));
        s.send(apply(json!({"y": "2"}), "one"));
        s.send(Request::merge(&path, json!({"data": {"y": "3", "w": "1"}})).with("fieldManager", "kubectl-edit"));
        s.send(Request::merge(&path, json!({"data": {"z": null}})).with("fieldManager", "kubectl-edit"));
        let mut live = s.send(apply(json!({"x": "3", "y": "2"}), "one"));
        let mut ours = live["metadata"]["managedFields"][0].take();
        ours["fieldsV1"]["f:data"]["f:w"] = json!({});
        s.send(Request::merge(&path, json!({"metadata": {"managedFields": [ours]}})));
        s.send(apply(json!({"x": "3"}), "one"));
    });
}

#[test]
fn generations_and_immutable_fields_agree() {
    compare("model-immutable", |s| {
        let (path, web) = (s.path("apps", "deployments/web"), idle_deployment("web"));
        for (pointer, value) in [
            ("/metadata/labels/a", json!("1")),
            ("/metadata/labels/a", json!("2")),
            ("/spec/minReadySeconds", json!(1)),
            ("/metadata/annotations/a", json!("1")),
            ("/spec/replicas", json!(-1)),
            ("/spec/selector/matchLabels", json!({"app": "web"})),
        ] {
            s.send(Request::apply(&path, with(web.clone(), pointer, value), "one"));
        }
        let path = s.path("batch", "jobs/once");
        s.send(Request::apply(&path, job("once", "true"), "one"));
        s.send(dry(Request::apply(&path, job("once", "echo"), "one")));
        s.send(dry(Request::post(&s.path("batch", "jobs"), job("once", "echo"))));
        let path = s.path("", "configmaps/a");
        for value in ["1", "2"] {
            s.send(Request::apply(&path, with(config_map("a", value), "/immutable", true), "one"));
        }
        let (path, disk) = (s.path("", "persistentvolumeclaims/disk"), claim("disk", "none"));
        s.send(Request::apply(&path, disk.clone(), "one"));
        s.send(Request::apply(&path, with(disk, "/spec/accessModes", json!(["ReadWriteMany"])), "one"));
        s.send(delete(&path));
        s.until_gone(&path);
    });
}

#[test]
fn finalizers_owners_and_namespaces_agree() {
    compare("model-deletes", |s| {
        let [all, owner, owned, held] = ["", "/owner", "/owned", "/held"].map(|it| s.path("", "configmaps") + it);
        let made = s.send(Request::post(&all, config_map("owner", "1")));
        let reference = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid(&made)}]);
        s.send(Request::post(&all, with(config_map("owned", "1"), "/metadata/ownerReferences", reference)));
        s.send(delete(&owner));
        s.until_gone(&owned);
        s.send(Request::post(&all, with(config_map("held", "1"), "/metadata/finalizers", json!(["example.test/a"]))));
        s.send(delete(&held));
        s.send(delete(&held));
        s.send(Request::apply(&held, config_map("held", "2"), "one"));
        s.send(Request::merge(&held, json!({"metadata": {"finalizers": ["example.test/a", "example.test/b"]}})));
        s.until(&format!("{all}/kube-root-ca.crt"), |it| !uid(it).is_empty());
        let namespace = format!("/api/v1/namespaces/{}", s.ns);
        s.send(delete(&namespace));
        s.until_gone(&format!("{all}/kube-root-ca.crt"));
        s.send(Request::apply(&owner, config_map("owner", "1"), "one"));
        s.send(get(&namespace));
        s.quietly(&Request::merge(&held, json!({"metadata": {"finalizers": null}})));
        s.send(get(&held));
        s.until_gone(&namespace);
    });
}

#[test]
fn custom_resources_and_discovery_agree() {
    compare("model-crds", |s| {
        const GROUP: &str = "model.example.test";
        let (crd, path) = (format!("{CRDS}/widgets.{GROUP}"), s.path(GROUP, "widgets/w"));
        let served = |groups: &Value| {
            let group = items(&groups["items"]).iter().find(|it| it["metadata"]["name"] == GROUP)?;
            let resource = &group["versions"][0]["resources"][0];
            Some(json!([resource["resource"], resource["responseKind"]["kind"], resource["scope"]]))
        };
        s.send(Request::apply(&path, widget(GROUP, "w"), "one"));
        s.send(Request::apply(&crd, widget_crd(GROUP), "one"));
        s.until(&crd, |it| has_condition(it, "Established"));
        s.until("/apis", |it| served(it).is_some());
        let groups = s.quietly(&get("/apis")).1;
        s.note(served(&groups).unwrap());
        s.send(Request::apply(&path, widget(GROUP, "w"), "one"));
        s.send(Request::apply(&path, with(widget(GROUP, "w"), "/spec/size", 2), "one"));
        s.send(Request::merge(&path, json!({"metadata": {"finalizers": ["example.test/a"]}})));
        s.send(delete(&crd));
        s.until(&path, is_terminating);
        s.send(Request::apply(&s.path(GROUP, "widgets/late"), widget(GROUP, "late"), "one"));
        s.quietly(&Request::merge(&path, json!({"metadata": {"finalizers": null}})));
        s.until_gone(&crd);
        s.until("/apis", |it| served(it).is_none());
    });
}

#[test]
fn lists_and_watches_agree() {
    compare("model-watches", |s| {
        let all = s.path("", "configmaps");
        let labelled = || get(&all).with("labelSelector", "mine");
        let start = s.send(labelled())["metadata"]["resourceVersion"].take();
        for name in ["a", "b", "c"] {
            let object = with(config_map(name, "1"), "/metadata/labels/mine", name);
            s.send(Request::apply(&format!("{all}/{name}"), object, "one"));
        }
        s.send(get(&all).with("labelSelector", "mine=b"));
        s.send(get(&all).with("fieldSelector", "metadata.name=c"));
        let page = Request { is_metadata_only: true, ..labelled().with("limit", "2") };
        let token = s.send(page.clone())["metadata"]["continue"].take();
        s.send(delete(&format!("{all}/c")));
        s.send(page.with("continue", text(&token)));
        s.send(Request::merge(&format!("{all}/a"), json!({"data": {"key": "2"}})));
        s.send(Request::merge(&format!("{all}/b"), json!({"metadata": {"labels": {"mine": null}}})));
        s.watch(labelled(), text(&start));
        s.watch(Request { is_metadata_only: true, ..labelled() }, text(&start));
    });
}

#[test]
fn workloads_come_to_the_same_ends() {
    compare("model-workloads", |s| {
        for (name, script, end) in [("good", "true", "Complete"), ("bad", "exit 1", "Failed")] {
            let path = s.path("batch", &format!("jobs/{name}"));
            s.send(Request::apply(&path, job(name, script), "one"));
            s.until(&path, |it| has_condition(it, end));
            s.quietly(&Request::merge(&path, json!({"spec": {"ttlSecondsAfterFinished": 0}})));
            s.until_gone(&path);
        }
        let (path, pods) = (s.path("apps", "deployments/web"), s.path("", "pods"));
        s.send(Request::apply(&path, deployment("web", ""), "one"));
        s.until(&path, |it| has_condition(it, "Available") && it["status"]["observedGeneration"] == 1);
        s.send(Request::apply(&path, deployment("web", "exit 1"), "one"));
        s.until(&pods, |it| it.to_string().contains(r#""lastState":{"terminated""#));
        s.send(delete(&path));
        s.until(&pods, |it| items(&it["items"]).is_empty());
    });
}
