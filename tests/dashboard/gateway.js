// A stand-in for the gateway, under a path prefix so that an absolute URL in the page would fail.

import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { extname } from "node:path";
import { json } from "node:stream/consumers";

import { busyStatus, logLines } from "./fixture.js";

const PREFIX = "/behind/a/proxy/";
const SOURCE = new URL("../../src/api/dashboard/", import.meta.url);
const TYPES = { ".html": "text/html", ".css": "text/css", ".js": "text/javascript" };
const FILES = new Map(readdirSync(SOURCE).map((name) => [name === "index.html" ? "" : `assets/${name}`, name]));

/** Tests change the returned fields, and the next answer shows it. */
export async function startGateway(fields = {}) {
  const gateway = { status: busyStatus(), lines: logLines(), key: null, refusal: null, isDown: false, ...fields };
  Object.assign(gateway, { polls: 0, commands: [] });

  async function answer(route, query, request) {
    const sent = Buffer.from(request.headers.authorization ?? "", "latin1").toString();
    if (gateway.key && sent !== `Bearer ${gateway.key}`) return [401, { error: { message: "no such key" } }];
    if (route === "GET api/status") {
      gateway.polls += 1;
      return [200, gateway.status];
    }
    if (route === "GET api/logs") {
      const lines = gateway.lines.slice(Number(query.get("after")));
      const wanted = (line) => !query.has("model") || line.model === query.get("model");
      return [200, { next: gateway.lines.length, lines: lines.filter(wanted) }];
    }
    const state = { "POST models/load": "loaded", "POST models/unload": "unloaded" }[route];
    if (!state) return [404, { error: { message: "no such route" } }];
    const { model } = await json(request);
    gateway.commands.push([route, model]);
    if (gateway.refusal) return [400, { error: { message: gateway.refusal } }];
    gateway.status.models.find(({ id }) => id === model).state = state;
    return [200, { success: true }];
  }

  const server = createServer(async (request, response) => {
    const url = new URL(request.url, gateway.url);
    const path = url.pathname.startsWith(PREFIX) ? url.pathname.slice(PREFIX.length) : url.pathname;
    const file = FILES.get(path);
    if (file) {
      response.setHeader("Content-Security-Policy", "default-src 'self'; img-src 'self' data:");
      response.setHeader("Content-Type", `${TYPES[extname(file)]}; charset=utf-8`);
      response.end(readFileSync(new URL(file, SOURCE)));
    } else if (gateway.isDown) {
      request.socket.destroy();
    } else {
      const [status, body] = await answer(`${request.method} ${path}`, url.searchParams, request);
      response.writeHead(status, { "Content-Type": "application/json" }).end(JSON.stringify(body));
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  gateway.url = `http://127.0.0.1:${server.address().port}${PREFIX}`;
  gateway.close = () => server.close().closeAllConnections();
  return gateway;
}
