//! The entry point, which passes the `initialize` blocks and `main` to the runtime's `runMain`.

use crate::program::Terminator;
use crate::program::{Block, Body, Code, DeclaredType, Expression, Function, FunctionId, Inductive, InductiveId};
use cranelift_entity::PrimaryMap;
use rcopt::cli::Failure;
use rcopt::ir::Type;

/// The constructors of `EST.Out`, whose fields are a value and the IO world.
const OK: u32 = 0;
const ERROR: u32 = 1;

/// Adds the entry point to `functions`. `actions` are the initializers in order, each with the constant that it sets.
pub fn add_entry(
    functions: &mut PrimaryMap<FunctionId, Function>,
    inductives: &PrimaryMap<InductiveId, Inductive>,
    actions: &[(FunctionId, Option<FunctionId>)],
) -> Result<FunctionId, Failure> {
    let find_function = |name: &str| functions.keys().find(|&id| &*functions[id].name == name);
    let main = find_function("main").ok_or_else(|| Failure::new("the program has no `main`"))?;
    let result_type = inductives.keys().find(|&id| inductives[id].name == "EST.Out");
    let (run_main, result_type) = find_function("RcoptLean.runMain")
        .zip(result_type)
        .ok_or_else(|| Failure::new("the runtime's `RcoptLean.runMain` was not found"))?;

    let initializers = create_initializers(&functions[main], result_type, actions);
    let initializers = functions.push(initializers);

    // If `main` returns `Unit`, the exit status is the placeholder for an erased value, which is 0.
    let mut wrapper = functions[main].create_auxiliary("main.with_arguments");
    let arguments = [DeclaredType::Unknown, DeclaredType::Erased].map(|ty| Some(wrapper.add_parameter(ty)));
    let takes_arguments = functions[main].parameters.len() == arguments.len();
    wrapper.delegate(Vec::new(), main, arguments[usize::from(!takes_arguments)..].to_vec());
    let wrapper = functions.push(wrapper);

    let mut entry = functions[main].create_auxiliary("main.entry");
    entry.result = DeclaredType::Scalar(Type::I32);
    let world = entry.add_parameter(DeclaredType::Erased);
    let closures = [initializers, wrapper]
        .map(|callee| (entry.add_variable(DeclaredType::Function), Expression::Call(callee, Vec::new())));
    let arguments = vec![Some(closures[0].0), Some(closures[1].0), Some(world)];
    entry.delegate(closures.into(), run_main, arguments);
    Ok(functions.push(entry))
}

/// Returns an `IO Unit` action that runs `actions` until one throws. `inductive` is `EST.Out`.
fn create_initializers(
    main: &Function,
    inductive: InductiveId,
    actions: &[(FunctionId, Option<FunctionId>)],
) -> Function {
    let mut function = main.create_auxiliary("main.initializers");
    let world = Some(function.add_parameter(DeclaredType::Erased));
    let mut code = Code::default();
    let mut define = |code: &mut Code, block, expression| {
        let variable = function.add_variable(DeclaredType::Unknown);
        code.blocks[block].statements.push((variable, expression));
        Some(variable)
    };
    let read_payload = |constructor, subject| Expression::Field { inductive, constructor, index: 0, subject };
    let wrap_payload =
        |constructor, payload| Expression::Construct { inductive, constructor, fields: vec![payload, world] };

    let mut block = code.append_block(Block::default());
    for &(action, constant) in actions {
        let subject = define(&mut code, block, Expression::Call(action, vec![world]));
        let [failed, next] = [(); 2].map(|()| code.append_block(Block::default()));
        let arms = vec![(OK, next), (ERROR, failed)];
        code.blocks[block].terminator = Terminator::Cases { inductive: Some(inductive), subject, arms, default: None };
        let error = define(&mut code, failed, read_payload(ERROR, subject));
        code.blocks[failed].terminator = Terminator::Return(define(&mut code, failed, wrap_payload(ERROR, error)));
        block = next;
        if let Some(constant) = constant {
            let value = define(&mut code, block, read_payload(OK, subject));
            define(&mut code, block, Expression::Initialize(constant, value));
        }
    }
    code.blocks[block].terminator = Terminator::Return(define(&mut code, block, wrap_payload(OK, None)));
    function.body = Body::Code(code);
    function
}
