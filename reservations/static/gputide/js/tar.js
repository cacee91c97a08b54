// A folder as one tar. The Blob only points to the files, so none is read until it is sent, and the same folder always
// gives the same bytes, so that sending it again goes on where it broke off.
const BLOCK = 512;
const encode = (text) => new TextEncoder().encode(text);
const padding = (size) => new Uint8Array((BLOCK - (size % BLOCK)) % BLOCK);

function header(type, size) {
  const block = new Uint8Array(BLOCK);
  const put = (offset, text) => block.set(encode(text), offset);
  put(0, "file");
  put(100, "0000755"); // a browser does not tell which files are programs
  put(124, size.toString(8).padStart(11, "0"));
  put(148, " ".repeat(8));
  put(156, type);
  put(257, "ustar\x0000");
  put(148, `${block.reduce((sum, byte) => sum + byte).toString(8).padStart(6, "0")}\0`);
  return block;
}

/** It begins with its own length, whose digits count too. */
function record(key, value) {
  const rest = encode(` ${key}=${value}\n`).length;
  return `${rest + String(rest + String(rest).length).length} ${key}=${value}\n`;
}

/** Each entry is a path and a File. Names and sizes go into pax records, which take any. */
export function tar(entries) {
  const parts = entries
    .toSorted((a, b) => (a.path < b.path ? -1 : 1))
    .flatMap(({ path, file }) => {
      const facts = encode(record("path", path) + record("size", file.size));
      return [header("x", facts.length), facts, padding(facts.length), header("0", 0), file, padding(file.size)];
    });
  return new Blob([...parts, new Uint8Array(2 * BLOCK)]);
}
