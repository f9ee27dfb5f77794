//! One result of checking an installation.

use std::fmt::Display;

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub subject: String,
    pub severity: Severity,
    pub detail: String,
    /// `None` if all is well, or if the detail says what to do.
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    /// A worker runs, but not as well as it could.
    Warning,
    /// A worker would not start, or would fail at its work.
    Problem,
}

impl Finding {
    pub fn ok(subject: &str, detail: impl Display) -> Self {
        Self { subject: subject.into(), severity: Severity::Ok, detail: detail.to_string(), fix: None }
    }

    pub fn warning(subject: &str, detail: impl Display) -> Self {
        Self { severity: Severity::Warning, ..Self::ok(subject, detail) }
    }

    pub fn problem(subject: &str, detail: impl Display) -> Self {
        Self { severity: Severity::Problem, ..Self::ok(subject, detail) }
    }

    pub fn fixed_by(self, fix: impl Display) -> Self {
        Self { fix: Some(fix.to_string()), ..self }
    }

    pub fn is_problem(&self) -> bool {
        self.severity == Severity::Problem
    }
}
