//! Requests and responses for apps and their versions.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ApiError, JobReport};
use crate::app_config::AppFiles;

/// An app's files: a map from each path to its content in base64.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Folder)]
#[serde(deny_unknown_fields)]
pub struct EncodedAppFiles {
    files: BTreeMap<String, String>,
}

impl EncodedAppFiles {
    pub fn from_files(files: &AppFiles) -> Self {
        let encode = |(name, bytes): (&str, _)| (name.to_owned(), BASE64_STANDARD.encode(bytes));
        Self { files: files.iter().map(encode).collect() }
    }

    pub fn into_files(self) -> Result<AppFiles, ApiError> {
        let decode = |(name, text): (String, String)| match BASE64_STANDARD.decode(text) {
            Ok(bytes) => Ok((name, bytes)),
            Err(error) => Err(ApiError::invalid(format!("the file {name:?} is not in base64: {error}"))),
        };
        let files: Result<Vec<_>, _> = self.files.into_iter().map(decode).collect();
        AppFiles::from_files(files?).map_err(ApiError::invalid)
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AppList {
    pub apps: Vec<AppSummary>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AppSummary {
    pub name: String,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    pub latest_version: Option<u32>,
    pub deployed_version: Option<u32>,
    /// The version that `rollback` deploys by default.
    pub previous_version: Option<u32>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AppDetail {
    #[serde(flatten)]
    pub summary: AppSummary,
    pub versions: Vec<VersionSummary>,
    pub job: Option<JobReport>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct VersionSummary {
    pub version: u32,
    #[schema(value_type = String, format = DateTime)]
    pub imported_at: Timestamp,
    pub digest: String,
    pub bytes: usize,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Imported)]
pub struct ImportResponse {
    pub version: u32,
    /// False if the latest version already had these files.
    pub changed: bool,
    /// In the format of `processing-conf validate`; empty if there are none.
    pub warnings: String,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Deployed)]
pub struct DeployResponse {
    pub version: u32,
    pub created_topics: Vec<String>,
    /// Indices that were created, including by a rollover.
    pub created_indices: Vec<String>,
    /// The uids of the operations whose summaries were dropped.
    pub dropped_state: Vec<String>,
    /// The job's lag in offsets, just before the deploy.
    #[serde(default, rename = "waiting")]
    pub initial_lag: u64,
    /// Each `topicPattern` that matches no topic yet.
    #[serde(default)]
    pub unmatched_patterns: Vec<String>,
    /// The enabled egresses, each with its delivery guarantee.
    pub egresses: Vec<EgressSummary>,
    /// The job's status after the deploy.
    pub job: Option<JobReport>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Destination)]
pub struct EgressSummary {
    pub uid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<String>,
    /// Set for an `http` egress, and for a topic on another Kafka cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<String>,
    pub guarantee: String,
}

/// What `apply` did, or in a dry run would do.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Applied)]
pub struct ApplyResponse {
    pub created: bool,
    pub imported: ImportResponse,
    /// Null if these files were already deployed.
    pub deployed: Option<DeployResponse>,
}
