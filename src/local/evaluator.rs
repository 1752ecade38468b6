//! Evaluates a single script on events, outside any app.

use jslt::json::{self, Bump, JsonValue, ObjectMember, Projection};

use crate::app_config::{Diagnostic, SourceFile};
use crate::expr::{EvalContext, Expression, ImportLoader, Language, Script, kafka};
use crate::model::{EventOrigin, Limits};
use crate::pipeline::{ErrorStage, RecordError};

pub struct ScriptEvaluator<'a> {
    expression: Expression,
    variables: Vec<JsonValue<'a>>,
    limits: Limits,
}

impl<'a> ScriptEvaluator<'a> {
    /// `$kafka` defaults to the metadata of an empty record, unless `variables` defines it.
    pub fn compile(
        language: Language,
        script: SourceFile,
        imports: ImportLoader,
        variables: &[ObjectMember<'a>],
        arena: &'a Bump,
        limits: Limits,
    ) -> Result<Self, Box<Diagnostic>> {
        let (mut names, mut variables): (Vec<&str>, Vec<JsonValue>) = variables.iter().copied().unzip();
        if !names.contains(&kafka::VARIABLE_NAME) {
            let empty_event = EventOrigin::default().to_event();
            names.push(kafka::VARIABLE_NAME);
            variables.push(kafka::build_variable(&empty_event, &Projection::full(), arena));
        }
        Ok(Self {
            expression: Expression::compile(language, Script::file(script), &names, imports)?,
            variables,
            limits,
        })
    }

    /// Returns all results, including `null`. An error has the stage `Deserialize` if the script did not run.
    pub fn evaluate<'e>(&'e self, event: &'e [u8], arena: &'e Bump) -> Result<&'e [JsonValue<'e>], Box<RecordError>> {
        let limits = &self.limits;
        if event.len() > limits.event_bytes {
            return Err(RecordError::from_event_size("", event.len(), limits.event_bytes));
        }
        let input = json::parse(event, arena, self.expression.projection(), limits.nesting)
            .map_err(|error| RecordError::from_parse_error("", &error))?;
        let eval_context = EvalContext { arena, variables: &self.variables, limits };
        let results = self.expression.evaluate(input, &eval_context);
        results.map_err(|error| RecordError::from_script_error(ErrorStage::Transform, "", *error))
    }
}
