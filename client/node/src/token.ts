// Reads the token that lets a client in over TCP, by the same rules as the daemon.
import { createReadStream } from "node:fs";
import { Code, OpdError, invalid } from "./errors";

const MIN_LENGTH = 16;
const MAX_LENGTH = 1024;
const MAX_FILE = 4096;

/** A character for each byte, and one more than a file may have. */
async function readStart(path: string): Promise<string> {
  let text = "";
  for await (const chunk of createReadStream(path, { encoding: "latin1", end: MAX_FILE }))
    text += chunk as string;
  return text;
}

function parse(file: string, refuse: (cause: string) => never): string {
  if (file.length > MAX_FILE) refuse(`it is longer than ${MAX_FILE} bytes`);
  if (/^(\xff\xfe|\xfe\xff)|\0/.test(file)) refuse("it is UTF-16 or binary; save it as ASCII");
  const token = file.replace(/^(\xef\xbb\xbf)?[ \t-\r]*/, "").replace(/[ \t-\r]+$/, "");
  if (!token) refuse("it is empty");
  if (/[\r\n]/.test(token)) refuse("it has more than one line");
  const odd = token.search(/[^!-~]/);
  if (odd >= 0) refuse(`character ${odd + 1} of the token is a space, or not printable ASCII`);
  if (token.length < MIN_LENGTH || token.length > MAX_LENGTH)
    refuse(`the token must have ${MIN_LENGTH} to ${MAX_LENGTH} characters, not ${token.length}`);
  return token;
}

export async function readToken(address: string, file?: string): Promise<string> {
  const path = file ?? (process.env.OPD_TOKEN_FILE || undefined);
  if (path === undefined) {
    const hint = "name its file in OPD_TOKEN_FILE, or as `tokenFile`";
    throw new OpdError(Code.Unauthenticated, `${address} needs a token: ${hint}`);
  }
  const refuse = (cause: string): never => {
    throw invalid(`the token file ${path}: ${cause}`);
  };
  const text = await readStart(path).catch(({ code }: NodeJS.ErrnoException) =>
    refuse(`it cannot be read (${code})`),
  );
  return parse(text, refuse);
}
