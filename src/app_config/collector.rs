//! Collects diagnostics at locations in `processing-conf.json`, which are given as JSON pointers.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::{Diagnostic, Diagnostics, Severity, SourceFile};

#[derive(Debug)]
pub struct DiagnosticCollector {
    pub file: SourceFile,
    pub diagnostics: Diagnostics,
    /// The byte range of each valid value. An invalid value has no span, which suppresses follow-up errors.
    pub(super) spans: HashMap<String, Range<usize>>,
    /// Keys that are present but invalid or misspelled, and so are not also reported as missing.
    pub(super) invalid_keys: HashSet<String>,
}

impl DiagnosticCollector {
    pub(super) fn new(file: SourceFile) -> Self {
        Self { file, diagnostics: Diagnostics::default(), spans: HashMap::new(), invalid_keys: HashSet::new() }
    }

    pub fn get_span(&self, pointer: &str) -> Option<Range<usize>> {
        self.spans.get(pointer).cloned()
    }

    pub fn add_error(&mut self, pointer: &str, message: impl Into<String>, help: impl Into<String>) {
        self.add(Severity::Error, pointer, message.into(), Some(help.into()));
    }

    pub fn add_warning(&mut self, pointer: &str, message: impl Into<String>, help: impl Into<String>) {
        self.add(Severity::Warning, pointer, message.into(), Some(help.into()));
    }

    /// Adds an error whose `message` already includes the suggested fix.
    pub fn add_error_without_help(&mut self, pointer: &str, message: String) {
        self.add(Severity::Error, pointer, message, None);
    }

    /// Reports that the object at `pointer` lacks `key`.
    pub fn add_missing_key(&mut self, pointer: &str, key: &str) {
        if !self.invalid_keys.contains(&format!("{pointer}/{key}")) {
            self.add_error(pointer, format!("`{key}` is missing"), format!("add \"{key}\" to this object"));
        }
    }

    fn add(&mut self, severity: Severity, pointer: &str, message: String, help: Option<String>) {
        if let Some(span) = self.get_span(pointer) {
            self.diagnostics.push(Diagnostic { severity, file: self.file.clone(), span, message, help });
        }
    }
}
