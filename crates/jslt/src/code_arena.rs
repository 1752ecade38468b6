//! Keeps compiled code together with the arena of its constants. The crate's only `unsafe` code is here.
//!
//! The code refers to prebuilt values, so a literal array or lookup table is not rebuilt per event.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use bumpalo::Bump;

use crate::ir::CompiledCode;

/// Code, and the arena that its `'static` references really point into.
///
/// The compiler keeps those references only in the code, and `JsltProgram::evaluate` shortens them to the
/// program's own lifetime, so none outlives this.
pub(crate) struct CodeArena {
    code: ManuallyDrop<CompiledCode>,
    arena: NonNull<Bump>,
}

// SAFETY: the arena is owned, `Bump` is `Send`, and `build` checks the same of the code.
unsafe impl Send for CodeArena {}
// SAFETY: after `build`, nothing refers to the `Bump` itself, only to immutable values in it.
unsafe impl Sync for CodeArena {}

impl CodeArena {
    pub fn build<E>(compile: impl FnOnce(&'static Bump) -> Result<CompiledCode, E>) -> Result<Self, E>
    where
        CompiledCode: Send + Sync,
    {
        let mut built = Self { code: ManuallyDrop::default(), arena: Box::leak(Box::new(Bump::new())).into() };
        // SAFETY: the arena stays in place until `built` is dropped; see the type's comment.
        *built.code = compile(unsafe { built.arena.as_ref() })?;
        Ok(built)
    }

    #[inline]
    pub fn code(&self) -> &CompiledCode {
        &self.code
    }
}

impl Drop for CodeArena {
    fn drop(&mut self) {
        // SAFETY: each is dropped once, the code before what it refers to. The pointer came from a `Box`.
        unsafe {
            ManuallyDrop::drop(&mut self.code);
            drop(Box::from_raw(self.arena.as_ptr()));
        }
    }
}
