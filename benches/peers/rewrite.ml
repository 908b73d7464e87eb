(* Parses rewrite rules for Peano arithmetic and insertion sort, and normalizes terms by matching against them. *)
type term = Variable of char | Apply of char * term list
type rules = NoRules | Rule of term list * term * rules

(* [Failure] is the result of a failed match, which saves allocating an option for each successful one. *)
type bindings = Failure | NoBindings | Binding of char * term * bindings

let next_random seed = (seed * 1103515245 + 12345) land 2147483647

let rec parse_term text position =
  let symbol = text.[position] and position = position + 1 in
  if symbol >= 'w' then (Variable symbol, position)
  else if position < String.length text && text.[position] = '(' then
    let arguments, position = parse_arguments text (position + 1) in
    (Apply (symbol, arguments), position)
  else (Apply (symbol, []), position)

and parse_arguments text position =
  if text.[position] = ')' then ([], position + 1)
  else
    let head, position = parse_term text position in
    let tail, position = parse_arguments text position in
    (head :: tail, position)

let parse_rules text =
  let table = Array.make 128 NoRules and position = ref 0 in
  while !position < String.length text do
    let left, middle = parse_term text !position in
    let right, finish = parse_term text (middle + 1) in
    position := finish + 1;
    match left with
    | Apply (symbol, patterns) -> table.(Char.code symbol) <- Rule (patterns, right, table.(Char.code symbol))
    | Variable _ -> assert false
  done;
  table

let rec match_term pattern term bindings =
  match pattern, term with
  | Variable name, _ -> Binding (name, term, bindings)
  | Apply (symbol, patterns), Apply (actual, arguments) when symbol = actual -> match_terms patterns arguments bindings
  | _ -> Failure

and match_terms patterns terms bindings =
  match patterns, terms with
  | [], _ -> bindings
  | _, [] -> Failure
  | pattern :: patterns, term :: terms ->
    match match_term pattern term bindings with
    | Failure -> Failure
    | extended -> match_terms patterns terms extended

let rec find_binding bindings name =
  match bindings with
  | Binding (variable, term, outer) -> if variable = name then term else find_binding outer name
  | _ -> failwith "unbound variable"

let rec normalize_term (table : rules array) term bindings =
  match term with
  | Variable name -> find_binding bindings name
  | Apply (symbol, arguments) -> apply_rules table table.(Char.code symbol) symbol (normalize_terms table arguments bindings)

and normalize_terms table terms bindings =
  match terms with
  | [] -> []
  | head :: tail ->
    let head = normalize_term table head bindings in
    head :: normalize_terms table tail bindings

and apply_rules table rules symbol arguments =
  match rules with
  | NoRules -> Apply (symbol, arguments)
  | Rule (patterns, replacement, others) ->
    match match_terms patterns arguments NoBindings with
    | Failure -> apply_rules table others symbol arguments
    | bindings -> normalize_term table replacement bindings

let rec encode_number number = if number = 0 then Apply ('0', []) else Apply ('s', [ encode_number (number - 1) ])

let rec decode_number term total =
  match term with
  | Apply (_, head :: _) -> decode_number head (total + 1)
  | _ -> total

let main length round_count =
  let table = parse_rules "+(0y)=y +(s(x)y)=s(+(xy)) *(0y)=0 *(s(x)y)=+(y*(xy)) <(0y)=T <(s(x)0)=F <(s(x)s(y))=<(xy) i(xn)=c(xn) i(xc(yz))=?(<(xy)xyz) ?(Txyz)=c(xc(yz)) ?(Fxyz)=c(yi(xz)) o(n)=n o(c(xy))=i(xo(y)) d(nw)=0 d(c(xy)c(zw))=+(*(xz)d(yw))" in
  let query, _ = parse_term "d(o(x)x)" 0 in
  let seed = ref 1 and total = ref 0 in
  for _ = 1 to round_count do
    let list = ref (Apply ('n', [])) in
    for _ = 1 to length do
      seed := next_random !seed;
      list := Apply ('c', [ encode_number ((!seed lsr 16) land 15); !list ])
    done;
    total := decode_number (normalize_term table query (Binding ('x', !list, NoBindings))) !total
  done;
  Printf.printf "%d\n" !total

let () =
  Gc.set { (Gc.get ()) with minor_heap_size = 8 * 1024 * 1024; space_overhead = 400 };
  main (int_of_string Sys.argv.(1)) (int_of_string Sys.argv.(2))
