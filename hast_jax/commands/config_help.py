"""The config keys that `train --help` lists. It is plain text, so that help starts without JAX."""

CONFIG_KEYS = """\
shipped configs, each also as NAME:small:
  demo, hacan_hast, hacan_own_history, hciae_hast, late_fusion, synergistic,
  synergistic_generative, hacan_synergistic, transformer, vlm, guesswhat_hacan_hast,
  guesswhat_hred_hast, guesswhat_transformer

common keys, set as --config.KEY=VALUE (docs/configuration.md has them all):
  data.source_dir           the folder with the dialogs and the image features
  data.dialogs              one file of dialogs, which is split by photo into train and val
  data.val_share            the share of its photos that go to val
  data.train_dialogs        or the file of train, whatever its name
  data.val_dialogs          and that of val
  data.val_dense            val's dense annotations, for NDCG
  data.features             auto, none, or a file, folder or pattern of image features
  data.data_dir             where prepared data is kept
  data.glove                a file of word vectors to start from
  data.min_word_count       words that train uses less often are unknown
  data.skip_missing_images  leave out dialogs whose image has no features
  data.train_limit          train on only so many dialogs
  model.encoder             a shipped name, or module:Class
  model.pretrained          a Hugging Face name, or a folder
  model.hidden_size         the model's width
  model.dropout             0 turns all dropout off
  supervised.epochs         the phases joint, hast and dense have this key too
  supervised.learning_rate  and this one
  hast.top_k                the wrong answers that HAST tries in each round
  batch_size                dialogs in a step, over all devices
  accumulation_steps        divide each batch into so many parts, to save memory
  max_steps                 a cap on the steps of each phase
  init_from                 a run folder whose weights start this run
  seed                      of the weights, the batches and dropout
"""
