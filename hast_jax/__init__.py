"""Visual dialog in JAX: HACAN, History-Advantage Sequence Training and the Synergistic Network.

Shapes in comments and docstrings name their axes by this legend:

    B  dialogs            T  rounds            N  candidate answers of a round
    K  rollout lanes      L  words             S  sentences
    R  image regions      F  feature width     D  hidden width
    V  vocabulary         E  embedding width   W  beams
    I  attended items     J  guidances         k, l  MFB's factors and width
"""
