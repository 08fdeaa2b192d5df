// Requests to the studio. A failure is thrown as an Error in the server's words, with its `status`.

const JOB_POLL_MS = 300, STATE_POLL_MS = 1000, BUSY_WAIT_MS = 2000;
const UNREACHABLE = "The studio is not answering. Start it again with `rvc-mlx studio`.";

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export async function ask(method, address, body, signal) {
  const json = body !== undefined && !(body instanceof Blob);
  const sent = json ? { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } } : { body };
  const response = await fetch(address, { method, signal, ...sent }).catch((error) => {
    throw signal?.aborted ? error : new Error(body instanceof Blob ? `${body.name} could not be read or sent. Check that it is on this computer and that the studio is running.` : UNREACHABLE);
  });
  const answer = response.status === 204 ? null : await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

/** For tidying up, where a failure leaves nothing for the user to do. */
export const discard = (address) => ask("DELETE", address).catch(() => {});

export const forms = await ask("GET", "/page/forms");

/** Send `[{path, file}]` to a drop. `onProgress` gets the bytes sent and their total. */
export async function upload(drop, files, onProgress, signal) {
  const total = files.reduce((sum, { file }) => sum + file.size, 0);
  const large = files.find(({ file }) => file.size > forms.max_file_bytes);
  if (large) {
    const limit = `the studio's limit of ${forms.max_file_bytes / 2 ** 30} GB for a file`;
    throw new Error(`${large.path} is over ${limit}. Split it, or use the command line.`);
  }
  let sent = 0;
  for (const { path: name, file } of files) {
    onProgress(sent, files.length > 1 ? total : null);
    await ask("PUT", path`/page/drops/${drop}?path=${name}`, file, signal);
    sent += file.size;
  }
}

/** Follow a job until it has finished, and return it. Aborting `signal` cancels it. */
export async function follow(id, onUpdate, signal) {
  const address = path`/api/jobs/${id}`;
  for (; !signal?.aborted; await pause(JOB_POLL_MS)) {
    const job = await ask("GET", address);
    if (signal?.aborted) break;
    if (job.state === "finished") return job;
    if (job.state === "failed") throw new Error(job.error);
    onUpdate(job);
  }
  discard(address);
  signal.throwIfAborted();
}

/** Start a job, as soon as the queue has room, and follow it. */
export async function work(address, body, onUpdate, signal) {
  for (;;) {
    onUpdate({ state: "queued" });
    signal?.throwIfAborted();
    const job = await ask("POST", address, body).catch((error) => {
      if (error.status !== 503) throw error;
    });
    if (job) {
      onUpdate(job);
      return follow(job.id, onUpdate, signal);
    }
    await pause(BUSY_WAIT_MS);
  }
}

/** The workspace's voices and runs. Each of `watchers` is called after every look at them. */
export const state = { voices: [], runs: [], online: true };
export const watchers = [];

let asked = 0, answered = 0;

export async function refresh() {
  const turn = ++asked;
  const now = await ask("GET", "/page/state").catch(() => null);
  if (turn < answered) return;
  answered = turn;
  Object.assign(state, now, { online: Boolean(now) });
  await Promise.all(watchers.map((watcher) => watcher()));
}

export async function keepRefreshing() {
  for (;;) {
    await pause(STATE_POLL_MS);
    if (!document.hidden) await refresh().catch(reportError);
  }
}
