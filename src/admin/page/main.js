// Polls the stats and draws the page.

const POLL_MS = 1000;
/** Behind a load balancer other nodes answer too. The page follows one until it is this silent. */
const PATIENCE_S = 5;

let node = null;
let timeline = new Timeline();
let lastStranger = 0;
let failure = null;

async function read() {
  const response = await fetch(address("stats"), { signal: AbortSignal.timeout(5000) });
  if (!response.ok) throw new Error(`status ${response.status}`);
  const reading = { stats: await response.json(), time: (performance.timeOrigin + performance.now()) / 1000 };
  const from = response.headers.get("x-cache-node");
  if (from !== node) {
    if (reading.time - timeline.readings.at(-1)?.time < PATIENCE_S) return void (lastStranger = reading.time);
    [node, timeline, lastStranger] = [from, new Timeline(), 0];
  }
  timeline.add(reading);
}

function drawHealth(reading) {
  const { l2, invalidations } = reading?.stats ?? {};
  const tone = { up: "good", connecting: "warn", down: "bad" }[l2?.state];
  show($("#health"), failure ? [el("span.pill.bad", "No answer")] : [
    l2?.errors && el("span.pill", `${count(l2.errors)} L2 errors`),
    invalidations?.pending && el("span.pill.warn", `${count(invalidations.pending)} pending`),
    l2 && el(`span.pill.${tone}`, `L2 ${l2.state}`),
  ]);
  show($("#notices"), [
    failure && el("p.notice.bad", `This node is not answering (${failure}). These are its last figures; the page keeps trying.`),
    !failure && l2?.state === "down" &&
      el("p.notice.bad", "L2 is down. This node serves from L1 and the handlers, and holds its invalidations until L2 is back."),
    reading?.time - lastStranger < 60 &&
      el("p.notice", "Several nodes answer at this address, and these figures are for one of them. Open a node's own address to choose."),
  ]);
}

function draw() {
  const reading = timeline.readings.at(-1);
  document.body.classList.toggle("offline", failure !== null);
  drawHealth(reading);
  drawPlots(timeline);
  if (reading) drawRoutes(reading.stats);
}

async function poll() {
  failure = await read().then(() => null, (error) => error.message);
  setTimeout(poll, POLL_MS);
  draw();
  refreshHottest();
}

document.title = `${settings.name} cache`;
$("#name").textContent = settings.name;
$("#links").append(...["stats", "metrics", "health"].map((route) => el("a", { href: address(route) }, route)));
$("#filter").oninput = onresize = draw;
setUpPlots(() => drawPlots(timeline));
setUpActions();
poll();
