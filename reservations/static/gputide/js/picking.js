// From what was dropped or chosen to what is sent: each folder as one tar, and loose files by themselves.
import { tar } from "./tar.js";

const CREDENTIALS = [".env", ".ssh", ".netrc", ".aws", ".gnupg", ".git-credentials"]; // it is going to someone else's machine
const CLUTTER = [".git", ".hg", ".svn", ".venv", "venv", "__pycache__", "node_modules", ".ipynb_checkpoints", ".DS_Store", "Thumbs.db"];
const LEFT_OUT = [...CREDENTIALS, ...CLUTTER];
const ARCHIVE = /\.(zip|tar|tgz|tar\.(gz|bz2|xz))$/i;
const MOST_LOOSE = 10;

async function walk(entry) {
  const path = entry.fullPath.slice(1);
  if (entry.isFile) return [{ path, file: await new Promise(entry.file.bind(entry)) }];
  if (LEFT_OUT.includes(entry.name)) return [{ path: `${path}/` }];
  const reader = entry.createReader();
  let found = [];
  for (let batch; (batch = await new Promise(reader.readEntries.bind(reader))).length; ) {
    found = found.concat((await Promise.all(batch.map(walk))).flat());
  }
  return found;
}

export const chosen = (input) => [...input.files].map((file) => ({ path: file.webkitRelativePath || file.name, file }));

export async function dropped({ items }) {
  // All must be taken at once, since the drop's data is gone after the first await.
  const taken = [...items].filter((item) => item.kind === "file").map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  return (await Promise.all(taken.map(([entry, file]) => (entry ? walk(entry) : { path: file.name, file })))).flat();
}

function folder(name, entries) {
  const reason = ({ path }) => path.split("/").slice(1).find((part) => LEFT_OUT.includes(part));
  const kept = entries.filter((entry) => entry.file && !reason(entry));
  const inside = kept.map(({ path, file }) => ({ path: path.slice(name.length + 1), file }));
  const leftOut = [...new Set(entries.map(reason).filter(Boolean))];
  return { name, path: name, unpack: true, blob: tar(inside), paths: inside.map(({ path }) => path), leftOut, isFolder: true };
}

export function parcels(entries) {
  const { "": loose = [], ...folders } = Object.groupBy(entries, ({ path }) => path.slice(0, Math.max(0, path.indexOf("/"))));
  const single = ({ path, file }) => {
    const unpack = ARCHIVE.test(path);
    return { name: path, path: unpack ? "." : path, unpack, blob: file, paths: [path], leftOut: [] };
  };
  const many = () => ({ name: `${loose[0].path} and ${loose.length - 1} more`, path: ".", unpack: true, blob: tar(loose), paths: loose.map(({ path }) => path), leftOut: [] });
  return [...Object.entries(folders).map((pair) => folder(...pair)), ...(loose.length > MOST_LOOSE ? [many()] : loose.map(single))];
}
