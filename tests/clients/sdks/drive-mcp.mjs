// Lets a test steer an official TypeScript MCP client. See tests/suite/mcp/client.rs for the lines.
// Usage: node drive-mcp.mjs v1|REVISION elicits|silent [SERVER-ARG...]
import { createInterface } from "node:readline";

const [flavour, elicitation, ...serverArguments] = process.argv.slice(2);
const old = flavour === "v1";
const name = old ? "@modelcontextprotocol/sdk/client" : "@modelcontextprotocol/client";
const { Client } = await import(old ? `${name}/index.js` : name);
const { StdioClientTransport } = await import(old ? `${name}/stdio.js` : `${name}/stdio`);

const print = (event) => console.log(JSON.stringify(event));
const client = new Client(
  { name: "test", version: "1" },
  {
    capabilities: elicitation === "elicits" ? { elicitation: { form: {} } } : {},
    versionNegotiation: { mode: flavour === "2026-07-28" ? { pin: flavour } : "legacy" },
  },
);

let answer;
if (elicitation === "elicits") {
  const method = old
    ? (await import("@modelcontextprotocol/sdk/types.js")).ElicitRequestSchema
    : "elicitation/create";
  client.setRequestHandler(method, ({ params }) => {
    print({ asked: params });
    return new Promise((resolve) => (answer = resolve));
  });
}

const transport = new StdioClientTransport({
  command: "previewexec",
  args: ["mcp", ...serverArguments],
  env: process.env,
});
let revision;
transport.setProtocolVersion = (version) => (revision = version);
await client.connect(transport);
// From here on the client checks each result against its tool's output schema.
const { tools } = await client.listTools();
print({ ready: { revision, tools } });

const calls = new Map();
for await (const line of createInterface({ input: process.stdin })) {
  const order = JSON.parse(line);
  if (order.answer) {
    answer(order.answer);
  } else if (order.cancel) {
    calls.get(order.cancel).abort();
  } else {
    const { id, name, arguments: args } = order;
    calls.set(id, new AbortController());
    const options = { signal: calls.get(id).signal, timeout: 3_600_000, onprogress: () => print({ progress: id }) };
    client.callTool({ name, arguments: args }, ...(old ? [undefined, options] : [options])).then(
      (result) => print({ id, result }),
      (error) => print({ id, error: String(error) }),
    );
  }
}
await client.close();
