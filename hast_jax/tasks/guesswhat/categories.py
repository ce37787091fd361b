"""The names of COCO's object categories (Lin et al., 2014), which games give as numbers."""

# The numbers run from 1 to 90. COCO does not use those that have a dash here.
_NAMES = """
    person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light,
    fire hydrant, -, stop sign, parking meter, bench, bird, cat, dog, horse, sheep,
    cow, elephant, bear, zebra, giraffe, -, backpack, umbrella, -, -,
    handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat,
    baseball glove, skateboard, surfboard, tennis racket, bottle, -, wine glass, cup, fork, knife,
    spoon, bowl, banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut,
    cake, chair, couch, potted plant, bed, -, dining table, -, -, toilet,
    -, tv, laptop, mouse, remote, keyboard, cell phone, microwave, oven, toaster,
    sink, refrigerator, -, book, clock, vase, scissors, teddy bear, hair drier, toothbrush
"""
_BY_NUMBER = {n: own.strip() for n, own in enumerate(_NAMES.split(","), 1) if own.strip() != "-"}


def category_name(number: int) -> str:
    return _BY_NUMBER.get(int(number), f"category {number}")
