//! `GET /api/v1/processing/apps/graph`.

use super::*;
use crate::served::support::summing_app::build_summing_app;

#[test]
fn the_graph_lists_every_node_and_edge() {
    let api = TestApiClient::start(Backend::Embedded, json!({}));
    let mut app = build_summing_app(DLQ_MODE);
    app["ingresses"] = json!([
        {"uid": "I1", "type": "kafka", "topics": ["a", "b"], "selector": build_inline_jslt(".id"), "egressRefs": ["found", "off"]},
        {"uid": "I2", "type": "kafka", "topicPattern": "web-.*", "transformer": build_inline_jslt(".")},
    ]);
    app["contexts"][0]["operations"][0]["egressRefs"] = json!(["out", "billed"]);
    app["egresses"].as_array_mut().unwrap().extend([
        json!({"uid": "E3", "name": "found", "type": "opensearch", "index": {"name": "orders"}}),
        json!({"uid": "E4", "name": "billed", "type": "http", "connection": "billing", "selector": build_inline_jslt(".sum")}),
        json!({"uid": "E5", "name": "off", "type": "kafka", "connection": "standby", "topic": "copy", "enabled": false}),
    ]);
    api.server.write_app("app", &app);
    api.server.assert_success("processing-app create --name=app");
    (api.server).assert_success("processing-app import --name=app --directory=app");

    let JsonResponse { status, body: graph } = api.get("viewer", "/apps/graph?name=app");
    assert_eq!((status, &graph["errorMode"]), (200, &json!(DLQ_MODE)));
    let select_columns = |list: &str, keys: &str| -> Value {
        let build_row = |item: &Value| Value::from_iter(keys.split(' ').map(|key| item[key].clone()));
        graph[list].as_array().unwrap().iter().map(build_row).collect()
    };
    assert_eq!(
        select_columns("nodes", "uid kind type name target"),
        json!([
            ["I1", "ingress", "kafka", null, "a, b"],
            ["I2", "ingress", "kafka", null, "web-.*"],
            ["O1", "operation", "custom", "sum", "c"],
            ["E1", "egress", "kafka", "out", "out"],
            ["E2", "deadLetterQueue", "kafka", null, "dlq"],
            ["E3", "egress", "opensearch", "found", "orders"],
            ["E4", "egress", "http", "billed", "billing"],
            ["E5", "egress", "kafka", "off", "standby:copy"],
        ])
    );
    let find_uids = |key: &str, flag: bool| {
        let nodes = graph["nodes"].as_array().unwrap().iter();
        Vec::from_iter(nodes.filter(|node| node[key] == flag).map(|node| &node["uid"]))
    };
    assert_eq!(find_uids("enabled", false), ["E5"]);
    assert_eq!(find_uids("hasSelector", true), ["I1", "E4"]);
    assert_eq!(find_uids("hasTransformer", true), ["I2", "O1"]);
    assert_eq!(
        select_columns("edges", "from to"),
        json!([["I1", "O1"], ["I1", "E3"], ["I2", "O1"], ["O1", "E1"], ["O1", "E4"]])
    );
}

#[test]
fn the_graph_defaults_to_the_deployed_version() {
    let api = TestApiClient::start(Backend::Embedded, json!({}));
    let get_graph = |query: &str| api.get("viewer", &format!("/apps/graph?name=app{query}"));
    let get_version_and_mode = |query: &str| {
        let graph = get_graph(query).body;
        json!([graph["version"], graph["errorMode"]])
    };
    assert_api_error(get_graph(""), 404, "not-found", "app \"app\"");
    api.server.assert_success("processing-app create --name=app");
    assert_api_error(get_graph(""), 409, "conflict", "`processing-conf import`");

    api.server.apply_app(&build_passthrough_app(CANCEL_MODE));
    api.server.write_app("app", &build_passthrough_app(SKIP_MODE));
    (api.server).assert_success("processing-app import --name=app --directory=app");
    assert_eq!(get_version_and_mode(""), json!([1, CANCEL_MODE]));
    assert_eq!(get_version_and_mode("&version=2"), json!([2, SKIP_MODE]));
    assert_eq!(get_graph("").body["edges"], json!([{"from": "I1", "to": "E1"}]));
    assert_api_error(get_graph("&version=3"), 404, "not-found", "version 3");
    api.server.assert_success("processing-app undeploy --name=app");
    assert_eq!(get_version_and_mode(""), json!([2, SKIP_MODE]));
}
