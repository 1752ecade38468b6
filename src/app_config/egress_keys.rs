//! Checks that an egress has the keys of its type, and no others.

use super::{DiagnosticCollector, EgressConfig, EgressType};

pub(super) fn check_egress_keys(pointer: &str, egress: &EgressConfig, collector: &mut DiagnosticCollector) {
    // If `type` is invalid, the required keys are unknown.
    if collector.get_span(&format!("{pointer}/type")).is_none() {
        return;
    }
    let kafka_keys = [
        ("topic", egress.topic.is_some()),
        ("kind", egress.kind.is_some()),
        ("key", egress.key.is_some()),
        ("headers", egress.headers.is_some()),
    ];
    let search_keys = [
        ("index", egress.index.is_some()),
        ("mapping", egress.mapping.is_some()),
        ("settings", egress.settings.is_some()),
    ];
    let http_keys = [
        ("path", egress.path.is_some()),
        ("method", egress.method.is_some()),
        ("timeout", egress.timeout.is_some()),
        ("concurrency", egress.concurrency.is_some()),
        ("retry", egress.retry.is_some()),
    ];
    let is_kafka = egress.r#type == EgressType::Kafka;
    let is_search = matches!(egress.r#type, EgressType::Opensearch | EgressType::Elasticsearch);
    if is_kafka && egress.topic.is_none() {
        collector.add_missing_key(pointer, "topic");
    } else if is_search && egress.index.is_none() {
        collector.add_missing_key(pointer, "index");
    }
    let key_groups = [
        (is_kafka, "a `kafka`", &kafka_keys[..]),
        (is_search, "an `opensearch` or `elasticsearch`", &search_keys),
        (egress.r#type == EgressType::Http, "an `http`", &http_keys),
    ];
    for (_, type_name, keys) in key_groups.into_iter().filter(|(is_allowed, ..)| !is_allowed) {
        for (key, _) in keys.iter().filter(|(_, is_set)| *is_set) {
            let message = format!("only {type_name} egress takes `{key}`");
            collector.add_error(&format!("{pointer}/{key}"), message, "remove it, or change `type`");
        }
    }
}
