//! Fetches and caches schemas from a Schema Registry, through Confluent's REST API.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::ACCEPT;
use reqwest::{Method, StatusCode};
use serde::Deserialize;

use crate::format::avro::{self, RegisteredSchema, WriterSchema};
use crate::http_client::RUNTIME;
use crate::http_client::rest::{RestConnection, RestResponse};
use crate::model::{JobError, Limits};
use crate::pipeline::{Pipeline, PipelineInput};
use crate::plan::Plan;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const NO_REGISTRY_MESSAGE: &str = "an ingress accepts Avro, and the server has no Schema Registry; add a \
    connection of the type \"schema-registry\" to its configuration";

/// The registry's error codes for an unknown subject, version and schema. Any other 404 indicates a wrong URL.
const NOT_FOUND_CODES: [u32; 3] = [40401, 40402, 40403];
const MAX_REFERENCES: usize = 1000;
const MAX_CACHED_SCHEMAS: usize = 10_000;

/// A blocking client of the server's Schema Registry, if one is configured.
#[derive(Clone, Default)]
pub struct SchemaResolver(Option<Arc<SchemaRegistry>>);

impl SchemaResolver {
    pub fn new(connection: RestConnection) -> Self {
        let cache = Mutex::default();
        Self(Some(Arc::new(SchemaRegistry { connection, cache })))
    }

    /// Fails if `plan` needs a registry and none is configured.
    pub fn check_configured(&self, plan: &Plan) -> Result<(), String> {
        match self.0.is_none() && plan.ingresses.iter().any(|ingress| ingress.formats.avro) {
            true => Err(NO_REGISTRY_MESSAGE.into()),
            false => Ok(()),
        }
    }

    /// Loads the schema of `input` into `pipeline`.
    #[inline]
    pub fn load_schema(&self, pipeline: &mut Pipeline, input: &PipelineInput) -> Result<(), JobError> {
        pipeline.load_schema(input, |id| match &self.0 {
            Some(registry) => registry.get_schema(id),
            None => Err(JobError::Misconfigured(NO_REGISTRY_MESSAGE.into())),
        })
    }

    /// Decodes a value in Confluent's wire format to JSON for display. `None` if it is unframed or undecodable.
    pub fn decode_to_json(&self, value: Option<&[u8]>, limits: &Limits) -> Result<Option<Vec<u8>>, JobError> {
        let Some((id, payload)) = value.and_then(avro::parse_confluent_frame) else {
            return Ok(None);
        };
        let registered_schema = self.0.as_ref().map(|registry| registry.get_schema(id));
        Ok(match registered_schema.transpose()?.as_deref() {
            Some(RegisteredSchema::Avro(schema)) => {
                let mut json = Vec::new();
                let decoded = avro::transcode_to_json(schema, payload, limits, &mut json);
                decoded.ok().map(|()| json)
            }
            Some(RegisteredSchema::Json) => Some(payload.to_vec()),
            _ => avro::looks_like_json(payload).then(|| payload.to_vec()),
        })
    }
}

struct SchemaRegistry {
    connection: RestConnection,
    /// By schema id. Registered schemas are immutable.
    cache: Mutex<HashMap<i32, Arc<RegisteredSchema>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SchemaResponse {
    schema: String,
    /// Absent for Avro.
    schema_type: Option<String>,
    references: Option<Vec<SchemaReference>>,
}

#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
struct SchemaReference {
    subject: String,
    version: i32,
}

#[derive(Deserialize)]
struct RegistryErrorResponse {
    error_code: u32,
}

/// The outer error is a job error, and is retried. The inner one says why the schema is unusable: a record error.
type LookupResult<T> = Result<Result<T, String>, JobError>;

impl SchemaRegistry {
    /// For an unknown `id`, returns [`RegisteredSchema::Unusable`] instead of a job error.
    fn get_schema(&self, id: i32) -> Result<Arc<RegisteredSchema>, JobError> {
        if let Some(registered_schema) = self.cache.lock().get(&id) {
            return Ok(registered_schema.clone());
        }
        let registered_schema = match self.fetch_and_parse_schema(id)? {
            Ok(registered_schema) => Arc::new(registered_schema),
            Err(reason) => return Ok(Arc::new(RegisteredSchema::Unusable(reason))),
        };
        let mut cache = self.cache.lock();
        if cache.len() >= MAX_CACHED_SCHEMAS {
            cache.clear();
        }
        cache.insert(id, registered_schema.clone());
        Ok(registered_schema)
    }

    fn fetch_and_parse_schema(&self, id: i32) -> LookupResult<RegisteredSchema> {
        // Registries assign no negative ids, and their response to one is undocumented.
        let response = match id {
            ..0 => None,
            _ => self.fetch_schema(&["schemas", "ids", &id.to_string()], &[])?,
        };
        let Some(response) = response else {
            return Ok(Err("the Schema Registry does not have it".into()));
        };
        Ok(match response.schema_type.as_deref() {
            Some("JSON") => Ok(RegisteredSchema::Json),
            None | Some("AVRO") => {
                let mut referenced_schemas = Vec::new();
                (self.fetch_references(&response, &mut HashSet::new(), &mut referenced_schemas)?)
                    .and_then(|()| WriterSchema::parse(&response.schema, &referenced_schemas))
                    .map(RegisteredSchema::Avro)
            }
            Some(other) => Err(format!("it is of the type {other:?}, not Avro or JSON")),
        })
    }

    /// Appends the transitive references of `schema` to `referenced_schemas`, dependencies first.
    fn fetch_references(
        &self,
        schema: &SchemaResponse,
        visited: &mut HashSet<SchemaReference>,
        referenced_schemas: &mut Vec<String>,
    ) -> LookupResult<()> {
        for reference @ SchemaReference { subject, version } in schema.references.iter().flatten() {
            if !visited.insert(reference.clone()) {
                continue;
            } else if visited.len() > MAX_REFERENCES {
                return Ok(Err(format!("it has over {MAX_REFERENCES} references")));
            }
            let path = ["subjects", subject, "versions", &version.to_string()];
            let Some(referenced) = self.fetch_schema(&path, &[("deleted", "true")])? else {
                return Ok(Err(format!(
                    "it refers to version {version} of {subject:?}, which the registry does not have"
                )));
            };
            if let Err(reason) = self.fetch_references(&referenced, visited, referenced_schemas)? {
                return Ok(Err(reason));
            }
            referenced_schemas.push(referenced.schema);
        }
        Ok(Ok(()))
    }

    fn fetch_schema(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Option<SchemaResponse>, JobError> {
        let request = (self.connection.build_request(Method::GET, path).query(query))
            .header(ACCEPT, "application/vnd.schemaregistry.v1+json")
            .timeout(REQUEST_TIMEOUT);
        let RestResponse { status, body } = RUNTIME.block_on(self.connection.send(request))?;
        let code = serde_json::from_slice(&body).map(|RegistryErrorResponse { error_code }| error_code);
        let (hint, is_misconfigured) = match (status, code) {
            (StatusCode::OK, _) => match serde_json::from_slice(&body) {
                Ok(response) => return Ok(Some(response)),
                Err(_) => (", but with no schema; check the connection's `url`", true),
            },
            (StatusCode::NOT_FOUND, Ok(code)) if NOT_FOUND_CODES.contains(&code) => {
                return Ok(None);
            }
            (StatusCode::NOT_FOUND, _) => {
                (", but with no Schema Registry error code; check the connection's `url`", true)
            }
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => ("; check the connection's credentials", true),
            _ => ("", false),
        };
        let path = path.join("/");
        let error = (self.connection).build_unavailable_error(format_args!("{path:?} responded with {status}{hint}"));
        Err(match is_misconfigured {
            false => error,
            true => JobError::Misconfigured(error.to_string()),
        })
    }
}
