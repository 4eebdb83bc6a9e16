// Finds the daemon, by the same rule as the daemon, and checks whose its socket is.
import { spawnSync } from "node:child_process";
import { lstatSync, statSync } from "node:fs";
import { Code, OpdError, invalid } from "./errors";

const MAX_PATH_BYTES = 107;
const TCP_ADDRESS = /^tcp:\/\/(?:([\w.-]{1,255})|\[([\w.:%-]{1,255})\]):(\d{1,5})$/;

export interface Address {
  /** The socket's path, or tcp://HOST:PORT. */
  name: string;
  tcp?: { host: string; port: number };
}

function defaultPath(): string {
  const { OPD_SOCKET, XDG_RUNTIME_DIR, TMPDIR } = process.env;
  if (OPD_SOCKET) return OPD_SOCKET;
  if (XDG_RUNTIME_DIR) return `${XDG_RUNTIME_DIR}/opd.sock`;
  // Anyone can make a folder of this name, and then stand in for the daemon.
  const user = process.geteuid?.();
  const folder = `${TMPDIR || "/tmp"}/opd-${user}`;
  const about = lstatSync(folder, { throwIfNoEntry: false });
  if (about && !(about.isDirectory() && about.uid === user && (about.mode & 0o077) === 0)) {
    const message = `${folder} must be a folder of this user's, with mode 0700`;
    throw new OpdError(Code.PermissionDenied, message);
  }
  return `${folder}/opd.sock`;
}

function tcpAddress(name: string): Address {
  const [, host, bracketed, digits] = TCP_ADDRESS.exec(name) ?? [];
  const port = Number(digits);
  // It is not quoted, since a token may have been put in it.
  if (!(port >= 1 && port <= 0xffff))
    throw invalid("a TCP address must be tcp://HOST:PORT, with a port from 1 to 65535");
  return { name, tcp: { host: host ?? bracketed, port } };
}

/** Why there is no connection, from the code of the system's error. */
export function unreachable({ name, tcp }: Address, code?: string): OpdError {
  if (!tcp && code === "EACCES") {
    const message = `this user may not open ${name}; a daemon lets in other users with --group`;
    return new OpdError(Code.PermissionDenied, message);
  }
  const hint = tcp
    ? "A daemon listens on TCP only with --tcp."
    : "Start one with: opd &\nOr name another socket with `socket` or OPD_SOCKET.";
  return new OpdError(Code.Unavailable, `no daemon at ${name} (${code})\n${hint}`);
}

function isTrusted(uid: number): boolean {
  if (uid === 0 || uid === process.geteuid?.()) return true;
  const user = process.env.OPD_DAEMON_USER;
  if (!user) return false;
  if (/^\d+$/.test(user)) return Number(user) === uid;
  // Node.js can look up no user but its own.
  return spawnSync("id", ["-u", "--", user], { encoding: "utf8" }).stdout === `${uid}\n`;
}

/** Node.js cannot ask who listens on a socket, so this goes by who made its file. */
function checkOwner(name: string): void {
  let uid: number;
  try {
    uid = statSync(name).uid;
  } catch (error) {
    throw unreachable({ name }, (error as NodeJS.ErrnoException).code);
  }
  if (isTrusted(uid)) return;
  const hint = "to trust it, set OPD_DAEMON_USER to that user's name or number";
  const message = `the daemon at ${name} belongs to another user, ${uid}; ${hint}`;
  throw new OpdError(Code.PermissionDenied, message);
}

export function findAddress(path = defaultPath()): Address {
  if (!path) throw invalid("the socket's path is empty");
  if (path.startsWith("tcp://")) return tcpAddress(path);
  if (Buffer.byteLength(path) > MAX_PATH_BYTES)
    throw invalid(`the socket's path is longer than ${MAX_PATH_BYTES} bytes: ${path}`);
  checkOwner(path);
  return { name: path };
}
