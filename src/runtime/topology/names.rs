//! The names of a job's consumer groups and internal topics.

use crate::registry::App;

pub struct InternalNames {
    /// `<cluster>.<app name>.<first 8 digits of the app id>`
    prefix: String,
}

impl InternalNames {
    pub fn new(cluster: &str, app: &App) -> Self {
        let prefix = format!("{cluster}.{}.{}", app.name, &app.id[..8]);
        Self { prefix }
    }

    pub fn ingest_group(&self) -> String {
        self.prefix.clone()
    }

    pub fn aggregate_group(&self) -> String {
        format!("{}.contexts", self.prefix)
    }

    pub fn outbox_group(&self) -> String {
        format!("{}.outbox", self.prefix)
    }

    pub fn retry_group(&self, delay_ms: i64) -> String {
        format!("{}.retry-{}", self.prefix, format_delay(delay_ms))
    }

    pub fn replay_group(&self) -> String {
        format!("{}.replays", self.prefix)
    }

    /// The prefix of all internal topics of the job. An app name may contain `/`; a topic name may not.
    pub fn topic_prefix(&self) -> String {
        format!("{}.", self.prefix.replace('/', "."))
    }

    pub fn repartition_topic(&self, generation: u32) -> String {
        format!("{}{generation:x}.repartition", self.topic_prefix())
    }

    pub fn changelog_topic(&self, generation: u32) -> String {
        format!("{}{generation:x}.changelog", self.topic_prefix())
    }

    pub fn outbox_topic(&self) -> String {
        format!("{}outbox", self.topic_prefix())
    }

    pub fn retry_topic(&self, delay_ms: i64) -> String {
        format!("{}retry-{}", self.topic_prefix(), format_delay(delay_ms))
    }

    pub fn replay_commands_topic(&self) -> String {
        format!("{}replays", self.topic_prefix())
    }

    pub fn resolutions_topic(&self) -> String {
        format!("{}resolutions", self.topic_prefix())
    }
}

/// Formats `delay_ms` in the largest unit that divides it, such as `90s` or `2h`.
fn format_delay(delay_ms: i64) -> String {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
    let unit = units.into_iter().find(|(unit_ms, _)| delay_ms % unit_ms == 0);
    let (unit_ms, suffix) = unit.unwrap_or((1, "ms"));
    format!("{}{suffix}", delay_ms / unit_ms)
}
