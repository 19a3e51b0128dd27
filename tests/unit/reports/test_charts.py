from itertools import combinations, pairwise
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wenlei.reports.charts import Axis, Bar, Point, draw_bar_chart, draw_line_chart, draw_scatter_plot
from wenlei.reports.confusion_matrix import order_classes


def find_elements(chart, name):
    return ElementTree.fromstring(chart).findall(f".//{{*}}{name}")


@given(st.lists(st.integers(1, 10**9).map(lambda number: number / 1000), min_size=1, max_size=4), st.booleans())
def test_axis_ticks_enclose_values(values, log):
    ticks = Axis(log=log).compute_ticks(values)
    assert 2 <= len(ticks) <= 11
    assert all(low < high for low, high in pairwise(ticks))
    assert ticks[0] - 1e-6 <= min(values) <= max(values) <= ticks[-1] + 1e-6


def test_scatter_plot_spaces_powers_evenly_on_log_axis():
    points = [Point("<b>&", 10, 0.9), Point("乙", 100, 0.7), Point("c", 1000, 0.9), Point("at zero", 0, 0.5)]
    chart = draw_scatter_plot(points, Axis("Speed", log=True), Axis("Accuracy", percent=True))
    first, second, third = (float(marker.get("cx")) for marker in find_elements(chart, "circle"))
    assert second - first == pytest.approx(third - second, abs=0.02)
    assert {"<b>&", "乙", "90%"} <= {label.text for label in find_elements(chart, "text")}


def test_scatter_plot_separates_labels_of_coincident_points():
    chart = draw_scatter_plot([Point(f"model {index}", 5, 5) for index in range(4)], *[Axis(include=(0, 10))] * 2)
    positions = [
        (float(element.get("x")), float(element.get("y")))
        for element in find_elements(chart, "text")
        if "model" in (element.text or "")
    ]
    assert len(positions) == 4
    assert all(abs(a[0] - b[0]) >= 50 or abs(a[1] - b[1]) >= 12 for a, b in combinations(positions, 2))


def test_line_chart_skips_nonfinite_points():
    chart = draw_line_chart({"loss": [(0, 2), (1, float("nan")), (2, 1)]}, Axis(), Axis())
    assert len(find_elements(chart, "polyline")[0].get("points").split()) == 2


def test_bar_chart_heights_are_proportional_to_values():
    short, tall = (
        float(bar.get("height"))
        for bar in find_elements(draw_bar_chart([Bar("a", 0.2), Bar("b", 0.8)], Axis(), Axis()), "rect")
    )
    assert tall == pytest.approx(4 * short, abs=0.05)


@pytest.mark.parametrize(("class_count", "expected_count"), [(77, 77), (1000, 50)])
def test_order_classes_makes_confused_classes_adjacent(class_count, expected_count):
    order = order_classes(list(range(class_count)), np.array([[70, 3, 9], [40, 66, 5], [3, 60, 2]]))
    assert len(set(order)) == len(order) == expected_count
    assert [abs(order.index(a) - order.index(b)) for a, b in [(70, 3), (40, 66), (3, 60)]] == [1, 1, 1]
