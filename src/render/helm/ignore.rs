//! A chart folder's `.helmignore`, by Helm's rules.

use globset::{GlobBuilder, GlobMatcher};

pub const FILE: &str = ".helmignore";

struct Rule {
    glob: GlobMatcher,
    is_negated: bool,
    only_folders: bool,
    /// Without a slash, a pattern is matched against the last part of a path.
    takes_whole_path: bool,
}

#[derive(Default)]
pub struct Ignore(Vec<Rule>);

impl Ignore {
    pub fn parse(text: &str) -> Result<Self, String> {
        let rule = |line: &str| {
            if line.contains("**") {
                return Err(format!("Helm does not support `**`, as in `{line}`; use `*`"));
            }
            let pattern = line.strip_prefix('!').unwrap_or(line);
            let (is_negated, only_folders) = (pattern != line, pattern.ends_with('/'));
            let pattern = pattern.strip_suffix('/').unwrap_or(pattern);
            // Braces are ordinary characters to Helm.
            let literal = pattern.trim_start_matches('/').replace('{', "[{]").replace('}', "[}]");
            let glob = GlobBuilder::new(&literal).literal_separator(true).build().map_err(|error| error.to_string())?;
            Ok(Rule { glob: glob.compile_matcher(), is_negated, only_folders, takes_whole_path: pattern.contains('/') })
        };
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        lines.map(rule).collect::<Result<_, _>>().map(Self)
    }

    /// Whether the file at `path` in the chart, or a folder above it, is left out.
    pub fn hides(&self, path: &str) -> bool {
        path.match_indices('/').any(|(end, _)| self.matches(&path[..end], true)) || self.matches(path, false)
    }

    /// Helm's `!` does not bring a file back. It leaves out everything else.
    fn matches(&self, path: &str, is_folder: bool) -> bool {
        self.0.iter().any(|rule| {
            let subject = if rule.takes_whole_path { path } else { path.rsplit('/').next().unwrap_or(path) };
            ((is_folder || !rule.only_folders) && rule.glob.is_match(subject)) != rule.is_negated
        })
    }
}
