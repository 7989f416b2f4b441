// The real binary in a folder of its own, on the stand-in engine and the pretend card of tests/stand_ins.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { promisify } from "node:util";

import { writeModel } from "./models.js";

const BINARY = resolve(process.env.CARGO_TARGET_DIR ?? join(import.meta.dirname, "../../../target"), "debug/warmbunk");
const STAND_INS = join(dirname(BINARY), "examples");
export const STAND_IN_ENGINE = join(STAND_INS, "stand-in-engine");
const NOWHERE = "http://127.0.0.1:1";

export class Gateway {
  folder = mkdtempSync(join(tmpdir(), "warmbunk-page-"));
  log = "";
  url = "";
  #port = "0";
  #process;
  #options;

  /** `card` has the fields of tests/stand_ins/card.rs. Without it there is no GPU. */
  constructor(options) {
    this.#options = { args: [], engine: STAND_IN_ENGINE, hub: NOWHERE, ...options };
    this.write("models-preset.ini", options.preset);
    writeModel(this.path("small.gguf"), 1);
    writeModel(this.path("large.gguf"), 1000);
    if (options.card) {
      symlinkSync(join(STAND_INS, "libstand_in_nvml.so"), this.path("libnvidia-ml.so.1"));
      // With it, the driver tells the card's bandwidth, and so speeds can be forecast.
      this.write("bus-width", "256");
      mkdirSync(this.path("cards/0/held"), { recursive: true });
      this.setCard(options.card);
    }
  }

  path(name) {
    return join(this.folder, name);
  }

  write(name, text) {
    writeFileSync(this.path("draft"), text);
    renameSync(this.path("draft"), this.path(name));
  }

  setCard(fields) {
    const card = { index: 0, total_mib: 16000, other_mib: 0, release_ms: 0, hides_processes: false, is_lost: false };
    this.write("cards/0/card.json", JSON.stringify({ ...card, ...fields }));
  }

  #environment() {
    const own = ["HOME", "TMPDIR", "LD_LIBRARY_PATH", "STAND_IN_DIR"].map((name) => [name, this.folder]);
    const remote = { HF_ENDPOINT: this.#options.hub, WARMBUNK_RELEASES: NOWHERE };
    return { ...Object.fromEntries(own), ...remote, LLAMA_CACHE: this.path("hub"), PATH: `${dirname(BINARY)}:${process.env.PATH}` };
  }

  /** Starts it, and waits until it listens. A second start takes the same port. */
  async start() {
    const args = ["serve", "--port", this.#port, "--engine", this.#options.engine, ...this.#options.args];
    this.#process = spawn(BINARY, args, { cwd: this.folder, env: this.#environment(), stdio: ["ignore", "ignore", "pipe"] });
    let output = "";
    this.url = await new Promise((found, failed) => {
      this.#process.once("exit", () => failed(new Error(`the gateway exited:\n${output}`))).once("error", failed);
      this.#process.stderr.setEncoding("utf8").on("data", (text) => {
        output += text;
        this.log += text;
        const address = /listening on (http:\S+)\n/.exec(output)?.[1];
        if (address) found(`${address}/`);
      });
    });
    this.#port = new URL(this.url).port;
  }

  /** Sends a signal, and resolves when the process has gone. */
  async stop(signal = "SIGTERM") {
    if (this.#process?.kill(signal)) await once(this.#process, "exit");
  }

  async remove() {
    await this.stop("SIGKILL");
    rmSync(this.folder, { recursive: true, force: true, maxRetries: 5 });
  }

  /** Runs a line in a shell that finds warmbunk, as the user would. `args` are its $1 and so on. */
  shell(line, ...args) {
    return promisify(execFile)("bash", ["--norc", "-ec", line, "bash", ...args], { cwd: this.folder, env: this.#environment() });
  }

  post(path, body) {
    return fetch(this.url + path, { method: "POST", body: JSON.stringify(body), headers: { "content-type": "application/json" } });
  }

  /** A chat request. tests/stand_ins/engine.rs lists the `fields` that steer the stand-in. */
  async ask(model, fields) {
    const response = await this.post("v1/chat/completions", { model, ...fields });
    return { status: response.status, text: await response.text() };
  }

  /** Starts an answer that goes on until the returned function is called. */
  async holdAnswer(model) {
    const response = await this.post("v1/chat/completions", { model, stream: true, gate: "finish" });
    const text = response.text().catch(String);
    return () => {
      this.write("finish", "");
      return text;
    };
  }
}
