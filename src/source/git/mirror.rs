//! A remote git repository, and its copy in the cache.

use std::cell::RefCell;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use git2::{
    AutotagOption, CertificateCheckStatus, Cred, CredentialType, Direction, ErrorClass, ErrorCode, FetchOptions, Oid,
    ProxyOptions, Remote, RemoteCallbacks, Repository,
};
use trueup_core::manifest::Digest;
use trueup_core::spec::{Config, is_commit_id};
use url::Url;

use super::{host_keys, nagle};
use crate::source::cache::Cache;
use crate::source::{Outcome, credentials, fetch_failed, locked, shown};

const DEADLINE: Duration = Duration::from_secs(600);
/// Each fetch adds a pack and libgit2 never merges them, so a mirror with more packs than this is fetched from scratch.
const MAX_PACKS: usize = 40;

/// libgit2 has no deadlines by default, and takes them only for the whole process.
///
/// # Safety
/// No other thread may be using libgit2.
pub unsafe fn configure_git() {
    // SAFETY: the caller guarantees that no other thread uses libgit2.
    unsafe {
        let _ = git2::opts::set_server_connect_timeout_in_milliseconds(15_000);
        let _ = git2::opts::set_server_timeout_in_milliseconds(60_000);
        let _ = git2::opts::set_cache_max_size(1 << 20);
    }
}

/// Trusts the certificate authorities in a file. libgit2 has one set for the whole process, and can only add to it.
fn trust(ca_file: &Path) -> Result<(), git2::Error> {
    static TRUSTED: Mutex<Option<Digest>> = Mutex::new(None);
    let unusable = |why: String| {
        git2::Error::new(ErrorCode::Certificate, ErrorClass::Ssl, format!("`caFile` {}: {why}", ca_file.display()))
    };
    let digest = Digest::of_bytes(&fs::read(ca_file).map_err(|error| unusable(error.to_string()))?);
    let mut trusted = locked(&TRUSTED);
    if *trusted != Some(digest) {
        // SAFETY: OpenSSL locks its store against handshakes, and `trusted` keeps other loads out.
        unsafe { git2::opts::set_ssl_cert_file(ca_file) }
            .map_err(|_| unusable("it holds no PEM certificate".into()))?;
        *trusted = Some(digest);
    }
    Ok(())
}

/// Parses a git address, which may also have the form `git@host:path`.
fn parse_address(address: &str) -> Option<Url> {
    if address.contains("://") {
        return Url::parse(address).ok().filter(|url| url.scheme() != "file");
    }
    let (host, path) = address.split_once(':').filter(|(host, _)| !host.contains('/'))?;
    Url::parse(&format!("ssh://{host}/{path}")).ok()
}

pub fn is_local(address: &str) -> bool {
    parse_address(address).is_none()
}

/// Whether the text could be a commit id, whole or abbreviated.
pub fn may_be_commit_id(reference: &str) -> bool {
    reference.len() >= 7 && reference.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub struct Mirror {
    pub url: String,
    config: Arc<Config>,
    cache: Cache,
    /// A repository on this machine that is read where it is.
    in_place: Option<PathBuf>,
    /// A shallow mirror fetches only a ref's newest commit, so its size does not grow with the history.
    is_shallow: bool,
    reader: Mutex<Option<Repository>>,
}

type Refs = Vec<(String, String)>;

impl Mirror {
    pub fn new(url: &str, config: Arc<Config>, cache: Cache, in_place: Option<PathBuf>) -> Self {
        Self { url: url.into(), config, cache, in_place, is_shallow: false, reader: Mutex::default() }
    }

    pub fn shallow(self) -> Self {
        Self { is_shallow: true, ..self }
    }

    fn folder(&self) -> Outcome<PathBuf> {
        self.cache.mirror_folder(&format!("{}{}", self.url, if self.is_shallow { " shallow" } else { "" }))
    }

    /// Reads from a copy that holds `commit`, and fetches it again if it turns out damaged.
    pub fn read<T>(&self, commit: Oid, read: impl Fn(&Repository) -> Result<T, git2::Error>) -> Outcome<T> {
        let attempt = || {
            let folder = self.in_place.clone().map_or_else(|| self.folder(), Ok);
            let mut reader = locked(&self.reader);
            let repository = match reader.take() {
                Some(repository) => repository,
                None => Repository::open(folder?).map_err(|error| self.failed(&error))?,
            };
            let result = read(&repository).map_err(|error| self.failed(&error))?;
            *reader = Some(repository);
            Ok(result)
        };
        let is_open = locked(&self.reader).as_ref().and_then(|repository| read(repository).ok());
        is_open.map_or_else(attempt, Ok).or_else(|_| attempt()).or_else(|problem| {
            if self.in_place.is_some() {
                return Err(problem);
            }
            self.with_copy(true, |copy| self.fetch_into(copy, &commit.to_string()))?;
            attempt()
        })
    }

    /// The commit that a branch, a tag, `HEAD` or a commit id names, fetched if need be.
    pub fn fetch(&self, reference: &str) -> Outcome<Oid> {
        // A reader keeps every pack that it has looked in open and mapped.
        *locked(&self.reader) = None;
        let found = match &self.in_place {
            Some(folder) => {
                let repository = Repository::open(folder).map_err(|error| self.failed(&error))?;
                commit_of(&repository, &format!("refs/heads/{reference}")).or_else(|| commit_of(&repository, reference))
            }
            None => self.with_copy(false, |copy| self.fetch_into(copy, reference))?,
        };
        found.ok_or_else(|| {
            fetch_failed(format!("{} has no branch, tag or commit `{reference}`", shown(&self.url)))
                .with_hint("correct the ref; if a force push removed a pinned commit, run `trueup update`")
        })
    }

    pub fn import(&self, pack: &[u8]) -> Outcome<()> {
        self.with_copy(false, |copy| {
            let objects = copy.odb()?;
            let mut writer = objects.packwriter()?;
            std::io::Write::write_all(&mut writer, pack).map_err(|error| git2::Error::from_str(&error.to_string()))?;
            writer.commit().map(drop)
        })
    }

    pub fn has(&self, commit: Oid) -> bool {
        let copy = self.folder().ok().and_then(|folder| Repository::open_bare(folder).ok());
        copy.is_some_and(|copy| commit_of(&copy, &commit.to_string()).is_some())
    }

    /// Each ref's full name, and its commit.
    pub fn refs(&self) -> Outcome<Refs> {
        self.with_copy(false, |copy| self.connect(copy, |remote| advertised(remote)))
    }

    /// Runs `work` on the cached copy, under a lock. After a failure that is not the remote's, it tries again on a new
    /// copy.
    fn with_copy<T>(&self, afresh: bool, work: impl Fn(&Repository) -> Result<T, git2::Error>) -> Outcome<T> {
        let folder = self.folder()?;
        let lock = File::create(folder.with_extension("lock")).and_then(|lock| lock.lock().map(|()| lock));
        let _lock = lock.map_err(|error| self.cache.unusable(error))?;
        let pack_files = || fs::read_dir(folder.join("objects/pack")).map_or(0, Iterator::count);
        let before = pack_files();
        if !afresh
            && before <= 2 * MAX_PACKS
            && let Ok(copy) = Repository::open_bare(&folder)
        {
            match work(&copy) {
                Ok(result) => {
                    if pack_files() != before {
                        self.cache.trim();
                    }
                    return Ok(result);
                }
                Err(error) if is_remote_error(&error) => return Err(self.failed(&error)),
                Err(_) => {}
            }
        }
        // The old copy stays until the new one is whole, as the remote may be down.
        let parent = folder.parent().unwrap_or(&folder);
        let new = tempfile::tempdir_in(parent).map_err(|error| self.cache.unusable(error))?;
        let copy = Repository::init_bare(new.path()).map_err(|error| self.cache.unusable(error.message()))?;
        let result = work(&copy).map_err(|error| self.failed(&error))?;
        let mut reader = locked(&self.reader);
        *reader = None;
        let _ = fs::remove_dir_all(&folder);
        fs::rename(new.path(), &folder).map_err(|error| self.cache.unusable(error))?;
        self.cache.trim();
        Ok(result)
    }

    fn fetch_into(&self, copy: &Repository, reference: &str) -> Result<Option<Oid>, git2::Error> {
        if is_commit_id(reference)
            && let Some(commit) = commit_of(copy, reference)
        {
            return Ok(Some(commit));
        }
        self.connect(copy, |remote| {
            let refs = advertised(remote)?;
            let names = ["", "refs/heads/", "refs/tags/"].map(|prefix| format!("{prefix}{reference}"));
            let named = names.iter().find_map(|name| refs.iter().find(|(full, _)| full == name));
            let fetch = |remote: &mut Remote, refspecs: &[String], depth: i32| {
                nagle::send_without_delay();
                let mut options = FetchOptions::new();
                options.remote_callbacks(self.callbacks()).proxy_options(proxy()).depth(depth);
                remote.fetch(refspecs, Some(options.download_tags(AutotagOption::None).update_fetchhead(false)), None)
            };
            let wanted = named.map_or(reference, |(_, commit)| commit);
            let is_missing = || commit_of(copy, wanted).is_none();
            if let Some((name, _)) = named.filter(|_| is_missing()) {
                let refspec = [format!("+{name}:refs/trueup/{}", Digest::of(name))];
                // Not every server supports a shallow fetch.
                if !self.is_shallow || fetch(remote, &refspec, 1).is_err() {
                    fetch(remote, &refspec, 0)?;
                }
            } else if named.is_none() {
                if !may_be_commit_id(reference) {
                    return Ok(None);
                }
                if is_missing() {
                    fetch(remote, &["heads", "tags"].map(|kind| format!("+refs/{kind}/*:refs/all/{kind}/*")), 0)?;
                }
                if is_missing() {
                    // Only some servers hand out a commit by its id.
                    let _ = fetch(remote, &[reference.into()], 0);
                }
            }
            Ok(commit_of(copy, wanted))
        })
    }

    fn connect<T>(
        &self,
        copy: &Repository,
        work: impl FnOnce(&mut Remote) -> Result<T, git2::Error>,
    ) -> Result<T, git2::Error> {
        self.config.ca_file.as_deref().map_or(Ok(()), trust)?;
        let mut remote = copy.remote_anonymous(&self.url)?;
        let connection = remote.connect_auth(Direction::Fetch, Some(self.callbacks()), Some(proxy()));
        let mut connection = connection.map_err(|mut error| {
            error.set_class(ErrorClass::Net);
            REFUSAL.take().map_or(error, |why| git2::Error::new(ErrorCode::Certificate, ErrorClass::Net, why))
        })?;
        work(connection.remote())
    }

    fn callbacks(&self) -> RemoteCallbacks<'_> {
        let (mut callbacks, started, mut attempts) = (RemoteCallbacks::new(), Instant::now(), 0);
        callbacks.transfer_progress(move |_| started.elapsed() < DEADLINE);
        callbacks.sideband_progress(move |_| started.elapsed() < DEADLINE);
        callbacks.credentials(move |address, username, allowed| {
            if allowed == CredentialType::USERNAME {
                return Cred::username("git");
            }
            attempts += 1;
            self.credential(address, username, allowed, attempts).ok_or_else(|| {
                git2::Error::from_str("it refused the login, or none was found; check this host's entry under `credentials` in the config")
            })
        });
        callbacks.certificate_check(move |certificate, host| {
            let (Some(key), Some(url)) = (certificate.as_hostkey(), parse_address(&self.url)) else {
                return Ok(CertificateCheckStatus::CertificatePassthrough);
            };
            let file = credentials::find(&self.config, &url).and_then(|it| it.known_hosts_file.as_deref());
            let verdict = host_keys::check(file, host, url.port().unwrap_or(22), key.hostkey().unwrap_or_default());
            verdict.map(|()| CertificateCheckStatus::CertificateOk).map_err(|why| {
                REFUSAL.set(Some(why));
                git2::Error::from_str("unknown host key")
            })
        });
        callbacks
    }

    /// libgit2 asks again after each refusal, so each attempt offers the next candidate.
    fn credential(
        &self,
        address: &str,
        username: Option<&str>,
        allowed: CredentialType,
        attempt: usize,
    ) -> Option<Cred> {
        let configured = parse_address(address)
            .or_else(|| parse_address(&self.url))
            .and_then(|url| credentials::find(&self.config, &url));
        let name = username.or(configured.and_then(|it| it.username.as_deref())).unwrap_or("git");
        if allowed.contains(CredentialType::SSH_KEY) {
            if let Some(file) = configured.and_then(|it| it.ssh_key_file.as_ref()) {
                return Cred::ssh_key(name, None, file, None).ok().filter(|_| attempt == 1);
            }
            let agent = std::env::var_os("SSH_AUTH_SOCK").map(|_| Cred::ssh_key_from_agent(name));
            let files = ["id_ed25519", "id_ecdsa", "id_rsa"]
                .into_iter()
                .filter_map(|file| Some(std::env::home_dir()?.join(".ssh").join(file)));
            let keys = files.filter(|file| file.exists()).map(|file| Cred::ssh_key(name, None, &file, None));
            return agent.into_iter().chain(keys).nth(attempt - 1)?.ok();
        }
        match configured.and_then(|it| it.password_file.as_ref()) {
            _ if attempt > 1 => None,
            Some(file) => Cred::userpass_plaintext(name, &credentials::read_secret(file).ok()?).ok(),
            None => Cred::credential_helper(&git2::Config::open_default().ok()?, address, username).ok(),
        }
    }

    fn failed(&self, error: &git2::Error) -> trueup_core::status::Problem {
        let why = error.message().replace(&self.url, &shown(&self.url));
        let problem = fetch_failed(format!("{} cannot be fetched: {why}", shown(&self.url)));
        // libgit2 reports a certificate for another name as "SSL error: received early EOF".
        let hint = "check that its certificate is for this host name, and that `caFile` holds any private authority";
        if why.contains("SSL") { problem.with_hint(hint) } else { problem }
    }
}

thread_local! {
    /// Why the host key callback refused a key. It is kept here because libgit2 replaces that message with its own.
    static REFUSAL: RefCell<Option<String>> = const { RefCell::new(None) };
}

fn is_remote_error(error: &git2::Error) -> bool {
    matches!(
        error.class(),
        ErrorClass::Net | ErrorClass::Http | ErrorClass::Ssh | ErrorClass::Ssl | ErrorClass::Callback
    )
}

fn proxy() -> ProxyOptions<'static> {
    let mut options = ProxyOptions::new();
    options.auto();
    options
}

fn commit_of(repository: &Repository, name: &str) -> Option<Oid> {
    let commit = repository.revparse_single(name).ok()?.peel_to_commit().ok()?;
    commit.tree().ok().map(|_| commit.id())
}

/// An annotated tag is listed twice, the second time with `^{}` and its commit.
fn advertised(remote: &Remote) -> Result<Refs, git2::Error> {
    let mut refs: Refs = Vec::new();
    for head in remote.list()? {
        match (head.name().ends_with("^{}"), refs.last_mut()) {
            (true, Some((_, commit))) => *commit = head.oid().to_string(),
            _ => refs.push((head.name().into(), head.oid().to_string())),
        }
    }
    Ok(refs)
}
