//! Assigns a unique name to each value and block of a body.
//!
//! The first holder of a user's name keeps it. The others get `name.1`, `name.2` and so on, and those without a name
//! get a number, always passing over the names that are in use.

use super::name;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The formatted name, with its sigil, of each index.
pub struct Names {
    text: String,
    spans: Vec<Range<u32>>,
}

impl Names {
    /// `holders` are the indices that are in use, all below `count`, with their preferred names.
    pub fn new<'b>(sigil: char, count: usize, holders: impl Iterator<Item = (usize, Option<&'b str>)>) -> Names {
        let mut names = Names { text: String::with_capacity(count * 6), spans: vec![0..0; count] };
        // For each name in use, the last suffix tried.
        let mut taken = FxHashMap::<&str, u32>::with_capacity_and_hasher(count, Default::default());
        let mut deferred = Vec::with_capacity(count);
        for (index, preferred) in holders {
            match preferred {
                Some(preferred) if taken.insert(preferred, 0).is_none() => names.assign(index, sigil, preferred),
                _ => deferred.push((index, preferred)),
            }
        }
        let (mut next_number, mut candidate) = (0, String::new());
        for (index, preferred) in deferred {
            while names.spans[index].is_empty() {
                candidate.clear();
                let number = match preferred.and_then(|preferred| Some((preferred, taken.get_mut(preferred)?))) {
                    Some((preferred, suffix)) => {
                        candidate.extend([preferred, "."]);
                        *suffix += 1;
                        *suffix
                    }
                    None => {
                        next_number += 1;
                        next_number - 1
                    }
                };
                candidate.push_str(itoa::Buffer::new().format(number));
                if !taken.contains_key(&*candidate) {
                    names.assign(index, sigil, &candidate);
                }
            }
        }
        names
    }

    #[inline]
    fn assign(&mut self, index: usize, sigil: char, chosen: &str) {
        let start = self.text.len() as u32;
        name(&mut self.text, sigil, chosen);
        self.spans[index] = start..self.text.len() as u32;
    }

    /// None for an index that nothing defines.
    #[inline]
    pub fn get(&self, index: usize) -> Option<&str> {
        let span = self.spans.get(index).filter(|span| !span.is_empty())?;
        Some(&self.text[span.start as usize..span.end as usize])
    }
}
