//! Tests with a running server. The Kafka tests run only with `--ignored`, and need the broker address in
//! `MILLRACE_TEST_KAFKA`.

/// Generates an embedded test and a Kafka test for each function, which takes a [`support::Backend`].
macro_rules! on_both_brokers {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use crate::served::support::Backend;

            #[test]
            fn embedded() {
                super::$name(Backend::Embedded);
            }

            #[test]
            #[ignore = "needs Kafka"]
            fn kafka() {
                super::$name(Backend::Kafka);
            }
        }
    )+};
}

pub mod api;
pub mod dead_letters;
pub mod failover;
pub mod http;
pub mod management;
pub mod monitoring;
pub mod processing;
pub mod search;
pub mod security;
pub mod state;
pub mod support;
