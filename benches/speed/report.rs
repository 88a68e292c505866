//! Interleaves rounds, and prints medians, ranges and ratios.

use std::time::Duration;

const ROUNDS: usize = 5;

/// Takes one measurement each time that it is called.
pub type Sampler = Box<dyn FnMut() -> f64>;

pub struct Report {
    case: String,
    contender: String,
}

impl Report {
    pub fn new(filter: &str) -> Self {
        let (case, contender) = filter.split_once('/').unwrap_or((filter, ""));
        Self { case: case.to_owned(), contender: contender.to_owned() }
    }

    /// Starts a case, unless it is filtered out.
    pub fn case(&self, title: &str) -> bool {
        let is_wanted = title.contains(&self.case);
        if is_wanted {
            println!("\n{title}");
        }
        is_wanted
    }

    /// Each ratio is to the first contender.
    pub fn compare(&self, title: &str, contenders: impl FnOnce() -> Vec<(&'static str, Sampler)>) {
        if !self.case(title) {
            return;
        }
        let mut contenders = contenders();
        contenders.retain(|(name, _)| name.contains(&self.contender));
        let mut samples = vec![Vec::new(); contenders.len()];
        for _ in 0..ROUNDS {
            contenders.iter_mut().zip(&mut samples).for_each(|((_, sample), taken)| taken.push(sample()));
        }
        samples.iter_mut().for_each(|taken| taken.sort_by(f64::total_cmp));
        let first = samples[0][ROUNDS / 2];
        for ((name, _), taken) in contenders.iter().zip(&samples) {
            let (low, median, high) = (taken[0], taken[ROUNDS / 2], taken[ROUNDS - 1]);
            let digits = if median < 100.0 { 1 } else { 0 };
            println!("  {name:<44}{median:>10.digits$}  ({low:.digits$} to {high:.digits$})  {:.2}x", median / first);
        }
    }
}

/// The median, the 99th percentile and the largest, in milliseconds.
pub fn spread(mut times: Vec<Duration>) -> String {
    times.sort();
    let at = |share: f64| times[((times.len() - 1) as f64 * share) as usize].as_secs_f64() * 1e3;
    format!("p50 {:.3} ms, p99 {:.3} ms, max {:.3} ms, of {}", at(0.5), at(0.99), at(1.0), times.len())
}
