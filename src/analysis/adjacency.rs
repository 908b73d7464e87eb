//! A list of items for each key, in two arrays.

use cranelift_entity::EntityRef;
use std::marker::PhantomData;

/// A type whose values are small consecutive integers.
pub trait DenseKey: Copy {
    fn to_index(self) -> usize;
}

impl DenseKey for u32 {
    #[inline]
    fn to_index(self) -> usize {
        self as usize
    }
}

macro_rules! impl_dense_key {
    ($($entity:ident),*) => {$(
        impl DenseKey for crate::ir::$entity {
            #[inline]
            fn to_index(self) -> usize {
                self.index()
            }
        }
    )*};
}

impl_dense_key!(Value, Block, FuncId, Type, Place);

/// An immutable multimap in compressed sparse row form: the edges of a graph, or the uses of each value.
#[derive(Clone, Debug)]
pub struct Adjacency<K, T> {
    /// For each key the index of its first item, and then the number of items. Empty if there is no item.
    starts: Vec<u32>,
    items: Vec<T>,
    key_count: usize,
    key_type: PhantomData<K>,
}

impl<K: DenseKey, T: Copy> Adjacency<K, T> {
    /// Groups `pairs` by their keys, which are below `key_count`, in linear time. The items of one key keep their
    /// order.
    pub fn new(key_count: usize, pairs: impl Iterator<Item = (K, T)> + Clone) -> Self {
        let Some((_, first_item)) = pairs.clone().next() else {
            return Adjacency { starts: Vec::new(), items: Vec::new(), key_count, key_type: PhantomData };
        };
        // While `items` is filled, `starts[key + 1]` is the index of the key's next item.
        let mut starts = vec![0; key_count + 2];
        for (key, _) in pairs.clone() {
            starts[key.to_index() + 2] += 1;
        }
        for index in 2..starts.len() {
            starts[index] += starts[index - 1];
        }
        let mut items = vec![first_item; starts[key_count + 1] as usize];
        for (key, item) in pairs {
            let next_index = &mut starts[key.to_index() + 1];
            items[*next_index as usize] = item;
            *next_index += 1;
        }
        starts.pop();
        Adjacency { starts, items, key_count, key_type: PhantomData }
    }

    pub fn key_count(&self) -> usize {
        self.key_count
    }

    /// Returns the items of `key`. A key that is not below the key count has none.
    #[inline]
    pub fn get(&self, key: K) -> &[T] {
        match self.starts.get(key.to_index()..key.to_index() + 2) {
            Some(&[start, end]) => &self.items[start as usize..end as usize],
            _ => &[],
        }
    }
}
