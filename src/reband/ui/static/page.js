// The page's state and controls. Users' text only ever becomes text nodes.

import { json, pixels } from "./api.js";
import { drawSpectrum, mixed, removed, shown } from "./painting.js";
import { Viewport } from "./viewport.js";

const MAGNIFICATION = 4;
const $ = (id) => document.getElementById(id);
const element = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
const canvas = $("canvas");
const images = [];
let image, overview, region, spectrum, painted, savingToken, cancelled;

const view = () => document.querySelector("[name=view]:checked").value;
const layer = () => image.layers[$("layer").selectedIndex];
const place = () => ({ layer: $("layer").selectedIndex, plane: $("plane").value });
const choices = () => ({ scale: $("scale").value, quality: $("quality").value, model: $("model").value });
const settings = () => ({ ...choices(), strength: $("strength").value });
const splitAt = () => ($("split").value / 100) * canvas.clientWidth;
const complain = (text) => $("errors").append(element("p", text));
const forgive = () => $("errors").replaceChildren();

const viewport = new Viewport(canvas, () => { draw(); fetchPreview(); }, (press) => {
  if (view() !== "compare" || Math.abs(press.offsetX - splitAt()) > 16) return null;
  return (move) => { $("split").value = (100 * move.offsetX) / canvas.clientWidth; draw(); };
});

// One request at a time. Wishes that come meanwhile are served by one more, for the state as it is then.
function oneAtATime(work) {
  let running = false, again = false;
  return async () => {
    again = true;
    if (running) return;
    for (running = true; again; ) {
      again = false;
      const asked = image;
      if (asked) await work(asked).catch((error) => {
        if (asked !== image) return;
        const text = `${asked.name}: ${error.message}`;
        if (!$("errors").textContent.includes(text)) complain(text);
        $("status").textContent = "";
      });
    }
    running = false;
  };
}

const fetchPreview = oneAtATime(async (asked) => {
  const [where, path] = [place(), `images/${asked.key}`];
  const planeKey = JSON.stringify([asked.key, where]);
  const query = { ...where, ...choices() };
  const key = JSON.stringify([asked.key, query]);
  const stillWanted = () => asked === image && key === JSON.stringify([asked.key, { ...place(), ...choices() }]);
  const { scale, area } = await json(`${path}/command`, choices());
  if (!stillWanted()) return;
  viewport.actual = scale;
  const { box, whole } = viewport.visible(area);
  const covered = region?.key === key && box.every((edge, side) => (side < 2 ? edge >= region.box[side] : edge <= region.box[side]));
  if (!covered) $("status").textContent = "Restoring…";
  const [small, large] = await Promise.all([
    overview?.key === planeKey ? null : pixels(`${path}/overview`, where),
    covered ? null : pixels(`${path}/region`, { ...query, box }),
  ]);
  if (!stillWanted()) return;
  if (small) overview = { key: planeKey, image: small[0] };
  if (large) region = { key, box, source: large[0], restored: large[1], plain: large[2] ?? large[0] };
  if (small || large) painted = null;
  if (view() === "spectrum") spectrum = await json(`${path}/spectrum`, { ...where, ...settings(), box });
  const note = view() === "removed" ? `What was removed, ${MAGNIFICATION} times as strong` : "";
  $("status").textContent = whole ? note : "The frame is previewed; saving restores all";
  canvas.dataset.previewed = key;
  draw();
  fetchFindings();
});

const fetchCommand = oneAtATime(async (asked) => {
  $("command").textContent = (await json(`images/${asked.key}/command`, settings())).command;
});

const fetchFindings = oneAtATime(async (asked) => {
  const key = JSON.stringify([asked.key, choices()]);
  if ($("findings").dataset.key === key) return;
  const sentences = await json(`images/${asked.key}/findings`, choices());
  $("findings").replaceChildren(...sentences.map((sentence) => element("li", sentence)));
  $("findings").dataset.key = key;
});

function paintAll() {
  const range = { black: +$("black").value, white: +$("white").value };
  const strength = +$("strength").value;
  painted ??= {};
  if (overview) painted.overview ??= shown(overview.image, range);
  if (!region) return;
  painted.before ??= shown(region.source, range);
  painted.after ??= view() === "removed"
    ? removed(region.plain, region.restored, strength, range, MAGNIFICATION)
    : mixed(region.plain, region.restored, strength, range);
}

function draw() {
  if (!image) return;
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const context = Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio }).getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  $("zoom").value = `${Math.round((100 * viewport.zoom) / viewport.actual)}%`;
  if (view() === "spectrum") return spectrum && drawSpectrum(context, width, height, spectrum);
  paintAll();
  const inImage = (from, work) => {
    context.save();
    context.clip(new Path2D(`M${from} 0H${width}V${height}H${from}Z`));
    const { a, b, c, d, e, f } = viewport.matrix;
    context.transform(a, b, c, d, e, f);
    work();
    context.restore();
  };
  const put = (picture, [left, top, right, bottom], smooth) => {
    context.imageSmoothingEnabled = smooth || viewport.zoom * (right - left) < picture.width;
    context.drawImage(picture, left, top, right - left, bottom - top);
  };
  if (painted.overview) inImage(0, () => put(painted.overview, [0, 0, viewport.width, viewport.height], true));
  if (!region) return;
  inImage(0, () => put(painted.before, region.box));
  inImage(view() === "compare" ? splitAt() : 0, () => put(painted.after, region.box));
  const [left, top, right, bottom] = region.box;
  if (viewport.visible(Infinity).box.some((edge, side) => (side < 2 ? edge < region.box[side] : edge > region.box[side]))) {
    inImage(0, () => Object.assign(context, { strokeStyle: "#fff", lineWidth: 1 / viewport.zoom }).strokeRect(left, top, right - left, bottom - top));
  }
  if (view() === "compare") drawDivider(context, splitAt(), height);
}

function drawDivider(context, at, height) {
  Object.assign(context, { fillStyle: "#fff", shadowColor: "#0008", shadowBlur: 4 }).fillRect(at - 1, 0, 2, height);
  context.translate(at, height / 2);
  context.fill(new Path2D("M-14 0a14 14 0 1 0 28 0a14 14 0 1 0-28 0"));
  Object.assign(context, { fillStyle: "#333", shadowBlur: 0 }).fill(new Path2D("M-9 0l6-5v10zM9 0l-6-5v10z"));
}

function showValues() {
  $("strength-value").value = (+$("strength").value).toFixed(2);
  if (!image) return;
  const { ends: [low, high], planes } = layer();
  $("plane-value").value = `${+$("plane").value + 1} of ${planes}`;
  for (const end of ["black", "white"]) $(`${end}-value`).value = +(low + $(end).value * (high - low)).toPrecision(4);
}

function showImage(chosen) {
  image = chosen;
  $("welcome").hidden = !!image;
  for (const id of ["workspace", "images-row", "details"]) $(id).hidden = !image;
  $("save").disabled = !image;
  $("save-all").hidden = images.length < 2;
  $("images").replaceChildren(...images.map((each) => new Option(each.name, each.key, false, each === image)));
  $("layer").replaceChildren(...(image?.layers ?? []).map((each) => new Option(each.name)));
  $("layer-row").hidden = !(image?.layers.length > 1);
  $("plane-row").hidden = $("range-row").hidden = true;
  $("findings").replaceChildren();
  delete $("findings").dataset.key;
  $("plane").value = 0;
  if (image) showLayer(true);
}

function showLayer(isNew) {
  const { width, height, planes, deep } = layer();
  if (isNew || width !== viewport.width || height !== viewport.height) viewport.open(width, height, image.orientation);
  $("plane-row").hidden = planes < 2;
  $("range-row").hidden = !deep;
  [$("plane").max, $("black").value, $("white").value] = [planes - 1, 0, 1];
  overview = null;
  startOver();
}

// A result must never show under settings that did not make it.
function startOver() {
  region = spectrum = painted = null;
  refresh();
}

function refresh() {
  showValues();
  draw();
  fetchCommand();
  fetchPreview();
}

async function addFiles(files) {
  forgive();
  let first = true;
  for (const file of files) {
    try {
      $("opening").textContent = `Opening ${file.name}…`;
      images.push(await json("images", { name: file.name }, { method: "POST", body: file }));
      if (first) showImage(images.at(-1));
      else $("images").add(new Option(file.name, images.at(-1).key));
      $("save-all").hidden = images.length < 2;
      first = false;
    } catch (error) {
      complain(`${file.name}: ${error.message}`);
    }
  }
  $("opening").textContent = "";
}

async function saveOne({ key, name }, query, advance) {
  savingToken = await json(`images/${key}/savings`, query, { method: "POST" });
  for (;;) {
    if (cancelled) return json(`savings/${savingToken}`, {}, { method: "DELETE" });
    const { done, progress, error, notice } = await json(`savings/${savingToken}`);
    if (error) throw new Error(error);
    if (done && notice) complain(`${name}: ${notice}`);
    if (done) return Object.assign(element("a"), { href: `api/savings/${savingToken}/file`, download: "" }).click();
    advance(progress);
    await new Promise((wake) => setTimeout(wake, 100));
  }
}

async function save(list) {
  const query = settings();
  forgive();
  [cancelled, $("save-row").hidden, $("saving-row").hidden, $("progress").value] = [false, true, false, 0];
  $("close").disabled = true;
  $("cancel").focus();
  for (const [index, each] of list.entries()) {
    if (cancelled) break;
    await saveOne(each, query, (share) => ($("progress").value = (index + share) / list.length))
      .catch((error) => complain(`${each.name}: ${error.message}`));
  }
  [$("save-row").hidden, $("saving-row").hidden] = [false, true];
  $("close").disabled = false;
  $("save").focus();
}

const actions = {
  choose: () => $("files").click(),
  add: () => $("files").click(),
  example: async () => addFiles([new File([await (await fetch("astronaut.png")).blob()], "astronaut.png")]),
  close: () => {
    json(`images/${image.key}`, {}, { method: "DELETE" }).catch((error) => complain(error.message));
    images.splice(images.indexOf(image), 1);
    showImage(images[0]);
  },
  "zoom-in": () => viewport.zoomTo(viewport.zoom * 2),
  "zoom-out": () => viewport.zoomTo(viewport.zoom / 2),
  fit: () => viewport.fit(),
  actual: () => viewport.zoomTo(viewport.actual),
  save: () => save([image]),
  "save-all": () => save([...images]),
  cancel: () => (cancelled = true),
};
for (const [id, action] of Object.entries(actions)) $(id).onclick = action;

$("files").onchange = () => { addFiles([...$("files").files]); $("files").value = ""; };
$("images").onchange = () => showImage(images[$("images").selectedIndex]);
$("layer").onchange = () => showLayer(false);
$("split").oninput = draw;
$("plane").oninput = startOver;
for (const id of ["scale", "quality", "model"]) $(id).onchange = () => { forgive(); startOver(); };
$("black").oninput = $("white").oninput = () => { painted = null; showValues(); draw(); };
$("strength").oninput = $("views").onchange = () => {
  if (painted) painted.after = null;
  $("split-row").style.visibility = view() === "compare" ? "" : "hidden";
  refresh();
};

document.ondragover = (event) => { event.preventDefault(); document.body.classList.add("dropping"); };
document.ondragleave = () => document.body.classList.remove("dropping");
document.ondrop = (event) => { event.preventDefault(); document.ondragleave(); addFiles([...event.dataTransfer.files]); };
addEventListener("pagehide", () => {
  for (const { key } of images.splice(0)) fetch(`api/images/${key}`, { method: "DELETE", keepalive: true });
  showImage(undefined);
});
matchMedia("(prefers-color-scheme: dark)").onchange = draw;
new ResizeObserver(() => image && refresh()).observe(canvas);
$("model").append(...(await json("models")).map((name) => new Option(name)));
