// Turns a cell into a script, which may not hold import or export.
"use strict";

const DEBIAN_MODULES = "/usr/share/nodejs/";

/**
 * Removes the types, without checking them.
 * @param {string} code
 */
function fromTypeScript(code) {
  const ts = require(DEBIAN_MODULES + "typescript");
  const compilerOptions = { target: ts.ScriptTarget.ES2022, module: ts.ModuleKind.ESNext, preserveValueImports: true };
  const { outputText, diagnostics } = ts.transpileModule(code, { compilerOptions, reportDiagnostics: true });
  const mistake = diagnostics.find((diagnostic) => diagnostic.file);
  if (mistake) {
    const { line } = mistake.file.getLineAndCharacterOfPosition(mistake.start);
    throw new SyntaxError(`${ts.flattenDiagnosticMessageText(mistake.messageText, " ")} (line ${line + 1})`);
  }
  return outputText;
}

/**
 * @param {import("acorn").ImportDeclaration} node
 * @returns {string} a declaration of the same names
 */
function declareImports({ source, specifiers, attributes = [] }) {
  const options = { with: Object.fromEntries(attributes.map(({ key, value }) => [key.name ?? key.value, value.value])) };
  const module = `await __cell.import(${source.raw}, ${JSON.stringify(options)})`;
  const bindings = specifiers.map(({ type, local, imported }) =>
    type === "ImportNamespaceSpecifier" ? local.name : `{${imported?.raw ?? imported?.name ?? "default"}: ${local.name}}`,
  );
  return `var ${(bindings.length ? bindings : ["{}"]).map((binding) => `${binding} = ${module}`).join(", ")};`;
}

/**
 * Lists the changes under a node, as [start, end, new text].
 * @param {import("acorn").AnyNode} node
 * @returns {[number, number, string][]}
 */
function changesIn(node) {
  if (node.type === "ImportDeclaration") return [[node.start, node.end, declareImports(node)]];
  const inner = Object.values(node).flat().filter((child) => child?.type).flatMap(changesIn);
  if (node.type === "ImportExpression") return [[node.start, node.start, "__cell."], ...inner];
  if (node.type.startsWith("Export") && node.type.endsWith("Declaration")) {
    return node.declaration ? [[node.start, node.declaration.start, ""], ...inner] : [[node.start, node.end, ""]];
  }
  return inner;
}

/**
 * @param {string} code
 * @param {string} language
 */
function toScript(code, language) {
  if (language === "typescript") code = fromTypeScript(code);
  if (!/\b(import|export)\b/.test(code)) return code;
  const options = { ecmaVersion: "latest", allowImportExportEverywhere: true, allowAwaitOutsideFunction: true };
  const changes = changesIn(require(DEBIAN_MODULES + "acorn").parse(code, options));
  for (const [start, end, text] of changes.sort((a, b) => b[0] - a[0])) code = code.slice(0, start) + text + code.slice(end);
  return code;
}

module.exports = { toScript };
