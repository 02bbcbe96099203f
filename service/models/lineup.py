"""The server's models by name, and the pair of them that each stream runs on."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Self

from m2a.adapt import METHODS, refused_methods
from m2a.errors import ModelError, SettingsError
from m2a.models.arguments import ModelOptions
from m2a.models.model import Model
from m2a.settings import Settings
from m2a.state.stream import initial_state
from service.config import Options
from service.monitoring.class_counts import ClassCounts, check_metric_classes
from service.runtime.memory import Memory
from service.schemas import Choice
from service.sessions.current import Current

Names = tuple[str, str | None]  # of a model and its classifier


@dataclass(frozen=True)
class Served:
    """One model as it was loaded. It has answered and taken a step, so it is warm."""

    source: ModelOptions
    memory: Memory
    loaded_at: float

    @classmethod
    def load(cls, source: ModelOptions, options: Options) -> Self:
        model = source.load(**options.model_dump(include={"device", "precision", "runtime"}))
        model.backend.prepare_to_serve(beside_decoders=bool(options.cameras))
        return cls(source, Memory.measure(model, options), time.time())

    @property
    def model(self) -> Model:
        return self.memory.model


@dataclass(frozen=True, eq=False)
class Pair:
    """A model, with or without a classifier, and what its streams share."""

    name: str
    classifier: str | None
    memory: Memory
    start: Current  # what each new stream has
    class_counts: ClassCounts

    @property
    def model(self) -> Model:
        return self.memory.model

    @property
    def labelled_name(self) -> str:
        """Of the model that labels are for."""
        return self.classifier or self.name

    @property
    def names(self) -> Choice:
        return {"model": self.name, "classifier": self.classifier}


@dataclass(frozen=True)
class Lineup:
    """It never changes, so a state that is being loaded can't get another model halfway."""

    options: Options
    models: Mapping[str, Served]
    assigned: Mapping[str, Choice] = field(default_factory=dict)  # by the file of cameras
    _pairs: dict[Names, Pair] = field(default_factory=dict)

    @classmethod
    def load(cls, options: Options) -> Self:
        models = {name: Served.load(each, options) for name, each in options.sources.items()}
        return cls(options, models)._checked()

    def with_model(self, name: str, served: Served) -> Self:
        others = {names: pair for names, pair in self._pairs.items() if name not in names}
        return replace(self, models={**self.models, name: served}, _pairs=others)._checked()

    @property
    def first(self) -> str:
        return next(iter(self.models))

    @cached_property
    def memories(self) -> list[Memory]:
        """Of each model, and of each pair that a stream could choose."""
        found = [served.memory for served in self.models.values()]
        for model, classifier in list(product(found, repeat=2)):
            with suppress(ModelError):
                found.append(model.with_classifier(classifier))
        return found

    def pair(self, choice: Choice) -> Pair:
        """For a choice that it `lacks`, the first model stands in, to show its settings."""
        try:
            return self.exact_pair(choice)
        except (ModelError, SettingsError):
            return self.exact_pair({})

    def names(self, choice: Choice) -> Choice:
        """Of the pair that it stands for. A name that no model has stays as it is."""
        unknown = {key: name for key, name in choice.items() if name and not self.spelled(name)}
        return self.pair(choice).names | unknown

    def choice_for(self, stream: str, own: Choice) -> Choice:
        """The file of cameras overrules a stream's own, for as long as it lists the stream."""
        return merged(own, self.assigned.get(stream, {}))

    def pair_for(self, stream: str, own: Choice) -> Pair:
        return self.pair(self.choice_for(stream, own))

    def model_for(self, stream: str) -> Callable[[Choice], Model]:
        """For whatever choice its save holds."""
        return lambda own: self.pair_for(stream, own).model

    def model_with(self, fingerprint: str | None) -> Model:
        """Or else the first."""
        fitting = (n for n, each in self.models.items() if fingerprint in each.model.fingerprints)
        return self.pair({"model": next(fitting, None)}).model

    def exact_pair(self, choice: Choice) -> Pair:
        return self._pair(self._names(choice))

    def lacks(self, choice: Choice) -> str | None:
        """Why it can't serve this choice, if it can't."""
        try:
            self.exact_pair(choice)
        except (ModelError, SettingsError) as error:
            return str(error)
        return None

    def spelled(self, name: str) -> str | None:
        return next((each for each in self.models if each.lower() == name.lower()), None)

    def _names(self, choice: Choice) -> Names:
        """`--classifier` goes with the first detector, unless a stream says otherwise."""
        model = self._known("model", choice.get("model") or self.first)
        detectors = (name for name, each in self.models.items() if each.model.task.gives == "boxes")
        usual = self.options.classifier if model == next(detectors, self.first) else None
        classifier = choice.get("classifier", usual)
        return model, classifier and self._known("classifier", classifier)

    def _known(self, setting: str, name: str) -> str:
        if not (known := self.spelled(name)):  # which isn't shown, as it may be a password's end
            raise SettingsError(f"{setting} must be one of {', '.join(self.models)}")
        return known

    def _pair(self, names: Names) -> Pair:
        if pair := self._pairs.get(names):
            return pair
        name, classifier = names
        memory = self.models[name].memory
        if classifier:
            memory = memory.with_classifier(self.models[classifier].memory)
        model = memory.model
        start = Current(model, initial_state(model, self._defaults(model)))
        pair = Pair(name, classifier, memory, start, ClassCounts.of(model, self.options))
        return self._pairs.setdefault(names, pair)

    def _defaults(self, model: Model) -> Settings:
        """The flags, as far as this model can take them."""
        with suppress(SettingsError):
            return _strict_defaults(model, self.options)
        settings = Settings.resolve(self.options.stream_defaults().choices, model)
        is_refused = settings.method in refused_methods(model)
        return settings.changed({"method": "m2a"}, model) if is_refused else settings

    def _checked(self) -> Self:
        """One of the models must take all the flags, or they hold a mistake."""
        pairs, errors = [self.exact_pair({"model": name}) for name in self.models], []
        for pair in pairs:
            pair.start.stats()  # now, since all weights take long to measure
            try:
                _strict_defaults(pair.model, self.options)
            except SettingsError as error:
                errors.append(error)
        if len(errors) == len(pairs):
            raise errors[0]
        check_metric_classes((served.model for served in self.models.values()), self.options)
        return self


def _strict_defaults(model: Model, options: Options) -> Settings:
    settings = options.stream_defaults(model)
    METHODS[settings.method].check(settings.method, model)
    return settings


def merged(choice: Choice, changes: Choice) -> Choice:
    """An empty name goes back to the default. A classifier of None is none."""
    both = {**choice, **changes}.items()
    return {key: name for key, name in both if name or (key, name) == ("classifier", None)}
