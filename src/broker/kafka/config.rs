//! Builds each client's librdkafka configuration: defaults, then user properties, then required properties.

use std::collections::BTreeMap;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;

use super::KafkaSettings;
use crate::model::Topic;

type PropertyTable = &'static [(&'static str, &'static str)];

const COMMON_DEFAULTS: PropertyTable = &[
    ("client.id", "millrace"),
    ("ssl.ca.location", "probe"),
    ("topic.metadata.refresh.interval.ms", "20000"),
    ("reconnect.backoff.max.ms", "2000"),
    ("retry.backoff.ms", "20"),
    ("socket.nagle.disable", "true"),
    ("enable.metrics.push", "false"),
];

// Small fetches fit in the CPU cache, so they are faster and use less memory than large ones.
const CONSUMER_DEFAULTS: PropertyTable = &[
    ("fetch.max.bytes", "1048576"),
    ("max.partition.fetch.bytes", "262144"),
    ("queued.max.messages.kbytes", "4096"),
    ("fetch.queue.backoff.ms", "1"),
    ("fetch.error.backoff.ms", "100"),
    ("session.timeout.ms", "6000"),
    ("heartbeat.interval.ms", "1000"),
];

const CONSUMER_REQUIRED: PropertyTable = &[
    ("isolation.level", "read_committed"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("enable.partition.eof", "true"),
    ("group.protocol", "classic"),
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("allow.auto.create.topics", "false"),
];

// A flush overrides `linger.ms`, so it adds no latency.
const PRODUCER_DEFAULTS: PropertyTable = &[("compression.type", "lz4"), ("linger.ms", "50")];

const PRODUCER_REQUIRED: PropertyTable = &[
    ("enable.idempotence", "true"),
    ("acks", "all"),
    ("delivery.report.only.error", "true"),
    ("allow.auto.create.topics", "false"),
];

/// Properties that are set per client, or are aliases of required properties.
const RESERVED_PROPERTIES: &[&str] = &[
    "bootstrap.servers",
    "metadata.broker.list",
    "group.id",
    "group.instance.id",
    "transactional.id",
    "request.required.acks",
    "auto.commit.enable",
    "partitioner",
    "message.max.bytes",
];

/// A crashed worker's open transaction blocks the partition's next owner this long, plus up to ten seconds.
const TRANSACTION_TIMEOUT_MS: &str = "4000";
const STATISTICS_INTERVAL_PROPERTY: &str = "statistics.interval.ms";
const DELIVERY_TIMEOUT_MS: &str = "8000";
const DEFAULT_BATCH_BYTES: usize = 256 << 10;
const MAX_QUEUE_BYTES: usize = 16 << 20;

/// Rejects unknown properties and those that would break the processing guarantee. Errors omit all values.
pub fn validate_client_properties(properties: &BTreeMap<String, String>) -> Result<(), String> {
    for (key, value) in properties {
        let mut required = CONSUMER_REQUIRED.iter().chain(PRODUCER_REQUIRED);
        let is_conflicting = match required.find(|(name, _)| name == key) {
            Some(("acks", _)) if value == "-1" => false,
            Some((_, required_value)) => !value.eq_ignore_ascii_case(required_value),
            None => RESERVED_PROPERTIES.contains(&key.as_str()),
        };
        if is_conflicting {
            return Err(format!(
                "the Kafka property {key:?} is set by the server to keep its processing guarantee; remove it"
            ));
        }
        if let Err(error) = ClientConfig::new().set(key, value).create_native_config() {
            let cause = match error {
                KafkaError::ClientConfig(_, cause, ..) if value.is_empty() => cause,
                KafkaError::ClientConfig(_, cause, ..) => cause.replace(&format!("\"{value}\""), "(hidden)"),
                _ => "it contains a NUL byte".to_owned(),
            };
            return Err(format!(
                "the Kafka property {key:?} cannot be used: {cause}; see librdkafka's CONFIGURATION.md"
            ));
        }
    }
    Ok(())
}

fn build_client_config(settings: &KafkaSettings, defaults: &[(&str, &str)], required: PropertyTable) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set_log_level(RDKafkaLogLevel::Warning);
    for (key, value) in COMMON_DEFAULTS.iter().chain(defaults) {
        config.set(*key, *value);
    }
    for (key, value) in &settings.properties {
        // Remove the default's alias: if both names are set, librdkafka uses either.
        match key.as_str() {
            "compression.codec" => config.remove("compression.type"),
            "queue.buffering.max.ms" => config.remove("linger.ms"),
            "fetch.message.max.bytes" => config.remove("max.partition.fetch.bytes"),
            "delivery.timeout.ms" => config.remove("message.timeout.ms"),
            _ => &mut config,
        }
        .set(key, value);
    }
    for (key, value) in required {
        config.set(*key, *value);
    }
    config.set("bootstrap.servers", &settings.bootstrap_servers);
    config.remove(STATISTICS_INTERVAL_PROPERTY);
    config
}

/// Only for a worker's clients: reports accumulate in a client that is not polled continuously.
pub fn enable_statistics(mut config: ClientConfig) -> ClientConfig {
    config.set(STATISTICS_INTERVAL_PROPERTY, "10000");
    config
}

pub fn build_admin_config(settings: &KafkaSettings) -> ClientConfig {
    // 8 is `RD_KAFKA_EVENT_ERROR`, which queues connection errors for `drain_connection_errors`.
    let mut config =
        build_client_config(settings, &[], &[("allow.auto.create.topics", "false"), ("enabled_events", "8")]);
    config.set_log_level(RDKafkaLogLevel::Emerg);
    config
}

/// `fetch_wait_ms` bounds how long the consumer takes to detect the end of a partition.
pub fn build_consumer_config(settings: &KafkaSettings, group: &str, fetch_wait_ms: &str) -> ClientConfig {
    let defaults = [CONSUMER_DEFAULTS, &[("fetch.wait.max.ms", fetch_wait_ms)]].concat();
    let mut config = build_client_config(settings, &defaults, CONSUMER_REQUIRED);
    config.set("group.id", group);
    config
}

pub fn build_producer_config(
    settings: &KafkaSettings,
    topics: &[Topic],
    transactional_id: Option<&str>,
) -> ClientConfig {
    let record_size_limits = || topics.iter().map(|topic| topic.max_record_bytes);
    let max_record_bytes = record_size_limits().max().unwrap_or(0).clamp(1_000_000, 1_000_000_000);
    let queue_kbytes = (MAX_QUEUE_BYTES.max(max_record_bytes) / 1024 + 1).to_string();
    let timeout = match transactional_id {
        Some(_) => ("transaction.timeout.ms", TRANSACTION_TIMEOUT_MS),
        None => ("message.timeout.ms", DELIVERY_TIMEOUT_MS),
    };
    let defaults = [PRODUCER_DEFAULTS, &[("queue.buffering.max.kbytes", &queue_kbytes), timeout]].concat();
    let mut config = build_client_config(settings, &defaults, PRODUCER_REQUIRED);

    // librdkafka cannot split a batch that exceeds a topic's `max.message.bytes`.
    let configured_batch_bytes = config.get("batch.size").and_then(|size| size.parse().ok());
    let batch_bytes =
        record_size_limits().fold(configured_batch_bytes.unwrap_or(DEFAULT_BATCH_BYTES), usize::min).max(1);
    config.set("batch.size", batch_bytes.to_string()).set("message.max.bytes", max_record_bytes.to_string());
    if let Some(id) = transactional_id {
        config.set("transactional.id", id);
    }
    config
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn validation_errors_omit_property_values() {
        for (key, value, expected_error) in [
            ("linger.ms", "5", None),
            ("acks", "-1", None),
            ("isolation.level", "read_committed", None),
            ("sasl.password", "hunter2", None),
            ("acks", "1", Some("guarantee")),
            ("isolation.level", "read_uncommitted", Some("guarantee")),
            ("transactional.id", "hunter2", Some("guarantee")),
            ("sasl.pasword", "hunter2", Some("No such configuration property")),
            ("security.protocol", "hunter2", Some("Invalid value")),
        ] {
            let result = validate_client_properties(&BTreeMap::from([(key.into(), value.into())]));
            match expected_error {
                None => assert_eq!(result, Ok(())),
                Some(cause) => {
                    let message = result.unwrap_err();
                    assert!(message.contains(key) && message.contains(cause), "{message}");
                    assert!(!message.contains("hunter2"), "{message}");
                }
            }
        }
    }

    #[test]
    fn the_default_build_has_every_codec_and_tls() {
        let config = ClientConfig::new().create_native_config().unwrap();
        let features = config.get("builtin.features").unwrap();
        for feature in ["gzip", "snappy", "lz4", "zstd", "ssl", "sasl_scram", "sasl_oauthbearer"] {
            assert!(features.split(',').any(|name| name == feature), "{feature} in {features}");
        }
    }
}
