// Opens a client, and checks that the daemon speaks its protocol.
import { Client } from "./client";
import { Code, OpdError } from "./errors";
import { type ConnectOptions, checkOptions } from "./options";
import { type Info, counts } from "./reports";
import { Session } from "./session";
import { socketPath } from "./socket-path";

const PROTOCOL = 1;
const CONNECT_TIMEOUT_MS = 10_000;

/** Connects to the daemon, at the socket given or the default one. */
export async function connect(options: string | ConnectOptions = {}): Promise<Client> {
  const given = typeof options === "string" ? { socket: options } : options;
  checkOptions(given, ["socket", "signal", "timeout"]);
  const { socket, signal, timeout = CONNECT_TIMEOUT_MS } = given;
  const session = new Session(socketPath(socket));
  const client = new Client(session);
  try {
    const { protocol, version, limits } = await session.ask<Info>("info", {}, { signal, timeout });
    if (protocol !== PROTOCOL) {
      const theirs = `opd ${version} at ${client.socket} speaks protocol version ${protocol}`;
      const ours = `this package speaks protocol version ${PROTOCOL}`;
      throw new OpdError(Code.FailedPrecondition, `${theirs}, but ${ours}`);
    }
    session.setLimits(counts(limits));
    return client;
  } catch (error) {
    await client.close();
    throw error;
  }
}
