//! What a job is told about the run that it is in.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::SystemTime;

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::observe::Label;
use crate::runtime::WallClock;
use crate::schedule::Attempts;
use crate::time::{Clock, Deadline, Now};

/// Which run of a job, and which attempt at it.
#[derive(Clone, Copy, Debug)]
pub(super) struct RunId {
    pub(super) slot: Deadline,
    pub(super) number: u64,
    pub(super) attempts: Attempts,
    /// That of the job that began the run, if another has taken its place since.
    pub(super) key_id: Option<u64>,
}

impl RunId {
    /// Tells the run from the job's others, even from one that another job has given its number.
    pub(super) fn tag(&self) -> u64 {
        self.number ^ self.key_id.unwrap_or(0)
    }
}

/// The job behind a `Run`.
pub(super) trait RunSource: Send + Sync {
    /// All of the label but the run and the attempt.
    fn label(&self) -> Label<'_>;

    /// Tells the job from all others, in idempotency keys.
    fn key_id(&self) -> u64;

    fn metadata(&self) -> Option<&BTreeMap<String, String>> {
        None
    }

    fn now(&self) -> Now;

    fn is_stopping(&self) -> bool;

    /// Notified after `is_stopping` has become true, and perhaps at other times.
    fn changed(&self) -> Arc<Notify>;

    /// Whether an abort has reached the run, or the run has ended.
    fn is_aborting(&self, _run: &RunId) -> bool {
        false
    }
}

/// Waits for a condition that `changed` is notified of.
pub(super) async fn wait_until(changed: &Notify, condition: impl Fn() -> bool) {
    loop {
        let notified = changed.notified();
        if condition() {
            return;
        }
        notified.await;
    }
}

/// One attempt at one run of a job, as [`spawn_with`](crate::JobBuilder::spawn_with) and a stored
/// job's handler get it.
#[derive(Clone)]
pub struct Run {
    job: Arc<dyn RunSource>,
    id: RunId,
}

impl Run {
    pub(super) fn new(job: Arc<dyn RunSource>, id: RunId) -> Run {
        Run { job, id }
    }

    /// Makes a `Run` by hand, for a test that calls a handler directly.
    ///
    /// ```
    /// use tickwheel::Run;
    ///
    /// async fn greet(run: Run) -> String {
    ///     format!("attempt {} for {}", run.attempt(), run.name().unwrap_or("nobody"))
    /// }
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() {
    /// let run = Run::builder().name("welcome/7").attempt(3).build();
    /// assert_eq!(greet(run).await, "attempt 3 for welcome/7");
    /// # }
    /// ```
    pub fn builder() -> RunBuilder {
        RunBuilder::default()
    }

    /// The job's name.
    pub fn name(&self) -> Option<&str> {
        self.job.label().name.map(|name| &**name)
    }

    /// The job's group.
    pub fn group(&self) -> Option<&str> {
        self.job.label().group.map(|group| &**group)
    }

    /// The handler of a stored job.
    pub fn handler(&self) -> Option<&str> {
        self.job.label().handler.map(|handler| &**handler)
    }

    /// What a stored job's metadata holds under `key`. A job in memory has none.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.job.metadata()?.get(key).map(String::as_str)
    }

    /// The slot that this run is for, on the wall clock and without jitter.
    ///
    /// A run that stands in for several missed slots has the latest. One from `run_now` or
    /// `immediately` has the time at which it started.
    pub fn slot(&self) -> SystemTime {
        match self.id.slot.clock {
            Clock::Wall => self.id.slot.time.to_system_time(),
            Clock::Steady => self.job.now().show(Some(self.id.slot)),
        }
    }

    /// The same slot on Tokio's clock.
    pub fn slot_instant(&self) -> Instant {
        let now = self.job.now();
        let slot = now.convert(self.id.slot, Clock::Steady).to_instant();
        // Some platforms have no instants from before the machine started.
        slot.or(now.steady.to_instant())
            .map_or_else(Instant::now, Instant::from_std)
    }

    /// Which of the job's runs this is, from 1. Retries keep the number.
    pub fn number(&self) -> u64 {
        self.id.number
    }

    /// Which attempt at the run this is, from 1. A snooze or a hand-back repeats the number.
    pub fn attempt(&self) -> u32 {
        self.id.attempts.number()
    }

    /// A key that every attempt at this run shares, and no other run has.
    ///
    /// A stored run keeps it when another worker repeats it after a crash. Pass it to whatever
    /// must happen only once, such as a payment.
    pub fn idempotency_key(&self) -> String {
        // Keys outlive the process, so this format must not change.
        let job = self.id.key_id.unwrap_or_else(|| self.job.key_id());
        let slot = self.id.slot.time.nanos() as u64;
        format!("{job:016x}-{slot:016x}-{}", self.id.number)
    }

    /// Whether the job has been cancelled or aborted, or the scheduler is shutting down.
    pub fn is_stopping(&self) -> bool {
        self.job.is_stopping()
    }

    /// Waits until [`is_stopping`](Run::is_stopping), so that a long run can end at a point of its
    /// own choosing. Cancel safe.
    ///
    /// Return an error if the work is not done. At a shutdown, a stored run is then handed back to
    /// the next worker, with no failure counted and no attempt used. `Ok` means done.
    ///
    /// ```
    /// # async fn upload() -> anyhow::Result<()> { Ok(()) }
    /// async fn export(run: tickwheel::Run) -> anyhow::Result<()> {
    ///     tokio::select! {
    ///         result = upload() => result,
    ///         () = run.stopping() => anyhow::bail!("stopped before the end"),
    ///     }
    /// }
    /// ```
    pub async fn stopping(&self) {
        wait_until(&self.job.changed(), || self.is_stopping()).await;
    }

    pub(super) fn is_aborting(&self) -> bool {
        self.job.is_aborting(&self.id)
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run")
            .field("name", &self.name())
            .field("slot", &self.slot())
            .field("number", &self.number())
            .field("attempt", &self.attempt())
            .finish()
    }
}

/// Makes a [`Run`] for a test. From [`Run::builder`].
///
/// By default it is the first attempt at the first run of a job with no name, whose slot is now.
/// The runs that one builder and its clones make are of one job, for their idempotency keys.
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct RunBuilder {
    name: Option<Arc<str>>,
    group: Option<Arc<str>>,
    handler: Option<Arc<str>>,
    metadata: BTreeMap<String, String>,
    id: RunId,
    key_id: u64,
    is_stopping: bool,
    clock: WallClock,
}

impl Default for RunBuilder {
    fn default() -> RunBuilder {
        let clock = WallClock::system();
        RunBuilder {
            name: None,
            group: None,
            handler: None,
            metadata: BTreeMap::new(),
            id: RunId {
                slot: clock.now().into(),
                number: 1,
                attempts: Attempts::default(),
                key_id: None,
            },
            key_id: RandomState::new().hash_one(()),
            is_stopping: false,
            clock,
        }
    }
}

impl RunBuilder {
    /// Sets [`Run::name`].
    pub fn name(mut self, name: impl AsRef<str>) -> Self {
        self.name = Some(name.as_ref().into());
        self
    }

    /// Sets [`Run::group`].
    pub fn group(mut self, group: impl AsRef<str>) -> Self {
        self.group = Some(group.as_ref().into());
        self
    }

    /// Sets [`Run::handler`].
    pub fn handler(mut self, handler: impl AsRef<str>) -> Self {
        self.handler = Some(handler.as_ref().into());
        self
    }

    /// Adds to [`Run::metadata`].
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    /// Sets [`Run::slot`].
    pub fn slot(mut self, slot: impl Into<Deadline>) -> Self {
        self.id.slot = slot.into();
        self
    }

    /// Sets [`Run::number`].
    pub fn number(mut self, number: u64) -> Self {
        self.id.number = number;
        self
    }

    /// Sets [`Run::attempt`]. 0 counts as 1.
    pub fn attempt(mut self, attempt: u32) -> Self {
        self.id.attempts.ended = attempt.saturating_sub(1);
        self
    }

    /// Makes a run that has been told to [stop](Run::stopping). Otherwise it never is.
    pub fn stopping(mut self) -> Self {
        self.is_stopping = true;
        self
    }

    /// Makes the run.
    pub fn build(self) -> Run {
        let id = self.id;
        Run::new(Arc::new(self), id)
    }
}

impl RunSource for RunBuilder {
    fn label(&self) -> Label<'_> {
        Label {
            name: self.name.as_ref(),
            group: self.group.as_ref(),
            handler: self.handler.as_ref(),
            ..Label::ONE_SHOT
        }
    }

    fn key_id(&self) -> u64 {
        self.key_id
    }

    fn metadata(&self) -> Option<&BTreeMap<String, String>> {
        Some(&self.metadata)
    }

    fn now(&self) -> Now {
        self.clock.both()
    }

    fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    fn changed(&self) -> Arc<Notify> {
        Arc::default()
    }
}
