// Preloaded into Node servers that have no host option, so that they listen on loopback only.
const dns = require("node:dns");
const { Server } = require("node:net");

const listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  // Given a host, Node binds only after a look-up, too late for a server that reads its port at once.
  const { lookup } = dns;
  dns.lookup = (address, options, done) =>
    done ? done(null, [{ address, family: 4 }]) : options(null, address, 4);
  try {
    return listen.call(this, Number(port), "127.0.0.1", ...rest.filter((arg) => typeof arg === "function"));
  } finally {
    dns.lookup = lookup;
  }
};
