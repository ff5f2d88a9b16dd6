//! `limits`: the limits and pauses of groups.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use clap::Args;
use serde_json::json;
use tickwheel::Limits;
use tickwheel::jiff::SignedDuration;
use tickwheel::store::Store;

use crate::error::Result;
use crate::output::{Output, or_dash};
use crate::parse;

#[derive(Args)]
pub struct LimitsArgs {
    /// A group, or a pattern such as 'tenant/*'; all are listed if left out
    group: Option<String>,
    /// The most attempts that run at once, or none
    #[arg(long, value_name = "N", requires = "group", value_parser = concurrency)]
    concurrency: Option<Setting<NonZeroUsize>>,
    /// The most starts in a window, such as 10/s or 100/5m, or none
    #[arg(long, requires = "group", value_parser = rate)]
    rate: Option<Setting<(u32, Duration)>>,
    /// Forget its limits, so that those of a pattern apply again
    #[arg(long, requires = "group", conflicts_with_all = ["concurrency", "rate"])]
    clear: bool,
    /// Start none of the group's jobs until it is resumed
    #[arg(long, requires = "group", conflicts_with = "resume")]
    pause: bool,
    /// End the group's pause
    #[arg(long, requires = "group")]
    resume: bool,
}

/// A limit, or `none` to lift it.
#[derive(Clone, Copy)]
struct Setting<T>(Option<T>);

fn setting<T, E>(
    text: &str,
    read: fn(&str) -> std::result::Result<T, E>,
) -> std::result::Result<Setting<T>, E> {
    let limit = (!text.eq_ignore_ascii_case("none")).then(|| read(text));
    limit.transpose().map(Setting)
}

fn concurrency(text: &str) -> std::result::Result<Setting<NonZeroUsize>, &'static str> {
    setting(text, str::parse)
        .map_err(|_| "expected a number from 1, or none; to start nothing, use --pause")
}

fn rate(text: &str) -> std::result::Result<Setting<(u32, Duration)>, &'static str> {
    setting(text, parse::rate)
}

pub async fn limits(store: &Store, args: LimitsArgs, out: &Output) -> Result {
    if let Some(group) = &args.group {
        change(store, group, &args).await?;
    }
    let mut rows = BTreeMap::<String, (Option<Limits>, bool)>::new();
    for (name, limits) in store.limits().await? {
        rows.entry(name).or_default().0 = Some(limits);
    }
    for name in store.paused_groups().await? {
        rows.entry(name).or_default().1 = true;
    }
    if let Some(group) = &args.group {
        rows.retain(|name, _| closeness(name, group).is_some());
    }
    let rows = rows.into_iter().map(|(name, (limits, is_paused))| {
        let concurrency = limits.and_then(|limits| limits.max_concurrency());
        let rate = limits
            .and_then(|limits| limits.max_rate())
            .map(|(count, per)| {
                format!(
                    "{count}/{:#}",
                    SignedDuration::try_from(per).unwrap_or(SignedDuration::MAX)
                )
            });
        (name, limits.is_some(), concurrency, rate, is_paused)
    });
    if out.is_json {
        let rows = rows.map(|(name, has_limits, concurrency, rate, is_paused)| {
            json!({"name": name, "has_limits": has_limits, "concurrency": concurrency, "rate": rate, "is_paused": is_paused})
        });
        return out.json(&rows.collect());
    }
    let rows = rows.map(|(name, has_limits, concurrency, rate, is_paused)| {
        // A group with limits of its own, even none, is not bound by a pattern.
        let cell = |limit: Option<String>| or_dash(limit.or(has_limits.then(|| "none".to_owned())));
        let paused = if is_paused { "yes" } else { "no" };
        vec![
            name,
            cell(concurrency.map(|limit| limit.to_string())),
            cell(rate),
            paused.to_owned(),
        ]
    });
    out.table("GROUP,CONCURRENCY,RATE,PAUSED", rows)
}

async fn change(store: &Store, group: &str, args: &LimitsArgs) -> Result {
    // First, because a pattern is refused here, and then nothing should have changed.
    if args.pause {
        store.pause_group(group).await?;
    } else if args.resume {
        store.resume_group(group).await?;
    }
    if args.clear {
        store.remove_limits(group).await?;
    } else if args.concurrency.is_some() || args.rate.is_some() {
        let old = in_force(store.limits().await?, group);
        let concurrency = args
            .concurrency
            .map_or(old.max_concurrency(), |new| new.0.map(usize::from));
        let mut limits = concurrency
            .into_iter()
            .fold(Limits::new(), Limits::concurrency);
        if let Some((count, per)) = args.rate.map_or(old.max_rate(), |new| new.0) {
            limits = limits.rate(count, per);
        }
        store.set_limits(group, limits).await?;
    }
    Ok(())
}

/// How well a setting's name fits `group`, if it applies at all. The best fit wins.
fn closeness(name: &str, group: &str) -> Option<usize> {
    match name.strip_suffix('*') {
        _ if name == group => Some(usize::MAX),
        Some(prefix) => group.starts_with(prefix).then_some(prefix.len()),
        None => None,
    }
}

/// Changing one limit keeps the other, even if that came from a pattern.
fn in_force(settings: Vec<(String, Limits)>, group: &str) -> Limits {
    let applying = settings
        .into_iter()
        .filter_map(|(name, limits)| Some((closeness(&name, group)?, limits)));
    let closest = applying.max_by_key(|(closeness, _)| *closeness);
    closest.map_or(Limits::new(), |(_, limits)| limits)
}
