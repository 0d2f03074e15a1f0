// The interactive map. Its coordinates are the study's own, in metres.
// Parcels are painted onto canvas tiles: an object for each of 50,000 would make panning stutter.
(async () => {
  "use strict";
  const TILE_PIXELS = 512;
  const OUTLINED_PIXELS = 12; // the typical parcel's width on screen from which edges are drawn
  const root = document.querySelector(".explorer");
  const form = root.querySelector("form");
  const keys = [...root.querySelectorAll(".key")];

  async function unpack(base64) {
    const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    return new Response(stream).json();
  }

  // Each parcel's rings, as flat lists of x and y, and its bounds.
  function readShapes({ rings, vertices, moves, step_m }) {
    let x = 0, y = 0, move = 0, ring = 0;
    return rings.map((count) => {
      const shape = { rings: [], left: Infinity, bottom: Infinity, right: -Infinity, top: -Infinity };
      for (let n = 0; n < count; n++) {
        const points = new Float64Array(2 * vertices[ring++]);
        for (let i = 0; i < points.length; i += 2) {
          points[i] = (x += moves[move++]) * step_m;
          points[i + 1] = (y += moves[move++]) * step_m;
          shape.left = Math.min(shape.left, points[i]);
          shape.right = Math.max(shape.right, points[i]);
          shape.bottom = Math.min(shape.bottom, points[i + 1]);
          shape.top = Math.max(shape.top, points[i + 1]);
        }
        shape.rings.push(points);
      }
      return shape;
    });
  }

  async function readLayer(key) {
    const images = [];
    for (const { dataset } of key.querySelectorAll("[data-png]")) {
      const picture = new Image();
      await new Promise((done) => Object.assign(picture, { onload: done, src: dataset.png }));
      const [left, bottom, right, top] = JSON.parse(dataset.bounds);
      images.push({ picture: await createImageBitmap(picture), left, bottom, right, top });
    }
    return { images, classes: await unpack(key.dataset.classes) };
  }

  const meets = (a, b) => a.left <= b.right && b.left <= a.right && a.bottom <= b.top && b.bottom <= a.top;
  const corners = ({ left, bottom, right, top }) => L.latLngBounds([bottom, left], [top, right]);

  function trace(pen, shape, view) {
    pen.beginPath();
    for (const points of shape.rings) {
      for (let i = 0; i < points.length; i += 2) {
        pen[i ? "lineTo" : "moveTo"]((points[i] - view.left) * view.scale, (view.top - points[i + 1]) * view.scale);
      }
    }
  }

  const boxIn = (view, box) => [
    (box.left - view.left) * view.scale,
    (view.top - box.top) * view.scale,
    (box.right - box.left) * view.scale,
    (box.top - box.bottom) * view.scale,
  ];

  function paint(pen, view) {
    pen.imageSmoothingEnabled = false;
    for (const image of layer.images.filter((image) => meets(image, view))) {
      pen.clearRect(...boxIn(view, image));
      pen.drawImage(image.picture, ...boxIn(view, image));
    }
    for (const [colour, members] of layer.classes) {
      pen.fillStyle = colour;
      for (const shape of members.map((n) => shapes[n]).filter((shape) => meets(shape, view))) {
        const [x, y, width, height] = boxIn(view, shape);
        if (Math.max(width, height) < 2) {
          pen.fillRect(x, y, Math.max(width, 1), Math.max(height, 1));
        } else {
          trace(pen, shape, view);
          pen.fill("evenodd");
        }
      }
    }
    if (typicalWidth * view.scale < OUTLINED_PIXELS * devicePixelRatio) return;
    pen.strokeStyle = "rgb(31 41 51 / 45%)";
    for (const shape of shapes.filter((shape) => meets(shape, view))) {
      trace(pen, shape, view);
      pen.stroke();
    }
  }

  const Tiles = L.GridLayer.extend({
    createTile({ x, y, z }) {
      const canvas = document.createElement("canvas");
      canvas.width = canvas.height = Math.round(TILE_PIXELS * devicePixelRatio);
      const side = TILE_PIXELS / 2 ** z;
      const view = { left: x * side, right: (x + 1) * side, top: -y * side, bottom: -(y + 1) * side };
      paint(canvas.getContext("2d"), { ...view, scale: canvas.width / side });
      return canvas;
    },
  });

  function parcelAt({ lng: x, lat: y }) {
    const pen = document.createElement("canvas").getContext("2d");
    const point = { left: x, right: x, bottom: y, top: y, scale: 1 };
    return shapes.findIndex((shape) => {
      if (!meets(shape, point)) return false;
      trace(pen, shape, point);
      return pen.isPointInPath(0, 0, "evenodd");
    });
  }

  // `append` takes a string as text, so nothing in the data can become markup.
  function element(tag, className, ...children) {
    const made = L.DomUtil.create(tag, className);
    made.append(...children);
    return made;
  }

  const row = (name, ...value) => element("div", "", element("dt", "", name), element("dd", "", ...value));

  function describeDrivers(parcel) {
    const drivers = parcels.drivers.map(([name, all]) => [name, all[parcel]]).filter(([, value]) => value !== null);
    if (!drivers.length) return [];
    drivers.sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
    const reach = Math.max(1, Math.abs(drivers[0][1]));
    const rows = drivers.map(([name, value]) => {
      const bar = element("i", "");
      bar.style.left = `${50 + (50 * Math.min(value, 0)) / reach}%`;
      bar.style.width = `${(50 * Math.abs(value)) / reach}%`;
      bar.style.background = value > 0 ? "#00583f" : "#d55e00";
      return row(name, (value < 0 ? "−" : "+") + Math.abs(value).toFixed(2), element("span", "track", bar));
    });
    return [
      element("h4", "", "What drove the score"),
      element("dl", "drivers", ...rows),
      element("p", "caption", "Log-odds, from a few of its pixels. Plus is towards old-growth."),
    ];
  }

  function select(parcel, place) {
    const facts = parcels.facts.filter(([, all]) => all[parcel] !== null).map(([name, all]) => row(name, all[parcel]));
    const title = element("h3", "", `Parcel ${parcels.ids[parcel]}`);
    const card = element("div", "parcel", title, element("dl", "", ...facts), ...describeDrivers(parcel));
    const rings = shapes[parcel].rings.map((points) =>
      Array.from({ length: points.length / 2 }, (_, i) => [points[2 * i + 1], points[2 * i]]));
    const edge = L.polyline(rings, { color: "#e6007e", weight: 3, interactive: false }).addTo(map);
    L.popup({ minWidth: 250, maxHeight: map.getSize().y - 90 })
      .setLatLng(place).setContent(card).on("remove", () => edge.remove()).openOn(map);
  }

  function find() {
    const field = form.elements.parcel;
    const parcel = parcels.ids.indexOf(field.value.trim());
    if (!shapes[parcel]?.rings.length) {
      field.setCustomValidity("No parcel on the map has this id.");
      return field.reportValidity();
    }
    const bounds = corners(shapes[parcel]);
    map.fitBounds(bounds.pad(4), { animate: false });
    select(parcel, bounds.getCenter());
  }

  const extentOf = ({ images }) => (images.length ? corners(images[0]) : home);

  function switchLayer() {
    const before = extentOf(layer);
    layer = layers[form.elements.layer.value];
    keys.forEach((key, n) => (key.hidden = layers[n] !== layer));
    // A layer may cover far more ground than the last, or less. A reader who has zoomed in stays.
    const moved = Math.abs(map.getBoundsZoom(before) - map.getBoundsZoom(extentOf(layer))) > 1;
    if (moved && map.getZoom() <= map.getBoundsZoom(before)) map.fitBounds(extentOf(layer), { animate: false });
    tiles.redraw();
  }

  const parcels = await unpack(root.dataset.parcels);
  const shapes = readShapes(parcels);
  const widths = Float64Array.from(shapes, (shape) => shape.right - shape.left).sort();
  const typicalWidth = widths[widths.length >> 1];
  const layers = await Promise.all(keys.map(readLayer));
  let layer = layers[0];

  const [left, bottom, right, top] = parcels.bounds;
  const home = corners({ left, bottom, right, top });
  const zooms = { minZoom: -14, maxZoom: Math.ceil(Math.log2(32 / parcels.cell_m)) };
  const options = { crs: L.CRS.Simple, attributionControl: false, fadeAnimation: false, scrollWheelZoom: false };
  const map = L.map(root.querySelector(".canvas"), { ...options, ...zooms }).fitBounds(home);
  const tiles = new Tiles({ tileSize: TILE_PIXELS, updateWhenZooming: false, ...zooms }).addTo(map);
  L.control.scale({ imperial: false }).addTo(map);
  // The wheel scrolls the page until the reader turns to the map.
  map.on("focus", () => map.scrollWheelZoom.enable()).on("blur", () => map.scrollWheelZoom.disable());
  map.on("click", ({ latlng }) => {
    const parcel = parcelAt(latlng);
    if (parcel >= 0) select(parcel, latlng);
  });
  form.addEventListener("change", ({ target }) => target.name === "layer" && switchLayer());
  form.elements.parcel.addEventListener("keydown", (event) => {
    event.target.setCustomValidity("");
    // A notebook's frame may not submit forms, so Enter is taken here.
    if (event.key === "Enter") {
      event.preventDefault();
      find();
    }
  });
  root.ariaBusy = "false";
})();
