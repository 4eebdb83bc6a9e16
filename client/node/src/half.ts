// Converts between numbers and the bits of the 16-bit floats, for which there is no typed array.

const FRACTION_BITS = { float16: 10, bfloat16: 7 };

export type Half = keyof typeof FRACTION_BITS;

export function isHalf(dtype: string): dtype is Half {
  return dtype === "float16" || dtype === "bfloat16";
}

function layout(dtype: Half): { one: number; bias: number; infinity: number } {
  const one = 1 << FRACTION_BITS[dtype];
  return { one, bias: 0x4000 / one - 1, infinity: 0x8000 - one };
}

export function fromBits(dtype: Half, bits: number): number {
  const { one, bias, infinity } = layout(dtype);
  const sign = bits & 0x8000 ? -1 : 1;
  const rest = bits & 0x7fff;
  if (rest >= infinity) return rest === infinity ? sign * Infinity : NaN;
  const exponent = Math.max(Math.floor(rest / one), 1);
  return sign * (rest / one - exponent + 1) * 2 ** (exponent - bias);
}

/** Rounds once, to nearest, with ties to even. */
export function toBits(dtype: Half, value: number): number {
  const { one, bias, infinity } = layout(dtype);
  if (Number.isNaN(value)) return infinity | (one >> 1);
  const sign = value < 0 || Object.is(value, -0) ? 0x8000 : 0;
  const size = Math.abs(value);
  if (size >= 2 ** (bias + 1)) return sign | infinity;
  // log2 can be one off only beside a power of two, which the value then rounds to either way.
  const exponent = Math.max(Math.floor(Math.log2(size)), 1 - bias);
  const steps = (size / 2 ** exponent) * one;
  const rounded = steps % 1 === 0.5 ? 2 * Math.round(steps / 2) : Math.round(steps);
  return sign | ((exponent + bias - 1) * one + rounded);
}
