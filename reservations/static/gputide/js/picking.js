// Turns the files that were dropped or chosen into the bundles that are uploaded. Each folder becomes one tar, and
// loose files go by themselves.
//
// An entry is a `path` with its `file`. A bundle has these properties:
//   name          what the list of files calls it
//   blob          the bytes to upload
//   path, unpack  where the task gets it, and whether it is an archive to unpack there
//   isFolder      whether it was a folder
//   paths         the files that it holds
//   leftOut       the names that were left out of it
import { packTar } from "./tar.js";

// Credentials are left out because the folder goes to someone else's machine.
const CREDENTIALS = [".env", ".ssh", ".netrc", ".aws", ".gnupg", ".git-credentials"];
const CLUTTER = [
  ".git",
  ".hg",
  ".svn",
  ".venv",
  "venv",
  "__pycache__",
  "node_modules",
  ".ipynb_checkpoints",
  ".DS_Store",
  "Thumbs.db",
];
const LEFT_OUT_NAMES = [...CREDENTIALS, ...CLUTTER];
const ARCHIVE_PATTERN = /\.(zip|tar|tgz|tar\.(gz|bz2|xz))$/i;
// More loose files than this are packed into one tar.
const MAX_SEPARATE_FILES = 10;

export function listChosenFiles(fileInput) {
  return [...fileInput.files].map((file) => ({ path: file.webkitRelativePath || file.name, file }));
}

export async function listDroppedFiles(dataTransfer) {
  // Every item must be taken before the first await, because the drop's data is gone afterwards.
  const fileItems = [...dataTransfer.items].filter((item) => item.kind === "file");
  const dropped = fileItems.map((item) => ({ node: item.webkitGetAsEntry(), file: item.getAsFile() }));
  const listings = dropped.map(({ node, file }) => (node ? listFilesUnder(node) : [{ path: file.name, file }]));
  const entryLists = await Promise.all(listings);
  return entryLists.flat();
}

/** Lists a FileSystemEntry. A folder that is left out is not read, and gives one entry without a file. */
async function listFilesUnder(node) {
  const path = node.fullPath.slice(1);
  if (node.isFile) {
    const file = await new Promise((resolve, reject) => node.file(resolve, reject));
    return [{ path, file }];
  }
  if (LEFT_OUT_NAMES.includes(node.name)) return [{ path: `${path}/` }];

  const reader = node.createReader();
  let entries = [];
  while (true) {
    // The reader gives a folder's children in batches, and an empty batch at the end.
    const children = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (children.length === 0) return entries;
    const entryLists = await Promise.all(children.map(listFilesUnder));
    entries = entries.concat(entryLists.flat());
  }
}

export function makeBundles(entries) {
  const { "": looseEntries = [], ...entriesByFolder } = Object.groupBy(entries, topFolderName);
  const bundles = Object.entries(entriesByFolder).map(([name, folderEntries]) => bundleFolder(name, folderEntries));
  if (looseEntries.length > MAX_SEPARATE_FILES) {
    bundles.push(bundleManyFiles(looseEntries));
  } else {
    bundles.push(...looseEntries.map(bundleOneFile));
  }
  return bundles;
}

/** Returns the name of the folder that an entry came with, or "" for a loose file. */
function topFolderName({ path }) {
  const slashIndex = path.indexOf("/");
  return slashIndex < 0 ? "" : path.slice(0, slashIndex);
}

function bundleFolder(name, entries) {
  const keptEntries = [];
  const leftOut = new Set();
  for (const { path, file } of entries) {
    const innerPath = path.slice(name.length + 1);
    const leftOutName = innerPath.split("/").find((part) => LEFT_OUT_NAMES.includes(part));
    if (leftOutName) {
      leftOut.add(leftOutName);
    } else if (file) {
      keptEntries.push({ path: innerPath, file });
    }
  }
  return {
    name,
    blob: packTar(keptEntries),
    path: name,
    unpack: true,
    isFolder: true,
    paths: keptEntries.map((entry) => entry.path),
    leftOut: [...leftOut],
  };
}

function bundleOneFile({ path, file }) {
  const isArchive = ARCHIVE_PATTERN.test(path);
  return { name: path, blob: file, path: isArchive ? "." : path, unpack: isArchive, paths: [path], leftOut: [] };
}

function bundleManyFiles(entries) {
  return {
    name: `${entries[0].path} and ${entries.length - 1} more`,
    blob: packTar(entries),
    path: ".",
    unpack: true,
    paths: entries.map((entry) => entry.path),
    leftOut: [],
  };
}
