//! Record errors, which are caused by one event. Outages are job errors instead.

use std::fmt;

use jslt::json::{JsonParseError, JsonParseErrorKind};

use crate::expr::{ExpressionError, ExpressionErrorKind};

/// A detail may quote a whole event, so it is truncated to keep headers and logs small.
const MAX_DETAIL_BYTES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ErrorStage {
    Deserialize,
    Validate,
    Select,
    Transform,
    Aggregate,
    Deliver,
}

impl ErrorStage {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Deserialize => "deserialize",
            Self::Validate => "validate",
            Self::Select => "select",
            Self::Transform => "transform",
            Self::Aggregate => "aggregate",
            Self::Deliver => "deliver",
        }
    }
}

/// A closed set, so that it can be used as a header value, a filter and a metric label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RecordErrorCode {
    InvalidJson,
    InvalidUtf8,
    InvalidAvro,
    UnknownSchema,
    EventTooLarge,
    NestingLimit,
    SchemaViolation,
    Expression(ExpressionErrorKind),
    MaskedKey,
    InvalidTimestamp,
    CorrelationIdTooLong,
    SummaryTooLarge,
    SummaryGone,
    RecordTooLarge,
    KeyRequired,
    TimestampOutOfRange,
    InvalidId,
    NotAnObject,
    InvalidPath,
    Rejected,
    RetriesExhausted,
    EgressGone,
}

impl RecordErrorCode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InvalidJson => "invalid-json",
            Self::InvalidUtf8 => "invalid-utf8",
            Self::InvalidAvro => "invalid-avro",
            Self::UnknownSchema => "unknown-schema",
            Self::EventTooLarge => "event-too-large",
            Self::NestingLimit => "nesting-limit",
            Self::SchemaViolation => "schema-violation",
            Self::Expression(ExpressionErrorKind::Script(kind)) => kind.code(),
            Self::Expression(ExpressionErrorKind::NullResult) => "null-result",
            Self::Expression(ExpressionErrorKind::NotOneResult) => "not-one-result",
            Self::Expression(ExpressionErrorKind::NothingToAnonymize) => "nothing-to-anonymize",
            Self::MaskedKey => "masked-key",
            Self::InvalidTimestamp => "invalid-timestamp",
            Self::CorrelationIdTooLong => "correlation-id-too-long",
            Self::SummaryTooLarge => "summary-too-large",
            Self::SummaryGone => "summary-gone",
            Self::RecordTooLarge => "record-too-large",
            Self::KeyRequired => "key-required",
            Self::TimestampOutOfRange => "timestamp-out-of-range",
            Self::InvalidId => "invalid-id",
            Self::NotAnObject => "not-an-object",
            Self::InvalidPath => "invalid-path",
            Self::Rejected => "refused",
            Self::RetriesExhausted => "retries-exhausted",
            Self::EgressGone => "egress-gone",
        }
    }
}

/// The reason why a sink permanently rejects a record.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SinkRejection {
    #[error("the record has {size} bytes, over the topic's limit of {limit}; raise its `max.message.bytes`")]
    TooLarge { size: usize, limit: usize },
    #[error("the topic is compacted and needs a key; set the egress's `key`")]
    KeyRequired,
    #[error("the record's timestamp is outside the range that the topic accepts")]
    TimestampOutOfRange,
    /// The broker's reason, which never quotes the record.
    #[error("the broker rejected the record: {0}")]
    Broker(String),
    #[error("the document's id has {size} bytes, but an index accepts 1 to {limit}; change `docId`")]
    InvalidIdSize { size: usize, limit: usize },
    #[error("an index accepts only JSON objects; build one with a transformer")]
    NotAnObject,
    #[error("the document is over the search server's request limit; raise its `http.max_content_length`")]
    DocumentTooLarge,
    /// The search server's error type and reason. The reason may quote the document.
    #[error("the index rejected the document ({kind})")]
    SearchIndex { kind: String, reason: String },
    #[error("the request's body has {size} bytes, over {limit} (limit `eventBytes`)")]
    BodyTooLarge { size: usize, limit: usize },
    #[error("the request's path {0}; change `path`")]
    InvalidPath(&'static str),
    /// `response_body` is truncated, and may quote the request.
    #[error("the service did not accept the request{}: {cause}", if *.is_exhausted { " in any of its retries" } else { "" })]
    Http { cause: String, response_body: String, is_exhausted: bool },
    #[error("the request was waiting for a retry, but the deployed version no longer has its egress")]
    EgressGone,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScriptLocation {
    pub file: String,
    pub line: usize,
}

/// `Display` includes no event content; [`RecordError::format_message`] can add the detail.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordError {
    pub stage: ErrorStage,
    pub code: RecordErrorCode,
    /// The ingress, operation or egress at which the error occurred.
    pub uid: String,
    /// Set if a script failed.
    pub script: Option<ScriptLocation>,
    /// Contains no event content.
    pub message: String,
    /// May quote the event, so it appears only in dead letters, in responses to admins, and with `verboseLogs`.
    pub detail: Option<String>,
}

impl RecordError {
    pub fn new(stage: ErrorStage, code: RecordErrorCode, uid: &str, message: String) -> Box<Self> {
        Box::new(Self { stage, code, uid: uid.into(), script: None, message, detail: None })
    }

    pub(super) fn with_detail(mut self: Box<Self>, mut detail: Option<String>) -> Box<Self> {
        if let Some(text) = detail.as_mut().filter(|detail| detail.len() > MAX_DETAIL_BYTES) {
            text.truncate(text.floor_char_boundary(MAX_DETAIL_BYTES));
            text.push('…');
        }
        self.detail = detail;
        self
    }

    #[cold]
    pub fn from_event_size(uid: &str, size: usize, limit: usize) -> Box<Self> {
        let message = format!("the event has {size} bytes, over {limit} (limit `eventBytes`)");
        Self::new(ErrorStage::Deserialize, RecordErrorCode::EventTooLarge, uid, message)
    }

    #[cold]
    pub fn from_parse_error(uid: &str, error: &JsonParseError) -> Box<Self> {
        let (code, message) = match error.kind {
            JsonParseErrorKind::TooDeep(_) => (RecordErrorCode::NestingLimit, format!("{error} (limit `nesting`)")),
            JsonParseErrorKind::Encoding => (RecordErrorCode::InvalidUtf8, format!("not JSON: {error}")),
            _ => (RecordErrorCode::InvalidJson, format!("not JSON: {error}")),
        };
        Self::new(ErrorStage::Deserialize, code, uid, message)
    }

    #[cold]
    pub fn from_script_error(stage: ErrorStage, uid: &str, cause: ExpressionError) -> Box<Self> {
        let mut error = Self::new(stage, RecordErrorCode::Expression(cause.kind), uid, cause.message);
        error.script = Some(ScriptLocation { file: cause.file, line: cause.line });
        error.with_detail(cause.detail)
    }

    #[cold]
    pub(super) fn from_rejection(uid: &str, rejection: &SinkRejection) -> Box<Self> {
        let code = match rejection {
            SinkRejection::TooLarge { .. } | SinkRejection::DocumentTooLarge | SinkRejection::BodyTooLarge { .. } => {
                RecordErrorCode::RecordTooLarge
            }
            SinkRejection::KeyRequired => RecordErrorCode::KeyRequired,
            SinkRejection::TimestampOutOfRange => RecordErrorCode::TimestampOutOfRange,
            SinkRejection::InvalidIdSize { .. } => RecordErrorCode::InvalidId,
            SinkRejection::NotAnObject => RecordErrorCode::NotAnObject,
            SinkRejection::InvalidPath(_) => RecordErrorCode::InvalidPath,
            SinkRejection::Http { is_exhausted: true, .. } => RecordErrorCode::RetriesExhausted,
            SinkRejection::EgressGone => RecordErrorCode::EgressGone,
            SinkRejection::Broker(_) | SinkRejection::SearchIndex { .. } | SinkRejection::Http { .. } => {
                RecordErrorCode::Rejected
            }
        };
        let detail = match rejection {
            SinkRejection::SearchIndex { reason, .. } => Some(reason.clone()),
            SinkRejection::Http { response_body, .. } if !response_body.is_empty() => Some(response_body.clone()),
            _ => None,
        };
        Self::new(ErrorStage::Deliver, code, uid, rejection.to_string()).with_detail(detail)
    }

    /// The script's `file:line`.
    pub fn script_location(&self) -> Option<String> {
        let ScriptLocation { file, line } = self.script.as_ref()?;
        Some(format!("{file}:{line}"))
    }

    /// Returns `file:line: message` on one line, followed by the detail if `with_detail` is true.
    pub fn format_message(&self, with_detail: bool) -> String {
        let mut text = match &self.script {
            Some(ScriptLocation { file, line }) => format!("{file}:{line}: {}", self.message),
            None => self.message.clone(),
        };
        if let Some(detail) = self.detail.as_ref().filter(|_| with_detail) {
            text += ": ";
            text.extend(detail.chars().map(|character| if character.is_control() { ' ' } else { character }));
        }
        text
    }
}

/// `{:#}` adds the detail.
impl fmt::Display for RecordError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (stage, code) = (self.stage.as_str(), self.code.as_str());
        write!(f, "{stage} error at {} ({code}): {}", self.uid, self.format_message(f.alternate()))
    }
}
