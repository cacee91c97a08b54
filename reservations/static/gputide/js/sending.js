// Uploads a Blob in chunks. The server knows an upload by its hash, so it continues where it stopped after a lost
// connection or a closed tab.
import { sha256 } from "../../vendor/noble-hashes/sha2.js";
import { bytesToHex } from "../../vendor/noble-hashes/utils.js";
import { sleep } from "./connection.js";

const CHUNK_BYTES = 8 * 2 ** 20;
const RETRY_DELAY_MS = 2000;
const RETRYABLE_ERROR_CODES = ["upload_busy", "wrong_offset"];

/** A failure after which the upload is tried again. */
class Interrupted extends Error {}

/**
 * Uploads a Blob, and returns the upload's id.
 *
 * `onProgress` gets the stage, which is "reading", "sending" or "waiting", and the bytes that are done.
 */
export async function uploadBlob(url, blob, signal, onProgress) {
  const hash = await hashBlob(blob, signal, onProgress);
  const announcement = JSON.stringify({ sha256: hash, size_bytes: blob.size });
  let sentBytes = 0;
  while (true) {
    try {
      // The reply to the announcement says how much of the Blob the server has already.
      let upload = await request(url, { method: "POST", type: "application/json", body: announcement, signal });
      sentBytes = upload.received_bytes;
      while (sentBytes < blob.size) {
        onProgress("sending", sentBytes);
        const chunk = await readChunk(blob, sentBytes);
        const chunkUrl = `${url}${upload.id}/?offset=${sentBytes}`;
        upload = await request(chunkUrl, { method: "PUT", type: "application/octet-stream", body: chunk, signal });
        sentBytes = upload.received_bytes;
      }
      return upload.id;
    } catch (error) {
      if (!(error instanceof Interrupted)) throw error;
      onProgress("waiting", sentBytes);
    }
    await sleep(RETRY_DELAY_MS);
  }
}

async function hashBlob(blob, signal, onProgress) {
  const hash = sha256.create();
  for (let offset = 0; offset < blob.size; offset += CHUNK_BYTES) {
    signal.throwIfAborted();
    onProgress("reading", offset);
    hash.update(await readChunk(blob, offset));
  }
  return bytesToHex(hash.digest());
}

async function readChunk(blob, offset) {
  try {
    const buffer = await blob.slice(offset, offset + CHUNK_BYTES).arrayBuffer();
    return new Uint8Array(buffer);
  } catch {
    throw new Error("A file cannot be read, or has changed. Choose it again.");
  }
}

/** Sends a request and returns the reply's JSON. Throws `Interrupted` if another try may succeed. */
async function request(url, { method, type, body, signal }) {
  const csrfToken = document.querySelector("[name=csrfmiddlewaretoken]").value;
  const headers = { "Content-Type": type, "X-CSRFToken": csrfToken };
  const reply = await fetch(url, { method, headers, body, signal, redirect: "manual" }).catch(() => null);
  signal.throwIfAborted();
  if (!reply) throw new Interrupted();
  if (reply.type === "opaqueredirect") throw new Error("You are signed out. Sign in, and choose it again.");

  const answer = await reply.json().catch(() => null);
  const wasCutShort = reply.ok && !answer;
  if (wasCutShort || reply.status >= 500 || RETRYABLE_ERROR_CODES.includes(answer?.code)) throw new Interrupted();
  if (!reply.ok) throw new Error(answer?.detail ?? `The server refuses it, with status ${reply.status}.`);
  return answer;
}
