"""The study file: its keys, their defaults, and the checks that need no data."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    InstanceOf,
    PlainSerializer,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ogfcloud.config.analyses import AnalysisSettings, parse_analyses
from ogfcloud.config.base import POSITIVE_CLASS, Location, Several, as_list, resolve_location
from ogfcloud.config.blocks import (
    AoaSettings,
    GridSettings,
    MapSettings,
    UpdateSettings,
    ValidationSettings,
    WatchSettings,
)
from ogfcloud.config.files import VectorFile, VectorPath
from ogfcloud.config.identity import Identity, named_after, parse, read_as
from ogfcloud.config.memory import Copy, is_copy, with_files
from ogfcloud.errors import suggest
from ogfcloud.io.array_files import count_dates
from ogfcloud.io.files import is_array_file, is_tiff
from ogfcloud.models.base import Model
from ogfcloud.models.classifier import KIND, Recipe
from ogfcloud.models.registry import MODELS
from ogfcloud.parcels.settings import PATCH_COLUMNS, ParcelSettings, PlotSettings, ZoneColumn, Zones
from ogfcloud.parts import package_of
from ogfcloud.presence.settings import UNUSED, PresenceSettings, with_defaults
from ogfcloud.sources import SOURCES
from ogfcloud.sources.base import Source

_NAME = r"\w[\w-]*"


def _parse_source(block: Any, info: ValidationInfo) -> Source:
    if isinstance(block, Source):
        return block
    if not isinstance(block, dict) or "source" not in block:
        raise ValueError(f"needs a `source`: one of {', '.join(SOURCES)}")
    if (kind := str(block["source"]).strip().lower()) not in SOURCES:
        raise ValueError(f"unknown source {block['source']!r}. {suggest(kind, SOURCES)}")
    if kind == "raster" and _has_dates(paths := as_list(block.get("path")), info):
        renamed = {{"bands": "assets"}.get(key, key): block[key] for key in block if key != "path"}
        kind, block = "stac", renamed | {"catalog": paths[0]}
    return SOURCES[kind].model_validate(block | {"source": kind}, context=info.context)


def _has_dates(paths: list[Any], info: ValidationInfo) -> bool:
    """Whether a layer is one file of many dates. One that cannot be read is named at its search."""
    if len(paths) == 1 and isinstance(paths[0], str | Path):
        with suppress(ValueError):
            location = resolve_location(str(paths[0]).strip(), info)
            return is_array_file(location) and count_dates(location) > 1
    return False


class Config(Identity):
    """A whole study."""

    _copies: tuple[Copy, ...] = ()  # of its inputs in memory, which last as long as it does

    year: int | None = Field(None, ge=1972, le=2100)
    """The year of the imagery, for dated sources."""
    seed: int = Field(42, ge=0, lt=2**31)
    """Every random choice follows from it."""
    simulated: bool = False
    """Marks every result as made from simulated data."""
    positive_class: str = Field(POSITIVE_CLASS, min_length=1)
    """What pages, headlines and surveys call the positive labels, such as `natural forest`. Files,
    columns and keys keep the name `old_growth`."""
    grid: GridSettings
    area: VectorPath | None = None
    """A vector file with the ground to map. Default: the box around the parcels or the `forest`
    file, less any gap of over 20 km; or else the ground that the raster files share; or else the
    box around the labels. With `presences`, it is their regions, or else the sites' box."""
    max_missing: float = Field(0.05, ge=0, le=1)
    """The share of an explicit area that a catalogue's layer may lack before the run stops."""
    parcels: ParcelSettings | None = None
    labels: PlotSettings | None = None
    presences: PresenceSettings | None = None
    layers: dict[str, Annotated[SerializeAsAny[Source], BeforeValidator(_parse_source)]] = Field(
        min_length=1
    )
    """The imagery, by names of your choice."""
    forest: str | VectorPath | None = None
    """The ground to map: a vector file, or a layer of forest shares from 0 to 1, in which half or
    more counts as forest. Default: all."""
    zones: dict[str, Zones] = Field({})
    """Counties, owners or protected areas to give the hectares for, by names of your choice."""
    from_result: Location | None = None
    """A result's folder, or an output for its latest. Its model is applied, and none is fitted."""
    feature_sets: dict[str, Annotated[Several[str], Field(min_length=1)]] = Field({})
    """Lists of layers to compare. Default: `all`, with any coordinates apart as a control."""
    models: Several[str] = Field(("xgboost",), min_length=1)
    """The kinds of model to compare. With `presences`, the default is `random_forest`.

    In Python, an entry may also be ``{NAME: CLASSIFIER}``, with any of scikit-learn's.
    """
    recipes: dict[str, Annotated[InstanceOf[Recipe], PlainSerializer(lambda one: one.shown)]] = (
        Field({}, exclude_if=lambda recipes: not recipes, repr=False)
    )
    context: bool | Literal["always"] = True
    """Models also see the ground around each pixel where that helps, or `always`. `false` is the
    paper's model of one pixel."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where models train, CNNs score and the AOA is searched. `auto` takes the workers' GPU."""
    validation: ValidationSettings = ValidationSettings()
    map: MapSettings = MapSettings()
    aoa: AoaSettings = AoaSettings()
    analyses: Annotated[SerializeAsAny[AnalysisSettings], BeforeValidator(parse_analyses)] = Field(
        {}, validate_default=True
    )
    update: UpdateSettings = UpdateSettings()
    watch: WatchSettings | None = None

    @property
    def sets(self) -> dict[str, tuple[str, ...]]:
        """The feature sets, with the default filled in."""
        if self.feature_sets:
            return {name: tuple(dict.fromkeys(names)) for name, names in self.feature_sets.items()}
        controls = {name: (name,) for name in self.layers if self.holds_coordinates([name])}
        others = tuple(name for name in self.layers if name not in (*controls, *self.masks))
        return ({"all": others} if others else {}) | controls

    @property
    def predictors(self) -> list[str]:
        """The layers that some feature set uses, and the forest share of `presences`."""
        groups = [*self.sets.values(), [self.presences.forest_layer] if self.presences else []]
        return [name for name in self.layers if any(name in used for used in groups)]

    @property
    def published(self) -> dict[str, Any]:
        """The settings that apply to this study, as its result shows them."""
        unused: dict[str, Any] = UNUSED if self.presences else {"presences": True}
        return self.model_dump(mode="json", exclude={"output": True, "watch": True} | unused)

    @property
    def packages(self) -> set[str]:
        """The other packages whose sources, models or analyses it uses."""
        parts = [*map(type, self.layers.values()), *map(self.kind_of, self.models)]
        return set(filter(None, map(package_of, [*parts, *self.analyses.kinds.values()])))

    @property
    def mappable_sets(self) -> list[str]:
        """The feature sets from which the mapped one is chosen."""
        if self.map.feature_set:
            return [self.map.feature_set]
        return [name for name, layers in self.sets.items() if not self.holds_coordinates(layers)]

    @property
    def forest_layer(self) -> str | None:
        """The layer that says which ground to map, if `forest` names one."""
        return self.forest if isinstance(self.forest, str) else None

    @property
    def region_forest(self) -> str | None:
        """The layer that says where forest is in the AOA's area."""
        return self.aoa.forest or self.forest_layer

    @property
    def masks(self) -> set[str]:
        """The layers that say where forest is, and are no predictors."""
        return set(filter(None, [self.forest_layer, self.aoa.forest]))

    @property
    def label_file(self) -> ParcelSettings | PlotSettings | None:
        """The block that holds the labels of both classes, if any does."""
        return self.parcels if self.parcels and self.parcels.labelled else self.labels

    @property
    def makes_map(self) -> bool:
        """Whether it has anything to map with. Otherwise it can only build a cube and watch."""
        return bool(self.parcels or self.labels or self.presences or self.from_result)

    def kind_of(self, model: str) -> type[Model]:
        """The class behind one of `models`."""
        return self.recipes[model].kind if model in self.recipes else MODELS[model]

    def edits(self, published: dict[str, Any]) -> list[str]:
        """The keys, such as `grid.crs`, whose values are not those in a result's settings.

        `name` and `year` never count, and neither does a default that the result knows nothing of.
        """
        given = self.model_dump(mode="json", exclude_unset=True)
        found = _differences(published, self.published, given)
        return [key for key in found if key not in ("name", "year")]

    def holds_coordinates(self, layers: Iterable[str]) -> bool:
        """Whether a model could learn place itself from these layers."""
        return any(self.layers[name].source == "coordinates" for name in layers)

    @field_validator("forest", mode="before")
    @classmethod
    def _parse_forest(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str) and re.fullmatch(_NAME, value.strip()):
            return value
        file = VectorFile.model_validate(value, context=info.context)
        if is_tiff(file.path) or is_array_file(file.path):
            raise ValueError("put a raster under `layers`, and give that layer's name here")
        return file

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        # A block whose lines are all commented out is as good as absent.
        given = {key: value for key, value in values.items() if value is not None}
        return with_defaults(given | _own_models(given.get("models", ())))

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for name in self.layers:
            if not re.fullmatch(_NAME, name) or name in ("x", "y", "spatial_ref"):
                raise ValueError(
                    f"layers: rename {name!r}. Use letters, digits, - and _; not x or y"
                )
        for name, layers in self.feature_sets.items():
            _require(f"feature_sets.{name}", layers, self.layers)
        if self.presences:
            _require("presences.forest", [self.presences.forest_layer], self.layers)
            _require("presences.sets", self.presences.sets, self.sets)
            # Other models' scores would depend on how many pseudo-absences were drawn.
            kinds = [*MODELS.used(set(self.models) - set(self.recipes)), *self.recipes]
            balanced = [name for name in kinds if self.kind_of(name).balanced]
            _require("models (with `presences`)", self.models, balanced)
        _require("models", self.models, [*(one for one in MODELS if one != KIND), *self.recipes])
        _require("map.feature_set", [self.map.feature_set], self.sets)
        _require("map.model", [self.map.model], self.models)
        _require("forest", [self.forest_layer], self.layers)
        _require("aoa.forest", [self.aoa.forest], self.layers)
        return self

    @model_validator(mode="after")
    def _check_watch(self) -> Self:
        if self.watch:
            _require("watch.layer", [self.watch.layer], self.layers)
            if self.layers[self.watch.layer].source not in ("sentinel2", "stac"):
                raise ValueError("watch.layer: name a layer whose source is sentinel2 or stac")
            if self.year is None:
                raise ValueError("`watch` needs `year`, with which later scenes are compared")
        return self

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        if not (self.makes_map or self.area):
            raise ValueError(
                "the study has no labels. Give `parcels`, `labels`, `presences` or `from_result`; "
                "with only `area`, a cube is built"
            )
        if self.labels and self.parcels and self.parcels.labelled:
            raise ValueError("both `labels` and `parcels` have labels. Put them all in one file")
        if self.parcels and not (self.label_file or self.from_result):
            raise ValueError("parcels: give either `label` or `rules`, or else add `labels`")
        taken = {*PATCH_COLUMNS, "geometry", "geom", "fid"}
        for name, zones in self.zones.items():
            if name.lower() in taken or not name.strip():
                raise ValueError(f"zones: rename {name!r}, as patches already have such a column")
            taken.add(name.lower())
            if isinstance(zones, ZoneColumn) and not self.parcels:
                raise ValueError(f"zones.{name}: give a `path`, since the study has no `parcels`")
        return self

    @model_validator(mode="after")
    def _check_forest(self) -> Self:
        for name in [self.presences.forest_layer] if self.presences else self.masks:
            if self.layers[name].source == "statistics":
                raise ValueError(
                    f"layers.{name}: `statistics` leaves nodata out of its means, which would "
                    "overstate a forest share. Give the forest as a `raster` or `landcover` layer"
                )
        for key, mask in ("forest", self.forest_layer), ("aoa.forest", self.aoa.forest):
            if mask in self.predictors:
                raise ValueError(
                    f"{key}: {mask!r} is also in a feature set. Give the mask a layer of its own"
                )
        if self.aoa.map and not self.region_forest:
            raise ValueError(
                "aoa: `map` needs `forest` as a layer, because the model knows no other ground"
            )
        return self


def _own_models(models: Any) -> dict[str, Any]:
    """Part the names under `models` from the classifiers that some of them stand for."""
    names, recipes = list[Any](), dict[str, Recipe]()
    for entry in as_list(models):
        if hasattr(entry, "fit"):
            entry = {type(entry).__name__: entry}
        own = {str(k).strip(): v for k, v in entry.items()} if isinstance(entry, dict) else {}
        recipes |= {name: Recipe.of(name, given) for name, given in own.items()}
        names += own or [entry]
    if twice := [name for name in recipes if names.count(name) > 1]:
        raise ValueError(f"models: {twice[0]!r} is given twice. Give each model a name of its own")
    return {"models": names, "recipes": recipes} if recipes else {}


def _require(key: str, names: Iterable[str | None], known: Collection[str]) -> None:
    for name in names:
        if name is not None and name not in known:
            raise ValueError(f"{key}: there is no {name!r}. {suggest(name, known)}")


def _differences(before: Any, now: Any, given: Any, key: str = "") -> Iterator[str]:
    if not (isinstance(before, dict) and isinstance(now, dict)):
        yield from [key] if before != now else []
        return
    given = given if isinstance(given, dict) else {}
    for name in before | {name: now[name] for name in given if name in now}:
        inner = f"{key}.{name}".lstrip(".")
        yield from _differences(before.get(name), now.get(name), given.get(name), inner)


def read_config(path: str | Path) -> Config:
    """Read a study file, or the study.yaml in a folder. Relative paths start at its folder."""
    return read_as(Config, path)


def config_from_dict(values: dict[str, Any], folder: Path) -> Config:
    """Check settings that have no file. Without a name, they are named after their ground's."""
    copies: list[Copy] = []
    config = parse_config(with_files(values, copies), folder, origin="study")
    ground = config.parcels or config.labels or config.presences or config.area
    config = named_after(config, ground.path) if ground and not is_copy(ground.path) else config
    config._copies = tuple(copies)
    return config


def parse_config(values: dict[str, Any], folder: Path, *, origin: str) -> Config:
    """Check a study's settings, and name the first mistake."""
    return parse(Config, values, folder, origin=origin)
