//! Lists a repository's open pull requests. A list is whole, or it is an error.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use reqwest::Method;
use reqwest::header::{ETAG, IF_NONE_MATCH, LINK, RETRY_AFTER};
use serde_json::Value;
use trueup_core::manifest::Json;
use trueup_core::spec::{Forge, PullRequest, PullRequests, is_commit_id};
use url::Url;

use super::address::{authorization, project_url};
use crate::source::http::{Http, Reply, Request};
use crate::source::login::{self, Login};
use crate::source::network::parse_address;
use crate::source::{Outcome, fetch_failed, locked, read_configured};

const DEADLINE: Duration = Duration::from_secs(30);
const MAX_PAGES: usize = 100;
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_hours(1);

/// A pull request as a forge shows it.
#[derive(Clone)]
pub struct Proposal {
    pull_request: PullRequest,
    /// It is open, has every label, and is not from a fork.
    is_wanted: bool,
}

#[derive(Clone)]
struct Page {
    etag: String,
    proposals: Vec<Proposal>,
    has_next: bool,
}

/// What is remembered between polls, to stay within the forges' rate limits.
#[derive(Default)]
pub struct Forges {
    /// A request that is answered with 304 does not count against GitHub's limit.
    pages: Mutex<HashMap<(Url, Vec<String>), Page>>,
    /// By origin.
    paused_until: Mutex<HashMap<String, Timestamp>>,
}

/// None if a field is missing.
fn read(asked: &PullRequests, it: &Value) -> Option<Proposal> {
    let [number, commit, branch, head, base] = match asked.forge {
        Forge::Gitlab => ["/iid", "/sha", "/source_branch", "/source_project_id", "/target_project_id"],
        _ => ["/number", "/head/sha", "/head/ref", "/head/repo/id", "/base/repo/id"],
    };
    // GitLab locks a merge request while it merges it, and may yet open it again.
    let is_open = !["closed", "merged"].contains(&it["state"].as_str()?);
    let labels = it.get("labels")?.list("").iter().map(|label| label.as_str().unwrap_or(label.text("/name")));
    let labels: Vec<&str> = labels.collect();
    let is_own = it.at(head) == it.pointer(base).filter(|id| !id.is_null())?;
    let is_wanted = is_open && is_own && asked.labels.iter().all(|label| labels.contains(&label.as_str()));
    let (commit, branch) = (it.text(commit).to_owned(), it.text(branch).to_owned());
    let pull_request =
        PullRequest { forge: asked.forge, repo: asked.repo.clone(), number: it.at(number).as_u64()?, commit, branch };
    // An empty merge request has no commit yet.
    Some(Proposal { is_wanted: is_wanted && is_commit_id(&pull_request.commit), pull_request })
}

/// When a server that limits the rate may be asked again.
fn pause(reply: &Reply, now: Timestamp) -> Option<Timestamp> {
    let number = |name: &str| reply.header(name).parse::<i64>().ok();
    let is_spent = number("x-ratelimit-remaining").or(number("ratelimit-remaining")) == Some(0);
    let reset = number("x-ratelimit-reset").or(number("ratelimit-reset")).filter(|_| is_spent);
    let seconds = number(RETRY_AFTER.as_str()).or(reset.map(|at| at.saturating_sub(now.as_second())));
    let seconds =
        seconds.or((reply.status == 429).then_some(60)).filter(|_| matches!(reply.status.as_u16(), 403 | 429))?;
    now.checked_add(SignedDuration::from_secs(seconds).clamp(SignedDuration::ZERO, LONGEST_PAUSE)).ok()
}

/// The login of the repository's host, or else the token that posts statuses to this API.
fn login_for(http: &Http, asked: &PullRequests, api: &Url) -> Outcome<Option<Login>> {
    let usual = project_url(asked.forge, None, &asked.repo, &[]).ok().filter(|usual| usual.origin() == api.origin());
    let host = usual.and_then(|_| parse_address(&asked.repo)).unwrap_or_else(|| api.clone());
    if let Some(login) = login::from_config(http, &host)? {
        return Ok(Some(login));
    }
    let own = http.config.repo.url.as_deref().unwrap_or_default();
    let posts_there = |api_url: Option<&str>| {
        let url = api_url.map_or_else(|| project_url(asked.forge, None, own, &[]).ok(), |url| Url::parse(url).ok());
        url.is_some_and(|url| url.origin() == api.origin())
    };
    let receivers = http.config.notify.iter().filter(|it| it.kind == asked.forge && posts_there(it.api_url.as_deref()));
    let file = receivers.filter_map(|it| it.token_file.as_deref()).next();
    Ok(file.map(read_configured).transpose()?.map(|token| Login::new(None, token)))
}

fn address(asked: &PullRequests, number: Option<u64>) -> Outcome<Url> {
    let (collection, number) =
        (if asked.forge == Forge::Gitlab { "merge_requests" } else { "pulls" }, number.map(|it| it.to_string()));
    let route: Vec<&str> = [collection].into_iter().chain(number.as_deref()).collect();
    project_url(asked.forge, asked.api_url.as_deref(), &asked.repo, &route)
        .map_err(|error| fetch_failed(format!("in `pullRequests`: {error}")))
}

fn checked(reply: Reply, url: &Url) -> Outcome<Value> {
    let failed = |what: String| fetch_failed(format!("{}{} {what}", url.origin().ascii_serialization(), url.path()));
    if reply.status != 200 {
        let hint = "check `repo` and `forge`, and that this host's entry under `credentials` may read pull requests";
        return Err(failed(format!("answers {}", reply.status)).with_hint(hint));
    }
    serde_json::from_slice(&reply.body).map_err(|_| failed("does not answer with whole JSON".into()))
}

impl Forges {
    fn get(&self, http: &Http, asked: &PullRequests, url: &Url, etag: Option<&str>) -> Outcome<Reply> {
        let origin = url.origin().ascii_serialization();
        let limited =
            |until: Timestamp| fetch_failed(format!("{origin} limits the rate of requests, until {until:.0}"));
        if let Some(until) = locked(&self.paused_until).get(&origin).filter(|until| Timestamp::now() < **until) {
            return Err(limited(*until));
        }
        let mut request = Request::new(Method::GET, url.as_str(), "application/json");
        request.deadline = DEADLINE;
        request.headers.extend(etag.map(|etag| (IF_NONE_MATCH, etag.into())));
        let attempt = || {
            let login = login_for(http, asked, url)?;
            let proof = |login: &Login| match (asked.forge, &login.username) {
                // Only Gitea's API takes a user's password.
                (Forge::Gitea, Some(_)) => login.authorization(url),
                _ => Ok(authorization(asked.forge, login.secret_for(url)?)),
            };
            let reply = http
                .send(&request, |hop| login.as_ref().filter(|_| hop.origin() == url.origin()).map(proof).transpose())?;
            Outcome::Ok((reply, login))
        };
        let reply = match attempt()? {
            (reply, Some(login)) if reply.status == 401 && login.discard() => attempt()?.0,
            (reply, _) => reply,
        };
        let Some(until) = pause(&reply, Timestamp::now()) else { return Ok(reply) };
        locked(&self.paused_until).insert(origin.clone(), until);
        Err(limited(until))
    }

    fn page(&self, http: &Http, asked: &PullRequests, number: usize) -> Outcome<Page> {
        let mut url = address(asked, None)?;
        let (state, size) = match asked.forge {
            Forge::Gitlab => ("opened", "per_page"),
            Forge::Github => ("open", "per_page"),
            _ => ("open", "limit"),
        };
        url.query_pairs_mut().extend_pairs([("state", state), (size, "100"), ("page", &number.to_string())]);
        let key = (url.clone(), asked.labels.clone());
        let known = locked(&self.pages).get(&key).cloned();
        let reply = self.get(http, asked, &url, known.as_ref().map(|page| page.etag.as_str()))?;
        if let Some(known) = known.filter(|_| reply.status == 304) {
            return Ok(known);
        }
        let has_next = reply.header(LINK).contains(r#"rel="next""#) || !reply.header("x-next-page").is_empty();
        let (etag, body) = (reply.header(ETAG).to_owned(), checked(reply, &url)?);
        let proposals = body.as_array().and_then(|all| all.iter().map(|it| read(asked, it)).collect());
        let proposals =
            proposals.ok_or_else(|| fetch_failed(format!("{url} does not answer with a list of pull requests")))?;
        let page = Page { etag, proposals, has_next };
        locked(&self.pages).extend((!page.etag.is_empty()).then(|| (key, page.clone())));
        Ok(page)
    }

    pub fn list(&self, http: &Http, asked: &PullRequests) -> Outcome<Vec<Proposal>> {
        let mut all = Vec::new();
        for number in 1..=MAX_PAGES {
            let page = self.page(http, asked, number)?;
            all.extend(page.proposals);
            if !page.has_next {
                return Ok(all);
            }
        }
        Err(fetch_failed(format!("{} is past the limit of {MAX_PAGES} pages of open pull requests", asked.repo)))
    }

    /// The wanted ones of `listed`, oldest first. Pages may shift while they are read, so one of `running` that is not
    /// listed goes only if its own address says so.
    pub fn wanted(
        &self,
        http: &Http,
        asked: &PullRequests,
        listed: Vec<Proposal>,
        running: &[PullRequest],
    ) -> Outcome<Vec<PullRequest>> {
        let mut all: BTreeMap<u64, Proposal> = listed.into_iter().map(|it| (it.pull_request.number, it)).collect();
        for known in running.iter().filter(|known| known.repo == asked.repo) {
            if all.get(&known.number).is_some_and(|it| it.is_wanted) {
                continue;
            }
            let url = address(asked, Some(known.number))?;
            let reply = self.get(http, asked, &url, None)?;
            let proposal = if reply.status == 404 {
                Some(Proposal { pull_request: known.clone(), is_wanted: true })
            } else {
                read(asked, &checked(reply, &url)?).filter(|it| it.pull_request.number == known.number)
            };
            all.insert(
                known.number,
                proposal.ok_or_else(|| fetch_failed(format!("{url} does not answer with a pull request")))?,
            );
        }
        Ok(all.into_values().filter(|it| it.is_wanted).map(|it| it.pull_request).collect())
    }
}
