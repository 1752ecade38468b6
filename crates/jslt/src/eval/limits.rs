//! Step and memory accounting. Work and allocations are charged before they happen.

use std::time::{Duration, Instant};

use bumpalo::collections::{String as ArenaString, Vec as ArenaVec};
use cpu_time::ThreadTime;

use super::{EvalError, EvalResult, JsltEvaluator};
use crate::EvalErrorKind;
use crate::json::{JsonValue, MAX_DEPTH};

/// How many bytes can be searched, compared or copied in a step.
const BYTES_PER_STEP: usize = 32;
/// The longest escape of one byte: `\u001f`.
const MAX_ESCAPE_BYTES: usize = 6;
/// Estimated size of a serialized number or keyword, including its comma.
const SCALAR_BYTES: usize = 8;
/// Time limit per evaluation for regex work that cannot be counted in steps.
const MAX_REGEX_TIME: Duration = Duration::from_millis(500);
/// Wall time after which thread CPU time is checked. Reading it is a system call, which fast regexes skip.
const CPU_TIME_THRESHOLD: Duration = Duration::from_millis(5);

impl<'a> JsltEvaluator<'a> {
    #[inline(always)]
    pub fn charge_steps(&mut self, steps: usize) -> EvalResult<()> {
        self.remaining_steps = self
            .remaining_steps
            .checked_sub(steps as u64)
            .ok_or_else(|| EvalError::limit_exceeded(EvalErrorKind::StepLimit))?;
        Ok(())
    }

    /// Charges steps for a linear scan over `bytes` of text.
    #[inline(always)]
    pub fn charge_scan(&mut self, bytes: usize) -> EvalResult<()> {
        self.charge_steps(bytes / BYTES_PER_STEP)
    }

    /// Runs regex `work` and charges its duration against `MAX_REGEX_TIME`.
    pub fn run_timed<T>(&mut self, work: impl FnOnce() -> T) -> EvalResult<T> {
        let start = Instant::now();
        let result = work();
        let lazy_state = self.lazy_state();
        lazy_state.regex_time += start.elapsed();
        // Thread CPU time must exceed the limit too, so that an overloaded or paused machine fails no event.
        if lazy_state.regex_time > CPU_TIME_THRESHOLD
            && lazy_state.cpu_start_time.get_or_insert_with(ThreadTime::now).elapsed() > MAX_REGEX_TIME
            && lazy_state.regex_time > MAX_REGEX_TIME
        {
            let message = format!("regular expressions need more than the limit of {MAX_REGEX_TIME:?}");
            return Err(EvalError::new(EvalErrorKind::StepLimit, &message));
        }
        Ok(result)
    }

    /// Charges the memory of `count` items of type `T`.
    #[inline(always)]
    pub fn charge_memory<T>(&mut self, count: usize) -> EvalResult<()> {
        let remaining = self.remaining_memory.checked_sub(count.saturating_mul(size_of::<T>()));
        self.remaining_memory = remaining.ok_or_else(|| EvalError::limit_exceeded(EvalErrorKind::MemoryLimit))?;
        Ok(())
    }

    /// Allocates a vector with capacity `count`. The caller must not grow it.
    #[inline(always)]
    pub fn alloc_vec<T>(&mut self, count: usize) -> EvalResult<ArenaVec<'a, T>> {
        self.charge_memory::<T>(count)?;
        Ok(ArenaVec::with_capacity_in(count, self.arena))
    }

    /// Pushes `item`, and charges for any reallocation.
    #[inline(always)]
    pub fn push_item<T>(&mut self, items: &mut ArenaVec<'a, T>, item: T) -> EvalResult<()> {
        if items.len() == items.capacity() {
            let additional = items.len().max(4);
            self.charge_memory::<T>(items.len() + additional)?;
            items.reserve_exact(additional);
        }
        items.push(item);
        Ok(())
    }

    /// Allocates a string with capacity `bytes`. The caller must not grow it.
    #[inline(always)]
    pub fn alloc_string(&mut self, bytes: usize) -> EvalResult<ArenaString<'a>> {
        self.charge_memory::<u8>(bytes)?;
        Ok(ArenaString::with_capacity_in(bytes, self.arena))
    }

    #[inline]
    pub fn alloc_str(&mut self, text: &str) -> EvalResult<&'a str> {
        self.charge_memory::<u8>(text.len())?;
        Ok(self.arena.alloc_str(text))
    }

    #[inline]
    pub fn alloc_slice<T: Copy>(&mut self, items: &[T]) -> EvalResult<&'a [T]> {
        self.charge_memory::<T>(items.len())?;
        Ok(self.arena.alloc_slice_copy(items))
    }

    /// Decrements `remaining_depth`, the nesting allowance of a traversal that started at [`MAX_DEPTH`].
    #[inline(always)]
    pub fn decrement_depth(remaining_depth: usize) -> EvalResult<usize> {
        remaining_depth.checked_sub(1).ok_or_else(build_depth_error)
    }

    /// Checks that `value` can be serialized within the limits, and charges for the traversal.
    /// Subtrees can be shared, so a value that is small in memory can be huge as JSON.
    #[inline]
    pub fn check_output_size(&mut self, value: &JsonValue<'a>) -> EvalResult<()> {
        let bytes = self.estimate_size(value, MAX_DEPTH, &str::len)?;
        if bytes.saturating_mul(MAX_ESCAPE_BYTES) <= self.max_json_bytes {
            Ok(())
        } else {
            self.check_escaped_size(value, bytes)
        }
    }

    #[cold]
    fn check_escaped_size(&mut self, value: &JsonValue<'a>, bytes: usize) -> EvalResult<()> {
        let get_escaped_length = |text: &str| {
            let control_count = text.bytes().filter(|byte| *byte < b' ').count();
            text.len()
                + control_count * (MAX_ESCAPE_BYTES - 1)
                + memchr::memchr2_iter(b'"', b'\\', text.as_bytes()).count()
        };
        if bytes > self.max_json_bytes
            || self.estimate_size(value, MAX_DEPTH, &get_escaped_length)? > self.max_json_bytes
        {
            return Err(EvalError::limit_exceeded(EvalErrorKind::MemoryLimit));
        }
        Ok(())
    }

    #[inline(always)]
    fn estimate_size(
        &mut self,
        value: &JsonValue<'a>,
        remaining_depth: usize,
        string_length: &impl Fn(&str) -> usize,
    ) -> EvalResult<usize> {
        match value {
            JsonValue::String(text) | JsonValue::Number(text) => Ok(string_length(text) + 3),
            JsonValue::Array(_) | JsonValue::Object(_) => {
                self.estimate_container_size(value, remaining_depth, string_length)
            }
            _ => Ok(SCALAR_BYTES),
        }
    }

    fn estimate_container_size(
        &mut self,
        value: &JsonValue<'a>,
        remaining_depth: usize,
        string_length: &impl Fn(&str) -> usize,
    ) -> EvalResult<usize> {
        let remaining_depth = Self::decrement_depth(remaining_depth)?;
        let (items, members) = (value.as_array().unwrap_or_default(), value.as_object().unwrap_or_default());
        self.charge_steps(items.len() + members.len())?;
        let mut bytes = 3_usize;
        for item in items {
            bytes = bytes.saturating_add(self.estimate_size(item, remaining_depth, string_length)?);
        }
        for (key, member) in members {
            bytes = bytes
                .saturating_add(self.estimate_size(member, remaining_depth, string_length)?)
                .saturating_add(string_length(key) + 3);
        }
        Ok(bytes)
    }
}

#[cold]
fn build_depth_error() -> Box<EvalError> {
    EvalError::new(EvalErrorKind::DepthLimit, &format!("a value nests deeper than the limit of {MAX_DEPTH}"))
}
