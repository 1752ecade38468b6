//! The app registry on both brokers.

use std::sync::Arc;

use millrace::app_config::AppFiles;
use millrace::model::TopicDefaults;
use millrace::registry::Registry;

use crate::support::*;

test_on_both_brokers!(
    concurrent_imports_get_distinct_versions,
    large_files_round_trip,
    command_of_a_newer_format_is_rejected
);

fn open_registry(fixture: &BrokerFixture) -> Arc<Registry> {
    Registry::open(fixture.broker.clone(), &fixture.cluster, &TopicDefaults::default()).unwrap()
}

fn build_files(content: impl Into<Vec<u8>>) -> AppFiles {
    AppFiles::from_files([("file", content)]).unwrap()
}

fn concurrent_imports_get_distinct_versions(fixture: &BrokerFixture) {
    let registries = [open_registry(fixture), open_registry(fixture)];
    assert!(registries[0].create_app("a/b").unwrap());
    assert!(!registries[1].create_app("a/b").unwrap());
    std::thread::scope(|scope| {
        for (server_index, registry) in registries.iter().enumerate() {
            scope.spawn(move || {
                for round in 0..10 {
                    let imported_files = build_files(format!("{server_index}-{round}"));
                    let (version, _) = registry.import_version("a/b", &imported_files).unwrap();
                    let app = registry.get_app("a/b").unwrap();
                    assert_eq!(registry.read_files(app.get_version(version).unwrap()).unwrap(), imported_files);
                }
            });
        }
    });
    let reopened_app = open_registry(fixture).get_app("a/b").unwrap();
    assert_eq!(reopened_app.versions.len(), 20);
    assert_eq!(registries[0].get_app("a/b").unwrap(), reopened_app);
}

fn large_files_round_trip(fixture: &BrokerFixture) {
    let mut random_bytes = vec![0; 3 << 20];
    fastrand::Rng::with_seed(1).fill(&mut random_bytes);
    let (registry, large_files) = (open_registry(fixture), build_files(random_bytes));
    registry.create_app("a").unwrap();
    assert_eq!(registry.import_version("a", &large_files).unwrap(), (1, true));
    assert_eq!(registry.import_version("a", &large_files).unwrap(), (1, false));
    let restarted = open_registry(fixture);
    assert!(
        restarted.read_files(restarted.get_app("a").unwrap().get_latest_version().unwrap()).unwrap() == large_files
    );
}

fn command_of_a_newer_format_is_rejected(fixture: &BrokerFixture) {
    let registry = open_registry(fixture);
    let topic = fixture.broker.describe_topic(&format!("{}.registry", fixture.cluster)).unwrap();
    produce_records(&*fixture.broker, &topic, 0, &[build_record(r#"{"format": 99}"#)]);
    let message = registry.create_app("a").unwrap_err().to_string();
    assert!(message.contains("format 99") && message.contains("upgrade"), "{message}");
}
