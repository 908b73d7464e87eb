//! Declares a program's types and functions, and then has each body lowered.

use crate::Result;
use crate::lower::define;
use crate::syntax::{Function, Name, Program, TypeName};
use rcopt::builder::{ModuleBuilder, Variant};
use rcopt::ir::{FuncId, Module, Param, Place, Signature, Type, Workers};
use std::collections::HashMap;

/// What a name at the top level stands for, in an expression.
#[derive(Clone, Copy)]
pub enum Item {
    Function(FuncId),
    Variant(Variant),
    Class(Type),
    Print,
}

/// The names at the top level.
pub struct Globals<'s> {
    pub file: &'s str,
    /// The value of an expression that has none. It takes no space.
    pub unit: Variant,
    pub items: HashMap<&'s str, Item>,
    pub fields: HashMap<(Type, &'s str), Place>,
    types: HashMap<&'s str, Type>,
}

pub fn compile(file: &str, program: &Program<'_>) -> Result<Module> {
    let mut module = ModuleBuilder::new();
    let globals = &mut Globals::new(file, &mut module)?;
    globals.declare_types(&mut module, program)?;
    let mut functions = Vec::new();
    for (name, function) in &program.functions {
        let signature = globals.signature_of(&mut module, function)?;
        module.set_position(file, name.at.0, name.at.1);
        functions.push(module.declare_function(name.text, signature)?);
        globals.add_item(*name, Item::Function(functions[functions.len() - 1]))?;
    }
    for (func, (_, function)) in functions.into_iter().zip(&program.functions) {
        define(&mut module, globals, func, function.params.iter().map(|(name, _)| name.text), &function.body)?;
    }
    for (name, body) in program.classes.iter().filter_map(|class| Some((class.name, class.deinit.as_ref()?))) {
        let class = globals.types[name.text];
        module.set_position(file, body.at.0, body.at.1);
        let signature = Signature::new([Param::borrowed(class)], []);
        let deinit = module.declare_function(&format!("{}.deinit", name.text), signature)?;
        module.set_deinit(class, deinit)?;
        define(&mut module, globals, deinit, ["self"], body)?;
    }
    Ok(module.finish(&Workers::default())?)
}

impl<'s> Globals<'s> {
    fn new(file: &'s str, module: &mut ModuleBuilder) -> Result<Globals<'s>> {
        let unit = module.declare_data("Unit");
        let unit = module.add_variant(unit, "Unit", &[])?;
        let types = HashMap::from([("Int", Type::I64), ("Bool", Type::BOOL), ("String", Type::STRING)]);
        Ok(Globals { file, unit, items: HashMap::from([("print", Item::Print)]), fields: HashMap::new(), types })
    }

    /// Names every type before it fills in any, so that they may refer to one another.
    fn declare_types(&mut self, module: &mut ModuleBuilder, program: &Program<'s>) -> Result<()> {
        for data in &program.datas {
            module.set_position(self.file, data.name.at.0, data.name.at.1);
            self.types.insert(data.name.text, module.declare_data(data.name.text));
        }
        for class in &program.classes {
            module.set_position(self.file, class.name.at.0, class.name.at.1);
            self.types.insert(class.name.text, module.declare_class(class.name.text, None)?);
        }
        for data in &program.datas {
            for (name, fields) in &data.variants {
                let fields = fields.iter().map(|(name, ty)| Ok((name.text, self.resolve(module, ty)?)));
                let fields = fields.collect::<Result<Vec<_>>>()?;
                let variant = module.add_variant(self.types[data.name.text], name.text, &fields)?;
                self.add_item(*name, Item::Variant(variant))?;
            }
        }
        for class in &program.classes {
            let owner = self.types[class.name.text];
            self.add_item(class.name, Item::Class(owner))?;
            for (name, ty) in &class.fields {
                let ty = self.resolve(module, ty)?;
                self.fields.insert((owner, name.text), module.add_field(owner, name.text, ty)?);
            }
        }
        Ok(())
    }

    fn add_item(&mut self, name: Name<'s>, item: Item) -> Result<()> {
        self.items.insert(name.text, item).map_or(Ok(()), |_| Err(self.error(name, "is declared twice")))
    }

    pub fn signature_of(&self, module: &mut ModuleBuilder, function: &Function<'s>) -> Result<Signature> {
        self.signature(module, function.params.iter().map(|(_, ty)| ty), function.result.as_ref())
    }

    /// Every parameter is owned. The optimizer works out which are better borrowed.
    fn signature<'t>(
        &self,
        module: &mut ModuleBuilder,
        params: impl Iterator<Item = &'t TypeName<'t>>,
        result: Option<&TypeName<'_>>,
    ) -> Result<Signature> {
        let params = params.map(|ty| self.resolve(module, ty).map(Param::owned)).collect::<Result<Vec<_>>>()?;
        Ok(Signature::new(params, result.map(|ty| self.resolve(module, ty)).transpose()?))
    }

    fn resolve(&self, module: &mut ModuleBuilder, ty: &TypeName<'_>) -> Result<Type> {
        match ty {
            TypeName::Named(name) => self.types.get(name.text).copied().ok_or_else(|| self.error(*name, "is no type")),
            TypeName::Closure(params, result) => {
                let signature = self.signature(module, params.iter(), result.as_deref())?;
                Ok(module.closure_type(signature)?)
            }
        }
    }

    pub fn error(&self, name: Name<'_>, fault: &str) -> crate::Error {
        crate::error(self.file, name.at, format!("`{}` {fault}", name.text))
    }
}
