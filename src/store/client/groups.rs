//! The limits and pauses of groups, which hold across all workers.

use crate::Limits;
use crate::schedule::limits::prefix_of;
use crate::store::backend::columns::read_queue_id;
use crate::store::backend::queue::{self, Wakeups};
use crate::store::backend::{Begin, Session, Value};
use crate::store::job::check_name;
use crate::store::model::QueueId;
use crate::store::{MAX_NAME_BYTES, Store, StoreError};

impl Store {
    /// Limits the [group](super::StoredJob::group) of this name, across all workers.
    ///
    /// A name that ends in `*`, such as `tenant/*`, gives the limits to each group with that
    /// prefix, on its own. An exact name beats a pattern, and a longer pattern a shorter. So
    /// `Limits::new()` exempts a group from a pattern.
    ///
    /// A job counts against `concurrency` from its claim until its attempt is recorded, even if its
    /// worker has died meanwhile. It does not count while it waits for a retry.
    ///
    /// Workers follow the change within a second, and runs in progress go on. The limits stay
    /// until they are [removed](Store::remove_limits), and are apart from a scheduler's.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tickwheel::Limits;
    ///
    /// # async fn set(store: tickwheel::store::Store) -> Result<(), tickwheel::store::StoreError> {
    /// store.set_limits("tenant/*", Limits::new().concurrency(5)).await?;
    /// store.set_limits("mail", Limits::new().rate(10, Duration::from_secs(1))).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn set_limits(
        &self,
        name: impl AsRef<str>,
        limits: Limits,
    ) -> Result<(), StoreError> {
        let sql = "
            INSERT INTO tickwheel.limits (pattern, is_prefix, concurrency, rate_count, rate_micros)
            VALUES ($1, $2, $3, $4, $5)
            ON CONFLICT (pattern) DO UPDATE SET concurrency = $3, rate_count = $4, rate_micros = $5";
        let (name, rate) = (name.as_ref(), limits.max_rate());
        let number = |n: u128| i64::try_from(n).unwrap_or(i64::MAX);
        let values = [
            name.into(),
            prefix_of(name).is_some().into(),
            limits.max_concurrency().map(|n| number(n as u128)).into(),
            rate.map(|(count, _)| i64::from(count)).into(),
            rate.map(|(_, per)| number(per.as_nanos().div_ceil(1000)))
                .into(),
        ];
        self.change_settings(name, sql, &values).await
    }

    /// Forgets what [`set_limits`](Store::set_limits) was given for this name or pattern.
    pub async fn remove_limits(&self, name: impl AsRef<str>) -> Result<(), StoreError> {
        let sql = "DELETE FROM tickwheel.limits WHERE pattern = $1";
        let name = name.as_ref();
        self.change_settings(name, sql, &[name.into()]).await
    }

    /// Keeps all workers from claiming the jobs of this group, until it is resumed.
    ///
    /// Runs in progress go on. The jobs wait as they would for a permit, so the missed policy
    /// applies afterwards. The group need not have a job yet.
    ///
    /// # Errors
    ///
    /// A pattern such as `tenant/*` [`is_invalid`](StoreError::is_invalid) here.
    pub async fn pause_group(&self, name: impl AsRef<str>) -> Result<(), StoreError> {
        self.set_paused(name.as_ref(), true).await
    }

    /// Ends the pause of this group, if it has one.
    ///
    /// # Errors
    ///
    /// As for [`pause_group`](Store::pause_group).
    pub async fn resume_group(&self, name: impl AsRef<str>) -> Result<(), StoreError> {
        self.set_paused(name.as_ref(), false).await
    }

    async fn set_paused(&self, name: &str, is_paused: bool) -> Result<(), StoreError> {
        if prefix_of(name).is_some() {
            check_name("group", name)?;
            let why = format!("{name:?} is a pattern, and a pause takes the name of one group");
            return Err(StoreError::invalid(why));
        }
        let sql = match is_paused {
            true => "INSERT INTO tickwheel.pauses (group_name) VALUES ($1) ON CONFLICT DO NOTHING",
            false => "DELETE FROM tickwheel.pauses WHERE group_name = $1",
        };
        self.change_settings(name, sql, &[name.into()]).await
    }

    /// Runs a statement that changes the settings of the groups with this name or pattern, and has
    /// workers decide anew on the jobs that wait for those groups.
    async fn change_settings(
        &self,
        name: &str,
        sql: &str,
        values: &[Value<'_>],
    ) -> Result<(), StoreError> {
        check_name("group", name)?;
        let mut session = self.database.begin(Begin::WRITE).await?;
        // A worker that has read the old settings sees by this that it must hold no queue back.
        let count_change = "UPDATE tickwheel.settings SET revision = revision + 1";
        session.run(count_change, &[]).await?;
        session.run(sql, values).await?;
        wake_groups(&mut session, name).await?;
        session.commit().await?;

        // While that transaction was open, a worker may have held back a queue that was too new to
        // get a wake-up from it. If this fails, the workers' upkeep mends that later.
        let wake_again = async {
            let mut session = self.database.begin(Begin::WRITE).await?;
            wake_groups(&mut session, name).await?;
            session.commit().await
        };
        if let Err(error) = wake_again.await {
            tracing::debug!(%error, "a group's queues were not woken a second time");
        }
        self.database.notify_workers();
        Ok(())
    }
}

/// Wakes the queues of the groups with this name or pattern that wait for their group, or are about
/// to be found to.
async fn wake_groups(session: &mut Session<'_>, name: &str) -> Result<(), StoreError> {
    let sql = "SELECT DISTINCT group_name, handler, priority
               FROM tickwheel.wakeups INDEXED BY tickwheel.wakeups_queue
               WHERE group_name BETWEEN $1 AND $2 AND group_name <> '' AND (is_held OR wake_at <= $3)";
    // No name that has the prefix is long enough to come after the prefix and this.
    let highest = char::MAX.to_string().repeat(MAX_NAME_BYTES / 4);
    let (first, last) = match prefix_of(name) {
        None => (name, name.to_owned()),
        Some(prefix) => (prefix, prefix.to_owned() + &highest),
    };
    let now = session.now();
    let values = [first.into(), (&last).into(), now.into()];
    let queues: Vec<QueueId> = session.run(sql, &values).await?.read(read_queue_id)?;
    let mut wakeups = Wakeups::default();
    for queue in &queues {
        wakeups.add((&queue.group, &queue.handler, queue.priority), now);
    }
    queue::add_wakeups(session, &wakeups).await
}
