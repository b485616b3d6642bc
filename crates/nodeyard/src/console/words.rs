//! Numbers, ages and lists as people say them.

use jiff::Timestamp;

/// For nouns whose plural ends in s.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// Such as `2 failed, 5 pending`, without what there is none of.
pub fn tally<N: Default + PartialEq + std::fmt::Display>(parts: impl IntoIterator<Item = (N, &'static str)>) -> String {
    let present = parts.into_iter().filter(|(count, _)| *count != N::default());
    present.map(|(count, what)| format!("{count} {what}")).collect::<Vec<_>>().join(", ")
}

/// A time in the future, as another machine's clock may give, counts as now.
pub fn age(since: Timestamp, now: Timestamp) -> String {
    match now.duration_since(since).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// As many names as fit in about `room` columns, and at least one.
pub fn some_of(names: &[impl AsRef<str>], room: usize) -> String {
    let names: Vec<_> = names.iter().map(AsRef::as_ref).collect();
    let mut used = 0;
    let fits = |name: &&&str| {
        used += name.len() + 2;
        used <= room
    };
    let shown = names.iter().take_while(fits).count().max(1).min(names.len());
    match names.len() - shown {
        0 => names.join(", "),
        more => format!("{} and {more} more", names[..shown].join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_get_coarser_as_they_grow() {
        let age = |seconds| age(Timestamp::UNIX_EPOCH, Timestamp::from_second(seconds).unwrap());
        assert_eq!([-5, 119, 120, 3900, 200_000].map(age), ["0s", "119s", "2m", "1h05m", "2d"]);
    }
}
