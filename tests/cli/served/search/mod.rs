//! The search egress. Most tests need the OpenSearch at `MILLRACE_TEST_OPENSEARCH`.

mod connections;
mod indices;
mod outages;
pub mod proxy;
mod rejections;
mod replays;
mod summaries;

use std::collections::BTreeMap;

use reqwest::Method;
use reqwest::blocking::Client;
use serde_json::{Value, json};

use crate::served::support::{
    Backend, TestServer, build_inline_jslt, build_passthrough_app, produce_keyed_events, wait_for_restarting_state,
};

fn build_http_client() -> Client {
    reqwest::blocking::ClientBuilder::from(millrace::http_client::create_client_builder("http:", None).unwrap())
        .no_proxy()
        .timeout(None)
        .build()
        .unwrap()
}

/// An index name that is unique to one test, and a direct client for it.
struct TestIndex {
    url: String,
    name: String,
    client: Client,
}

impl TestIndex {
    fn new() -> Self {
        let url = std::env::var("MILLRACE_TEST_OPENSEARCH");
        Self::with_url(&url.expect("set MILLRACE_TEST_OPENSEARCH to a URL; `scripts/services start` runs one"))
    }

    fn with_url(url: &str) -> Self {
        Self { url: url.into(), name: format!("test{:012x}", fastrand::u64(..1 << 48)), client: build_http_client() }
    }

    /// Sends `request`, such as `"GET @/_mapping"`, where `@` stands for the index name.
    #[track_caller]
    fn send_request(&self, request: &str, body: Value) -> Value {
        let result = self.try_send_request(request, body);
        result.unwrap_or_else(|error| panic!("{request}: {error}"))
    }

    fn try_send_request(&self, request: &str, body: Value) -> Result<Value, String> {
        let (method, path) = request.split_once(' ').unwrap();
        let url = format!("{}/{}", self.url, path.replace('@', &self.name));
        let mut request = self.client.request(method.parse::<Method>().unwrap(), url);
        if !body.is_null() {
            request = request.json(&body);
        }
        let response = request.send().map_err(|error| error.to_string())?;
        match response.status().is_success() {
            true => Ok(response.json().unwrap()),
            false => Err(response.text().unwrap()),
        }
    }

    /// Returns the documents in `alias` by id. Panics on a duplicate id.
    #[track_caller]
    fn fetch_documents(&self, alias: &str) -> BTreeMap<String, Value> {
        self.send_request(&format!("POST {alias}/_refresh"), Value::Null);
        let mut response = self.send_request(&format!("POST {alias}/_search?size=10000"), Value::Null);
        let hits = response["hits"]["hits"].as_array_mut().unwrap();
        let documents: BTreeMap<_, _> =
            hits.iter_mut().map(|hit| (hit["_id"].as_str().unwrap().into(), hit["_source"].take())).collect();
        assert_eq!(documents.len(), hits.len(), "duplicate document id");
        documents
    }

    /// Returns the sorted names of the indices that match `pattern`, which may be an alias.
    fn list_indices(&self, pattern: &str) -> Vec<String> {
        let response = self.try_send_request(&format!("GET {pattern}/_alias"), Value::Null).unwrap_or_default();
        let mut names: Vec<_> = response.as_object().into_iter().flat_map(|indices| indices.keys().cloned()).collect();
        names.sort();
        names
    }

    fn set_write_block(&self, alias: &str, is_blocked: bool) {
        self.send_request(&format!("PUT {alias}/_settings"), json!({"index.blocks.write": is_blocked}));
    }

    /// Starts a server whose search connection is `url`, and writes the `mapping.json` for [`Self::build_app`].
    fn start_server(&self, backend: Backend, url: &str) -> TestServer {
        let mut server = TestServer::new(backend);
        server.start(build_server_config(url));
        write_mapping(&server, json!({"n": {"type": "long"}}));
        server
    }

    /// Builds an app that copies `@in` to `@out`, and indexes it by `.id` through its last egress, `S`.
    fn build_app(&self, mode: &str) -> Value {
        let mut app = build_passthrough_app(mode);
        let index =
            json!({"name": self.name, "docId": build_inline_jslt(".id"), "mapping": {"filename": "mapping.json"}});
        let egress = json!({"uid": "S", "name": "search", "type": "opensearch", "index": index});
        app["egresses"].as_array_mut().unwrap().push(egress);
        app
    }
}

impl Drop for TestIndex {
    fn drop(&mut self) {
        for index in self.list_indices("@*") {
            let _ = self.try_send_request(&format!("DELETE {index}"), Value::Null);
        }
        let _ = self.try_send_request("DELETE _index_template/@*", Value::Null);
    }
}

fn build_server_config(url: &str) -> Value {
    json!({"connections": {"opensearch": {"type": "opensearch", "url": url}}})
}

fn get_search_egress(app: &mut Value) -> &mut Value {
    app["egresses"].as_array_mut().unwrap().last_mut().unwrap()
}

fn write_mapping(server: &TestServer, properties: Value) {
    let mapping = json!({"mappings": {"dynamic": false, "properties": properties}});
    server.write_file("app/mapping.json", mapping.to_string());
}
