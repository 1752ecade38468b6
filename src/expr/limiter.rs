//! Enforces the step, memory and stack limits of one jq or JSONPath evaluation.
//!
//! jaq has no limits of its own, and most methods of its value traits are infallible. The limiter is
//! therefore thread-local, and exceeding a limit unwinds to [`run_with_limits`], bypassing any `try`.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use cpu_time::ThreadTime;
use jslt::EvalErrorKind;

use crate::model::{Limits, STACK_BYTES};

/// Steps between CPU time checks. A typical event needs fewer, so it never reads the clock.
const STEPS_PER_CHECK: u64 = 1 << 15;

/// CPU time allowed per step of the limit. It bounds work that steps cannot count, such as a regex search.
const NANOS_PER_STEP: u64 = if cfg!(debug_assertions) { 600 } else { 60 };

/// Stack bytes allowed per level of `callDepth`.
const STACK_BYTES_PER_CALL: usize = if cfg!(debug_assertions) { 32 << 10 } else { 8 << 10 };

/// A run-time error of a jq script or JSONPath query, before it is located in the app's files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScriptRuntimeError {
    pub kind: EvalErrorKind,
    /// Byte offset in the script.
    pub offset: usize,
    /// Never contains input data.
    pub message: String,
    /// May contain input data.
    pub detail: Option<String>,
}

struct ResourceLimiter {
    steps_until_check: Cell<u64>,
    /// The steps that remain after `steps_until_check`.
    reserved_steps: Cell<u64>,
    remaining_memory: Cell<usize>,
    min_stack_address: Cell<usize>,
    offset: Cell<usize>,
    regex_call_count: Cell<u32>,
    max_cpu_time: Cell<Duration>,
    cpu_start_time: Cell<Option<ThreadTime>>,
}

thread_local! {
    static LIMITER: ResourceLimiter = const {
        ResourceLimiter {
            steps_until_check: Cell::new(0),
            reserved_steps: Cell::new(0),
            remaining_memory: Cell::new(0),
            min_stack_address: Cell::new(0),
            offset: Cell::new(0),
            regex_call_count: Cell::new(0),
            max_cpu_time: Cell::new(Duration::ZERO),
            cpu_start_time: Cell::new(None),
        }
    };
}

/// The unwind payload: the error kind, and a message that is empty for the limit's default message.
struct AbortPayload(EvalErrorKind, &'static str);

/// Runs `work` within `limits`. The other functions of this module may be called only inside `work`.
#[inline]
pub fn run_with_limits<T>(
    limits: &Limits,
    work: impl FnOnce() -> Result<T, Box<ScriptRuntimeError>>,
) -> Result<T, Box<ScriptRuntimeError>> {
    let stack_bytes = limits.call_depth.saturating_mul(STACK_BYTES_PER_CALL).min(STACK_BYTES / 4);
    LIMITER.with(|limiter| {
        limiter.steps_until_check.set(limits.steps.min(STEPS_PER_CHECK));
        limiter.reserved_steps.set(limits.steps.saturating_sub(STEPS_PER_CHECK));
        limiter.remaining_memory.set(limits.memory_bytes);
        limiter.min_stack_address.set(get_stack_address().saturating_sub(stack_bytes));
        limiter.offset.set(0);
        limiter.regex_call_count.set(0);
        limiter.max_cpu_time.set(Duration::from_nanos(limits.steps.max(1 << 20).saturating_mul(NANOS_PER_STEP)));
        limiter.cpu_start_time.set(None);
    });
    panic::catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|cause| Err(build_abort_error(cause.downcast_ref(), limits)))
}

#[cold]
fn build_abort_error(payload: Option<&AbortPayload>, limits: &Limits) -> Box<ScriptRuntimeError> {
    // Any other payload is a library panic caused by an unusual value, so it fails only this event.
    let AbortPayload(kind, message) =
        payload.unwrap_or(&AbortPayload(EvalErrorKind::Value, "a built-in function failed on this value"));
    let message = match *message {
        "" => limits.format_limit_error(*kind),
        message => message.into(),
    };
    let offset = LIMITER.with(|limiter| limiter.offset.get());
    Box::new(ScriptRuntimeError { kind: *kind, offset, message, detail: None })
}

/// Aborts the evaluation by unwinding.
#[cold]
pub fn abort(kind: EvalErrorKind, message: &'static str) -> ! {
    panic::resume_unwind(Box::new(AbortPayload(kind, message)))
}

/// Sets the byte `offset` in the script that an abort is attributed to.
#[inline]
pub fn set_offset(offset: usize) {
    LIMITER.with(|limiter| limiter.offset.set(offset));
}

#[inline]
pub fn charge_steps(count: usize) {
    LIMITER.with(|limiter| match limiter.steps_until_check.get().checked_sub(count as u64) {
        Some(remaining) => limiter.steps_until_check.set(remaining),
        None => limiter.start_next_interval(count as u64),
    });
}

/// Charges for scanning `length` bytes.
#[inline]
pub fn charge_scan(length: usize) {
    charge_steps(1 + length / 64);
}

/// Charges `count` steps for an operation that may recurse, and checks the stack limit.
#[inline]
pub fn charge_recursion(count: usize) {
    charge_steps(count);
    if get_stack_address() < LIMITER.with(|limiter| limiter.min_stack_address.get()) {
        abort(EvalErrorKind::DepthLimit, "");
    }
}

/// Charges `bytes` before they are allocated. Frees are not credited, so this also bounds copying.
#[inline]
pub fn charge_memory(bytes: usize) {
    LIMITER.with(|limiter| match limiter.remaining_memory.get().checked_sub(bytes) {
        Some(remaining) => limiter.remaining_memory.set(remaining),
        None => abort(EvalErrorKind::MemoryLimit, ""),
    });
}

/// Charges `BYTES` of memory, and credits them back on drop.
pub struct MemoryReservation<const BYTES: usize>(());

impl<const BYTES: usize> MemoryReservation<BYTES> {
    #[inline]
    pub fn acquire() -> Self {
        charge_memory(BYTES);
        Self(())
    }
}

impl<const BYTES: usize> Clone for MemoryReservation<BYTES> {
    #[inline]
    fn clone(&self) -> Self {
        Self::acquire()
    }
}

impl<const BYTES: usize> Drop for MemoryReservation<BYTES> {
    #[inline]
    fn drop(&mut self) {
        LIMITER.with(|limiter| limiter.remaining_memory.set(limiter.remaining_memory.get().saturating_add(BYTES)));
    }
}

/// Charges for the serialized size of `text`, where a control character takes six bytes.
#[inline]
pub fn charge_serialized(text: &str) {
    let escapes = if text.len() > 64 { text.bytes().filter(|byte| *byte < 0x20).count() } else { 0 };
    charge_memory(text.len() + 5 * escapes);
}

/// Call before a regex search or compilation. Checks the CPU time if `may_be_long`, else every 16th call.
#[inline]
pub fn check_regex_time(may_be_long: bool) {
    LIMITER.with(|limiter| {
        limiter.regex_call_count.set(limiter.regex_call_count.get().wrapping_add(1));
        if may_be_long || limiter.regex_call_count.get().is_multiple_of(16) {
            limiter.check_cpu_time();
        }
    });
}

impl ResourceLimiter {
    #[cold]
    fn start_next_interval(&self, count: u64) {
        let Some(remaining) = (self.reserved_steps.get() + self.steps_until_check.get()).checked_sub(count) else {
            abort(EvalErrorKind::StepLimit, "")
        };
        self.steps_until_check.set(remaining.min(STEPS_PER_CHECK));
        self.reserved_steps.set(remaining.saturating_sub(STEPS_PER_CHECK));
        self.check_cpu_time();
    }

    /// Uses the thread's CPU time, so that a paused or overloaded machine fails no event.
    #[cold]
    fn check_cpu_time(&self) {
        match self.cpu_start_time.get() {
            None => self.cpu_start_time.set(Some(ThreadTime::now())),
            Some(cpu_start_time) if cpu_start_time.elapsed() > self.max_cpu_time.get() => {
                abort(EvalErrorKind::StepLimit, "")
            }
            Some(_) => {}
        }
    }
}

#[inline(always)]
fn get_stack_address() -> usize {
    let marker = 0_u8;
    (&raw const marker).addr()
}
