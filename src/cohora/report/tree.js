// The tree that opens, shuts, zooms and is searched. Text from the records is only ever set with
// textContent or setAttribute. Labels keep their size at every zoom; those with no room are left
// out until the reader zooms in, so none ever overlap.
"use strict";
for (const figure of document.querySelectorAll("figure.tree")) explore(figure);

function explore(figure) {
  const LINE = 14.5, RING = 215, FIRST_RING = 60, FAN = 35, LABEL = 260, FAMILY_GAP = 0.6;
  const TURN = 2 * Math.PI, MOST_LISTED = 40;
  const part = (name) => figure.querySelector(`.${name}`);
  const stage = part("canvas"), search = figure.querySelector("input");
  const { headings, nodes } = JSON.parse(part("nodes").textContent);
  const root = nodes[0];
  const ruler = document.createElement("canvas").getContext("2d");
  const view = { x: 0, y: 0, scale: 1 };
  let shown = [], rings = [], radii = [], matches = [], selected = root, drag = null;

  function add(parent, tag, attributes = {}, text = "") {
    const element = document.createElementNS(parent.namespaceURI, tag);
    set(element, attributes).textContent = text;
    return parent.appendChild(element);
  }
  function set(element, attributes) {
    for (const name in attributes) element.setAttribute(name, attributes[name]);
    return element;
  }
  const lineage = (node) => (node === root ? [] : [...lineage(node.parent), node]);
  const at = (radius, angle) => [radius * Math.sin(angle), -radius * Math.cos(angle)];

  // Layout: each leaf takes the next slot round the circle, and a parent its children's middle.
  function layOut() {
    shown = [];
    rings = [];
    let slots = 0;
    (function place(node) {
      shown.push(node);
      (rings[node.depth] ??= []).push(node);
      if (node.open && node.children.length) {
        node.children.forEach(place);
        node.angle = (node.children[0].angle + node.children.at(-1).angle) / 2;
        if (node !== root) slots += FAMILY_GAP;
      } else node.angle = slots++ + 0.5;
    })(root);
    for (const node of shown) node.angle *= TURN / slots;
    radii = [0];
    for (const ring of rings.slice(1)) {
      const gaps = ring.map((node, i) => (ring[i + 1]?.angle ?? ring[0].angle + TURN) - node.angle);
      const inside = radii.length > 1 ? radii.at(-1) + RING : FIRST_RING;
      radii.push(Math.max(inside, (1.08 * LINE) / Math.min(...gaps)));
    }
    // A crowded outer ring draws the inner ones out after it.
    const share = (depth) => (depth ? (depth - 0.8) / (radii.length - 1.8) : 0);
    radii = radii.map((r, depth) => Math.max(r, radii.at(-1) * share(depth)));
    const focused = figure.contains(document.activeElement) && document.activeElement;
    marks.replaceChildren(...shown.map((node) => node.mark ?? build(node)));
    if (focused) focused.focus({ preventScroll: true });
  }

  function build(node) {
    const kind = node === root ? "root" : node.opposed ? "opposed" : "along";
    node.mark = add(marks, "g", {
      class: `node ${kind}${node.doubtful ? " doubtful" : ""}`,
      role: "treeitem",
      id: `${figure.id}-${node.number}`,
      "aria-level": node.depth + 1,
      "aria-label": node.label,
      "data-path": lineage(node).map((one) => one.code).join(">"),
    });
    add(node.mark, "title", {}, node.label);
    node.dots = add(node.mark, "g");
    add(node.dots, "circle", { class: "ring", r: 8 });
    add(node.dots, "circle", { class: "dot", r: 2.5 + 3 * Math.sqrt(node.share ?? 0) });
    node.text = add(node.mark, "text", { dy: ".35em" });
    node.mark.addEventListener("click", () => drag?.moved || toggle(node));
    return node.mark;
  }

  // The nodes of a ring whose labels have room, those that the reader is after coming first.
  function labelled(ring, radius) {
    const need = (node) => (node === selected ? 0 : node.match ? 1 : 2 + node.rank);
    const room = 2 * Math.atan(LINE / 2 / (radius + 9)), kept = [];
    const apart = (a, b) => Math.min(Math.abs(a - b), TURN - Math.abs(a - b)) >= room;
    for (const node of ring.toSorted((a, b) => need(a) - need(b)))
      if (kept.every((other) => apart(node.angle, other.angle))) kept.push(node);
    return new Set(kept);
  }

  function fitted(label, room) {
    const letters = [...label];
    let width = ruler.measureText(label).width;
    while (width > room && letters.length) {
      letters.length = Math.min(letters.length - 1, Math.floor((letters.length * room) / width));
      label = letters.join("").trimEnd() + "\u2026";
      width = ruler.measureText(label).width;
    }
    return letters.length ? [label, width] : ["", 0];
  }

  function draw() {
    const onTrail = new Set(lineage(selected)), paths = { all: [], trail: [] };
    const edge = Math.min(stage.clientWidth, stage.clientHeight) / 2;
    let crowded = false;
    rings.forEach((ring, depth) => {
      const radius = radii[depth] * view.scale, next = radii[depth + 1] * view.scale;
      const free = next ? next - radius - FAN : edge > radius + 70 ? edge - radius - 14 : LABEL;
      const room = Math.min(free, LABEL);
      const named = labelled(depth && room > 30 ? ring : [], radius);
      const shrink = depth ? Math.max(0.3, Math.min(1, (TURN * radius) / ring.length / 12)) : 1;
      crowded ||= depth > 0 && named.size < ring.length;
      for (const node of ring) {
        const [label, width] = named.has(node) ? fitted(node.label, room) : ["", 0];
        const left = node.angle > Math.PI, turn = (node.angle * 360) / TURN + (left ? 90 : -90);
        set(node.mark, {
          transform: `translate(${at(radius, node.angle)}) rotate(${turn})`,
          "aria-selected": node === selected,
        }).classList.toggle("match", Boolean(node.match));
        if (node.children.length) set(node.mark, { "aria-expanded": Boolean(node.open) });
        set(node.text, { x: left ? -10 : 10, "text-anchor": left ? "end" : "start" });
        node.text.textContent = label;
        set(node.dots, { transform: `scale(${node === selected || node.match ? 1 : shrink})` });
        const start = width ? radius + width + 13 : radius, bend = (start + next) / 2;
        for (const child of node.open ? node.children : []) {
          const from = depth ? node.angle : child.angle;
          const curve = [at(bend, from), at(bend, child.angle), at(next, child.angle)].join(" ");
          paths[onTrail.has(child) ? "trail" : "all"].push(`M${at(start, from)}C${curve}`);
        }
      }
    });
    set(links, { d: paths.all.join("") });
    set(trail, { d: paths.trail.join("") });
    set(stage, { "aria-activedescendant": selected.mark.id });
    part("crowded").hidden = !crowded;
    pan(0, 0);
  }

  function pan(x, y) {
    view.x += x;
    view.y += y;
    const centre = [stage.clientWidth / 2 + view.x, stage.clientHeight / 2 + view.y];
    set(scene, { transform: `translate(${centre})` });
  }

  function zoom(factor, x = 0, y = 0) {
    const scale = Math.min(3, Math.max(Math.min(0.5, fitting() / 2), view.scale * factor));
    const grown = scale / view.scale;
    Object.assign(view, { x: x + (view.x - x) * grown, y: y + (view.y - y) * grown, scale });
    draw();
  }

  function fitting() {
    const edge = Math.min(stage.clientWidth, stage.clientHeight) / 2;
    return Math.min(1, (edge - Math.min(170, edge / 2.2)) / Math.max(radii.at(-1), 1));
  }

  function fit() {
    layOut();
    Object.assign(view, { x: 0, y: 0, scale: fitting() });
    draw();
  }

  // Select a node, and bring it, its label and its children into view at a legible size.
  function visit(node, closer = false) {
    const point = (beyond) => at(radii[node.depth] * view.scale + beyond, node.angle);
    const [oldX, oldY] = shown.includes(node) ? point(0) : [0, 0];
    for (const above of lineage(node).slice(0, -1)) above.open = true;
    selected = node;
    layOut();
    if (closer) view.scale = Math.max(view.scale, 1);
    const [newX, newY] = point(0);
    pan(oldX - newX, oldY - newY);
    const within = (place, size) => Math.max(15 - size / 2, Math.min(size / 2 - 15, place)) - place;
    const labelEnd = (one) => at(radii[one.depth] * view.scale + RING, one.angle);
    const wanted = node === root ? [] : [...(node.open ? node.children : []), node].map(labelEnd);
    for (const [x, y] of [...wanted, point(0)])
      pan(within(x + view.x, stage.clientWidth), within(y + view.y, stage.clientHeight));
    draw();
    describe(node);
  }

  function toggle(node) {
    node.open = node === root || !node.open;
    visit(node, node !== root && node.open && node.children.length > 0);
  }

  function describe(node) {
    const panel = part("details");
    panel.replaceChildren();
    add(panel, "h4", {}, node.label);
    const above = lineage(node).slice(0, -1).map((one) => one.label);
    add(panel, "p", {}, [node.code, above.join(" \u203a ")].filter(Boolean).join(", among: "));
    const list = add(panel, "dl");
    node.facts.forEach((fact, i) => {
      if (fact === null) return;
      add(list, "dt", {}, headings[i]);
      add(list, "dd", {}, fact);
    });
  }

  function find() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    for (const node of nodes) {
      const text = `${node.label} ${node.code}`.toLowerCase();
      node.match = node !== root && words.length > 0 && words.every((word) => text.includes(word));
    }
    matches = nodes.filter((node) => node.match).sort((a, b) => a.depth - b.depth);
    const count = `${matches.length || "No"} ${matches.length === 1 ? "match" : "matches"}`;
    part("found").textContent = words.length ? count : "";
    part("matches").replaceChildren();
    for (const node of matches.slice(0, MOST_LISTED)) {
      const way = lineage(node).map((one) => one.label).join(" \u203a ");
      const button = add(add(part("matches"), "li"), "button", { type: "button" }, way);
      button.addEventListener("click", () => visit(node, true));
    }
    if (!matches.length) return draw();
    openTo(1);
    for (const node of matches) for (const above of lineage(node).slice(0, -1)) above.open = true;
    describe((selected = matches[0]));
    fit();
  }

  function openTo(depth) {
    for (const node of nodes) node.open = node.depth < depth;
    describe((selected = lineage(selected).slice(0, depth).at(-1) ?? root));
  }

  const step = (by) => visit(shown[(shown.indexOf(selected) + by + shown.length) % shown.length]);
  const opens = () => !selected.open && selected.children.length;
  const shuts = () => selected !== root && selected.open && selected.children.length;
  const actions = {
    "zoom-in": () => zoom(1.4),
    "zoom-out": () => zoom(1 / 1.4),
    fit,
    "open-all": () => (openTo(Infinity), fit()),
    "shut-all": () => (openTo(1), fit()),
  };
  const keys = {
    ArrowDown: () => step(1),
    ArrowUp: () => step(-1),
    ArrowRight: () => (opens() ? toggle(selected) : visit(selected.children[0] ?? selected)),
    ArrowLeft: () => (shuts() ? toggle(selected) : visit(selected.parent ?? root)),
    Enter: () => toggle(selected),
    " ": () => toggle(selected),
    Home: () => visit(root),
    "+": actions["zoom-in"],
    "-": actions["zoom-out"],
    0: fit,
  };

  for (const name in actions) part(name).addEventListener("click", actions[name]);
  search.addEventListener("input", find);
  search.addEventListener("keydown", ({ key }) => {
    if (key === "Enter" && matches.length)
      visit(matches[(matches.indexOf(selected) + 1) % matches.length], true);
  });
  stage.addEventListener("keydown", (event) => {
    if (!(event.key in keys) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  });
  stage.addEventListener("wheel", (event) => {
    // Until the reader has turned to the tree, the wheel belongs to the page.
    if (!event.ctrlKey && document.activeElement !== stage) return;
    event.preventDefault();
    const box = stage.getBoundingClientRect();
    const factor = 2 ** (-Math.max(-100, Math.min(100, event.deltaY)) / 300);
    zoom(factor, event.clientX - box.x - box.width / 2, event.clientY - box.y - box.height / 2);
  }, { passive: false });
  stage.addEventListener("pointerdown", (event) => (drag = { x: event.clientX, y: event.clientY }));
  stage.addEventListener("pointermove", (event) => {
    if (!drag || !event.buttons) return;
    const x = event.clientX - drag.x, y = event.clientY - drag.y;
    if (!drag.moved && Math.hypot(x, y) < 4) return;
    stage.setPointerCapture(event.pointerId);
    drag = { x: event.clientX, y: event.clientY, moved: true };
    pan(x, y);
  });

  nodes.forEach((node, number) => {
    Object.assign(node, { number, parent: number ? nodes[node.parent] : null, children: [] });
    node.depth = number ? node.parent.depth + 1 : 0;
    node.rank = number ? node.parent.children.push(node) : 0;
  });
  figure.classList.add("live");
  const scene = add(stage, "g"), links = add(scene, "path", { class: "links" });
  const trail = add(scene, "path", { class: "links trail" }), marks = add(scene, "g");
  const { fontSize, fontFamily } = getComputedStyle(stage);
  ruler.font = `${fontSize} ${fontFamily}`;
  openTo(2);
  layOut();
  if (fitting() < 0.75) openTo(1);
  fit();
  new ResizeObserver(draw).observe(stage);
}
