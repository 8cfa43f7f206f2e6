use std::fmt;

/// Something wrong in a file that a user wrote.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fault {
    pub file: String,
    /// Lines count from 1. It is 0 when the fault is not on one line.
    pub line: usize,
    pub message: String,
    pub snippet: Option<String>,
}

impl Fault {
    pub fn at(line: usize, message: impl Into<String>) -> Self {
        Self { line, message: message.into(), ..Self::default() }
    }

    /// Sets the file's name, unless the fault already has one.
    pub fn in_file(mut self, file: &str) -> Self {
        if self.file.is_empty() {
            self.file = file.into();
        }
        self
    }

    /// Names the file and quotes the line, unless it could show a Secret's value or an address's password.
    pub fn quoting(mut self, file: &str, text: &str) -> Self {
        let is_secret = |line: &str| line.replace(['"', '\'', ' '], "").contains("kind:Secret");
        if self.file.is_empty() && self.line > 0 && !text.lines().any(is_secret) {
            let line = text.lines().nth(self.line - 1).filter(|line| !line.contains('@'));
            self.snippet = line.map(|line| format!("{} | {}", self.line, line.chars().take(160).collect::<String>()));
        }
        self.in_file(file)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.file.as_str(), self.line) {
            ("", _) => f.write_str(&self.message),
            (file, 0) => write!(f, "{file}: {}", self.message),
            (file, line) => write!(f, "{file}:{line}: {}", self.message),
        }
    }
}

impl std::error::Error for Fault {}
