//! Tests through the `management-cli` binary, a module per topic.

mod anonymize;
mod authoring;
mod contexts;
mod golden;
mod ingress_config;
mod languages;
mod layers;
mod limits;
mod links;
mod local_app;
mod program;
mod run;
mod served;
mod usage;
mod validate;
