//! The state stores that hold summaries, and savepoint files.
//!
//! The changelog topic is the source of truth. Each of its partitions is cached in a [`StateStore`] on the
//! server that owns the partition, and [`StateManager`] restores those stores.

mod key_index;
mod manager;
pub(crate) mod page_file;
pub mod savepoint;
pub mod sqlite;
mod store;

pub use manager::StateManager;
pub use store::{DeadlineExtractor, StateStore};
