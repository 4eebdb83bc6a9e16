// Finds the daemon's socket, by the same rule as the daemon.
import { lstatSync } from "node:fs";
import { Code, OpdError, invalid } from "./errors";

const MAX_PATH_BYTES = 107;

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

export function socketPath(path = defaultPath()): string {
  if (!path) throw invalid("the socket's path is empty");
  if (Buffer.byteLength(path) > MAX_PATH_BYTES)
    throw invalid(`the socket's path is longer than ${MAX_PATH_BYTES} bytes: ${path}`);
  return path;
}
