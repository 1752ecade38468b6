//! The server's validated configuration: flags override the configuration file, and secrets are resolved.

mod client_properties;
mod endpoint;
mod file;
mod http;
mod pem;
mod schema_registry;
mod search;
mod secret;
mod tls;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};

use self::client_properties::KafkaProperties;
use self::file::{ConnectionSection, KafkaConnectionSection, ServerConfigFile};
pub use self::secret::Secret;
pub use self::tls::{TlsConfig, read_certificates};
use crate::api::{MAX_PARTITIONS, Role};
use crate::broker::kafka::{list_security_warnings, validate_properties};
use crate::http_client::schema_registry::SchemaResolver;
use crate::model::{Limits, Retention, TopicDefaults};
use crate::sink::search::SearchConnections;
use crate::telemetry::traces::Tracer;

const DEFAULT_LISTEN: &str = "127.0.0.1:8420";
const DEFAULT_CLUSTER: &str = "millrace";

/// The flags of `server` that override the configuration file.
#[derive(clap::Args)]
pub struct ServerFlags {
    /// The address that the API listens on; port 0 picks a free port [default: 127.0.0.1:8420]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// The Kafka brokers; without them, topics are embedded in the server
    #[arg(long, value_name = "HOST:PORT,...")]
    bootstrap_servers: Option<String>,
    /// Kafka client properties, for librdkafka or for Java
    #[arg(long, value_name = "FILE")]
    kafka_config: Option<PathBuf>,
    /// Servers with the same cluster name and Kafka share their apps and partitions [default: millrace]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// The server's configuration, as JSON; flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The URL of the OpenSearch or Elasticsearch that search egresses write to
    #[arg(long, value_name = "URL")]
    opensearch_url: Option<String>,
    /// A stable id, unique in the cluster; enables static membership, so a quick restart causes no rebalance
    #[arg(long, value_name = "ID")]
    instance_id: Option<String>,
    /// A collector that accepts spans by OTLP over HTTP, such as http://localhost:4318
    #[arg(long, value_name = "URL")]
    otlp_endpoint: Option<String>,
    /// The sampling ratio, from 0 to 1, for events without a `traceparent` header
    #[arg(long, value_name = "SHARE", default_value_t = 0.001, requires = "otlp_endpoint")]
    trace_ratio: f64,
}

pub struct ServerConfig {
    pub cluster: String,
    pub listen: String,
    pub instance_id: Option<String>,
    /// `None`: the API uses plain HTTP.
    pub tls: Option<TlsConfig>,
    /// `None`: the server uses the embedded broker.
    pub kafka: Option<KafkaConnectionConfig>,
    /// Additional Kafka clusters that only egresses write to, by connection name.
    pub remote_clusters: BTreeMap<String, KafkaConnectionConfig>,
    pub search: SearchConnections,
    pub http: crate::sink::http::HttpSinkConnections,
    pub schemas: SchemaResolver,
    pub tracer: Option<Arc<Tracer>>,
    pub topics: TopicDefaults,
    pub limits: Limits,
    pub hash_key: Option<Secret>,
    pub users: Vec<UserConfig>,
    /// `None`: `savepoints` in `$MILLRACE_HOME`.
    pub savepoint_directory: Option<PathBuf>,
    /// Ignored and insecure settings, to be logged at startup.
    pub warnings: Vec<String>,
}

/// Not `Debug`: properties hold passwords and keys.
pub struct KafkaConnectionConfig {
    pub bootstrap_servers: String,
    pub properties: KafkaProperties,
}

#[derive(Clone)]
pub struct UserConfig {
    pub name: String,
    pub role: Role,
    pub password: Secret,
}

impl ServerConfig {
    pub fn load(flags: &ServerFlags) -> anyhow::Result<Self> {
        let (file, config_directory) = match &flags.config {
            Some(path) => (ServerConfigFile::read(path)?, path.parent().unwrap_or(path)),
            None => (ServerConfigFile::default(), Path::new("")),
        };

        let cluster = flags.cluster.clone().or(file.cluster);
        let cluster = cluster.unwrap_or_else(|| DEFAULT_CLUSTER.into());
        // Dots are excluded so that one cluster's `<cluster>.` topic prefix cannot match another's topics.
        let is_name_char = |character: char| character.is_ascii_alphanumeric() || matches!(character, '-' | '_');
        ensure!(
            (1..=64).contains(&cluster.len()) && cluster.chars().all(is_name_char),
            "the cluster name {cluster:?} must be 1 to 64 letters, digits, `-` or `_`"
        );

        ensure!(
            flags.instance_id.iter().all(|id| (1..=64).contains(&id.len())
                && id.chars().all(|character| is_name_char(character) || character == '.')),
            "--instance-id must be 1 to 64 letters, digits, `.`, `-` or `_`"
        );
        check_limits(&file.limits)?;

        let (mut main_kafka, mut search, mut http) = (None, BTreeMap::new(), BTreeMap::new());
        let (mut remote_clusters, mut warnings) = (BTreeMap::new(), Vec::new());
        let mut registries = BTreeMap::new();
        for (name, connection) in file.connections {
            match connection {
                ConnectionSection::Kafka(section) if name == "kafka" => main_kafka = Some(section),
                ConnectionSection::Kafka(section) => {
                    let cluster = load_remote_cluster(section, config_directory, &mut warnings)
                        .with_context(|| format!("the connection {name:?}"))?;
                    remote_clusters.insert(name, cluster);
                }
                ConnectionSection::Search(section) => _ = search.insert(name, section),
                ConnectionSection::Http(section) => _ = http.insert(name, section),
                ConnectionSection::SchemaRegistry(section) => _ = registries.insert(name, section),
            }
        }
        let registry_name = main_kafka.as_ref().and_then(|section| section.schema_registry.clone());
        let hash_key = file.hash_key.map(|key| key.read_non_empty(config_directory));
        let listen = flags.listen.clone().or(file.listen);
        Ok(Self {
            tracer: start_tracer(flags, &cluster)?,
            cluster,
            listen: listen.unwrap_or_else(|| DEFAULT_LISTEN.into()),
            instance_id: flags.instance_id.clone(),
            tls: file.tls.map(|section| section.load(config_directory)).transpose()?,
            kafka: load_main_kafka(flags, main_kafka, config_directory, &mut warnings)?,
            remote_clusters,
            search: search::build_connections(
                search,
                flags.opensearch_url.as_deref(),
                config_directory,
                &mut warnings,
            )?,
            http: http::build_connections(http, config_directory, &mut warnings)?,
            schemas: schema_registry::select_registry(registries, registry_name, config_directory, &mut warnings)?,
            topics: load_topic_defaults(&file.topics, &file.limits)?,
            limits: file.limits,
            hash_key: hash_key.transpose().context("`hashKey`")?,
            users: load_users(file.users, config_directory)?,
            savepoint_directory: file.savepoint_directory.map(|path| config_directory.join(path)),
            warnings,
        })
    }
}

fn start_tracer(flags: &ServerFlags, cluster: &str) -> anyhow::Result<Option<Arc<Tracer>>> {
    let Some(endpoint) = &flags.otlp_endpoint else {
        return Ok(None);
    };
    let collector = endpoint::parse_url(endpoint.as_bytes()).filter(|url| !url.authority().contains('@'));
    let collector = collector.context(
        "--otlp-endpoint must be an address such as http://localhost:4318; credentials go in \
         OTEL_EXPORTER_OTLP_HEADERS",
    )?;
    let ratio = flags.trace_ratio;
    ensure!((0.0..=1.0).contains(&ratio), "--trace-ratio must be from 0 to 1");
    Ok(Some(Tracer::start(collector, ratio, cluster)?.into()))
}

fn check_limits(limits: &Limits) -> anyhow::Result<()> {
    // Kafka and the CLI's framing store a record's size in 32 bits.
    const MAX_BYTES: u64 = 512 << 20;
    for (key, value, max) in [
        ("eventBytes", limits.event_bytes as u64, MAX_BYTES),
        ("appBytes", limits.app_bytes as u64, MAX_BYTES),
        ("nesting", limits.nesting as u64, jslt::json::MAX_DEPTH as u64),
        ("steps", limits.steps, u64::MAX),
        ("callDepth", limits.call_depth as u64, u64::MAX),
        ("memoryBytes", limits.memory_bytes as u64, u64::MAX),
    ] {
        ensure!(value > 0, "`limits.{key}` is 0, which would reject everything; raise it or omit it");
        ensure!(value <= max, "`limits.{key}` can be at most {max}");
    }
    Ok(())
}

fn load_main_kafka(
    flags: &ServerFlags,
    connection: Option<KafkaConnectionSection>,
    config_directory: &Path,
    warnings: &mut Vec<String>,
) -> anyhow::Result<Option<KafkaConnectionConfig>> {
    if connection.is_none() && flags.bootstrap_servers.is_none() && flags.kafka_config.is_none() {
        return Ok(None);
    }
    let mut properties = resolve_properties(connection.unwrap_or_default(), config_directory, warnings)?;
    if let Some(path) = &flags.kafka_config {
        let java_properties = client_properties::read_properties(path)?;
        let translated = client_properties::translate_properties(java_properties, warnings);
        properties.extend(translated.with_context(|| path.display().to_string())?);
    }
    if let Some(brokers) = &flags.bootstrap_servers {
        properties.insert(client_properties::BOOTSTRAP_SERVERS_KEY.into(), brokers.clone());
    }
    let missing_brokers_message = "Kafka is configured but no brokers are named; pass \
         --bootstrap-servers=HOST:PORT, or remove the Kafka settings to use embedded topics";
    validate_connection(properties, missing_brokers_message, warnings).map(Some)
}

fn load_remote_cluster(
    section: KafkaConnectionSection,
    config_directory: &Path,
    warnings: &mut Vec<String>,
) -> anyhow::Result<KafkaConnectionConfig> {
    ensure!(
        section.schema_registry.is_none(),
        "only the connection \"kafka\" is consumed from, so only it accepts `schemaRegistry`"
    );
    let properties = resolve_properties(section, config_directory, warnings)?;
    validate_connection(properties, "`bootstrapServers` is missing", warnings)
}

/// Resolves secrets and returns librdkafka properties, including `bootstrap.servers`.
fn resolve_properties(
    connection: KafkaConnectionSection,
    config_directory: &Path,
    warnings: &mut Vec<String>,
) -> anyhow::Result<KafkaProperties> {
    let mut resolved = BTreeMap::new();
    for (key, value) in connection.properties {
        let text = value.read(config_directory).and_then(Secret::into_text);
        let text = text.with_context(|| format!("the Kafka property `{key}`"))?;
        resolved.insert(key, text);
    }
    let mut properties = client_properties::translate_properties(resolved, warnings)?;
    if let Some(brokers) = connection.bootstrap_servers {
        properties.insert(client_properties::BOOTSTRAP_SERVERS_KEY.into(), brokers);
    }
    Ok(properties)
}

fn validate_connection(
    mut properties: KafkaProperties,
    missing_brokers_message: &'static str,
    warnings: &mut Vec<String>,
) -> anyhow::Result<KafkaConnectionConfig> {
    let bootstrap_servers = (properties.remove(client_properties::BOOTSTRAP_SERVERS_KEY))
        .filter(|brokers| !brokers.trim().is_empty())
        .context(missing_brokers_message)?;
    validate_properties(&properties).map_err(anyhow::Error::msg)?;
    let insecure_settings = list_security_warnings(&bootstrap_servers, &properties).into_iter();
    warnings
        .extend(insecure_settings.map(|description| format!("the connection to {bootstrap_servers} {description}")));
    Ok(KafkaConnectionConfig { bootstrap_servers, properties })
}

fn load_topic_defaults(section: &file::TopicsSection, limits: &Limits) -> anyhow::Result<TopicDefaults> {
    for (key, count) in [("partitions", section.partitions), ("replicationFactor", section.replication_factor)] {
        ensure!(
            count.is_none_or(|count| (1..=MAX_PARTITIONS).contains(&count)),
            "`topics.{key}` must be from 1 to {MAX_PARTITIONS}"
        );
    }
    let retention =
        section.retention.as_ref().map(|duration| duration.to_duration().filter(|duration| !duration.is_zero()));
    ensure!(retention != Some(None), "`topics.retention`: it must be a duration above zero, such as \"12h\" or \"7d\"");
    Ok(TopicDefaults {
        auto_create: section.create.unwrap_or(true),
        partition_count: section.partitions,
        replication_factor: section.replication_factor,
        retention: retention.flatten().map_or(Retention::BrokerDefault, Retention::Limited),
        max_event_bytes: limits.event_bytes,
    })
}

fn load_users(sections: Vec<file::UserSection>, config_directory: &Path) -> anyhow::Result<Vec<UserConfig>> {
    let mut users: Vec<UserConfig> = Vec::new();
    for file::UserSection { name, role, password } in sections {
        ensure!(
            !name.is_empty() && !name.contains(':'),
            "a name in `users` is empty or contains a `:`, which Basic authentication does not allow"
        );
        ensure!(users.iter().all(|user| user.name != name), "the user {name:?} is in `users` twice");
        let password = password.read_non_empty(config_directory);
        let password = password.with_context(|| format!("the password of user {name:?}"))?;
        users.push(UserConfig { name, role, password });
    }
    Ok(users)
}
