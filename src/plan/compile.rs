//! Compiles an app's files into a plan, collecting all problems instead of stopping at the first.

use std::time::Duration;

use jslt::json::Projection;

use super::{
    Destination, Egress, EgressId, ErrorMode, EventSchema, Ingress, IngressSource, InputFormats, KeyStrategy,
    MonitoringSources, Operation, Plan, PlanSettings, SearchIndex,
};
use crate::app_config::{
    self, AnonymizeAction, AppFiles, CONFIG_FILE_NAME, Diagnostic, DiagnosticCollector, Diagnostics, EgressType,
    EventFormat, ExpressionType, KeepOrDrop, SourceFile, TombstonePolicy,
};
use crate::expr::anonymize::{Anonymizer, CompiledRule};
use crate::expr::{Expression, Language, Script, kafka};
use crate::model::error_budget::ErrorBudget;
use crate::model::{Limits, qualify_topic_name};

impl Plan {
    /// Compiles an app, or returns all its errors and warnings. `hash_key` is the HMAC key of `hash` rules.
    ///
    /// Like the pipeline, this needs a stack of [`crate::model::STACK_BYTES`].
    pub fn compile(files: &AppFiles, limits: &Limits, hash_key: Option<&[u8]>) -> Result<Self, Diagnostics> {
        files.check_size(limits).map_err(|error| Diagnostic::for_file(CONFIG_FILE_NAME, error.to_string()))?;
        let (app_config, collector) = app_config::load_config(files)?;
        let mut compiler = PlanCompiler { files, hash_key, collector };

        let mut egresses: Vec<Egress> = Vec::new();
        for (index, config) in app_config.egresses.iter().enumerate() {
            let pointer = format!("/egresses/{index}");
            let egress = compiler.compile_egress(config, &pointer);
            if config.is_enabled() {
                compiler.check_index_conflicts(&egress, &egresses, &pointer);
                egresses.push(egress);
            }
        }
        egresses.sort_by_key(|egress| egress.topic().is_none());
        let monitoring_sources = MonitoringSources::compile(&egresses, files, &mut compiler.collector);
        let mut ingresses: Vec<Ingress> = (app_config.ingresses.iter().enumerate())
            .map(|(index, config)| compiler.compile_ingress(config, &format!("/ingresses/{index}")))
            .collect();
        let operations = compiler.compile_operations(&app_config, &egresses);
        let error_budget = compiler.compile_error_budget(&app_config);
        let diagnostics = compiler.collector.diagnostics.sorted();
        if diagnostics.has_errors() {
            return Err(diagnostics);
        }
        for (ingress, config) in ingresses.iter_mut().zip(&app_config.ingresses) {
            ingress.egresses = (app_config.egresses.iter())
                .filter(|egress| egress.receives_from(config))
                .filter_map(|target| egresses.iter().position(|egress| egress.uid == target.uid))
                .map(EgressId::new)
                .collect();
            (ingress.projection, ingress.kafka_projection) = compute_projections(ingress, &operations, &egresses);
        }

        let config = app_config.settings.unwrap_or_default();
        let settings = PlanSettings {
            error_mode: config.deserialization_error_mode.unwrap_or_default(),
            verbose_logs: config.verbose_logs.unwrap_or_default(),
            parallelism: config.parallelism,
            is_at_least_once: config.is_at_least_once(),
            error_budget,
        };
        let dead_letter_queue = (egresses.iter().position(|egress| egress.is_dead_letter_queue))
            .map(EgressId::new)
            .filter(|_| settings.error_mode == ErrorMode::DeadLetter);
        Ok(Self {
            ingresses,
            operations,
            egresses,
            dead_letter_queue,
            settings,
            limits: *limits,
            warnings: diagnostics,
            monitoring_sources,
        })
    }
}

/// Returns the parts of the event and of `$kafka` that the scripts downstream of `ingress` read.
fn compute_projections(
    ingress: &Ingress,
    operations: &[Operation],
    egresses: &[Egress],
) -> (Projection, Option<Projection>) {
    // An anonymized event is serialized again, so it must be parsed completely.
    let mut targets = ingress.egresses.iter().map(|id| &egresses[id.index()]);
    let is_rewritten = ingress.transformer.is_none()
        && (ingress.anonymizer.is_some()
            || targets.any(|egress| egress.anonymizer.is_some() && egress.transformer.is_none()));
    let mut event_projection =
        if ingress.schema.is_some() || is_rewritten { Projection::full() } else { Projection::empty() };
    let mut kafka_projection: Option<Projection> = None;
    let mut add_projection =
        |expression: Option<&Expression>, get_projection: fn(&Expression) -> &Projection, reads_event: bool| {
            let Some(expression) = expression else { return };
            if reads_event {
                event_projection.merge(get_projection(expression));
            }
            if let Some(projection) = expression.variable_projection(kafka::VARIABLE_NAME) {
                kafka_projection.get_or_insert_default().merge(projection);
            }
        };
    let (get_selector_projection, get_transformer_projection) =
        (Expression::selector_projection, Expression::projection);
    add_projection(ingress.selector.as_ref(), get_selector_projection, true);
    add_projection(ingress.transformer.as_ref(), get_transformer_projection, true);
    // After a transformer, scripts read its result instead of the event.
    let reads_event = ingress.transformer.is_none();
    for egress in ingress.egresses.iter().map(|id| &egresses[id.index()]) {
        add_projection(egress.selector.as_ref(), get_selector_projection, reads_event);
        add_projection(egress.transformer.as_ref(), get_transformer_projection, reads_event);
        if let KeyStrategy::Computed(key) = &egress.key {
            add_projection(Some(key), get_transformer_projection, reads_event && egress.transformer.is_none());
        }
    }
    for operation in operations {
        for condition in operation.kind.ingress_conditions() {
            add_projection(condition, get_selector_projection, reads_event);
        }
        add_projection(Some(&operation.correlation_path), get_transformer_projection, reads_event);
        add_projection(ingress.timestamp_path.as_ref(), get_transformer_projection, reads_event);
    }
    for projection in operations.iter().filter_map(|operation| operation.kafka_projection.as_ref()) {
        kafka_projection.get_or_insert_default().merge(projection);
    }
    if !operations.is_empty() && ingress.timestamp_path.is_none() {
        event_projection.merge(&Projection::key("timestamp", Projection::empty()));
    }
    (event_projection, kafka_projection)
}

/// A method that fails adds an error to `collector` and returns `None`.
/// Each `pointer` parameter is the JSON Pointer of a section in the configuration file.
pub(super) struct PlanCompiler<'a> {
    pub files: &'a AppFiles,
    pub collector: DiagnosticCollector,
    hash_key: Option<&'a [u8]>,
}

impl PlanCompiler<'_> {
    fn compile_error_budget(&mut self, app_config: &app_config::AppConfig) -> Option<ErrorBudget> {
        let config = app_config.settings.as_ref()?.error_budget.as_ref()?;
        let window_ms = match &config.window {
            Some(window) => self.parse_duration_ms(window, "/settings/errorBudget/window", 1)?,
            None => 5 * 60_000,
        };
        Some(ErrorBudget {
            ratio: config.ratio,
            window: Duration::from_millis(window_ms.unsigned_abs()),
            min_events: config.min_events.unwrap_or(100),
        })
    }

    fn compile_ingress(&mut self, config: &app_config::IngressConfig, pointer: &str) -> Ingress {
        Ingress {
            uid: config.uid.clone(),
            source: IngressSource::compile(config),
            formats: self.compile_formats(config.format.as_ref(), &format!("{pointer}/format")),
            schema: config.schema.as_ref().and_then(|name| self.compile_schema(name, &format!("{pointer}/schema"))),
            selector: self.compile_expression(config.selector.as_ref(), &format!("{pointer}/selector")),
            transformer: self.compile_expression(config.transformer.as_ref(), &format!("{pointer}/transformer")),
            anonymizer: self.compile_anonymizer(config.anonymize.as_deref(), pointer),
            timestamp_path: self
                .compile_expression(config.timestamp_path.as_ref(), &format!("{pointer}/timestampPath")),
            forwards_tombstones: config.tombstones == Some(TombstonePolicy::Forward),
            egresses: Vec::new(),
            projection: Projection::empty(),
            kafka_projection: None,
        }
    }

    fn compile_formats(&mut self, config: Option<&app_config::FormatConfig>, pointer: &str) -> InputFormats {
        let formats: &[EventFormat] = match config {
            None => &[EventFormat::Json],
            Some(app_config::FormatConfig::Single(format)) => std::slice::from_ref(format),
            Some(app_config::FormatConfig::Multiple(formats)) => formats,
        };
        if formats.is_empty() {
            let help = r#"write "json", "avro" or ["json", "avro"]"#;
            self.collector.add_error(pointer, "the ingress accepts no format", help);
        }
        InputFormats { json: formats.contains(&EventFormat::Json), avro: formats.contains(&EventFormat::Avro) }
    }

    fn compile_egress(&mut self, config: &app_config::EgressConfig, pointer: &str) -> Egress {
        let mut compile_key = |script, key: &str| {
            let script = self.compile_expression(script, &format!("{pointer}/{key}"));
            script.map(|script| KeyStrategy::Computed(script.into()))
        };
        let (key, destination) = match config.r#type {
            EgressType::Kafka => {
                let key = match &config.key {
                    None | Some(app_config::KeyConfig::Policy(KeepOrDrop::Keep)) => KeyStrategy::Keep,
                    Some(app_config::KeyConfig::Policy(KeepOrDrop::Drop)) => KeyStrategy::Drop,
                    Some(app_config::KeyConfig::Computed(key)) => {
                        compile_key(Some(key), "key").unwrap_or(KeyStrategy::Drop)
                    }
                };
                let topic = config.topic.as_deref().unwrap_or_default();
                let topic = qualify_topic_name(config.get_remote_cluster(), topic);
                (key, Destination::Topic(topic))
            }
            EgressType::Http => {
                let path = match &config.path {
                    Some(app_config::HttpPathConfig::Computed(path)) => compile_key(Some(path), "path"),
                    _ => None,
                };
                let endpoint = self.compile_endpoint(config, pointer);
                (path.unwrap_or(KeyStrategy::Drop), Destination::Http(endpoint.into()))
            }
            EgressType::Opensearch | EgressType::Elasticsearch => {
                let id = config.index.as_ref().and_then(|index| index.doc_id.as_ref());
                let id = compile_key(id, "index/docId").unwrap_or(KeyStrategy::DefaultDocumentId);
                let index = SearchIndex::compile(config, pointer, self.files, &mut self.collector);
                (id, Destination::SearchIndex(index.into()))
            }
        };
        Egress {
            uid: config.uid.clone(),
            destination,
            is_dead_letter_queue: config.is_dead_letter_queue(),
            selector: self.compile_expression(config.selector.as_ref(), &format!("{pointer}/selector")),
            transformer: self.compile_expression(config.transformer.as_ref(), &format!("{pointer}/transformer")),
            anonymizer: self.compile_anonymizer(config.anonymize.as_deref(), pointer),
            key,
            keeps_headers: config.headers != Some(KeepOrDrop::Drop),
        }
    }

    fn check_index_conflicts(&mut self, egress: &Egress, earlier: &[Egress], pointer: &str) {
        let conflicts = |other: &&Egress| {
            let indices = egress.search_index().zip(other.search_index());
            indices.is_some_and(|(index, other_index)| index.conflicts_with(other_index))
        };
        if let Some(Egress { uid, .. }) = earlier.iter().find(conflicts) {
            let message = format!("`{uid}` defines the same index with a different mapping or settings");
            let help = "name the same files in both egresses, or in only one";
            self.collector.add_error(&format!("{pointer}/index/name"), message, help);
        }
    }

    fn compile_anonymizer(
        &mut self,
        config: Option<&[app_config::AnonymizeRuleConfig]>,
        pointer: &str,
    ) -> Option<Anonymizer> {
        let rules = config?.iter().enumerate().filter_map(|(index, rule)| {
            let pointer = format!("{pointer}/anonymize/{index}");
            if rule.action == AnonymizeAction::Hash && self.hash_key.is_none() {
                let help = "give every server of the cluster the same `hashKey`";
                self.collector.add_error(&format!("{pointer}/action"), "this server has no hash key", help);
            }
            let path = Script::from_inline(
                &rule.path,
                self.collector.file.clone(),
                self.collector.get_span(&format!("{pointer}/path"))?,
            );
            let compiled = CompiledRule::compile(path, rule.action, rule.optional == Some(true));
            compiled.map_err(|diagnostic| self.collector.diagnostics.push(*diagnostic)).ok()
        });
        Anonymizer::new(rules.collect(), self.hash_key.unwrap_or_default())
    }

    pub fn compile_expression(
        &mut self,
        config: Option<&app_config::ExpressionConfig>,
        pointer: &str,
    ) -> Option<Expression> {
        self.compile_with_variables(config, pointer, &[kafka::VARIABLE_NAME])
    }

    pub fn compile_with_variables(
        &mut self,
        config: Option<&app_config::ExpressionConfig>,
        pointer: &str,
        variables: &[&str],
    ) -> Option<Expression> {
        let config = config?;
        let (language, is_inline) = match config.r#type {
            ExpressionType::JsltInline => (Language::Jslt, true),
            ExpressionType::JsltFile => (Language::Jslt, false),
            ExpressionType::JqInline => (Language::Jq, true),
            ExpressionType::JqFile => (Language::Jq, false),
            ExpressionType::JsonpathInline => (Language::Jsonpath, true),
        };
        let script = self.load_script(config, is_inline, pointer)?;
        let load_import = |from: &str, path: &str| self.files.resolve(from, path);
        let compiled = Expression::compile(language, script, variables, &load_import);
        compiled.map_err(|diagnostic| self.collector.diagnostics.push(*diagnostic)).ok()
    }

    fn load_script(&mut self, config: &app_config::ExpressionConfig, is_inline: bool, pointer: &str) -> Option<Script> {
        let mut keys = [("expression", &config.expression), ("filename", &config.filename)];
        if !is_inline {
            keys.reverse();
        }
        let [(key, value), (other_key, other_value)] = keys;
        if other_value.is_some() {
            let message = format!("this `type` takes `{key}`, not `{other_key}`");
            self.collector.add_error(&format!("{pointer}/{other_key}"), message, "change the type or the key");
        } else if value.is_none() {
            self.collector.add_missing_key(pointer, key);
        }
        let (value, pointer) = (value.as_ref()?, format!("{pointer}/{key}"));
        if is_inline {
            Some(Script::from_inline(value, self.collector.file.clone(), self.collector.get_span(&pointer)?))
        } else {
            self.load_file(value, &pointer).map(Script::file)
        }
    }

    fn compile_schema(&mut self, name: &str, pointer: &str) -> Option<EventSchema> {
        let file = self.load_file(name, pointer)?;
        EventSchema::compile(&file, self.files).map_err(|diagnostic| self.collector.diagnostics.push(*diagnostic)).ok()
    }

    fn load_file(&mut self, name: &str, pointer: &str) -> Option<SourceFile> {
        self.files
            .resolve(CONFIG_FILE_NAME, name)
            .map_err(|reason| self.collector.add_error_without_help(pointer, reason))
            .ok()
    }
}
