//! Kafka authentication and ACLs, and the security of the API.

mod acls;
mod api;
mod kafka_authentication;
mod oauth;
pub mod secured;
