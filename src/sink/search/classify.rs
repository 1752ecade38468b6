//! Classifies the responses of a search server. No I/O.
//!
//! A 400 is not always caused by the document, so only known error types reject a document. Others are retried.

use std::borrow::Cow;

use reqwest::StatusCode;
use serde::Deserialize;

use crate::pipeline::SinkRejection;

/// The `filter_path` of a bulk request: the response fields that are parsed.
pub const BULK_FILTER_PATH: &str = "items.*._index,items.*.status,items.*.error,error,status";

const DOCUMENT_ERROR_TYPES: &[&str] = &[
    "document_parsing_exception",
    "mapper_parsing_exception",
    "not_x_content_exception",
    "strict_dynamic_mapping_exception",
];
/// An `illegal_argument_exception` whose reason has one of these prefixes is caused by the index.
/// Elsewhere in a reason, the same text may be quoted from a document.
const INDEX_ERROR_PREFIXES: &[&str] =
    &["no write index", "pipeline with id", "only write ops with an op_type of create are allowed in data streams"];
/// The error types whose reason may appear in a job error. Other reasons may quote a document or name a user.
const QUOTABLE_ERROR_TYPES: &[&str] =
    &["cluster_block_exception", "index_closed_exception", "index_not_found_exception"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BulkItemClass<'a> {
    /// Contains the name of the concrete index.
    Stored(&'a str),
    /// `index` stores the id with the higher version `current`.
    VersionConflict {
        index: &'a str,
        current: i64,
    },
    Rejected(SinkRejection),
    /// The message contains no event data.
    Retry(String),
}

#[derive(Debug, PartialEq, Eq)]
pub enum BulkResponseClass<'a> {
    /// One class per action, in request order.
    Items(Vec<BulkItemClass<'a>>),
    /// Nothing was written, so the request is split in half. If it has only one action, that gets this rejection.
    Bisect(SinkRejection),
    Retry(String),
}

#[derive(Debug, Default, Deserialize)]
pub struct SearchServerError {
    #[serde(rename = "type")]
    pub error_type: String,
    reason: Option<String>,
    caused_by: Option<Box<SearchServerError>>,
}

#[derive(Deserialize)]
struct BulkResponse<'a> {
    #[serde(borrow)]
    items: Vec<BulkResponseEntry<'a>>,
}

#[derive(Deserialize)]
struct BulkResponseEntry<'a> {
    #[serde(borrow, alias = "delete")]
    index: BulkItem<'a>,
}

#[derive(Deserialize)]
struct BulkItem<'a> {
    #[serde(rename = "_index", default)]
    index: &'a str,
    status: u16,
    error: Option<Box<SearchServerError>>,
}

impl SearchServerError {
    /// Parses an error response. Returns an empty error if `body` has another format.
    pub fn from_body(body: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct SearchErrorResponse {
            error: SearchServerError,
        }
        serde_json::from_slice(body).map_or_else(|_| Self::default(), |SearchErrorResponse { error }| error)
    }

    /// Joins the reasons of the error and its causes. The result may quote the request.
    pub fn reason(&self) -> String {
        let chain = std::iter::successors(Some(self), |cause| cause.caused_by.as_deref());
        let mut reasons: Vec<_> = chain.filter_map(|cause| cause.reason.as_deref()).collect();
        reasons.dedup();
        reasons.join(": ")
    }

    fn to_rejection(&self) -> SinkRejection {
        SinkRejection::SearchIndex { kind: self.error_type.clone(), reason: self.reason() }
    }

    fn find_index_error_prefix(&self) -> Option<&'static str> {
        let reason = self.reason.as_deref()?;
        INDEX_ERROR_PREFIXES.iter().copied().find(|prefix| reason.starts_with(prefix))
    }

    fn is_document_error(&self) -> bool {
        DOCUMENT_ERROR_TYPES.contains(&self.error_type.as_str())
            || (self.error_type == "illegal_argument_exception" && self.find_index_error_prefix().is_none())
    }

    fn parse_current_version(&self) -> Option<i64> {
        let (_, rest) = self.reason.as_ref()?.split_once("current version [")?;
        rest.split_once(']')?.0.parse().ok()
    }

    /// Formats a job error message that contains no event data.
    pub fn format_message(&self, status: u16) -> String {
        let is_quotable = QUOTABLE_ERROR_TYPES.contains(&self.error_type.as_str());
        let summary: Cow<str> = match (self.error_type.as_str(), self.find_index_error_prefix()) {
            ("", _) => {
                let status = StatusCode::from_u16(status).ok();
                status.and_then(|status| status.canonical_reason()).unwrap_or_default().into()
            }
            (error_type, _) if is_quotable => format!("{error_type}: {}", self.reason()).into(),
            (error_type, Some(prefix)) => format!("{error_type} ({prefix})").into(),
            (error_type, None) => error_type.into(),
        };
        let advice = match status {
            300..=399 => "; set the connection's URL to the redirect target",
            401 => "; check the connection's credentials",
            403 if !is_quotable => "; check the permissions of the connection's user",
            _ if self.error_type == "index_not_found_exception"
                || self.find_index_error_prefix() == Some("no write index") =>
            {
                "; deploy the app again to create the index"
            }
            _ => "",
        };
        format!("the server responded with {status} {summary}{advice}")
    }
}

/// Classifies the response to a bulk request of `count` actions.
pub fn classify_response(status: u16, body: &[u8], count: usize) -> BulkResponseClass<'_> {
    match status {
        200 => match serde_json::from_slice(body) {
            Ok(BulkResponse { items }) if items.len() == count => {
                BulkResponseClass::Items(items.into_iter().map(|entry| classify_item(entry.index)).collect())
            }
            _ => BulkResponseClass::Retry("the response is not a valid bulk response".into()),
        },
        413 => BulkResponseClass::Bisect(SinkRejection::DocumentTooLarge),
        _ => match SearchServerError::from_body(body) {
            error if status == 400 && error.error_type == "action_request_validation_exception" => {
                BulkResponseClass::Bisect(error.to_rejection())
            }
            error => BulkResponseClass::Retry(error.format_message(status)),
        },
    }
}

fn classify_item(item: BulkItem) -> BulkItemClass {
    let (index, status, error) = (item.index, item.status, item.error);
    let error = match (status, error) {
        // A 404 without an error is the delete of a missing document.
        (200..=299 | 404, None) => return BulkItemClass::Stored(index),
        (_, error) => error.unwrap_or_default(),
    };
    match (status, error.parse_current_version()) {
        (400, _) if error.is_document_error() => BulkItemClass::Rejected(error.to_rejection()),
        (409, Some(current)) => BulkItemClass::VersionConflict { index, current },
        _ => BulkItemClass::Retry(error.format_message(status)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn describe_class(class: &BulkItemClass) -> String {
        match class {
            BulkItemClass::Stored(index) => format!("stored in {index}"),
            BulkItemClass::VersionConflict { current, .. } => format!("stale at {current}"),
            BulkItemClass::Rejected(_) => "rejected".into(),
            BulkItemClass::Retry(cause) => {
                assert!(!cause.contains("SECRET"), "{cause}");
                "retry".into()
            }
        }
    }

    #[test]
    fn items_are_classified_by_error_type() {
        let conflict = "[x]: version conflict, current version [77] is higher than the one provided [5]";
        let (illegal, parsing) = ("illegal_argument_exception", "mapper_parsing_exception");
        let conflict_type = "version_conflict_engine_exception";
        let strict = "strict_dynamic_mapping_exception";
        let overloaded = "rejected_execution_exception";
        let no_shards = "unavailable_shards_exception";
        for (status, error_type, reason, expected) in [
            (200, "", "", "stored in i"),
            (201, "", "", "stored in i"),
            (404, "", "", "stored in i"),
            (409, conflict_type, conflict, "stale at 77"),
            (409, conflict_type, "SECRET", "retry"),
            (400, parsing, "SECRET", "rejected"),
            (400, parsing, "value: 'no write index'", "rejected"),
            (400, "document_parsing_exception", "SECRET", "rejected"),
            (400, strict, "SECRET", "rejected"),
            (400, illegal, "immense term", "rejected"),
            (400, illegal, "mapper [no write index] cannot be changed", "rejected"),
            (400, illegal, "Limit of total fields", "rejected"),
            (400, illegal, "no write index is defined", "retry"),
            (400, illegal, "pipeline with id [p] does not exist", "retry"),
            (400, "index_closed_exception", "closed", "retry"),
            (400, "invalid_index_name_exception", "SECRET", "retry"),
            (400, "some_new_exception", "SECRET", "retry"),
            (403, "cluster_block_exception", "blocked", "retry"),
            (403, "security_exception", "SECRET", "retry"),
            (404, "index_not_found_exception", "no such index", "retry"),
            (429, "cluster_block_exception", "disk", "retry"),
            (429, overloaded, "source[SECRET]", "retry"),
            (500, parsing, "SECRET", "retry"),
            (503, no_shards, "source[SECRET]", "retry"),
            (503, "", "", "retry"),
        ] {
            let error = (!error_type.is_empty()).then(|| json!({"type": error_type, "reason": reason}));
            let item = json!({"_index": "i", "status": status, "error": error});
            let body = json!({"items": [{"index": item}, {"delete": item}]}).to_string();
            let BulkResponseClass::Items(classes) = classify_response(200, body.as_bytes(), 2) else {
                panic!("{body}")
            };
            assert_eq!(Vec::from_iter(classes.iter().map(describe_class)), [expected; 2], "{body}");
        }
    }

    #[test]
    fn request_is_split_only_for_size_and_validation_errors() {
        let error = |error_type| json!({"error": {"type": error_type, "reason": "SECRET"}}).to_string();
        for (status, body, is_split) in [
            (413, "", true),
            (400, &error("action_request_validation_exception"), true),
            (400, &error("illegal_argument_exception"), false),
            (400, "<html>plain HTTP was sent to an HTTPS port</html>", false),
            (401, "Unauthorized", false),
            (403, &error("security_exception"), false),
            (429, &error("circuit_breaking_exception"), false),
            (302, "", false),
            (502, "<html>SECRET</html>", false),
            (200, "<html>SECRET</html>", false),
            (200, r#"{"items": []}"#, false),
        ] {
            match classify_response(status, body.as_bytes(), 1) {
                BulkResponseClass::Bisect(_) if is_split => {}
                BulkResponseClass::Retry(cause) if !is_split && !cause.contains("SECRET") => {}
                other => panic!("{status} {body}: {other:?}"),
            }
        }
    }
}
