//! A remote git repository, and its copy in the cache.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use git2::{
    AutotagOption, Direction, ErrorClass, ErrorCode, FetchOptions, ObjectFormat, ObjectType, Oid, Remote,
    RemoteCallbacks, Repository, RepositoryInitOptions,
};
use trueup_core::manifest::Digest;
use trueup_core::spec::is_commit_id;
use trueup_core::status::Problem;

use super::transport;
use crate::source::cache::Cache;
use crate::source::http::Http;
use crate::source::network::{TRANSFER_DEADLINE, parse_address};
use crate::source::{Outcome, fetch_failed, locked, shown};

/// Each fetch adds a pack and libgit2 never merges them, so a mirror with more packs than this is fetched from scratch.
const MAX_PACKS: usize = 40;
const OTHER_FORMAT: &str = "its object ids are of another kind than those of the copy";

/// libgit2 takes its transports, and its deadlines for `git://`, only for the whole process.
///
/// # Safety
/// No other thread may be using libgit2.
pub unsafe fn configure_git(is_daemon: bool) {
    // SAFETY: the caller guarantees that no other thread uses libgit2.
    unsafe {
        let _ = git2::opts::set_server_connect_timeout_in_milliseconds(15_000);
        let _ = git2::opts::set_server_timeout_in_milliseconds(60_000);
        // libgit2 counts only the objects' own bytes, and small ones take three times as much.
        let _ = git2::opts::set_cache_max_size(if is_daemon { 128 << 10 } else { 4 << 20 });
        // Many apps may share one chart.
        let _ = git2::opts::set_cache_object_limit(ObjectType::Blob, 32 << 10);
        let _ = transport::register();
    }
}

pub fn is_local(address: &str) -> bool {
    parse_address(address).is_none()
}

/// Whether the text could be a commit id, whole or abbreviated.
pub fn may_be_commit_id(reference: &str) -> bool {
    reference.len() >= 7 && reference.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn parse_commit_id(text: &str) -> Option<Oid> {
    Oid::from_str_ext(text, if text.len() > 40 { ObjectFormat::Sha256 } else { ObjectFormat::Sha1 }).ok()
}

pub struct Mirror {
    pub url: String,
    http: Arc<Http>,
    cache: Cache,
    /// A repository on this machine that is read where it is.
    in_place: Option<PathBuf>,
    /// A shallow mirror fetches only a ref's newest commit, so its size does not grow with the history.
    is_shallow: bool,
    reader: Mutex<Option<Repository>>,
}

type Refs = Vec<(String, String)>;

impl Mirror {
    pub fn new(url: &str, http: Arc<Http>, cache: Cache, in_place: Option<PathBuf>) -> Self {
        Self { url: url.into(), http, cache, in_place, is_shallow: false, reader: Mutex::default() }
    }

    pub fn shallow(self) -> Self {
        Self { is_shallow: true, ..self }
    }

    fn folder(&self) -> Outcome<PathBuf> {
        self.cache.mirror_folder(&format!("{}{}", self.url, if self.is_shallow { " shallow" } else { "" }))
    }

    /// Reads from the copy as it is.
    pub fn read_at_hand<T>(&self, read: impl Fn(&Repository) -> Result<T, git2::Error>) -> Outcome<T> {
        let mut reader = locked(&self.reader);
        if let Some(result) = reader.as_ref().and_then(|repository| read(repository).ok()) {
            return Ok(result);
        }
        // A reader that is open does not know of a copy that has replaced its own.
        *reader = None;
        let folder = self.in_place.clone().map_or_else(|| self.folder(), Ok)?;
        let repository = Repository::open(folder).map_err(|error| self.failed(&error))?;
        read(reader.insert(repository)).map_err(|error| self.failed(&error))
    }

    /// Reads from a copy that holds `commit`, and fetches it again if it turns out damaged.
    pub fn read<T>(&self, commit: Oid, read: impl Fn(&Repository) -> Result<T, git2::Error>) -> Outcome<T> {
        // Another process may be replacing the copy at the first try.
        self.read_at_hand(&read).or_else(|_| self.read_at_hand(&read)).or_else(|problem| {
            if self.in_place.is_some() {
                return Err(problem);
            }
            self.with_copy(true, |copy| self.fetch_into(copy, &commit.to_string()))?;
            self.read_at_hand(&read)
        })
    }

    /// The commit that a branch, a tag, `HEAD` or a commit id names, fetched if need be.
    pub fn fetch(&self, reference: &str) -> Outcome<Oid> {
        self.http.check_allowed(&self.url)?;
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

    pub fn import(&self, pack: &[u8], format: ObjectFormat) -> Outcome<()> {
        self.with_copy(false, |copy| {
            expect_format(copy, format)?;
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

    /// The branch that the remote's HEAD names.
    pub fn default_branch(&self) -> Outcome<String> {
        let name = self.with_copy(false, |copy| self.connect(copy, |remote| Ok(remote.default_branch()?.to_vec())))?;
        Ok(String::from_utf8_lossy(&name).trim_start_matches("refs/heads/").into())
    }

    /// Each ref's full name, and its commit.
    pub fn refs(&self) -> Outcome<Refs> {
        self.with_copy(false, |copy| self.connect(copy, |remote| advertised(remote)))
    }

    /// Runs `work` on the cached copy, under a lock. After a failure that is not the remote's, it tries again on a new
    /// copy.
    pub(super) fn with_copy<T>(
        &self,
        afresh: bool,
        work: impl Fn(&Repository) -> Result<T, git2::Error>,
    ) -> Outcome<T> {
        let folder = self.folder()?;
        let lock = File::create(folder.with_extension("lock")).and_then(|lock| lock.lock().map(|()| lock));
        let _lock = lock.map_err(|error| self.cache.unusable(error))?;
        let work = |copy: &Repository| transport::using(&self.http, || work(copy)).map_err(|it| self.named(it));
        let pack_files = || fs::read_dir(folder.join("objects/pack")).map_or(0, Iterator::count);
        let before = pack_files();
        if !afresh
            && before <= 2 * MAX_PACKS
            && let Ok(copy) = Repository::open_bare(&folder)
        {
            match work(&copy)? {
                Ok(result) => {
                    if pack_files() != before {
                        self.cache.trim();
                    }
                    return Ok(result);
                }
                Err(error) if matches!(error.class(), ErrorClass::Net | ErrorClass::Callback) => {
                    return Err(self.failed(&error));
                }
                Err(_) => {}
            }
        }
        // The old copy stays until the new one is whole, as the remote may be down.
        let parent = folder.parent().unwrap_or(&folder);
        let attempt = |format: ObjectFormat| {
            let new = tempfile::tempdir_in(parent).map_err(|error| self.cache.unusable(error))?;
            let mut options = RepositoryInitOptions::new();
            let copy = Repository::init_opts(new.path(), options.bare(true).object_format(format));
            Outcome::Ok((work(&copy.map_err(|error| self.cache.unusable(error.message()))?)?, new))
        };
        let (result, new) = match attempt(ObjectFormat::Sha1)? {
            (Err(error), _) if error.message() == OTHER_FORMAT => attempt(ObjectFormat::Sha256)?,
            first => first,
        };
        let result = result.map_err(|error| self.failed(&error))?;
        let mut reader = locked(&self.reader);
        *reader = None;
        let _ = fs::remove_dir_all(&folder);
        fs::rename(new.path(), &folder).map_err(|error| self.cache.unusable(error))?;
        self.cache.trim();
        Ok(result)
    }

    pub(super) fn fetch_into(&self, copy: &Repository, reference: &str) -> Result<Option<Oid>, git2::Error> {
        if is_commit_id(reference)
            && let Some(commit) = commit_of(copy, reference)
        {
            return Ok(Some(commit));
        }
        self.connect(copy, |remote| {
            remote.object_format().map_or(Ok(()), |format| expect_format(copy, format))?;
            let refs = advertised(remote)?;
            let names = ["", "refs/heads/", "refs/tags/"].map(|prefix| format!("{prefix}{reference}"));
            let named = names.iter().find_map(|name| refs.iter().find(|(full, _)| full == name));
            let fetch = |remote: &mut Remote, refspecs: &[String], depth: i32| {
                let mut options = FetchOptions::new();
                options.remote_callbacks(within_deadline()).depth(depth);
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
        let mut remote = copy.remote_anonymous(&self.url)?;
        let mut connection =
            remote.connect_auth(Direction::Fetch, Some(within_deadline()), None).map_err(|mut error| {
                error.set_class(ErrorClass::Net);
                error
            })?;
        work(connection.remote())
    }

    fn named(&self, problem: Problem) -> Problem {
        let why = problem.message.replace(&self.url, &shown(&self.url));
        Problem { message: format!("{} cannot be fetched: {why}", shown(&self.url)), ..problem }
    }

    fn failed(&self, error: &git2::Error) -> Problem {
        self.named(fetch_failed(error.message()))
    }
}

fn within_deadline() -> RemoteCallbacks<'static> {
    let (mut callbacks, started) = (RemoteCallbacks::new(), std::time::Instant::now());
    callbacks.transfer_progress(move |_| started.elapsed() < TRANSFER_DEADLINE);
    callbacks.sideband_progress(move |_| started.elapsed() < TRANSFER_DEADLINE);
    callbacks
}

/// A copy holds either SHA-1 or SHA-256 objects, and must be made anew for the other kind.
fn expect_format(copy: &Repository, format: ObjectFormat) -> Result<(), git2::Error> {
    if copy.object_format() == format {
        return Ok(());
    }
    Err(git2::Error::new(ErrorCode::Invalid, ErrorClass::Repository, OTHER_FORMAT))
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
