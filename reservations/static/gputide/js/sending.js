// Sending a Blob in chunks. The server knows it by its hash, so it goes on after a lost connection or a closed tab.
import { sha256 } from "../../vendor/noble-hashes/sha2.js";
import { bytesToHex } from "../../vendor/noble-hashes/utils.js";
import { pause } from "./connection.js";

const CHUNK_BYTES = 8 * 2 ** 20;
const PASSING = ["upload_busy", "wrong_offset"];

class Interrupted extends Error {}

async function read(blob, offset) {
  try {
    return new Uint8Array(await blob.slice(offset, offset + CHUNK_BYTES).arrayBuffer());
  } catch {
    throw new Error("A file cannot be read, or has changed. Choose it again.");
  }
}

async function call(url, method, type, body, signal) {
  const headers = { "Content-Type": type, "X-CSRFToken": document.querySelector("[name=csrfmiddlewaretoken]").value };
  const reply = await fetch(url, { method, headers, body, signal, redirect: "manual" }).catch(() => null);
  signal.throwIfAborted();
  if (reply?.type === "opaqueredirect") throw new Error("You are signed out. Sign in, and choose it again.");
  const answer = await reply?.json().catch(() => null);
  if (!reply || reply.status >= 500 || PASSING.includes(answer?.code) || (reply.ok && !answer)) throw new Interrupted();
  if (!reply.ok) throw new Error(answer?.detail ?? `The server refuses it, with status ${reply.status}.`);
  return answer;
}

/** Returns the upload's id. `report` gets a stage, which is reading, sending or waiting, and the bytes done. */
export async function send(url, blob, signal, report) {
  const hash = sha256.create();
  for (let offset = 0; offset < blob.size; offset += CHUNK_BYTES) {
    signal.throwIfAborted();
    report("reading", offset);
    hash.update(await read(blob, offset));
  }
  const announcement = JSON.stringify({ sha256: bytesToHex(hash.digest()), size_bytes: blob.size });
  for (let done = 0; ; await pause(2000)) {
    try {
      let upload = await call(url, "POST", "application/json", announcement, signal);
      while ((done = upload.received_bytes) < blob.size) {
        report("sending", done);
        const chunk = await read(blob, done);
        upload = await call(`${url}${upload.id}/?offset=${done}`, "PUT", "application/octet-stream", chunk, signal);
      }
      return upload.id;
    } catch (error) {
      if (!(error instanceof Interrupted)) throw error;
      report("waiting", done);
    }
  }
}
