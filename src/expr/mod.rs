//! `Expression`: a JSLT, jq or JSONPath script, evaluated as a selector, a transformer or a key.

pub mod anonymize;
mod bounded_projection;
mod compile_error;
mod decimal;
mod jq;
mod jslt_expression;
pub mod jsonpath;
pub mod kafka;
pub mod limiter;
mod regex_cache;
mod script;

use jslt::json::{self, Bump, JsonValue, Projection};

use crate::app_config::{Diagnostic, Diagnostics, SourceFile};
use crate::model::Limits;
use jslt_expression::JsltExpression;
pub use script::{ImportLoader, Script};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    #[default]
    Jslt,
    Jq,
    Jsonpath,
}

/// A compiled script. It can be shared between threads.
#[derive(Debug)]
pub enum Expression {
    Jslt(JsltExpression),
    Jq(jq::JqProgram, Script),
    Jsonpath(jsonpath::JsonPath, Script),
}

/// The arena, variables and limits of one evaluation.
#[derive(Clone, Copy)]
pub struct EvalContext<'a> {
    pub arena: &'a Bump,
    /// Ordered like the names that were passed to [`Expression::compile`].
    pub variables: &'a [JsonValue<'a>],
    pub limits: &'a Limits,
}

/// The error of a script on one input, with its location in the app's files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExpressionError {
    pub kind: ExpressionErrorKind,
    pub file: String,
    pub line: usize,
    /// Never contains input data.
    pub message: String,
    /// May contain input data.
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ExpressionErrorKind {
    Script(jslt::EvalErrorKind),
    NullResult,
    NotOneResult,
    NothingToAnonymize,
}

pub type ExpressionResult<T> = Result<T, Box<ExpressionError>>;

impl Expression {
    /// `variables` are the names that the script may read, without `$`.
    pub fn compile(
        language: Language,
        script: Script,
        variables: &[&str],
        imports: ImportLoader,
    ) -> Result<Self, Box<Diagnostic>> {
        match language {
            Language::Jslt => JsltExpression::compile(script, variables, imports).map(Self::Jslt),
            Language::Jq => match jq::JqProgram::compile(&script.text, variables) {
                Ok(program) => Ok(Self::Jq(program, script)),
                Err(error) => Err(script.locate_compile_error(error)),
            },
            Language::Jsonpath => match jsonpath::JsonPath::compile(&script.text) {
                Ok(path) => Ok(Self::Jsonpath(path, script)),
                Err(error) => Err(script.locate_compile_error(error)),
            },
        }
    }

    /// The parts of the input that [`Self::evaluate`] can read.
    pub fn projection(&self) -> &Projection {
        match self {
            Self::Jslt(jslt) => jslt.program.projection(),
            Self::Jq(program, _) => program.projection(),
            Self::Jsonpath(path, _) => path.projection(),
        }
    }

    /// The parts of the input that [`Self::matches`] can read.
    pub fn selector_projection(&self) -> &Projection {
        match self {
            Self::Jsonpath(path, _) => path.selector_projection(),
            _ => self.projection(),
        }
    }

    /// The parts of the variable `name` that the script can read, or `None` if it is unused.
    pub fn variable_projection(&self, name: &str) -> Option<&Projection> {
        match self {
            Self::Jslt(jslt) => jslt.program.variable_projection(name),
            Self::Jq(program, _) => program.variable_projection(name),
            Self::Jsonpath(..) => None,
        }
    }

    fn script(&self) -> &Script {
        match self {
            Self::Jslt(jslt) => &jslt.script,
            Self::Jq(_, script) | Self::Jsonpath(_, script) => script,
        }
    }

    /// Evaluates the script as a selector.
    #[inline]
    pub fn matches<'a>(&'a self, input: JsonValue<'a>, context: &EvalContext<'a>) -> ExpressionResult<bool> {
        match self {
            Self::Jslt(jslt) => Ok(jslt.evaluate(input, context)?.is_truthy()),
            Self::Jq(program, script) => script.locate_runtime_error(program.matches(input, context)),
            Self::Jsonpath(path, script) => script.locate_runtime_error(path.matches(input, context.limits)),
        }
    }

    /// Returns all results, including `null`.
    #[inline]
    pub fn evaluate<'a>(
        &'a self,
        input: JsonValue<'a>,
        context: &EvalContext<'a>,
    ) -> ExpressionResult<&'a [JsonValue<'a>]> {
        match self {
            Self::Jslt(jslt) => Ok(std::slice::from_ref(context.arena.alloc(jslt.evaluate(input, context)?))),
            Self::Jq(program, script) => script.locate_runtime_error(program.evaluate(input, context)),
            Self::Jsonpath(path, script) => script.locate_runtime_error(path.evaluate(input, context)),
        }
    }

    /// Evaluates the script as a transformer. `null` is an error, or a mistyped path would drop events silently.
    #[inline]
    pub fn transform<'a>(
        &'a self,
        input: JsonValue<'a>,
        context: &EvalContext<'a>,
    ) -> ExpressionResult<&'a [JsonValue<'a>]> {
        let results = self.evaluate(input, context)?;
        if results.iter().any(JsonValue::is_null) {
            let message = "the result is null; check the script's paths, or leave such events out with a selector";
            return Err(self.script().build_runtime_error(ExpressionErrorKind::NullResult, 0, message.into(), None));
        }
        Ok(results)
    }

    /// Like [`Self::transform`], but fails unless there is exactly one result.
    pub fn evaluate_single<'a>(
        &'a self,
        input: JsonValue<'a>,
        context: &EvalContext<'a>,
    ) -> ExpressionResult<JsonValue<'a>> {
        match self.transform(input, context)? {
            [value] => Ok(*value),
            results => {
                let message = format!("expected exactly one value, but the script returned {}", results.len());
                Err(self.script().build_runtime_error(ExpressionErrorKind::NotOneResult, 0, message, None))
            }
        }
    }

    /// Evaluates the script as a key or id. A string result is used as is, and any other value as JSON.
    #[inline]
    pub fn evaluate_key<'a>(
        &'a self,
        input: JsonValue<'a>,
        context: &EvalContext<'a>,
        scratch: &mut Vec<u8>,
    ) -> ExpressionResult<&'a str> {
        Ok(match self.evaluate_single(input, context)? {
            JsonValue::String(text) => text,
            other => {
                scratch.clear();
                json::write(other, scratch);
                context.arena.alloc_str(str::from_utf8(scratch).expect("JSON is text"))
            }
        })
    }

    /// Compiles JSLT from outside an app, such as a flag's value. `name` is its file name in errors.
    pub fn compile_standalone(name: &str, source: &str) -> Result<Self, Diagnostics> {
        let no_imports = |_: &str, _: &str| Err("only an app's scripts can import files".to_owned());
        let script = Script::file(SourceFile::new(name, source));
        Self::compile(Language::Jslt, script, &[], &no_imports).map_err(|diagnostic| (*diagnostic).into())
    }
}

#[cfg(test)]
mod tests;
