// Parcels, patches, zones and plots: their shapes, what is said of each, and their tables.

async function unpack(base64) {
  const letters = atob(base64), bytes = new Uint8Array(letters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = letters.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// `append` takes a string as text, so nothing in the data can become markup.
function element(tag, className, ...children) {
  const made = L.DomUtil.create(tag, className);
  made.append(...children);
  return made;
}

const fact = (name, ...value) => element("div", "", element("dt", "", name), element("dd", "", ...value));
const meets = (a, b) => a.left <= b.right && b.left <= a.right && a.bottom <= b.top && b.bottom <= a.top;
const sizeOf = (box) => Math.max(box.right - box.left, box.top - box.bottom);
const boxIn = (view, box) => [
  (box.left - view.left) * view.scale,
  (view.top - box.top) * view.scale,
  (box.right - box.left) * view.scale,
  (box.top - box.bottom) * view.scale,
];

class Places {
  constructor(data, holder) {
    Object.assign(this, data, { holder });
    const { rings, vertices, moves, step_m } = data.outlines;
    const points = (this.points = new Float64Array(moves.length));
    let x = 0, y = 0, at = 0, ring = 0;
    // A shape is its bounds, and where each of its rings starts and ends in `points`.
    this.shapes = rings.map((count) => {
      const shape = { edges: [at], left: Infinity, bottom: Infinity, right: -Infinity, top: -Infinity };
      for (let n = 0; n < count; n++) {
        for (const end = at + 2 * vertices[ring++]; at < end; at += 2) {
          points[at] = (x += moves[at]) * step_m;
          points[at + 1] = (y += moves[at + 1]) * step_m;
          shape.left = Math.min(shape.left, points[at]);
          shape.right = Math.max(shape.right, points[at]);
          shape.bottom = Math.min(shape.bottom, points[at + 1]);
          shape.top = Math.max(shape.top, points[at + 1]);
        }
        shape.edges.push(at);
      }
      return shape;
    });
  }

  has(n) {
    return this.shapes[n]?.edges.length > 1;
  }

  trace(pen, { edges }, view) {
    pen.beginPath();
    for (let ring = 1; ring < edges.length; ring++) {
      for (let i = edges[ring - 1]; i < edges[ring]; i += 2) {
        const x = (this.points[i] - view.left) * view.scale, y = (view.top - this.points[i + 1]) * view.scale;
        if (i === edges[ring - 1]) pen.moveTo(x, y);
        else pen.lineTo(x, y);
      }
    }
  }

  // The shape at a point, or else the nearest within some metres, or else -1.
  at({ lng: x, lat: y }, slack) {
    const pen = document.createElement("canvas").getContext("2d");
    const point = { left: x, right: x, bottom: y, top: y, scale: 1 };
    let nearest = -1;
    for (const [n, shape] of this.shapes.entries()) {
      const gap = Math.hypot(Math.max(shape.left - x, x - shape.right, 0), Math.max(shape.bottom - y, y - shape.top, 0));
      if (gap === 0) {
        this.trace(pen, shape, point);
        if (pen.isPointInPath(0, 0, "evenodd")) return n;
      }
      // A large shape's bounds may hold a point that is far from it.
      if (gap < slack && (gap > 0 || sizeOf(shape) < 2 * slack)) [nearest, slack] = [n, gap];
    }
    return nearest;
  }

  describe(n) {
    // A table's first column is in the name already.
    const known = this.facts.filter(([name, all]) => all[n] !== null && name !== this.listed[0]);
    return [element("dl", "", ...known.map(([name, all]) => fact(name, all[n]))), ...this.describeDrivers(n)];
  }

  describeDrivers(n) {
    const drivers = (this.drivers ?? []).map(([name, all]) => [name, all[n]]).filter(([, value]) => value !== null);
    if (!drivers.length) return [];
    drivers.sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
    const reach = Math.max(1, Math.abs(drivers[0][1]));
    const rows = drivers.map(([name, value]) => {
      const bar = element("i", "");
      bar.style.left = `${50 + (50 * Math.min(value, 0)) / reach}%`;
      bar.style.width = `${(50 * Math.abs(value)) / reach}%`;
      bar.style.background = value > 0 ? "#00583f" : "#d55e00";
      return fact(name, (value < 0 ? "−" : "+") + Math.abs(value).toFixed(2), element("span", "track", bar));
    });
    return [
      element("h4", "", "What drove the score"),
      element("dl", "drivers", ...rows),
      element("p", "caption", "Log-odds, from a few of its pixels. Plus raises the score."),
    ];
  }
}

// Brings a table to life. Only the rows that are shown are in the page.
function list(places, jump) {
  const MORE_ROWS = 50;
  const { holder, listed, filters } = places, form = holder.querySelector("form");
  const heads = [...holder.querySelectorAll("th")], more = holder.querySelector(".more");
  const facts = new Map(places.facts), columns = listed.map((name) => facts.get(name));
  const number = (text) => (/^[<>]?-?\d[\d,]*(\.\d+)?(%| to .*)?$/.test(text) ? parseFloat(text.replace(/[<>,]/g, "")) : NaN);
  const areas = facts.get("Mapped (ha)") ?? facts.get("Area (ha)");
  let order = places.order, shown = places.limit;

  function row(n) {
    const cells = columns.map((all, k) => {
      const cell = element("td", /\S{15}/.test(all[n]) ? "long" : "", all[n] ?? "–");
      cell.dataset.head = listed[k];
      return cell;
    });
    if (places.has(n)) {
      const button = element("button", "jump", columns[0][n]);
      button.ariaLabel = `${places.names[n]}: show on the map`;
      cells[0].replaceChildren(button);
    }
    const made = element("tr", places.has(n) ? "leads" : "", ...cells);
    // A click that ends a selection is for copying the coordinates.
    made.onclick = ({ target }) => {
      if (places.has(n) && (target.matches("button") || getSelection().isCollapsed)) jump(places, n, cells[0].firstChild);
    };
    return made;
  }

  function show() {
    const words = form.elements.words.value.trim().toLowerCase(), least = form.elements.least.valueAsNumber;
    const ticked = [...form.querySelectorAll(":checked")].map((box) => filters[box.value]);
    const kept = order.filter((n) =>
      ticked.every((keeps) => keeps[n]) &&
      !(least > 0 && number(areas[n]) < least) &&
      (!words || texts().some((all) => all[n]?.toLowerCase().includes(words))));
    holder.querySelector("tbody").replaceChildren(...kept.slice(0, shown).map(row));
    const [first, found, total] = [Math.min(shown, kept.length), kept.length, order.length].map((n) => n.toLocaleString("en"));
    holder.querySelector("output").value = `${first} of ${found} rows` + (found === total ? "." : ` that pass the filters, among ${total}.`);
    more.hidden = shown >= kept.length;
  }

  // Words are looked for in ids and names, and not in the digits of every figure.
  let worded;
  const isNumeric = (all) => all.every((text) => text === null || !Number.isNaN(number(text)));
  const texts = () => (worded ??= columns.filter((all, k) => k === 0 || !isNumeric(all)));

  function sort(k) {
    const all = columns[k], numeric = isNumeric(all), keys = numeric ? all.map(number) : all;
    const compare = numeric ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
    const highFirst = numeric && k > 0 && listed[k] !== "Rank";
    const rising = heads[k].ariaSort ? heads[k].ariaSort === "descending" : !highFirst;
    order = [...places.order].sort((a, b) =>
      all[a] === null || all[b] === null ? (all[a] === null) - (all[b] === null) : (rising ? 1 : -1) * compare(keys[a], keys[b]));
    heads.forEach((head, n) => (head.ariaSort = n === k ? (rising ? "ascending" : "descending") : null));
    show();
  }

  heads.forEach((head, k) => {
    head.replaceChildren(Object.assign(element("button", "", head.textContent), { onclick: () => sort(k) }));
  });
  form.elements.least.parentElement.hidden = !areas;
  form.hidden = order.length <= 5;
  form.oninput = show;
  more.onclick = () => {
    const next = shown;
    shown += MORE_ROWS;
    show();
    holder.querySelector("tbody").rows[next].querySelector("button")?.focus();
  };
  show();
}
