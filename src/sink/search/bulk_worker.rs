//! Delivers batches sequentially, and retries job errors with backoff.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;

use super::aliases::{StaleDocument, build_write_alias, parse_generation};
use super::batch::{DocumentBatch, IndexWriteKind};
use super::bulk::{BulkAction, BulkOperation};
use super::classify::{BULK_FILTER_PATH, classify_response};
use super::connection::RestConnection;
use crate::model::JobError;
use crate::plan::{EgressId, SearchIndex};
use crate::sink::backoff::Backoff;
use crate::sink::router::{RejectedOutput, SinkRecord};

const INITIAL_BACKOFF: Duration = Duration::from_millis(25);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

/// Evaluates `$attempt` until it succeeds, backing off after each error.
macro_rules! retry {
    ($worker:ident, $attempt:expr) => {
        loop {
            match $attempt {
                Ok(value) => break value,
                Err(error) => $worker.back_off(error).await,
            }
        }
    };
}

pub struct EgressAliases {
    read_alias: String,
    write_alias: String,
    uncompleted_alias: Option<String>,
}

impl EgressAliases {
    pub fn from_index(index: &SearchIndex) -> Self {
        Self {
            read_alias: index.name.clone(),
            write_alias: build_write_alias(&index.name),
            uncompleted_alias: index.uncompleted_alias.as_deref().map(build_write_alias),
        }
    }
}

pub struct BulkWorkerStatus {
    pub last_progress: Instant,
    /// The latest error since `last_progress`.
    pub last_error: Option<JobError>,
}

impl BulkWorkerStatus {
    pub fn now() -> Self {
        Self { last_progress: Instant::now(), last_error: None }
    }
}

pub struct BulkWorker {
    connection: RestConnection,
    aliases_by_egress: Arc<HashMap<EgressId, EgressAliases>>,
    status: Arc<Mutex<BulkWorkerStatus>>,
    backoff: Backoff,
    max_request_bytes: usize,
    /// Per read alias, the index that was last written and the indices that precede it.
    older_indices: HashMap<String, (String, Vec<String>)>,
}

impl BulkWorker {
    pub fn new(
        connection: RestConnection,
        aliases_by_egress: Arc<HashMap<EgressId, EgressAliases>>,
        status: Arc<Mutex<BulkWorkerStatus>>,
    ) -> Self {
        Self {
            connection,
            aliases_by_egress,
            status,
            backoff: Backoff::new(INITIAL_BACKOFF, MAX_BACKOFF),
            max_request_bytes: usize::MAX,
            older_indices: HashMap::new(),
        }
    }

    /// Returns once every document is stored or rejected. There is no timeout.
    pub async fn deliver(&mut self, batch: &DocumentBatch) -> Vec<RejectedOutput> {
        let aliases_by_egress = self.aliases_by_egress.clone();
        let list_documents = || batch.documents().map(|document| (document, &aliases_by_egress[&document.egress_id]));
        let older_versions = self.fetch_older_versions(batch).await;
        let is_superseded = |document: &SinkRecord| {
            document.write_kind == IndexWriteKind::Replay
                && older_versions.get(&(document.egress_id, document.id.to_owned())) > Some(&document.version)
        };
        let (documents, actions): (Vec<_>, Vec<_>) = list_documents()
            .filter(|(document, _)| !is_superseded(document))
            .filter_map(|(document, aliases)| Some((document, build_write(&document, aliases)?)))
            .unzip();
        let BulkOperation { stored, rejected, .. } = self.send(actions).await;

        // Stale documents are deleted after the write, so that readers always find one version.
        let mut stale_documents = Vec::new();
        for (index, action_indices) in &stored {
            let first = &documents[action_indices[0]];
            if first.write_kind != IndexWriteKind::OpenSummary {
                let ids = Vec::from_iter(action_indices.iter().map(|&action_index| documents[action_index].id));
                let alias = &aliases_by_egress[&first.egress_id].read_alias;
                let found = retry!(self, self.find_stale_documents(alias, index, &ids).await);
                stale_documents.extend(found);
            }
        }
        let mut deletes: Vec<_> =
            list_documents().filter_map(|(document, aliases)| build_uncompleted_delete(&document, aliases)).collect();
        let mut aliases: Vec<_> = deletes.iter().map(|delete| delete.index).collect();
        aliases.sort_unstable();
        aliases.dedup();
        for alias in aliases {
            retry!(self, self.check_alias_exists(alias).await);
        }
        deletes.extend(stale_documents.iter().map(|stale| BulkAction {
            index: &stale.index,
            id: &stale.id,
            body: None,
            version: None,
            retry_on_conflict: false,
        }));
        self.send(deletes).await;

        let rejected = rejected.into_iter().map(|(action_index, rejection)| RejectedOutput {
            sequence_number: documents[action_index].sequence_number,
            egress_id: documents[action_index].egress_id,
            result_index: documents[action_index].result_index,
            reason: rejection,
            retry: None,
        });
        rejected.collect()
    }

    /// Returns the highest version of each replayed document in older indices, keyed by egress and document id.
    /// The write index cannot detect a conflict with those versions.
    async fn fetch_older_versions(&mut self, batch: &DocumentBatch) -> HashMap<(EgressId, String), i64> {
        let (mut replayed, mut versions) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
        for document in batch.documents().filter(|document| document.write_kind == IndexWriteKind::Replay) {
            replayed.entry(document.egress_id).or_default().push(document.id);
        }
        let aliases_by_egress = self.aliases_by_egress.clone();
        for (egress_id, ids) in replayed {
            let aliases = &aliases_by_egress[&egress_id];
            let stale_documents = retry!(self, self.find_in_older_indices(aliases, &ids).await);
            for StaleDocument { id, version, .. } in stale_documents {
                let highest = versions.entry((egress_id, id)).or_insert(version);
                *highest = version.max(*highest);
            }
        }
        versions
    }

    async fn find_in_older_indices(
        &mut self,
        aliases: &EgressAliases,
        ids: &[&str],
    ) -> Result<Vec<StaleDocument>, JobError> {
        let (read_alias, write_alias) = (&aliases.read_alias, &aliases.write_alias);
        let indices = self.connection.fetch_alias_indices(write_alias).await?;
        match indices.keys().max_by_key(|index| parse_generation(index)) {
            Some(index) => self.find_stale_documents(read_alias, index, ids).await,
            None => Ok(Vec::new()),
        }
    }

    async fn send<'a>(&mut self, actions: Vec<BulkAction<'a>>) -> BulkOperation<'a> {
        let mut bulk = BulkOperation::new(actions);
        while let Some((body, count)) = bulk.next_request(self.max_request_bytes) {
            let request = self.connection.build_request(Method::POST, &["_bulk"]);
            let request = request
                // Without `require_alias`, a missing write alias would be created as an index.
                .query(&[("require_alias", "true"), ("filter_path", BULK_FILTER_PATH)])
                .header(CONTENT_TYPE, "application/x-ndjson")
                .body(body);
            match self.connection.send(request).await {
                Ok(response) => {
                    let class = classify_response(response.status.as_u16(), &response.body, count);
                    let progress = bulk.handle_response(class, &mut self.max_request_bytes);
                    if progress.has_progress {
                        *self.status.lock() = BulkWorkerStatus::now();
                        self.backoff.reset();
                    }
                    if let Some(cause) = progress.retry_cause {
                        self.back_off(self.connection.build_unavailable_error(cause)).await;
                    }
                }
                Err(error) => self.back_off(error).await,
            }
        }
        bulk
    }

    async fn find_stale_documents(
        &mut self,
        alias: &str,
        index: &str,
        ids: &[&str],
    ) -> Result<Vec<StaleDocument>, JobError> {
        let cached = self.older_indices.get(alias);
        if cached.is_none_or(|(last, _)| last != index) {
            let older_indices = self.connection.refresh_older_indices(alias, index).await?;
            self.older_indices.insert(alias.to_owned(), (index.to_owned(), older_indices));
        }
        match &self.older_indices[alias].1[..] {
            [] => Ok(Vec::new()),
            indices => self.connection.find_documents(alias, indices, ids).await,
        }
    }

    /// Needed before a versioned delete, which creates an index in place of a missing alias even with `require_alias`.
    async fn check_alias_exists(&self, alias: &str) -> Result<(), JobError> {
        if self.connection.fetch_alias_indices(alias).await?.is_empty() {
            let cause = format!("the alias {alias:?} is missing; deploy the app again to create the index");
            return Err(JobError::Misconfigured(self.connection.build_unavailable_error(cause).to_string()));
        }
        Ok(())
    }

    async fn back_off(&mut self, error: JobError) {
        self.status.lock().last_error = Some(error);
        tokio::time::sleep(self.backoff.next_delay()).await;
    }
}

fn build_write<'a>(document: &SinkRecord<'a>, aliases: &'a EgressAliases) -> Option<BulkAction<'a>> {
    Some(BulkAction {
        index: match document.write_kind {
            IndexWriteKind::Event | IndexWriteKind::Replay | IndexWriteKind::CompletedSummary => &aliases.write_alias,
            IndexWriteKind::OpenSummary => aliases.uncompleted_alias.as_ref()?,
            IndexWriteKind::ExpiredSummary => return None,
        },
        id: document.id,
        body: Some(document.body),
        version: Some(document.version),
        retry_on_conflict: document.write_kind == IndexWriteKind::Event,
    })
}

fn build_uncompleted_delete<'a>(document: &SinkRecord<'a>, aliases: &'a EgressAliases) -> Option<BulkAction<'a>> {
    matches!(document.write_kind, IndexWriteKind::CompletedSummary | IndexWriteKind::ExpiredSummary).then_some(
        BulkAction {
            index: aliases.uncompleted_alias.as_ref()?,
            id: document.id,
            body: None,
            version: Some(document.version),
            retry_on_conflict: false,
        },
    )
}
