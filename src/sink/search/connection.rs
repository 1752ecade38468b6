//! Looks up the search connection of an egress.

use std::collections::BTreeMap;

pub(super) use crate::http_client::rest::{RestConnection, RestResponse};

/// The server's search connections, keyed by name.
#[derive(Clone, Default)]
pub struct SearchConnections(pub BTreeMap<String, RestConnection>);

impl SearchConnections {
    pub fn get(&self, name: &str) -> Result<&RestConnection, String> {
        self.0.get(name).ok_or_else(|| {
            let flag = match name {
                "opensearch" | "elasticsearch" => "start it with --opensearch-url=URL, or ",
                _ => "",
            };
            format!(
                "the server has no search connection named {name:?}; {flag}add one to \
                 `connections` in its configuration"
            )
        })
    }
}
