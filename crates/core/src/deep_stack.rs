//! Runs work that recurses deeply on a thread with a large stack.

use anyhow::Result;

/// The stack's size. It is address space, of which only the used part takes memory.
const DEEP_STACK: usize = 256 << 20;

/// Runs `work` on a large stack. A user's template can nest lists or sums thousands deep, and
/// minijinja compiles and frees those by recursion.
pub fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().stack_size(DEEP_STACK);
        let ended = builder.spawn_scoped(scope, work)?.join();
        ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
