//! Recognizes the internal topics of Kafka and of Millrace clusters by name.

/// Each cluster has a topic `<cluster>.<suffix>` for each of these.
pub const CLUSTER_TOPIC_SUFFIXES: [&str; 3] = ["registry", "positions", "status"];

/// Returns `local_cluster` and the names of all Millrace clusters whose internal topics are in `topics`.
pub fn find_cluster_names<'a>(local_cluster: &'a str, topics: &'a [(String, i32)]) -> Vec<&'a str> {
    let list_prefixes = |suffix| (topics.iter()).filter_map(move |(name, _)| name.strip_suffix(suffix));
    let others = list_prefixes(".positions").filter(|name| list_prefixes(".registry").any(|prefix| prefix == *name));
    others.chain([local_cluster]).collect()
}

/// A job's internal topics are `<cluster>.<app>.<8 hex digits>.<purpose>`. Only the pattern is checked,
/// because they briefly outlive a deleted app.
pub fn is_internal_topic(clusters: &[&str], topic: &str) -> bool {
    let is_job_id = |part: &str| part.len() == 8 && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_job_topic =
        |rest: &str| (rest.rsplit_once('.')).is_some_and(|(job, _)| job.split('.').skip(1).any(is_job_id));
    topic.starts_with("__")
        || topic.split_once('.').is_some_and(|(cluster, rest)| {
            clusters.contains(&cluster) && (CLUSTER_TOPIC_SUFFIXES.contains(&rest) || is_job_topic(rest))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_cluster_and_broker_topics_are_internal() {
        let cases = [
            ("__consumer_offsets", true),
            ("prod.registry", true),
            ("prod.dba.orders.0a1b2c3d.0.changelog", true),
            ("prod.orders.0a1b2c3d.outbox", true),
            ("prod.orders", false),
            ("prod.orders.20260507", false),
            ("prod.20260507.orders", false),
            ("test.positions", true),
            ("test.registry", true),
            ("test.status", true),
            ("test.a.0a1b2c3d.outbox", true),
            ("trades.positions", false),
            ("trades.status", false),
        ];
        let topics = cases.map(|(name, _)| (name.to_owned(), 1));
        let clusters = find_cluster_names("prod", &topics);
        for (name, expected) in cases {
            assert_eq!(is_internal_topic(&clusters, name), expected, "{name}");
        }
    }
}
