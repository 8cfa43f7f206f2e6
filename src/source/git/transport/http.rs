//! git's smart HTTP protocol: each step of a fetch or a push is one request.

use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use git2::transport::{Service, SmartSubtransport, SmartSubtransportStream};
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderName, LOCATION};
use reqwest::{Client, Proxy, Response};
use trueup_core::status::Problem;
use url::Url;

use super::context::{Context, decoded, login_refused, program_of};
use crate::source::http::{Http, MAX_REDIRECTS};
use crate::source::login::{Login, from_config, from_git_helper};
use crate::source::network::{client_builder, error_chain, setup_failed};
use crate::source::{Outcome, fetch_failed, locked};

/// Some forges speak the smart protocol only to a client whose name starts so.
const USER_AGENT: &str = concat!("git/2.0 (trueup/", env!("CARGO_PKG_VERSION"), ")");

pub struct HttpTransport {
    context: Arc<Context>,
    /// Made for the first request, and kept for the rest of the fetch.
    remote: Arc<Mutex<Option<Remote>>>,
}

struct Remote {
    client: Client,
    /// The repository's address, after any redirect.
    url: Url,
    /// The login that the server has asked for.
    login: Option<Login>,
}

/// A request that is sent when libgit2 begins to read its reply.
struct Exchange {
    context: Arc<Context>,
    remote: Arc<Mutex<Option<Remote>>>,
    address: String,
    program: &'static str,
    /// None asks for the list of refs.
    body: Option<Vec<u8>>,
    response: Option<Response>,
    unread: Bytes,
}

impl HttpTransport {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, remote: Arc::default() }
    }
}

impl SmartSubtransport for HttpTransport {
    fn action(&self, url: &str, action: Service) -> Result<Box<dyn SmartSubtransportStream>, git2::Error> {
        let (program, body) =
            (program_of(action), matches!(action, Service::UploadPack | Service::ReceivePack).then(Vec::new));
        let (context, remote) = (self.context.clone(), self.remote.clone());
        Ok(Box::new(Exchange {
            context,
            remote,
            address: url.into(),
            program,
            body,
            response: None,
            unread: Bytes::new(),
        }))
    }

    fn close(&self) -> Result<(), git2::Error> {
        Ok(())
    }
}

fn broke(error: reqwest::Error) -> Problem {
    let chain = error_chain(&error.without_url());
    // OpenSSL gives its own source lines first, and the cause last.
    let cause = chain.rsplit_once(" (").filter(|_| chain.contains("certificate verify failed"));
    let invalid = cause.map(|(_, cause)| format!("its certificate is invalid: {}", cause.trim_end_matches(')')));
    let problem = fetch_failed(invalid.unwrap_or(chain));
    let hint = "check that its certificate is for this host name, and that `caFile` holds any private authority";
    if problem.message.contains("certificate") { problem.with_hint(hint) } else { problem }
}

fn header(response: &Response, name: HeaderName) -> &str {
    response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// `http.URL.proxy` or `http.proxy` in git's own configuration, which win over the environment.
fn configured_proxy(url: &Url) -> Option<String> {
    let (config, origin) = (git2::Config::open_default().ok()?, url.origin().ascii_serialization());
    let path = url.path().trim_end_matches('/');
    let folders = std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0));
    let keys = folders.flat_map(|path| ["", "/"].map(|slash| format!("http.{origin}{path}{slash}.proxy")));
    keys.chain(["http.proxy".into()]).find_map(|key| config.get_string(&key).ok())
}

impl Remote {
    fn new(http: &Http, address: &str) -> Outcome<Self> {
        let url = Url::parse(address.trim_end_matches('/')).map_err(|error| fetch_failed(error.to_string()))?;
        let builder = client_builder().tls_backend_preconfigured(http.git_tls()?).user_agent(USER_AGENT);
        let builder = match configured_proxy(&url).filter(|_| url.scheme() == "https") {
            Some(proxy) if proxy.is_empty() => builder.no_proxy(),
            Some(proxy) => {
                builder.proxy(Proxy::https(proxy).map_err(|_| fetch_failed("git's `http.proxy` is no address"))?)
            }
            None => builder,
        };
        let client = builder.read_timeout(Duration::from_secs(60)).build().map_err(setup_failed)?;
        Ok(Self { client, url, login: None })
    }

    /// The login from the address, which is given once, else from the configuration, else from git's own helper.
    fn next_login(&mut self, http: &Http) -> Outcome<Option<Login>> {
        let named = Some(decoded(self.url.username())).filter(|name| !name.is_empty());
        let login = match self.url.password().map(decoded) {
            Some(password) => Some(Login::new(None, password)),
            None => {
                from_config(http, &self.url)?.map_or_else(|| from_git_helper(&self.url), |login| Ok(Some(login)))?
            }
        };
        let _ = self.url.set_password(None);
        Ok(login.map(|login| Login { username: named.or(login.username).or_else(|| Some("git".into())), ..login }))
    }

    fn send_once(&self, http: &Http, program: &str, body: Option<&[u8]>) -> Outcome<Response> {
        let mut url = self.url.clone();
        let _ = (url.set_username(""), url.set_password(None));
        let base = url.as_str().trim_end_matches('/');
        http.check_allowed(base)?;
        let mut request = match body {
            None => self.client.get(format!("{base}/info/refs?service={program}")),
            Some(body) => (self.client.post(format!("{base}/{program}")).body(body.to_vec()))
                .header(CONTENT_TYPE, format!("application/x-{program}-request"))
                .header(ACCEPT, format!("application/x-{program}-result")),
        };
        if let Some(login) = &self.login {
            request = request.header(AUTHORIZATION, login.authorization(&url)?);
        }
        http.block_on(async { request.send().await }).map_err(broke)
    }

    /// Only the first request of a fetch may be redirected, as in git.
    fn follow(&mut self, response: &Response) -> Outcome<()> {
        let next = response.url().join(header(response, LOCATION)).ok();
        let next = next.and_then(|next| Url::parse(next.as_str().split_once("/info/refs")?.0).ok());
        let next =
            next.ok_or_else(|| fetch_failed("it redirects to a page that is no git repository, such as a login form"))?;
        if self.url.scheme() == "https" && next.scheme() != "https" {
            return Err(fetch_failed("a redirect leaves HTTPS"));
        }
        let earlier = std::mem::replace(&mut self.url, next);
        self.login.take_if(|_| earlier.origin() != self.url.origin());
        if earlier.host() == self.url.host() {
            let _ = (self.url.set_username(earlier.username()), self.url.set_password(earlier.password()));
        }
        Ok(())
    }

    fn send(&mut self, http: &Http, program: &str, body: Option<&[u8]>) -> Outcome<Response> {
        let mut has_renewed = false;
        for _ in 0..MAX_REDIRECTS {
            let response = self.send_once(http, program, body)?;
            match (response.status().as_u16(), &self.login) {
                (200, _) if header(&response, CONTENT_TYPE).starts_with("application/x-git-") => return Ok(response),
                (200, _) => return Err(fetch_failed("it answers with something other than git's smart protocol")),
                (301..=303 | 307 | 308, _) if body.is_none() => self.follow(&response)?,
                (401, None) => self.login = Some(self.next_login(http)?.ok_or_else(login_refused)?),
                (401 | 403, Some(login)) if !has_renewed && login.discard() => {
                    (has_renewed, self.login) = (true, self.next_login(http)?);
                }
                (401 | 403, Some(login)) if login.issuer.is_some() => {
                    return Err(login.blame(fetch_failed(format!("it answers {}", response.status()))));
                }
                (401, Some(refused)) => {
                    // A password in the address gives way to the configured one.
                    let (secret, next) = (refused.secret.clone(), self.next_login(http)?);
                    self.login = Some(next.filter(|next| next.secret != secret).ok_or_else(login_refused)?);
                }
                _ => return Err(fetch_failed(format!("it answers {}", response.status()))),
            }
        }
        Err(fetch_failed(format!("it has more than {MAX_REDIRECTS} redirects")))
    }
}

impl Exchange {
    fn next_chunk(&mut self) -> Outcome<Option<Bytes>> {
        let http = &self.context.http;
        let response = match &mut self.response {
            Some(response) => response,
            unsent => {
                let mut known = locked(&self.remote);
                let remote = known.take().map_or_else(|| Remote::new(http, &self.address), Ok)?;
                unsent.insert(known.insert(remote).send(http, self.program, self.body.as_deref())?)
            }
        };
        http.block_on(response.chunk()).map_err(broke)
    }
}

impl Read for Exchange {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let Some(chunk) = self.next_chunk().map_err(|problem| self.context.fail(problem))? else { return Ok(0) };
            self.unread = chunk;
        }
        let part = self.unread.split_to(buffer.len().min(self.unread.len()));
        buffer[..part.len()].copy_from_slice(&part);
        Ok(part.len())
    }
}

impl Write for Exchange {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.body.get_or_insert_default().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
