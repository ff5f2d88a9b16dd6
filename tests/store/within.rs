//! Edits inside the application's own transaction.

use crate::support::*;

fn later(name: &str) -> tickwheel::store::StoredJob {
    job(name, tickwheel::Schedule::after(HOUR))
}

/// The tests that are the same on both databases, but for sqlx's types.
macro_rules! shared_tests {
    ($database:ident, $from:ident, $site:expr, $(#[$attribute:meta])*) => {
        use futures::future::join_all;
        use tickwheel::store::sqlx::pool::{Pool, PoolOptions};
        use tickwheel::store::{Store, sqlx};
        use tickwheel::{Schedule, State};

        use super::*;

        async fn set_up(connections: u32) -> (Site, Pool<sqlx::$database>, Store) {
            let site = $site;
            site.open().await;
            site.sql("CREATE TABLE users (name text)").await;
            let pool = PoolOptions::new().max_connections(connections);
            let pool = pool.connect(&site.url).await.unwrap();
            let store = Store::$from(pool.clone()).await.unwrap();
            (site, pool, store)
        }

        fn add_user(name: &str) -> sqlx::query::Query<'static, sqlx::$database, <sqlx::$database as sqlx::Database>::Arguments> {
            sqlx::query("INSERT INTO users VALUES ($1)").bind(name.to_owned())
        }

        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $(#[$attribute])*
        async fn every_edit_commits_or_rolls_back_with_the_transaction() {
            // With a pool of one, a second connection could never be had.
            let (site, pool, store) = set_up(1).await;
            let old = ["moved", "off", "asked", "removed"].map(later);
            store.upsert_many(old).await.unwrap();
            store.declare("set", [later("left")]).await.unwrap();
            let before = store.list(None, 99).await.unwrap();
            for commits in [false, true] {
                assert_eq!(store.list(None, 99).await.unwrap(), before);
                let mut tx = pool.begin().await.unwrap();
                add_user("ada").execute(&mut *tx).await.unwrap();
                let mut jobs = store.within(&mut tx);
                jobs.upsert(later("upserted")).await.unwrap();
                jobs.upsert(later("upserted").args(2)).await.unwrap();
                assert!(jobs.insert(later("inserted").group("g")).await.unwrap());
                assert!(!jobs.insert(later("inserted")).await.unwrap());
                jobs.upsert_many([later("many")]).await.unwrap();
                jobs.declare("set", [later("declared")]).await.unwrap();
                assert!(jobs.reschedule("moved", Schedule::after(ms(0))).await.unwrap());
                assert!(jobs.set_enabled("off", false).await.unwrap());
                assert!(jobs.run_now("asked").await.unwrap());
                assert!(!jobs.retry("asked").await.unwrap());
                assert!(!jobs.abort("asked").await.unwrap());
                assert!(store.within(&mut *tx).remove("removed").await.unwrap());
                match commits {
                    true => tx.commit().await.unwrap(),
                    false => tx.rollback().await.unwrap(),
                }
            }
            let jobs = store.list(None, 99).await.unwrap();
            let expected = [
                ("asked", State::Queued),
                ("declared", State::Idle),
                ("inserted", State::Idle),
                ("left", State::Finished),
                ("many", State::Idle),
                ("moved", State::Queued),
                ("off", State::Paused),
                ("upserted", State::Idle),
            ];
            assert_eq!(Vec::from_iter(jobs.iter().map(|job| (&*job.name, job.state))), expected);
            assert_eq!(jobs[7].args, 2);
            assert_eq!(site.number("SELECT count(*) FROM users").await, 1);
        }

        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $(#[$attribute])*
        async fn twenty_signups_share_a_pool_of_ten_and_only_those_that_commit_get_mail() {
            let (site, pool, store) = set_up(10).await;
            let probe = Probe::new();
            probe.start(&store).await;
            let signup = |n: u32| {
                let (pool, store, name) = (pool.clone(), store.clone(), n.to_string());
                tokio::spawn(async move {
                    let mut tx = pool.begin().await.unwrap();
                    // An edit that reads first, as the transaction's first statement.
                    store.within(&mut tx).remove(&name).await.unwrap();
                    add_user(&name).execute(&mut *tx).await.unwrap();
                    store.within(&mut tx).upsert(due(&name)).await.unwrap();
                    if n.is_multiple_of(2) {
                        tx.commit().await.unwrap();
                        store.finished(&name).await.unwrap().unwrap();
                    }
                })
            };
            for task in join_all((0..20).map(signup)).await {
                task.unwrap();
            }
            assert_eq!(probe.total(), 10);
            assert_eq!(site.number("SELECT count(*) FROM tickwheel.jobs").await, 10);
        }

        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $(#[$attribute])*
        async fn a_transaction_that_upserts_a_running_job_and_stays_open_repeats_no_run() {
            let ((site, pool, store), probe) = (set_up(4).await, Probe::new());
            let running = due("a").args(true);
            store.upsert(running.clone()).await.unwrap();
            for store in [store.clone(), site.open().await] {
                probe.on(&store, &tickwheel::Scheduler::new(1)).lease(LEASE).start().await.unwrap();
            }
            probe.first_run("a").await;
            let mut tx = pool.begin().await.unwrap();
            store.within(&mut tx).upsert(running).await.unwrap();
            probe.open_gate();
            // SQLite has one writer. On PostgreSQL an unchanged upsert holds up nothing at all.
            match site.is_sqlite() {
                true => tokio::time::sleep(size(2, 18) as u32 * LEASE).await,
                false => drop(finished(&store, "a").await),
            }
            tx.rollback().await.unwrap();
            assert_eq!((finished(&store, "a").await.len(), probe.total()), (1, 1));
        }

        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $(#[$attribute])*
        async fn a_refusal_leaves_the_transaction_usable() {
            let (site, pool, store) = set_up(1).await;
            let mut connection = pool.acquire().await.unwrap();
            let error = store.within(&mut *connection).upsert(later("a")).await.unwrap_err();
            assert!(error.is_invalid() && error.to_string().contains("begin"), "{error}");
            drop(connection);

            let mut tx = pool.begin().await.unwrap();
            let mut jobs = store.within(&mut tx);
            assert!(jobs.upsert(later("a\0")).await.unwrap_err().is_invalid());
            let error = jobs.upsert_many([later("a"), later("")]).await.unwrap_err();
            assert!(error.is_invalid());
            add_user("ada").execute(&mut *tx).await.unwrap();
            tx.commit().await.unwrap();
            assert_eq!(site.number("SELECT count(*) FROM users").await, 1);
            assert_eq!(site.number("SELECT count(*) FROM tickwheel.jobs").await, 0);
        }
    };
}

#[cfg(feature = "sqlite")]
mod sqlite {
    shared_tests!(Sqlite, from_sqlite, Site::sqlite(),);
}

#[cfg(feature = "postgres")]
mod postgres {
    shared_tests!(
        Postgres,
        from_postgres,
        Site::postgres().await,
        #[ignore = "needs a server: run scripts/with-postgres"]
    );

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs a server: run scripts/with-postgres"]
    async fn any_isolation_level_works_and_no_setting_changes() {
        let (site, pool, store) = set_up(2).await;
        store.upsert(later("unreadable")).await.unwrap();
        site.sql(r#"UPDATE tickwheel.jobs SET options = '{"later":1}'"#)
            .await;
        Probe::new().start(&store).await;
        for level in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"] {
            let begin =
                format!("BEGIN ISOLATION LEVEL {level}; SET LOCAL synchronous_commit = off");
            let mut tx = pool.begin_with(sqlx::AssertSqlSafe(begin)).await.unwrap();
            let settings = || {
                let all = "SELECT string_agg(setting, ' ' ORDER BY name) FROM pg_settings";
                sqlx::query_scalar::<_, String>(all)
            };
            let before = settings().fetch_one(&mut *tx).await.unwrap();
            let mut jobs = store.within(&mut tx);
            jobs.upsert(later(level)).await.unwrap();
            jobs.declare(level, [due(level)]).await.unwrap();
            let refused = jobs.reschedule("unreadable", Schedule::every(HOUR)).await;
            assert!(refused.unwrap_err().is_invalid());
            assert_eq!(settings().fetch_one(&mut *tx).await.unwrap(), before);
            tx.commit().await.unwrap();
            assert_eq!(finished(&store, level).await.len(), 1);
        }
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs a server: run scripts/with-postgres"]
    async fn an_open_transaction_holds_up_no_other_job() {
        let (_site, pool, store) = set_up(10).await;
        store.upsert(later("old").group("g")).await.unwrap();
        Probe::new().start(&store).await;
        let mut tx = pool.begin().await.unwrap();
        let edits = [later("new"), due("old").group("g")];
        store.within(&mut tx).upsert_many(edits).await.unwrap();

        // These three would share a commit.
        let held = async { tokio::try_join!(store.insert(later("new")), store.run_now("old")) };
        let others = async {
            store.upsert(due("other").group("g")).await.unwrap();
            finished(&store, "other").await;
            let_workers_look(&store).await;
            tx.commit().await.unwrap();
        };
        assert_eq!(tokio::join!(held, others).0.unwrap(), (false, true));
        assert_eq!(finished(&store, "old").await.len(), 2);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs a server: run scripts/with-postgres"]
    async fn a_locked_job_takes_neither_the_place_nor_the_rate_of_its_group() {
        let (_site, pool, store) = set_up(4).await;
        let limits = tickwheel::Limits::new().concurrency(1).rate(1, HOUR);
        store.set_limits("g", limits).await.unwrap();
        let jobs = [due("locked").priority(1), due("free")].map(|job| job.group("g"));
        store.upsert_many(jobs.clone()).await.unwrap();
        let mut tx = pool.begin().await.unwrap();
        let edit = jobs[0].clone().args(false);
        store.within(&mut tx).upsert(edit).await.unwrap();
        let probe = Probe::new();
        probe.start(&store).await;
        finished(&store, "free").await;
        tx.commit().await.unwrap();
        let_workers_look(&store).await;
        assert_eq!(probe.names(), ["free", "marker"]);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs a server: run scripts/with-postgres"]
    async fn a_bulk_write_updates_a_job_that_is_committed_while_it_waits() {
        let (site, pool, store) = set_up(2).await;
        let mut tx = pool.begin().await.unwrap();
        store.within(&mut tx).upsert(later("250")).await.unwrap();
        let bulk = store.upsert_many((0..500).map(|n| later(&n.to_string()).args(n)));
        let commit = async {
            let waiting = "SELECT count(*) FROM pg_stat_activity
                           WHERE datname = current_database() AND wait_event_type = 'Lock'";
            until(async || site.number(waiting).await == 1).await;
            tx.commit().await.unwrap();
        };
        tokio::join!(bulk, commit).0.unwrap();
        assert_eq!(status(&store, "250").await.args, 250);
        assert_eq!(store.select().count().await.unwrap(), 500);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs a server: run scripts/with-postgres"]
    async fn an_edit_that_the_database_refuses_fails_alone() {
        let (site, _pool, store) = set_up(2).await;
        site.refuse_job("7").await;
        let replies = join_all((0..20).map(|n| store.insert(later(&n.to_string())))).await;
        for (n, reply) in replies.into_iter().enumerate() {
            assert_eq!(reply.ok(), (n != 7).then_some(true));
        }
    }

    #[cfg(feature = "sqlite")]
    #[tokio::test]
    #[ignore = "needs a server: run scripts/with-postgres"]
    async fn a_transaction_on_the_other_database_is_refused() {
        let (_site, pool, _) = set_up(1).await;
        let store = Store::open("sqlite::memory:").await.unwrap();
        let mut tx = pool.begin().await.unwrap();
        let error = store.within(&mut tx).upsert(later("a")).await.unwrap_err();
        assert!(error.is_invalid() && error.to_string().contains("SQLite"));
    }
}
