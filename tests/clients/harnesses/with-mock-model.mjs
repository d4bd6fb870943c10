// Runs a coding agent against a scripted model on loopback.
//
//   node with-mock-model.mjs PORT SCRIPT RESULTS CLIENT [ARG...]
//
// SCRIPT maps a word in a conversation's prompt to the tool calls that the model then makes, one a
// turn. RESULTS gets, under the same word, what the model was told about each call.
import { spawn } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { networkInterfaces } from "node:os";
import { json } from "node:stream/consumers";

const [port, scriptFile, resultsFile, client, ...args] = process.argv.slice(2);
const script = JSON.parse(readFileSync(scriptFile, "utf8"));
const results = {};

if (Object.keys(networkInterfaces()).join() !== "lo") {
  throw new Error("run this in a network namespace that has only loopback");
}

const text = (content) =>
  typeof content === "string" ? content : content.map((part) => part.text ?? "").join("\n");

const anthropic = {
  hasTools: (body) => body.tools?.length,
  prompt: (body) => JSON.stringify(body.messages[0]),
  told: (body) =>
    body.messages
      .flatMap((message) => message.content)
      .filter((block) => block.type === "tool_result")
      .map((block) => text(block.content ?? "")),
  events(call, id) {
    const usage = { input_tokens: 1, output_tokens: 1 };
    const [content_block, delta] = call
      ? [
          { type: "tool_use", id: `toolu_${id}`, name: call.tool, input: {} },
          { type: "input_json_delta", partial_json: JSON.stringify(call.input) },
        ]
      : [{ type: "text", text: "" }, { type: "text_delta", text: "done" }];
    const message = { id: `msg_${id}`, type: "message", role: "assistant", model: "mock", content: [], usage };
    return [
      { type: "message_start", message },
      { type: "content_block_start", index: 0, content_block },
      { type: "content_block_delta", index: 0, delta },
      { type: "content_block_stop", index: 0 },
      { type: "message_delta", delta: { stop_reason: call ? "tool_use" : "end_turn" }, usage },
      { type: "message_stop" },
    ];
  },
};

const openai = {
  hasTools: (body) => body.input.some((item) => item.tools),
  prompt: (body) => JSON.stringify(body.input.filter((item) => item.role === "user" || item.type === "agent_message")),
  told: (body) => body.input.filter((item) => item.type?.endsWith("_call_output")).map((item) => text(item.output)),
  events(call, id) {
    let item = { type: "message", role: "assistant", id: `msg_${id}`, content: [{ type: "output_text", text: "done" }] };
    if (typeof call?.input === "string") {
      item = { type: "custom_tool_call", call_id: `call_${id}`, name: call.tool, input: call.input };
    } else if (call) {
      const { tool: name, namespace, input } = call;
      item = { type: "function_call", call_id: `call_${id}`, name, namespace, arguments: JSON.stringify(input) };
    }
    return [
      { type: "response.created", response: { id: `resp_${id}` } },
      { type: "response.output_item.done", item },
      { type: "response.completed", response: { id: `resp_${id}` } },
    ];
  },
};

const google = {
  hasTools: (body) => body.tools?.length,
  prompt: (body) => JSON.stringify(body.contents.flatMap((turn) => turn.parts).filter((part) => part.text)),
  told: (body) =>
    body.contents
      .flatMap((turn) => turn.parts)
      .filter((part) => part.functionResponse)
      .map((part) => Object.values(part.functionResponse.response).join("\n")),
  events(call) {
    const part = call ? { functionCall: { name: call.tool, args: call.input } } : { text: "done" };
    return [{ candidates: [{ content: { role: "model", parts: [part] }, finishReason: "STOP" }] }];
  },
};

const endpoints = [
  [/\/v1\/messages(\?|$)/, anthropic],
  [/\/responses$/, openai],
  [/:streamGenerateContent/, google],
];

let turns = 0;
const server = createServer(async (request, response) => {
  const api = endpoints.find(([pattern]) => pattern.test(request.url))?.[1];
  if (request.method !== "POST" || !api) return response.writeHead(404).end();
  const body = await json(request);
  const word = api.hasTools(body) && Object.keys(script).find((key) => api.prompt(body).includes(key));
  let call;
  if (word) {
    results[word] = api.told(body);
    call = script[word][results[word].length];
  }
  response.writeHead(200, { "content-type": "text/event-stream" });
  for (const event of api.events(call, turns++)) {
    response.write(`${event.type ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`);
  }
  response.end();
});

server.listen(Number(port), "127.0.0.1", () => {
  spawn(client, args, { stdio: "inherit" }).on("exit", (code) => {
    writeFileSync(resultsFile, JSON.stringify(results, null, 1));
    process.exit(code ?? 1);
  });
});
