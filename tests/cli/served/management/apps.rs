//! Apps, their versions, and the commands that start and stop their jobs.

use std::fs;

use serde_json::{Value, json};

use crate::served::support::*;

on_both_brokers!(
    deploy_and_rollback_keep_committed_offsets,
    rollback_skips_a_version_that_was_rolled_back,
    export_returns_the_imported_bytes,
    apply_is_idempotent_and_a_dry_run_changes_nothing,
    offsets_survive_cancel_and_undeploy_but_not_delete,
    internal_topics_are_protected_and_hidden,
    missing_topics_are_not_created_if_creation_is_disabled,
);

fn build_tagging_app(tag: &str) -> Value {
    let mut app = build_passthrough_app(CANCEL_MODE);
    app["egresses"][0]["transformer"] = build_inline_jslt(&format!("[\"{tag}\", .]"));
    app
}

fn deploy_and_rollback_keep_committed_offsets(backend: Backend) {
    let server = TestServer::start_new(backend);
    let process_event = |event_number: u64| {
        server.produce_lines("@in", event_number.to_string());
        server.wait_for_read_count(event_number);
    };
    server.apply_app(&build_tagging_app("one"));
    process_event(1);
    server.assert_failure("processing-app rollback --name=app", 1, "before 1");

    server.write_app("app", &build_tagging_app("two"));
    assert_eq!(server.run_json_command("processing-app import --name=app --directory=app")["version"], 2);
    process_event(2);
    server.assert_success("processing-app deploy --name=app");
    process_event(3);
    server.assert_success("processing-app rollback --name=app");
    process_event(4);
    server.assert_failure("processing-app rollback --name=app --version=3", 1, "version 3");

    let listed_app = &server.run_json_command("processing-app list")["apps"][0];
    assert_eq!((&listed_app["latestVersion"], &listed_app["deployedVersion"]), (&json!(2), &json!(1)));
    assert_contains(&server.assert_success("processing-app describe --name=app").stdout, "1 (deployed)");
    server.assert_success("processing-app rollback --name=app --version=2");
    process_event(5);
    let expected = [r#"["one",1]"#, r#"["one",2]"#, r#"["two",3]"#, r#"["one",4]"#, r#"["two",5]"#];
    assert_eq!(server.consume_values("@out"), expected);
}

fn rollback_skips_a_version_that_was_rolled_back(backend: Backend) {
    let mut server = TestServer::start_new(backend);
    server.apply_app(&build_tagging_app("one"));
    server.apply_app(&build_tagging_app("broken"));
    server.assert_success("processing-app rollback --name=app");
    server.apply_app(&build_tagging_app("three"));
    server.start(json!({}));
    assert_eq!(server.run_json_command("processing-app list")["apps"][0]["previousVersion"], 1);

    server.assert_success("processing-app rollback --name=app");
    server.produce_lines("@in", "1");
    server.wait_for_read_count(1);
    assert_eq!(server.consume_values("@out"), [r#"["one",1]"#]);
    server.assert_failure("processing-app rollback --name=app", 1, "--version");
}

fn export_returns_the_imported_bytes(backend: Backend) {
    let mut server = TestServer::start_new(backend);
    let mut rng = fastrand::Rng::with_seed(1);
    let config = format!("\u{feff}{:#}", build_passthrough_app(SKIP_MODE)).replace('\n', "\r\n");
    let files = [
        ("processing-conf.json", server.expand_topic_prefix(&config).into_bytes()),
        ("notes/\u{e9} 100%.bin", (0..1_500_000).map(|_| rng.u8(..)).collect()),
        ("empty", Vec::new()),
    ];
    for (name, bytes) in &files {
        server.write_file(&format!("app/{name}"), bytes);
    }
    server.assert_success("processing-app create --name=dba/bai-odm");
    server.assert_success("processing-conf import --name=dba/bai-odm --directory=app");
    server.write_file("app/empty", "no longer");
    server.assert_success("processing-conf import --name=dba/bai-odm --directory=app");
    server.start(json!({}));

    server.assert_success("processing-conf export --name=dba/bai-odm --directory=first --version=1");
    for (name, bytes) in &files {
        assert!(fs::read(server.resolve_path("first").join(name)).unwrap() == *bytes, "{name}");
    }
    let export_latest = "processing-conf export --name=dba/bai-odm --directory=first";
    server.assert_failure(export_latest, 1, "--force");
    assert!(fs::read(server.resolve_path("first/empty")).unwrap().is_empty());
    server.assert_success(&format!("{export_latest} --force"));
    server.assert_success(export_latest);
    assert_eq!(fs::read_to_string(server.resolve_path("first/empty")).unwrap(), "no longer");
}

fn apply_is_idempotent_and_a_dry_run_changes_nothing(backend: Backend) {
    let server = TestServer::start_new(backend);
    let apply = "processing-app apply --name=app --directory=app";
    server.write_app("app", &build_tagging_app("one"));
    let dry_run_report = server.assert_success(&format!("{apply} --dry-run")).stderr;
    assert_contains(&dry_run_report, &server.expand_topic_prefix("Would create topic \"@out\""));
    assert_eq!(server.run_json_command("processing-app list"), json!({"apps": []}));
    server.assert_failure("kafka consumer-json --topic=@out --until-end", 1, "does not exist");

    let report = server.assert_success(apply).stderr;
    for fragment in ["Created app", "Created topic \"@in\"", "EXACTLY_ONCE", "RUNNING"] {
        assert_contains(&report, &server.expand_topic_prefix(fragment));
    }
    server.assert_success("processing-jobs cancel --name=app");
    assert_contains(&server.assert_success(apply).stderr, "Nothing to do");
    assert_eq!(server.get_job()["state"], "CANCELED");

    server.write_app("app", &build_tagging_app("two"));
    assert_contains(&server.assert_success(&format!("{apply} --dry-run")).stderr, "deploy version 2");
    assert_eq!(server.run_json_command(apply)["deployed"]["job"]["version"], 2);
}

fn offsets_survive_cancel_and_undeploy_but_not_delete(backend: Backend) {
    let server = TestServer::start_new(backend);
    server.apply_app(&build_passthrough_app(CANCEL_MODE));
    server.produce_lines("@in", "1");
    server.wait_for_read_count(1);

    server.assert_success("processing-jobs cancel --name=app");
    server.produce_lines("@in", "2");
    let job = server.run_json_command("processing-jobs describe --name=app");
    assert_eq!((&job["state"], &job["lag"]), (&json!("CANCELED"), &json!(1)));
    server.assert_failure("processing-jobs resume --name=app --skip-failed", 1, "--skip-failed");
    server.assert_success("processing-jobs resume --name=app");
    server.wait_for_read_count(2);

    server.assert_success("processing-app undeploy --name=app");
    assert_eq!(server.run_json_command("processing-jobs list"), json!({"jobs": []}));
    server.produce_lines("@in", "3");
    assert_eq!(server.consume_values("@out"), ["1", "2"]);
    server.assert_success("processing-app deploy --name=app");
    server.wait_for_read_count(3);

    server.assert_success("processing-app delete --name=app");
    server.assert_failure("processing-app describe --name=app", 1, "no app \"app\"");
    server.apply_app(&build_passthrough_app(CANCEL_MODE));
    server.wait_for_read_count(3);
    assert_eq!(server.consume_values("@out"), ["1", "2", "3", "1", "2", "3"]);
}

fn internal_topics_are_protected_and_hidden(backend: Backend) {
    let server = TestServer::start_new(backend);
    let cluster = server.run_json_command("env info")["cluster"].as_str().unwrap().to_owned();
    for purpose in ["registry", "positions", "status"] {
        let topic = format!("{cluster}.{purpose}");
        for command in ["producer-json", "topics create", "topics delete"] {
            server.assert_failure(&format!("kafka {command} --topic={topic}"), 2, "internal");
        }
        for section in ["ingresses", "egresses"] {
            let mut app = build_passthrough_app(SKIP_MODE);
            app[section][0]["topic"] = json!(topic);
            server.write_app("app", &app);
            server.assert_failure("processing-app apply --name=app --directory=app", 2, "internal");
        }
    }
    let registry = format!("{cluster}.registry");
    assert!(!server.assert_success("kafka topics list").stdout.contains(&format!("{cluster}.")));
    assert_contains(&server.assert_success("kafka topics list --all").stdout, &registry);
}

fn missing_topics_are_not_created_if_creation_is_disabled(backend: Backend) {
    let mut server = TestServer::new(backend);
    server.start(json!({"topics": {"create": false}}));
    server.write_app("app", &build_passthrough_app(SKIP_MODE));
    server.assert_failure("kafka producer-json --topic=@in", 1, "kafka topics create");
    server.assert_success("kafka topics create --topic=@in");
    server.assert_failure("processing-app apply --name=app --directory=app --dry-run", 1, "@out");
    server.assert_failure("processing-app apply --name=app --directory=app", 1, "@out");
    server.assert_success("kafka topics create --topic=@out");
    server.apply_app(&build_passthrough_app(SKIP_MODE));
}

#[test]
fn an_error_names_the_missing_prerequisite_command() {
    let server = TestServer::start_new(Backend::Embedded);
    server.write_app("app", &build_passthrough_app(SKIP_MODE));
    server.assert_failure("processing-conf import --name=app --directory=app", 1, "processing-app create");
    server.assert_failure("processing-app create --name=../app", 2, "\"../app\"");
    server.assert_success("processing-app create --name=app");
    assert_contains(&server.assert_success("processing-app create --name=app").stderr, "already exists");
    server.assert_failure("processing-app deploy --name=app", 1, "processing-conf import");
    server.assert_failure("processing-conf import --name=app --directory=elsewhere", 2, "processing-conf.json");
    server.assert_failure("processing-jobs describe --name=app", 1, "processing-app deploy");
}

#[test]
fn an_invalid_import_reports_the_errors_of_validate_and_stores_nothing() {
    let server = TestServer::start_new(Backend::Embedded);
    let mut app = build_passthrough_app(SKIP_MODE);
    app["egresses"][0]["transfomer"] = build_inline_jslt(".");
    app["ingresses"][0]["selector"] = build_inline_jslt("test(.kind");
    server.write_app("app", &app);
    server.assert_success("processing-app create --name=app");
    let imported = server.run_command("processing-conf import --name=app --directory=app");
    assert_contains(&imported.stderr, "`transformer`");
    let validated = server.run_command("processing-conf validate --directory=app");
    assert_eq!((imported.exit_code, imported.stderr), (2, validated.stderr));
    assert_eq!(server.run_json_command("processing-app describe --name=app")["versions"], json!([]));
}
