//! The HTTP API's paths, requests and responses, shared by the server and the CLI.

mod apps;
mod dead_letters;
mod error;
mod eval;
mod graph;
mod jobs;
pub mod paths;
mod queries;
mod records;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use apps::*;
pub use dead_letters::*;
pub use error::*;
pub use eval::*;
pub use graph::*;
pub use jobs::*;
pub use queries::*;
pub use records::*;

use crate::model::Limits;

/// The server closes a connection that receives no request for this long.
pub const IDLE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Admin,
    /// Has read-only access, which excludes event content.
    Viewer,
}

/// The authenticated user of a request.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Caller {
    pub name: String,
    pub role: Role,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Token)]
pub struct SessionToken {
    pub token: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Health)]
pub struct ServerHealth {
    pub status: String,
    pub version: String,
    pub cluster: String,
    /// Null with the embedded broker.
    pub bootstrap_servers: Option<String>,
    pub limits: Limits,
    pub user: Caller,
}

/// The response to an idempotent request. `changed` is false if there was nothing to do.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Changed)]
pub struct ChangeResponse {
    pub changed: bool,
}

/// One line of a streamed response. A stream that ends without a result or an error was truncated.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Line)]
pub enum StreamLine<I, R> {
    Item(I),
    /// Also serves as a heartbeat.
    Progress {
        done: u64,
        total: u64,
    },
    Result(R),
    Error(ApiError),
}
