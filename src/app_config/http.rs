//! The value types of an `http` egress's `path` and `method`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::ExpressionConfig;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum HttpPathConfig {
    Text(String),
    Computed(ExpressionConfig),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum HttpMethod {
    #[default]
    Post,
    Put,
    Patch,
    Delete,
}

impl HttpMethod {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Post => "POST",
            Self::Put => "PUT",
            Self::Patch => "PATCH",
            Self::Delete => "DELETE",
        }
    }
}
