// Runs Perfetto's trace processor, a web worker, under Node: requests come on stdin, replies go to stdout.
const fs = require("fs");
const path = require("path");
const vm = require("vm");

const folder = process.argv[2];
globalThis.self = globalThis;
globalThis.location = { href: "file:///engine_bundle.js" };
globalThis.WorkerGlobalScope = globalThis.importScripts = function () {};
globalThis.XMLHttpRequest = class {
  open(method, name) {
    this.name = path.basename(name);
  }
  send() {
    this.response = fs.readFileSync(path.join(folder, this.name));
  }
};
const requests = new Uint8Array(fs.readFileSync(0));
const { stdout } = process;
console.log = console.error;
delete globalThis.process;
vm.runInThisContext(fs.readFileSync(path.join(folder, "engine_bundle.js"), "utf8"));
const port = { postMessage: (reply) => stdout.write(reply) };
self.onmessage({ data: port });
setTimeout(() => port.onmessage({ data: requests }));
