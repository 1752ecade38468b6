//! The benchmarks' baseline: a job's exactly-once traffic through librdkafka, with no JSON processing.
//!
//! `floor BOOTSTRAP GROUP INPUT OUTPUT KEEP_PERCENT OUTPUT_BYTES` forwards `KEEP_PERCENT` of the records,
//! each truncated to `OUTPUT_BYTES`, until it is killed.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use clap::Parser;
use millrace::broker::kafka::{KafkaBroker, KafkaSettings};
use millrace::broker::{Broker, GroupConfig, OffsetAndMetadata, PollItem, RebalanceEvent};
use millrace::model::{Record, TopicPartition};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const COMMIT_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Parser)]
struct FloorArguments {
    bootstrap_servers: String,
    group: String,
    input: String,
    output: String,
    keep_percent: f64,
    output_bytes: f64,
}

fn main() -> anyhow::Result<()> {
    let arguments = FloorArguments::parse();
    let broker = KafkaBroker::connect(KafkaSettings {
        bootstrap_servers: arguments.bootstrap_servers,
        properties: BTreeMap::new(),
        cluster: arguments.group.clone(),
        topic_defaults: Default::default(),
    })?;
    let topics = broker.describe_topics(&[&arguments.input, &arguments.output])?;
    let (inputs, outputs) = topics.split_at(1);
    let group_config =
        GroupConfig { group_id: &arguments.group, member_name: "floor", inputs, outputs, ..GroupConfig::default() };
    let mut session = broker.join_group(&group_config)?;

    let mut accumulated_percent = 0.0;
    loop {
        while let Some(RebalanceEvent::Assigned(assigned)) = session.consumer.poll_rebalance()? {
            let start_offsets = assigned
                .into_iter()
                .map(|(partition, committed)| (partition, committed.map_or(0, |committed| committed.offset)));
            session.consumer.assign(&start_offsets.collect::<Vec<_>>())?;
        }
        let mut next_offsets = vec![None; inputs[0].partition_count as usize];
        let batch_start = Instant::now();
        while batch_start.elapsed() < COMMIT_INTERVAL {
            let mut send_result = Ok(());
            session.consumer.poll(Duration::from_millis(5), 512, &mut |item| {
                let PollItem::Event(event) = item else {
                    return ControlFlow::Continue(());
                };
                next_offsets[event.partition as usize] = Some(event.offset + 1);
                accumulated_percent += arguments.keep_percent;
                while accumulated_percent >= 100.0 && send_result.is_ok() {
                    accumulated_percent -= 100.0;
                    let value =
                        event.record.value.map(|value| &value[..value.len().min(arguments.output_bytes as usize)]);
                    let partition = outputs[0].compute_partition(event.record.key, event.partition);
                    send_result = session.producer.send(0, partition, &Record { value, ..event.record });
                }
                ControlFlow::Continue(())
            })?;
            send_result?;
        }
        let offsets = (0..).zip(next_offsets).filter_map(|(index, offset)| {
            Some((
                TopicPartition::new(&arguments.input, index),
                OffsetAndMetadata { offset: offset?, metadata: "floor".to_owned() },
            ))
        });
        let offsets: Vec<_> = offsets.collect();
        if !offsets.is_empty() {
            session.producer.commit_transaction(&offsets)?;
        }
    }
}
