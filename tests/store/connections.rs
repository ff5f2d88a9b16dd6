//! Connections that go silent, the application's pool, and what a URL may ask for.

#[cfg(feature = "postgres")]
mod postgres {
    use std::time::Instant;

    use futures::future::join_all;
    use tickwheel::store::sqlx::postgres::PgPoolOptions;
    use tickwheel::store::{Store, sqlx};

    use crate::support::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs a server: run scripts/with-postgres"]
    async fn a_call_on_a_silent_connection_fails_and_the_next_one_works() {
        let site = Site::postgres().await;
        site.open().await;
        // With and without sqlx's own ping, and with or without time for the connections to rest.
        let trial = async |n: usize| {
            let relay = Relay::start(&site).await;
            let pool = PgPoolOptions::new().max_connections(3);
            let pool = pool.test_before_acquire(n < 2).connect_lazy(&relay.url);
            let pool = pool.unwrap();
            let store = match n {
                0..4 => Store::from_postgres(pool.clone()).await.unwrap(),
                _ => Store::open(&relay.url).await.unwrap(),
            };
            join_all((0..9).map(|_| store.get("a"))).await;
            tokio::time::sleep(ms(500 * (n as u64 % 2))).await;

            relay.silence();
            let began = Instant::now();
            let error = store.upsert(due(&format!("lost {n}"))).await.unwrap_err();
            assert!(error.is_timeout() && error.is_database(), "{error}");
            assert!(began.elapsed() < ms(30_000));
            store.upsert(due(&format!("kept {n}"))).await.unwrap();
            let whole_pool = join_all((0..3).map(|_| pool.acquire())).await;
            assert!(whole_pool.iter().all(Result::is_ok));
        };
        join_all((0..6).map(trial)).await;
        let count = "SELECT count(*) FROM tickwheel.jobs WHERE name LIKE 'kept%'";
        assert_eq!(site.number(count).await, 6);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs a server: run scripts/with-postgres"]
    async fn a_connection_goes_back_as_it_came_after_a_failure() {
        let site = Site::postgres().await;
        let pool = PgPoolOptions::new().max_connections(1);
        let pool = pool.connect(&site.url).await.unwrap();
        let store = Store::from_postgres(pool.clone()).await.unwrap();
        let state = async || -> String {
            let state = "SELECT pg_backend_pid() || ' ' || (now() = statement_timestamp()) || \
                         string_agg(setting, ' ' ORDER BY name) FROM pg_settings";
            let row = sqlx::raw_sql(state).fetch_one(&pool).await.unwrap();
            sqlx::Row::get(&row, 0)
        };
        let set = sqlx::raw_sql("SET synchronous_commit = off");
        set.execute(&pool).await.unwrap();
        let before = state().await;
        site.refuse_job("bad").await;
        assert!(store.upsert(due("bad")).await.unwrap_err().is_database());
        assert_eq!(state().await, before);
        for micros in (0..3000).step_by(100) {
            let limit = std::time::Duration::from_micros(micros);
            let _ = tokio::time::timeout(limit, store.upsert(due("dropped"))).await;
        }
        assert!(state().await.contains(" true"));
    }

    /// The server's `clock_timestamp` is hidden by one that a table shifts.
    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs a server: run scripts/with-postgres"]
    async fn a_delay_counts_from_the_servers_clock_even_after_a_step() {
        let site = Site::postgres().await;
        site.sql(
            "CREATE TABLE shift AS SELECT 0 AS hours;
             CREATE FUNCTION clock_timestamp() RETURNS timestamptz LANGUAGE sql AS
             'SELECT pg_catalog.clock_timestamp() + make_interval(hours => hours) FROM shift'",
        )
        .await;
        let url = format!("{}?options=-csearch_path%3Dpublic,pg_catalog", site.url);
        let store = Store::open(url).await.unwrap();
        for (n, hours) in [0, 5, 5, -2, -2].into_iter().enumerate() {
            site.sql(&format!("UPDATE shift SET hours = {hours}")).await;
            let (name, before) = (n.to_string(), now());
            let later = job(&name, tickwheel::Schedule::after(DAY));
            assert!(store.insert(later).await.unwrap());
            let next_run = status(&store, &name).await.next_run.unwrap();
            let minutes = (next_run.as_second() - before.as_second() + 30) / 60;
            assert_eq!(minutes, (24 + hours) * 60);
        }
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs a server: run scripts/with-postgres"]
    async fn a_new_job_takes_one_round_trip_and_edits_at_once_share_a_commit() {
        let site = Site::postgres().await;
        let (store, flaky) = Flaky::open(&site).await;
        let add = |n: u32| store.upsert(job(&n.to_string(), tickwheel::Schedule::every(DAY)));
        // The first prepares the statement, and one after a pause is preceded by a ping.
        for n in 0.. {
            add(1000 + n).await.unwrap();
            flaky.fail_step(1, Fault::Before);
            let result = add(n).await;
            if !flaky.disarm() && result.is_ok() {
                break;
            }
            assert!(n < 50, "each upsert took a second round trip");
        }

        site.sql("DELETE FROM tickwheel.jobs").await;
        futures::future::try_join_all((0..500).map(add))
            .await
            .unwrap();
        let commits = "SELECT count(DISTINCT xmin::text) FROM tickwheel.definitions";
        assert!(site.number(commits).await < 250);
    }

    /// The statements are those in docs/operating.md.
    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    #[ignore = "needs a server: run scripts/with-postgres"]
    async fn a_second_role_needs_only_the_documented_grants() {
        let site = Site::postgres().await;
        site.open().await;
        let role = format!("role_{:x}", fastrand::u64(..));
        site.sql(&format!("CREATE ROLE {role} LOGIN PASSWORD '{role}'"))
            .await;
        let server = site.url.rsplit_once('@').unwrap().1;
        let url = format!("postgres://{role}:{role}@{server}");
        let error = Store::open(&url).await.unwrap_err();
        assert!(error.to_string().contains("permission denied"), "{error}");

        let page = include_str!("../../docs/operating.md");
        let grants = page
            .split("```")
            .find(|block| block.starts_with("sql\nGRANT"));
        site.sql(&grants.unwrap()[3..].replace("app_role", &role))
            .await;
        let store = Store::open(&url).await.unwrap();
        let worker = Probe::new().start(&store).await;
        store.upsert(due("a").group("mail")).await.unwrap();
        assert_eq!(finished(&store, "a").await.len(), 1);
        let_workers_look(&store).await;
        worker.shutdown().await;
    }

    #[tokio::test]
    async fn a_url_that_may_ask_for_more_protection_than_it_gets_is_refused() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!(
            "postgres://me:hunter2@{}/app",
            listener.local_addr().unwrap()
        );
        for (rest, reason) in [
            ("?sslMode=verify-full", "sslMode"),
            ("?ssl_mode=require", "ssl_mode"),
            ("?slmode=require", "slmode"),
            ("?tls=true", "tls"),
            ("?useSSL=true", "useSSL"),
            ("?%73slmode=strong", "must be disable"),
            ("?ssl=maybe", "`true` or `false`"),
            ("?channel_binding=require", "channel_binding"),
            ("?gssencmode=require", "gssencmode"),
            ("?require_auth=scram-sha-256", "require_auth"),
            ("?sslcrl=revoked.pem", "sslcrl"),
            (
                "?ssl_min_protocol_version=TLSv1.3",
                "ssl_min_protocol_version",
            ),
            ("?sslmode=require&sslrootcert=system", "verify-full"),
            ("?sslmode=verify-ca", "sslrootcert"),
            ("?sslmode=require&sslrootcert=no/such.pem", "no/such.pem"),
            ("&sslmode=require", "follow a `?`"),
            ("?application_name=a?sslmode=require", "`&`"),
            ("#?sslmode=require", "`#`"),
        ] {
            let error = Store::open(format!("{url}{rest}")).await.unwrap_err();
            let text = error.to_string();
            assert!(
                error.is_invalid() && text.contains(reason),
                "{rest}: {text}"
            );
            assert!(!text.contains("hunter2"));
        }
        listener.set_nonblocking(true).unwrap();
        assert!(listener.accept().is_err(), "something connected");
    }
}

#[cfg(feature = "sqlite")]
mod sqlite {
    use futures::future::join_all;
    use tickwheel::store::sqlx::sqlite::SqlitePoolOptions;
    use tickwheel::store::{Store, sqlx};

    use crate::support::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn a_shared_pool_in_memory_works() {
        let pool = sqlx::SqlitePool::connect("sqlite::memory:").await.unwrap();
        let create = sqlx::raw_sql("CREATE TABLE users (id)");
        create.execute(&pool).await.unwrap();
        let store = Store::from_sqlite(pool.clone()).await.unwrap();
        Probe::new().start(&store).await;
        let signup = |n: u32| {
            let (store, pool, name) = (store.clone(), pool.clone(), n.to_string());
            tokio::spawn(async move {
                let insert = sqlx::query("INSERT INTO users VALUES ($1)").bind(n);
                insert.execute(&pool).await.unwrap();
                store.upsert(due(&name)).await.unwrap();
                store.list(None, 5).await.unwrap();
                store.finished(&name).await.unwrap().unwrap();
            })
        };
        for task in join_all((0..100).map(signup)).await {
            task.unwrap();
        }
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn a_connection_goes_back_as_it_came_after_a_failure() {
        let site = Site::sqlite();
        site.open().await;
        let pool = SqlitePoolOptions::new().max_connections(1);
        let pool = pool.connect(&site.url).await.unwrap();
        let store = Store::from_sqlite(pool.clone()).await.unwrap();
        let set = sqlx::raw_sql("PRAGMA synchronous = NORMAL; PRAGMA busy_timeout = 20");
        set.execute(&pool).await.unwrap();
        let assert_as_it_came = async || {
            let mut tx = pool.begin().await.unwrap();
            let level = sqlx::query_scalar("SELECT synchronous FROM pragma_synchronous");
            assert_eq!(level.fetch_one(&mut *tx).await.ok(), Some(1));
            tx.commit().await.unwrap();
        };

        let other = sqlx::SqlitePool::connect(&site.url).await.unwrap();
        let lock = other.begin_with("BEGIN IMMEDIATE").await.unwrap();
        assert!(store.upsert(due("a")).await.unwrap_err().is_timeout());
        assert_as_it_came().await;
        lock.rollback().await.unwrap();

        site.refuse_job("bad").await;
        assert!(store.upsert(due("bad")).await.unwrap_err().is_database());
        assert_as_it_came().await;

        for polls in 1..20 {
            let mut call = Box::pin(store.upsert(due("dropped")));
            for _ in 0..polls {
                if futures::future::poll_immediate(&mut call).await.is_some() {
                    break;
                }
                tokio::time::sleep(ms(1)).await;
            }
            drop(call);
            assert_as_it_came().await;
        }
    }

    #[test]
    fn threads_with_a_runtime_each_can_share_a_store() {
        let runtime = || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
        };
        let (site, first) = (Site::sqlite(), runtime().unwrap());
        let store = first.block_on(site.open());
        let add = |n: u32| store.upsert(due(&n.to_string()));
        first.block_on(join_all((0..10).map(add)));
        // The first runtime now stands still, with whatever tasks it has.
        runtime().unwrap().block_on(add(10)).unwrap();
        assert_eq!(first.block_on(store.list(None, 99)).unwrap().len(), 11);
    }

    #[tokio::test]
    async fn the_mode_in_a_url_is_obeyed() {
        let site = Site::sqlite();
        let error = Store::open(format!("{}?mode=rw", site.url)).await;
        assert!(error.unwrap_err().to_string().contains("does not exist"));
        assert!(!site.folder().join("jobs.db").exists());
        for mode in ["rwc", "rw"] {
            let store = Store::open(format!("{}?mode={mode}", site.url)).await;
            store.unwrap().upsert(due(mode)).await.unwrap();
        }
        let reader = Store::open(format!("{}?mode=ro", site.url)).await.unwrap();
        assert_eq!(reader.list(None, 9).await.unwrap().len(), 2);
        assert!(reader.upsert(due("a")).await.unwrap_err().is_database());

        let store = Store::open("sqlite://?mode=memory").await.unwrap();
        store.upsert(due("a")).await.unwrap();
        assert_eq!(store.list(None, 9).await.unwrap().len(), 1);
    }
}
