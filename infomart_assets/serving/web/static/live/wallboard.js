// Names come from the data, so they only ever reach the page as textContent.

const STALE_AFTER_MS = 6000;
const PAGE_MS = 10000;
// A service level is amber up to this far under its target. A wait is amber from this part of its target.
const [LEVEL_WARNING_MARGIN, WAIT_WARNING_FRACTION] = [0.2, 0.25];
const EPSILON = 1e-9;
const TONES_BY_SEVERITY = ["bad", "warn", ""];
const DEFAULT_GROUP = -2;
const STATES = {
  3: ["ready", "Ready"],
  8: ["ringing", "Ringing"],
  4: ["talking", "Talking"],
  10: ["hold", "Hold"],
  6: ["wrap", "Wrap-up"],
  5: ["wrap", "Wrap-up"],
  2: ["away", "Not ready"],
  1: ["away", "Logged on"],
};

const $ = (selector) => document.querySelector(selector);
const inOrder = new Intl.Collator(undefined, { numeric: true }).compare;
const boards = { centre: new Map(), skill_groups: new Map(), agents: new Map() };
const choiceNames = { skill_groups: new Set(), agents: new Set() };
let status = null;
let heardAt = performance.now();
let freshAt = null;
let connection = null;
let connectedAt = 0;

function connect() {
  connection?.close();
  connection = new EventSource($("#board").dataset.events);
  connectedAt = performance.now();
  connection.addEventListener("snapshot", (event) => {
    Object.values(boards).forEach((rows) => rows.clear());
    receive(event);
  });
  connection.addEventListener("changes", receive);
}

function receive(event) {
  status = JSON.parse(event.data);
  heardAt = performance.now();
  for (const [board, id, values] of status.rows) {
    if (values === null) boards[board].delete(id);
    else boards[board].set(id, Object.assign(boards[board].get(id) ?? {}, values));
  }
  draw();
}

function formatDuration(seconds) {
  const wholeSeconds = Math.max(0, Math.floor(seconds));
  const padNumber = (number) => String(number).padStart(2, "0");
  const [hours, minutes] = [Math.floor(wholeSeconds / 3600), Math.floor(wholeSeconds / 60) % 60];
  if (hours >= 24) return `${Math.floor(hours / 24)}d ${hours % 24}h`;
  return hours ? `${hours}h ${padNumber(minutes)}m` : `${minutes}:${padNumber(wholeSeconds % 60)}`;
}

// A timer that began before a source turned stale may have ended unseen, so it stops there.
function getElapsedSeconds(startTime, now) {
  const frozenAt = status.frozen_at;
  return (frozenAt && startTime <= frozenAt ? frozenAt : now) - startTime;
}

function clock(seconds) {
  return new Date(seconds * 1000).toLocaleTimeString("en-GB", { timeZone: status.zone });
}

// Each cell is its text, or its text and its tone.
function fillCells(element, cells) {
  for (const cell of element.querySelectorAll("[data-cell]")) {
    const [text, tone = ""] = [cells[cell.dataset.cell] ?? ""].flat();
    const shown = text.toLocaleString("en");
    if (cell.textContent !== shown) cell.textContent = shown;
    cell.className = tone;
  }
}

function getWaitTone(startTime, target, now) {
  if (startTime === null || target === null) return "";
  const seconds = getElapsedSeconds(startTime, now);
  return seconds >= target ? "bad" : seconds >= target * WAIT_WARNING_FRACTION ? "warn" : "";
}

function getLevelTone(level, target) {
  if (target === null) return "";
  const shortfall = target - level - EPSILON;
  return shortfall <= 0 ? "good" : shortfall <= LEVEL_WARNING_MARGIN ? "warn" : "bad";
}

function formatPercent(fraction) {
  return `${Math.floor(fraction * 100 + EPSILON)}%`;
}

function buildCells(row, { waiting, waitStart, abandoned, offered }, now) {
  const level = row.ServiceLevelToday;
  const tones = [
    getWaitTone(row.LongestOnlineQ, row.TargetWait, now),
    getWaitTone(row.LongestOfflineQ, row.TargetOfflineWait, now),
  ];
  const urgency = waiting ? TONES_BY_SEVERITY.find((tone) => tones.includes(tone)) : "idle";
  const isAboveTarget = row.TargetAbandonRate !== null && abandoned > row.TargetAbandonRate * offered + EPSILON;
  return {
    name: row.EnterpriseName,
    waiting: [waiting, urgency],
    longest: [waiting ? formatDuration(getElapsedSeconds(waitStart, now)) : "–", urgency],
    ready: [row.Avail, row.Avail ? "good" : waiting ? "warn" : "idle"],
    level: level === null ? ["–", "idle"] : [formatPercent(level), getLevelTone(level, row.TargetServiceLevel)],
    answered: row.CallsAnsweredToday,
    abandoned: [abandoned, isAboveTarget ? "bad" : ""],
  };
}

// The headline counts those who wait on the line. E-mail can wait for days, so it is shown below.
function drawCentre(row, now) {
  const counts = {
    waiting: row.RouterCallsQNow - row.OfflineQNow,
    waitStart: row.LongestOnlineQ,
    abandoned: row.TotalCallsAbandToday,
    offered: row.CallsOfferedToday,
  };
  const describeTarget = (target) => (target === null ? "" : `target ${Number((target * 100).toFixed(2))}%`);
  fillCells($("#centre"), {
    ...buildCells(row, counts, now),
    waitingDetail: row.OfflineQNow ? `+ ${row.OfflineQNow.toLocaleString("en")} e-mail or offline` : "",
    longestDetail: row.OfflineQNow ? `offline: ${formatDuration(getElapsedSeconds(row.LongestOfflineQ, now))}` : "",
    levelDetail: describeTarget(row.TargetServiceLevel),
    abandonedDetail: describeTarget(row.TargetAbandonRate),
  });
}

// Adds to a filter's suggestions. Replacing them would close the list while it is in use.
function addChoices(board, labelsByName) {
  for (const [name, label] of labelsByName) {
    if (name === null || choiceNames[board].has(name)) continue;
    choiceNames[board].add(name);
    $(`#${board}-choices`).append(new Option(label && label !== name ? `${label} (${name})` : "", name));
  }
}

// Shows as many rows as fit, and turns the pages by itself.
function list(section, template, rows, paint) {
  const box = $(`${section} .rows`);
  const add = () => box.append($(template).content.firstElementChild.cloneNode(true));
  if (!box.children.length) add();
  const style = getComputedStyle(box);
  const gap = parseFloat(style.rowGap);
  const least = parseFloat(getComputedStyle(box.firstElementChild).minHeight);
  const lines = Math.max(1, Math.floor((box.clientHeight + gap) / (least + gap)));
  const most = lines * style.gridTemplateColumns.split(" ").length;
  const pages = Math.max(1, Math.ceil(rows.length / most));
  const page = Math.floor(Date.now() / PAGE_MS) % pages;
  const shown = rows.slice(page * most, (page + 1) * most);
  while (box.children.length < shown.length) add();
  while (box.children.length > shown.length) box.lastElementChild.remove();
  shown.forEach((row, place) => paint(box.children[place], row));
  $(`${section} small`).textContent = pages > 1 ? `page ${page + 1} of ${pages}` : "";
}

function drawQueues(now) {
  const queues = [...boards.skill_groups.values()]
    .filter((it) => it.SkillTargetID !== DEFAULT_GROUP || it.RouterCallsOfferedToday)
    .sort((a, b) => inOrder(a.EnterpriseName, b.EnterpriseName));
  list("#queues", "#queue", queues, (element, row) => {
    const counts = {
      waiting: row.RouterCallsQNow,
      waitStart: row.RouterLongestCallInQ,
      abandoned: row.RouterCallsAbandQToday + row.RouterCallsAbandToAgentToday,
      offered: row.RouterCallsOfferedToday,
    };
    fillCells(element, buildCells(row, counts, now));
  });
  addChoices("skill_groups", queues.map((row) => [row.EnterpriseName]));
}

function drawAgents(now) {
  const agents = [...boards.agents.values()].sort((a, b) => inOrder(a.FullName, b.FullName));
  list("#agents", "#agent", agents, (element, row) => {
    const [tone, state] = STATES[row.AgentState];
    const medium = row.MRDomainID === 1 ? "" : `${row.Medium}: `;
    element.className = `agent ${tone}`;
    fillCells(element, {
      name: row.FullName ?? "",
      state: medium + (row.ReasonText ?? state),
      time: formatDuration(getElapsedSeconds(row.DateTimeLastStateChange, now)),
    });
  });
  addChoices("agents", agents.flatMap((row) => row.Teams ?? []).map((team) => [team]));
  addChoices("agents", agents.map((row) => [row.EnterpriseName, row.FullName]));
  const tally = ["ready", "ringing", "talking", "hold", "wrap", "away"].map((tone) => {
    const label = Object.values(STATES).findLast(([its]) => its === tone)[1];
    const count = agents.filter((it) => STATES[it.AgentState][0] === tone).length;
    const text = `${count.toLocaleString("en")} ${label.toLowerCase()}`;
    return Object.assign(document.createElement("span"), { className: tone, textContent: text });
  });
  $("#tally").replaceChildren(...tally);
}

function draw() {
  const silence = performance.now() - heardAt;
  const isSilent = silence > STALE_AFTER_MS;
  // A browser gives up on a stream that was refused, and never notices one that just hangs.
  if (isSilent && performance.now() - connectedAt > STALE_AFTER_MS) connect();
  const problems = isSilent ? ["The feed has stopped."] : (status?.problems ?? ["Connecting."]);
  const isStale = problems.length > 0;
  const now = status && status.now + silence / 1000;
  if (!isStale) freshAt = status.now;
  else if (status?.frozen_at) freshAt = Math.min(freshAt ?? Infinity, status.frozen_at);
  document.body.classList.toggle("stale", isStale);
  $("#feed").textContent = isStale ? "Stale" : "Live";
  $("#problem").hidden = !isStale;
  const asOf = freshAt ? [`Up to date as of ${clock(freshAt)}.`] : [];
  $("#problem").textContent = [...problems, ...asOf].join(" ");
  if (!status) return;
  $("#notes").textContent = status.notes.join(" ");
  $("#clock").textContent = status.now ? clock(now) : "";

  // Without news, a timer that ran on would be a guess.
  const timerTime = isSilent ? status.now : now;
  for (const row of boards.centre.values()) drawCentre(row, timerTime);
  drawQueues(timerTime);
  drawAgents(timerTime);
}

// The back-forward cache restores a page with its edited inputs.
addEventListener("pageshow", (event) => event.persisted && $("#filter").reset());
connect();
setInterval(draw, 500);
