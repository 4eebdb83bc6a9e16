// The parts that need no daemon.
import { encode } from "@msgpack/msgpack";
import assert from "node:assert/strict";
import { test } from "node:test";
import { Framer } from "../src/framer";
import { fromBits, toBits } from "../src/half";
import { parseSchema } from "../src/schema";

test("messages come out whole however the stream is split", () => {
  const sizes = [0, 1, 15, 16, 31, 32, 255, 256, 65535, 65536];
  const values = [
    [null, true, 1, -1, 200, -100, 300, -300, 1e5, -1e5, 2 ** 40, -(2 ** 40), 0.5, new Date(1)],
    ...sizes.map((size) => "x".repeat(size)),
    ...sizes.map((size) => [new Uint8Array(size).fill(0xdd)]),
    ...sizes.map((size) => new Array<number>(size).fill(1)),
    ...sizes.map((size) => Object.fromEntries(new Array<number>(size).fill(0).entries())),
  ];
  const messages = values.map((value) => Buffer.from(encode(value)));
  const stream = Buffer.concat(messages);
  for (const step of [1, 2, 3, 7, 4096, stream.length]) {
    const seen: Buffer[] = [];
    const framer = new Framer((message) => seen.push(Buffer.from(message)));
    for (let at = 0; at < stream.length; at += step)
      framer.push(stream.subarray(at), Math.min(step, stream.length - at));
    assert.deepEqual(seen, messages);
  }
});

test("16-bit floats round to nearest, with ties to even", () => {
  assert.deepEqual(
    [0x3c00, 0xfbff, 1].map((bits) => fromBits("float16", bits)),
    [1, -65504, 2 ** -24],
  );
  assert.deepEqual(
    [0x3f80, 0x8000, 0x7fc0].map((bits) => fromBits("bfloat16", bits)),
    [1, -0, NaN],
  );
  for (const dtype of ["float16", "bfloat16"] as const) {
    for (let bits = 0; fromBits(dtype, bits + 1) < Infinity; bits++) {
      const [low, high] = [fromBits(dtype, bits), fromBits(dtype, bits + 1)];
      const middle = (low + high) / 2;
      const probes = [
        -low,
        middle * (1 - 2 ** -52),
        middle,
        middle * (1 + 2 ** -52),
        high * (1 - 2 ** -53),
      ];
      assert.deepEqual(
        probes.map((value) => toBits(dtype, value)),
        [bits | 0x8000, bits, bits + (bits & 1), bits + 1, bits + 1],
      );
    }
  }
  assert.deepEqual(
    [65519, 65520, 1e300].map((value) => toBits("float16", value)),
    [0x7bff, 0x7c00, 0x7c00],
  );
});

test("a schema's defaults and alias annotations don't hide its arguments", () => {
  const { args, returns } = parseSchema(
    'a::b(Tensor(a -> *) x, str s="\\", ) -> (", int[2] k=[1, 2], *, Tensor(b!)[] out) -> (Tensor(a)[] v, int)',
  );
  assert.deepEqual(
    [...args, ...returns].map(({ name, type, written, keywordOnly }) => [
      name,
      type,
      written,
      keywordOnly,
    ]),
    [
      ["x", "Tensor", false, false],
      ["s", "str", false, false],
      ["k", "int[2]", false, false],
      ["out", "Tensor[]", true, true],
      ["v", "Tensor[]", false, false],
      ["", "int", false, false],
    ],
  );
});
