// Has the official TypeScript client list everything. Takes the SDK's folder, then a server's command.
import { pathToFileURL } from "node:url";

const [sdk, command, ...args] = process.argv.slice(2);
const { Client } = await import(pathToFileURL(`${sdk}/dist/esm/client/index.js`));
const { StdioClientTransport } = await import(pathToFileURL(`${sdk}/dist/esm/client/stdio.js`));

const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport({ command, args }));
const lists = [client.listTools(), client.listPrompts(), client.listResources(), client.listResourceTemplates()];
console.log(JSON.stringify(Object.assign({}, ...(await Promise.all(lists)))));
await client.close();
