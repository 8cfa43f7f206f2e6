//! The page's query string. It holds all that a view depends on, so any view can be shared as a link.

use trueup_core::status::{AppReport, State};
use url::form_urlencoded;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    pub cluster: Option<String>,
    pub app: Option<String>,
    pub state: Option<State>,
    /// The text that was typed into the filter.
    pub words: String,
}

impl Query {
    pub fn parse(text: &str) -> Self {
        let mut query = Self::default();
        for (key, value) in form_urlencoded::parse(text.as_bytes()).filter(|(_, value)| !value.is_empty()) {
            match &*key {
                "cluster" => query.cluster = Some(value.into_owned()),
                "app" => query.app = Some(value.into_owned()),
                "state" => query.state = State::ALL.into_iter().find(|it| it.to_string().eq_ignore_ascii_case(&value)),
                "q" => query.words = value.into_owned(),
                _ => {}
            }
        }
        query
    }

    pub fn for_cluster(cluster: &str) -> Self {
        Self { cluster: Some(cluster.to_owned()), ..Self::default() }
    }

    pub fn for_app(cluster: &str, app: &str) -> Self {
        Self { app: Some(app.to_owned()), ..Self::for_cluster(cluster) }
    }

    /// A link to this view. It is relative, so that the page works under any path prefix of a proxy.
    pub fn href(&self) -> String {
        let state = self.state.map(|state| state.to_string());
        let words = Some(&self.words).filter(|words| !words.is_empty());
        let pairs =
            [("cluster", self.cluster.as_ref()), ("app", self.app.as_ref()), ("state", state.as_ref()), ("q", words)];
        let pairs = pairs.into_iter().filter_map(|(key, value)| Some((key, value?)));
        let text = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        if text.is_empty() { "./".to_owned() } else { format!("?{text}") }
    }

    pub fn is_filtering(&self) -> bool {
        self.state.is_some() || !self.words.trim().is_empty()
    }

    pub fn admits(&self, cluster: &str, app: &AppReport) -> bool {
        if self.state.is_some_and(|state| state != app.state) {
            return false;
        }
        if self.words.is_empty() {
            return true;
        }
        let text = format!("{cluster} {} {} {}", app.name, app.verdict(), app.sentence()).to_lowercase();
        self.words.to_lowercase().split_whitespace().all(|word| text.contains(word))
    }
}
