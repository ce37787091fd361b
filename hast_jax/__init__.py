"""Visual dialog in JAX: HACAN and History-Advantage Sequence Training.

Shapes in comments and docstrings name their axes by this legend:

    B  dialogs            T  rounds            N  candidate answers of a round
    K  rollout lanes      L  words             S  sentences
    R  image regions      F  feature width     D  hidden width
    V  vocabulary         E  embedding width
"""
