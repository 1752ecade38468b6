//! Reports panics without their formatted message, which may quote an event, a key or a password.

use std::any::Any;
use std::backtrace::{Backtrace, BacktraceStatus};

use super::print_stderr;

pub fn install_redacting_hook() {
    std::panic::set_hook(Box::new(|panic| {
        let thread = std::thread::current();
        print_stderr(format_args!(
            "error: thread {:?} panicked at {}, which is a bug; please report it: {}",
            thread.name().unwrap_or_default(),
            panic.location().map_or_else(String::new, ToString::to_string),
            redact_message(panic.payload())
        ));
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            print_stderr(backtrace);
        }
    }));
}

/// Returns the message only if it is a string literal, which cannot contain data.
pub fn redact_message(payload: &dyn Any) -> &'static str {
    let literal = payload.downcast_ref().copied();
    literal.unwrap_or("(its message may quote an event, and is not shown)")
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use super::*;

    #[test]
    fn only_a_literal_message_is_shown() {
        let event = String::from("é 4111-1111");
        let sliced = catch_unwind(|| event[1..].len()).unwrap_err();
        assert!(redact_message(&*sliced).contains("is not shown"));
        let literal = catch_unwind(|| panic!("no owner")).unwrap_err();
        assert_eq!(redact_message(&*literal), "no owner");
    }
}
