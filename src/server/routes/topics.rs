//! Handlers for topics and their records.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Extension, Query};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use super::{HandlerResult, ReadyAdmin};
use crate::admin::Admin;
use crate::api::{
    ApiError, ChangeResponse, ConsumeQuery, CreateTopicQuery, CreateTopicResponse, ProduceResponse, TopicList,
    TopicQuery, paths,
};
use crate::format::record_batch;
use crate::server::listener::ConnectionState;
use crate::server::streams::consume;

/// Lists the topics.
#[utoipa::path(get, path = paths::TOPICS_LIST, responses((status = OK, body = TopicList)))]
pub async fn list_topics(admin: ReadyAdmin) -> HandlerResult {
    admin.run_json(Admin::list_topics).await
}

/// Creates a topic, unless it exists.
#[utoipa::path(
    post, path = paths::TOPICS_CREATE, params(CreateTopicQuery),
    responses((status = OK, body = CreateTopicResponse))
)]
pub async fn create_topic(admin: ReadyAdmin, Query(query): Query<CreateTopicQuery>) -> HandlerResult {
    admin.run_json(move |admin| admin.create_topic(&query)).await
}

/// Deletes a topic and its events.
#[utoipa::path(post, path = paths::TOPICS_DELETE, params(TopicQuery), responses((status = OK, body = ChangeResponse)))]
pub async fn delete_topic(admin: ReadyAdmin, Query(query): Query<TopicQuery>) -> HandlerResult {
    admin.run_json(move |admin| admin.delete_topic(&query.topic)).await
}

/// Streams a topic's committed records, in the binary format of `consumer-json`.
#[utoipa::path(
    get, path = paths::RECORDS, params(ConsumeQuery),
    responses((status = OK, content_type = record_batch::CONTENT_TYPE))
)]
pub async fn read_records(admin: ReadyAdmin, Query(query): Query<ConsumeQuery>) -> HandlerResult {
    let content_type = [(CONTENT_TYPE, record_batch::CONTENT_TYPE)];
    admin.run(move |admin| Ok((content_type, consume::open_record_stream(admin, query)?).into_response())).await
}

/// Appends a batch of records, in the binary format of `producer-json`.
#[utoipa::path(
    post, path = paths::RECORDS, params(TopicQuery), request_body(content_type = record_batch::CONTENT_TYPE),
    responses((status = OK, body = ProduceResponse))
)]
pub async fn write_records(
    admin: ReadyAdmin,
    Extension(connection): Extension<Arc<ConnectionState>>,
    Query(query): Query<TopicQuery>,
    headers: HeaderMap,
    batch: Bytes,
) -> HandlerResult {
    if headers.get(CONTENT_TYPE).is_none_or(|content_type| content_type != record_batch::CONTENT_TYPE) {
        return Err(ApiError::invalid(format!(
            "this server accepts records as {}; use the management-cli of its version",
            record_batch::CONTENT_TYPE
        )));
    }
    admin.run_json(move |admin| connection.producer.append_batch(admin, &query.topic, &batch)).await
}
