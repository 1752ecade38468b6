//! Commands that manage apps, jobs, topics and the server.

pub mod access;
pub mod apps;
pub mod console;
pub mod deploy;
pub mod diff;
pub mod documented_commands;
pub mod kafka_commands;
pub mod lifecycle;
pub mod tap;
pub mod terminal_escaping;
