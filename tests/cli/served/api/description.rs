//! The OpenAPI document, checked against the manual and against actual requests and responses.

use std::collections::BTreeMap;

use super::*;

#[derive(Debug, PartialEq)]
struct RouteDescription {
    /// Sorted names, in brackets if optional.
    query_parameters: Vec<String>,
    allows_viewers: bool,
}

/// The key is the method and the path, such as `GET /metrics`.
type Routes = BTreeMap<String, RouteDescription>;

const FILTERS: &str = "[`id`], [`code`], [`stage`], [`uid`], [`script`], [`since`], [`until`]";

fn fetch_openapi(api: &TestApiClient) -> Value {
    fetch_json(api.request("viewer", Method::GET, "/openapi.json")).body
}

fn list_operations(openapi: &Value) -> impl Iterator<Item = (String, &Value)> {
    let paths = openapi["paths"].as_object().unwrap().iter();
    paths.flat_map(|(path, item)| {
        let format_route = move |method: &str| format!("{} {path}", method.to_uppercase());
        (item.as_object().unwrap().iter()).map(move |(method, operation)| (format_route(method), operation))
    })
}

fn allows_viewers(operation: &Value) -> bool {
    operation["security"][0]["basic"] != json!(["admin"])
}

/// Parses the route tables of docs/api.md. Paths in four-column tables are relative to `/api/v1`.
fn parse_documented_routes() -> Routes {
    let rows = include_str!("../../../../docs/api.md").lines();
    let route_pattern = regex::Regex::new(r"^\| `[A-Z]+ /").unwrap();
    let rows = rows.filter(|row| route_pattern.is_match(row));
    Routes::from_iter(rows.map(|row| {
        let cells = Vec::from_iter(row.split('|').map(str::trim));
        let route = cells[1].replace('`', "");
        let [_, _, parameters, viewer, _, _] = cells[..] else {
            return (route, RouteDescription { query_parameters: Vec::new(), allows_viewers: true });
        };
        let parameters = parameters.replace("[filters]", FILTERS).replace('`', "");
        let query = parameters.split("body:").next().unwrap();
        let names = query.split(';').next().unwrap().split_terminator(", ");
        let mut names = Vec::from_iter(names.map(String::from));
        names.sort();
        (
            route.replace(" /", " /api/v1/"),
            RouteDescription { query_parameters: names, allows_viewers: viewer == "yes" },
        )
    }))
}

#[test]
fn the_manual_and_the_openapi_document_list_the_same_routes() {
    let openapi = fetch_openapi(&TestApiClient::start(Backend::Embedded, json!({})));
    let openapi_routes = Routes::from_iter(list_operations(&openapi).map(|(route, operation)| {
        let parameters = operation["parameters"].as_array().into_iter().flatten();
        let mut names = Vec::from_iter(parameters.map(|parameter| {
            let name = parameter["name"].as_str().unwrap();
            match parameter["required"] == true {
                true => name.to_owned(),
                false => format!("[{name}]"),
            }
        }));
        names.sort();
        (route, RouteDescription { query_parameters: names, allows_viewers: allows_viewers(operation) })
    }));
    let documented_routes = parse_documented_routes();
    for route in openapi_routes.keys().chain(documented_routes.keys()) {
        assert_eq!(documented_routes.get(route), openapi_routes.get(route), "{route}");
    }
}

/// Validates requests and responses against the OpenAPI document, and tracks route coverage.
struct ConformanceChecker {
    api: TestApiClient,
    openapi: Value,
    untested_routes: Vec<String>,
}

impl ConformanceChecker {
    #[track_caller]
    fn assert_matches_schema(&self, value: &Value, media_type: &Value) {
        let schema = json!({
        "allOf": [media_type.get("schema").expect("the media type has no schema")],
            "unevaluatedProperties": false,
            "components": self.openapi["components"],
        });
        if let Err(error) = jsonschema::validate(&schema, value) {
            panic!("at {:?} of {value}: {error}", error.instance_path());
        }
    }

    /// Sends `request` (method and URL path), and returns the JSON response or the last line of a stream.
    #[track_caller]
    fn check_request(&mut self, request: &str, body: Option<&Value>, expected_status: u16) -> Value {
        let (method, target) = request.split_once(' ').unwrap();
        let path = target.split('?').next().unwrap();
        let operation = &self.openapi["paths"][path][method.to_lowercase()];
        let build_request_as = |user| self.api.request(user, method.parse().unwrap(), target);
        let mut builder = build_request_as("viewer");
        if !allows_viewers(operation) {
            assert_api_error(fetch_json(builder), 403, "forbidden", "viewer");
            builder = build_request_as("admin");
        }
        let request_content = &operation["requestBody"]["content"];
        if let Some(body) = body {
            self.assert_matches_schema(body, &request_content["application/json"]);
            builder = builder.json(body);
        } else if let Some(content_type) =
            request_content.as_object().and_then(|request_content| request_content.keys().next())
        {
            builder = builder.header("Content-Type", content_type);
        }

        let response = builder.send().unwrap();
        let content_type = response.headers()["Content-Type"].to_str().unwrap();
        let content_type = content_type.split(';').next().unwrap().to_owned();
        let (status, text) = (response.status(), response.text().unwrap());
        assert_eq!(status, expected_status, "{request}: {text}");
        let response_spec = &operation["responses"][status.as_str()];
        let response_spec = response_spec["$ref"]
            .as_str()
            .map_or(response_spec, |pointer| self.openapi.pointer(&pointer[1..]).unwrap());
        let media_type = response_spec["content"].get(&content_type);
        let media_type = media_type.unwrap_or_else(|| panic!("{request}: undocumented content type {content_type}"));
        let mut last_value = Value::Null;
        for line in text.lines().filter(|_| content_type.ends_with("json")) {
            last_value = serde_json::from_str(line).unwrap();
            self.assert_matches_schema(&last_value, media_type);
        }
        if status.is_success() {
            assert!(last_value["error"]["code"].is_null(), "{request}: {last_value}");
            self.untested_routes.retain(|route| *route != format!("{method} {path}"));
        }
        last_value
    }

    /// Checks `request` for the app `app`. Its path is relative to `/api/v1/processing`.
    #[track_caller]
    fn check_app_request(&mut self, request: &str, query: &str, body: Option<&Value>) -> Value {
        let request = request.replace(" /", " /api/v1/processing/");
        self.check_request(&format!("{request}?name=app{query}"), body, 200)
    }
}

#[test]
fn every_route_conforms_to_the_openapi_document() {
    let api = TestApiClient::start(Backend::Embedded, json!({}));
    let openapi = fetch_openapi(&api);
    let requests = list_operations(&openapi).map(|(request, _)| request);
    let untested_routes = requests.filter(|route| route != "GET /openapi.json").collect();
    let mut checker = ConformanceChecker { api, openapi, untested_routes };
    let server = &checker.api.server;
    let mut app = build_passthrough_app(DLQ_MODE);
    app["egresses"][0]["transformer"] = build_inline_jslt("number(.)");
    server.apply_app(&app);
    let event = |value| json!({"key": {"base64": "/w=="}, "headers": [["h", null]], "value": value});
    server.produce_records("in", &[event("1"), event("\"many\""), event("[1,]")]);
    server.wait_for_read_count(3);

    checker.check_app_request("GET /dead-letters/summary", "", None);
    let dead_letters = checker.check_app_request("GET /dead-letters/list", "", None);
    let id = dead_letters["deadLetters"][0]["id"].as_str().unwrap();
    checker.check_app_request("GET /dead-letters/show", &format!("&id={id}"), None);
    checker.check_app_request("GET /dead-letters/export", "", None);
    let edits = json!({"deadLetters": [{"id": id, "value": 2, "headers": [["h", "1"]]}]});
    checker.check_app_request("POST /dead-letters/replay", "&dry-run=true", Some(&edits));
    checker.check_app_request("POST /dead-letters/discard", "", None);
    let first_version = checker.check_app_request("GET /apps/export", "", None);

    let server = &checker.api.server;
    server.apply_app(&build_passthrough_app(CANCEL_MODE));
    // A tap samples only events that arrive after it starts.
    let tap_path = "/api/v1/processing/jobs/tap?name=app&uid=E1&max-messages=1";
    let tap_response = checker.api.request("admin", Method::GET, tap_path).send().unwrap();
    server.produce_lines("in", "{}\n{");
    let media_type = &checker.openapi["paths"][tap_path.split('?').next().unwrap()]["get"]["responses"];
    for line in tap_response.text().unwrap().lines() {
        let line = serde_json::from_str(line).unwrap();
        checker.assert_matches_schema(&line, &media_type["200"]["content"]["application/x-ndjson"]);
    }
    server.wait_for_job_state("CANCELED");
    checker.check_app_request("GET /jobs/failed-event", "", None);
    checker.check_app_request("GET /jobs/describe", "", None);
    checker.check_app_request("POST /jobs/resume", "&skip-failed=true", None);
    checker.check_app_request("GET /jobs/tap", "&uid=E1&max-messages=0", None);
    checker.check_app_request("POST /apps/diff", "", Some(&first_version));
    checker.check_app_request("POST /apps/apply", "", Some(&first_version));
    checker.check_app_request("POST /apps/import", "", Some(&first_version));
    let savepoints = checker.check_app_request("POST /jobs/savepoints", "", None);
    let location = format!("&location={}", savepoints[0]["location"].as_str().unwrap());
    checker.check_app_request("POST /jobs/restore", &location, None);
    checker.check_app_request("POST /jobs/reset", "&to=latest", None);
    for request in [
        "POST /apps/create",
        "POST /apps/rollback",
        "POST /apps/deploy",
        "GET /apps/list",
        "GET /apps/describe",
        "GET /apps/graph",
        "GET /jobs/list",
        "POST /jobs/cancel",
        "POST /apps/undeploy",
        "POST /apps/delete",
    ] {
        checker.check_app_request(request, "", None);
    }
    for expression in [".", "("] {
        let body = json!({"expression": expression, "event": "1"});
        checker.check_request("POST /api/v1/expressions/eval", Some(&body), 200);
    }
    for (request, expected_status) in [
        ("POST /api/v1/kafka/topics/create?topic=t", 200),
        ("POST /api/v1/kafka/topics/create?topic=t&partitions=9", 409),
        ("POST /api/v1/kafka/topics/create?topic=t&unknown=1", 400),
        ("POST /api/v1/kafka/records?topic=t", 200),
        ("GET /api/v1/kafka/records?topic=t&until-end=true", 200),
        ("GET /api/v1/kafka/topics/list", 200),
        ("POST /api/v1/kafka/topics/delete?topic=t", 200),
        ("POST /api/v1/kafka/topics/delete?topic=t", 404),
        ("GET /api/v1/health", 200),
        ("POST /api/v1/sessions", 200),
        ("DELETE /api/v1/sessions", 200),
        ("GET /metrics", 200),
        ("GET /healthz", 200),
        ("GET /readyz", 200),
    ] {
        checker.check_request(request, None, expected_status);
    }
    assert_eq!(checker.untested_routes, [""; 0]);
}
