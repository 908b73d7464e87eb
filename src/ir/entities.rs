//! The index type of each kind of entity.

use cranelift_entity::entity_impl;

macro_rules! entity {
    ($(#[$doc:meta])* $name:ident, $prefix:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub(super) u32);
        entity_impl!($name, $prefix);
    };
}

entity!(
    /// An SSA value or a constant operand, within one body.
    Value,
    "%"
);
entity!(
    /// A basic block, within one body.
    Block,
    "^"
);
entity!(
    /// The user's name for a value or block, within one body.
    Name,
    "name"
);
entity!(
    /// A function, defined or extern.
    FuncId,
    "@fn"
);
entity!(
    /// A global, a `const` or an extern global.
    GlobalId,
    "@global"
);
entity!(
    /// A memory location: one field of a class, over all its objects, or one global.
    Place,
    "place"
);
entity!(
    /// An interned type. Equal types have equal indices.
    Type,
    "type"
);
entity!(
    /// The name of one of the front end's source files, as in `!"main.x":12:5`.
    SourceName,
    "source"
);
