import {drawChart, drawRing, span} from './charts.js';
import {byId, html} from './dom.js';
import {count, latency} from './format.js';
import {shardLabel, showBigKeys, showReshard, showState, showSummary, showTables} from './panels.js';

const pollInterval = 1000, patience = 10000;

let status, history = [], located = '', paused = false;
let scan, scanReport; // the AbortController of a scan that is running or shown, and its result

async function call(path, options) {
  const token = sessionStorage.getItem('token');
  // A header holds bytes, so a token outside ASCII goes as UTF-8.
  const headers = token ? {Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`} : {};
  const response = await fetch(`api/${path}`, {signal: AbortSignal.timeout(patience), headers, ...options});
  const locked = response.status === 401;
  byId('login').hidden = !locked;
  if (locked) {
    byId('main').hidden = true;
    if (token) byId('login-note').textContent = 'That token is wrong.';
  }
  if (!response.ok) throw new Error(locked ? 'locked' : (await response.json()).error);
  return response;
}

function draw() {
  byId('main').hidden = false;
  showSummary(status);
  showReshard(status);
  showTables(status);
  showBigKeys(status, scanReport);
  drawRing(status, located);
  drawChart('traffic', history, status.shards, 'requests_per_second', count, 2);
  drawChart('latency', history, status.shards, 'p99_seconds', latency, 0.0001);
}

async function refresh() {
  let fresh;
  try {
    fresh = await (await call('status')).json();
  } catch (error) {
    showState(error.name === 'Error' ? error.message : 'the proxy does not answer', 'bad');
  }
  byId('main').classList.toggle('stale', !fresh);
  if (!fresh) return;
  status = fresh;
  const time = Date.now() / 1000;
  history = history.filter(point => point.time >= time - span);
  history.push({time, loads: new Map(status.shards.map(shard => [shard.name, shard.load]))});
  draw();
}

async function poll() {
  try {
    if (!paused && !document.hidden && byId('login').hidden) await refresh();
  } finally {
    setTimeout(poll, pollInterval);
  }
}

async function locate() {
  const key = byId('key').value, answer = byId('location');
  located = '';
  answer.replaceChildren();
  if (key === '') return;
  try {
    const found = await (await call(`locate?${new URLSearchParams({key, db: byId('db').value || 0})}`)).json();
    located = found.shard;
    answer.replaceChildren(html('code', {}, found.key), ...(located ? [' lives on ', shardLabel(status, located)] : [' has no shard now']));
    if (found.slot !== undefined) answer.append(`, slot ${found.slot}`);
    if (found.hashed && found.hashed !== found.key) answer.append(', tag ', html('code', {}, found.hashed));
  } catch (error) {
    answer.textContent = error.message;
  }
}

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = '', piece; !(piece = await reader.read()).done;) {
    const lines = (rest + piece.value).split('\n');
    rest = lines.pop();
    yield* lines;
  }
}

// The one button starts a scan, stops it, and puts its result away.
async function toggleScan() {
  const note = byId('big-note'), button = byId('scan');
  if (scan) {
    scan.abort();
    scan = scanReport = undefined;
    note.textContent = 'largest sampled replies';
    button.textContent = 'Scan all shards';
    return;
  }
  const {signal} = scan = new AbortController();
  button.textContent = 'Stop';
  try {
    for await (const line of linesOf(await call('bigkeys', {method: 'POST', body: '{}', signal}))) {
      const {scanned, expected, report} = JSON.parse(line);
      note.textContent = report ? [`largest of ${count(scanned)} keys`, ...report.errors ?? []].join(' · ') : `scanned ${count(scanned)} of ${count(expected)} keys`;
      scanReport = report;
    }
  } catch (error) {
    if (signal.aborted) return;
    note.textContent = error.message;
  }
  button.textContent = 'Back to replies';
}

function on(id, type, action) {
  byId(id).addEventListener(type, async event => {
    event.preventDefault();
    await action();
    if (!byId('main').hidden && !byId('main').classList.contains('stale')) draw();
  });
}

on('locate', 'submit', locate);
on('scan', 'click', toggleScan);
on('pause', 'click', () => byId('pause').setAttribute('aria-pressed', paused = !paused));
on('login', 'submit', () => {
  sessionStorage.setItem('token', byId('token').value.trim());
  return refresh();
});
poll();
