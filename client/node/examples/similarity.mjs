// Prints how alike each pair of sentences is, from -1 to 1, with a row for each sentence.
// The daemon must have MiniLM, as after: opctl load minilm minilm.safetensors
//
//   node similarity.mjs vocab.txt "A cat sleeps." "The kitten naps." "Rates rose."
import { argv, exit } from "node:process";
import { connect } from "opd";
import { readTokenizer } from "./wordpiece.mjs";

const [vocabulary, ...sentences] = argv.slice(2);
if (!sentences.length) {
  console.error("usage: node similarity.mjs VOCAB_TXT SENTENCE...");
  exit(2);
}

const rows = sentences.map(readTokenizer(vocabulary));
const length = Math.max(...rows.map((row) => row.length));
const ids = rows.map((row) => Array.from({ length }, (_, i) => BigInt(row[i] ?? 0)));
const mask = rows.map((row) => Array.from({ length }, (_, i) => BigInt(i < row.length)));

const c = await connect();
const embeddings = await c.ops.program.minilm(ids, mask);
// Each embedding has length 1, so their products are cosines.
const cosines = await c.ops.aten.linear(embeddings, embeddings);
for (const [i, row] of (await cosines.toArray()).entries())
  console.log(...row.map((x) => x.toFixed(4).padStart(7)), "", JSON.stringify(sentences[i]));
await c.close();
