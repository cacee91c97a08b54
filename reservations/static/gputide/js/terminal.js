// Shows a shell in a running task. Binary messages are the terminal's bytes, and text messages are JSON.
const element = document.getElementById("terminal");
const newsBox = document.getElementById("terminal-news");
const reconnectButton = document.getElementById("reconnect");
const terminal = new Terminal({ cursorBlink: true, fontSize: 14, scrollback: 10_000, theme: { background: "#11161d" } });
const fitting = new FitAddon.FitAddon();
const encoder = new TextEncoder();
let socket;

function showNews(text) {
  newsBox.textContent = text;
  newsBox.hidden = !text;
}

function send(message) {
  if (socket.readyState === WebSocket.OPEN) socket.send(message);
}

function sendSize() {
  send(JSON.stringify({ columns: terminal.cols, rows: terminal.rows }));
}

function connect() {
  const address = new URL(element.dataset.url, location.href);
  address.protocol = address.protocol.replace("http", "ws");
  let endText = "The connection was lost.";
  showNews("");
  reconnectButton.hidden = true;
  socket = new WebSocket(address);
  socket.binaryType = "arraybuffer";
  socket.onopen = sendSize;
  socket.onmessage = ({ data }) => {
    if (typeof data !== "string") {
      // The server sends more only once this has been drawn, so a program that prints without pause cannot flood the page.
      terminal.write(new Uint8Array(data), () => send(JSON.stringify({ drawn_bytes: data.byteLength })));
      return;
    }
    const news = JSON.parse(data);
    if (news.kind === "notice") showNews(news.text);
    if (news.kind === "end") endText = news.text;
  };
  socket.onclose = () => {
    showNews(endText);
    reconnectButton.hidden = false;
  };
  terminal.focus();
}

terminal.loadAddon(fitting);
terminal.open(element);
fitting.fit();
connect();
terminal.onData((text) => send(encoder.encode(text)));
terminal.onBinary((text) => send(Uint8Array.from(text, (character) => character.charCodeAt(0))));
terminal.onResize(sendSize);
new ResizeObserver(() => fitting.fit()).observe(element);
reconnectButton.addEventListener("click", connect);
