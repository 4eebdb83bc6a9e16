// Turns text into the token ids of an uncased BERT, such as MiniLM.
import { readFileSync } from "node:fs";

const MAX_TOKENS = 512; // the model has no position past these
const LONGEST_WORD = 100; // in characters; a longer one is unknown
const SPECIAL = /(\[(?:CLS|SEP|UNK|PAD|MASK)\])/;
const DROPPED = /(?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}\p{Mn}\ufffd]/gu;
const PUNCTUATION = /[\p{P}$+<=>^`|~]/gu;
// The blocks that BERT knows, which are fewer than Unicode's.
const IDEOGRAPH =
  /[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\u{20000}-\u{2a6df}\u{2a700}-\u{2b81f}\u{2b920}-\u{2ceaf}\u{2f800}-\u{2fa1f}]/gu;

/** Drops case, accents and what is invisible. A mark of punctuation or an ideograph is a word. */
function words(text) {
  // One letter at a time, or a sigma that ends a word would take another form.
  const lower = [...text.normalize("NFD").replace(DROPPED, "")].map((c) => c.toLowerCase());
  const spaced = lower.join("").replace(PUNCTUATION, " $& ").replace(IDEOGRAPH, " $& ");
  return spaced.match(/\S+/g) ?? [];
}

/** Takes the longest known start of a word, again and again. */
function pieces(word, vocabulary) {
  const letters = [...word];
  if (letters.length > LONGEST_WORD) return ["[UNK]"];
  const found = [];
  for (let start = 0, end = letters.length; start < letters.length;) {
    if (end === start) return ["[UNK]"];
    const piece = (start ? "##" : "") + letters.slice(start, end).join("");
    if (vocabulary.has(piece)) {
      found.push(piece);
      [start, end] = [end, letters.length];
    } else end--;
  }
  return found;
}

/** Makes a function that gives a sentence's ids, less those that the model has no room for. */
export function readTokenizer(path) {
  const lines = readFileSync(path, "utf8").split(/\r?\n/);
  const vocabulary = new Map(lines.map((token, id) => [token, id]));
  for (const token of ["[CLS]", "[SEP]", "[UNK]"])
    if (!vocabulary.has(token))
      throw Error(`${path} is not a BERT's vocab.txt: it has no ${token}`);
  return (sentence) => {
    const tokens = sentence
      .split(SPECIAL)
      .flatMap((text, i) => (i % 2 ? text : words(text).flatMap((w) => pieces(w, vocabulary))));
    return ["[CLS]", ...tokens.slice(0, MAX_TOKENS - 2), "[SEP]"].map((t) => vocabulary.get(t));
  };
}
