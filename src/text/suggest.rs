//! Guesses what a misspelled name was meant to be.

/// Longer names are not compared, since that takes time in the square of their length.
const LONGEST: usize = 100;

/// A line of help naming the candidate nearest to `wrong`, if one is near. The order of the candidates does not matter.
pub fn did_you_mean<'a>(
    wrong: &str,
    candidates: impl IntoIterator<Item = &'a str>,
    format_name: impl FnOnce(&str) -> String,
) -> Option<String> {
    if wrong.len() > LONGEST {
        return None;
    }
    let (limit, lower) = (wrong.len().max(3) / 3, wrong.to_lowercase());
    let plausible = candidates.into_iter().filter(|name| *name != wrong && name.len().abs_diff(wrong.len()) <= limit);
    let (distance, name) = plausible.map(|name| (strsim::osa_distance(&lower, &name.to_lowercase()), name)).min()?;
    (distance <= limit && distance < wrong.len()).then(|| format!("did you mean `{}`?", format_name(name)))
}
