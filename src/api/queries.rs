//! Query parameters of requests. Most are also the flags of a CLI command.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

#[derive(clap::Args, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct NameQuery {
    /// The app's name
    #[arg(long)]
    pub name: String,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct VersionQuery {
    /// The app's name
    pub name: String,
    /// The version number
    pub version: Option<u32>,
}

#[derive(clap::Args, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct ApplyQuery {
    /// The app's name
    #[arg(long)]
    pub name: String,
    /// Validate the app and report what would change, without changing anything
    #[arg(long)]
    #[serde(default)]
    pub dry_run: bool,
    /// Drop the summaries of operations that were removed or whose correlation changed
    #[arg(long)]
    #[serde(default)]
    pub drop_state: bool,
}

#[derive(clap::Args, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct DiffQuery {
    /// The app's name
    #[arg(long)]
    pub name: String,
    /// The number of most recent events to compare, up to 100000 [default: 1000]
    #[arg(long, value_name = "COUNT")]
    pub last: Option<usize>,
}

#[derive(clap::Args, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct DeployQuery {
    /// The app's name
    #[arg(long)]
    pub name: String,
    /// The version to run
    #[arg(skip)]
    pub version: Option<u32>,
    /// Drop the summaries of operations that were removed or whose correlation changed
    #[arg(long)]
    #[serde(default)]
    pub drop_state: bool,
}

#[derive(clap::Args, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct SavepointQuery {
    /// The app's name [default: every app whose job is not canceled]
    #[arg(long)]
    pub name: Option<String>,
    /// Cancel the job exactly at the savepoint
    #[arg(long)]
    #[serde(default)]
    pub cancel_job: bool,
}

#[derive(clap::Args, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct RestoreQuery {
    /// The app's name
    #[arg(long)]
    pub name: String,
    /// The savepoint file, inside the server's `savepointDirectory`
    #[arg(long)]
    #[param(value_type = String)]
    pub location: PathBuf,
    /// Where to start in topics that were recreated since the savepoint; same values as for `reset`
    #[arg(long, value_name = "PLACE")]
    pub to: Option<String>,
    /// Drop the summaries of operations that were removed or whose correlation changed
    #[arg(long)]
    #[serde(default)]
    pub drop_state: bool,
}

#[derive(clap::Args, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct ResetQuery {
    /// The app's name
    #[arg(long)]
    pub name: String,
    /// Where to read from: `earliest`, `latest`, or a timestamp in ISO 8601 or epoch milliseconds
    #[arg(long, value_name = "PLACE")]
    pub to: Option<String>,
    /// Drop all summaries
    #[arg(long)]
    #[serde(default)]
    pub drop_state: bool,
    /// Report what would change, without changing anything
    #[arg(long)]
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(clap::Args, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct ResumeQuery {
    /// The app's name
    #[arg(long)]
    pub name: String,
    /// Skip the event that canceled the job
    #[arg(long)]
    #[serde(default)]
    pub skip_failed: bool,
}

#[derive(clap::Args, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct TapQuery {
    /// The app's name
    #[arg(long)]
    pub name: String,
    /// The uid of the ingress, operation or egress to sample
    #[arg(long)]
    pub uid: String,
    /// The maximum number of samples per second, up to 1000 [default: 10]
    #[arg(long, value_name = "COUNT")]
    pub rate: Option<u32>,
    /// Stop after this many samples
    #[arg(long, value_name = "COUNT")]
    pub max_messages: Option<u64>,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct TopicQuery {
    /// The topic's name
    pub topic: String,
}

#[derive(Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct CreateTopicQuery {
    /// The topic's name
    pub topic: String,
    /// The partition count [default: the server's `topics.partitions`]
    pub partitions: Option<i32>,
    /// Set by producers: the topic is then created only if `topics.create` allows it
    #[serde(default)]
    pub implicit: bool,
}

#[derive(clap::Args, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct ConsumeQuery {
    /// The topic to read; the command waits if it does not exist yet
    #[arg(long)]
    pub topic: String,
    /// Start at the earliest offset instead of the latest
    #[arg(long)]
    #[serde(default)]
    pub from_beginning: bool,
    /// Read from the earliest offset to the current end offset, then exit
    #[arg(long)]
    #[serde(default)]
    pub until_end: bool,
    /// Stop after this many events
    #[arg(long, value_name = "COUNT")]
    pub max_messages: Option<u64>,
}
