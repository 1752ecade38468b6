//! Evaluates a script on an event. Viewers may call it, so it reads nothing outside the request.

use jslt::json::{self, Bump};

use super::events::find_syntax_error;
use crate::api::{EvalErrorOrigin, EvalErrorReport, EvalRequest, EvalResponse};
use crate::app_config::{Diagnostic, SourceFile};
use crate::local::ScriptEvaluator;
use crate::model::Limits;
use crate::pipeline::{ErrorStage, RecordError};

const SCRIPT_NAME: &str = "expression";

pub fn evaluate_script(request: &EvalRequest, limits: Limits) -> EvalResponse {
    match compile_and_run(request, limits) {
        Ok(results) => EvalResponse { results, error: None },
        Err(error) => EvalResponse { results: Vec::new(), error: Some(error) },
    }
}

fn compile_and_run(request: &EvalRequest, limits: Limits) -> Result<Vec<String>, EvalErrorReport> {
    let (size, limit) = (request.expression.len(), limits.app_bytes);
    if size > limit {
        let message = format!("the script has {size} bytes, over {limit} (limit `appBytes`)");
        return Err(EvalErrorReport::new(EvalErrorOrigin::Expression, message, None));
    }
    let (script, arena) = (SourceFile::new(SCRIPT_NAME, &request.expression), Bump::new());
    let reject_import = |_: &str, path: &str| {
        Err(format!("only ibm-bai-utils.jslt can be imported here; paste in what you need of `{path}`"))
    };
    let evaluator = ScriptEvaluator::compile(request.language, script, &reject_import, &[], &arena, limits)
        .map_err(|problem| EvalErrorReport::from_compile_error(*problem))?;
    let results = (evaluator.evaluate(request.event.as_bytes(), &arena))
        .map_err(|error| EvalErrorReport::from_record_error(*error, &request.event, &limits))?;
    let texts = results.iter().map(|&result| {
        let mut bytes = Vec::new();
        json::write(result, &mut bytes);
        String::from_utf8(bytes).expect("JSON is UTF-8")
    });
    Ok(texts.collect())
}

impl EvalErrorReport {
    fn new(origin: EvalErrorOrigin, message: String, position: Option<(usize, usize)>) -> Self {
        let (line, column) = position.unzip();
        Self { origin, message, line, column }
    }

    fn from_compile_error(problem: Diagnostic) -> Self {
        let position = problem.file.get_line_and_column(problem.span.start);
        let message = match problem.help {
            Some(help) => format!("{}; {help}", problem.message),
            None => problem.message,
        };
        Self::new(EvalErrorOrigin::Expression, message, Some(position))
    }

    fn from_record_error(mut error: RecordError, event: &str, limits: &Limits) -> Self {
        if error.stage == ErrorStage::Deserialize {
            let offset = find_syntax_error(event.as_bytes(), limits);
            let position = offset.map(|offset| SourceFile::new("", event).get_line_and_column(offset));
            return Self::new(EvalErrorOrigin::Event, error.message, position);
        }
        // A location in the built-in library stays in the message, since it is not a line of the script.
        let location = error.script.take_if(|location| location.file == SCRIPT_NAME);
        Self {
            line: location.map(|location| location.line),
            ..Self::new(EvalErrorOrigin::Evaluation, error.format_message(true), None)
        }
    }
}
