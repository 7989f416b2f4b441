// A stand-in for Hugging Face on loopback, with one repository of three quants.

import { createHash } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { createReadStream, mkdtempSync, readFileSync, rmSync, statSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";

import { writeModel } from "./models.js";

export const REPO = "maker/Toy-GGUF";
const COMMIT = "a".repeat(40);
/** Each quant's MiB a block. Only the first is small enough to be downloaded, and has a true digest. */
const QUANTS = { Q2_K: 1, Q4_K_M: 1000, Q8_0: 1_000_000 };

export class Hub extends EventEmitter {
  /** The offset in each file at which its bytes stop coming, until `flow` is called. */
  stallsAt = Infinity;
  /** Whether the files need a token. */
  isGated = false;
  /** Further files that the repository lists, by their names. They hold no model. */
  junk = [];
  url = "";
  #folder = mkdtempSync(join(tmpdir(), "warmbunk-hub-"));
  #server = createServer((request, response) => this.#answer(request, response).catch(() => response.destroy()));
  #files = Object.entries(QUANTS).map(([quant, mib]) => {
    const path = `Toy-${quant}.gguf`;
    const file = join(this.#folder, path);
    writeModel(file, mib);
    const oid = createHash("sha256").update(mib === 1 ? readFileSync(file) : path).digest("hex");
    return { type: "file", path, size: statSync(file).size, lfs: { oid } };
  });

  async start() {
    await once(this.#server.listen(0, "127.0.0.1"), "listening");
    this.url = `http://127.0.0.1:${this.#server.address().port}`;
  }

  flow() {
    this.stallsAt = Infinity;
    this.emit("flow");
  }

  remove() {
    this.#server.close().closeAllConnections();
    rmSync(this.#folder, { recursive: true });
  }

  async #answer(request, response) {
    const { pathname, searchParams } = new URL(request.url, this.url);
    const json = (body, status = 200, headers = {}) => response.writeHead(status, headers).end(JSON.stringify(body));
    if (pathname === "/api/models") {
      const hits = [{ id: REPO, downloads: 123456 }, { id: "other/Toy-Gone-GGUF", downloads: 1 }];
      return json(/toy/i.test(searchParams.get("search")) ? hits : []);
    }
    if (pathname === `/api/models/${REPO}/revision/main`) return json({ sha: COMMIT });
    if (pathname === `/api/models/${REPO}/tree/${COMMIT}`) {
      return json([...this.#files, ...this.junk.map((path) => ({ type: "file", path, size: 99, lfs: { oid: "b".repeat(64) } }))]);
    }
    const file = this.#files.find(({ path }) => pathname === `/${REPO}/resolve/${COMMIT}/${path}`);
    if (!file) return json({ error: "Not found" }, 404);
    if (this.isGated) return json({}, 401, { "X-Error-Code": "GatedRepo" });

    const [, first = 0, last] = /(\d+)-(\d*)/.exec(request.headers.range) ?? [];
    const [start, end] = [Number(first), Math.min(Number(last || Infinity), file.size - 1)];
    response.writeHead(206, { "Content-Range": `bytes ${start}-${end}/${file.size}`, "Content-Length": end - start + 1 });
    await pipeline(this.#bytes(file.path, start, end), response);
  }

  async *#bytes(path, start, end) {
    let offset = start;
    for await (const chunk of createReadStream(join(this.#folder, path), { start, end })) {
      if (offset >= this.stallsAt) await once(this, "flow");
      offset += chunk.length;
      yield chunk;
    }
  }
}
