# Parses rewrite rules for Peano arithmetic and insertion sort, and normalizes terms by matching against them.
import std/[cmdline, strutils]

type
  Term {.acyclic.} = ref object
    isVariable: bool
    symbol: char
    arguments: Terms
  Terms {.acyclic.} = ref object
    head: Term
    tail: Terms
  Rule = object
    patterns: Terms
    replacement: Term
  RuleTable = array[char, seq[Rule]]
  Bindings {.acyclic.} = ref object
    variable: char
    term: Term
    outer: Bindings

func nextRandom(seed: int): int = (seed * 1103515245 + 12345) and 2147483647

func parseArguments(text: string, position: var int): Terms

func parseTerm(text: string, position: var int): Term =
  result = Term(isVariable: text[position] >= 'w', symbol: text[position])
  inc position
  if not result.isVariable and position < text.len and text[position] == '(':
    inc position
    result.arguments = parseArguments(text, position)

func parseArguments(text: string, position: var int): Terms =
  if text[position] == ')':
    inc position
  else:
    result = Terms(head: parseTerm(text, position))
    result.tail = parseArguments(text, position)

func parseRules(text: string): RuleTable =
  var position = 0
  while position < text.len:
    let left = parseTerm(text, position)
    inc position
    result[left.symbol].insert Rule(patterns: left.arguments, replacement: parseTerm(text, position))
    inc position

func matchTerms(patterns, terms: Terms, bindings: var Bindings): bool =
  var pattern {.cursor.} = patterns
  var term {.cursor.} = terms
  while not pattern.isNil:
    if term.isNil: return false
    if pattern.head.isVariable:
      bindings = Bindings(variable: pattern.head.symbol, term: term.head, outer: move bindings)
    elif term.head.isVariable or pattern.head.symbol != term.head.symbol or
        not matchTerms(pattern.head.arguments, term.head.arguments, bindings):
      return false
    pattern = pattern.tail
    term = term.tail
  true

func findBinding(bindings: Bindings, name: char): Term =
  var binding {.cursor.} = bindings
  while binding.variable != name: binding = binding.outer
  binding.term

func normalizeTerms(table: RuleTable, terms: Terms, bindings: Bindings): Terms

func normalizeTerm(table: RuleTable, term: Term, bindings: Bindings): Term =
  if term.isVariable: return findBinding(bindings, term.symbol)
  let arguments = normalizeTerms(table, term.arguments, bindings)
  for rule in table[term.symbol]:
    var matched: Bindings
    if matchTerms(rule.patterns, arguments, matched): return normalizeTerm(table, rule.replacement, matched)
  Term(symbol: term.symbol, arguments: arguments)

func normalizeTerms(table: RuleTable, terms: Terms, bindings: Bindings): Terms =
  if terms.isNil: nil
  else: Terms(head: normalizeTerm(table, terms.head, bindings), tail: normalizeTerms(table, terms.tail, bindings))

func encodeNumber(number: int): Term =
  if number == 0: Term(symbol: '0') else: Term(symbol: 's', arguments: Terms(head: encodeNumber(number - 1)))

func decodeNumber(term: Term): int =
  var rest {.cursor.} = term
  while not rest.arguments.isNil:
    rest = rest.arguments.head
    inc result

proc main(length, roundCount: int) =
  let table = parseRules("+(0y)=y +(s(x)y)=s(+(xy)) *(0y)=0 *(s(x)y)=+(y*(xy)) <(0y)=T <(s(x)0)=F <(s(x)s(y))=<(xy) i(xn)=c(xn) i(xc(yz))=?(<(xy)xyz) ?(Txyz)=c(xc(yz)) ?(Fxyz)=c(yi(xz)) o(n)=n o(c(xy))=i(xo(y)) d(nw)=0 d(c(xy)c(zw))=+(*(xz)d(yw))")
  var position = 0
  let query = parseTerm("d(o(x)x)", position)
  var seed = 1
  var total = 0
  for _ in 1 .. roundCount:
    var list = Term(symbol: 'n')
    for _ in 1 .. length:
      seed = nextRandom(seed)
      list = Term(symbol: 'c', arguments: Terms(head: encodeNumber((seed shr 16) and 15), tail: Terms(head: list)))
    total += decodeNumber(normalizeTerm(table, query, Bindings(variable: 'x', term: list)))
  echo total

main(parseInt(paramStr(1)), parseInt(paramStr(2)))
