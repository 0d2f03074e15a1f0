"""The data of the interactive map, which `templates/explorer.js` draws with Leaflet."""
