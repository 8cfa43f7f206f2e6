use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Received {
    pub method: String,
    /// With the query.
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Received {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    is_endless: bool,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into(), is_endless: false }
    }

    /// Never arrives, but sends a byte each second so that no read times out.
    pub fn endless() -> Self {
        Self { is_endless: true, ..Self::new(200, "") }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// The file under `root` that the request names.
    pub fn file(root: &Path, request: &Received) -> Self {
        let path = request.path.split('?').next().unwrap().trim_start_matches('/');
        std::fs::read(root.join(path)).map_or_else(|_| Self::new(404, "not found"), |bytes| Self::new(200, bytes))
    }

    /// What `git http-backend` answers for the repositories under `root`.
    pub fn git(root: &Path, request: &Received) -> Self {
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let mut backend = Command::new("git")
            .arg("http-backend")
            .env("GIT_PROJECT_ROOT", root)
            .envs([("GIT_HTTP_EXPORT_ALL", "1"), ("PATH_INFO", path), ("QUERY_STRING", query)])
            .env("REQUEST_METHOD", &request.method)
            .env("CONTENT_TYPE", request.header("content-type").unwrap_or(""))
            .env("HTTP_CONTENT_ENCODING", request.header("content-encoding").unwrap_or(""))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        backend.stdin.take().unwrap().write_all(&request.body).unwrap();
        let output = backend.wait_with_output().unwrap().stdout;
        let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap();
        let mut reply = Self::new(200, &output[end + 4..]);
        for (name, value) in String::from_utf8_lossy(&output[..end]).lines().filter_map(|line| line.split_once(": ")) {
            match name {
                "Status" => reply.status = value[..3].parse().unwrap(),
                _ => reply = reply.header(name, value),
            }
        }
        reply
    }
}

/// An HTTP server on the calling thread's network. It stops when dropped.
pub struct Server {
    /// Such as `http://127.0.0.1:40123`.
    pub url: String,
    /// Such as `127.0.0.1:40123`.
    pub host: String,
    inner: Arc<tiny_http::Server>,
    received: Arc<Mutex<Vec<Received>>>,
}

impl Server {
    pub fn start(answer: impl Fn(&Received) -> Reply + Send + Sync + 'static) -> Self {
        Self::start_at("127.0.0.1:0", answer)
    }

    pub fn files(root: PathBuf) -> Self {
        Self::start(move |request| Reply::file(&root, request))
    }

    pub fn git(root: PathBuf) -> Self {
        Self::start(move |request| Reply::git(&root, request))
    }

    /// Pods reach a server at `10.244.0.1:0`, the lab's bridge.
    pub fn start_at(address: &str, answer: impl Fn(&Received) -> Reply + Send + Sync + 'static) -> Self {
        let inner = Arc::new(tiny_http::Server::http(address).unwrap());
        let received = Arc::<Mutex<Vec<Received>>>::default();
        let (server, log, answer) = (inner.clone(), received.clone(), Arc::new(answer));
        std::thread::spawn(move || {
            for request in server.incoming_requests() {
                let (log, answer) = (log.clone(), answer.clone());
                std::thread::spawn(move || respond(request, &log, &*answer));
            }
        });
        let host = inner.server_addr().to_string();
        Self { url: format!("http://{host}"), host, inner, received }
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }
}

fn respond(mut request: tiny_http::Request, log: &Mutex<Vec<Received>>, answer: &dyn Fn(&Received) -> Reply) {
    let mut received = Received {
        method: request.method().to_string(),
        path: request.url().into(),
        headers: request.headers().iter().map(|header| (header.field.to_string(), header.value.to_string())).collect(),
        body: Vec::new(),
    };
    let _ = request.as_reader().read_to_end(&mut received.body);
    log.lock().unwrap().push(received.clone());
    let reply = answer(&received);
    if reply.is_endless {
        return drip(request.into_writer());
    }
    let mut response = tiny_http::Response::from_data(reply.body).with_status_code(reply.status);
    for (name, value) in reply.headers {
        response.add_header(tiny_http::Header::from_bytes(name, value).unwrap());
    }
    let _ = request.respond(response);
}

/// Ends when the client hangs up.
fn drip(mut client: impl Write) {
    let _ = client.write_all(b"HTTP/1.1 200 OK\r\nX-Wait: ");
    while client.write_all(b".").and_then(|()| client.flush()).is_ok() {
        std::thread::sleep(Duration::from_secs(1));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.inner.unblock();
    }
}
