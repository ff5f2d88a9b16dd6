//! Workloads about jobs that await something other than a timer.

use std::sync::Arc;
use std::time::Duration;

use harness::{Cpu, Outcome, Params, Sample};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use crate::contender::{Contender, LIMIT, Work};
use crate::job::{self, Token};
use crate::lateness::Lateness;
use crate::runtime::{Flavour, pace, settle, until};

const ROUND_TRIPS: usize = 3;

/// The limit, and so the number of requests in flight.
const IN_FLIGHT: usize = 64;

/// Each job asks a task three times over a channel. Yields `cpu` and `time` per job.
pub fn channel_round_trips<C: Contender>(params: Params) -> Outcome {
    Flavour::MultiThread.run(async move {
        let (server, mut requests) = mpsc::unbounded_channel::<oneshot::Sender<()>>();
        tokio::spawn(async move {
            while let Some(reply) = requests.recv().await {
                reply.send(()).expect("the job waits for its reply");
            }
        });
        let job = move |token: Token| {
            let server = server.clone();
            async move {
                for _ in 0..ROUND_TRIPS {
                    let (request, reply) = oneshot::channel();
                    server.send(request).expect("the server runs");
                    reply.await.expect("the server replies");
                }
                token.finish();
            }
        };
        Ok(run_all::<C, _>(params.size(200_000), job).await)
    })
}

/// Each job borrows a loopback connection and has a byte echoed three times. Yields the same.
pub fn socket_round_trips<C: Contender>(params: Params) -> Outcome {
    Flavour::MultiThread.run(async move {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let address = listener.local_addr().expect("it is bound");
        let pool = Arc::new(std::sync::Mutex::new(Vec::new()));
        for _ in 0..IN_FLIGHT {
            let client = TcpStream::connect(address).await.expect("it listens");
            let (mut server, _) = listener.accept().await.expect("a client has connected");
            pool.lock().unwrap().push(client);
            tokio::spawn(async move {
                let mut buffer = [0; 16];
                while let Ok(read @ 1..) = server.read(&mut buffer).await {
                    server
                        .write_all(&buffer[..read])
                        .await
                        .expect("the client reads");
                }
            });
        }
        let job = move |token: Token| {
            let pool = Arc::clone(&pool);
            async move {
                let mut stream = pool.lock().unwrap().pop().expect("the limit holds");
                for _ in 0..ROUND_TRIPS {
                    stream.write_all(b"x").await.expect("the server reads");
                    assert_eq!(stream.read(&mut [0; 16]).await.ok(), Some(1));
                }
                pool.lock().unwrap().push(stream);
                token.finish();
            }
        };
        Ok(run_all::<C, _>(params.size(20_000), job).await)
    })
}

/// Each job computes for 200 µs before and after a sleep. Yields the same.
pub fn compute<C: Contender>(params: Params) -> Outcome {
    fn spin() {
        let began = std::time::Instant::now();
        while began.elapsed() < Duration::from_micros(200) {}
    }
    let job = |token: Token| async move {
        spin();
        sleep(Duration::from_millis(1)).await;
        spin();
        token.finish();
    };
    Flavour::MultiThread.run(async move { Ok(run_all::<C, _>(params.size(2_000), job).await) })
}

async fn run_all<C: Contender, F: Work>(jobs: usize, job: impl Fn(Token) -> F) -> Sample {
    let contender = C::new(Some(IN_FLIGHT));
    settle().await;
    let (began, cpu) = (Instant::now(), Cpu::start());
    for index in 0..jobs {
        drop(contender.spawn(job(Token::new())));
        pace(index).await;
    }
    until(|| job::finished() >= jobs).await;
    let time = began.elapsed().as_nanos() as f64 / jobs as f64;
    settle().await;
    job::assert_counts(jobs, 0);
    Sample::of("cpu", cpu.per(jobs)).and("time", time)
}

/// Who wakes a job.
#[derive(Clone, Copy)]
pub enum WokenBy {
    Task,
    Thread,
}

/// Wakes one of a hundred waiting jobs each millisecond. Yields the time from a wake to its poll.
pub fn wake_to_poll<C: Contender>(params: Params, woken_by: WokenBy) -> Outcome {
    const JOBS: usize = 100;

    Flavour::MultiThread.run(async move {
        let (wakes, contender) = (params.size(1_000), C::new(LIMIT));
        let delays = Lateness::leak(wakes);
        let senders = Vec::from_iter((0..JOBS).map(|_| {
            let (sender, mut receiver) = mpsc::unbounded_channel::<Instant>();
            drop(contender.spawn(async move {
                while let Some(woken) = receiver.recv().await {
                    delays.record(woken.elapsed());
                }
            }));
            sender
        }));
        settle().await;
        let wake = move |index: usize| {
            senders[index % JOBS]
                .send(Instant::now())
                .expect("it waits")
        };
        let gap = Duration::from_millis(1);
        match woken_by {
            WokenBy::Task => {
                for index in 0..wakes {
                    wake(index);
                    sleep(gap).await;
                }
            }
            WokenBy::Thread => {
                let waker = move || {
                    for index in 0..wakes {
                        wake(index);
                        std::thread::sleep(gap);
                    }
                };
                tokio::task::spawn_blocking(waker)
                    .await
                    .expect("every job waits");
            }
        }
        until(|| delays.count() == wakes).await;
        Ok(delays.summary())
    })
}
