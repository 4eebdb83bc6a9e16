// Opens a client, and checks that the daemon speaks its protocol.
import { type Address, findAddress } from "./address";
import { Client } from "./client";
import { Connection } from "./connection";
import { Code, OpdError } from "./errors";
import { type ConnectOptions, checkOptions } from "./options";
import { type Info, counts } from "./reports";
import { type Job, Session } from "./session";
import { readToken } from "./token";

const PROTOCOL = 1;
const CONNECT_TIMEOUT_MS = 10_000;
const REFUSAL_TIMEOUT_MS = 1000;

/** A daemon that refuses a client says why at once, and one that writes nothing is sure to hear. */
async function hearRefusal(address: Address): Promise<OpdError | undefined> {
  const connection = new Connection(address);
  const giveUp = (): OpdError => connection.close(Code.Unavailable, "no refusal");
  const timer = setTimeout(giveUp, REFUSAL_TIMEOUT_MS);
  const reason = await connection.closed;
  clearTimeout(timer);
  return reason.code === Code.Unavailable ? undefined : reason;
}

/** Connects to the daemon, at the socket given or the default one. */
export async function connect(options: string | ConnectOptions = {}): Promise<Client> {
  const given = typeof options === "string" ? { socket: options } : options;
  checkOptions(given, ["socket", "tokenFile", "signal", "timeout"]);
  const { socket, tokenFile, signal, timeout = CONNECT_TIMEOUT_MS } = given;
  const address = findAddress(socket);
  const token = address.tcp && (await readToken(address.name, tokenFile));
  const session = new Session(address);
  const client = new Client(session);
  try {
    const greet: Job<Info> = async (operation) => {
      if (token) await operation.regardless().request("authenticate", { token });
      return await operation.request<Info>("info", {});
    };
    const scope = session.scope({ signal, timeout });
    const { protocol, version, limits } = await session.perform(
      `connecting to ${address.name}`,
      scope,
      greet,
    );
    if (protocol !== PROTOCOL) {
      const theirs = `opd ${version} at ${client.socket} speaks protocol version ${protocol}`;
      const ours = `this package speaks protocol version ${PROTOCOL}`;
      throw new OpdError(Code.FailedPrecondition, `${theirs}, but ${ours}`);
    }
    session.setLimits(counts(limits));
    return client;
  } catch (error) {
    await client.close();
    throw (session.connection.cutOff && (await hearRefusal(address))) || error;
  }
}
