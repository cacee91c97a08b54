// Packs files into one tar, as a Blob. The Blob only points to the files, so none of them is read until it is sent. The
// same folder always gives the same bytes, so sending it again continues an upload that broke off.
const BLOCK_BYTES = 512;
const END_OF_ARCHIVE_BYTES = 2 * BLOCK_BYTES;
const FIELD_OFFSETS = { name: 0, mode: 100, size: 124, checksum: 148, type: 156, magicAndVersion: 257 };
const REGULAR_FILE_TYPE = "0";
const PAX_HEADER_TYPE = "x";

function encode(text) {
  return new TextEncoder().encode(text);
}

function octal(number, digits) {
  return number.toString(8).padStart(digits, "0");
}

/** Returns the zeros that fill the last block of content of this size. */
function padding(size) {
  const usedBytes = size % BLOCK_BYTES;
  return new Uint8Array(usedBytes === 0 ? 0 : BLOCK_BYTES - usedBytes);
}

function headerBlock(type, size) {
  const block = new Uint8Array(BLOCK_BYTES);
  const setField = (field, text) => block.set(encode(text), FIELD_OFFSETS[field]);
  setField("name", "file");
  // A browser does not say which files are programs, so all of them are made executable.
  setField("mode", "0000755");
  setField("size", octal(size, 11));
  setField("type", type);
  setField("magicAndVersion", "ustar\x0000");
  // The checksum is the sum of the block's bytes, with spaces in its own field.
  setField("checksum", " ".repeat(8));
  const checksum = block.reduce((sum, byte) => sum + byte);
  setField("checksum", `${octal(checksum, 6)}\0`);
  return block;
}

/** Returns a pax record. It begins with its own length in bytes, in which the digits of that length count too. */
function paxRecord(key, value) {
  const body = ` ${key}=${value}\n`;
  const bodyBytes = encode(body).length;
  // Adding the digits can make the length one digit longer, so they are counted a second time.
  const firstGuess = bodyBytes + String(bodyBytes).length;
  const length = bodyBytes + String(firstGuess).length;
  return `${length}${body}`;
}

/** Packs entries, each with a `path` and a `file`. Paths and sizes go into pax records, which have no length limit. */
export function packTar(entries) {
  const parts = [];
  for (const { path, file } of entries.toSorted((a, b) => (a.path < b.path ? -1 : 1))) {
    const records = encode(paxRecord("path", path) + paxRecord("size", file.size));
    parts.push(headerBlock(PAX_HEADER_TYPE, records.length), records, padding(records.length));
    parts.push(headerBlock(REGULAR_FILE_TYPE, 0), file, padding(file.size));
  }
  parts.push(new Uint8Array(END_OF_ARCHIVE_BYTES));
  return new Blob(parts);
}
