-- Formats and parses fixed dates, indexes them in a TreeMap held by an initialized global, and exits with status 3.
-- args: 1969-12-31 2000-02-29 2024-12-30 2023-02-29 1900-03-01 tomorrow
-- oracle: compiled
import Std.Time
import Std.Data.TreeMap
open Std.Time

initialize dateIndex : IO.Ref (Std.TreeMap Int String) ← IO.mkRef {}
initialize IO.println "initialized"

def registerDate (text : String) : IO Unit := do
  match PlainDate.fromSQLDateString text with
  | .error message => IO.println s!"{text}: {message}"
  | .ok date =>
    IO.println s!"{date.format "EEEE, d MMMM uuuu"} day {date.dayOfYear.val} leap {date.inLeapYear}"
    IO.println s!"  {date.addDays 60} {date.addMonthsClip 14} {date.addYearsRollOver 1} {date.toAmericanDateString}"
    dateIndex.modify (·.insert date.toEpochDay.val text)

def main (args : List String) : IO Unit := do
  args.forM registerDate
  let index ← dateIndex.get
  IO.println index.toList
  IO.println s!"{index.minKey?} {index.maxKey?} {index.getKeyGE? 0} {index.getKeyLT? 0} {index.entryAtIdx? 2}"
  let (before, after) := index.partition fun day _ => day < 0
  IO.println s!"{before.values} {after.values} {(index.erase (-1)).size} {index.size}"
  try
    IO.print "buffered output before exit\n"
    IO.Process.exit (index.size - 1).toUInt8
  finally
    IO.println "unreachable"
