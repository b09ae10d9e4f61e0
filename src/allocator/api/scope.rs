//! Scopes: the public face of the ledger's accounts.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::{fmt, thread};

use crate::allocator::api::warn_unless_installed;
use crate::allocator::ledger::{self, AccountId, Handle, Rules, context};
use crate::allocator::sites::Leaks;
use crate::settings;

/// Counts the memory that some piece of work allocates, exactly.
///
/// A block is charged to the scope that allocated it until it is freed, on whichever thread and
/// however much later. A scope *created* inside another is its child, and a parent's figures
/// include its children's. A clone is another handle to the same scope.
///
/// ```
/// # #[global_allocator]
/// # static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();
/// # fn main() {
/// let scope = hostalloc::Scope::new("parse");
/// let table = scope.run(|| std::hint::black_box(vec![0u64; 1000]));
/// assert_eq!(scope.bytes_in_use(), 8000);
///
/// std::thread::spawn(move || drop(table)).join().unwrap();
/// assert_eq!((scope.bytes_in_use(), scope.peak_bytes()), (0, 8000));
/// # }
/// ```
#[derive(Clone)]
pub struct Scope(pub(crate) Handle);

impl Scope {
    /// A scope that only counts. The first 200 bytes of `name` are kept, for messages.
    ///
    /// # Panics
    /// If there is no memory for one more scope.
    pub fn new(name: impl AsRef<str>) -> Self {
        Self::with_rules(name.as_ref(), exact())
    }

    /// A scope with a limit, failure injection or leak sites.
    pub fn builder(name: impl AsRef<str>) -> ScopeBuilder {
        ScopeBuilder {
            name: context::unscoped(|| name.as_ref().into()),
            rules: exact(),
        }
    }

    /// The scope that this thread is in. Inside a `#[hostalloc::test]` that is the test's own.
    pub fn current() -> Option<Self> {
        Handle::current().map(Self)
    }

    /// Runs `work` on this thread, inside the scope. Threads that it spawns are not inside.
    pub fn run<R>(&self, work: impl FnOnce() -> R) -> R {
        context::enter(self.0.id(), work)
    }

    /// Runs `work` on a new thread, inside the scope.
    pub fn spawn<R: Send + 'static>(
        &self,
        work: impl FnOnce() -> R + Send + 'static,
    ) -> thread::JoinHandle<R> {
        let scope = self.clone();
        thread::spawn(move || scope.run(work))
    }

    /// Puts this thread in the scope until it ends or is attached to another.
    ///
    /// Call it from a pool's start hook, and every task counts, those that tasks spawn included.
    /// Tokio's hook is `on_thread_start`. While the thread is in [`run`](Self::run), that scope
    /// comes first, and the body of a `#[hostalloc::test]` is in one.
    ///
    /// ```
    /// # #[global_allocator]
    /// # static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();
    /// # fn main() -> Result<(), rayon::ThreadPoolBuildError> {
    /// use rayon::prelude::*;
    ///
    /// let scope = hostalloc::Scope::new("render");
    /// let workers = scope.clone();
    /// let pool = rayon::ThreadPoolBuilder::new().start_handler(move |_| workers.attach()).build()?;
    /// let rows: Vec<_> = pool.install(|| (0..64).into_par_iter().map(|_| vec![1u8; 1 << 16]).collect());
    /// assert!(scope.bytes_in_use() >= rows.len() << 16);
    /// # Ok(())
    /// # }
    /// ```
    pub fn attach(&self) {
        struct Attachment(Cell<Option<Scope>>);

        impl Drop for Attachment {
            fn drop(&mut self) {
                context::attach(None);
            }
        }

        thread_local!(static ATTACHED: Attachment = const { Attachment(Cell::new(None)) });
        // A thread that is ending has nothing left to count.
        let _ = context::unscoped(|| {
            ATTACHED.try_with(|attached| {
                context::attach(Some(self.account()));
                attached.0.set(Some(self.clone()));
            })
        });
    }

    /// Wraps a future so that each poll runs inside the scope, on whichever thread.
    ///
    /// ```
    /// # #[global_allocator]
    /// # static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), tokio::task::JoinError> {
    /// let scope = hostalloc::Scope::new("request");
    /// let task = tokio::spawn(scope.track(async {
    ///     tokio::task::yield_now().await;
    ///     vec![1u8; 1 << 20]
    /// }));
    /// let body = task.await?;
    /// assert!(scope.bytes_in_use() >= body.len());
    /// # Ok(())
    /// # }
    /// ```
    pub fn track<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        let scope = self.clone();
        async move {
            let mut future = pin!(future);
            poll_fn(|waker| scope.run(|| future.as_mut().poll(waker))).await
        }
    }

    /// The requested bytes of its live blocks, pinned buffers and reservations.
    pub fn bytes_in_use(&self) -> usize {
        warn_unless_installed();
        ledger::figures(self.account()).bytes
    }

    /// The high-water mark of [`bytes_in_use`](Self::bytes_in_use).
    pub fn peak_bytes(&self) -> usize {
        warn_unless_installed();
        ledger::figures(self.account()).peak
    }

    /// How many times it has allocated or resized a block, reserved bytes or taken a pinned buffer.
    /// A resize counts where it is made, whichever scope the block belongs to.
    pub fn allocations(&self) -> u64 {
        warn_unless_installed();
        ledger::figures(self.account()).allocations
    }

    /// What the scope still holds, less what was [excused](excuse_leaks).
    ///
    /// For the lines that allocated it, build the scope with `trace_sites`.
    pub fn leaks(&self) -> Leaks {
        warn_unless_installed();
        Leaks::of(self.account(), self.0.name())
    }

    pub(crate) fn with_rules(name: &str, mut rules: Rules) -> Self {
        rules.limit_is_soft |= !settings::get().check;
        Self(Handle::new(name, None, rules).expect("hostalloc has no room for another scope"))
    }

    pub(crate) fn account(&self) -> AccountId {
        self.0.id()
    }

    /// Makes this the scope of every thread that has entered none, for the rest of the process.
    #[cfg(feature = "macros")]
    pub(crate) fn adopt_new_threads(&self) {
        context::set_default_account(self.account());
        std::mem::forget(self.clone());
    }
}

/// The rules of a scope that a user holds.
fn exact() -> Rules {
    Rules {
        exact: true,
        ..Rules::default()
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let figures = ledger::figures(self.account());
        f.debug_struct("Scope")
            .field("name", &self.0.name())
            .field("bytes_in_use", &figures.bytes)
            .field("peak_bytes", &figures.peak)
            .finish()
    }
}

/// Gives a [`Scope`] its rules. They apply to its children too.
///
/// ```
/// use hostalloc::{RefusalKind, Scope};
///
/// let scope = Scope::builder("cache").limit(1 << 20).build();
/// let refusal = scope.run(|| hostalloc::try_vec(0u8, 2 << 20)).unwrap_err();
/// assert_eq!(refusal.kind(), RefusalKind::ScopeLimit);
/// ```
#[derive(Clone, Debug)]
#[must_use = "call `build` to get the scope"]
pub struct ScopeBuilder {
    name: String,
    rules: Rules,
}

impl ScopeBuilder {
    /// Refuses any request, of any size, that would take the scope over `bytes`.
    ///
    /// A refused `vec!` aborts the process; fallible calls return the refusal.
    pub fn limit(mut self, bytes: usize) -> Self {
        self.rules.limit = Some(bytes);
        self
    }

    /// Refuses the `nth` request of at least `min_bytes`, counting from 1. A `realloc` that grows
    /// counts with its new size.
    ///
    /// # Panics
    /// If `nth` is 0.
    #[track_caller]
    pub fn refuse_nth(mut self, nth: usize, min_bytes: usize) -> Self {
        assert!(nth > 0, "requests are counted from 1");
        self.rules.refuse_nth = Some((nth as u64, min_bytes));
        self
    }

    /// Records where each block is allocated, for [`Scope::leaks`]. That costs a few microseconds
    /// a block.
    #[cfg(feature = "macros")]
    pub fn trace_sites(mut self) -> Self {
        self.rules.traces_sites = true;
        self
    }

    /// Creates the scope, as a child of the one that this thread is in.
    pub fn build(self) -> Scope {
        Scope::with_rules(&self.name, self.rules)
    }
}

/// Runs `work`, and never reports what it allocates on this thread as a leak. For one-time caches.
///
/// The memory still counts towards the scope's figures and limit.
///
/// ```
/// # #[global_allocator]
/// # static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();
/// # fn main() {
/// static SQUARES: std::sync::LazyLock<Vec<u32>> = std::sync::LazyLock::new(|| (0..100).map(|n| n * n).collect());
///
/// let scope = hostalloc::Scope::new("lookup");
/// scope.run(|| hostalloc::excuse_leaks(|| SQUARES.len()));
/// assert!(scope.leaks().is_empty());
/// # }
/// ```
pub fn excuse_leaks<R>(work: impl FnOnce() -> R) -> R {
    if context::current() == AccountId::ROOT {
        return work();
    }
    Scope::with_rules(
        "excused",
        Rules {
            excused: true,
            ..Rules::default()
        },
    )
    .run(work)
}
