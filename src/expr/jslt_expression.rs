//! Adapts JSLT to `Expression`: imports, limits, and error locations in the app's files.

use jslt::json::JsonValue;
use jslt::{CompileOptions, EvalLimits, JsltProgram, ScriptSource};

use super::{EvalContext, ExpressionError, ExpressionErrorKind, ExpressionResult, ImportLoader, Script};
use crate::app_config::{Diagnostic, SourceFile};
use crate::model::{Limits, STACK_BYTES};

#[derive(Debug)]
pub struct JsltExpression {
    pub(super) program: JsltProgram,
    pub(super) script: Script,
}

impl JsltExpression {
    pub(super) fn compile(script: Script, variables: &[&str], imports: ImportLoader) -> Result<Self, Box<Diagnostic>> {
        let resolver = |importer: &str, path: &str| {
            imports(importer, path)
                .map(|file| ScriptSource { name: file.name.to_string(), text: file.text.to_string() })
        };
        let options =
            CompileOptions { name: script.file_name(), resolver: Some(&resolver), variables, check_variables: true };
        match JsltProgram::compile(&script.text, &options) {
            Ok(program) => Ok(Self { program, script }),
            Err(error) => {
                let module = to_imported_script(&script, &error.location.source);
                Err(module.unwrap_or(script).build_compile_error(error.location.span, error.message, error.help))
            }
        }
    }

    #[inline]
    pub(super) fn evaluate<'a>(
        &'a self,
        input: JsonValue<'a>,
        context: &EvalContext<'a>,
    ) -> ExpressionResult<JsonValue<'a>> {
        let limits = context.limits;
        let eval_limits = EvalLimits {
            steps: limits.steps,
            call_depth: limits.call_depth,
            stack_bytes: STACK_BYTES / 4,
            memory_bytes: limits.memory_bytes,
        };
        self.program
            .evaluate(input, context.variables, context.arena, &eval_limits)
            .map_err(|error| self.convert_error(*error, limits))
    }

    #[cold]
    fn convert_error(&self, mut error: jslt::JsltRuntimeError, limits: &Limits) -> Box<ExpressionError> {
        if error.exceeds_configured_limit {
            error.message = limits.format_limit_error(error.kind);
        }
        let module = to_imported_script(&self.script, &error.location.source);
        let script = module.as_ref().unwrap_or(&self.script);
        script.build_runtime_error(
            ExpressionErrorKind::Script(error.kind),
            error.location.span.start,
            error.message,
            error.detail,
        )
    }
}

/// Returns the imported module `source` as a script, or `None` if it is `script` itself.
fn to_imported_script(script: &Script, source: &ScriptSource) -> Option<Script> {
    (source.name != script.file_name()).then(|| Script::file(SourceFile::new(&source.name, &source.text)))
}
