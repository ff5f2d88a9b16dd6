//! One measurement in a process of its own. The child prints a `metric value` line per figure.

use std::error::Error;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, io, thread};

use crate::case::{Case, LeadTooShort, Outcome, Params, Sample};
use crate::cli::Options;

/// Printed in place of figures, with the seconds that set-up had taken.
const LEAD_TOO_SHORT: &str = "lead-too-short";

/// Generous, since nothing repeats a child that was started by hand.
const DIRECT_LEAD: Duration = Duration::from_secs(5);

/// Workloads wait for their counts to add up, so a lost job shows as a hang.
const TIME_LIMIT: Duration = Duration::from_secs(240);

/// The child's side.
pub(crate) fn serve(cases: &[Case], id: &str, name: &str, options: &Options) -> Result<(), String> {
    let entrant = cases
        .iter()
        .filter(|case| case.id == id)
        .flat_map(|case| &case.entrants)
        .find(|entrant| entrant.name == name)
        .ok_or_else(|| format!("no case `{id}` with an entrant `{name}`; try --list"))?;
    let params = Params {
        lead: options.lead.unwrap_or(DIRECT_LEAD),
        shrink: options.shrink,
    };
    match (entrant.run)(params) {
        Ok(sample) => sample
            .0
            .iter()
            .for_each(|(metric, value)| println!("{metric} {value}")),
        Err(LeadTooShort(taken)) => println!("{LEAD_TOO_SHORT} {}", taken.as_secs_f64()),
    }
    Ok(())
}

/// The parent's side.
pub(crate) fn spawn(id: &str, name: &str, params: Params) -> Result<Outcome, Box<dyn Error>> {
    let mut child = Command::new(env::current_exe()?)
        .args(["--child", id, name])
        .args(["--shrink", &params.shrink.to_string()])
        .args(["--lead", &params.lead.as_millis().to_string()])
        .stdout(Stdio::piped())
        .spawn()?;

    // Blocking on the pipe, not polling, keeps this process off the cores meanwhile.
    let stdout = child.stdout.take().expect("stdout is piped");
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(io::read_to_string(stdout)));
    let Ok(output) = receiver.recv_timeout(TIME_LIMIT) else {
        child.kill()?;
        child.wait()?;
        return Err(format!("no result after {TIME_LIMIT:?}").into());
    };
    let status = child.wait()?;
    if !status.success() {
        return Err(status.to_string().into());
    }

    let mut sample = Sample::default();
    for line in output?.lines() {
        let (metric, value) = line
            .split_once(' ')
            .ok_or_else(|| format!("stray output: {line}"))?;
        let value = value.parse()?;
        if metric == LEAD_TOO_SHORT {
            return Ok(Err(LeadTooShort(Duration::try_from_secs_f64(value)?)));
        }
        sample = sample.and(metric, value);
    }
    Ok(Ok(sample))
}
