from service.models.lineup import Lineup, Served
from service.runtime.memory import Memory


def lineup_of(model, options):
    return Lineup(options, {"m2a": Served(options, Memory(model, options, 0), 0)})
