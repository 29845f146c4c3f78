//! Runs work that recurses deeply on a thread with a large stack.

use anyhow::Result;

/// Address space, of which only what is used takes memory.
const DEEP_STACK: usize = 256 << 20;

/// For users' templates. Within its limits one can still nest lists or sums thousands deep,
/// and minijinja compiles and frees those by recursion.
pub fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().stack_size(DEEP_STACK);
        let ended = builder.spawn_scoped(scope, work)?.join();
        ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
