//! The page's query string. It holds all that a view depends on, so any view can be shared as a link.

use std::collections::HashMap;
use std::fmt;

use trueup_core::status::{AppReport, KeptObject, State};
use url::form_urlencoded;

use crate::serve::is_in_trouble;
use crate::serve::plan::Action;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    pub cluster: Option<String>,
    pub app: Option<String>,
    pub only: Option<Only>,
    /// The text that was typed into the filter.
    pub words: String,
    pub view: View,
}

/// What the list is narrowed to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Only {
    /// Apps that have failed, and not just because another has.
    Failing,
    State(State),
    /// Objects that left git and were not deleted.
    Kept,
}

/// What is shown of one app. An object is named as `Kind.group/namespace/name`.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum View {
    #[default]
    Summary,
    Object(String),
    Log {
        pod: String,
        container: Option<String>,
        is_previous: bool,
    },
    Compare {
        from: Option<String>,
        to: Option<String>,
    },
    Confirm(Asked),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Asked {
    pub action: Action,
    /// A rollback's revision.
    pub to: Option<String>,
}

impl Only {
    pub fn all() -> impl Iterator<Item = Self> {
        [Self::Failing].into_iter().chain(State::ALL.map(Self::State)).chain([Self::Kept])
    }

    /// A change is held whatever the state of what is live.
    pub fn admits(self, app: &AppReport) -> bool {
        match self {
            Self::Failing => is_in_trouble(app),
            Self::State(State::Held) => app.held.is_some(),
            Self::State(state) => app.state == state,
            Self::Kept => false,
        }
    }
}

impl fmt::Display for Only {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::State(state) => state.fmt(f),
            other => write!(f, "{other:?}"),
        }
    }
}

impl Query {
    pub fn parse(text: &str) -> Self {
        let pairs = form_urlencoded::parse(text.as_bytes()).into_owned().filter(|(_, value)| !value.is_empty());
        let mut pairs: HashMap<String, String> = pairs.collect();
        let mut take = |key: &str| pairs.remove(key);
        let action = take("ask").and_then(|asked| Action::ALL.into_iter().find(|it| it.command() == asked));
        let view = match (action, take("log"), take("object"), take("from"), take("to")) {
            (Some(action), .., to) => View::Confirm(Asked { action, to }),
            (_, Some(pod), ..) => {
                View::Log { pod, container: take("container"), is_previous: take("previous").is_some() }
            }
            (_, _, Some(object), ..) => View::Object(object),
            (.., None, None) => View::Summary,
            (.., from, to) => View::Compare { from, to },
        };
        let only = take("state").and_then(|state| Only::all().find(|it| it.to_string().eq_ignore_ascii_case(&state)));
        Self { cluster: take("cluster"), app: take("app"), only, words: take("q").unwrap_or_default(), view }
    }

    pub fn for_cluster(cluster: &str) -> Self {
        Self { cluster: Some(cluster.to_owned()), ..Self::default() }
    }

    pub fn for_app(cluster: &str, app: &str) -> Self {
        Self { app: Some(app.to_owned()), ..Self::for_cluster(cluster) }
    }

    pub fn for_kept(cluster: &str, app: &str) -> Self {
        Self { only: Some(Only::Kept), words: app.into(), ..Self::for_cluster(cluster) }
    }

    pub fn pairs(&self) -> Vec<(&'static str, String)> {
        let mut pairs = vec![
            ("cluster", self.cluster.clone()),
            ("app", self.app.clone()),
            ("state", self.only.map(|only| only.to_string())),
            ("q", Some(self.words.clone()).filter(|words| !words.is_empty())),
        ];
        match self.view.clone() {
            View::Summary => {}
            View::Object(object) => pairs.push(("object", Some(object))),
            View::Log { pod, container, is_previous } => {
                pairs.extend([
                    ("log", Some(pod)),
                    ("container", container),
                    ("previous", is_previous.then(|| "1".into())),
                ]);
            }
            View::Compare { from, to } => pairs.extend([("from", from), ("to", to)]),
            View::Confirm(Asked { action, to }) => pairs.extend([("ask", Some(action.command())), ("to", to)]),
        }
        pairs.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }

    pub fn encoded(&self) -> String {
        form_urlencoded::Serializer::new(String::new()).extend_pairs(self.pairs()).finish()
    }

    /// A link to this view. It is relative, so that the page works under any path prefix of a proxy.
    pub fn href(&self) -> String {
        match self.encoded() {
            text if text.is_empty() => "./".into(),
            text => format!("./?{text}"),
        }
    }

    pub fn is_filtering(&self) -> bool {
        self.only.is_some() || !self.words.trim().is_empty()
    }

    fn finds(&self, text: impl FnOnce() -> String) -> bool {
        self.words.is_empty() || {
            let text = text().to_lowercase();
            self.words.to_lowercase().split_whitespace().all(|word| text.contains(word))
        }
    }

    /// Whether the words are in what the app's row shows.
    pub fn finds_app(&self, cluster: &str, app: &AppReport) -> bool {
        self.finds(|| {
            let (log, held) =
                (app.evidence.last().map_or("", String::as_str), app.held.as_ref().map(|it| it.summary()));
            format!("{cluster} {} {} {} {log} {}", app.name, app.verdict(), app.sentence(), held.unwrap_or_default())
        })
    }

    pub fn finds_kept(&self, cluster: &str, kept: &KeptObject) -> bool {
        self.finds(|| format!("{cluster} {} {} {}", kept.app, kept.object, kept.message))
    }
}
