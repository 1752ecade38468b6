//! The desired state of all apps, materialized from a single-partition topic of commands.
//!
//! Every server applies the same commands in order, so there is no leader. Writers use optimistic concurrency:
//! a command carries the expected revision, and is resubmitted if another command was applied first.

mod app;
mod command;
mod offsets;
mod rejection;
mod reset_history;
mod retry_topics;
pub(crate) mod state;
mod state_namespace;

use std::sync::Arc;

use sha2::{Digest, Sha256};
use uuid::Uuid;

pub use app::{App, AppArchive, AppVersion, Cancellation, Deployment, RecordCoordinates, validate_app_name};
pub use command::DeployCommand;
pub use offsets::{OffsetBounds, TopicOffsets, TopicOffsetsMap};
pub use rejection::CommandRejection;
pub use reset_history::{InvalidatedReplays, ResetHistory};
pub use retry_topics::{RetryDelayUpdate, RetryTopicRegistry, RetryTopicUsage};
pub use state_namespace::{OperationFingerprints, StateNamespaces};

use self::command::RegistryCommand;
use self::state::{CHUNK_PREFIX, CommandRecord, FORMAT_VERSION, RegistryState};
use crate::app_config::AppFiles;
use crate::broker::{Broker, MaterializedTopic};
use crate::model::{JobError, Retention, TopicDefaults, versioned};

/// Well below the broker's default `message.max.bytes`.
const CHUNK_BYTES: usize = 512 << 10;

#[derive(Debug, thiserror::Error)]
pub enum RegistryError {
    #[error(transparent)]
    Rejected(#[from] CommandRejection),
    #[error(transparent)]
    Job(#[from] JobError),
}

pub struct Registry {
    topic: MaterializedTopic<RegistryState>,
}

fn compute_digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn serialize_files(files: &AppFiles) -> (AppArchive, Vec<u8>) {
    let bytes = postcard::to_vec(files).expect("app files are serializable");
    let chunk_digests = bytes.chunks(CHUNK_BYTES).map(compute_digest).collect();
    let archive = AppArchive { digest: compute_digest(&bytes), size_bytes: bytes.len(), chunk_digests };
    (archive, bytes)
}

impl App {
    /// Returns the latest version with exactly these files.
    pub fn find_version_with_files(&self, files: &AppFiles) -> Option<&AppVersion> {
        let (archive, _) = serialize_files(files);
        self.versions.iter().rfind(|version| version.archive == archive)
    }
}

impl Registry {
    pub fn open(broker: Arc<dyn Broker>, cluster: &str, topic_defaults: &TopicDefaults) -> Result<Arc<Self>, JobError> {
        let state = RegistryState::new().map_err(|error| {
            JobError::Misconfigured(format!("cannot use the temporary directory: {error}; set TMPDIR"))
        })?;
        let spec = topic_defaults.build_internal_spec(cluster, "registry", Retention::Unlimited);
        let topic = MaterializedTopic::open(broker, &spec, state)?;
        topic.catch_up()?;
        Ok(Arc::new(Self { topic }))
    }

    /// Returns all apps, sorted by name, including every change that any server has acknowledged.
    pub fn list_apps(&self) -> Result<Vec<Arc<App>>, JobError> {
        self.topic.catch_up()?;
        Ok(self.list_cached_apps())
    }

    /// Like [`Self::list_apps`], but does not contact the broker, so the result may be stale.
    pub fn list_cached_apps(&self) -> Vec<Arc<App>> {
        self.topic.with_state(|state| state.apps.values().cloned().collect())
    }

    pub fn get_cached_app(&self, name: &str) -> Option<Arc<App>> {
        self.topic.with_state(|state| state.apps.get(name).cloned())
    }

    pub fn get_app(&self, name: &str) -> Result<Arc<App>, RegistryError> {
        self.topic.catch_up()?;
        Ok(self.get_cached_app(name).ok_or_else(|| CommandRejection::NoSuchApp(name.to_owned()))?)
    }

    /// `listener` runs after each change, under the registry's lock, so it must not call the registry.
    pub fn add_listener(&self, listener: impl Fn() + Send + 'static) {
        self.topic.with_state(|state| state.listeners.push(Box::new(listener)));
    }

    pub fn read_files(&self, version: &AppVersion) -> Result<AppFiles, JobError> {
        let build_corrupt_error = |cause: &dyn std::fmt::Display| {
            let number = version.number;
            JobError::Corrupt(format!("the files of version {number} cannot be read ({cause}); import them again"))
        };
        let mut bytes = Vec::with_capacity(version.archive.size_bytes);
        for chunk_digest in &version.archive.chunk_digests {
            self.topic
                .with_state(|state| state.read_chunk(chunk_digest, &mut bytes))
                .map_err(|error| build_corrupt_error(&error))?;
        }
        if compute_digest(&bytes) != version.archive.digest {
            return Err(build_corrupt_error(&"digest mismatch"));
        }
        postcard::from_bytes(&bytes).map_err(|error| build_corrupt_error(&error))
    }

    /// Returns false if the app exists.
    pub fn create_app(&self, name: &str) -> Result<bool, RegistryError> {
        let id = Uuid::new_v4().simple().to_string();
        Ok(self.submit(name, RegistryCommand::Create { id })?.1)
    }

    /// Returns the version's number, and false if the latest one already had these files.
    pub fn import_version(&self, name: &str, files: &AppFiles) -> Result<(u32, bool), RegistryError> {
        self.get_app(name)?;
        let (archive, bytes) = serialize_files(files);
        for (digest, chunk) in archive.chunk_digests.iter().zip(bytes.chunks(CHUNK_BYTES)) {
            if !self.topic.with_state(|state| state.has_chunk(digest)) {
                self.topic.send(&format!("{CHUNK_PREFIX}{digest}"), Some(chunk))?;
            }
        }
        let (app, changed) = self.submit(name, RegistryCommand::Import { archive })?;
        let app = app.expect("an import keeps its app");
        Ok((app.get_latest_version()?.number, changed))
    }

    pub fn deploy_app(&self, name: &str, deploy: DeployCommand) -> Result<(), RegistryError> {
        self.submit(name, RegistryCommand::Deploy(deploy)).map(drop)
    }

    /// Pauses consumption of the ingresses until the timestamp `until`. `None` ends the pause.
    pub fn pause_job(&self, name: &str, until: Option<jiff::Timestamp>) -> Result<(), RegistryError> {
        self.submit(name, RegistryCommand::Pause { until }).map(drop)
    }

    /// Returns false if the app was not deployed.
    pub fn undeploy_app(&self, name: &str) -> Result<bool, RegistryError> {
        Ok(self.submit(name, RegistryCommand::Undeploy)?.1)
    }

    /// Returns false if the job was canceled already.
    pub fn cancel_job(&self, name: &str) -> Result<bool, RegistryError> {
        let message = "canceled by a user; run `processing-jobs resume` to continue".to_owned();
        let cause = Cancellation { message, detail: None, failed_record: None };
        Ok(self.submit(name, RegistryCommand::Cancel { epoch: None, cause })?.1)
    }

    /// Cancels the job, unless it has been restarted since the snapshot `app`.
    pub fn cancel_epoch(&self, app: &App, cause: Cancellation) -> Result<(), JobError> {
        let epoch = Some(app.epoch);
        self.end_epoch(app, RegistryCommand::Cancel { epoch, cause })
    }

    /// Records that the job has reached `stopAt`, unless it has been restarted since the snapshot `app`.
    pub fn finish_epoch(&self, app: &App) -> Result<(), JobError> {
        self.end_epoch(app, RegistryCommand::Finish { epoch: app.epoch })
    }

    fn end_epoch(&self, app: &App, command: RegistryCommand) -> Result<(), JobError> {
        // A reopened job keeps its epoch, so the epoch alone does not identify a run.
        let get_run_id = |app: &App| (app.id.clone(), app.deployment.as_ref().map(|deployment| deployment.changed_at));
        match self.submit_if(&app.name, command, |current| current.map(get_run_id) == Some(get_run_id(app))) {
            Err(RegistryError::Job(error)) => Err(error),
            _ => Ok(()),
        }
    }

    /// Restarts a finished or finishing job, so that it processes replayed events and finishes again.
    pub fn reopen_job(&self, name: &str) -> Result<(), RegistryError> {
        self.submit(name, RegistryCommand::Reopen).map(drop)
    }

    /// Returns false if the job was not canceled.
    pub fn resume_job(&self, name: &str, skip_failed: bool) -> Result<bool, RegistryError> {
        Ok(self.submit(name, RegistryCommand::Resume { skip_failed })?.1)
    }

    pub fn delete_app(&self, name: &str) -> Result<(), RegistryError> {
        self.submit(name, RegistryCommand::Delete).map(drop)
    }

    fn submit(&self, name: &str, command: RegistryCommand) -> Result<(Option<Arc<App>>, bool), RegistryError> {
        self.submit_if(name, command, |_| true)
    }

    /// Returns the resulting app, and whether `command` changed it. Does nothing if `precondition` is false.
    fn submit_if(
        &self,
        name: &str,
        command: RegistryCommand,
        precondition: impl Fn(Option<&App>) -> bool,
    ) -> Result<(Option<Arc<App>>, bool), RegistryError> {
        self.topic.catch_up()?;
        loop {
            let (app, revision) =
                self.topic.with_state(|state| (state.apps.get(name).cloned(), state.get_revision(name)));
            if !precondition(app.as_deref()) || !command.check(name, app.as_deref())? {
                return Ok((app, false));
            }
            let id = Uuid::new_v4();
            let record = CommandRecord {
                id,
                app: name.to_owned(),
                revision,
                submitted_at: jiff::Timestamp::now(),
                command: command.clone(),
            };
            self.topic.with_state(|state| state.pending_commands.insert(id, None));
            let sent = self.topic.send("command", Some(versioned::encode_json(FORMAT_VERSION, &record).as_bytes()));
            let result = sent.and_then(|()| self.topic.catch_up());
            if let Some(Some(app)) = self.topic.with_state(|state| state.pending_commands.remove(&id)) {
                return Ok((app, true));
            }
            result?;
        }
    }
}
