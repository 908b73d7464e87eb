//! Numbers the classes of each hierarchy in preorder, so that a subclass test is one range check.

use crate::analysis::{Adjacency, sparse};
use crate::ir::{Type, TypeKind, Types};
use cranelift_entity::SecondaryMap;

/// The consecutive ids of a class and of the classes derived from it.
#[derive(Clone, Copy, Default)]
pub struct ClassIdRange {
    /// The root of the hierarchy, or `None` for a type that is not a class.
    pub root: Option<Type>,
    /// The id of the class itself, which is the first of the range.
    pub first_id: u32,
    /// The number of ids in the range.
    pub id_count: u32,
}

/// Returns the id range of each class of `types`, and the classes in preorder: each base precedes its derived classes.
pub fn number_classes(types: &Types) -> (SecondaryMap<Type, ClassIdRange>, Vec<Type>) {
    let get_base = |ty: Type| types.class(ty).and_then(|class| class.base);
    let mut roots = Vec::new();
    let mut inheritance_edges = Vec::new();
    for (ty, kind) in types.iter() {
        if let TypeKind::Class(class) = kind {
            match class.base {
                Some(base) => inheritance_edges.push((base, ty)),
                None => roots.push(ty),
            }
        }
    }
    let derived_classes = Adjacency::new(types.count(), inheritance_edges.iter().copied());

    let mut ranges = SecondaryMap::<Type, ClassIdRange>::new();
    let mut preorder = Vec::new();
    let mut number = 0;
    // The solver visits the most recently pushed class first, so this is a depth-first traversal.
    sparse::solve(roots, |class, worklist| {
        let root = get_base(class).map_or(Some(class), |base| ranges[base].root);
        number = if root == Some(class) { 0 } else { number + 1 };
        ranges[class] = ClassIdRange { root, first_id: number, id_count: 1 };
        preorder.push(class);
        worklist.extend(derived_classes.get(class).iter().copied());
    });
    for &class in preorder.iter().rev() {
        if let Some(base) = get_base(class) {
            ranges[base].id_count += ranges[class].id_count;
        }
    }
    (ranges, preorder)
}
