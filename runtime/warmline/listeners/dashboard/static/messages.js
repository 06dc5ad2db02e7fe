// Messages in any provider's format.

import { h } from "./dom.js";
import { asText } from "./format.js";
import { stringify } from "./json.js";
import { prose } from "./parts.js";

export function message({ role, content, tool_calls: calls }) {
  const parts = [...texts(content), ...(calls ?? []).flatMap(texts)];
  return h("article.message", { "data-role": role }, h("div", h("b", role)), parts.map(prose));
}

function texts(block) {
  if (block == null) return [];
  if (typeof block === "string") return [block];
  if (Array.isArray(block)) return block.flatMap(texts);
  if (typeof block.text === "string") return [block.text];
  if ("json" in block) return [asText(block.json)];
  const call = block.function ?? block.toolUse ?? (block.type === "tool_use" && block);
  if (call) return [`→ ${call.name} ${call.arguments ?? stringify(call.input)}`];
  const result = block.toolResult ?? (block.type === "tool_result" && block);
  return result ? texts(result.content) : [`(${block.type ?? Object.keys(block)[0]})`];
}
