//! Detects changes to the parts of a module, so that no cached fact outlives the data that it describes.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// Identifies one state of some data. Equal revisions imply equal data, also across clones and across modules.
#[derive(Clone, Debug, Default)]
pub struct Revision(Arc<()>);

impl Revision {
    /// Makes `self` differ from each of its clones.
    #[inline]
    pub(super) fn advance(&mut self) {
        if Arc::strong_count(&self.0) > 1 {
            *self = Revision::default();
        }
    }
}

impl PartialEq for Revision {
    fn eq(&self, other: &Revision) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Revision {}

/// A `T` whose [`Revision`] changes with every mutable access. Clones share the value until one of them is written.
#[derive(Clone, Debug, Default)]
pub struct Tracked<T> {
    value: Arc<T>,
    revision: Revision,
}

impl<T> Tracked<T> {
    pub fn revision(&self) -> &Revision {
        &self.revision
    }
}

impl<T> From<T> for Tracked<T> {
    fn from(value: T) -> Tracked<T> {
        Tracked { value: Arc::new(value), revision: Revision::default() }
    }
}

impl<T> Deref for Tracked<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Clone> DerefMut for Tracked<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.revision.advance();
        Arc::make_mut(&mut self.value)
    }
}

impl<'a, T> IntoIterator for &'a Tracked<T>
where
    &'a T: IntoIterator,
{
    type Item = <&'a T as IntoIterator>::Item;
    type IntoIter = <&'a T as IntoIterator>::IntoIter;

    fn into_iter(self) -> Self::IntoIter {
        (&*self.value).into_iter()
    }
}
