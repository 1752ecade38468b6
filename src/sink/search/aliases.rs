//! Resolves aliases, and finds the stale documents that a rollover leaves in older indices.

use std::collections::BTreeMap;

use reqwest::{Method, RequestBuilder, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::classify::SearchServerError;
use super::connection::{RestConnection, RestResponse};
use crate::model::JobError;

pub fn build_write_alias(name: &str) -> String {
    format!("{name}-write")
}

/// Parses the numeric suffix of an index name, which each rollover increments.
pub fn parse_generation(index: &str) -> u64 {
    let number = index.rsplit_once('-').and_then(|(_, number)| number.parse().ok());
    number.unwrap_or(0)
}

/// A document in an index that is no longer the write index.
#[derive(Deserialize)]
pub struct StaleDocument {
    #[serde(rename = "_index")]
    pub index: String,
    #[serde(rename = "_id")]
    pub id: String,
    #[serde(rename = "_version", default)]
    pub version: i64,
}

impl RestConnection {
    /// Returns the indices of `alias`, each with its `is_write_index` flag.
    pub(super) async fn fetch_alias_indices(&self, alias: &str) -> Result<BTreeMap<String, Option<bool>>, JobError> {
        // Querying the alias itself requires no privileges on other indices.
        let response = self.send(self.build_request(Method::GET, &[alias, "_alias"])).await?;
        if response.status == StatusCode::NOT_FOUND {
            return Ok(BTreeMap::new());
        }
        let indices: BTreeMap<String, Value> = self.parse_response(&response)?;
        let indices = indices.into_iter().filter_map(|(index, metadata)| {
            let is_write_index = metadata["aliases"].get(alias)?["is_write_index"].as_bool();
            Some((index, is_write_index))
        });
        Ok(indices.collect())
    }

    /// Returns the indices of `alias` that precede `index`, after refreshing them for search.
    pub(super) async fn refresh_older_indices(&self, alias: &str, index: &str) -> Result<Vec<String>, JobError> {
        let indices = self.fetch_alias_indices(alias).await?.into_keys();
        let older_indices: Vec<_> = indices.filter(|other| parse_generation(other) < parse_generation(index)).collect();
        if !older_indices.is_empty() {
            let refresh = self.build_request(Method::POST, &[alias, "_refresh"]);
            let refreshed: Value = self.fetch_json(refresh).await?;
            if refreshed["_shards"]["failed"] != 0 {
                return Err(self.build_unavailable_error(format_args!("a shard of {alias:?} cannot be refreshed")));
            }
        }
        Ok(older_indices)
    }

    /// Finds `ids` in `older_indices`. One search is far cheaper than a delete per id and index.
    pub(super) async fn find_documents(
        &self,
        alias: &str,
        older_indices: &[String],
        ids: &[&str],
    ) -> Result<Vec<StaleDocument>, JobError> {
        #[derive(Deserialize)]
        struct SearchResponse {
            hits: SearchHits,
        }
        #[derive(Deserialize)]
        struct SearchHits {
            total: usize,
            hits: Vec<StaleDocument>,
        }
        let filter = json!([{"terms": {"_index": older_indices}}, {"ids": {"values": ids}}]);
        let mut query = json!({
            "query": {"bool": {"filter": filter}},
            "_source": false, "version": true, "size": ids.len(),
        });
        loop {
            let request = self.build_request(Method::POST, &[alias, "_search"]).json(&query);
            let options = [("allow_partial_search_results", false), ("rest_total_hits_as_int", true)];
            let SearchResponse { hits } = self.fetch_json(request.query(&options)).await?;
            if query["size"].as_u64() >= Some(hits.total as u64) {
                return Ok(hits.hits);
            }
            query["size"] = hits.total.into();
        }
    }

    /// Skips closed indices, which readers of the alias do not see either.
    async fn fetch_json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, JobError> {
        let request = request.query(&[("ignore_unavailable", true)]);
        self.parse_response(&self.send(request).await?)
    }

    pub(super) fn parse_response<T: DeserializeOwned>(
        &self,
        RestResponse { status, body }: &RestResponse,
    ) -> Result<T, JobError> {
        if !status.is_success() {
            return Err(
                self.build_unavailable_error(SearchServerError::from_body(body).format_message(status.as_u16()))
            );
        }
        serde_json::from_slice(body)
            .map_err(|_| self.build_unavailable_error("the response is not from a search server"))
    }
}
