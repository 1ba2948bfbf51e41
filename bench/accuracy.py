"""Figures that no single command gives.

python -m bench.accuracy heat ENGINE DATA/neu-det    heat-map peaks inside a labelled box
python -m bench.accuracy unknown ENGINE DATA         AUROC of novelty, enrolling all classes but one
python -m bench.accuracy smallest ENGINE             the smallest generated defect that a line finds
"""

import sys

import cv2
import numpy as np

import rtdefect
from rtdefect.data.dataset import read_dataset
from rtdefect.data.frames import to_grey
from rtdefect.data.generated import clean_surface, to_pixels
from rtdefect.data.regions import defect_masks
from rtdefect.evaluation.embedding import embed_samples
from rtdefect.evaluation.metrics import auroc
from rtdefect.line import Line
from rtdefect.report.heatmap import HeatMaps
from rtdefect.runtime.enrolment import enrolled


def heat(engine, data):
    heat_maps, results = HeatMaps(engine), {}
    for sample in read_dataset(data):
        grey = to_grey(sample.path, None)
        boxed = np.maximum.reduce(list(defect_masks(sample, grey.shape).values()))
        results.setdefault(sample.label, []).append((boxed.flat[heat_maps.evidence(grey).argmax()], boxed.mean()))
    for name, pairs in {**results, "all": np.concatenate(list(results.values()))}.items():
        print("{}: {:.1%} of peaks in a box; chance {:.1%}".format(name, *np.mean(pairs, 0)))


def unknown(engine, data):
    """For an engine that did not train on these classes."""
    embedded, rng = embed_samples(engine, read_dataset(data)), np.random.default_rng(0)
    labels = np.array([sample.label for sample in embedded.samples])
    classes = {str(name): rng.permutation(embedded.points[labels == name]) for name in np.unique(labels)}
    for shots in (1, 5, 30):
        figures = []
        for left_out in classes:
            examples = {f"+{name}": points[:shots] for name, points in classes.items() if name != left_out}
            table = enrolled(engine.classes, examples, removing=engine.classes.names)[0]
            known = table.decide_points(np.concatenate([classes[name[1:]][shots:] for name in examples]))
            strange = table.decide_points(classes[left_out])
            flagged = known["unknown"].mean(), strange["unknown"].mean()
            figures.append((auroc(strange["novelty"], known["novelty"]), *flagged))
        print(
            "{} shots: AUROC {:.3f}; flagged {:.1%} of known and {:.1%} of unseen".format(shots, *np.mean(figures, 0))
        )


def smallest(engine):
    """Round spots 50 grey levels darker than the surface, and scratches one pixel wide and 60 brighter."""
    rng = np.random.default_rng(0)
    shapes = {
        "spot": lambda layer, x, y, size: cv2.circle(layer, (x, y), size // 2, -50, -1),
        "scratch": lambda layer, x, y, size: cv2.line(layer, (x, y), (x, y + size - 1), 60),
    }
    with Line(engine) as line:
        for name, draw in shapes.items():
            for size_px in (3, 5, 7, 9, 13, 17, 25, 33, 49, 65):
                found = 0
                for x, y in rng.integers(100, 400, (50, 2)).tolist():
                    layer = draw(np.zeros((512, 512), np.float32), x, y, size_px)
                    events = line.push(to_pixels(clean_surface(512, 512, rng) + layer)) + line.finish()
                    found += any(
                        abs(e.left_px + e.width_px / 2 - x) < 48 and e.top_px - 48 < y < e.bottom_px for e in events
                    )
                if found >= 45:
                    print(f"{name} of {size_px} px: {found} of 50 found")
                    break


if __name__ == "__main__":
    with rtdefect.load(sys.argv[2], 1) as loaded:
        {"heat": heat, "unknown": unknown, "smallest": smallest}[sys.argv[1]](loaded, *sys.argv[3:])
