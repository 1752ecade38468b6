//! The JSLT query and transformation language, compiled once and evaluated over borrowed JSON.
//!
//! ```
//! use jslt::json::{self, Bump};
//! use jslt::{CompileOptions, EvalLimits, JsltProgram};
//!
//! let source = r#"{"total": sum([for (.items) .price])}"#;
//! let program = JsltProgram::compile(source, &CompileOptions::default())?;
//!
//! // Reset and reuse the arena between events to avoid allocations.
//! let arena = Bump::new();
//! let event = br#"{"items": [{"price": 2}, {"price": 3}]}"#;
//! let input = json::parse(event, &arena, program.projection(), json::DEFAULT_MAX_DEPTH)?;
//! let output = program.evaluate(input, &[], &arena, &EvalLimits::default())?;
//! assert_eq!(output.to_string(), r#"{"total":5}"#);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![deny(unsafe_code)]

mod builtins;
#[allow(unsafe_code)]
mod code_arena;
mod compile;
mod error;
mod eval;
mod ir;
pub mod json;
mod program;
mod projection_analysis;
mod regex;
mod syntax;
mod time;

pub use error::{EvalErrorKind, JsltCompileError, JsltRuntimeError, ScriptSource, SourceLocation};
pub use program::{CompileOptions, EvalLimits, ImportResolver, JsltProgram};
