// Ollama's JavaScript library on a gateway. The arguments are its address and a steering that calls a tool.
import assert from "node:assert/strict";

import { Ollama } from "ollama";

const [host, steering] = process.argv.slice(-2);
const client = new Ollama({ host });
const options = { stop: [steering] };

async function all(stream) {
  const items = [];
  for await (const item of await stream) items.push(item);
  return items;
}

assert.deepEqual((await client.list()).models.map((model) => model.name), ["a:latest", "b:latest"]);
assert.equal((await all(client.pull({ model: "b", stream: true }))).at(-1).status, "success");

const messages = [{ role: "user", content: "Weather?" }];
const chunks = await all(client.chat({ model: "b", messages, options, stream: true }));
const calls = chunks.flatMap((chunk) => chunk.message.tool_calls ?? []);
assert.deepEqual(calls.map((call) => call.function.arguments), [{ city: "Paris" }]);
assert.equal((await client.generate({ model: "b", prompt: "Hello", options })).response, "Hi");
await assert.rejects(client.chat({ model: "nobody", messages }), /model 'nobody' not found/);
await assert.rejects(client.delete({ model: "b" }), /warmbunk remove/);
