//! Contract tests of both brokers. The Kafka tests need `MILLRACE_TEST_KAFKA`, which `scripts/services` prints.

mod embedded;
mod groups;
mod kafka;
mod registry;
mod state_restore;
mod support;
mod topics;
