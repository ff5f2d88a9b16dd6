//! Order statistics.

/// Returns the value that a `fraction` of `values` lie below, interpolating between neighbours.
pub fn quantile(values: &mut [f64], fraction: f64) -> Option<f64> {
    values.sort_unstable_by(f64::total_cmp);
    let rank = values.len().checked_sub(1)? as f64 * fraction;
    let (below, above) = (values[rank.floor() as usize], values[rank.ceil() as usize]);
    Some(below + (above - below) * rank.fract())
}

#[test]
fn medians() {
    assert_eq!(quantile(&mut [], 0.5), None);
    assert_eq!(quantile(&mut [9.0, 1.0, 2.0], 0.5), Some(2.0));
    assert_eq!(quantile(&mut [4.0, 1.0], 0.5), Some(2.5));
}
