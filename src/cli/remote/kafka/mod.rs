//! `kafka`: manages topics and their records through the server.

mod batch_queue;
mod consumer;
mod envelope;
mod producer;

use clap::Subcommand;
use serde::de::IgnoredAny;

use self::consumer::ConsumerArgs;
pub use self::consumer::print_lines;
pub use self::producer::JSON_EXPANSION_FACTOR;
use self::producer::ProducerArgs;
use super::client::ApiClient;
use super::display::{format_count, print_if_json, print_json, print_table};
use crate::api::{CreateTopicQuery, CreateTopicResponse, TopicList, TopicQuery, paths};
use crate::cli::{OutputFormat, print_stderr};

#[derive(Subcommand)]
pub enum KafkaCommand {
    /// Send a file of events to a topic
    ProducerJson(ProducerArgs),
    /// Print a topic's events, one per line
    ConsumerJson(ConsumerArgs),
    /// List, create and delete topics
    Topics {
        #[command(subcommand)]
        command: Option<TopicsCommand>,
    },
}

#[derive(Subcommand)]
pub enum TopicsCommand {
    /// List the topics
    List {
        /// Show the internal topics too
        #[arg(long)]
        all: bool,
    },
    /// Create a topic, unless it exists
    Create {
        /// The topic's name
        #[arg(long)]
        topic: String,
        /// The partition count [default: the server's `topics.partitions`]
        #[arg(long, value_name = "COUNT")]
        partitions: Option<i32>,
    },
    /// Delete a topic and all its events
    Delete {
        /// The topic's name
        #[arg(long)]
        topic: String,
    },
}

impl KafkaCommand {
    pub fn run(self, output: OutputFormat) -> anyhow::Result<()> {
        match self {
            Self::ProducerJson(arguments) => arguments.run(),
            Self::ConsumerJson(arguments) => arguments.run(),
            Self::Topics { command } => {
                let command = command.unwrap_or(TopicsCommand::List { all: false });
                command.run(&ApiClient::discover()?, output)
            }
        }
    }
}

impl TopicsCommand {
    fn run(self, client: &ApiClient, output: OutputFormat) -> anyhow::Result<()> {
        match self {
            Self::List { all } => {
                let mut list: TopicList = client.get(paths::TOPICS_LIST, &())?;
                list.topics.retain(|topic| all || !topic.internal);
                if output == OutputFormat::Json {
                    return print_json(&list);
                }
                let rows = list.topics.into_iter().map(|topic| [topic.name, topic.partitions.to_string()]);
                print_table(&["TOPIC", "PARTITIONS"], rows)
            }
            Self::Create { topic, partitions } => {
                let response = create_topic(client, &CreateTopicQuery { topic, partitions, implicit: false })?;
                if !response.created {
                    print_stderr(format_args!("Topic {:?} already exists.", response.topic.name));
                }
                print_if_json(output, &response)
            }
            Self::Delete { topic } => {
                let query = TopicQuery { topic };
                client.post::<IgnoredAny>(paths::TOPICS_DELETE, &query)?;
                print_stderr(format_args!("Deleted topic {:?}.", query.topic));
                Ok(())
            }
        }
    }
}

/// Creates a topic if it is missing, and prints a message if it did.
pub fn create_topic(client: &ApiClient, query: &CreateTopicQuery) -> anyhow::Result<CreateTopicResponse> {
    let response: CreateTopicResponse = client.post(paths::TOPICS_CREATE, query)?;
    if response.created {
        let partitions = format_count(response.topic.partition_count as u64, "partition");
        print_stderr(format_args!("Created topic {:?} with {partitions}.", query.topic));
    }
    Ok(response)
}
