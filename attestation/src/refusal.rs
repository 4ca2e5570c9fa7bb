//! Why evidence was not accepted.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Failure {
    /// A stable name: the report's field, where there is one.
    pub check: &'static str,
    pub expected: String,
    pub found: String,
    pub remedy: Option<String>,
    #[serde(skip)]
    transient: bool,
}

impl Failure {
    pub fn new(check: &'static str, expected: impl fmt::Display, found: impl fmt::Display) -> Self {
        Self {
            check,
            expected: expected.to_string(),
            found: found.to_string(),
            remedy: None,
            transient: false,
        }
    }

    pub fn remedy(self, remedy: impl fmt::Display) -> Self {
        Self { remedy: Some(remedy.to_string()), ..self }
    }

    /// Marks something that could not be had, as opposed to something wrong.
    pub(crate) fn transient(self) -> Self {
        Self { transient: true, ..self }
    }

    pub(crate) fn mark_transient(&mut self) {
        self.transient = true;
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: expected {}, found {}", self.check, self.expected, self.found)?;
        self.remedy.iter().try_for_each(|remedy| write!(f, " ({remedy})"))
    }
}

/// Every check that failed: at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub failures: Vec<Failure>,
}

impl Refusal {
    /// The checks' names without their values, which are not for every caller to see.
    pub fn checks(&self) -> String {
        let mut names: Vec<&str> = self.failures.iter().map(|failure| failure.check).collect();
        names.dedup();
        names.join(", ")
    }

    /// Whether the same evidence may pass later under the same policy.
    pub fn is_transient(&self) -> bool {
        self.failures.iter().all(|failure| failure.transient)
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self { failures: vec![failure] }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.failures.iter().map(Failure::to_string).collect::<Vec<_>>().join("; "))
    }
}

impl std::error::Error for Refusal {}

/// A stranger's text, made fit for one line of a log or a terminal.
pub(crate) fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 300;
    let printable = |c: char| if c == ' ' || c.is_ascii_graphic() { c } else { '?' };
    text.trim().chars().take(MAX_CHARS).map(printable).collect()
}
