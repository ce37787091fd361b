"""The model that some settings describe."""

from hast_jax.models.encoders.hacan import Hacan
from hast_jax.models.encoders.late_fusion import LateFusion
from hast_jax.models.encoders.two_hop import Hciae, MfbEncoder
from hast_jax.models.network import Network
from hast_jax.recipes.settings import ModelSettings
from hast_jax.tasks.guesswhat.hacan import HacanGuesser
from hast_jax.tasks.guesswhat.model import Guesser
from hast_jax.tasks.guesswhat.recurrent import HredGuesser, LstmGuesser
from hast_jax.tasks.visdial.model import Ranker

ENCODERS = {"hacan": Hacan, "mfb": MfbEncoder, "hciae": Hciae, "late_fusion": LateFusion}
GAME_ENCODERS = {"hacan": HacanGuesser, "lstm": LstmGuesser, "hred": HredGuesser}


def build_model(settings: ModelSettings, vocabulary_size: int, games: bool = False) -> Network:
    if games:
        return Guesser(GAME_ENCODERS[settings.encoder](settings), settings, vocabulary_size)
    return Ranker(ENCODERS[settings.encoder](settings), settings, vocabulary_size)
