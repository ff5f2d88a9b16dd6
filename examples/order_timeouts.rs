//! Orders that are refunded unless they are paid in time. Each is paid or refunded, never both.
//!
//! ```text
//! cargo run --example order_timeouts
//! ```

use std::time::Duration;

use futures::future::join_all;
use tickwheel::Scheduler;

const TIME_TO_PAY: Duration = Duration::from_millis(300);

#[tokio::main]
async fn main() {
    let scheduler = Scheduler::new(64);

    // The third customer pays at the very deadline, and either side may win.
    let payments = [(1, 100), (2, 200), (3, 300), (4, 400)];
    let orders = payments.map(|(id, millis)| order(&scheduler, id, Duration::from_millis(millis)));
    join_all(orders).await;
}

async fn order(scheduler: &Scheduler, id: u32, customer_takes: Duration) {
    let refund = scheduler.spawn_after(TIME_TO_PAY, async move {
        println!("order {id}: refunded");
    });

    tokio::time::sleep(customer_takes).await;

    // `cancel` is true exactly when the refund has not started, and now never will.
    if refund.cancel() {
        println!("order {id}: paid");
    } else {
        refund
            .await
            .expect("the refund neither panics nor is aborted");
    }
}
