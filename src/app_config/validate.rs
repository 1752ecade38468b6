//! Validation across the keys of an app. Each rule is one function, and all add to one collector.

use std::collections::HashSet;

use super::{
    AppConfig, DiagnosticCollector, EgressConfig, ErrorMode, IngressConfig, SettingsConfig, TombstonePolicy, search,
    suggest_correction,
};

pub fn validate_config(config: &AppConfig, collector: &mut DiagnosticCollector) {
    check_has_ingress(config, collector);
    check_uids(config, collector);
    check_topics(config, collector);
    super::ingress::check_ingresses(config, collector);
    for (pointer, egress) in config.list_egresses() {
        super::egress_keys::check_egress_keys(&pointer, egress, collector);
        search::check_index(&pointer, egress, &config.egresses, collector);
    }
    check_egress_refs(config, collector);
    super::contexts::check_contexts(config, collector);
    check_dead_letter_queue(config, collector);
    check_anonymize(config, collector);
    check_delivery_guarantee(config, collector);
    // After an error, these warnings would mostly be consequences of it.
    if !collector.diagnostics.has_errors() {
        warn_about_unconnected_nodes(config, collector);
        warn_about_dropped_tombstones(config, collector);
    }
}

impl AppConfig {
    pub(super) fn list_ingresses(&self) -> impl Iterator<Item = (String, &IngressConfig)> {
        with_pointers("/ingresses".into(), &self.ingresses)
    }

    fn list_egresses(&self) -> impl Iterator<Item = (String, &EgressConfig)> {
        with_pointers("/egresses".into(), &self.egresses)
    }
}

/// Pairs each item of the array at `array_pointer` with its own JSON pointer.
pub(super) fn with_pointers<T>(array_pointer: String, items: &[T]) -> impl Iterator<Item = (String, &T)> {
    items.iter().enumerate().map(move |(index, item)| (format!("{array_pointer}/{index}"), item))
}

fn check_has_ingress(config: &AppConfig, collector: &mut DiagnosticCollector) {
    if config.ingresses.is_empty() {
        collector.add_error("/ingresses", "the app reads nothing", "add an ingress with `uid`, `type` and `topic`");
    }
}

fn check_uids(config: &AppConfig, collector: &mut DiagnosticCollector) {
    let mut seen = HashSet::new();
    let ingress_items = config.list_ingresses().map(|(pointer, ingress)| (pointer, &ingress.uid));
    let operation_items = config.operations().map(|(pointer, operation)| (pointer, &operation.uid));
    let egress_items = config.list_egresses().map(|(pointer, egress)| (pointer, &egress.uid));
    for (pointer, uid) in ingress_items.chain(operation_items).chain(egress_items) {
        let pointer = format!("{pointer}/uid");
        // A dead letter's headers use these characters as separators between uids.
        if uid.is_empty() || uid.len() > 128 || uid.contains(|c: char| c == ',' || c == '#' || c.is_control()) {
            collector.add_error(&pointer, "this uid cannot be used", "write 1 to 128 characters, without `,` or `#`");
        } else if !seen.insert(uid) {
            let help = "choose a unique uid for each ingress, operation and egress";
            collector.add_error(&pointer, format!("the uid `{uid}` is used twice"), help);
        }
    }
}

/// Kafka's rule for topic names, which embedded topics share.
pub fn is_topic_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=249).contains(&name.len()) && name.bytes().all(is_allowed) && !matches!(name, "." | "..")
}

fn check_topics(config: &AppConfig, collector: &mut DiagnosticCollector) {
    let mut input_topics = HashSet::new();
    let ingress_items = config
        .list_ingresses()
        .flat_map(|(pointer, ingress)| ingress.list_named_topics(&pointer))
        .map(|(pointer, topic)| (pointer, topic, true, None));
    let egress_items = config.list_egresses().filter_map(|(pointer, egress)| {
        let pointer = format!("{pointer}/topic");
        Some((pointer, egress.topic.as_ref()?, false, egress.get_remote_cluster()))
    });
    for (pointer, topic, is_input, remote_cluster) in ingress_items.chain(egress_items) {
        if !is_topic_name(topic) {
            let help = "write 1 to 249 of the characters a-z, A-Z, 0-9, `.`, `_` and `-`";
            collector.add_error(&pointer, format!("`{topic}` is not a valid topic name"), help);
        } else if is_input && !input_topics.insert(topic) {
            let help = "read it once, and move the selectors and transformers to the egresses";
            collector.add_error(&pointer, format!("`{topic}` is read twice"), help);
        } else if !is_input && remote_cluster.is_none() && input_topics.contains(topic) {
            let message = format!("the app also reads `{topic}`, so its events would loop");
            collector.add_error(&pointer, message, "write to another topic");
        }
    }
}

fn check_egress_refs(config: &AppConfig, collector: &mut DiagnosticCollector) {
    let mut names = Vec::new();
    for (pointer, egress) in config.list_egresses() {
        let Some(name) = egress.name.as_deref() else {
            continue;
        };
        if names.contains(&name) {
            let message = format!("the name `{name}` is used twice");
            collector.add_error(&format!("{pointer}/name"), message, "choose a unique name for each egress");
        }
        names.push(name);
    }
    let ingress_items =
        config.list_ingresses().map(|(pointer, ingress)| (pointer, ingress.egress_refs.as_deref().unwrap_or_default()));
    let operation_items = config.operations().map(|(pointer, operation)| (pointer, &operation.egress_refs[..]));
    for (pointer, refs) in ingress_items.chain(operation_items) {
        for (pointer, name) in with_pointers(format!("{pointer}/egressRefs"), refs) {
            let referenced = config.egresses.iter().find(|egress| egress.name.as_ref() == Some(name));
            if referenced.is_none() {
                let help = suggest_correction(name, names.iter().copied())
                    .unwrap_or_else(|| format!("give an egress \"name\": \"{name}\"; a uid does not count"));
                collector.add_error(&pointer, format!("no egress has the name `{name}`"), help);
            } else if referenced.is_some_and(EgressConfig::is_dead_letter_queue) {
                collector.add_warning(&pointer, "a dead-letter queue gets only dead letters", "remove this reference");
            }
        }
    }
}

fn check_delivery_guarantee(config: &AppConfig, collector: &mut DiagnosticCollector) {
    if config.settings.iter().any(SettingsConfig::is_at_least_once) && config.operations().next().is_some() {
        let message = "with `contexts`, a repeated event would count twice in its summary";
        collector.add_error("/settings/deliveryGuarantee", message, "write \"EXACTLY_ONCE\"");
    }
}

fn uses_dead_letters(config: &AppConfig) -> bool {
    (config.settings.as_ref()).and_then(|settings| settings.deserialization_error_mode) == Some(ErrorMode::DeadLetter)
}

fn check_dead_letter_queue(config: &AppConfig, collector: &mut DiagnosticCollector) {
    let mut enabled_count = 0;
    for (pointer, egress) in config.list_egresses().filter(|(_, egress)| egress.is_dead_letter_queue()) {
        enabled_count += usize::from(egress.is_enabled());
        if egress.is_enabled() && enabled_count > 1 && uses_dead_letters(config) {
            collector.add_error(
                &format!("{pointer}/kind"),
                "a second dead-letter queue is enabled",
                "keep exactly one",
            );
        }
        let modifying_keys = [
            ("selector", egress.selector.is_some()),
            ("transformer", egress.transformer.is_some()),
            ("anonymize", egress.anonymize.is_some()),
            ("key", !egress.keeps_key()),
            ("headers", egress.headers == Some(super::KeepOrDrop::Drop)),
        ];
        for (key, _) in modifying_keys.iter().filter(|(_, is_set)| *is_set) {
            let message = "a dead-letter queue receives every failed event unchanged";
            collector.add_error(&format!("{pointer}/{key}"), message, format!("remove `{key}`"));
        }
    }
    if enabled_count == 0 && uses_dead_letters(config) {
        let help = "add a Kafka egress with \"kind\": \"deadLetterQueue\"";
        collector.add_error("/settings/deserializationErrorMode", "this mode needs an enabled dead-letter queue", help);
    }
}

fn check_anonymize(config: &AppConfig, collector: &mut DiagnosticCollector) {
    let has_rules = |rules: &Option<Vec<_>>| rules.as_ref().is_some_and(|rules| !rules.is_empty());
    let anonymizing_ingresses = || config.ingresses.iter().filter(|ingress| has_rules(&ingress.anonymize));
    let is_anonymizing = anonymizing_ingresses().next().is_some()
        || config.egresses.iter().any(|egress| egress.is_enabled() && has_rules(&egress.anonymize));
    for (pointer, egress) in config.list_egresses() {
        if egress.is_dead_letter_queue() {
            if is_anonymizing && egress.is_enabled() && uses_dead_letters(config) {
                let message = "`anonymize` does not apply to dead letters, which hold the original events";
                collector.add_warning(&format!("{pointer}/kind"), message, "protect this topic as you do the input");
            }
        } else if egress.r#type == super::EgressType::Kafka
            && (has_rules(&egress.anonymize) || anonymizing_ingresses().any(|ingress| egress.receives_from(ingress)))
        {
            for (key, is_set) in [("key", egress.key.is_some()), ("headers", egress.headers.is_some())] {
                if !is_set && !collector.invalid_keys.contains(&format!("{pointer}/{key}")) {
                    let message = format!("under `anonymize`, an egress must state `{key}`, or the input's could leak");
                    let help = format!("add \"{key}\": \"drop\", or \"keep\" if that is safe");
                    collector.add_error(&format!("{pointer}/uid"), message, help);
                }
            }
        }
    }
}

fn warn_about_unconnected_nodes(config: &AppConfig, collector: &mut DiagnosticCollector) {
    for (pointer, egress) in config.list_egresses().filter(|(_, egress)| egress.is_enabled()) {
        let help = if egress.is_dead_letter_queue() {
            (!uses_dead_letters(config)).then_some("set `deserializationErrorMode` to \"LOG_ERROR_AND_USE_DLQ\"")
        } else {
            let has_input = config.ingresses.iter().any(|ingress| egress.receives_from(ingress))
                || config.operations().any(|(_, operation)| egress.is_referenced_in(&operation.egress_refs));
            (!has_input).then_some("add its `name` to the `egressRefs` of an ingress or an operation")
        };
        if let Some(help) = help {
            let message = format!("no ingress or operation writes to the egress `{}`", egress.uid);
            collector.add_warning(&format!("{pointer}/uid"), message, help);
        }
    }
    for (pointer, operation) in config.operations() {
        if !config.egresses.iter().any(|egress| egress.is_referenced_in(&operation.egress_refs)) {
            let message = format!("the summaries of `{}` are not sent to any egress", operation.uid);
            collector.add_warning(&format!("{pointer}/uid"), message, "name an enabled egress in its `egressRefs`");
        }
    }
    for (pointer, ingress) in config.list_ingresses().filter(|_| config.operations().next().is_none()) {
        if !config.egresses.iter().any(|egress| egress.receives_from(ingress)) {
            let message = format!("the events of `{}` are not sent to any egress", ingress.uid);
            collector.add_warning(&format!("{pointer}/uid"), message, "enable an egress for them");
        }
    }
}

fn warn_about_dropped_tombstones(config: &AppConfig, collector: &mut DiagnosticCollector) {
    let forwarding_ingresses =
        || config.ingresses.iter().filter(|ingress| ingress.tombstones == Some(TombstonePolicy::Forward));
    for (pointer, egress) in config.list_egresses() {
        if !egress.keeps_key() && forwarding_ingresses().any(|ingress| egress.receives_from(ingress)) {
            let message = "this egress gets no tombstones, as it does not keep their key";
            collector.add_warning(&format!("{pointer}/key"), message, "keep the key if readers need the deletions");
        }
    }
}
