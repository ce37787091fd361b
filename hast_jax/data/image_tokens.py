"""A frozen chat model can read no other features than the image tokens that it made itself."""

from hast_jax.errors import UserError
from hast_jax.pretrained.chat_model import IMAGE_TOKENS, ChatModel
from hast_jax.tfds_builders.feature_files import FeatureKind


def require_own_image_tokens(
    published: ChatModel, features: FeatureKind, with_weights: bool = True
) -> None:
    """Without the model's weights at hand, the tokens of any Idefics3 model pass."""
    if not features.width:
        return
    if not published.sees:
        raise UserError("model.pretrained sees no images. Set data.features=none.")
    digest = published.weights_digest if with_weights else ""
    if not features.backbone.startswith(f"{IMAGE_TOKENS} {digest}"):
        raise UserError(
            f"The features are {features}, but model.pretrained reads only its own image tokens. "
            "Make them with `extract --model` and name them in data.features, or set that to none."
        )
