// Model files with a real GGUF header, and a hole in place of the weights.

import { truncateSync, writeFileSync } from "node:fs";

const BLOCKS = 10;
const [U32, STRING, F32_TENSOR] = [4, 8, 0];

const u32 = (value) => Buffer.from(Uint32Array.of(value).buffer);
const u64 = (value) => Buffer.from(BigUint64Array.of(BigInt(value)).buffer);
const string = (text) => [u64(text.length), Buffer.from(text)];

/** Writes a model of ten blocks, each with `mib` of experts. It caches 1 MiB for 25.6 tokens. */
export function writeModel(path, mib) {
  const numbers = { block_count: BLOCKS, context_length: 131072, embedding_length: 1024, "attention.head_count": 8, expert_count: 16, expert_used_count: 2 };
  const metadata = [
    [...string("general.architecture"), u32(STRING), ...string("toy")],
    ...Object.entries(numbers).map(([key, value]) => [...string(`toy.${key}`), u32(U32), u32(value)]),
  ];
  const bytes = mib * 2 ** 20;
  const tensors = Array.from({ length: BLOCKS }, (_, block) => [
    ...string(`blk.${block}.ffn_up_exps.weight`),
    ...[u32(1), u64(bytes / 4), u32(F32_TENSOR), u64(block * bytes)],
  ]);
  const header = Buffer.concat([Buffer.from("GGUF"), u32(3), u64(BLOCKS), u64(metadata.length), ...metadata.flat(), ...tensors.flat()]);
  writeFileSync(path, header);
  truncateSync(path, Math.ceil(header.length / 32) * 32 + BLOCKS * bytes);
}
