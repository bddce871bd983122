//! A kernel's code in each context, where it is compiled once and checked before its use.

use std::ffi::{CStr, CString};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use foldhash::HashMap;

use super::check::Verdict;
use super::driver::{Context, Function, Stream};
use super::{Code, lock};
use crate::error::Result;

/// The modules of one PTX text.
#[derive(Default)]
pub struct Modules(Mutex<HashMap<Context, Arc<Module>>>);

#[derive(Default)]
pub struct Module {
    functions: Mutex<Option<[Function; 2]>>,
    verdict: OnceLock<Verdict>,
}

impl Modules {
    /// The same for all kernels with this text, which can be too long to hash in each call.
    pub fn shared(ptx: &CStr) -> Arc<Self> {
        static ALL: LazyLock<Mutex<HashMap<CString, Arc<Modules>>>> = LazyLock::new(Mutex::default);
        lock(&ALL).entry(ptx.into()).or_default().clone()
    }

    pub fn of(&self, context: Context) -> Arc<Module> {
        lock(&self.0).entry(context).or_default().clone()
    }
}

impl Module {
    /// `rows` and `fold`. While one thread compiles them, the others wait.
    pub fn functions(&self, stream: &Stream, code: &Code) -> Result<[Function; 2]> {
        let mut functions = lock(&self.functions);
        match *functions {
            Some(known) => Ok(known),
            None => Ok(*functions.insert(stream.compile(
                &code.ptx,
                code.has_parts,
                [c"rows", c"fold"],
            )?)),
        }
    }

    /// Runs `check` until it has a verdict. That is final, so code that was wrong once cannot
    /// pass later on inputs that hide its fault.
    pub fn check(&self, check: impl FnOnce() -> Result<Option<Verdict>>) -> Verdict {
        if let Some(verdict) = self.verdict.get() {
            return verdict.clone();
        }
        let Some(verdict) = check()? else { return Ok(()) };
        verdict.clone().and(self.verdict.get_or_init(|| verdict).clone())
    }
}
