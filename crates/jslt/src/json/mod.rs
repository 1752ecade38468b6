//! Borrowed JSON: the value type, a validating parser that builds only a projection, and a writer.
//!
//! ```
//! use jslt::json::{self, Bump, Projection};
//!
//! let arena = Bump::new();
//! let only_id = Projection::key("id", Projection::full());
//! let event = json::parse(br#"{"id": 1.50, "rest": [1, 2]}"#, &arena, &only_id, 500).unwrap();
//! assert_eq!(event.to_string(), r#"{"id":1.50}"#);
//! ```

mod members;
mod parser;
mod projection;
mod value;
mod writer;

pub use bumpalo::Bump;
pub use members::dedupe;
pub use parser::{DEFAULT_MAX_DEPTH, JsonParseError, JsonParseErrorKind, MAX_DEPTH, parse};
pub use projection::Projection;
pub use value::{JsonValue, ObjectMember};
pub use writer::{write, write_string};

pub(crate) use members::{find_member, keys_equal};
