//! Diagnostics for an app's files: an error or warning with its source location and a suggested fix.

use std::fmt::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use jsonc_parser::common::Ranged;
use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic};

/// Further diagnostics are counted but not shown.
const MAX_DISPLAYED_DIAGNOSTICS: usize = 100;
/// A source line of more bytes is not quoted.
const MAX_QUOTED_LINE_BYTES: usize = 400;

/// A file's name and text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFile {
    pub name: Arc<str>,
    pub text: Arc<str>,
}

impl SourceFile {
    pub fn new(name: &str, text: &str) -> Self {
        Self { name: name.into(), text: text.into() }
    }

    /// Decodes UTF-8 or UTF-16, removes a byte-order mark, and normalizes line endings.
    pub fn decode(name: &str, bytes: &[u8]) -> Result<Self, String> {
        match std::io::read_to_string(crate::format::event_file::decode_to_utf8(bytes)) {
            Ok(text) if !text.contains('\0') => Ok(Self::new(name, &text.replace("\r\n", "\n"))),
            _ => Err(format!("`{name}` is not UTF-8 text; save it as UTF-8")),
        }
    }

    pub fn parse_json(&self) -> Result<serde_json::Value, Box<Diagnostic>> {
        serde_json::from_str(&self.text).map_err(|error| {
            let preceding_lines = self.text.split_inclusive('\n');
            let preceding_lines = preceding_lines.take(error.line().saturating_sub(1)).map(str::len);
            let offset = preceding_lines.sum::<usize>() + error.column().saturating_sub(1);
            Box::new(Diagnostic::from_json_error(self, offset..offset, error))
        })
    }

    /// The byte range of the value at a JSON pointer.
    pub fn find_span(&self, pointer: &str) -> Option<Range<usize>> {
        let parsed = jsonc_parser::parse_to_ast(&self.text, &Default::default(), &Default::default());
        let root = parsed.ok()?.value?;
        let value = pointer.split('/').skip(1).try_fold(&root, |value, segment| {
            let segment = segment.replace("~1", "/").replace("~0", "~");
            match value.as_array() {
                Some(array) => array.elements.get(segment.parse::<usize>().ok()?),
                None => Some(&value.as_object()?.get(&segment)?.value),
            }
        })?;
        Some(value.start()..value.end())
    }

    /// The 1-based line and character column of a byte offset.
    pub fn get_line_and_column(&self, offset: usize) -> (usize, usize) {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let line_start = before.rfind('\n').map_or(0, |offset| offset + 1);
        let line = memchr::memchr_iter(b'\n', before.as_bytes()).count() + 1;
        (line, before[line_start..].chars().count() + 1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub file: SourceFile,
    /// A byte range in the file's text.
    pub span: Range<usize>,
    pub message: String,
    /// The suggested fix.
    pub help: Option<String>,
}

impl Diagnostic {
    pub fn error(file: &SourceFile, span: Range<usize>, message: impl Into<String>) -> Self {
        Self { severity: Severity::Error, file: file.clone(), span, message: message.into(), help: None }
    }

    pub(super) fn from_json_error(file: &SourceFile, span: Range<usize>, cause: impl fmt::Display) -> Self {
        Self::error(file, span, format!("not valid JSON: {cause}"))
            .with_help("check the quotes, commas and brackets here and just before")
    }

    /// An error about a whole file.
    pub fn for_file(name: &str, message: impl Into<String>) -> Self {
        Self::error(&SourceFile::new(name, ""), 0..0, message)
    }

    pub fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    fn render(&self, out: &mut String, use_color: bool) -> fmt::Result {
        let (line, column) = self.file.get_line_and_column(self.span.start);
        let (severity_name, severity) = match self.severity {
            Severity::Error => ("error", miette::Severity::Error),
            Severity::Warning => ("warning", miette::Severity::Warning),
        };
        let heading = format!("{}:{line}:{column}: {severity_name}: {}", self.file.name, self.message);
        writeln!(out, "{}", escape_control_characters(&heading).replace('\n', " "))?;
        if let Some((source, span)) = self.build_excerpt(line) {
            let label = LabeledSpan::new_with_span(None, span);
            let diagnostic = MietteDiagnostic::new("").with_severity(severity).with_label(label);
            let theme = if use_color { GraphicalTheme::unicode() } else { GraphicalTheme::none() };
            let mut rendered = String::new();
            GraphicalReportHandler::new_themed(theme)
                .with_context_lines(1)
                .render_report(&mut rendered, miette::Report::new(diagnostic).with_source_code(source).as_ref())?;
            // The heading already has the message and the location, so keep only the source line and its underline.
            let rows = rendered.lines().skip_while(|row| !row.contains(['|', '│']));
            for row in rows.skip(usize::from(line > 1)).take(2) {
                writeln!(out, "{row}")?;
            }
        }
        match &self.help {
            Some(help) => writeln!(out, "  help: {}", escape_control_characters(help)),
            None => Ok(()),
        }
    }

    /// Returns the span's first line, padded with newlines to its line number, and the span within that text.
    fn build_excerpt(&self, line: usize) -> Option<(String, Range<usize>)> {
        let source_line = self.file.text.split('\n').nth(line - 1)?;
        if source_line.is_empty() || source_line.len() > MAX_QUOTED_LINE_BYTES {
            return None;
        }
        let line_start = source_line.as_ptr().addr() - self.file.text.as_ptr().addr();
        let start = source_line.floor_char_boundary((self.span.start - line_start).min(source_line.len() - 1));
        let end = source_line.ceil_char_boundary(self.span.end.saturating_sub(line_start).max(start + 1));
        let preceding_lines = line - 1;
        Some((
            "\n".repeat(preceding_lines) + &escape_control_characters(source_line) + "\n",
            preceding_lines + start..preceding_lines + end,
        ))
    }
}

/// Replaces control characters, which a terminal would interpret, with placeholders of the same byte length.
pub fn escape_control_characters(text: &str) -> String {
    let replace_character = |c: char| match c {
        '\n' | '\t' => c,
        _ if c.is_control() && c.is_ascii() => '?',
        _ if c.is_control() => '¿',
        _ => c,
    };
    text.chars().map(replace_character).collect()
}

/// Errors and warnings. `Display` is plain text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    pub fn push(&mut self, diagnostic: Diagnostic) {
        self.0.push(diagnostic);
    }

    /// Sorts errors first, then by location, and removes duplicates.
    pub fn sorted(mut self) -> Self {
        self.0.sort_by_key(|diagnostic| (diagnostic.severity, diagnostic.file.name.clone(), diagnostic.span.start));
        self.0.dedup_by(|a, b| (&a.file.name, &a.span, &a.message) == (&b.file.name, &b.span, &b.message));
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = &Diagnostic> {
        self.0.iter().take(MAX_DISPLAYED_DIAGNOSTICS)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_errors(&self) -> bool {
        self.0.iter().any(|diagnostic| diagnostic.severity == Severity::Error)
    }

    pub fn render(&self, use_color: bool) -> String {
        let mut out = String::new();
        for diagnostic in self.iter() {
            // If rendering the excerpt fails, the heading with the message is already written.
            let _ = diagnostic.render(&mut out, use_color);
            out.push('\n');
        }
        if self.0.len() > MAX_DISPLAYED_DIAGNOSTICS {
            out += &format!("and {} more", self.0.len() - MAX_DISPLAYED_DIAGNOSTICS);
        }
        out.trim_end().into()
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

impl std::error::Error for Diagnostics {}

/// Returns the candidate for which `input` is most likely a typo.
pub(super) fn find_nearest<'a>(input: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let input = input.to_lowercase();
    let comparable = candidates.into_iter().filter(|candidate| input.len() <= 2 * candidate.len() + 2);
    let scored = comparable
        .map(|candidate| (strsim::normalized_damerau_levenshtein(&input, &candidate.to_lowercase()), candidate));
    scored.filter(|(score, _)| *score >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}

/// Returns "did you mean …?" if a candidate is close to `input`.
pub fn suggest_correction<'a>(input: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    find_nearest(input, candidates).map(|candidate| format!("did you mean `{candidate}`?"))
}
