"""The model that some settings describe."""

from hast_jax.models.guesser import Guesser
from hast_jax.models.hacan import Hacan
from hast_jax.models.hacan_guesser import HacanGuesser
from hast_jax.models.late_fusion import LateFusion
from hast_jax.models.network import Network
from hast_jax.models.ranker import Ranker
from hast_jax.models.recurrent_guessers import HredGuesser, LstmGuesser
from hast_jax.models.two_hop import Hciae, MfbEncoder
from hast_jax.settings import ModelSettings

ENCODERS = {"hacan": Hacan, "mfb": MfbEncoder, "hciae": Hciae, "late_fusion": LateFusion}
GAME_ENCODERS = {"hacan": HacanGuesser, "lstm": LstmGuesser, "hred": HredGuesser}


def build_model(settings: ModelSettings, vocabulary_size: int, games: bool = False) -> Network:
    if games:
        return Guesser(GAME_ENCODERS[settings.encoder](settings), settings, vocabulary_size)
    return Ranker(ENCODERS[settings.encoder](settings), settings, vocabulary_size)
