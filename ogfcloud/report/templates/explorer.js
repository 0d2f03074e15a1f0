// The interactive map. Its coordinates are the study's own, in metres.
// Shapes are painted onto canvas tiles: an object for each of 50,000 would make panning stutter.
(async () => {
  const TILE_PIXELS = 512;
  const OUTLINED_PIXELS = 10; // a shape's size on screen from which its edge is drawn
  const NAMED_PIXELS = 80; // and a zone's, from which its name is
  const CLICK_PIXELS = 6, KEY_PIXELS = 40; // how far a click, or a step of an arrow key, may miss by
  const MOST_DOTS = 1000; // more would hide the map, so they start switched off
  const CHOSEN_FIRST = ["plot", "parcel", "patch", "wider patch", "site"];
  const root = document.querySelector(".explorer");
  const [form, card, readout, message] = ["form", ".card", ".readout", ".message"].map((one) => root.querySelector(one));
  const keys = [...root.querySelectorAll("[data-layer]")];

  async function readLayer(key) {
    const images = [];
    for (const { dataset } of key.querySelectorAll("[data-png]")) {
      const picture = new Image();
      await new Promise((done) => Object.assign(picture, { onload: done, src: dataset.png }));
      const [left, bottom, right, top] = JSON.parse(dataset.bounds);
      images.push({ picture, left, bottom, right, top });
    }
    return { images, ...(await unpack(key.dataset.layer)) };
  }

  const corners = ({ left, bottom, right, top }) => L.latLngBounds([bottom, left], [top, right]);
  const grown = (view, pixels) => {
    const by = pixels / view.scale;
    return { left: view.left - by, right: view.right + by, bottom: view.bottom - by, top: view.top + by };
  };

  function paintLayer(pen, view) {
    pen.imageSmoothingEnabled = false;
    for (const image of layer.images.filter((image) => meets(image, view))) {
      pen.clearRect(...boxIn(view, image));
      pen.drawImage(image.picture, ...boxIn(view, image));
    }
    for (const [colour, members] of layer.classes) {
      pen.fillStyle = colour;
      for (const shape of members.map((n) => parcels.shapes[n]).filter((shape) => meets(shape, view))) {
        const [x, y, width, height] = boxIn(view, shape);
        if (Math.max(width, height) < 2) {
          pen.fillRect(x, y, Math.max(width, 1), Math.max(height, 1));
        } else {
          parcels.trace(pen, shape, view);
          pen.fill("evenodd");
        }
      }
    }
  }

  function stroke(pen, ...lines) {
    for (const [colour, width] of lines) Object.assign(pen, { strokeStyle: colour, lineWidth: width }).stroke();
  }

  function paintShapes(pen, view, places) {
    const near = grown(view, OUTLINED_PIXELS);
    const lines = {
      parcel: [["rgb(31 41 51 / 40%)", 0.7]],
      zone: [["white", 3.5], [places.colour, 1.5]],
    }[places.kind] ?? [[places.colour, 1.3]];
    const groups = places.classes ?? [[places.colour, places.shapes.keys()]];
    for (const [colour, members] of groups) {
      for (const n of members) {
        const shape = places.shapes[n];
        if (!meets(shape, near)) continue;
        if (places.kind === "zone" || sizeOf(shape) * view.scale >= OUTLINED_PIXELS) {
          places.trace(pen, shape, view);
          stroke(pen, ...(places.classes ? [["white", 4], [colour, 2]] : lines));
        } else if (places.kind === "plot" || places.kind === "site") {
          const [x, y, width, height] = boxIn(view, shape);
          pen.beginPath();
          pen.arc(x + width / 2, y + height / 2, places.classes ? 3 : 2, 0, 2 * Math.PI);
          Object.assign(pen, { fillStyle: colour }).fill();
          stroke(pen, ["white", 1]);
        }
      }
    }
  }

  function paintPlaces(pen, view) {
    Object.assign(pen, { lineJoin: "round", font: "bold 15px system-ui, sans-serif", textAlign: "center", textBaseline: "middle" });
    shown().forEach((places) => paintShapes(pen, view, places));
    Object.assign(pen, { strokeStyle: "white", lineWidth: 5, fillStyle: "#1f2933" });
    for (const places of shown()) {
      for (const [n, name, x, y] of places.marks) {
        const room = places.kind === "zone" ? sizeOf(places.shapes[n]) * view.scale : NAMED_PIXELS;
        const text = name.length > 24 ? `${name.slice(0, 23)}…` : name;
        if (room < NAMED_PIXELS) continue;
        for (const write of ["strokeText", "fillText"]) pen[write](text, (x - view.left) * view.scale, (view.top - y) * view.scale);
      }
    }
    if (chosen && meets(chosen.shape, grown(view, OUTLINED_PIXELS))) {
      chosen.places.trace(pen, chosen.shape, view);
      stroke(pen, ["#1f2933", 6], ["#00e5ff", 3]);
    }
  }

  function tilesOf(paint, zIndex) {
    const Tiles = L.GridLayer.extend({
      createTile({ x, y, z }) {
        const canvas = document.createElement("canvas"), pen = canvas.getContext("2d"), side = TILE_PIXELS / 2 ** z;
        canvas.width = canvas.height = Math.round(TILE_PIXELS * devicePixelRatio);
        pen.scale(canvas.width / TILE_PIXELS, canvas.width / TILE_PIXELS);
        paint(pen, { left: x * side, right: (x + 1) * side, top: -y * side, bottom: -(y + 1) * side, scale: 2 ** z });
        return canvas;
      },
      // Leaflet's own `redraw` would ask for tiles of a zoom that is not whole.
      repaint() {
        this.remove().addTo(map);
      },
    });
    return new Tiles({ tileSize: TILE_PIXELS, updateWhenZooming: false, zIndex, ...zooms });
  }

  // A layer's value is read back from its colour, so that it is always what the reader sees.
  function readingAt({ images, readings }, { lng: x, lat: y }) {
    const image = images.findLast((one) => meets(one, { left: x, right: x, bottom: y, top: y }));
    if (!image) return "No value";
    const { picture, left, right, bottom, top } = image, pen = document.createElement("canvas").getContext("2d");
    const column = Math.floor(((x - left) / (right - left)) * picture.width);
    const row = Math.floor(((top - y) / (top - bottom)) * picture.height);
    pen.drawImage(picture, column, row, 1, 1, 0, 0, 1, 1);
    const seen = pen.getImageData(0, 0, 1, 1).data;
    const gaps = readings.map(([hex]) => Math.hypot(...[0, 1, 2].map((k) => parseInt(hex.substr(1 + 2 * k, 2), 16) - seen[k])));
    return seen[3] ? readings[gaps.indexOf(Math.min(...gaps))][1] : "No value";
  }

  function open(places, n, ...more) {
    clear();
    const shut = Object.assign(element("button", "close", "×"), { ariaLabel: "Close", onclick: dismiss });
    const title = element("h3", "", places ? places.names[n] : "This point");
    card.replaceChildren(shut, title, ...(places?.describe(n) ?? []), ...more);
    card.scrollTop = 0;
    chosen = places && { places, shape: places.shapes[n] };
    overlay.repaint();
  }

  function clear() {
    card.replaceChildren();
    pin.remove();
    message.textContent = "";
    chosen = null;
  }

  function close() {
    clear();
    overlay.repaint();
  }

  function dismiss() {
    if (card.contains(document.activeElement)) (opener?.isConnected ? opener : map.getContainer()).focus();
    close();
  }

  function inspect(point, pixels) {
    const metres = (pixels) => pixels / 2 ** map.getZoom();
    const slack = ({ kind }) => metres(kind === "zone" ? 0 : kind === "plot" ? CLICK_PIXELS : pixels);
    const hits = shown().map((places) => [places, places.at(point, slack(places))]).filter(([, n]) => n >= 0);
    const first = CHOSEN_FIRST.map((kind) => hits.find(([places]) => places.kind === kind)).find(Boolean);
    const others = shown().filter((places) => places !== first?.[0]).map((places) => [places, places.at(point, 0)]);
    const facts = [
      fact("Position", positionAt(ground.net, point)),
      ...layers.filter(({ images }) => images.length).map((one) => fact(one.title, readingAt(one, point))),
      ...others.filter(([, n]) => n >= 0).map(([places, n]) => fact(places.title, places.names[n])),
    ];
    opener = null;
    open(first?.[0], first?.[1], ...(first ? [element("h4", "", "At this point")] : []), element("dl", "point", ...facts));
    pin.setLatLng(point).addTo(map);
  }

  function jump(places, n, from) {
    if (places.kind === "wider patch") form.elements.layer[layers.length - 1].click();
    const shape = places.shapes[n], margin = Math.max(sizeOf(shape) / 5, 12 * ground.cell_m);
    map.fitBounds(corners(grown({ ...shape, scale: 1 }, margin)), { animate: false });
    open(places, n);
    opener = from;
    root.querySelector(".canvas").scrollIntoView({ block: "nearest" });
    if (from) card.focus({ preventScroll: true });
  }

  function find() {
    const asked = form.elements.find.value.trim();
    for (const name of [`Parcel ${asked}`, `Plot ${asked}`, asked, `Patch ${asked}`, `Zone ${asked}`]) {
      for (const same of [(one) => one === name, (one) => one.toLowerCase() === name.toLowerCase()]) {
        for (const places of all) {
          const n = places.names.findIndex(same);
          if (places.has(n)) return jump(places, n);
        }
      }
    }
    close();
    message.textContent = "Nothing on the map has this id or name.";
  }

  const extentOf = ({ images }) => (images.length && layer !== layers[0] ? corners(images[0]) : home);

  function switchLayer() {
    const before = extentOf(layer);
    layer = layers[form.elements.layer.value];
    keys.forEach((key, n) => (key.hidden = layers[n] !== layer));
    // A layer may cover far more ground than the last, or less. A reader who has zoomed in stays.
    const moved = Math.abs(map.getBoundsZoom(before) - map.getBoundsZoom(extentOf(layer))) > 1;
    if (moved && map.getZoom() <= map.getBoundsZoom(before)) showAll();
    tiles.repaint();
  }

  function switchBaseMap() {
    const wanted = form.elements.base.checked;
    root.querySelectorAll(".with-base").forEach((one) => (one.hidden = !wanted));
    message.textContent = "";
    tiles.setOpacity(wanted ? form.elements.opacity.value : 1);
    wanted ? base.addTo(map) : base.remove();
  }

  function offerOverlays() {
    const crowded = (places) => places.kind === "plot" && places.shapes.length > MOST_DOTS;
    for (const places of all.filter(({ kind }) => kind && kind !== "parcel")) {
      const first = places === all.find(({ kind }) => kind === places.kind) && places.kind !== "wider patch";
      places.box = Object.assign(element("input", ""), { type: "checkbox", checked: first && !crowded(places) });
      const key = root.querySelector(".overlay-keys").appendChild(places.holder.querySelector("template").content.firstElementChild);
      key.hidden = !places.box.checked;
      places.box.onchange = () => {
        key.hidden = !places.box.checked;
        overlay.repaint();
      };
      form.elements.base.parentElement.before(element("label", "", places.box, ` ${places.title}`));
    }
  }

  const ground = await unpack(root.dataset.ground);
  const holders = [...document.querySelectorAll("[data-places]")];
  const all = await Promise.all(holders.map(async (one) => new Places(await unpack(one.dataset.places), one)));
  const parcels = all.find(({ kind }) => kind === "parcel");
  const shown = () => [parcels, ...all.filter(({ box }) => box?.checked).reverse()].filter(Boolean);
  const layers = await Promise.all(keys.map(readLayer));
  let layer = layers[0], chosen = null, opener = null;

  const [left, bottom, right, top] = ground.bounds;
  const home = corners({ left, bottom, right, top });
  const zooms = { minZoom: -14, maxZoom: Math.ceil(Math.log2(32 / ground.cell_m)) };
  const options = { crs: L.CRS.Simple, attributionControl: false, fadeAnimation: false, scrollWheelZoom: false, zoomSnap: 0.25 };
  offerOverlays();
  const map = L.map(root.querySelector(".canvas"), { ...options, ...zooms });
  const showAll = () => map.fitBounds(extentOf(layer), { animate: false });
  showAll();
  const failed = () => form.elements.base.checked && (message.textContent = "The base map could not be loaded. It needs the internet.");
  const base = tilesOf((pen, view) => paintBaseMap(pen, view, ground.net, root.dataset.baseMap).catch(failed), 1);
  const tiles = tilesOf(paintLayer, 2).addTo(map), overlay = tilesOf(paintPlaces, 3).addTo(map);
  const pin = L.circleMarker([0, 0], { radius: 4, color: "#1f2933", weight: 2, fillColor: "#00e5ff", fillOpacity: 1, interactive: false });
  L.control.scale({ imperial: false }).addTo(map);

  const locate = (point) => (readout.textContent = positionAt(ground.net, point));
  locate(map.getCenter());
  map.on("mousemove", ({ latlng }) => locate(latlng)).on("moveend resize mouseout", () => locate(map.getCenter()));
  // The wheel scrolls the page until the reader turns to the map.
  map.on("focus", () => map.scrollWheelZoom.enable()).on("blur", () => map.scrollWheelZoom.disable());
  map.on("click", ({ latlng }) => inspect(latlng, CLICK_PIXELS));
  map.getContainer().addEventListener("keydown", ({ key, target }) => {
    if (key === "Enter" && target === map.getContainer()) inspect(map.getCenter(), KEY_PIXELS);
  });
  root.addEventListener("keydown", ({ key }) => key === "Escape" && dismiss(), true);
  root.querySelector(".whole").onclick = showAll;
  form.addEventListener("change", ({ target }) => target.name === "layer" && switchLayer());
  form.elements.base.onchange = form.elements.opacity.oninput = switchBaseMap;
  form.elements.find.addEventListener("keydown", ({ key }) => key === "Enter" && find());
  // A notebook's frame may not submit forms, and has no report beside it.
  document.addEventListener("keydown", (event) => event.key === "Enter" && event.target.matches("input") && event.preventDefault());
  if (location.protocol === "about:") document.querySelectorAll(".to-report, .files").forEach((one) => one.remove());
  all.filter(({ listed }) => listed.length).forEach((places) => list(places, jump));
  root.ariaBusy = "false";
})();
