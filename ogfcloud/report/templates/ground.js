// Where the study's coordinates, in metres, lie on the globe.
"use strict";

// Latitude and longitude by interpolation in a net of points, or null beyond it.
function degreesAt(net, x, y) {
  const u = (x - net.left) / net.step_m, v = (y - net.bottom) / net.step_m, meshes = net.latitudes.length - 1;
  if (Math.min(u, v) < 0 || Math.max(u, v) > meshes) return null;
  const i = Math.min(Math.floor(u), meshes - 1), j = Math.min(Math.floor(v), meshes - 1);
  const between = (a, b, share) => (a ?? NaN) + ((b ?? NaN) - a) * share;
  const along = (row) => between(row[i], row[i + 1], u - i);
  const [lat, lng] = [net.latitudes, net.longitudes].map((all) => between(along(all[j]), along(all[j + 1]), v - j));
  return Number.isNaN(lat) ? null : L.latLng(lat, lng);
}

function positionAt(net, { lng: x, lat: y }) {
  const place = degreesAt(net, x, y)?.wrap();
  const say = (value, sides) => `${Math.abs(value).toFixed(5)}° ${sides[+(value < 0)]}`;
  return place ? `${say(place.lat, "NS")}, ${say(place.lng, "EW")}` : "Far from the study";
}

// Paints Web Mercator tiles onto a square view. Within one, the projections differ by a skew.
async function paintBaseMap(pen, view, net, url) {
  const SIDE = 256, MOST_ZOOM = 15;
  const reach = net.step_m * (net.latitudes.length - 1) * (1 - 1e-9);
  const left = Math.max(view.left, net.left), right = Math.min(view.right, net.left + reach);
  const bottom = Math.max(view.bottom, net.bottom), top = Math.min(view.top, net.bottom + reach);
  const places = [[left, top], [right, top], [left, bottom], [right, bottom]].map((xy) => degreesAt(net, ...xy));
  if (left >= right || bottom >= top || places.includes(null)) return;
  const project = (zoom) => places.map((place) => L.CRS.EPSG3857.latLngToPoint(place, zoom));
  const [x, y, width, height] = boxIn(view, { left, bottom, right, top });
  const [west, east] = project(0);
  const wanted = Math.round(Math.log2(width / devicePixelRatio / west.distanceTo(east)));
  const z = Math.max(0, Math.min(wanted, MOST_ZOOM));
  const points = project(z), [origin] = points, { min, max } = L.bounds(points);
  const across = points[1].subtract(origin).divideBy(width), down = points[2].subtract(origin).divideBy(height);
  // The browser's canvas has too few digits for whole Mercator coordinates, so they are from `origin`.
  const fromMercator = new DOMMatrix([across.x, across.y, down.x, down.y, 0, 0]).inverse();
  pen.rect(x, y, width, height);
  pen.clip();
  pen.setTransform(new DOMMatrix().translate(x, y).multiply(fromMercator));
  const painted = [];
  for (let row = Math.floor(min.y / SIDE); row * SIDE < max.y; row++) {
    for (let column = Math.floor(min.x / SIDE); column * SIDE < max.x; column++) {
      const picture = new Image();
      picture.src = L.Util.template(url, { z, x: (column + 2 ** z) % 2 ** z, y: row });
      const place = [column * SIDE - origin.x, row * SIDE - origin.y, SIDE + 0.5, SIDE + 0.5];
      painted.push(picture.decode().then(() => pen.drawImage(picture, ...place)));
    }
  }
  await Promise.all(painted);
}
