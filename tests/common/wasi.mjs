// Runs a wasm32-wasi program: `node wasi.mjs PROGRAM [ARG...]`.
import { readFileSync } from "node:fs";
import { WASI } from "node:wasi";

const args = process.argv.slice(2);
const wasi = new WASI({ version: "preview1", args, returnOnExit: true });
const { instance } = await WebAssembly.instantiate(readFileSync(args[0]), wasi.getImportObject());
try {
  process.exitCode = wasi.start(instance);
} catch (error) {
  // `abort` is the instruction `unreachable`. Any other trap of the machine is a fault.
  if (!(error instanceof WebAssembly.RuntimeError && error.message === "unreachable")) throw error;
  process.exitCode = 134;
}
