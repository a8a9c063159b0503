// The TypeScript SDK over a folder of skills: `node peer.mjs FOLDER [PORT]`.
import { createServer } from "node:http";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { McpServer, createMcpHandler } from "@modelcontextprotocol/server";
import { loadSkills } from "@modelcontextprotocol/server/ext/skills/node";
import { serveStdio } from "@modelcontextprotocol/server/stdio";

const [folder, port] = process.argv.slice(2);
const skills = await loadSkills(folder);
const server = () => new McpServer({ name: "typescript", version: "1" }, { extensions: [skills] });

if (port) {
  createServer(toNodeHandler(createMcpHandler(server, { responseMode: "json" }))).listen(Number(port), "127.0.0.1");
} else {
  serveStdio(server);
}
