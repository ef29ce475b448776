// onnxruntime-web as a client of opdiff's protocol. Its argument is the package's folder.
"use strict";
const fs = require("node:fs");
// A process is short-lived, so optimizing all of the WebAssembly would cost more than it saves.
require("node:v8").setFlagsFromString("--no-wasm-tier-up --no-wasm-dynamic-tiering --wasm-lazy-compilation");

console.log = console.info = console.error; // the standard output carries the protocol
let overheard = null; // the log, while it is being read
const write = fs.writeSync;
fs.writeSync = (to, text, ...rest) => // which is how WebAssembly prints
  to === 2 && overheard !== null ? (overheard += text).length : write(to, text, ...rest);
const ort = require(process.argv[2]);
ort.env.wasm.numThreads = 1;
ort.env.logLevel = "fatal";

const ARRAYS = {
  float16: Uint16Array, float32: Float32Array, float64: Float64Array, bool: Uint8Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};
const LEVELS = { off: "disabled", basic: "basic", extended: "extended", all: "all" };
// What its JavaScript API says of a type or a kind of value that it cannot carry.
const NOT_CARRIED = /unsupported data type|Invalid data type|unsupported type|non-tensor/i;

class Unsupported extends Error {}

function read(size) {
  const buffer = Buffer.alloc(size);
  for (let done = 0, count; done < size; done += count) {
    if (!(count = fs.readSync(0, buffer, done, size - done))) process.exit(0);
  }
  return buffer;
}

function receive() {
  const header = read(16);
  const [text, raw] = [0, 8].map((at) => read(Number(header.readBigUInt64BE(at))));
  // Each is copied, since a typed array must begin at a multiple of its element's size.
  const stretch = ([start, length]) => new Uint8Array(raw.subarray(start, start + length));
  return JSON.parse(text, (_, value) => (value?.$bytes ? stretch(value.$bytes) : value));
}

function send(message) {
  const parts = [];
  let size = 0;
  const text = Buffer.from(JSON.stringify(message, (_, value) => {
    if (!ArrayBuffer.isView(value)) return value;
    parts.push(Buffer.from(value.buffer, value.byteOffset, value.byteLength));
    return { $bytes: [(size += value.byteLength) - value.byteLength, value.byteLength] };
  }));
  const header = Buffer.alloc(16);
  [text.length, size].forEach((length, n) => header.writeBigUInt64BE(BigInt(length), 8 * n));
  const frame = Buffer.concat([header, text, ...parts]);
  for (let done = 0; done < frame.length; ) done += fs.writeSync(1, frame, done);
}

function tensorOf({ type, shape, data }) {
  if (type === "string") return new ort.Tensor(type, data, shape);
  if (!ARRAYS[type]) throw new Unsupported(`the JavaScript API takes no ${type}`);
  return new ort.Tensor(type, new ARRAYS[type](data.buffer), shape);
}

function valueOf({ type, dims, data }) {
  if (type !== "string" && !ARRAYS[type]) throw new Unsupported(`it gives ${type} packed`);
  return { type, shape: dims, data };
}

function settingsFor(level, without, options) {
  const optimization = { disable_specified_optimizers: without.join(";") };
  const extra = without.length ? { extra: { optimization } } : {};
  return { ...options, ...extra, graphOptimizationLevel: LEVELS[level], logSeverityLevel: 4 };
}

// Only a session's log names the passes that this release has, and those that fire.
async function passes(request, options) {
  const settings = { ...settingsFor("all", [], options), logSeverityLevel: 1 }, fired = {};
  try {
    overheard = "";
    await (await ort.InferenceSession.create(request.model, settings)).release();
    for (const [, name, did] of overheard.matchAll(/GraphTransformer (\w+) modified: (\d)/g)) {
      fired[name] ||= did === "1";
    }
  } finally {
    overheard = null;
  }
  const names = Object.keys(fired).map((name) => [name, name]);
  return { status: "told", answer: request.ask === "passes" ? { fired } : names };
}

async function answer(request, level, without, options) {
  let stage = "load", session;
  try {
    if (request.ask !== "run") return await passes(request, options);
    const runs = request.runs.map((run) => run.map(tensorOf));
    session = await ort.InferenceSession.create(request.model, settingsFor(level, without, options));
    if (session.outputMetadata?.some(({ isTensor }) => !isTensor)) {
      throw new Unsupported("the JavaScript API gives only tensors");
    }
    stage = "run";
    const outputs = [];
    for (const run of runs) {
      const got = await session.run(Object.fromEntries(request.names.map((n, i) => [n, run[i]])));
      outputs.push(session.outputNames.map((name) => valueOf(got[name])));
    }
    return { status: "ran", outputs };
  } catch (error) {
    const cause = String(error?.message ?? error);
    if (error instanceof WebAssembly.RuntimeError) { // a trap leaves its memory in any state
      console.error(cause);
      process.kill(process.pid, "SIGKILL");
    }
    const isLimit = error instanceof Unsupported || NOT_CARRIED.test(cause);
    return { status: isLimit ? "unsupported" : "error", cause, stage };
  } finally {
    await session?.release().catch(() => {});
  }
}

async function main() {
  const { options } = receive();
  const version = ort.env.versions.web, levels = ["basic", "extended", "all"];
  const versions = { node: process.versions.node, onnxruntime: version };
  const without = "extra: {optimization: {disable_specified_optimizers: {names}.join(';')}}";
  const workarounds = { without };
  for (const level in LEVELS) workarounds[level] = `graphOptimizationLevel: '${LEVELS[level]}'`;
  const asks = ["optimizers", "passes"];
  const declared = { wraps: "onnxruntime", levels, asks, workarounds, versions };
  send({ protocol: 1, name: "onnxruntime-web", version, ...declared });
  for (;;) {
    for (const request of receive()) {
      for (const [level, without] of request.optimizations) {
        const reply = await answer(request, level, without, options);
        send(reply);
        if (reply.status !== "ran" && !request.go_on) break;
      }
    }
  }
}

main();
