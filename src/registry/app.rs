//! An app's versions and deployment, as materialized from the registry topic. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{CommandRejection, ResetHistory, RetryTopicRegistry, StateNamespaces, TopicOffsets, TopicOffsetsMap};
use crate::model::{Event, TopicPartition};

const MAX_NAME_BYTES: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct App {
    pub name: String,
    /// Distinguishes a recreated app from a deleted app with the same name.
    pub id: String,
    pub created_at: Timestamp,
    /// Incremented by every deploy, resume, reset and restore. Workers with a lower epoch are fenced.
    pub epoch: u64,
    /// Oldest first, numbered from 1.
    pub versions: Vec<AppVersion>,
    pub deployment: Option<Deployment>,
    /// The versions that were deployed and not rolled back, in ascending order. The last one was deployed most recently.
    pub version_history: Vec<u32>,
    pub state_namespaces: StateNamespaces,
    pub retry_topics: RetryTopicRegistry,
    /// Per topic, the epoch and offsets of the last reset or restore. They override commits of earlier epochs.
    pub start_offsets: BTreeMap<String, (u64, TopicOffsets)>,
    /// The topics and patterns that any deploy has consumed, to which `startFrom` no longer applies.
    pub consumed_sources: BTreeSet<String>,
    pub reset_history: ResetHistory,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AppVersion {
    pub number: u32,
    pub imported_at: Timestamp,
    pub archive: AppArchive,
}

/// The manifest of an app's serialized files, which are stored as chunks keyed by their SHA-256.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppArchive {
    pub digest: String,
    #[serde(rename = "bytes")]
    pub size_bytes: usize,
    #[serde(rename = "chunks")]
    pub chunk_digests: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deployment {
    pub version: u32,
    /// When the job last started or stopped.
    pub changed_at: Timestamp,
    /// Why the job is not running. Also set for a finished job.
    pub cancellation: Option<Cancellation>,
    pub is_finished: bool,
    /// Exclusive stop offsets of the topics whose `stopAt` is not a timestamp.
    pub stop_offsets: TopicOffsetsMap,
    /// Failed records that `--skip-failed` skips, at most one per partition.
    pub skipped_records: Vec<RecordCoordinates>,
    /// Consumption of the ingresses is paused while a savepoint is taken.
    pub paused_until: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cancellation {
    /// Contains no event data.
    pub message: String,
    /// May quote the event.
    pub detail: Option<String>,
    /// `None` unless a record error canceled the job.
    #[serde(rename = "place")]
    pub failed_record: Option<RecordCoordinates>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordCoordinates {
    pub partition: TopicPartition,
    pub offset: i64,
}

impl RecordCoordinates {
    pub fn matches(&self, event: &Event) -> bool {
        self.offset == event.offset && self.partition.matches(event.topic, event.partition)
    }
}

pub fn validate_app_name(name: &str) -> Result<(), CommandRejection> {
    let is_valid_segment = |segment: &str| {
        segment.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
            && segment.chars().all(|character| character.is_ascii_alphanumeric() || "._-".contains(character))
    };
    let is_valid = name.len() <= MAX_NAME_BYTES && name.split('/').all(is_valid_segment);
    is_valid.then_some(()).ok_or_else(|| CommandRejection::InvalidName(name.to_owned()))
}

impl App {
    pub fn get_latest_version(&self) -> Result<&AppVersion, CommandRejection> {
        self.versions.last().ok_or_else(|| CommandRejection::NothingImported(self.name.clone()))
    }

    pub fn get_version(&self, number: u32) -> Result<&AppVersion, CommandRejection> {
        self.get_latest_version()?;
        let version = number.checked_sub(1).and_then(|index| self.versions.get(index as usize));
        version.ok_or_else(|| CommandRejection::NoSuchVersion(self.name.clone(), number))
    }

    /// Returns the default target of a rollback: the version that ran before the most recently deployed one.
    pub fn get_previous_version(&self) -> Option<u32> {
        self.version_history.iter().nth_back(1).copied()
    }

    /// Returns the number of the deployed version, or of the latest version if none is deployed.
    pub fn get_current_version(&self) -> Result<u32, CommandRejection> {
        match &self.deployment {
            Some(deployment) => Ok(deployment.version),
            None => Ok(self.get_latest_version()?.number),
        }
    }

    pub fn should_run(&self) -> bool {
        self.require_deployment().is_ok_and(|deployment| deployment.cancellation.is_none())
    }

    pub fn require_deployment(&self) -> Result<&Deployment, CommandRejection> {
        self.deployment.as_ref().ok_or_else(|| CommandRejection::NotDeployed(self.name.clone()))
    }
}
