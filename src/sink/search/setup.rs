//! Creates templates, indices, aliases and monitoring sources at deploy time.
//!
//! Every step is idempotent, so the next deploy completes an interrupted one.

use std::collections::BTreeSet;
use std::time::Duration;

use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::aliases::{build_write_alias, parse_generation};
use super::classify::SearchServerError;
use super::connection::{RestConnection, SearchConnections};
use crate::http_client::RUNTIME;
use crate::model::JobError;
use crate::plan::{Plan, SearchIndex};

const MONITORING_SOURCES_INDEX: &str = "icp4ba-bai-store-monitoring-sources";
/// The key in a mapping's `_meta` that holds the digest of the index's mappings and settings.
const DIGEST_KEY: &str = "millraceDigest";
/// Higher than the priority of built-in templates.
const TEMPLATE_PRIORITY: usize = 200;
/// How long the uncompleted index keeps the version of a deleted document, to reject late writes.
const GC_DELETES: &str = "10m";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum IndexSetupError {
    #[error(transparent)]
    Job(#[from] JobError),
    /// The app or the server configuration must be corrected.
    #[error("{0}")]
    Invalid(String),
}

/// Creates the indices that `plan` needs and returns their names. With `dry_run`, nothing is changed.
pub fn create_indices(
    app: &str,
    plan: &Plan,
    connections: &SearchConnections,
    dry_run: bool,
) -> Result<Vec<String>, IndexSetupError> {
    let mut groups = Vec::new();
    for index in plan.search_indices() {
        let connection = connections.get(&index.connection).map_err(IndexSetupError::Invalid)?;
        let build_group = |name, rolls_over| AliasGroup { connection, index, name, rolls_over };
        groups.extend(index.uncompleted_alias.as_deref().map(|name| build_group(name, false)));
        groups.push(build_group(&index.name, true));
    }
    if groups.is_empty() {
        return Ok(Vec::new());
    }
    // If egresses share an index, one with a mapping creates it. Uncompleted indices come first, so that
    // a rejected mapping fails the deploy before any other index has changed.
    groups.sort_by_key(|group| (!group.index.has_mappings_or_settings(), group.rolls_over));
    let mut seen = BTreeSet::new();
    groups.retain(|group| seen.insert((&group.index.connection, group.name)));

    RUNTIME.block_on(async {
        // Validate all templates first, so that a failed deploy leaves the running version's mappings intact.
        for group in groups.iter().filter(|group| group.index.has_mappings_or_settings()) {
            let simulation = ["_index_template", "_simulate", group.name];
            let request = group.connection.build_request(Method::POST, &simulation);
            group.send_template(request, &group.build_definition().0).await?;
        }
        let (mut created, mut registered_connections) = (Vec::new(), BTreeSet::new());
        for group in &groups {
            created.extend(group.create_or_roll_over(dry_run).await?);
            if let Some(sources) = plan.monitoring_sources.as_ref().filter(|_| !dry_run)
                && registered_connections.insert(&group.index.connection)
            {
                let (id, document) = sources.build_document(app);
                let request = group.connection.build_request(Method::PUT, &[MONITORING_SOURCES_INDEX, "_doc", &id]);
                let request = request.query(&[("refresh", true)]).json(&document);
                send_update(group.connection, "monitoring-sources.json", request).await?;
            }
        }
        Ok(created)
    })
}

/// The indices behind one read alias.
struct AliasGroup<'a> {
    connection: &'a RestConnection,
    index: &'a SearchIndex,
    name: &'a str,
    /// False for an uncompleted index: a rollover would leave summaries open in the old index.
    rolls_over: bool,
}

impl AliasGroup<'_> {
    async fn create_or_roll_over(&self, dry_run: bool) -> Result<Option<String>, IndexSetupError> {
        let (name, write_alias) = (self.name, build_write_alias(self.name));
        let write_indices = self.connection.fetch_alias_indices(&write_alias).await?;
        let is_write_index = |flag: Option<bool>| flag.unwrap_or(write_indices.len() == 1);
        let current = write_indices.iter().find(|(_, flag)| is_write_index(**flag)).map(|(index, _)| index);
        let (mut definition, digest) = self.build_definition();
        if let Some(current) = current {
            // An egress without a mapping uses the existing index unchanged.
            if !self.index.has_mappings_or_settings() || self.fetch_digest(current).await? == digest {
                return Ok(None);
            } else if !self.rolls_over {
                if !dry_run {
                    self.update_mapping(current, &definition).await?;
                }
                return Ok(None);
            }
        }

        let read_indices = self.connection.fetch_alias_indices(name).await?;
        let last_generation =
            read_indices.keys().chain(write_indices.keys()).map(|index| parse_generation(index)).max();
        let today = jiff::Timestamp::now().strftime("%Y.%m.%d");
        let next_index = format!("{name}-idx-{today}-{:06}", last_generation.unwrap_or(0).saturating_add(1));
        if dry_run {
            return Ok(Some(next_index));
        }
        self.put_template(&definition).await?;
        let request = if current.is_some() {
            self.connection.build_request(Method::POST, &[&write_alias, "_rollover", &next_index])
        } else {
            definition["aliases"][&write_alias] = json!({"is_write_index": true});
            self.connection.build_request(Method::PUT, &[&next_index])
        };
        let description = format!("the index {next_index:?}");
        send_update(self.connection, &description, request.json(&definition)).await?;
        Ok(Some(next_index))
    }

    /// Returns the body of the create index request, and the digest of its mappings and settings.
    fn build_definition(&self) -> (Value, String) {
        let SearchIndex { mappings, settings, .. } = self.index;
        let mut definition = json!({
            "mappings": mappings.clone().unwrap_or_default(),
            "settings": settings.clone().unwrap_or_default(),
        });
        definition.sort_all_objects();
        let digest = hex::encode(&Sha256::digest(definition.to_string())[..16]);
        if let meta @ (Value::Null | Value::Object(_)) = &mut definition["mappings"]["_meta"] {
            meta[DIGEST_KEY] = digest.as_str().into();
        }
        let setting_paths = ["/gc_deletes", "/index.gc_deletes", "/index/gc_deletes"];
        if !self.rolls_over && setting_paths.iter().all(|pointer| definition["settings"].pointer(pointer).is_none()) {
            definition["settings"]["index.gc_deletes"] = GC_DELETES.into();
        }
        definition["aliases"] = json!({self.name: {}});
        (definition, digest)
    }

    async fn fetch_digest(&self, index: &str) -> Result<Value, JobError> {
        let request = self.connection.build_request(Method::GET, &[index, "_mapping"]);
        let response: Value = self.connection.parse_response(&self.connection.send(request).await?)?;
        Ok(response[index]["mappings"]["_meta"][DIGEST_KEY].clone())
    }

    async fn update_mapping(&self, index: &str, definition: &Value) -> Result<(), IndexSetupError> {
        let request = self.connection.build_request(Method::PUT, &[index, "_mapping"]);
        let description = format!("the new mapping for {index:?}");
        let request = request.json(&definition["mappings"]);
        match send_update(self.connection, &description, request).await {
            Err(IndexSetupError::Invalid(reason)) => Err(IndexSetupError::Invalid(format!(
                "{reason}; an uncompleted index never rolls over, so only add fields, or give \
                 `uncompletedOperationsIndex` a new name"
            ))),
            result => result,
        }?;
        self.put_template(definition).await
    }

    /// The template gives indices created by an external rollover the same definition and read alias.
    async fn put_template(&self, definition: &Value) -> Result<(), IndexSetupError> {
        let request = |method| self.connection.build_request(method, &["_index_template", self.name]);
        if !self.index.has_mappings_or_settings() {
            let existing = self.connection.send(request(Method::HEAD)).await?;
            if existing.status.is_success() {
                return Ok(());
            }
        }
        self.send_template(request(Method::PUT), definition).await
    }

    async fn send_template(&self, request: RequestBuilder, definition: &Value) -> Result<(), IndexSetupError> {
        let template = json!({
            "index_patterns": [format!("{}-idx-*", self.name)],
            // If two patterns match an index, the longer name takes precedence.
            "priority": TEMPLATE_PRIORITY + self.name.len(),
            "template": definition,
        });
        let description = format!("the mapping or settings of {:?}", self.name);
        send_update(self.connection, &description, request.json(&template)).await
    }
}

/// Sends a setup request. Errors quote the server's reason, because these requests contain no event data.
async fn send_update(
    connection: &RestConnection,
    description: &str,
    request: RequestBuilder,
) -> Result<(), IndexSetupError> {
    let response = connection.send(request.timeout(REQUEST_TIMEOUT)).await?;
    let error = SearchServerError::from_body(&response.body);
    let build_error =
        || connection.build_unavailable_error(format_args!("the server rejected {description}: {}", error.reason()));
    match (response.status, error.error_type.as_str()) {
        // A concurrent deploy created it first.
        (_, "resource_already_exists_exception") => Err(build_error().into()),
        (StatusCode::BAD_REQUEST, error_type) if !error_type.is_empty() => {
            Err(IndexSetupError::Invalid(build_error().to_string()))
        }
        _ => Ok(connection.parse_response::<Value>(&response).map(drop)?),
    }
}
